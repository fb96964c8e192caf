//! YuniKorn's read-only REST routes, under its JSON field names.

mod applications;
mod cluster;
mod dump;
mod events;
mod health;
mod history;
mod nodes;
mod queues;
mod stream;
mod usage;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::Value;

pub(super) use applications::application_with_asks;
pub(super) use nodes::{decile, node_with_asks};

use super::request::{Refusal, Scope, aside};
use crate::config::bounds::MAX_FILE_BYTES;
use crate::engine::{AskView, Engine, NotFound, Page, PageRequest};
use crate::resource::{Name, Quantities};
use crate::runtime::Registry;

/// These are read along with their node or application.
const FIRST_ASKS: PageRequest = PageRequest { from: 0, limit: 128 };

type ReadAsks = fn(&Engine, &str, &str, PageRequest) -> Result<Page<AskView>, NotFound>;

pub fn router() -> Router<Arc<Registry>> {
    let partition = Router::new()
        .route("/placementrules", get(cluster::placement_rules))
        .route("/queues", get(queues::tree))
        .route("/queue/{queue}", get(queues::one))
        .route("/nodes", get(nodes::list))
        .route("/node/{name}", get(nodes::one))
        .route("/applications/{state}", get(applications::list))
        .route("/queue/{queue}/applications", get(applications::list))
        .route("/queue/{queue}/applications/{state}", get(applications::list))
        .route("/application/{name}", get(applications::one))
        .route("/queue/{queue}/application/{name}", get(applications::one))
        .route("/usage/users", get(usage::users))
        .route("/usage/user/{name}", get(usage::users))
        .route("/usage/groups", get(usage::groups))
        .route("/usage/group/{name}", get(usage::groups));
    let validate = post(cluster::validate).layer(DefaultBodyLimit::max(MAX_FILE_BYTES));
    Router::new()
        .route("/ws/v1/clusters", get(cluster::clusters))
        .route("/ws/v1/config", get(cluster::config))
        .route("/ws/v1/validate-conf", validate)
        .route("/ws/v1/partitions", get(cluster::partitions))
        .route("/ws/v1/scheduler/healthcheck", get(health::check))
        .route("/ws/v1/scheduler/node-utilizations", get(nodes::utilizations))
        .route("/ws/v1/history/apps", get(history::applications))
        .route("/ws/v1/history/containers", get(history::containers))
        .route("/ws/v1/events/batch", get(events::batch))
        .route("/ws/v1/fullstatedump", get(dump::all))
        .route("/debug/fullstatedump", get(dump::all))
        .nest("/ws/v1/partition/{partition}", partition)
}

/// The parts of a path below the partition.
#[derive(Deserialize)]
struct Named {
    queue: Option<Name>,
    state: Option<Name>,
    name: Option<Name>,
}

/// Leaves out the fields that are null or empty. YuniKorn's clients expect that.
fn sparse(mut value: Value) -> Value {
    if let Value::Object(fields) = &mut value {
        fields.retain(|_, field| match field {
            Value::Null => false,
            Value::String(text) => !text.is_empty(),
            Value::Array(items) => !items.is_empty(),
            Value::Object(fields) => !fields.is_empty(),
            Value::Bool(_) | Value::Number(_) => true,
        });
    }
    value
}

/// Rounded down.
pub(super) fn percent(used: i64, of: i64) -> u64 {
    let percent = (i128::from(used) * 100).checked_div(of.into()).unwrap_or_default();
    percent.clamp(0, i32::MAX.into()) as u64
}

fn percents(used: &Quantities, of: &Quantities) -> Value {
    let offered = of.exact().filter(|(_, limit)| *limit > 0);
    let used = |name| used.exact().find(|(other, _)| *other == name).map_or(0, |(_, it)| it);
    offered.map(|(name, limit)| (name, percent(used(name), limit))).collect()
}

fn no_asks() -> Page<AskView> {
    Page { items: Vec::new(), next: None }
}

/// The asks of a node or an application after its `first` ones, with those, oldest first.
async fn all_asks(
    scope: &Scope,
    owner: Name,
    first: Page<AskView>,
    read: ReadAsks,
) -> Result<Vec<AskView>, Refusal> {
    let in_order = |mut asks: Vec<AskView>| {
        asks.sort_by(|a, b| {
            (a.arrived, &a.application, &a.key).cmp(&(b.arrived, &b.application, &b.key))
        });
        asks.dedup_by(|a, b| (&a.application, &a.key) == (&b.application, &b.key));
        asks
    };
    let Page { items: mut asks, next } = first;
    if next.is_none() {
        return Ok(in_order(asks));
    }
    // An owner that has gone meanwhile has no more asks.
    let rest = scope.pages(move |engine, partition, page| {
        Ok(read(engine, partition, &owner, page).unwrap_or_else(|_| no_asks()))
    });
    rest.starting_at(next).for_each(|ask| asks.push(ask)).await?;
    aside(move || in_order(asks)).await
}
