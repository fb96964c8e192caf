//! Clusters, partitions and their configuration. A shim is what YuniKorn calls a cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::extract::rejection::BytesRejection;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{percents, sparse};
use crate::config::bounds::MAX_FILE_BYTES;
use crate::config::{Config, PartitionConfig};
use crate::engine::PartitionView;
use crate::http::request::{Answer, Choice, Parameters, Refusal, Scope, aside, reply};
use crate::runtime::{Registry, Shim};

/// A large file takes many times its size in memory, so one is read at a time.
static VALIDATING: Semaphore = Semaphore::const_new(1);

pub async fn clusters(
    State(registry): State<Arc<Registry>>,
    Parameters(choice): Parameters<Choice>,
) -> Answer {
    let shims = choice.shims(&registry)?;
    reply(move || shims.iter().flat_map(|shim| clusters_of(shim)).collect()).await
}

pub fn clusters_of(shim: &Shim) -> Vec<Value> {
    let mut build = shim.build_info.clone();
    build.insert("rmId".into(), shim.id.to_string());
    let cluster = |partition: &PartitionConfig| {
        json!({
            "startTime": shim.registered.0,
            "rmBuildInformation": [build],
            "partition": partition.name,
            "clusterName": shim.id,
        })
    };
    shim.config().current().partitions.iter().map(cluster).collect()
}

pub async fn partitions(
    State(registry): State<Arc<Registry>>,
    Parameters(choice): Parameters<Choice>,
) -> Answer {
    let mut found = Vec::new();
    for shim in choice.shims(&registry)? {
        // An engine that has stopped has no partitions, and must not hide the others'.
        let views = shim.query(|engine, _| engine.partitions()).await.unwrap_or_default();
        found.extend(views.into_iter().map(|view| (Arc::clone(&shim), view)));
    }
    reply(move || found.iter().map(|(shim, view)| partition(shim, view)).collect()).await
}

pub fn settings<'a>(config: &'a Config, partition: &str) -> Option<&'a PartitionConfig> {
    config.partitions.iter().find(|settings| settings.name.eq_ignore_ascii_case(partition))
}

pub fn partition(shim: &Shim, view: &PartitionView) -> Value {
    let config = shim.config();
    let settings = settings(config.current(), &view.name);
    let mut applications: BTreeMap<_, _> =
        view.applications.iter().map(|(state, count)| (state.as_str(), *count)).collect();
    applications.insert("total", view.applications.values().sum());
    sparse(json!({
        "clusterId": shim.id,
        "name": view.name,
        "state": if view.draining { "Draining" } else { "Active" },
        "lastStateTransitionTime": (!view.draining).then_some(shim.registered.0),
        "capacity": {
            "capacity": view.capacity,
            "usedCapacity": view.allocated,
            "utilization": percents(&view.allocated, &view.capacity),
        },
        "nodeSortingPolicy": sparse(json!({
            "type": view.node_policy.name(),
            "resourceWeights": settings.map(|settings| &settings.resource_weights),
        })),
        "preemptionEnabled": settings.map(|settings| settings.preemption_enabled),
        "quotaPreemptionEnabled": settings.map(|settings| settings.quota_preemption_enabled),
        "totalNodes": view.nodes,
        "totalContainers": view.allocations,
        "applications": applications,
    }))
}

pub async fn placement_rules(scope: Scope) -> Answer {
    let config = scope.shim.config();
    let settings = settings(config.current(), &scope.partition)
        .ok_or_else(|| Refusal::not_found("partition", &scope.partition))?;
    let rules = settings.placement.clone();
    reply(move || rules.describe()).await
}

pub async fn config(scope: Scope, headers: HeaderMap) -> Answer {
    let config = Arc::clone(scope.shim.config().current());
    let accepted = headers.get(header::ACCEPT).and_then(|accept| accept.to_str().ok());
    if accepted.is_some_and(|accepted| accepted.contains("application/json")) {
        return reply(move || config.to_json()).await;
    }
    // Written anew: a line added to the file's own text could land inside a flow map.
    let yaml = aside(move || serde_saphyr::to_string(&config.to_json())).await?;
    let yaml =
        yaml.map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, "application/x-yaml; charset=utf-8")], yaml).into_response())
}

/// A bad file is a verdict, with the status 200.
pub async fn validate(body: Result<Bytes, BytesRejection>) -> Answer {
    let body = body.map_err(|rejection| match rejection.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => {
            Refusal(status, format!("the body is over the limit of {} MiB", MAX_FILE_BYTES >> 20))
        }
        _ => Refusal::bad_request(rejection),
    })?;
    let turn = VALIDATING.acquire().await;
    reply(move || {
        let _turn = turn;
        let text = crate::text::decode(&body).map_err(anyhow::Error::from);
        match text.and_then(|text| Ok(Config::parse(&text)?)) {
            Ok(config) => sparse(
                json!({"allowed": true, "checksum": config.checksum, "warnings": config.warnings}),
            ),
            Err(error) => json!({"allowed": false, "reason": error.to_string()}),
        }
    })
    .await
}
