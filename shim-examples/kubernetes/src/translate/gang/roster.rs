//! Which pods of a group must start together, and the gang that those make.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::domains;
use super::spec::{GangSpec, Membership, TaskGroup};
use crate::objects::{Key, Meta, Pod, PodSpec};
use crate::translate::request;

#[derive(Clone, Debug)]
pub struct Roster {
    /// How many pods must start together, if that is more than the tasks need.
    pub(super) minimum: usize,
    pub(super) tasks: BTreeMap<String, Task>,
    pub(super) task_of: fn(&Meta) -> &str,
    /// Labels that tell its pods from those of an earlier run of the same name.
    pub(super) run_labels: &'static [&'static str],
    /// Which of its group's gangs this is, if the group has several.
    pub(super) part: String,
    /// Whether some pods of the group are made only after others have started.
    pub is_staged: bool,
    /// The uids of pods that ask for more than others with the same spec.
    pub apart: HashSet<Key>,
}

/// The pods that have one role.
#[derive(Clone, Debug)]
pub(super) struct Task {
    pub members: usize,
    pub made: Made,
}

#[derive(Clone, Debug)]
pub(super) enum Made {
    AtOnce,
    /// From this template, once other tasks have started.
    Later(Arc<Pod>),
    /// Each controller makes this many, but only one until that has started.
    BehindFirst(usize),
}

/// The gang of a group's pods.
pub struct Muster {
    pub gang: GangSpec,
    /// Which pods it has yet to get before it may start.
    pub lack: Option<String>,
}

impl Default for Roster {
    fn default() -> Self {
        Self::of(0)
    }
}

impl Roster {
    /// Any of its pods will do.
    pub(super) fn of(minimum: usize) -> Self {
        let (tasks, part, apart) = Default::default();
        Self { minimum, tasks, task_of: |_| "", run_labels: &[], part, is_staged: false, apart }
    }

    /// Those pods that have done their part in the run of `first`.
    pub fn of_run<'a>(&self, first: &Meta, mut succeeded: Vec<&'a Meta>) -> Vec<&'a Meta> {
        succeeded.retain(|it| self.run_labels.iter().all(|key| it.label(key) == first.label(key)));
        succeeded
    }

    /// How many must start together, after these have succeeded.
    pub fn needed(&self, succeeded: &[&Meta]) -> usize {
        Seats::new(self, succeeded).left()
    }

    /// The oldest pods take the seats.
    pub fn muster(&self, pods: &[Arc<Pod>], succeeded: &[&Meta]) -> Muster {
        let mut seats = Seats::new(self, succeeded);
        seats.open = seats.open.max(usize::from(seats.left() == 0));
        let needed = seats.left();
        let mut live: Vec<_> = pods.iter().filter(|pod| !pod.metadata.is_terminating()).collect();
        live.sort_by_key(|pod| (pod.metadata.created(), &pod.metadata.name));

        let mut groups = Vec::<TaskGroup>::new();
        let mut seating = Seating { roster: self.clone(), by_uid: [].into(), by_kind: [].into() };
        for pod in live {
            let task = (self.task_of)(&pod.metadata);
            let (kind, shared) = (self.kind_of(pod), self.shared_seats(&pod.metadata));
            let known = seating.by_kind.get(&kind).copied();
            let taken = match (&shared, known) {
                (None, _) => seats.take(task, 1),
                (Some((_, count)), None) => seats.take(task, *count),
                (Some(_), Some(_)) => 0,
            };
            let place = match known {
                Some(place) => place,
                None if taken == 0 => continue,
                None => {
                    groups.push(match shared {
                        Some((name, _)) => task_group(name, pod, None),
                        None => task_group(pod.metadata.name.clone(), pod, Some(pod.clone())),
                    });
                    *seating.by_kind.entry(kind).or_insert(groups.len() - 1)
                }
            };
            let group = &mut groups[place];
            group.members += taken;
            group.present = group.members.min(group.present + 1);
            group.labels.retain(|key, value| pod.metadata.labels.get(key) == Some(value));
            seating.by_uid.insert(pod.metadata.uid.clone(), place);
        }
        for (name, task) in &self.tasks {
            if let Made::Later(template) = &task.made
                && let members @ 1.. = seats.take_of_task(name, task.members)
            {
                seating.by_kind.insert(hash(name), groups.len());
                groups.push(TaskGroup { members, ..task_group(name.clone(), template, None) });
            }
        }

        let lack = match seats.by_task.iter().find(|(task, left)| **left > 0 && !task.is_empty()) {
            Some((task, left)) => Some(format!("it lacks {left} of task {task}")),
            None if seats.left() > 0 => {
                Some(format!("it has {} of {needed}", needed - seats.left()))
            }
            None => None,
        };
        Muster { gang: GangSpec::new(groups, Membership::Seated(Box::new(seating))), lack }
    }

    /// For a pod that stands for others that may not exist yet: their name, and how many they are.
    fn shared_seats(&self, pod: &Meta) -> Option<(String, usize)> {
        let (name, task) = self.tasks.get_key_value((self.task_of)(pod))?;
        match task.made {
            Made::AtOnce => None,
            Made::Later(_) => Some((name.clone(), task.members)),
            Made::BehindFirst(each) => {
                Some((format!("{name}/{}", pod.controller().map_or("", |it| &it.name)), each))
            }
        }
    }

    /// Pods of one kind can take each other's place.
    fn kind_of(&self, pod: &Pod) -> u64 {
        if let Some((name, _)) = self.shared_seats(&pod.metadata) {
            return hash(name);
        }
        let task = Some((self.task_of)(&pod.metadata)).filter(|it| self.tasks.contains_key(*it));
        let spec = PodSpec { node_name: String::new(), ..pod.spec.clone() };
        let mark = (self.apart.get(&pod.metadata.uid), domains::part(&pod.metadata).ok());
        hash((task, mark, format!("{spec:?}"), pod.claims().collect::<Vec<_>>()))
    }
}

fn hash(of: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    of.hash(&mut hasher);
    hasher.finish()
}

fn task_group(name: String, like: &Pod, sample: Option<Arc<Pod>>) -> TaskGroup {
    TaskGroup {
        name,
        members: 0,
        present: 0,
        resources: request::of(like),
        labels: like.metadata.labels.clone(),
        spec: PodSpec { node_name: String::new(), ..like.spec.clone() },
        sample,
        part: domains::part(&like.metadata).ok().flatten(),
        like: like.metadata.uid.clone(),
        written: serde_json::Value::Null,
    }
}

/// How many pods are still wanted.
struct Seats<'a> {
    by_task: BTreeMap<&'a str, usize>,
    /// For a pod of any task.
    open: usize,
}

impl<'a> Seats<'a> {
    fn new(roster: &'a Roster, succeeded: &[&Meta]) -> Self {
        let by_task = roster.tasks.iter().map(|(name, task)| (name.as_str(), task.members));
        let mut seats = Self { by_task: by_task.collect(), open: 0 };
        seats.open = roster.minimum.saturating_sub(seats.left());
        succeeded.iter().for_each(|pod| _ = seats.take((roster.task_of)(pod), 1));
        seats
    }

    fn left(&self) -> usize {
        self.open + self.by_task.values().sum::<usize>()
    }

    /// Returns how many it got.
    fn take(&mut self, task: &str, wanted: usize) -> usize {
        let own = self.take_of_task(task, wanted);
        own + take_from(&mut self.open, wanted - own)
    }

    fn take_of_task(&mut self, task: &str, wanted: usize) -> usize {
        self.by_task.get_mut(task).map_or(0, |left| take_from(left, wanted))
    }
}

fn take_from(left: &mut usize, wanted: usize) -> usize {
    let taken = wanted.min(*left);
    *left -= taken;
    taken
}

/// The place of each pod's task group, also for pods that come later.
#[derive(Clone, Debug)]
pub(super) struct Seating {
    roster: Roster,
    by_uid: HashMap<Key, usize>,
    by_kind: HashMap<u64, usize>,
}

impl Seating {
    pub fn place_of(&self, pod: &Pod) -> Option<usize> {
        let listed = self.by_uid.get(&pod.metadata.uid);
        listed.or_else(|| self.by_kind.get(&self.roster.kind_of(pod))).copied()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::spec::MEMBERS_MAX;
    use super::*;
    use crate::objects::parse;

    /// The name starts with the task.
    fn pod(name: &str, cpu: &str) -> Arc<Pod> {
        let meta = json!({"name": name, "uid": name, "labels": {"job": "j", "rank": name}});
        let spec = json!({"containers": [{"resources": {"requests": {"cpu": cpu}}}]});
        Arc::new(parse(json!({"metadata": meta, "spec": spec})))
    }

    fn roster<const N: usize>(minimum: usize, tasks: [(&str, usize, Made); N]) -> Roster {
        let tasks = tasks.map(|(name, members, made)| (name.to_owned(), Task { members, made }));
        Roster { tasks: tasks.into(), task_of: |pod| &pod.name[..1], ..Roster::of(minimum) }
    }

    fn sizes(roster: &Roster, pods: &[Arc<Pod>], succeeded: &[&Meta]) -> String {
        let Muster { gang, lack } = roster.muster(pods, succeeded);
        let sizes =
            gang.groups.iter().map(|it| format!("{} {}/{}", it.name, it.present, it.members));
        lack.unwrap_or_else(|| sizes.collect::<Vec<_>>().join(", "))
    }

    #[test]
    fn a_gang_has_the_minimum_of_each_task_and_then_the_first_pods() {
        let pods = [pod("a1", "1"), pod("a2", "1"), pod("a3", "1"), pod("z1", "2")];
        let any = roster(3, []);
        assert_eq!(sizes(&any, &pods, &[]), "a1 3/3");
        assert_eq!(sizes(&any, &pods[..2], &[]), "it has 2 of 3");
        assert_eq!(Vec::from_iter(any.muster(&pods, &[]).gang.groups[0].labels.keys()), ["job"]);

        let one_z = roster(3, [("z", 1, Made::AtOnce)]);
        assert_eq!(sizes(&one_z, &pods, &[]), "a1 2/2, z1 1/1");
        assert_eq!(sizes(&one_z, &pods[..3], &[]), "it lacks 1 of task z");
        assert_eq!(sizes(&one_z, &pods[..3], &[&pods[3].metadata]), "a1 2/2");
    }

    #[test]
    fn a_pod_that_comes_later_belongs_with_its_like() {
        let gang = roster(2, []).muster(&[pod("a1", "1"), pod("b1", "2")], &[]).gang;
        let place = |cpu| gang.group_of(&pod("c1", cpu)).map(|(place, _)| place);
        assert_eq!(["1", "2", "3"].map(place), [Some(0), Some(1), None]);
    }

    #[test]
    fn members_that_cannot_exist_yet_are_counted_in() {
        let pods = [pod("a1", "1"), pod("z1", "3")];
        let later = roster(0, [("a", 1, Made::AtOnce), ("z", 3, Made::Later(pod("t", "2")))]);
        assert_eq!(sizes(&later, &pods[..1], &[]), "a1 1/1, z 0/3");
        assert_eq!(sizes(&later, &pods, &[]), "a1 1/1, z 1/3");
        assert_eq!(sizes(&later, &pods[1..], &[]), "it lacks 1 of task a");
        let gang = later.muster(&pods[..1], &[]).gang;
        assert_eq!(gang.group_of(&pods[1]).unwrap().1.resources.get("vcore"), 2000);

        let led = roster(0, [("a", 4, Made::BehindFirst(4))]);
        assert_eq!(sizes(&led, &pods[..1], &[]), "a/ 1/4");
    }

    #[test]
    fn the_largest_gang_is_made_of_pods_that_all_differ() {
        let pods: Vec<_> =
            (0..MEMBERS_MAX).map(|n| pod(&format!("a{n}"), &format!("{}m", n + 1))).collect();
        let Muster { gang, lack } = Roster::of(MEMBERS_MAX).muster(&pods, &[]);
        assert_eq!((gang.groups.len(), lack), (MEMBERS_MAX, None));
        assert!(pods.iter().all(|pod| gang.group_of(pod).unwrap().1.name == pod.metadata.name));
    }
}
