//! `allot apps`

use anyhow::bail;

use super::admin::{PartitionArgs, all_pages, queue_path};
use super::output::{Table, age, amounts, or_dash};
use crate::config::is_within;
use crate::proto::admin as pb;

#[derive(Debug, clap::Args)]
pub struct AppsArgs {
    /// Show only these applications
    #[arg(value_name = "APP")]
    names: Vec<String>,
    /// Show only those in this queue or below it
    #[arg(long, short, value_parser = queue_path)]
    queue: Option<String>,
    /// Show only this user's
    #[arg(long, short)]
    user: Option<String>,
    /// Show only those that wait, and when they are expected to start
    #[arg(long)]
    waiting: bool,
    /// Show the latest that were completed, failed, rejected or removed
    #[arg(long, conflicts_with = "waiting")]
    finished: bool,
    #[command(flatten)]
    scope: PartitionArgs,
}

pub fn run(args: AppsArgs) -> anyhow::Result<()> {
    let PartitionArgs { partition, of } = &args.scope;
    let mut applications = of.server.call(async |admin| {
        all_pages(async |page_token| {
            let (shim, partition, finished) = (of.shim.clone(), partition.clone(), args.finished);
            let request = pb::ListApplicationsRequest {
                shim,
                partition,
                page_size: 0,
                page_token,
                finished,
                forecast: args.waiting,
            };
            let page = admin.list_applications(request).await?.into_inner();
            Ok((page.applications, page.next_page_token))
        })
        .await
    })?;
    applications.retain(|it| args.names.is_empty() || args.names.contains(&it.id));
    if let Some(name) = args.names.iter().find(|name| applications.iter().all(|it| it.id != **name))
    {
        bail!("no {} application {name:?}", if args.finished { "finished" } else { "live" });
    }
    applications.retain(|it| {
        args.queue.as_ref().is_none_or(|queue| is_within(&it.queue, queue))
            && args.user.as_ref().is_none_or(|user| it.user == *user)
            && (!args.waiting || it.gated || it.pending_asks > 0)
    });
    applications.sort_by(|a, b| (a.submitted_at, &a.id).cmp(&(b.submitted_at, &b.id)));
    let list = pb::ListApplicationsResponse { applications, next_page_token: String::new() };
    of.server.output.print(&list, |list| table(&list.applications, args.waiting))
}

fn table(applications: &[pb::Application], has_forecast: bool) -> String {
    let headings =
        ["NAME", "QUEUE", "USER", "STATE", "RUNNING", "PENDING", "AGE", "USED"].into_iter();
    let of_forecast = ["EXPECTED START", "WAITS FOR"].into_iter().filter(|_| has_forecast);
    let mut table = Table::new(headings.chain(of_forecast).chain(["MESSAGE"]));
    for application in applications {
        let expected = application.expected_start.iter().flat_map(|it| {
            // The reason for these is in `allot why`.
            let start = it.summary.split(',').next().unwrap_or_default();
            [start.to_owned(), or_dash(&it.waits_for.join(","))]
        });
        let cells = [
            application.id.clone(),
            or_dash(&application.queue),
            or_dash(&application.user),
            if application.gated { "Gated".into() } else { application.state.clone() },
            application.allocations.to_string(),
            application.pending_asks.to_string(),
            age(application.submitted_at),
            amounts(&application.allocated),
        ];
        table.row(cells.into_iter().chain(expected).chain([application.message.clone()]));
    }
    table.or_note("No applications found.")
}
