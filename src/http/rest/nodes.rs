//! Nodes, with what runs on them.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Path, State};
use serde_json::{Value, json};

use super::stream::{Writer, streamed};
use super::{FIRST_ASKS, Named, all_asks, applications, percent, sparse};
use crate::engine::{AskView, Engine, NodeView, NotFound, Page};
use crate::http::request::{Answer, Choice, Parameters, Refusal, Scope, reply};
use crate::resource::Name;
use crate::runtime::{Pages, Registry};

/// A node and its first asks.
type Begun = (NodeView, Page<AskView>);

/// By Allot's allocations and by foreign ones.
pub fn used(node: &NodeView, resource: &str) -> i64 {
    let amounts =
        [&node.allocated, &node.foreign].map(|part| part.get(resource).unwrap_or_default());
    amounts[0].saturating_add(amounts[1])
}

/// 0 is up to 10%, and 9 is all above 90%.
pub fn decile(node: &NodeView, resource: &str, capacity: i64) -> usize {
    let tenths = (i128::from(used(node, resource)) * 10 - 1).checked_div(capacity.into());
    tenths.unwrap_or_default().clamp(0, 9) as usize
}

fn begin(engine: &Engine, partition: &str, node: NodeView) -> Result<Begun, NotFound> {
    let asks = engine.node_asks(partition, &node.id, FIRST_ASKS)?;
    Ok((node, asks))
}

async fn finish(scope: Scope, (node, first): Begun) -> Result<(NodeView, Vec<AskView>), Refusal> {
    let asks = all_asks(&scope, node.id.clone(), first, Engine::node_asks).await?;
    Ok((node, asks))
}

pub async fn node_with_asks(scope: &Scope, id: Name) -> Result<(NodeView, Vec<AskView>), Refusal> {
    let read = scope
        .read(move |engine, partition| begin(engine, partition, engine.node_view(partition, &id)?));
    finish(scope.clone(), read.await?).await
}

pub async fn list(scope: Scope) -> Answer {
    streamed("[", |mut out| async move {
        write_all(&mut out, scope).await?;
        out.finish("]").await
    })
    .await
}

pub async fn write_all(out: &mut Writer, scope: Scope) -> Result<(), Refusal> {
    let pages = scope.pages(|engine, partition, page| {
        let Page { items, next } = engine.nodes(partition, page)?;
        let begun = items.into_iter().map(|node| begin(engine, partition, node));
        Ok(Page { items: begun.collect::<Result<_, _>>()?, next })
    });
    let complete = move |begun| finish(scope.clone(), begun);
    out.items(pages, complete, node).await
}

pub async fn one(scope: Scope, Path(named): Path<Named>) -> Answer {
    let found = node_with_asks(&scope, named.name.unwrap_or_default()).await?;
    reply(|| node(found)).await
}

fn node((view, asks): (NodeView, Vec<AskView>)) -> Value {
    let attribute = |name: &str| {
        let keys = [format!("si/{name}"), format!("si.io/{name}")];
        keys.into_iter().find_map(|key| view.attributes.get(key.as_str()))
    };
    let by_resource = |amount: &dyn Fn(i64, i64) -> Value| -> Value {
        view.capacity
            .iter()
            .map(|(name, all)| (name.as_str(), amount(used(&view, name), all)))
            .collect()
    };
    let (foreign, ours): (Vec<_>, Vec<_>) = asks.iter().partition(|ask| ask.application.is_empty());
    let mut node = json!({
        "nodeID": view.id,
        "hostName": attribute("hostname"),
        "rackName": attribute("rackname"),
        "attributes": view.attributes,
        "capacity": view.capacity,
        "allocated": view.allocated,
        "occupied": view.foreign,
        "available": by_resource(&|used, all| all.saturating_sub(used).into()),
        "utilized": by_resource(&|used, all| percent(used, all).into()),
        "schedulable": view.schedulable,
        "isReserved": !view.held_for.is_empty(),
        "reservations": view.held_for,
    });
    node["allocations"] = ours.into_iter().map(applications::ask).collect();
    node["foreignAllocations"] = foreign.into_iter().map(applications::ask).collect();
    sparse(node)
}

pub async fn utilizations(
    State(registry): State<Arc<Registry>>,
    Parameters(choice): Parameters<Choice>,
) -> Answer {
    let mut found = Vec::new();
    for shim in choice.shims(&registry)? {
        for partition in shim.query(|engine, _| engine.partitions()).await.unwrap_or_default() {
            let mut buckets = BTreeMap::<Name, [Vec<Name>; 10]>::new();
            let sort = |node: NodeView| {
                for (name, capacity) in node.capacity.iter() {
                    let bucket = decile(&node, name, capacity);
                    buckets.entry(name.clone()).or_default()[bucket].push(node.id.clone());
                }
            };
            Pages::new(&shim, &partition.name, Engine::nodes).for_each(sort).await?;
            found.push((shim.id.clone(), partition.name, buckets));
        }
    }
    let bucket = |(index, nodes): (usize, &Vec<Name>)| {
        let name = format!("{}-{}%", index * 10, index * 10 + 10);
        sparse(json!({"bucketName": name, "numOfNodes": nodes.len(), "nodeNames": nodes}))
    };
    reply(move || {
        let partitions = found.iter().map(|(shim, partition, buckets)| {
            let resources = buckets.iter().map(|(name, buckets)| {
                let buckets: Value = buckets.iter().enumerate().map(bucket).collect();
                json!({"type": name, "utilization": buckets})
            });
            let resources: Value = resources.collect();
            sparse(json!({"clusterId": shim, "partition": partition, "utilizations": resources}))
        });
        partitions.collect()
    })
    .await
}
