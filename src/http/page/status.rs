//! The shims to choose from, and the totals of the chosen partition.

use std::sync::Arc;

use axum::extract::State;
use serde_json::{Value, json};

use super::millis;
use crate::config::DEFAULT_PARTITION;
use crate::engine::PartitionView;
use crate::http::request::{Answer, Choice, Parameters, reply};
use crate::runtime::{Closed, Lane, Registry};

/// Without a choice, it describes the first shim and its default partition.
pub async fn status(
    State(registry): State<Arc<Registry>>,
    Parameters(choice): Parameters<Choice>,
) -> Answer {
    let shims = registry.all();
    let ids: Vec<_> = shims.iter().map(|shim| &shim.id).collect();
    let mut body = json!({"now": millis(registry.clock().now()), "shims": ids});
    if let Some(shim) = shims.iter().find(|shim| choice.shim.is_empty() || shim.id == choice.shim) {
        let state = shim.query(|engine, _| (engine.is_recovering(), engine.partitions())).await;
        let failed = matches!(state, Err(Closed::Failed));
        let (recovering, partitions) = state.unwrap_or_default();
        body["shim"] = json!({
            "id": shim.id,
            "failed": failed,
            "recovering": recovering,
            "connected": Lane::ALL.into_iter().any(|lane| shim.is_attached(lane)),
            "partitions": partitions.iter().map(|partition| &partition.name).collect::<Vec<_>>(),
        });
        let named = |name: &str| partitions.iter().find(|it| it.name.eq_ignore_ascii_case(name));
        let chosen = match choice.partition.as_str() {
            "" => named(DEFAULT_PARTITION).or(partitions.first()),
            name => named(name),
        };
        body["partition"] = chosen.map(partition).into();
    }
    reply(|| body).await
}

fn partition(view: &PartitionView) -> Value {
    json!({
        "name": view.name,
        "capacity": view.capacity,
        "allocated": view.allocated,
        "foreign": view.foreign,
        "nodes": view.nodes,
        "drainedNodes": view.drained_nodes,
        "applications": view.applications.values().sum::<u64>(),
        "allocations": view.allocations,
    })
}
