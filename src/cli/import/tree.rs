//! Queues that name their parents, as the text of a queue file.

use std::collections::{BTreeMap, HashSet};

use anyhow::{bail, ensure};
use serde::Serialize;

use super::queue::{Queue, Quota, add};
use crate::cli::output::Amounts;
use crate::config::bounds::MAX_QUEUE_DEPTH;
use crate::config::field::quoted;
use crate::resource::format_quantity;

#[derive(Serialize)]
struct File {
    partitions: [Partition; 1],
}

#[derive(Serialize)]
struct Partition {
    name: &'static str,
    placementrules: Vec<Rule>,
    queues: [Node; 1],
}

#[derive(Serialize)]
struct Rule {
    name: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent: Option<Box<Rule>>,
}

impl Rule {
    fn fixed(path: &str) -> Self {
        Self { name: "fixed", value: Some(path.to_owned()), parent: None }
    }
}

#[derive(Default, Serialize)]
struct Node {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    submitacl: Option<&'static str>,
    #[serde(skip_serializing_if = "Resources::is_empty")]
    resources: Resources,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    properties: BTreeMap<&'static str, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    queues: Vec<Node>,
}

#[derive(Default, Serialize)]
struct Resources {
    #[serde(skip_serializing_if = "BTreeMap::is_empty", serialize_with = "with_units")]
    guaranteed: Amounts,
    #[serde(skip_serializing_if = "BTreeMap::is_empty", serialize_with = "with_units")]
    max: Amounts,
}

impl Resources {
    fn is_empty(&self) -> bool {
        self.guaranteed.is_empty() && self.max.is_empty()
    }
}

fn with_units<S: serde::Serializer>(amounts: &Amounts, to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(amounts.iter().map(|(name, amount)| (name, format_quantity(name, *amount))))
}

pub fn queue_file(mut queues: Vec<Queue>) -> anyhow::Result<String> {
    let mut names = HashSet::new();
    if let Some(twice) = queues.iter().find(|it| !names.insert(it.name.clone())) {
        bail!("there are two queues named {}", quoted(&twice.name));
    }
    // Work that names no queue goes there.
    if !queues.iter().any(|it| it.name == "default" && it.parent.is_empty()) {
        let (guaranteed, max) = Default::default();
        queues.push(Queue::new("default", "", Quota::Stated { guaranteed, max }));
    }
    queues.sort_by(|a, b| a.name.cmp(&b.name));
    let mut by_parent = BTreeMap::<_, Vec<_>>::new();
    queues.into_iter().for_each(|it| by_parent.entry(it.parent.clone()).or_default().push(it));

    let queues = children(&mut by_parent, "", 1)?;
    if let Some(Queue { name, parent, .. }) = by_parent.values().flatten().next() {
        let fault = if names.contains(parent) { "does not lead to the root" } else { "is missing" };
        bail!("queue {}: its parent {} {fault}", quoted(name), quoted(parent));
    }
    let mut root = Node { name: "root".into(), submitacl: Some("*"), queues, ..Node::default() };
    root.cap(&Amounts::new());
    let mut placementrules = Vec::new();
    root.add_rules("root", &mut placementrules);
    // A nested `default` must come before the one that was added.
    placementrules.reverse();
    // Work that names no known queue goes to the default one.
    placementrules.push(Rule::fixed("root.default"));
    let partitions = [Partition { name: "default", placementrules, queues: [root] }];
    Ok(serde_saphyr::to_string(&File { partitions })?)
}

fn children(
    by_parent: &mut BTreeMap<String, Vec<Queue>>,
    parent: &str,
    depth: usize,
) -> anyhow::Result<Vec<Node>> {
    ensure!(
        depth <= MAX_QUEUE_DEPTH,
        "queue {} is over the limit of {MAX_QUEUE_DEPTH} levels",
        quoted(parent)
    );
    let queues = by_parent.remove(parent).unwrap_or_default().into_iter();
    let node = |queue: Queue| {
        let below = children(by_parent, &queue.name, depth + 1)?;
        Ok(Node::new(queue, below))
    };
    queues.map(node).collect()
}

impl Node {
    fn new(queue: Queue, queues: Vec<Self>) -> Self {
        let resources = match queue.quota {
            Quota::Stated { guaranteed, max } => Resources { guaranteed, max },
            Quota::Pooled { own: mut guaranteed, borrowing_limit: mut max, .. } => {
                for (resource, amount) in queues.iter().flat_map(|it| &it.resources.guaranteed) {
                    add(&mut guaranteed, resource, *amount);
                }
                for (resource, most) in &mut max {
                    *most = most.saturating_add(guaranteed.get(resource).copied().unwrap_or(0));
                }
                if queue.parent.is_empty() {
                    max = guaranteed.clone();
                }
                Resources { guaranteed, max }
            }
        };
        // As placement reads a name that a pod gives.
        let name = queue.name.replace('.', "_dot_");
        Self { name, submitacl: None, resources, properties: queue.properties, queues }
    }

    /// Lowers each `max` to those above it, which bind it anyway.
    fn cap(&mut self, above: &Amounts) {
        let mut limits = above.clone();
        for (resource, most) in &mut self.resources.max {
            *most = above.get(resource).map_or(*most, |above| *above.min(most));
            limits.insert(resource.clone(), *most);
        }
        self.queues.iter_mut().for_each(|child| child.cap(&limits));
    }

    /// Pods name a queue without its parents, so each parent of a leaf is tried.
    fn add_rules(&self, path: &str, rules: &mut Vec<Rule>) {
        if self.queues.iter().any(|child| child.queues.is_empty()) {
            let parent = (path != "root").then(|| Rule::fixed(path).into());
            rules.push(Rule { name: "provided", value: None, parent });
        }
        for child in &self.queues {
            child.add_rules(&format!("{path}.{}", child.name), rules);
        }
    }
}
