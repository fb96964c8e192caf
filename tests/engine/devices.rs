//! Random histories of whole and shared GPUs, checked against books that are kept device by device.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use allot::engine::{Command, Decision, Engine, NodeAction, Termination, Time};
use allot::resource::Name;
use fastrand::Rng;

use crate::harness::*;

const SIZES: [i64; 9] = [100, 250, 300, 470, 600, 810, 1000, 1000, 2000];
const QUEUES: [&str; 3] = ["a", "b", "c"];
const MAX_OF_C: i64 = 3000;
/// Where `b` has a max for the model of `n0` and `n2`.
const RARE_MAX_OF_B: i64 = 1000;

#[derive(Default)]
struct Work {
    thousandths: i64,
    queue: &'static str,
    is_member: bool,
    /// Its node and its devices.
    seats: Option<(Name, Vec<Name>)>,
}

struct History {
    engine: Engine,
    rng: Rng,
    now: Time,
    /// Nothing is ever held, so whatever fits must start.
    is_calm: bool,
    limits_a_model: bool,
    counts: BTreeMap<Name, usize>,
    failed: BTreeSet<(Name, Name)>,
    work: BTreeMap<Name, Work>,
    unconfirmed: Vec<Command>,
    victims: u64,
    steps: u64,
}

fn model_of(node: &str) -> &'static str {
    if ["n0", "n2"].contains(&node) { "rare" } else { "common" }
}

fn with_model(id: &str, capacity: &str) -> Node {
    node(id, capacity).labels(&format!("{GPU}.product={}", model_of(id)))
}

fn size(thousandths: i64) -> String {
    format!("{GPU}={}", thousandths as f64 / 1000.0)
}

impl History {
    fn tell(&mut self, command: impl Into<Command>) {
        let command = command.into();
        trace(self.now, || describe(&command));
        self.engine.handle(self.now, command);
        self.steps += 1;
        self.read();
    }

    fn used(&self, node: &Name, device: &Name) -> i64 {
        let is_there = |it: &&Work| {
            it.seats.as_ref().is_some_and(|(on, all)| on == node && all.contains(device))
        };
        self.work.values().filter(is_there).map(|it| it.thousandths.min(1000)).sum()
    }

    fn used_by(&self, queue: &str) -> i64 {
        let placed = self.work.values().filter(|it| it.queue == queue && it.seats.is_some());
        placed.map(|it| it.thousandths).sum()
    }

    fn is_limited(&self, queue: &str, node: &str) -> bool {
        self.limits_a_model && queue == "b" && model_of(node) == "rare"
    }

    fn rare_used_by_b(&self) -> i64 {
        let is_counted =
            |it: &&Work| it.seats.as_ref().is_some_and(|(on, _)| self.is_limited(it.queue, on));
        self.work.values().filter(is_counted).map(|it| it.thousandths).sum()
    }

    fn read(&mut self) {
        for decision in self.engine.take_decisions().collect::<Vec<_>>() {
            trace(self.now, || format!("    {decision:?}"));
            match decision {
                Decision::Allocated(new) => {
                    let work = self.work.get_mut(&new.key).unwrap();
                    assert_eq!(new.devices.len() as i64, (work.thousandths / 1000).max(1));
                    assert_eq!(work.seats.replace((new.node.clone(), new.devices.clone())), None);
                    for device in new.devices {
                        assert!(device.parse::<usize>().unwrap() < self.counts[&new.node]);
                        assert!(self.used(&new.node, &device) <= 1000, "{device} is overfull");
                        assert!(!self.failed.contains(&(new.node.clone(), device)));
                    }
                    assert!(self.used_by("c") <= MAX_OF_C);
                    assert!(self.rare_used_by_b() <= RARE_MAX_OF_B);
                }
                Decision::Released(release) if release.termination != Termination::Stopped => {
                    self.victims += 1;
                    self.unconfirmed.push(Command::Release(release));
                }
                Decision::AskRejected { rejection, .. }
                | Decision::NodeRejected { rejection, .. } => panic!("{rejection}"),
                _ => {}
            }
        }
    }

    fn fits(&self, work: &Work) -> bool {
        let has_room = |(node, count): (&Name, &usize)| {
            let names = (0..*count).map(|it| Name::from(it.to_string()));
            let working = names.filter(|it| !self.failed.contains(&(node.clone(), it.clone())));
            let roomy =
                working.filter(|it| self.used(node, it) + work.thousandths.min(1000) <= 1000);
            roomy.count() as i64 >= (work.thousandths / 1000).max(1)
                && (!self.is_limited(work.queue, node)
                    || self.rare_used_by_b() + work.thousandths <= RARE_MAX_OF_B)
        };
        self.counts.iter().any(has_room)
            && (work.queue != "c" || self.used_by("c") + work.thousandths <= MAX_OF_C)
    }

    fn settle(&mut self) {
        assert!((0..100).any(|_| !self.engine.schedule(self.now, 1_000)), "it never comes to rest");
        self.read();
        assert_eq!(self.engine.audit(), [""; 0]);
        for node in self.counts.keys() {
            for (device, used) in self.engine.node_view("default", node).unwrap().devices {
                assert_eq!(used, self.used(node, &device.name));
            }
        }
        let waiting = self.work.iter().filter(|(_, it)| it.seats.is_none() && !it.is_member);
        for (key, work) in waiting.filter(|_| self.is_calm) {
            assert!(!self.fits(work), "{key} fits, and waits");
        }
    }

    fn submit(&mut self) {
        let (id, queue) = (format!("job{}", self.steps), self.rng.choice(QUEUES).unwrap());
        let is_member = self.rng.u32(..5) == 0;
        let shapes = [(); 2].map(|()| self.rng.choice(SIZES).unwrap());
        let members: Vec<_> =
            (0..self.rng.usize(1..=4)).map(|_| self.rng.choice(shapes).unwrap()).collect();
        let total = members.iter().sum();
        if is_member && total > MAX_OF_C {
            return;
        }
        self.tell(if is_member { app(&id, queue).gang(&size(total)) } else { app(&id, queue) });
        let priority = self.rng.i32(0..3);
        for (index, thousandths) in members.into_iter().enumerate() {
            let key = format!("{id}/{index}");
            self.work
                .insert(key.as_str().into(), Work { thousandths, queue, is_member, seats: None });
            let ask = ask(&key, &size(thousandths)).priority(priority).preempts().preemptible();
            self.tell(if is_member { ask.placeholder(&size(thousandths)) } else { ask });
        }
    }

    fn end(&mut self, key: &Name) {
        let application = application_of(key);
        if self.work[key].is_member {
            self.work.retain(|other, _| application_of(other) != application);
            self.tell(remove_app(application));
        } else {
            self.work.remove(key);
            self.tell(stop(key));
        }
    }

    fn confirm(&mut self) {
        for command in std::mem::take(&mut self.unconfirmed) {
            if let Command::Release(release) = &command {
                self.work.remove(&release.key);
            }
            self.tell(command);
        }
    }

    fn list_devices(&mut self, id: &Name, action: NodeAction) {
        let has_failed = |it: usize| self.failed.contains(&(id.clone(), it.to_string().into()));
        let names = (0..self.counts[id])
            .map(|it| format!("{it}{} ", if has_failed(it) { "!" } else { "" }));
        self.tell(with_model(id, "8").devices(&names.collect::<String>()).action(action));
    }

    fn step(&mut self) {
        match self.rng.u32(..20) {
            0..6 if self.work.len() < 30 => self.submit(),
            0..14 => {
                let key = self.rng.choice(self.work.keys().cloned().collect::<Vec<_>>());
                key.iter().for_each(|key| self.end(key));
            }
            14 => {
                let (id, count) = self.rng.choice(self.counts.clone()).unwrap();
                let device = (id.clone(), self.rng.usize(..count).to_string().into());
                _ = self.failed.remove(&device) || self.failed.insert(device);
                self.list_devices(&id, NodeAction::Update);
            }
            15..18 => self.confirm(),
            _ => self.now = self.now + Duration::from_secs(2),
        }
        self.settle();
    }

    /// With all devices back and work ending, nothing that fits the empty cluster is left waiting.
    fn finish(&mut self) {
        self.failed.clear();
        self.counts.clone().keys().for_each(|id| self.list_devices(id, NodeAction::Update));
        loop {
            self.confirm();
            self.now = self.now + Duration::from_secs(31);
            self.settle();
            let Some(key) =
                self.work.iter().find(|(_, it)| it.seats.is_some()).map(|it| it.0.clone())
            else {
                break;
            };
            self.end(&key);
        }
        for (key, work) in self.work.iter().filter(|(_, it)| !it.is_member) {
            assert!(!self.fits(work), "{key} never starts");
        }
    }
}

#[test]
fn no_device_is_given_twice_and_none_is_left_idle() {
    let mut victims = 0;
    Seeds { steps: 10_000 }.run(|seed| {
        let mut rng = Rng::with_seed(seed);
        let (is_calm, limits_a_model) = (rng.bool(), rng.bool());
        let max = if limits_a_model { "max:nvidia.com/gpu:rare=1" } else { "" };
        let rules = if is_calm {
            "reservation.delay:off"
        } else {
            "preemption.delay:1s preemption.priority:everywhere moves.per.hour:20"
        };
        let guarantee = if is_calm { "" } else { "guaranteed:nvidia.com/gpu=2" };
        let policy = rng.choice(["", "", "nodesortpolicy.type:fair"]).unwrap();
        let rows = [
            format!("partition {policy}"),
            format!("root {rules}"),
            "a".into(),
            format!("b {guarantee} {max}"),
            "c max:nvidia.com/gpu=3".into(),
        ];
        let counts =
            (0..rng.usize(1..=4)).map(|it| (format!("n{it}").into(), rng.usize(1..=4))).collect();
        let (failed, work, unconfirmed, engine) =
            (BTreeSet::new(), BTreeMap::new(), Vec::new(), Engine::new(config(&rows)));
        let mut history = History {
            engine,
            rng,
            now: START,
            is_calm,
            limits_a_model,
            counts,
            failed,
            work,
            unconfirmed,
            victims: 0,
            steps: 0,
        };
        for (id, count) in history.counts.clone() {
            history.tell(with_model(&id, &format!("vcore=8,{GPU}={count}")));
        }
        (0..150).for_each(|_| history.step());
        history.finish();
        victims += history.victims;
        history.steps
    });
    assert!(Seeds::replaying() || victims > 0);
}
