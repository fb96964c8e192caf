//! `allot why`

use tonic::Code;

use super::admin::{Client, PartitionArgs, all_pages};
use super::output::{Table, inert, named};
use crate::proto::admin as pb;

#[derive(Debug, clap::Args)]
pub struct WhyArgs {
    /// The application's id
    #[arg(value_name = "APP")]
    application: String,
    /// One of its asks, by allocation key; without this, its first in line
    ask: Option<String>,
    #[command(flatten)]
    scope: PartitionArgs,
}

pub fn run(args: WhyArgs) -> anyhow::Result<()> {
    let PartitionArgs { partition, of } = args.scope;
    let (application, ask) = (args.application, args.ask.unwrap_or_default());
    let request = pb::ExplainRequest { shim: of.shim, partition, application, ask };
    let answer = of.server.call(async |admin| match admin.explain(request.clone()).await {
        Ok(answer) => Ok(answer.into_inner()),
        Err(status) if status.code() == Code::NotFound => {
            ending(admin, &request).await.ok_or_else(|| status.into())
        }
        Err(status) => Err(status.into()),
    })?;
    of.server.output.print(&answer, describe)
}

/// Whoever asks about a rejected application wants to hear that, and not that there is none.
async fn ending(admin: &mut Client, about: &pb::ExplainRequest) -> Option<pb::ExplainResponse> {
    let pb::ExplainRequest { shim, partition, application, .. } = about;
    let finished = all_pages(async |page_token| {
        let (shim, partition) = (shim.clone(), partition.clone());
        let request = pb::ListApplicationsRequest {
            shim,
            partition,
            page_size: 0,
            page_token,
            finished: true,
            forecast: false,
        };
        let page = admin.list_applications(request).await?.into_inner();
        Ok((page.applications, page.next_page_token))
    });
    let namesakes =
        finished.await.ok()?.into_iter().filter(|it| it.id == *application && about.ask.is_empty());
    let ended = namesakes.max_by_key(|it| it.submitted_at)?;
    let colon = if ended.message.is_empty() { "" } else { ": " };
    Some(pb::ExplainResponse {
        summary: format!("it has ended in the state {}{colon}{}", ended.state, ended.message),
        application: ended.id,
        queue: ended.queue,
        reason: "not_waiting".into(),
        ..Default::default()
    })
}

pub fn expected_rows(
    expected: Option<&pb::ExpectedStart>,
) -> impl Iterator<Item = (&'static str, String)> {
    expected.into_iter().flat_map(|it| {
        [("Expected start", it.summary.clone()), ("Waits for", it.waits_for.join(", "))]
    })
}

fn describe(why: &pb::ExplainResponse) -> String {
    let mut facts = Table::new(["  Reason", &why.reason]);
    let mut add = |term: &str, text: &str| {
        if !text.is_empty() {
            facts.row([&format!("  {term}"), text]);
        }
    };
    expected_rows(why.expected_start.as_ref()).for_each(|(term, text)| add(term, &text));
    add("Ask", &why.ask);
    add("Queue", &why.queue);
    if let Some(pb::Position { place, of }) = why.position {
        add("Place in line", &format!("{place} of {of}"));
    }
    add("Limited by", &why.limiting_queue);
    if let Some(pb::Shortfall { resource, needed, left, limit }) = &why.shortfall {
        let (resource, [needed, left, limit]) = named(resource, [*needed, *left, *limit]);
        add("Short of", &format!("{resource}: needs {needed}, with {left} left of {limit}"));
    }
    for (index, pb::NodeCount { misfit, resource, count }) in why.nodes.iter().enumerate() {
        let of = if resource.is_empty() { String::new() } else { format!(" ({resource})") };
        add(
            if index == 0 { "Nodes ruled out" } else { "" },
            &format!("{count} {}{of}", misfit.replace('_', " ")),
        );
    }
    if why.reason != "not_waiting" {
        add("More nodes", if why.more_nodes_would_help { "would help" } else { "would not help" });
    }
    format!("{}: {}\n\n{facts}", inert(&why.application), inert(&why.summary))
}
