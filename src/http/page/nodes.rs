//! Nodes, as the squares of the heat map and as a list, and what runs on one.

use serde_json::{Value, json};

use super::asks::ask;
use super::domains::{Domain, Domains, gpus};
use super::list::{Key, Params, Row, counting_order};
use crate::engine::{Device, Engine, NodeView, Taint};
use crate::http::request::{Answer, Parameters, Scope, reply};
use crate::http::rest::{node_with_asks, percent};
use crate::resource::Name;

struct Node {
    view: NodeView,
    /// The resource that it is measured by, with the amount used and the capacity.
    fullest: Option<(Name, i64, i64)>,
}

fn part((_, used, capacity): &(Name, i64, i64)) -> f64 {
    *used as f64 / *capacity as f64
}

fn taint(taint: &Taint) -> String {
    let equals = if taint.value.is_empty() { "" } else { "=" };
    format!("{}{equals}{}:{:?}", taint.key, taint.value, taint.effect)
}

impl Node {
    /// An empty `resource` stands for all.
    fn new(view: NodeView, resource: &str) -> Self {
        let used = |name: &str| {
            let amounts = view.allocated.exact().chain(view.foreign.exact());
            amounts.filter(|it| it.0 == name).fold(0, |sum: i64, it| sum.saturating_add(it.1))
        };
        let offered = view.capacity.exact().filter(|(_, capacity)| *capacity > 0);
        let chosen = offered.filter(|(name, _)| resource.is_empty() || *name == resource);
        let uses = chosen.map(|(name, capacity)| (Name::from(name), used(name), capacity));
        Self { fullest: uses.max_by(|a, b| part(a).total_cmp(&part(b))), view }
    }

    /// Any use is at least 1%.
    fn percent(&self) -> Option<u64> {
        let (_, used, capacity) = self.fullest.as_ref()?;
        Some(percent(*used, *capacity).max((*used > 0).into()))
    }

    fn state(&self) -> &'static str {
        if self.view.schedulable { "schedulable" } else { "drained" }
    }

    fn json(&self) -> Value {
        let view = &self.view;
        json!({
            "id": view.id,
            "state": self.state(),
            "percent": self.percent(),
            "fullest": self.fullest.as_ref().map(|(name, ..)| name),
            "capacity": view.capacity,
            "allocated": view.allocated,
            "foreign": view.foreign,
            "held": view.held,
            "allocations": view.allocations,
            "stranded": gpus(view.stranded),
        })
    }
}

impl Row for Node {
    fn name(&self) -> &str {
        &self.view.id
    }

    fn text(&self) -> String {
        let traits = &self.view.traits;
        let labels = traits.labels.iter().map(|(key, value)| format!("{key}={value}"));
        let own = [self.view.id.to_string(), self.state().to_owned()];
        Vec::from_iter(own.into_iter().chain(labels).chain(traits.taints.iter().map(taint)))
            .join(" ")
    }

    fn key(&self, column: &str) -> Key {
        // One that lacks the resource is emptier than any that has it.
        let fullness = self.fullest.as_ref().map_or(-1, |it| i128::from(part(it).to_bits()));
        match column {
            "name" => Key::text(&self.view.id),
            "state" => Key::text(self.state()),
            "allocations" => Key::number(self.view.allocations as u64),
            "stranded" => Key::number(self.view.stranded),
            "used" => Key::number(fullness),
            _ => Key::number(-fullness),
        }
    }
}

/// With the thousandths of it that are allocated.
impl Row for (Device, i64) {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn text(&self) -> String {
        format!("{} {} {}", self.0.name, self.0.resource, attributes(&self.0).join(" "))
    }

    fn key(&self, column: &str) -> Key {
        match column {
            "used" => Key::number(self.1),
            _ => Key::text(&self.0.name),
        }
    }
}

fn attributes(device: &Device) -> Vec<String> {
    device.attributes.iter().map(|(key, value)| format!("{key}={value}")).collect()
}

fn device((device, used): &(Device, i64)) -> Value {
    json!({
        "name": device.name,
        "resource": device.resource,
        "used": gpus(*used),
        "failed": device.is_failed,
        "attributes": attributes(device),
    })
}

/// The fullest come first. `cells` has all that match, as `[id, percent or null, drained, held]`.
pub async fn list(scope: Scope, Parameters(params): Parameters<Params>) -> Answer {
    let (mut list, mut cells) = (params.list("")?, Vec::new());
    let partitions = scope.shim.query(|engine, _| engine.partitions()).await?.into_iter();
    let own = partitions.filter(|it| it.name.eq_ignore_ascii_case(&scope.partition));
    let mut domains = Domains::new(own.flat_map(|it| it.topology_levels).collect());
    let (domain_list, within, mut stranded) = (params.list("domains.")?, params.text("domain"), 0);
    let add = |view: NodeView| {
        if !domains.add(&view, within) && !within.is_empty() {
            return;
        }
        let node = Node::new(view, params.text("resource"));
        let view = &node.view;
        let cell = (view.id.clone(), node.percent(), !view.schedulable, !view.held_for.is_empty());
        let own = view.stranded;
        if list.offer(node) {
            cells.push(cell);
            stranded += own;
        }
    };
    scope.pages(Engine::nodes).for_each(add).await?;
    reply(move || {
        cells.sort_by_cached_key(|(id, ..)| counting_order(id));
        let mut body = list.json(Node::json);
        body["cells"] = json!(cells);
        body["stranded"] = gpus(stranded).into();
        body["domains"] = domain_list.with(domains.into_rows()).json(Domain::json);
        body
    })
    .await
}

pub async fn details(scope: Scope, Parameters(params): Parameters<Params>) -> Answer {
    let (list, devices) = (params.list("asks.")?, params.list("devices.")?);
    let (view, asks) = node_with_asks(&scope, params.text("id").into()).await?;
    reply(move || {
        let node = Node::new(view, "");
        let mut body = node.json();
        body["labels"] = json!(node.view.traits.labels);
        body["taints"] = node.view.traits.taints.iter().map(taint).collect();
        body["heldFor"] = json!(node.view.held_for);
        body["devices"] = devices.with(node.view.devices).json(device);
        body["asks"] = list.with(asks).json(ask);
        body
    })
    .await
}
