//! All that the other routes say of one shim, in one answer.

use std::sync::Arc;

use axum::Extension;
use serde_json::{Value, json};

use super::history::Totals;
use super::stream::streamed;
use super::{applications, cluster, nodes, queues};
use crate::engine::ApplicationState;
use crate::http::history::History;
use crate::http::request::{Answer, Scope, aside};

pub async fn all(scope: Scope, Extension(history): Extension<Arc<History>>) -> Answer {
    let shim = scope.shim;
    let (now, partitions) = shim.query(|engine, now| (now, engine.partitions())).await?;
    let scopes: Vec<_> = (partitions.iter())
        .map(|partition| Scope { shim: Arc::clone(&shim), partition: partition.name.clone() })
        .collect();
    let totals = Totals::read(history, vec![Arc::clone(&shim)], now).await?;
    let mut trees = Vec::new();
    for scope in &scopes {
        trees.push(queues::read(scope.clone(), "root".into(), true).await?);
    }
    let head = aside(move || {
        let config = shim.config();
        let rules = (config.current().partitions.iter())
            .map(|it| json!({"partition": it.name, "rules": it.placement.describe()}));
        let fields: [(_, Value); _] = [
            ("timestamp", now.0.into()),
            ("clusterInfo", cluster::clusters_of(&shim).into()),
            ("partitions", partitions.iter().map(|it| cluster::partition(&shim, it)).collect()),
            ("config", config.current().to_json()),
            ("placementRules", rules.collect()),
            ("appHistory", totals.applications()),
            ("containerHistory", totals.containers()),
            ("queues", trees.into_iter().map(|build| build()).collect()),
        ];
        fields.map(|(name, value)| format!(r#""{name}":{value},"#)).concat()
    });

    streamed(&format!(r#"{{{}"applications":["#, head.await?), |mut out| async move {
        for scope in &scopes {
            for live in [true, false] {
                let states = ApplicationState::ALL.to_vec();
                applications::write_all(&mut out, scope.clone(), live, states, None).await?;
            }
        }
        out.text(r#"],"nodes":["#);
        for (index, scope) in scopes.into_iter().enumerate() {
            let (comma, name) = (if index == 0 { "" } else { "," }, json!(scope.partition));
            out.text(&format!(r#"{comma}{{"partitionName":{name},"nodesInfo":["#));
            nodes::write_all(&mut out, scope).await?;
            out.text("]}");
        }
        out.finish("]}").await
    })
    .await
}
