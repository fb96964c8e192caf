//! Rollouts, each with its plan and history. They outlive their shims, so those of all are shown.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::http::StatusCode;
use serde_json::{Value, json};

use super::list::{Key, Params, Row};
use super::millis;
use crate::engine::Time;
use crate::http::request::{Answer, Parameters, Refusal, try_reply};
use crate::proto::admin::{self as pb, InstanceAction};
use crate::rollout::{Plan, Rollouts};
use crate::store::{Filter, Record};

fn time(nanos: i64) -> Time {
    Time(nanos.try_into().unwrap_or_default())
}

/// The active ones come first, and then the newest.
impl Row for pb::RolloutSummary {
    fn name(&self) -> &str {
        &self.key
    }

    fn text(&self) -> String {
        let Self { key, application, shim, user, message, waiting_for, .. } = self;
        format!("{key} {application} {shim} {user} {} {message} {waiting_for}", self.state().text())
    }

    fn key(&self, column: &str) -> Key {
        match column {
            "name" => Key::text(&self.key),
            "application" => Key::text(&self.application),
            "shim" => Key::text(&self.shim),
            "user" => Key::text(&self.user),
            "state" => Key::text(&self.state().text()),
            "progress" => Key::fraction(f64::from(self.updated) / f64::from(self.instances.max(1))),
            "age" => Key::age(time(self.started_at)),
            _ => {
                let has_ended = i128::from(!self.state().is_active());
                Key::number((has_ended << 64) - i128::from(self.started_at))
            }
        }
    }
}

fn summary(it: &pb::RolloutSummary) -> Value {
    json!({
        "key": it.key,
        "shim": it.shim,
        "partition": it.partition,
        "application": it.application,
        "user": it.user,
        "state": it.state().text(),
        "started": millis(time(it.started_at)),
        "message": it.message,
        "waitingFor": it.waiting_for,
        "instances": it.instances,
        "inProgress": it.in_progress,
        "updated": it.updated,
        "failed": it.failed,
        "rolledBack": it.rolled_back,
    })
}

pub async fn list(
    State(rollouts): State<Rollouts>,
    Parameters(params): Parameters<Params>,
) -> Answer {
    let supervisor = rollouts.current()?;
    try_reply(move || {
        let (mut all, _) = supervisor.list(&Filter::default(), None, usize::MAX);
        all.retain(|it| {
            params.text("show") != if it.state().is_active() { "ended" } else { "active" }
        });
        let mut body = params.list("")?.with(all).json(summary);
        body["now"] = millis(supervisor.now()).into();
        Ok(body)
    })
    .await
}

/// A change of the rollout's state, or a step of one instance.
struct Step<'a> {
    sequence: usize,
    at: i64,
    instance: Option<u32>,
    what: String,
    user: &'a str,
    message: &'a str,
    node: &'a str,
}

impl<'a> Step<'a> {
    fn of_instance((sequence, it): (usize, &'a pb::InstanceEvent)) -> Self {
        let pb::InstanceEvent { at, user, message, node, .. } = it;
        let (instance, what) = (Some(it.instance), it.action().text());
        Self { sequence, at: *at, instance, what, user, message, node }
    }

    fn of_rollout((sequence, it): (usize, &'a pb::RolloutEvent)) -> Self {
        let pb::RolloutEvent { at, user, message, .. } = it;
        Self { sequence, at: *at, instance: None, what: it.state().text(), user, message, node: "" }
    }

    fn json(&self) -> Value {
        json!({
            "sequence": self.sequence,
            "at": millis(time(self.at)),
            "instance": self.instance,
            "what": self.what,
            "user": self.user,
            "message": self.message,
            "node": self.node,
        })
    }
}

/// The newest come first.
impl Row for Step<'_> {
    fn name(&self) -> &str {
        &self.what
    }

    fn text(&self) -> String {
        let Self { what, user, message, node, .. } = self;
        let instance = self.instance.map(|it| format!("instance {it}")).unwrap_or_default();
        format!("{instance} {what} {user} {message} {node}")
    }

    fn key(&self, column: &str) -> Key {
        match column {
            "instance" => Key::number(self.instance.map_or(-1, i128::from)),
            "what" => Key::text(&self.what),
            _ => Key::number(-(i128::from(self.at) << 60) - self.sequence as i128),
        }
    }
}

/// What some instances run, before or after.
struct Spec<'a> {
    sequence: usize,
    side: &'static str,
    instances: String,
    spec: Option<&'a pb::InstanceSpec>,
}

impl Spec<'_> {
    fn json(&self) -> Value {
        let pb::InstanceSpec { resources, payload } = self.spec.cloned().unwrap_or_default();
        json!({"side": self.side, "instances": self.instances, "payload": payload, "resources": resources})
    }
}

impl Row for Spec<'_> {
    fn name(&self) -> &str {
        &self.instances
    }

    fn text(&self) -> String {
        format!("{} {} {}", self.side, self.instances, self.spec.map_or("", |it| &it.payload))
    }

    fn key(&self, column: &str) -> Key {
        match column {
            "instances" => Key::text(&self.instances),
            _ => Key::number(self.sequence as u64),
        }
    }
}

fn ranges(ranges: &[pb::InstanceRange]) -> String {
    let range = |pb::InstanceRange { first, last }: &_| {
        if first == last { first.to_string() } else { format!("{first}-{last}") }
    };
    Vec::from_iter(ranges.iter().map(range)).join(", ")
}

fn specs(record: &Record) -> impl Iterator<Item = Spec<'_>> {
    let target = record.plan.target.iter().map(|layout| ("To", layout));
    let rows =
        [("From", &*record.previous)].into_iter().chain(target).flat_map(|(side, layout)| {
            let only = if side == "To" { ranges(&record.plan.only) } else { String::new() };
            let usual = match (layout.overrides.is_empty(), only.is_empty()) {
                (true, true) => "all".to_owned(),
                (true, false) => format!("only {only}"),
                (false, true) => "the others".to_owned(),
                (false, false) => format!("the others of {only}"),
            };
            let own = layout.overrides.iter().map(|it| (ranges(&it.instances), it.spec.as_ref()));
            own.chain([(usual, layout.spec.as_ref())]).map(move |row| (side, row))
        });
    rows.enumerate().map(|(sequence, (side, (instances, spec)))| Spec {
        sequence,
        side,
        instances,
        spec,
    })
}

/// With the defaults that apply. Durations are in milliseconds.
fn settings(plan: &Plan) -> Value {
    let it = &plan.settings;
    json!({
        "inBatches": it.strategy() == pb::RolloutStrategy::Batches,
        "sizes": it.sizes,
        "pauseAfterBatch": it.pause_after_batch,
        "highestFirst": it.highest_first,
        "minHealthy": it.min_healthy,
        "healthyFor": plan.healthy_for().as_secs_f64() * 1e3,
        "deadline": plan.deadline().as_secs_f64() * 1e3,
        "keepPlace": plan.keep_place().as_secs_f64() * 1e3,
        "pulseInterval": it.pulse_interval_ms,
        "retries": it.max_failures_per_instance,
        "maxFailed": it.max_failed_instances,
        "noRollback": it.no_rollback,
    })
}

pub async fn details(
    State(rollouts): State<Rollouts>,
    Parameters(params): Parameters<Params>,
) -> Answer {
    let supervisor = rollouts.current()?;
    let found = supervisor.store.fetch(params.text("id")).await;
    let found =
        found.map_err(|error| Refusal(StatusCode::SERVICE_UNAVAILABLE, error.to_string()))?;
    let record = found.ok_or_else(|| Refusal::not_found("rollout", params.text("id")))?;
    try_reply(move || {
        let steps = || record.instance_events.iter().enumerate();
        let states = (record.instance_events.len()..).zip(record.events.iter());
        let history = steps().map(Step::of_instance).chain(states.map(Step::of_rollout));
        // A rollback takes an instance out of the count of those that failed, but not out of this.
        let failures = steps().filter(|(_, it)| {
            matches!(it.action(), InstanceAction::UpdateFailed | InstanceAction::RollbackFailed)
        });
        let target = record.plan.target.as_ref().and_then(|target| target.count);

        let mut body = summary(&supervisor.live(record.summary.clone()));
        body["counts"] = json!([record.previous.count, target.or(record.previous.count)]);
        body["only"] = ranges(&record.plan.only).into();
        body["settings"] =
            Plan::new(&record.plan, &record.previous).ok().map(|it| settings(&it)).into();
        body["metadata"] = json!(BTreeMap::from_iter(&record.plan.metadata));
        body["specs"] = params.list("specs.")?.with(specs(&record)).json(Spec::json);
        body["failures"] =
            params.list("failures.")?.with(failures.map(Step::of_instance)).json(Step::json);
        body["history"] = params.list("history.")?.with(history).json(Step::json);
        Ok(body)
    })
    .await
}
