//! `allot try`

use std::time::Duration;

use anyhow::{Context, anyhow};

use super::admin::{PartitionArgs, queue_path};
use super::output::{Table, counted, some_of};
use super::why::expected_rows;
use crate::grpc::views::amounts;
use crate::proto::admin as pb;
use crate::resource::Quantities;
use crate::simulate::workload::value;

#[derive(Debug, clap::Args)]
pub struct TryArgs {
    /// What each pod asks for, such as vcore=8,memory=64Gi,nvidia.com/gpu=1
    #[arg(value_name = "RESOURCES", value_parser = resources)]
    resources: Quantities,
    /// The queue, or under the default configuration the namespace
    #[arg(long, short, default_value = "default", value_parser = queue_path)]
    queue: String,
    /// Who would submit it
    #[arg(long, short, default_value = "nobody")]
    user: String,
    /// The user's groups, with commas between
    #[arg(long, value_delimiter = ',')]
    groups: Vec<String>,
    /// Higher goes first
    #[arg(long, default_value = "0", allow_negative_numbers = true)]
    priority: i32,
    /// How many pods it has
    #[arg(long, default_value = "1", value_parser = clap::value_parser!(u32).range(1..))]
    pods: u32,
    /// The pods start together
    #[arg(long)]
    gang: bool,
    /// The longest that it would run, such as 2h
    #[arg(long, value_name = "TIME", value_parser = value::duration)]
    max_run_time: Option<Duration>,
    /// Labels that its nodes must have, with commas between
    #[arg(long, short = 'l', value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    selector: Vec<(String, String)>,
    /// The keys of taints that it tolerates, with commas between
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    tolerate: Vec<String>,
    #[command(flatten)]
    scope: PartitionArgs,
}

fn label(text: &str) -> anyhow::Result<(String, String)> {
    let (key, value) = text.split_once('=').ok_or_else(|| anyhow!("{text:?} has no ="))?;
    Ok((key.trim().into(), value.trim().into()))
}

fn resources(text: &str) -> anyhow::Result<Quantities> {
    let mut amounts = Vec::new();
    for pair in text.split(',') {
        let (name, amount) = label(pair)?;
        amounts
            .extend(value::amounts(&value::resource_name(&name), &amount).with_context(|| name)?);
    }
    Ok(amounts.into_iter().collect())
}

pub fn run(args: TryArgs) -> anyhow::Result<()> {
    let PartitionArgs { partition, of } = args.scope;
    let request = pb::TryJobRequest {
        shim: of.shim,
        partition,
        queue: args.queue,
        user: args.user,
        groups: args.groups,
        priority: args.priority,
        pods: args.pods,
        resources: amounts(&args.resources),
        node_selector: args.selector.into_iter().collect(),
        tolerations: args.tolerate,
        gang: args.gang,
        max_run_time_milli_seconds: args.max_run_time.map_or(0, |it| it.as_millis() as u64),
    };
    let answer = of.server.call(async |admin| Ok(admin.try_job(request).await?.into_inner()))?;
    of.server.output.print(&answer, describe)
}

fn describe(tried: &pb::TryJobResponse) -> String {
    let nodes = tried.nodes.iter().map(|(node, pods)| match pods {
        1 => node.clone(),
        _ => format!("{node} ({})", counted(*pods as usize, "pod")),
    });
    let victims =
        tried.victims.iter().map(|it| format!("{} of {} on {}", it.key, it.application, it.node));
    let rows = [
        ("Held by", tried.summary.clone()),
        ("Nodes", some_of(nodes)),
        ("Would evict", some_of(victims)),
    ];
    let mut facts = Table::new(["Queue", &tried.queue]);
    for (term, text) in expected_rows(tried.expected_start.as_ref()).chain(rows) {
        if !text.is_empty() {
            facts.row([term, &text]);
        }
    }
    facts.to_string()
}
