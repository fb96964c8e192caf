//! Queues, as a tree or a sorted list, and one queue's use over time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Extension;
use serde_json::{Value, json};

use super::list::{Key, Params, Row};
use super::millis;
use crate::config::is_within;
use crate::engine::{Engine, QueueView};
use crate::http::history::{History, in_wire_units, record};
use crate::http::request::{Answer, Parameters, Scope, reply, try_reply};
use crate::resource::Quantities;

/// By path.
type Tree<'a> = BTreeMap<&'a str, &'a QueueView>;

struct Queue<'a> {
    view: &'a QueueView,
    /// The largest part of the cluster that it has of a resource, and that it waits for.
    used: f64,
    wanted: f64,
}

impl<'a> Queue<'a> {
    /// An empty `resource` stands for all.
    fn new(view: &'a QueueView, tree: &Tree, resource: &str) -> Self {
        let largest = |amounts: &Quantities| {
            let chosen =
                amounts.exact().filter(|(name, _)| resource.is_empty() || *name == resource);
            let parts = chosen.filter_map(|(name, amount)| {
                let capacity = tree.get("root")?.max.exact().find(|it| it.0 == name && it.1 > 0)?.1;
                Some(amount as f64 / capacity as f64)
            });
            parts.fold(0.0, f64::max)
        };
        Self { view, used: largest(&view.allocated), wanted: largest(&view.pending) }
    }

    fn applications(&self) -> u64 {
        self.view.applications.values().sum()
    }

    fn json(&self, tree: &Tree) -> Value {
        let view = self.view;
        let gate = view.gate.iter().map(|budget| {
            json!({
                "resource": budget.resource,
                "factor": budget.factor.to_string(),
                "limit": budget.limit,
                "allocated": budget.allocated,
                "promised": budget.promised,
            })
        });
        let mut limit = BTreeMap::<&str, f64>::new();
        let line = above(&view.path).filter_map(|path| tree.get(path)).chain([&view]);
        for (name, max) in line.flat_map(|queue| in_wire_units(&queue.max)) {
            limit.entry(name).and_modify(|least| *least = max.min(*least)).or_insert(max);
        }
        json!({
            "path": view.path,
            "leaf": view.is_leaf,
            "draining": view.draining,
            "guaranteed": view.guaranteed,
            "max": view.max,
            "limit": limit,
            "allocated": view.allocated,
            "pending": view.pending,
            "used": self.used,
            "applications": self.applications(),
            "waiting": view.waiting_applications,
            "gated": view.gated_applications,
            "pendingAsks": view.pending_asks,
            "gate": gate.collect::<Value>(),
        })
    }
}

impl Row for Queue<'_> {
    fn name(&self) -> &str {
        self.view.path.rsplit('.').next().unwrap_or_default()
    }

    fn text(&self) -> String {
        self.view.path.to_string()
    }

    fn key(&self, column: &str) -> Key {
        match column {
            "used" => Key::fraction(self.used),
            "wanted" => Key::fraction(self.wanted),
            "applications" => Key::number(self.applications()),
            "waiting" => Key::number(self.view.waiting_applications),
            _ => Key::text(&self.view.path),
        }
    }
}

/// The paths of the queues above one.
fn above(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('.').map(|(dot, _)| &path[..dot])
}

fn tree_of(views: &[QueueView]) -> Tree<'_> {
    views.iter().map(|view| (view.path.as_str(), view)).collect()
}

/// Only the plain list is a tree, so a queue that is `folded` hides nothing from a search.
pub async fn list(scope: Scope, Parameters(params): Parameters<Params>) -> Answer {
    let views = scope.pages(Engine::queues).all().await?;
    try_reply(move || {
        let (list, tree) = (params.list("")?, tree_of(&views));
        let only_leaves = params.text("show") == "leaves";
        let is_tree = list.is_plain() && !only_leaves;
        let folded: BTreeSet<_> = params.text("folded").split(' ').filter(|_| is_tree).collect();
        let shown = views.iter().filter(|view| {
            (view.is_leaf || !only_leaves) && !above(&view.path).any(|path| folded.contains(path))
        });
        let row = |view| Queue::new(view, &tree, params.text("resource"));
        let mut body = list.with(shown.map(row)).json(|queue| queue.json(&tree));
        body["isTree"] = is_tree.into();
        body["all"] = views.len().into();
        body["root"] = tree.get("root").map(|root| row(root).json(&tree)).into();
        Ok(body)
    })
    .await
}

/// A queue that has gone still has its history.
pub async fn details(
    scope: Scope,
    Extension(history): Extension<Arc<History>>,
    Parameters(params): Parameters<Params>,
) -> Answer {
    let (path, mut line) = (params.text("id").to_lowercase(), Vec::new());
    let keep = |view: QueueView| line.extend(is_within(&path, &view.path).then_some(view));
    scope.pages(Engine::queues).for_each(keep).await?;
    let partition = scope.partition.clone();
    let (now, shares) =
        scope.shim.query(move |engine, now| (now, engine.shares(&partition))).await?;
    let (has_shares, shares) = shares.map(|shares| (!shares.is_empty(), shares))?;
    reply(move || {
        let tree = tree_of(&line);
        let view = tree.get(path.as_str()).copied();
        let share = shares.iter().find(|(other, _)| *other == path).map(|(_, share)| share);
        let mut past = history.of_queue(&scope, &path);
        record(&mut past, now, view, share);
        let steps = past.iter().map(|(resource, series)| {
            let steps = series.0.iter().map(|(at, levels)| json!([millis(*at), levels]));
            (resource.as_str(), steps.collect::<Value>())
        });
        json!({
            "queue": view.map(|view| Queue::new(view, &tree, "").json(&tree)),
            "share": share,
            "hasShares": has_shares,
            "now": millis(now),
            "history": steps.collect::<Value>(),
        })
    })
    .await
}
