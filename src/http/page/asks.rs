//! The asks and allocations of a node or an application.

use serde_json::{Value, json};

use super::list::{Key, Row};
use super::millis;
use crate::engine::{AskView, LabelTest, Requirement, Term, Time};
use crate::resource::{MEMORY, VCORE};

fn state(ask: &AskView) -> &'static str {
    match ask.placed {
        _ if ask.application.is_empty() => "foreign",
        _ if ask.releasing.is_some() => "releasing",
        None => "pending",
        Some(_) if ask.flags.placeholder => "placeholder",
        Some(_) => "running",
    }
}

fn node(ask: &AskView) -> &str {
    ask.placed.as_ref().map_or("", |(node, _)| node)
}

/// Since when it has run, or else waited.
fn since(ask: &AskView) -> Time {
    ask.placed.as_ref().map_or(ask.arrived, |(_, since)| *since)
}

/// Those that wait come first.
impl Row for AskView {
    fn name(&self) -> &str {
        &self.key
    }

    fn text(&self) -> String {
        let selector = selector(self).unwrap_or_default();
        format!("{} {} {} {} {selector}", self.key, self.application, state(self), node(self))
    }

    fn key(&self, column: &str) -> Key {
        let amount = |resource| i128::from(self.resources.get(resource).unwrap_or(0));
        match column {
            "name" => Key::text(&self.key),
            "application" => Key::text(&self.application),
            "node" => Key::text(node(self)),
            "state" => Key::text(state(self)),
            "size" => Key::number((amount(VCORE) << 63) + amount(MEMORY)),
            "age" => Key::age(since(self)),
            _ => Key::number(self.placed.is_some()),
        }
    }
}

pub fn ask(view: &AskView) -> Value {
    json!({
        "key": view.key,
        "application": view.application,
        "state": state(view),
        "resources": view.resources,
        "node": node(view),
        "devices": view.devices,
        "since": millis(since(view)),
        "selector": selector(view),
    })
}

/// The nodes that it may run on, as kubectl writes a selector. `None` if any will do.
pub fn selector(ask: &AskView) -> Option<String> {
    let constraints = &ask.details.as_ref()?.constraints;
    if let Some(node) = &constraints.required_node {
        return Some(format!("the node {node}"));
    }
    let term = |term: &Term| match term.all_of.as_slice() {
        [] => "any node".to_owned(),
        all => Vec::from_iter(all.iter().map(requirement)).join(", "),
    };
    Some(match constraints.node_selector.as_ref()?.any_of.as_slice() {
        [] => "no node".to_owned(),
        any => Vec::from_iter(any.iter().map(term)).join(" or "),
    })
}

fn requirement(Requirement { key, test }: &Requirement) -> String {
    match test {
        LabelTest::In(values) if values.len() == 1 => format!("{key}={}", values[0]),
        LabelTest::In(values) => format!("{key} in ({})", values.join(", ")),
        LabelTest::NotIn(values) => format!("{key} notin ({})", values.join(", ")),
        LabelTest::Exists => key.to_string(),
        LabelTest::DoesNotExist => format!("!{key}"),
        LabelTest::GreaterThan(bound) => format!("{key}>{bound}"),
        LabelTest::LessThan(bound) => format!("{key}<{bound}"),
    }
}
