//! `allot queues`

use std::collections::HashSet;

use anyhow::ensure;

use super::admin::{PartitionArgs, all_pages, queue_path};
use super::output::{Table, amount, exact, named, percent, resources};
use crate::config::is_within;
use crate::proto::admin as pb;

const BAR_CELLS: i128 = 10;

#[derive(Debug, clap::Args)]
pub struct QueuesArgs {
    /// Show only this queue and those below it
    #[arg(default_value = "root", value_parser = queue_path)]
    queue: String,
    /// Show only these resources, with commas between
    #[arg(long, short, value_delimiter = ',')]
    resource: Vec<String>,
    /// Show the budgets of the overcommit gates in place of the tree
    #[arg(long)]
    gate: bool,
    #[command(flatten)]
    scope: PartitionArgs,
}

pub fn run(args: QueuesArgs) -> anyhow::Result<()> {
    let PartitionArgs { partition, of } = &args.scope;
    let mut queues = of.server.call(async |admin| {
        all_pages(async |page_token| {
            let (shim, partition) = (of.shim.clone(), partition.clone());
            let request = pb::ListQueuesRequest { shim, partition, page_size: 0, page_token };
            let page = admin.list_queues(request).await?.into_inner();
            Ok((page.queues, page.next_page_token))
        })
        .await
    })?;
    queues.retain(|queue| is_within(&queue.path, &args.queue));
    ensure!(!queues.is_empty(), "no queue {:?}", args.queue);
    queues.sort_by(|a, b| a.path.split('.').cmp(b.path.split('.')));
    let named =
        |name: &str| args.resource.iter().any(|it| it == name || (it == "cpu" && name == "vcore"));
    let shown = |name: &str| args.resource.is_empty() || named(name);
    let list = pb::ListQueuesResponse { queues, next_page_token: String::new() };
    of.server.output.print(&list, |list| {
        if args.gate { gates(&list.queues, shown) } else { tree(&list.queues, shown) }
    })
}

fn tree(queues: &[pb::Queue], shown: impl Fn(&str) -> bool) -> String {
    let mut table = Table::new([
        "QUEUE",
        "APPS",
        "WAITING",
        "RESOURCE",
        "USED",
        "GUARANTEED",
        "MAX",
        "PENDING",
        "USE",
    ]);
    let mut parents = HashSet::new();
    let mut last_child: Vec<bool> = queues
        .iter()
        .rev()
        .map(|queue| parents.insert(queue.path.rsplit_once('.').map(|it| it.0)))
        .collect();
    // For each queue above the present one, its path and the lines that pass below it.
    let mut above: Vec<(&str, String)> = Vec::new();
    for (index, queue) in queues.iter().enumerate() {
        let is_last = last_child.pop().unwrap_or_default();
        above.retain(|(path, _)| is_within(&queue.path, path));
        let (mut name, lines) = match above.last() {
            Some((parent, lines)) => {
                let (branch, line) =
                    if is_last { ("└─ ", "   ") } else { ("├─ ", "│  ") };
                let own =
                    queue.path.strip_prefix(parent).unwrap_or_default().trim_start_matches('.');
                (format!("{lines}{branch}{own}"), format!("{lines}{line}"))
            }
            None => (queue.path.clone(), String::new()),
        };
        if queue.draining {
            name += " (draining)";
        }
        let is_parent =
            queues.get(index + 1).is_some_and(|next| is_within(&next.path, &queue.path));
        let below = format!("{lines}{}", if is_parent { "│" } else { "" });
        above.push((&queue.path, lines));

        let applications = queue.applications.values().sum::<u64>();
        let waiting = match queue.gated_applications {
            0 => queue.waiting_applications.to_string(),
            gated => format!("{} ({gated} gated)", queue.waiting_applications),
        };
        let mut start = [name, applications.to_string(), waiting];
        let mut names =
            resources([&queue.allocated, &queue.guaranteed, &queue.max, &queue.pending]);
        names.retain(|name| shown(name));
        if names.is_empty() {
            table.row(&start);
        }
        for resource in names {
            table.row(start.into_iter().chain(figures(queue, resource)));
            start = [below.clone(), String::new(), String::new()];
        }
    }
    table.to_string()
}

fn figures(queue: &pb::Queue, resource: &str) -> [String; 6] {
    let text = |value: Option<i64>| value.map_or("-".into(), |value| amount(resource, value));
    let used = exact(&queue.allocated, resource).unwrap_or_default();
    let (guaranteed, max) = (exact(&queue.guaranteed, resource), exact(&queue.max, resource));
    let against =
        [(max, "max"), (guaranteed, "guarantee")].into_iter().find_map(|(limit, what)| {
            let share = percent(used, limit.filter(|limit| *limit > 0)?);
            let full = ((share * BAR_CELLS + 50) / 100).clamp(0, BAR_CELLS);
            let bar = "█".repeat(full as usize) + &"░".repeat((BAR_CELLS - full) as usize);
            Some(format!("{bar} {share:>3}% of {what}"))
        });
    let pending = exact(&queue.pending, resource).filter(|pending| *pending > 0);
    [
        resource.into(),
        text(Some(used)),
        text(guaranteed),
        text(max),
        text(pending),
        against.unwrap_or_default(),
    ]
}

fn gates(queues: &[pb::Queue], shown: impl Fn(&str) -> bool) -> String {
    let mut table =
        Table::new(["QUEUE", "RESOURCE", "FACTOR", "LIMIT", "ALLOCATED", "PROMISED", "LEFT"]);
    for queue in queues {
        for pb::GateBudget { resource, factor, limit, allocated, promised } in &queue.gate {
            let left = limit.saturating_sub(*allocated).saturating_sub(*promised).max(0);
            let (resource, amounts) = named(resource, [*limit, *allocated, *promised, left]);
            if shown(resource) {
                table.row(
                    [&queue.path, resource, factor]
                        .into_iter()
                        .chain(amounts.iter().map(String::as_str)),
                );
            }
        }
    }
    table.or_note("No queue has a gate.")
}
