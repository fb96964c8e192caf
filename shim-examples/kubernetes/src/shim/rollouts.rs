//! Rolling StatefulSets. The core decides which instance goes when, and keeps its
//! place. Here pods are reported, deleted as told, and made again by their controller.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::{Call, Effect, Event, Request, Shim, Timer, Write};
use crate::objects::{Difference, Key, Pod, StatefulSet, qualified};
use crate::proto::admin::{self, InstanceReport, Instruction, RolloutState, RolloutSummary};
use crate::translate::rollout::{self, Purpose};
use crate::translate::{attachments, request};

const GATHER_DELAY: Duration = Duration::from_millis(50);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const REPORTS_PER_REQUEST: usize = 1000;

/// What one registration knows.
#[derive(Default)]
pub struct Rollouts {
    /// By application.
    sets: HashMap<Key, Roll>,
    unsent: BTreeSet<(Key, u32)>,
    complete: bool,
}

#[derive(Default)]
struct Roll {
    instances: BTreeMap<u32, InstanceReport>,
    active: Option<RolloutSummary>,
    /// Those that have not been fulfilled.
    instructions: BTreeMap<u32, Instruction>,
    /// The key that the core has given a final answer to.
    answered: String,
    calling: bool,
}

impl Shim {
    fn rolled_set(&self, key: &str) -> Option<&Arc<StatefulSet>> {
        self.cluster.stateful_sets.get(key).filter(|set| {
            rollout::is_wanted(set)
                && set.spec.template.spec.scheduler_name == self.options.scheduler_name
        })
    }

    /// The application and the number of a pod that we roll.
    pub(super) fn instance_of(&self, pod: &Pod) -> Option<(Key, u32)> {
        let owner = pod.stateful_set()?;
        let set = self.rolled_set(&qualified(&pod.metadata.namespace, &owner.name))?;
        let number = set.instance(pod).filter(|_| set.metadata.uid == owner.uid)?;
        Some((rollout::application(&set.metadata).into(), number))
    }

    pub(super) fn stateful_set_changed(&mut self, change: &Difference<StatefulSet>) {
        let Some(set) = change.both().filter(|set| rollout::is_wanted(set)).last() else { return };
        let is_member = |uid: &&Key| {
            let owner = self.cluster.pods.get(uid).and_then(|pod| pod.stateful_set());
            owner.is_some_and(|owner| owner.name == set.metadata.name)
        };
        self.session
            .touch_pods(self.pods_by_namespace.get(&set.metadata.namespace).filter(is_member));
        self.after(GATHER_DELAY, Timer::Rollout(rollout::application(&set.metadata).into()));

        let fault = |set: &Option<Arc<StatefulSet>>| {
            set.as_ref()
                .filter(|set| rollout::is_wanted(set))
                .and_then(|set| rollout::settings(set).err())
        };
        if let Some(cause) = fault(&change.new).filter(|it| Some(it) != fault(&change.old).as_ref())
            && self.rolled_set(&change.key).is_some()
        {
            self.tell(set, true, "InvalidRollout", cause);
        }
    }

    /// Brings the report on a pod up to date. Without `present`, the pod has gone.
    pub(super) fn report_instance(&mut self, pod: &Pod, present: bool) {
        let uid = &pod.metadata.uid;
        let now = self.instance_of(pod).filter(|_| present);
        let Some(entry) = self.pods.get_mut(uid) else { return };
        let before = std::mem::replace(&mut entry.instance, now.clone());
        let rollouts = &mut self.session.rollouts;
        if let Some((id, number)) = before.filter(|before| Some(before) != now.as_ref())
            && let Some(roll) = rollouts.sets.get_mut(&id)
            && roll.instances.get(&number).is_some_and(|it| *it.allocation_key == **uid)
        {
            roll.instances.remove(&number);
            rollouts.unsent.insert((id, number));
        }
        if let Some((id, number)) = now {
            let report = rollout::report(&id, number, pod);
            let roll = rollouts.sets.entry(id.clone()).or_default();
            if roll.instances.insert(number, report.clone()) != Some(report) {
                rollouts.unsent.insert((id, number));
            }
        }
    }

    /// Waits for the replay, so that the core knows the allocations that reports name.
    pub(super) fn instance_request(&mut self) -> Option<Request> {
        if !self.options.rollouts || !self.is_live() {
            return None;
        }
        let mut request = admin::OperateRequest::default();
        while request.instances.len() < REPORTS_PER_REQUEST
            && let Some((id, instance)) = self.session.rollouts.unsent.pop_first()
        {
            let known =
                self.session.rollouts.sets.get(&id).and_then(|it| it.instances.get(&instance));
            let gone =
                || InstanceReport { application: id.to_string(), instance, ..Default::default() };
            request.instances.push(known.cloned().unwrap_or_else(gone));
            self.after(GATHER_DELAY, Timer::Rollout(id));
        }
        let rollouts = &mut self.session.rollouts;
        request.complete = !rollouts.complete && rollouts.unsent.is_empty();
        rollouts.complete |= request.complete;
        (request != admin::OperateRequest::default()).then_some(Request::Instances(request))
    }

    pub(super) fn rollout_news(&mut self, news: admin::OperateResponse) {
        for rejected in news.rejected {
            tracing::warn!(?rejected, "the core rejected the report on an instance");
        }
        for summary in news.rollouts {
            let id = Key::from(summary.application.as_str());
            let state = summary.state();
            if let Some(set) = rollout::set_of(&id).and_then(|key| self.rolled_set(&key)).cloned() {
                let (reason, warning) = event_reason(state);
                self.tell(
                    &set,
                    warning,
                    reason,
                    format!("rollout {}: {}", summary.key, summary.message),
                );
            }
            let roll = self.session.rollouts.sets.entry(id.clone()).or_default();
            if state < RolloutState::RolledForward {
                roll.active = Some(summary);
            } else {
                roll.instructions.retain(|_, it| it.rollout != summary.key);
                roll.active.take_if(|active| active.key == summary.key);
                roll.answered.clear();
            }
            self.after(GATHER_DELAY, Timer::Rollout(id));
        }
        for instruction in news.instructions {
            let id = Key::from(instruction.application.as_str());
            let roll = self.session.rollouts.sets.entry(id.clone()).or_default();
            roll.instructions.insert(instruction.instance, instruction);
            self.after(Duration::ZERO, Timer::Rollout(id));
        }
    }

    /// Does whatever is due for one set.
    pub(super) fn roll(&mut self, id: &Key) -> Option<()> {
        let set = self.rolled_set(&rollout::set_of(id)?).cloned();
        let rollouts = &mut self.session.rollouts;
        let roll = rollouts.sets.get(id).filter(|roll| rollouts.complete && !roll.calling)?;
        let call = match (&roll.active, &set) {
            (None, None) if roll.instances.is_empty() => return rollouts.sets.remove(id).map(drop),
            (None, None) => return None,
            (None, Some(set)) => Call::StartRollout(Box::new(self.plan(id, set)?)),
            (Some(active), _) => match obsolete(active, set.as_deref()) {
                Some(why) => {
                    Call::AbortRollout { application: id.clone(), key: active.key.clone(), why }
                }
                None => return self.follow_instructions(id, &set?),
            },
        };
        self.session.rollouts.sets.get_mut(id)?.calling = true;
        self.effects.push(Effect::Call(call));
        Some(())
    }

    fn plan(&self, id: &Key, set: &StatefulSet) -> Option<admin::StartRolloutRequest> {
        let (revision, key) = (set.revision()?, Purpose::key(set));
        let roll = self.session.rollouts.sets.get(id).filter(|roll| roll.answered != key)?;
        let pods = roll
            .instances
            .values()
            .filter_map(|it| Some((it, self.cluster.pods.get(&it.allocation_key)?)));
        let mut others = BTreeMap::<&str, ((usize, usize), &Pod)>::new();
        for (report, pod) in pods.filter(|(_, pod)| pod.revision() != revision) {
            let ((healthy, all), _) = others.entry(pod.revision()).or_insert(((0, 0), pod));
            (*healthy, *all) = (*healthy + usize::from(report.healthy), *all + 1);
        }
        // A template has one revision, so the way back does too: the healthiest.
        let (_, old) = others.into_values().max_by_key(|(counts, _)| *counts)?;

        let volumes = attachments::of_pod(&self.cluster, old);
        let mut old_size = request::total(request::of(old).iter()).resources;
        old_size.extend(attachments::charge(&volumes).resources);
        let old_size: BTreeMap<_, _> =
            old_size.into_iter().map(|(name, it)| (name, it.value)).collect();
        // The old pod shows what admission adds to a template.
        let mut size = old_size.clone();
        for (name, amount) in request::of(&set.spec.template).iter() {
            let most = size.entry(name.to_owned()).or_default();
            *most = amount.max(*most);
        }
        let layout = |resources, revision: &str| admin::InstanceLayout {
            spec: Some(admin::InstanceSpec { resources, payload: revision.to_owned() }),
            ..Default::default()
        };
        Some(admin::StartRolloutRequest {
            key,
            plan: Some(admin::RolloutPlan {
                application: id.to_string(),
                target: Some(layout(size, revision)),
                settings: Some(rollout::settings(set).ok()?),
                ..Default::default()
            }),
            previous: Some(layout(old_size, old.revision())),
            user: self.options.scheduler_name.clone(),
            message: format!("the template changed to revision {revision}"),
        })
    }

    /// A pod is deleted only once its controller would make it again as instructed.
    fn follow_instructions(&mut self, id: &Key, set: &Arc<StatefulSet>) -> Option<()> {
        let Roll { instances, instructions, .. } = self.session.rollouts.sets.get_mut(id)?;
        let mut revert = None;
        instructions.retain(|number, instruction| {
            let Some(wanted) = instruction.spec.as_ref().map(|it| &it.payload) else {
                return false;
            };
            let pod =
                instances.get(number).and_then(|it| self.cluster.pods.get(&it.allocation_key));
            if pod.is_some_and(|it| {
                *it.metadata.uid != instruction.replaces && it.revision() == wanted
            }) {
                return false;
            }
            match (set.revision(), pod) {
                (Some(revision), _) if revision != wanted => revert = Some(wanted.clone()),
                (Some(_), Some(pod)) if !pod.metadata.is_terminating() => {
                    self.effects.push(Effect::Write(Write::Delete(pod.clone())));
                }
                _ => {}
            }
            true
        });
        if !instructions.is_empty() {
            self.after(RETRY_DELAY, Timer::Rollout(id.clone()));
        }
        self.effects.push(Effect::Write(Write::Revert { set: set.clone(), revision: revert? }));
        Some(())
    }

    pub(super) fn rollout_called(
        &mut self,
        id: &Key,
        key: Option<String>,
        refusal: Option<String>,
    ) {
        let Some(roll) = self.session.rollouts.sets.get_mut(id) else { return };
        roll.calling = false;
        let delay = if key.is_some() { GATHER_DELAY } else { RETRY_DELAY };
        roll.answered = key.unwrap_or_default();
        self.after(delay, Timer::Rollout(id.clone()));
        let set = rollout::set_of(id).and_then(|key| self.rolled_set(&key)).cloned();
        if let Some((set, cause)) = set.zip(refusal) {
            self.tell(&set, true, "InvalidRollout", cause);
        }
    }

    fn tell(&mut self, set: &StatefulSet, warning: bool, reason: &'static str, message: String) {
        let event = Event::normal("StatefulSet", &set.metadata, reason, message);
        self.effects.push(Effect::Event(Event { warning, ..event }));
    }
}

/// Why an active rollout no longer matches its set, if it does not.
fn obsolete(active: &RolloutSummary, set: Option<&StatefulSet>) -> Option<&'static str> {
    use RolloutState::{BackAwaitingPulse, BackPaused, RollingBack};
    let Some(set) = set else { return Some("the StatefulSet is gone, or no longer annotated") };
    let (purpose, revision) = Purpose::of(&active.key).zip(set.revision())?;
    let restored = matches!(active.state(), RollingBack | BackPaused | BackAwaitingPulse)
        && set.metadata.annotation(rollout::ROLLED_BACK_TO) == Some(revision);
    if revision != purpose.revision && !restored {
        return Some("the template changed again");
    }
    (set.spec.replicas < purpose.replicas).then_some("the StatefulSet was scaled down")
}

/// With whether it is a warning.
fn event_reason(state: RolloutState) -> (&'static str, bool) {
    match state {
        RolloutState::RollingForward => ("RollingForward", false),
        RolloutState::RolledForward => ("RolledForward", false),
        RolloutState::RollingBack => ("RollingBack", true),
        RolloutState::RolledBack => ("RolledBack", true),
        RolloutState::ForwardPaused | RolloutState::BackPaused => ("RolloutPaused", false),
        RolloutState::ForwardAwaitingPulse | RolloutState::BackAwaitingPulse => {
            ("AwaitingPulse", false)
        }
        RolloutState::Aborted => ("RolloutAborted", false),
        RolloutState::Failed | RolloutState::Error | RolloutState::Unspecified => {
            ("RolloutFailed", true)
        }
    }
}
