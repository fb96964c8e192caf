//! Rollouts as text, and `--watch`.

use std::error::Error;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use tonic::{Code, Status};

use super::Scope;
use crate::cli::output::{Output, Table, age, amounts, counted, inert, note, or_dash, time};
use crate::proto::admin::{self as pb, RolloutState as State};

const LINES_SHOWN: usize = 20;
/// A watch outlasts a restart or a failover that takes no longer than this.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_millis(250);

fn progress(summary: &pb::RolloutSummary) -> String {
    let others = [
        (summary.in_progress, "under way"),
        (summary.failed, "failed"),
        (summary.rolled_back, "rolled back"),
    ];
    let others = others
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!(", {count} {what}"));
    format!("{} of {} updated{}", summary.updated, summary.instances, others.collect::<String>())
}

pub fn headline(summary: &pb::RolloutSummary) -> String {
    let pb::RolloutSummary { key, application, .. } = summary;
    format!("Rollout {key} of {application}: {}, {}", summary.state().text(), progress(summary))
}

pub fn list(rollouts: &[pb::RolloutSummary]) -> String {
    let mut table = Table::new(["KEY", "APPLICATION", "SHIM", "STATE", "PROGRESS", "USER", "AGE"]);
    for it in rollouts {
        let (state, progress, age) = (it.state().text(), progress(it), age(it.started_at));
        table.row([&it.key, &it.application, &it.shim, &state, &progress, &it.user, &age]);
    }
    table.or_note("No rollouts found.")
}

fn ranges(ranges: &[pb::InstanceRange]) -> String {
    let range = |pb::InstanceRange { first, last }: &_| {
        if first == last { first.to_string() } else { format!("{first}-{last}") }
    };
    ranges.iter().map(range).collect::<Vec<_>>().join(",")
}

fn layout(title: &str, layout: &pb::InstanceLayout) -> Vec<[String; 2]> {
    let spec = |spec: &Option<pb::InstanceSpec>| {
        let pb::InstanceSpec { resources, payload } = spec.clone().unwrap_or_default();
        let parts = [
            (!payload.is_empty()).then_some(payload),
            (!resources.is_empty()).then(|| format!("({})", amounts(&resources))),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    let count = layout.count.map(|count| counted(count as usize, "instance"));
    let whole = count.into_iter().chain([spec(&layout.spec)]).filter(|part| !part.is_empty());
    let overrides = layout
        .overrides
        .iter()
        .map(|it| [String::new(), format!("{}: {}", ranges(&it.instances), spec(&it.spec))]);
    [[title.into(), or_dash(&whole.collect::<Vec<_>>().join(": "))]]
        .into_iter()
        .chain(overrides)
        .collect()
}

pub fn status(rollout: &pb::Rollout) -> String {
    let (summary, plan) =
        (rollout.summary.clone().unwrap_or_default(), rollout.plan.clone().unwrap_or_default());
    let mut facts =
        Table::new(["Started:", &format!("{} ago by {}", age(summary.started_at), summary.user)]);
    let metadata = plan.metadata.iter().map(|(key, value)| format!("{key}={value}"));
    let optional = [
        ("Message:", summary.message.clone()),
        ("Waiting for:", summary.waiting_for.clone()),
        ("Only:", ranges(&plan.only)),
        ("Metadata:", metadata.collect::<Vec<_>>().join(", ")),
    ];
    optional
        .iter()
        .filter(|(_, text)| !text.is_empty())
        .for_each(|(title, text)| facts.row([*title, text]));
    let layouts = [("From:", &rollout.previous), ("To:", &plan.target)];
    layouts
        .iter()
        .flat_map(|(title, it)| it.iter().flat_map(|it| layout(title, it)))
        .for_each(|row| facts.row(row));

    let lines = history(&rollout.events, &rollout.instance_events);
    let earlier = lines.len().saturating_sub(LINES_SHOWN);
    let cut = (earlier > 0).then(|| {
        format!("({}; --watch or --output json shows all)\n", counted(earlier, "earlier event"))
    });
    format!(
        "{}\n\n{facts}\n{}{}",
        inert(&headline(&summary)),
        cut.unwrap_or_default(),
        lines[earlier..].concat()
    )
}

/// In the order of time. Columns are fixed, since later events are not known yet.
fn history(states: &[pb::RolloutEvent], steps: &[pb::InstanceEvent]) -> Vec<String> {
    let steps = steps.iter().map(|it| {
        let place = (!it.node.is_empty()).then(|| format!("its place is kept on {}", it.node));
        let message = [it.message.clone()].into_iter().filter(|text| !text.is_empty()).chain(place);
        (
            it.at,
            format!("instance {} {}", it.instance, it.action().text()),
            &it.user,
            message.collect::<Vec<_>>().join("; "),
        )
    });
    let states = states.iter().map(|it| (it.at, it.state().text(), &it.user, it.message.clone()));
    let mut events: Vec<_> = steps.chain(states).collect();
    events.sort_by_key(|(at, ..)| *at);
    let line = |(at, what, user, message)| {
        let line = format!(
            "{}  {what:<28}  {user:<10}  {message}",
            humantime::format_rfc3339_seconds(time(at))
        );
        format!("{}\n", inert(line.trim_end()))
    };
    events.into_iter().map(line).collect()
}

struct Watch {
    request: pb::WatchRolloutRequest,
    summary: pb::RolloutSummary,
    /// Since when there has been no server.
    lost: Option<Instant>,
}

/// Prints the history and each change. Fails unless the rollout ends as `wanted`.
pub async fn watch(scope: &Scope, key: String, wanted: State) -> anyhow::Result<()> {
    let request = pb::WatchRolloutRequest { key, ..Default::default() };
    let mut watch = Watch { request, summary: pb::RolloutSummary::default(), lost: None };
    while let Err(error) = watch.follow(scope).await {
        let is_outage = match error.downcast_ref::<Status>() {
            Some(status) => status.code() == Code::Unavailable || status.source().is_some(),
            None => !error.is::<std::io::Error>(),
        };
        if !is_outage || watch.lost.is_some_and(|lost| lost.elapsed() > PATIENCE) {
            // A reader that has left must not pass for a rollout that has succeeded.
            ensure!(!error.is::<std::io::Error>(), "cannot print: {error}");
            return Err(error);
        }
        watch.lost.get_or_insert_with(|| {
            note(&format!(
                "The server has gone; trying again for {}.",
                humantime::format_duration(PATIENCE)
            ));
            Instant::now()
        });
        tokio::time::sleep(RETRY_AFTER).await;
    }
    let summary = &watch.summary;
    if scope.server.output == Output::Text {
        writeln!(std::io::stdout(), "{}", inert(&headline(summary))).ok();
    }
    if summary.state() != wanted {
        bail!("the rollout has ended as {}", summary.state().text());
    }
    Ok(())
}

impl Watch {
    async fn follow(&mut self, scope: &Scope) -> anyhow::Result<()> {
        let mut responses =
            scope.client().await?.watch_rollout(self.request.clone()).await?.into_inner();
        while let Some(response) = responses.message().await? {
            self.lost = None;
            self.request.events_seen += response.events.len() as u64;
            self.request.instance_events_seen += response.instance_events.len() as u64;
            let before =
                std::mem::replace(&mut self.summary, response.summary.clone().unwrap_or_default());
            let text = match scope.server.output {
                Output::Json => serde_json::to_string(&response)? + "\n",
                Output::Text => {
                    history(&response.events, &response.instance_events).concat()
                        + &self.news(&before)
                }
            };
            std::io::stdout().write_all(text.as_bytes())?;
        }
        Ok(())
    }

    fn news(&self, before: &pb::RolloutSummary) -> String {
        let (now, mut lines) = (&self.summary, String::new());
        let settled =
            |it: &pb::RolloutSummary| (it.key.clone(), it.updated, it.failed, it.rolled_back);
        if now.state().is_active() && settled(now) != settled(before) {
            lines += &format!("{}\n", inert(&headline(now)));
        }
        if !now.waiting_for.is_empty() && now.waiting_for != before.waiting_for {
            lines += &format!("Waiting for {}\n", inert(&now.waiting_for));
        }
        lines
    }
}
