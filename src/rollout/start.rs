//! Starting a rollout.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::plan::{NAME_BYTES, check_length};
use super::{Cause, Controller, Invalid, Link, Plan, RolloutError, Subject, Supervisor, layout_of};
use crate::engine::{AskView, PageRequest};
use crate::proto::admin as pb;

impl Supervisor {
    /// Returns the rollout, and whether it is new.
    pub async fn start(
        self: Arc<Self>,
        key: String,
        plan: pb::RolloutPlan,
        previous: Option<pb::InstanceLayout>,
        cause: Cause,
    ) -> Result<(pb::RolloutSummary, bool), RolloutError> {
        // In a task of its own, so that a caller who hangs up cannot leave it stored but not run.
        let task = tokio::spawn(async move {
            let mut doubtful = self.starting.lock().await;
            self.start_alone(&mut doubtful, key, plan, previous, cause).await
        });
        task.await.unwrap_or_else(|error| Err(RolloutError::NotReady(error.to_string())))
    }

    async fn start_alone(
        self: &Arc<Self>,
        doubtful: &mut Vec<String>,
        mut key: String,
        mut plan: pb::RolloutPlan,
        previous: Option<pb::InstanceLayout>,
        cause: Cause,
    ) -> Result<(pb::RolloutSummary, bool), RolloutError> {
        check_names(&key, &plan)?;
        while let Some(key) = doubtful.last() {
            if let Some(record) = self.store.refresh(key).await? {
                self.take_up(&record).await?;
            }
            doubtful.pop();
        }
        if let Some(first) = self.store.fetch(&key).await? {
            if plan.shim.is_empty() {
                plan.shim = first.plan.shim.clone();
            }
            if normalized(plan) != *first.plan {
                let message = format!("the key {key:?} belongs to a rollout with another plan");
                return Err(RolloutError::Exists(message));
            }
            return Ok((self.live(first.summary.clone()), false));
        }

        plan.shim = self.registry.choose(&plan.shim)?.id.to_string();
        let plan = normalized(plan);
        let subject = Subject::new(&plan.shim, &plan.partition, &plan.application);
        self.check_none_active(&subject).await?;
        let running = running(&*self.ready_link(&subject.shim)?, &subject).await?;
        if running.is_empty()
            && previous.as_ref().is_none_or(|it| it.count.is_none())
            && plan.target.as_ref().is_some_and(|it| it.count.is_none())
        {
            let message = format!("the shim reports no instance of {:?}", subject.application);
            return Err(RolloutError::NotReady(message));
        }
        let mut previous = previous.unwrap_or_else(|| layout_of(&running));
        previous.count.get_or_insert(running.keys().next_back().map_or(0, |last| last + 1));
        let checked = Plan::new(&plan, &previous)?;

        if key.is_empty() {
            key = format!("{:012x}", fastrand::u64(..1 << 48));
        }
        let summary = pb::RolloutSummary {
            key: key.clone(),
            shim: plan.shim.clone(),
            partition: plan.partition.clone(),
            application: plan.application.clone(),
            ..pb::RolloutSummary::default()
        };
        let first = Controller::start(self.now(), checked, summary, cause).take_change();
        let stored = self.store.create(plan, previous, first.unwrap_or_default()).await;
        let record = stored.inspect_err(|_| doubtful.push(key))?;
        self.take_up(&record).await?;
        self.pruning.notify_one();
        let summary = record.summary.clone();
        tracing::info!(rollout = ?summary.key, application = ?summary.application, user = ?summary.user, "started");
        Ok((summary, true))
    }

    async fn check_none_active(&self, subject: &Subject) -> Result<(), RolloutError> {
        let Some(other) = self.handle(subject) else { return Ok(()) };
        if self.store.summary(&other.key).is_some_and(|other| other.state().is_active()) {
            let message =
                format!("{:?} has the active rollout {:?}", subject.application, other.key);
            return Err(RolloutError::Exists(message));
        }
        // It has ended, and is giving up its places.
        other.requests.closed().await;
        Ok(())
    }

    fn ready_link(&self, shim: &str) -> Result<Arc<Link>, RolloutError> {
        Err(RolloutError::NotReady(match self.link(shim) {
            Some(link) if link.complete.get().is_some() => return Ok(link),
            Some(_) => format!("the shim {shim:?} has not reported all its instances yet"),
            None => format!(
                "the shim {shim:?} cannot carry out rollouts: it has no allot.v1.Rollouts/Operate stream"
            ),
        }))
    }
}

fn check_names(key: &str, plan: &pb::RolloutPlan) -> Result<(), Invalid> {
    check_length("the key", key, NAME_BYTES)?;
    if key.contains(char::is_control) {
        return Err(Invalid("the key has a control character".into()));
    }
    if plan.application.is_empty() {
        return Err(Invalid("the plan names no application".into()));
    }
    check_length("the shim", &plan.shim, NAME_BYTES)?;
    check_length("the partition", &plan.partition, NAME_BYTES)?;
    check_length("the application", &plan.application, NAME_BYTES)
}

fn normalized(mut plan: pb::RolloutPlan) -> pb::RolloutPlan {
    plan.partition = super::partition_name(&plan.shim, &plan.partition);
    plan.settings.get_or_insert_default();
    plan
}

/// What the shim reports, with the sizes that it leaves out taken from the engine.
async fn running(
    link: &Link,
    subject: &Subject,
) -> Result<BTreeMap<u32, pb::InstanceSpec>, RolloutError> {
    let Subject { partition, application, .. } = subject.clone();
    let asks = link
        .shim
        .query(move |engine, _| engine.asks(&partition, Some(&application), PageRequest::ALL));
    let asks = asks.await?.map_err(|missing| {
        RolloutError::NotReady(format!("the shim {:?} has {missing}", subject.shim))
    })?;
    let asks: BTreeMap<&str, &AskView> =
        asks.items.iter().map(|ask| (ask.key.as_str(), ask)).collect();
    link.with_fleet(subject, |fleet| {
        let mut specs = BTreeMap::new();
        for (number, instance) in fleet.iter() {
            let mut spec = instance.spec.clone();
            if let Some(ask) = asks.get(instance.key.as_str()) {
                if ask.details.as_ref().and_then(|details| details.instance) != Some(number) {
                    return Err(RolloutError::NotReady(format!(
                        "the ask {:?} does not say that it is instance {number}, so its place could not be kept",
                        ask.key
                    )));
                }
                if spec.resources.is_empty() {
                    spec.resources = ask.resources.iter().map(|(name, amount)| (name.to_string(), amount)).collect();
                }
            }
            specs.insert(number, spec);
        }
        Ok(specs)
    })
}
