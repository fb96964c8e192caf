//! `allot events`

use std::io::Write;

use clap::builder::PossibleValuesParser;

use super::admin::ShimArgs;
use super::output::{Output, inert, note, time};
use crate::engine::EventKind;
use crate::proto::admin as pb;

#[derive(Debug, clap::Args)]
pub struct EventsArgs {
    /// Go on printing new events
    #[arg(long, short, visible_alias = "watch", visible_short_alias = 'w')]
    follow: bool,
    /// Show only these kinds, with commas between
    #[arg(long, short, value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(EventKind::ALL.iter().map(|kind| kind.as_str())))]
    kind: Vec<String>,
    /// Show only what happened to this application, or for it
    #[arg(long, value_name = "APP")]
    app: Option<String>,
    /// Show only this partition's
    #[arg(long, short, env = "ALLOT_PARTITION")]
    partition: Option<String>,
    #[command(flatten)]
    of: ShimArgs,
}

impl EventsArgs {
    fn shows(&self, event: &pb::Event) -> bool {
        let mut subjects = event.subject.iter().chain(&event.beneficiary);
        (self.kind.is_empty()
            || self.kind.iter().any(|kind| kind.eq_ignore_ascii_case(&event.kind)))
            && self.app.as_ref().is_none_or(|app| subjects.any(|it| it.application == *app))
            && self.partition.as_ref().is_none_or(|partition| event.partition == *partition)
    }
}

pub fn run(args: EventsArgs) -> anyhow::Result<()> {
    let request = pb::WatchRequest { shim: args.of.shim.clone(), after: 0, follow: args.follow };
    let output = args.of.server.output;
    args.of.server.call(async |admin| {
        let mut responses = admin.watch(request).await?.into_inner();
        let mut any = false;
        while let Some(pb::WatchResponse { events, missed }) = responses.message().await? {
            if missed > 0 {
                note(&format!("warning: {missed} events were forgotten before they could be read"));
            }
            for event in events.iter().filter(|event| args.shows(event)) {
                let line = if output == Output::Json {
                    serde_json::to_string(event)?
                } else {
                    line(event)
                };
                writeln!(std::io::stdout(), "{line}")?;
                any = true;
            }
        }
        if !any && output == Output::Text {
            note("No events found.");
        }
        Ok(())
    })
}

/// Columns are fixed, since later events are not known yet.
fn line(event: &pb::Event) -> String {
    let pb::Subject { queue, application, key, node } = event.subject.clone().unwrap_or_default();
    let subject = if application.is_empty() { queue } else { application };
    let place = match (key.as_str(), node.as_str()) {
        ("", "") => String::new(),
        (only, "") | ("", only) => format!("{only}: "),
        _ => format!("{key} on {node}: "),
    };
    let at = humantime::format_rfc3339_seconds(time(event.at));
    let line = format!("{at}  {:<18}  {subject:<20}  {place}{}", event.kind, event.message);
    inert(&line).into_owned()
}
