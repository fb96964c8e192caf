//! Rolling StatefulSets. The core decides which instance goes when, and keeps its
//! place. Here pods are reported, deleted as told, and made again by their controller.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::wire::REQUEST_ITEMS;
use crate::objects::{Difference, Key, Pod, StatefulSet, qualified};
use crate::proto::admin::{self, InstanceReport, Instruction, RolloutState, RolloutSummary};
use crate::shim::context::{Context, Timer};
use crate::shim::effects::{Call, Event, Write};
use crate::shim::known::Known;
use crate::translate::rollout::{self, Purpose};
use crate::translate::{attachments, request};

/// Lets a burst of changes to one set be handled together.
const GATHER_DELAY: Duration = Duration::from_millis(50);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Lasts for one registration.
#[derive(Default)]
pub struct Rollouts {
    /// By application.
    sets: HashMap<Key, Roll>,
    /// The application and number that each pod was last reported as.
    instances: HashMap<Key, (Key, u32)>,
    /// Instances whose reports have yet to be sent.
    unsent: BTreeSet<(Key, u32)>,
    /// The core has been told that it has a report on every instance.
    complete: bool,
}

#[derive(Default)]
struct Roll {
    instances: BTreeMap<u32, InstanceReport>,
    active: Option<RolloutSummary>,
    /// Those that have not been fulfilled.
    instructions: BTreeMap<u32, Instruction>,
    /// The key of the rollout that the core has started, or refused for good.
    answered: String,
    /// A start or an abort is under way.
    calling: bool,
}

impl Rollouts {
    pub fn instance(&self, uid: &str) -> Option<&(Key, u32)> {
        self.instances.get(uid)
    }

    /// Brings the report on a pod up to date. Without `present`, the pod has gone.
    pub fn report(&mut self, known: &Known, pod: &Pod, present: bool) {
        let uid = &pod.metadata.uid;
        let now = instance_of(known, pod).filter(|_| present);
        if let Some((id, number)) =
            self.instances.remove(uid).filter(|before| Some(before) != now.as_ref())
            && let Some(roll) = self.sets.get_mut(&id)
            && roll.instances.get(&number).is_some_and(|it| *it.allocation_key == **uid)
        {
            roll.instances.remove(&number);
            self.unsent.insert((id, number));
        }
        if let Some((id, number)) = now {
            self.instances.insert(uid.clone(), (id.clone(), number));
            let report = rollout::report(&id, number, pod);
            let roll = self.sets.entry(id.clone()).or_default();
            if roll.instances.insert(number, report.clone()) != Some(report) {
                self.unsent.insert((id, number));
            }
        }
    }

    pub fn request(&mut self, cx: &mut Context) -> Option<admin::OperateRequest> {
        let mut request = admin::OperateRequest::default();
        while request.instances.len() < REQUEST_ITEMS
            && let Some((id, instance)) = self.unsent.pop_first()
        {
            let report = self.sets.get(&id).and_then(|it| it.instances.get(&instance));
            let gone =
                || InstanceReport { application: id.to_string(), instance, ..Default::default() };
            request.instances.push(report.cloned().unwrap_or_else(gone));
            cx.after(GATHER_DELAY, Timer::Rollout(id));
        }
        request.complete = !self.complete && self.unsent.is_empty();
        self.complete |= request.complete;
        (request != admin::OperateRequest::default()).then_some(request)
    }

    pub fn receive(&mut self, cx: &mut Context, known: &Known, news: admin::OperateResponse) {
        for rejected in news.rejected {
            tracing::warn!(?rejected, "the core rejected the report on an instance");
        }
        for summary in news.rollouts {
            let id = Key::from(summary.application.as_str());
            let state = summary.state();
            if let Some(set) = set_of(known, &id) {
                let (reason, warning) = event_reason(state);
                tell(
                    cx,
                    set,
                    warning,
                    reason,
                    format!("rollout {}: {}", summary.key, summary.message),
                );
            }
            let roll = self.sets.entry(id.clone()).or_default();
            if state < RolloutState::RolledForward {
                roll.active = Some(summary);
            } else {
                roll.instructions.retain(|_, it| it.rollout != summary.key);
                roll.active.take_if(|active| active.key == summary.key);
                roll.answered.clear();
            }
            cx.after(GATHER_DELAY, Timer::Rollout(id));
        }
        for instruction in news.instructions {
            let id = Key::from(instruction.application.as_str());
            let roll = self.sets.entry(id.clone()).or_default();
            roll.instructions.insert(instruction.instance, instruction);
            cx.after(Duration::ZERO, Timer::Rollout(id));
        }
    }

    /// Does whatever is due for one set.
    pub fn roll(&mut self, cx: &mut Context, known: &Known, id: &Key) -> Option<()> {
        let set = rolled_set(known, &rollout::set_of(id)?);
        let roll = self.sets.get(id).filter(|roll| self.complete && !roll.calling)?;
        let call = match (&roll.active, set) {
            (None, None) if roll.instances.is_empty() => return self.sets.remove(id).map(drop),
            (None, None) => return None,
            (None, Some(set)) => Call::StartRollout(Box::new(self.plan(known, id, set)?)),
            (Some(active), _) => match obsolete(active, set.map(AsRef::as_ref)) {
                Some(why) => {
                    Call::AbortRollout { application: id.clone(), key: active.key.clone(), why }
                }
                None => return self.follow_instructions(cx, known, id, set?),
            },
        };
        self.sets.get_mut(id)?.calling = true;
        cx.call(call);
        Some(())
    }

    fn plan(
        &self,
        known: &Known,
        id: &Key,
        set: &StatefulSet,
    ) -> Option<admin::StartRolloutRequest> {
        let (revision, key) = (set.revision()?, Purpose::key(set));
        let roll = self.sets.get(id).filter(|roll| roll.answered != key)?;
        let pods =
            roll.instances.values().filter_map(|it| Some((it, known.pod(&it.allocation_key)?)));
        let mut others = BTreeMap::<&str, ((usize, usize), &Pod)>::new();
        for (report, pod) in pods.filter(|(_, pod)| pod.revision() != revision) {
            let ((healthy, all), _) = others.entry(pod.revision()).or_insert(((0, 0), pod));
            (*healthy, *all) = (*healthy + usize::from(report.healthy), *all + 1);
        }
        // A rollback can restore only one revision, so it is the one with the most healthy pods.
        let (_, old) = others.into_values().max_by_key(|(counts, _)| *counts)?;

        let volumes = attachments::of_pod(known.cluster(), old);
        let mut old_size = request::total(request::of(old).iter()).resources;
        old_size.extend(attachments::charge(&volumes).resources);
        let old_size: BTreeMap<_, _> =
            old_size.into_iter().map(|(name, it)| (name, it.value)).collect();
        // Admission may add to a template, as it did for the old pod, so the larger counts.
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
            user: known.options().scheduler_name.clone(),
            message: format!("the template changed to revision {revision}"),
        })
    }

    /// A pod is deleted only once its controller would make it again as instructed.
    fn follow_instructions(
        &mut self,
        cx: &mut Context,
        known: &Known,
        id: &Key,
        set: &Arc<StatefulSet>,
    ) -> Option<()> {
        let Roll { instances, instructions, .. } = self.sets.get_mut(id)?;
        let mut revert = None;
        instructions.retain(|number, instruction| {
            let Some(wanted) = instruction.spec.as_ref().map(|it| &it.payload) else {
                return false;
            };
            let pod = instances.get(number).and_then(|it| known.pod(&it.allocation_key));
            if pod.is_some_and(|it| {
                *it.metadata.uid != instruction.replaces && it.revision() == wanted
            }) {
                return false;
            }
            match (set.revision(), pod) {
                (Some(revision), _) if revision != wanted => revert = Some(wanted.clone()),
                (Some(_), Some(pod)) if !pod.metadata.is_terminating() => {
                    cx.write(Write::Delete(pod.clone()));
                }
                _ => {}
            }
            true
        });
        if !instructions.is_empty() {
            cx.after(RETRY_DELAY, Timer::Rollout(id.clone()));
        }
        cx.write(Write::Revert { set: set.clone(), revision: revert? });
        Some(())
    }

    /// A start or an abort has ended.
    pub fn called(
        &mut self,
        cx: &mut Context,
        known: &Known,
        id: &Key,
        answered: Option<String>,
        refusal: Option<String>,
    ) {
        let Some(roll) = self.sets.get_mut(id) else { return };
        roll.calling = false;
        cx.after(
            if answered.is_some() { GATHER_DELAY } else { RETRY_DELAY },
            Timer::Rollout(id.clone()),
        );
        roll.answered = answered.unwrap_or_default();
        if let Some((set, cause)) = set_of(known, id).zip(refusal) {
            tell(cx, set, true, "InvalidRollout", cause);
        }
    }
}

pub fn set_changed(cx: &mut Context, known: &Known, change: &Difference<StatefulSet>) {
    let Some(set) = change.both().filter(|set| rollout::is_wanted(set)).last() else { return };
    let is_member = |uid: &&Key| {
        let owner = known.pod(uid).and_then(|pod| pod.stateful_set());
        owner.is_some_and(|owner| owner.name == set.metadata.name)
    };
    cx.note_pods(known.pods().in_namespace(&set.metadata.namespace).filter(is_member));
    cx.after(GATHER_DELAY, Timer::Rollout(rollout::application(&set.metadata).into()));

    let fault = |set: &Option<Arc<StatefulSet>>| {
        rollout::settings(set.as_ref().filter(|set| rollout::is_wanted(set))?).err()
    };
    if let Some(cause) = fault(&change.new).filter(|it| Some(it) != fault(&change.old).as_ref())
        && rolled_set(known, &change.key).is_some()
    {
        tell(cx, set, true, "InvalidRollout", cause);
    }
}

/// The StatefulSet of this qualified name, if we roll it.
fn rolled_set<'a>(known: &'a Known, key: &str) -> Option<&'a Arc<StatefulSet>> {
    known.cluster().stateful_sets.get(key).filter(|set| {
        rollout::is_wanted(set)
            && set.spec.template.spec.scheduler_name == known.options().scheduler_name
    })
}

fn set_of<'a>(known: &'a Known, application: &str) -> Option<&'a Arc<StatefulSet>> {
    rolled_set(known, &rollout::set_of(application)?)
}

/// The application and the number of a pod that we roll.
fn instance_of(known: &Known, pod: &Pod) -> Option<(Key, u32)> {
    let owner = pod.stateful_set()?;
    let set = rolled_set(known, &qualified(&pod.metadata.namespace, &owner.name))?;
    let number = set.instance(pod).filter(|_| set.metadata.uid == owner.uid)?;
    Some((rollout::application(&set.metadata).into(), number))
}

fn tell(cx: &mut Context, set: &StatefulSet, warning: bool, reason: &'static str, message: String) {
    cx.event(Event { warning, ..Event::normal("StatefulSet", &set.metadata, reason, message) });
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
