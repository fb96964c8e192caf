//! `allot rollout start`

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use clap::builder::NonEmptyStringValueParser;

use super::{Client, Scope, show, user};
use crate::cli::output::{Amounts, note};
use crate::proto::admin as pb;
use crate::resource::parse_quantity;

#[derive(Clone, Debug, PartialEq)]
struct Ranges(Vec<pb::InstanceRange>);

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct StartArgs {
    /// The application
    #[arg(value_name = "APP")]
    application: String,
    /// What the instances are to run, in the shim's own terms
    #[arg(long, group = "change", value_name = "TEXT", allow_hyphen_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    payload: Option<String>,
    /// All that one instance needs, such as vcore=2,memory=4Gi
    #[arg(long, group = "change", value_name = "AMOUNTS", value_parser = amounts)]
    resources: Option<Amounts>,
    /// How many instances there are to be
    #[arg(long, group = "change", value_name = "N")]
    count: Option<u32>,
    /// Another payload for some instances, such as 0-2,7:TEXT; may be repeated
    #[arg(long = "override", group = "change", value_name = "RANGES:TEXT", value_parser = ranged_payload)]
    payloads: Vec<(Ranges, String)>,
    /// Other resources for some instances, such as 0:vcore=4; may be repeated
    #[arg(long = "override-resources", group = "change", value_name = "RANGES:AMOUNTS", value_parser = ranged_amounts)]
    sizes: Vec<(Ranges, Amounts)>,
    /// Touch only these instances, as for a canary: 0-2,7
    #[arg(long, visible_alias = "canary", value_name = "RANGES", value_parser = ranges)]
    only: Option<Ranges>,
    /// Makes a repeat of this command safe [default: a new one]
    #[arg(
        long,
        visible_alias = "id",
        value_name = "KEY",
        default_value = "",
        hide_default_value = true
    )]
    rollout_key: String,
    /// Stored with the rollout; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    metadata: Vec<(String, String)>,
    /// Why, for its history
    #[arg(long, short, default_value = "", hide_default_value = true)]
    message: String,
    /// Follow it to its end, and fail unless it has rolled forward
    #[arg(long, short)]
    watch: bool,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Strategy")]
struct Settings {
    /// Keep this many instances under way [default: 1]
    #[arg(long, value_name = "N", conflicts_with = "batch")]
    window: Option<u32>,
    /// Go in batches of these sizes, of which the last repeats: 10, or 1,5,25
    #[arg(long, visible_alias = "batches", value_name = "SIZES", value_delimiter = ',')]
    batch: Vec<u32>,
    /// Wait for `allot rollout resume` after each batch
    #[arg(long, requires = "batch")]
    pause_after_batch: bool,
    /// Begin with the highest instance
    #[arg(long)]
    highest_first: bool,
    /// How long an instance must stay healthy to count as updated [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = millis)]
    healthy_for: Option<u64>,
    /// How long an instance has to become healthy [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = some_millis)]
    deadline: Option<u64>,
    /// How often an instance is tried again before it counts as failed
    #[arg(long, value_name = "N", default_value = "0")]
    max_failures_per_instance: u32,
    /// How many instances may fail before the rollout does
    #[arg(long, value_name = "N", default_value = "0")]
    max_failed_instances: u32,
    /// Never stop an instance if fewer healthy ones would be left
    #[arg(long, value_name = "N", default_value = "0")]
    min_healthy: u32,
    /// On failure, stay instead of rolling back
    #[arg(long)]
    no_rollback: bool,
    /// Go on only while `allot rollout pulse` comes this often
    #[arg(long, value_name = "TIME", value_parser = some_millis)]
    pulse_interval: Option<u64>,
    /// How long an instance's place is kept [default: 15m]
    #[arg(long, value_name = "TIME", value_parser = some_millis)]
    keep_place: Option<u64>,
}

fn ranges(text: &str) -> anyhow::Result<Ranges> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(pb::InstanceRange {
            first: first.trim().parse().ok()?,
            last: last.trim().parse().ok()?,
        })
    };
    let all: Option<_> = text.split(',').map(range).collect();
    all.map(Ranges).ok_or_else(|| anyhow!("expected instances such as 0-2,7"))
}

fn amounts(text: &str) -> anyhow::Result<Amounts> {
    let mut amounts = Amounts::new();
    for item in text.split(',') {
        let (name, amount) = pair(item)?;
        ensure!(name != "cpu", "cores are called vcore, not cpu");
        let amount = parse_quantity(&name, amount.trim())?;
        ensure!(amounts.insert(name.clone(), amount).is_none(), "{name} is given twice");
    }
    Ok(amounts)
}

fn pair(text: &str) -> anyhow::Result<(String, String)> {
    let (key, value) = text.split_once('=').with_context(|| format!("{text:?} has no ="))?;
    ensure!(!key.trim().is_empty(), "{text:?} has nothing before its =");
    Ok((key.trim().into(), value.into()))
}

fn ranged_payload(text: &str) -> anyhow::Result<(Ranges, String)> {
    let (instances, rest) =
        text.split_once(':').context("expected instances, a colon and a value")?;
    Ok((ranges(instances)?, rest.into()))
}

fn ranged_amounts(text: &str) -> anyhow::Result<(Ranges, Amounts)> {
    ranged_payload(text).and_then(|(instances, rest)| Ok((instances, amounts(&rest)?)))
}

/// A bare number is seconds.
fn millis(text: &str) -> anyhow::Result<u64> {
    let time =
        text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))?;
    Ok(time.as_millis().try_into()?)
}

fn some_millis(text: &str) -> anyhow::Result<u64> {
    Some(millis(text)?).filter(|millis| *millis > 0).context("it must be at least 1ms")
}

impl Settings {
    fn into_message(self) -> pb::RolloutSettings {
        let (strategy, sizes) = match self.window {
            None if !self.batch.is_empty() => (pb::RolloutStrategy::Batches, self.batch),
            window => (pb::RolloutStrategy::Window, window.into_iter().collect()),
        };
        pb::RolloutSettings {
            strategy: strategy.into(),
            sizes,
            pause_after_batch: self.pause_after_batch,
            healthy_for_ms: self.healthy_for,
            deadline_ms: self.deadline.unwrap_or_default(),
            max_failures_per_instance: self.max_failures_per_instance,
            max_failed_instances: self.max_failed_instances,
            min_healthy: self.min_healthy,
            no_rollback: self.no_rollback,
            pulse_interval_ms: self.pulse_interval.unwrap_or_default(),
            keep_place_ms: self.keep_place.unwrap_or_default(),
            highest_first: self.highest_first,
        }
    }
}

impl StartArgs {
    /// A payload and resources for the same ranges make one override.
    fn target(&self) -> pb::InstanceLayout {
        let spec = |payload: Option<String>, resources: Option<Amounts>| {
            Some(pb::InstanceSpec {
                payload: payload.unwrap_or_default(),
                resources: resources.unwrap_or_default(),
            })
        };
        let (mut sizes, mut overrides) = (self.sizes.clone(), Vec::new());
        for (ranges, payload) in self.payloads.clone() {
            let size =
                sizes.iter().position(|(other, _)| *other == ranges).map(|at| sizes.remove(at).1);
            overrides
                .push(pb::SpecOverride { instances: ranges.0, spec: spec(Some(payload), size) });
        }
        let resized = |(ranges, size): (Ranges, _)| pb::SpecOverride {
            instances: ranges.0,
            spec: spec(None, Some(size)),
        };
        overrides.extend(sizes.into_iter().map(resized));
        let spec = spec(self.payload.clone(), self.resources.clone());
        pb::InstanceLayout { count: self.count, spec, overrides, absent: Vec::new() }
    }

    pub(super) async fn run(self, scope: &Scope, client: &mut Client) -> anyhow::Result<()> {
        let plan = pb::RolloutPlan {
            shim: scope.shim.clone().unwrap_or_default(),
            partition: scope.partition.clone().unwrap_or_default(),
            target: Some(self.target()),
            application: self.application,
            only: self.only.map(|only| only.0).unwrap_or_default(),
            settings: Some(self.settings.into_message()),
            metadata: self.metadata.into_iter().collect(),
        };
        let request = pb::StartRolloutRequest {
            key: self.rollout_key,
            plan: Some(plan),
            previous: None,
            user: user(),
            message: self.message,
        };
        let pb::StartRolloutResponse { summary, created } =
            client.start_rollout(request).await?.into_inner();
        if !created {
            note("It had been started before.");
        }
        match summary {
            Some(summary) if self.watch => {
                show::watch(scope, summary.key, pb::RolloutState::RolledForward).await
            }
            summary => scope.print(summary),
        }
    }
}
