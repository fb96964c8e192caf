//! `allot usage`

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::time::{Duration, SystemTime};

use super::admin::{Forms, PartitionArgs};
use super::output::{Output, Table, note, time};
use crate::forecast::span;
use crate::proto::admin as pb;
use crate::resource::{MEMORY, VCORE, is_device, is_gpu};
use crate::text::as_cell;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum By {
    Queue,
    User,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Form {
    Text,
    Json,
    Csv,
}

impl Forms for Form {}

#[derive(Debug, clap::Args)]
pub struct UsageArgs {
    /// How far back, such as 30d, or a date; it counts from that day's midnight in UTC
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = since)]
    since: SystemTime,
    /// What each row is
    #[arg(long, default_value = "queue", ignore_case = true)]
    by: By,
    #[command(flatten)]
    scope: PartitionArgs<Form>,
}

fn since(text: &str) -> Result<SystemTime, &'static str> {
    let ago = |span| SystemTime::now().checked_sub(span).unwrap_or(SystemTime::UNIX_EPOCH);
    let date = || humantime::parse_rfc3339_weak(&format!("{} 00:00:00", text.trim())).ok();
    let span = humantime::parse_duration(&text.to_lowercase()).ok();
    span.map(ago).or_else(date).ok_or("write a time such as 30d, or a date such as 2027-01-31")
}

pub fn run(
    UsageArgs { since, by, scope: PartitionArgs { partition, of } }: UsageArgs,
) -> anyhow::Result<()> {
    let since = since.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
    let (since, by_user) = (since.try_into().unwrap_or(i64::MAX), by == By::User);
    let request = pb::GetUsageRequest { shim: of.shim, partition, since, by_user };
    let usage = of.server.call(async |admin| Ok(admin.get_usage(request).await?.into_inner()))?;
    let owner = if by_user { "user" } else { "queue" };
    match of.server.output {
        Form::Text => Output::Text.print(&usage, |it| table(owner, it)),
        Form::Json => Output::Json.print(&usage, |it| table(owner, it)),
        Form::Csv => {
            let mut writer = csv::Writer::from_writer(Vec::new());
            csv_rows(owner, &usage.entries).iter().try_for_each(|row| writer.write_record(row))?;
            Ok(std::io::stdout().write_all(&writer.into_inner()?)?)
        }
    }
}

/// Cores, memory, and then the others.
fn resources(entries: &[pb::Usage]) -> Vec<&str> {
    let all = entries.iter().flat_map(|it| [&it.hours, &it.lost_hours, &it.idle_hours]);
    let names = all.flat_map(BTreeMap::keys).map(String::as_str);
    let ranked: BTreeSet<_> = names.map(|name| (name != VCORE, name != MEMORY, name)).collect();
    ranked.into_iter().map(|(.., name)| name).collect()
}

fn hours(all: &BTreeMap<String, f64>, resource: &str) -> f64 {
    all.get(resource).copied().unwrap_or(0.0)
}

/// Hours that were lost or idle are shown for cores and GPUs alone.
fn table(owner: &str, usage: &pb::GetUsageResponse) -> String {
    let mut used = resources(&usage.entries);
    used.retain(|name| [VCORE, MEMORY].contains(name) || is_gpu(name));
    let wasted: Vec<&str> =
        used.iter().copied().filter(|it| *it == VCORE || is_device(it)).collect();
    let title = |name: &str| match name {
        VCORE => "CORE".to_owned(),
        MEMORY => "GIB".to_owned(),
        _ => name.split_once(':').map_or(name, |(_, model)| model).to_owned(),
    };
    let mut headings = vec![owner.to_uppercase()];
    headings.extend(used.iter().map(|it| format!("{} H", title(it))));
    for waste in ["LOST", "IDLE"] {
        headings.extend(wasted.iter().map(|it| format!("{waste} {} H", title(it))));
    }
    let mut table = Table::new(
        headings.into_iter().chain(["STARTS", "MEAN WAIT", "LONGEST"].map(String::from)),
    );
    for entry in &usage.entries {
        let columns =
            [(&entry.hours, &used), (&entry.lost_hours, &wasted), (&entry.idle_hours, &wasted)];
        let figures =
            columns.into_iter().flat_map(|(all, names)| names.iter().map(|it| hours(all, it)));
        let waits = [entry.mean_wait_seconds, entry.longest_wait_seconds];
        let waits = waits.map(|it| span(Duration::try_from_secs_f64(it).unwrap_or_default()));
        let cells =
            figures.map(|it| format!("{it:.2}")).chain([entry.starts.to_string()]).chain(waits);
        table.row([entry.name.clone()].into_iter().chain(cells));
    }
    note(&format!("Since {}", humantime::format_rfc3339_seconds(time(usage.since))));
    table.or_note("Nothing has been used.")
}

fn csv_rows(owner: &str, entries: &[pb::Usage]) -> Vec<Vec<String>> {
    let names = resources(entries);
    let of_hours = ["hours", "lost hours", "idle hours"].into_iter();
    let of_hours =
        of_hours.flat_map(|what| names.iter().map(move |it| as_cell(&format!("{it} {what}"))));
    let of_waits = ["starts", "mean wait seconds", "longest wait seconds"].map(String::from);
    let headings = [owner.to_owned()].into_iter().chain(of_hours).chain(of_waits).collect();
    let row = |it: &pb::Usage| {
        let all = [&it.hours, &it.lost_hours, &it.idle_hours].into_iter();
        let figures = all.flat_map(|all| names.iter().map(|name| hours(all, name)));
        let waits = [it.starts as f64, it.mean_wait_seconds, it.longest_wait_seconds];
        let figures = figures.chain(waits).map(|it| ((it * 1e6).round() / 1e6).to_string());
        [as_cell(&it.name)].into_iter().chain(figures).collect()
    };
    [headings].into_iter().chain(entries.iter().map(row)).collect()
}
