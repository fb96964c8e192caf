//! `allot nodes`

use anyhow::bail;

use super::admin::{PartitionArgs, all_pages};
use super::output::{Table, amount, exact, or_dash, percent, resources};
use crate::http::counting_order;
use crate::proto::admin as pb;

#[derive(Debug, clap::Args)]
pub struct NodesArgs {
    /// Show only these nodes
    #[arg(value_name = "NODE")]
    names: Vec<String>,
    /// Show only nodes with all these labels, such as zone=a,gpu
    #[arg(long, short = 'l', value_name = "KEY[=VALUE]", value_delimiter = ',')]
    selector: Vec<String>,
    /// Add columns for labels and taints
    #[arg(long)]
    show_labels: bool,
    #[command(flatten)]
    scope: PartitionArgs,
}

pub fn run(args: NodesArgs) -> anyhow::Result<()> {
    let PartitionArgs { partition, of } = &args.scope;
    let mut nodes = of.server.call(async |admin| {
        all_pages(async |page_token| {
            let (shim, partition) = (of.shim.clone(), partition.clone());
            let request = pb::ListNodesRequest { shim, partition, page_size: 0, page_token };
            let page = admin.list_nodes(request).await?.into_inner();
            Ok((page.nodes, page.next_page_token))
        })
        .await
    })?;
    nodes.retain(|node| args.names.is_empty() || args.names.contains(&node.id));
    if let Some(name) = args.names.iter().find(|name| nodes.iter().all(|node| node.id != **name)) {
        bail!("no node {name:?}");
    }
    nodes.retain(|node| args.selector.iter().all(|term| selects(term, node)));
    nodes.sort_by_cached_key(|node| counting_order(&node.id));
    let list = pb::ListNodesResponse { nodes, next_page_token: String::new() };
    of.server.output.print(&list, |list| table(&list.nodes, args.show_labels))
}

/// `key`, `!key`, `key=value`, `key==value` or `key!=value`, as in kubectl.
fn selects(term: &str, node: &pb::Node) -> bool {
    let label = |key: &str| node.labels.get(key.trim());
    let has = |key, value: &str| {
        label(key).is_some_and(|own| own == value.trim_start_matches('=').trim())
    };
    match (term.split_once("!="), term.split_once('='), term.trim().strip_prefix('!')) {
        (Some((key, value)), ..) => !has(key, value),
        (_, Some((key, value)), _) => has(key, value),
        (.., Some(key)) => label(key).is_none(),
        _ => label(term).is_some(),
    }
}

fn table(nodes: &[pb::Node], show_labels: bool) -> String {
    let mut names = resources(nodes.iter().map(|node| &node.capacity));
    names.retain(|name| {
        nodes.iter().any(|node| node.capacity.get(*name).is_some_and(|all| *all > 0))
    });
    let extra = if show_labels { 3 } else { 1 };
    let start = ["NAME", "STATUS", "ALLOCATIONS"].map(String::from);
    let end = ["HELD FOR", "TAINTS", "LABELS"].map(String::from).into_iter().take(extra);
    let mut table = Table::new(
        start.into_iter().chain(names.iter().map(|name| name.to_uppercase())).chain(end),
    );
    for node in nodes {
        let status = if node.schedulable { "Schedulable" } else { "Drained" };
        let start = [node.id.clone(), status.into(), node.allocations.to_string()];
        let labels = node.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let end = [&node.held_for, &node.taints, &labels].map(|list| or_dash(&list.join(",")));
        let uses = names.iter().map(|name| usage(node, name));
        table.row(start.into_iter().chain(uses).chain(end.into_iter().take(extra)));
    }
    table.or_note("No nodes found.")
}

/// Foreign work counts, since it takes room too.
fn usage(node: &pb::Node, resource: &str) -> String {
    let Some(capacity) = exact(&node.capacity, resource).filter(|all| *all > 0) else {
        return "-".into();
    };
    let parts =
        [&node.allocated, &node.foreign].into_iter().filter_map(|part| exact(part, resource));
    let used = parts.fold(0, i64::saturating_add);
    format!(
        "{}/{} ({}%)",
        amount(resource, used),
        amount(resource, capacity),
        percent(used, capacity)
    )
}
