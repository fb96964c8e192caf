//! When and where a job would start, if it were submitted now.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::expected::{Expected, Forecast};
use super::run::Budget;
use crate::config::User;
use crate::engine::*;
use crate::resource::{Name, Quantities};

const ID: Name = Name::new_static("(the job)");
/// How far the copy schedules before it says why the job would wait.
const STEPS_TO_EXPLAIN: usize = 100_000;

#[derive(Clone, Debug, Default)]
pub struct Probe {
    pub queue: Name,
    pub user: User,
    pub priority: i32,
    pub pods: u32,
    /// Of each pod.
    pub resources: Quantities,
    pub constraints: Constraints,
    pub is_gang: bool,
    pub max_run_time: Option<Duration>,
}

pub struct Trial {
    pub queue: Name,
    /// Of its last pod.
    pub expected: Expected,
    /// How many pods would go to each node.
    pub nodes: BTreeMap<Name, u32>,
    pub victims: Vec<Subject>,
    /// Why it would not start at once.
    pub reason: Option<Reason>,
}

/// `engine` is a copy with one partition.
pub fn try_job(
    mut engine: Engine,
    now: Time,
    probe: &Probe,
    budget: Budget,
) -> Result<Trial, Rejection> {
    let partition = engine.partitions().pop().map(|it| it.name).unwrap_or_default();
    for command in commands(probe, &partition) {
        engine.handle(now, command);
    }
    let rejection = engine.take_decisions().find_map(|decision| match decision {
        Decision::ApplicationRejected { id, rejection }
        | Decision::AskRejected { application: id, rejection, .. } => {
            (id == ID).then_some(rejection)
        }
        _ => None,
    });
    rejection.map_or(Ok(()), Err)?;
    let (known, last) = (Rc::new(engine), probe.pods.to_string());
    let forecast = Forecast::new(&known, now, Some(&ID), budget);
    let (run, mut nodes) = (forecast.likely(), BTreeMap::new());
    run.asks
        .values()
        .flatten()
        .for_each(|start| *nodes.entry(start.node.clone()).or_default() += 1);
    let is_for_it =
        |event: &&Event| event.beneficiary.as_ref().is_some_and(|it| it.application == ID);
    let mut engine = Rc::unwrap_or_clone(known);
    engine.schedule(now, STEPS_TO_EXPLAIN);
    let why = engine.explain(now, &partition, &ID, Some(&last)).ok();
    Ok(Trial {
        queue: why.as_ref().map(|it| it.queue.clone()).unwrap_or_default(),
        expected: forecast.of(&ID, Some(&last)),
        nodes,
        victims: run.evictions.iter().filter(is_for_it).map(|it| it.subject.clone()).collect(),
        reason: why.map(|it| it.reason).filter(|it| it.kind != ReasonKind::NotWaiting),
    })
}

fn commands(probe: &Probe, partition: &Name) -> impl Iterator<Item = Command> {
    let all = |(name, each): (&Name, i64)| (name.clone(), each.saturating_mul(probe.pods.into()));
    let application = ApplicationSpec {
        id: ID,
        partition: partition.clone(),
        queue: probe.queue.clone(),
        user: probe.user.clone(),
        // The default configuration places by this tag, and most others by the queue's name.
        tags: [("namespace".into(), probe.queue.clone())].into(),
        placeholder_ask: probe.resources.iter().filter(|_| probe.is_gang).map(all).collect(),
        max_run_time: probe.max_run_time,
        ..ApplicationSpec::default()
    };
    let task_group = if probe.is_gang { "pods" } else { "" }.into();
    let details =
        AskDetails { task_group, constraints: probe.constraints.clone(), ..AskDetails::default() };
    let pod = AskSpec {
        application: ID,
        partition: partition.clone(),
        resources: probe.resources.clone(),
        priority: probe.priority,
        flags: AskFlags {
            placeholder: probe.is_gang,
            allow_preempt_self: true,
            allow_preempt_other: true,
            ..AskFlags::default()
        },
        details: Some(Arc::new(details)),
        ..AskSpec::default()
    };
    let pods = (1..=probe.pods)
        .map(move |number| AskSpec { key: number.to_string().into(), ..pod.clone() });
    [Command::AddApplication(Box::new(application))].into_iter().chain(pods.map(Command::Ask))
}
