//! Queues, as one nested object.

use std::collections::BTreeMap;

use axum::extract::Path;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Named, percents, sparse};
use crate::config::{PreemptionPolicy, is_within};
use crate::engine::{Engine, QueueView};
use crate::http::request::{Answer, Parameters, Refusal, Scope, reply};
use crate::resource::{Name, Quantities};

#[derive(Deserialize)]
pub struct Depth {
    subtree: Option<String>,
}

/// A queue with those above and below it.
struct Family {
    partition: Name,
    queues: BTreeMap<Name, QueueView>,
    children: BTreeMap<Name, Vec<Name>>,
}

pub async fn tree(scope: Scope) -> Answer {
    describe(scope, "root".into(), true).await
}

pub async fn one(
    scope: Scope,
    Path(named): Path<Named>,
    Parameters(depth): Parameters<Depth>,
) -> Answer {
    describe(scope, named.queue.unwrap_or_default().to_lowercase(), depth.subtree.is_some()).await
}

pub async fn require(scope: &Scope, path: &str) -> Result<(), Refusal> {
    let mut found = false;
    scope.pages(Engine::queues).for_each(|queue| found |= queue.path == path).await?;
    if found { Ok(()) } else { Err(Refusal::not_found("queue", path)) }
}

async fn describe(scope: Scope, path: String, subtree: bool) -> Answer {
    reply(read(scope, path, subtree).await?).await
}

/// Returns what builds the JSON, which is work to do aside.
pub async fn read(
    scope: Scope,
    path: String,
    subtree: bool,
) -> Result<impl FnOnce() -> Value + Send + 'static, Refusal> {
    let mut queues = BTreeMap::new();
    let keep = |queue: QueueView| {
        if is_within(&queue.path, &path) || is_within(&path, &queue.path) {
            queues.insert(queue.path.clone(), queue);
        }
    };
    scope.pages(Engine::queues).for_each(keep).await?;
    if !queues.contains_key(path.as_str()) {
        return Err(Refusal::not_found("queue", &path));
    }
    Ok(move || {
        let mut children = BTreeMap::<Name, Vec<Name>>::new();
        for path in queues.keys() {
            children.entry(parent(path).into()).or_default().push(path.clone());
        }
        Family { partition: scope.partition, queues, children }.queue(&path, subtree)
    })
}

pub fn parent(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(parent, _)| parent)
}

impl Family {
    /// The least that any `max` from here to the root leaves.
    fn headroom(&self, path: &str) -> Quantities {
        let mut least = BTreeMap::<&Name, i64>::new();
        let line =
            std::iter::successors(self.queues.get(path), |at| self.queues.get(parent(&at.path)));
        for queue in line {
            for (name, max) in queue.max.iter() {
                let left = max.saturating_sub(queue.allocated.get(name).unwrap_or_default());
                least.entry(name).and_modify(|least| *least = left.min(*least)).or_insert(left);
            }
        }
        least.into_iter().map(|(name, left)| (name.clone(), left)).collect()
    }

    fn queue(&self, path: &str, subtree: bool) -> Value {
        let Some(view) = self.queues.get(path) else { return Value::Null };
        let settings = &view.settings;
        let names = self.children.get(path).map(Vec::as_slice).unwrap_or_default();
        let template = view.template.as_ref().map(|template| {
            sparse(json!({
                "maxApplications": template.max_applications,
                "maxResource": template.max,
                "guaranteedResource": template.guaranteed,
                "properties": template.settings.properties,
            }))
        });
        let mut queue = json!({
            "queuename": view.path,
            "status": if view.draining { "Draining" } else { "Active" },
            "partition": self.partition,
            "parent": parent(path),
            "isLeaf": view.is_leaf,
            "isManaged": !view.dynamic,
            "maxResource": view.max,
            "guaranteedResource": view.guaranteed,
            "allocatedResource": view.allocated,
            "pendingResource": view.pending,
            "preemptingResource": view.releasing,
            "headroom": self.headroom(path),
            "absUsedCapacity": percents(&view.allocated, &view.max),
            "properties": settings.properties,
            "template": template,
            "childNames": names,
            "maxRunningApps": (view.max_applications > 0).then_some(view.max_applications),
            "runningApps": view.running_applications,
            "currentPriority": view.priority.unwrap_or(i32::MIN),
            "priorityOffset": settings.priority_offset,
            "isPriorityFence": settings.priority_fence,
            "sortingPolicy": if view.is_leaf { settings.sort_policy.name() } else { "fair" },
            "prioritySorting": settings.sort_by_priority,
            "preemptionEnabled": settings.preemption_policy != PreemptionPolicy::Disabled,
            "isPreemptionFence": settings.preemption_policy == PreemptionPolicy::Fence,
            "preemptionDelay": go_duration(settings.preemption_delay),
            "quotaPreemptionDelay": settings.quota_preemption_delay.map(go_duration),
        });
        if subtree {
            // Assigned, since `json!` would copy the whole subtree at every level.
            queue["children"] = names.iter().map(|child| self.queue(child, true)).collect();
        }
        sparse(queue)
    }
}

fn go_duration(duration: std::time::Duration) -> String {
    format!("{}s", duration.as_secs_f64())
}
