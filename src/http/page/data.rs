//! What the page reads. Searching and cutting happen here, so that answers stay small.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use serde::Deserialize;
use serde_json::{Value, json};

use super::counting_order;
use crate::config::{DEFAULT_PARTITION, is_within};
use crate::engine::{
    ApplicationView, AskView, Engine, Event, Explanation, NodeView, PageRequest, PartitionView,
    QueueView, Subject, Time,
};
use crate::http::request::{Answer, Choice, Parameters, Scope, aside, reply};
use crate::http::rest::{node_with_asks, percent, used};
use crate::resource::Name;
use crate::runtime::{Closed, Lane, Registry};

const MOST_ROWS: usize = 2000;
const ASKS_SHOWN: usize = 50;
const EVENTS_PER_READ: usize = 256;

pub fn router() -> Router<Arc<Registry>> {
    Router::new()
        .route("/ui/status", get(status))
        .route("/ui/queues", get(queues))
        .route("/ui/nodes", get(nodes))
        .route("/ui/node", get(node))
        .route("/ui/applications", get(applications))
        .route("/ui/application", get(application))
        .route("/ui/events", get(events))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Search {
    q: String,
    show: String,
    id: String,
    queue: String,
    resource: String,
    limit: Option<usize>,
}

impl Search {
    fn limit(&self) -> usize {
        self.limit.unwrap_or(MOST_ROWS).min(MOST_ROWS)
    }

    fn words(&self) -> Words {
        Words(self.q.split_whitespace().take(16).map(str::to_lowercase).collect())
    }
}

struct Words(Vec<String>);

impl Words {
    /// Whether the text has every word, in any letter case.
    fn are_in(&self, text: impl FnOnce() -> String) -> bool {
        self.0.is_empty() || {
            let text = text().to_lowercase();
            self.0.iter().all(|word| text.contains(word))
        }
    }
}

/// The first few of many items in the order of their keys, and how many there were.
struct First<K, T> {
    limit: usize,
    items: BTreeMap<K, T>,
    total: usize,
}

impl<K: Ord, T> First<K, T> {
    fn new(limit: usize) -> Self {
        Self { limit, items: BTreeMap::new(), total: 0 }
    }

    fn offer(&mut self, key: K, item: T) {
        self.total += 1;
        self.items.insert(key, item);
        if self.items.len() > self.limit {
            self.items.pop_last();
        }
    }

    fn into_json(self, convert: impl Fn(&T) -> Value) -> Value {
        json!({"total": self.total, "items": self.items.values().map(convert).collect::<Value>()})
    }
}

fn millis(time: Time) -> u64 {
    time.0 / 1_000_000
}

/// Without a choice, it describes the first shim and its default partition.
async fn status(
    State(registry): State<Arc<Registry>>,
    Parameters(choice): Parameters<Choice>,
) -> Answer {
    let shims = registry.all();
    let ids: Vec<_> = shims.iter().map(|shim| &shim.id).collect();
    let mut body = json!({"version": env!("CARGO_PKG_VERSION"), "shims": ids});
    if let Some(shim) = shims.iter().find(|shim| choice.shim.is_empty() || shim.id == choice.shim) {
        let state =
            shim.query(|engine, now| (now, engine.is_recovering(), engine.partitions())).await;
        let failed = matches!(state, Err(Closed::Failed));
        let (now, recovering, partitions) = state.unwrap_or_default();
        body["now"] = millis(now).into();
        body["shim"] = json!({
            "id": shim.id,
            "failed": failed,
            "recovering": recovering,
            "connected": Lane::ALL.into_iter().any(|lane| shim.is_attached(lane)),
            "partitions": partitions.iter().map(|partition| &partition.name).collect::<Vec<_>>(),
        });
        let named = |name: &str| partitions.iter().find(|partition| partition.name == name);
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
        "pendingAsks": view.pending_asks,
        "allocations": view.allocations,
    })
}

/// Of too many queues, those nearest the root are sent, so that they still form a tree.
async fn queues(scope: Scope, Parameters(search): Parameters<Search>) -> Answer {
    let (words, mut first) = (search.words(), First::new(search.limit()));
    let offer = |view: QueueView| {
        if words.are_in(|| view.path.to_string()) {
            first.offer((view.path.matches('.').count(), view.path.clone()), view);
        }
    };
    scope.pages(Engine::queues).for_each(offer).await?;
    reply(|| first.into_json(queue)).await
}

fn queue(view: &QueueView) -> Value {
    let gate = view.gate.iter().map(|budget| {
        json!({
            "resource": budget.resource,
            "factor": budget.factor.to_string(),
            "limit": budget.limit,
            "allocated": budget.allocated,
            "promised": budget.promised,
        })
    });
    json!({
        "path": view.path,
        "leaf": view.is_leaf,
        "dynamic": view.dynamic,
        "draining": view.draining,
        "guaranteed": view.guaranteed,
        "max": view.max,
        "allocated": view.allocated,
        "pending": view.pending,
        "applications": view.applications.values().sum::<u64>(),
        "waiting": view.waiting_applications,
        "gated": view.gated_applications,
        "gate": gate.collect::<Value>(),
    })
}

/// Each node as `[id, percent used or null, drained, held]`.
async fn nodes(scope: Scope, Parameters(search): Parameters<Search>) -> Answer {
    let (words, mut cells) = (search.words(), Vec::new());
    let add = |view: NodeView| {
        let labels = view.traits.labels.iter().map(|(key, value)| format!(" {key}={value}"));
        if words.are_in(|| format!("{}{}", view.id, labels.collect::<String>())) {
            let percent = fullest(&view, &search.resource);
            cells.push((view.id, percent, !view.schedulable, !view.held_for.is_empty()));
        }
    };
    scope.pages(Engine::nodes).for_each(add).await?;
    reply(move || {
        cells.sort_by(|a, b| counting_order(&a.0).cmp(&counting_order(&b.0)));
        json!(cells)
    })
    .await
}

/// The use of one resource, or with an empty name of the scarcest. Any use is at least 1%.
fn fullest(node: &NodeView, resource: &str) -> Option<u64> {
    let offered = node.capacity.iter().filter(|(_, capacity)| *capacity > 0);
    let percents = offered.filter(|(name, _)| resource.is_empty() || *name == resource).map(
        |(name, capacity)| {
            let used = used(node, name);
            percent(used, capacity).max((used > 0).into())
        },
    );
    percents.max()
}

async fn node(scope: Scope, Parameters(search): Parameters<Search>) -> Answer {
    let (view, asks) = node_with_asks(&scope, search.id.into()).await?;
    reply(move || {
        let taints =
            view.traits.taints.iter().map(|taint| format!("{}={}", taint.key, taint.value));
        json!({
            "id": view.id,
            "schedulable": view.schedulable,
            "labels": view.traits.labels,
            "taints": taints.collect::<Value>(),
            "capacity": view.capacity,
            "allocated": view.allocated,
            "foreign": view.foreign,
            "held": view.held,
            "heldFor": view.held_for,
            "total": asks.len(),
            "asks": asks.iter().take(ASKS_SHOWN).map(ask).collect::<Value>(),
        })
    })
    .await
}

fn ask(view: &AskView) -> Value {
    json!({
        "key": view.key,
        "application": view.application,
        "resources": view.resources,
        "node": view.placed.as_ref().map(|(node, _)| node),
        "placeholder": view.flags.placeholder,
        "releasing": view.releasing.is_some(),
    })
}

/// Those that wait come first, and of them the oldest. Finished ones come newest first.
async fn applications(scope: Scope, Parameters(search): Parameters<Search>) -> Answer {
    let (words, mut first) = (search.words(), First::new(search.limit()));
    let finished = search.show == "finished";
    let offer = |view: ApplicationView| {
        let waits = view.pending_asks > 0 || view.gated;
        let shown = match search.show.as_str() {
            "waiting" => waits,
            "running" => view.allocations > 0,
            _ => true,
        };
        let text = || {
            let ApplicationView { id, queue, user, state, message, .. } = &view;
            format!("{id} {queue} {} {} {message}", user.name, state.as_str())
        };
        let within = search.queue.is_empty() || is_within(&view.queue, &search.queue);
        if shown && within && words.are_in(text) {
            let newest = Reverse(finished.then(|| view.history.last().map(|(at, _)| *at)));
            first.offer((newest, !waits, view.submitted, view.id.clone()), view);
        }
    };
    let read = if finished { Engine::finished_page } else { Engine::applications };
    scope.pages(read).for_each(offer).await?;
    reply(|| first.into_json(summary)).await
}

fn summary(view: &ApplicationView) -> Value {
    json!({
        "id": view.id,
        "queue": view.queue,
        "user": view.user.name,
        "state": view.state.as_str(),
        "submitted": millis(view.submitted),
        "gated": view.gated,
        "minimum": view.minimum,
        "allocated": view.allocated,
        "pending": view.pending,
        "pendingAsks": view.pending_asks,
        "allocations": view.allocations,
        "message": view.message,
    })
}

async fn application(scope: Scope, Parameters(search): Parameters<Search>) -> Answer {
    let (partition, id) = (scope.partition.clone(), Name::from(search.id));
    let read = scope.shim.query(move |engine, now| {
        let page = PageRequest { from: 0, limit: ASKS_SHOWN };
        let view = engine.application(&partition, &id)?;
        let mut asks = engine.application_asks(&partition, &id, page)?.items;
        asks.sort_by(|a, b| a.key.cmp(&b.key));
        engine.explain(now, &partition, &id, None).map(|why| (view, asks, why))
    });
    let (view, asks, Explanation { position, reason, .. }) = read.await??;
    let nodes = reason.nodes.iter().map(|nodes| {
        json!({"misfit": nodes.misfit.as_str(), "resource": nodes.resource, "count": nodes.count})
    });
    let history = view.history.iter().map(|(at, state)| json!([millis(*at), state.as_str()]));
    let mut body = summary(&view);
    body["asks"] = asks.iter().map(ask).collect();
    body["history"] = history.collect();
    body["why"] = json!({
        "reason": reason.kind.as_str(),
        "summary": reason.summary,
        "position": position.map(|at| [at.place, at.of]),
        "nodes": nodes.collect::<Value>(),
        "moreNodesWouldHelp": reason.more_nodes_would_help,
    });
    reply(|| body).await
}

/// Newest first. `show` names a kind.
async fn events(scope: Scope, Parameters(search): Parameters<Search>) -> Answer {
    let find = move || {
        let (words, mut first) = (search.words(), First::new(search.limit()));
        let journal = &scope.shim.journal;
        let (mut after, last) = (0, journal.latest_event());
        while after < last {
            let page = journal.events_after(after, EVENTS_PER_READ);
            after = page.first_id + page.events.len() as u64 - 1;
            for (id, event) in (page.first_id..).zip(page.events) {
                let Subject { queue, application, key, node } = &event.subject;
                if event.partition == scope.partition
                    && (search.show.is_empty() || event.kind.as_str() == search.show)
                    && words
                        .are_in(|| format!("{queue} {application} {key} {node} {}", event.message))
                {
                    first.offer(Reverse(id), (id, event));
                }
            }
        }
        first
    };
    let first = aside(find).await?;
    reply(|| first.into_json(event)).await
}

fn event((id, event): &(u64, Event)) -> Value {
    let subject = |Subject { queue, application, key, node }: &Subject| json!({"queue": queue, "application": application, "key": key, "node": node});
    json!({
        "id": id,
        "at": millis(event.at),
        "kind": event.kind.as_str(),
        "subject": subject(&event.subject),
        "beneficiary": event.beneficiary.as_ref().map(subject),
        "message": event.message,
    })
}
