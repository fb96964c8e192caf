//! How many applications and allocations ran at each minute of the last day, and now.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use serde_json::{Value, json};

use crate::engine::Time;
use crate::http::history::{Counts, History};
use crate::http::request::{Answer, Choice, Parameters, Refusal, aside, reply};
use crate::runtime::{Registry, Shim};

pub struct Totals(BTreeMap<Time, Counts>);

impl Totals {
    pub async fn read(
        history: Arc<History>,
        shims: Vec<Arc<Shim>>,
        now: Time,
    ) -> Result<Self, Refusal> {
        let mut present = Counts::default();
        for shim in &shims {
            // An engine that has stopped must not hide the others.
            let partitions = shim.query(|engine, _| engine.partitions()).await.unwrap_or_default();
            present.add(Counts::of(&partitions));
        }
        let mut totals = aside(move || history.counts(&shims)).await?;
        totals.insert(now, present);
        Ok(Self(totals))
    }

    pub fn applications(&self) -> Value {
        self.list("totalApplications", |counts| counts.running_applications)
    }

    pub fn containers(&self) -> Value {
        self.list("totalContainers", |counts| counts.allocations)
    }

    fn list(&self, field: &str, count: fn(&Counts) -> u64) -> Value {
        self.0
            .iter()
            .map(|(at, it)| json!({"timestamp": at.0, field: count(it).to_string()}))
            .collect()
    }
}

pub async fn applications(
    State(registry): State<Arc<Registry>>,
    Extension(history): Extension<Arc<History>>,
    Parameters(choice): Parameters<Choice>,
) -> Answer {
    let totals = Totals::read(history, choice.shims(&registry)?, registry.clock().now()).await?;
    reply(move || totals.applications()).await
}

pub async fn containers(
    State(registry): State<Arc<Registry>>,
    Extension(history): Extension<Arc<History>>,
    Parameters(choice): Parameters<Choice>,
) -> Answer {
    let totals = Totals::read(history, choice.shims(&registry)?, registry.clock().now()).await?;
    reply(move || totals.containers()).await
}
