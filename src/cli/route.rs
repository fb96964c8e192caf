//! `allot route` and `allot members`, the clients of a router.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};

use super::connect::{ConnectArgs, explain};
use super::output::{Output, Table, amounts};
use crate::proto::admin as pb;
use crate::proto::admin::federation_client::FederationClient;
use crate::resource::{VCORE, parse_quantity};
use crate::security::Connection;

/// Stands for the member's name in the command of `allot route`.
const MEMBER: &str = "{member}";

#[derive(Debug, clap::Args)]
pub struct RouteArgs {
    /// The application's id; asking again gives the same member
    #[arg(value_name = "APP")]
    application: String,
    /// The queue that it will ask for
    #[arg(long, short)]
    queue: Option<String>,
    /// What it needs in all before it can start, such as vcore=8,memory=32Gi
    #[arg(long, value_name = "RESOURCE=AMOUNT", value_delimiter = ',', value_parser = amount)]
    min: Vec<(String, i64)>,
    /// The minimum is this many equal pods, and each must fit a node
    #[arg(long, value_name = "N", requires = "min", value_parser = clap::value_parser!(u32).range(1..))]
    pods: Option<u32>,
    /// Whom it will run as; without this, ACLs and limits are not checked
    #[arg(long, short)]
    user: Option<String>,
    /// The user's groups
    #[arg(long, value_delimiter = ',', requires = "user")]
    group: Vec<String>,
    /// A tag for the members' placement rules; `namespace` is the queue unless given
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    tag: Vec<(String, String)>,
    /// Choose afresh, even if it has a home
    #[arg(long)]
    rehome: bool,
    /// `json` adds the reasons
    #[arg(long, short, default_value = "text", ignore_case = true)]
    output: Output,
    /// Run this once a member is chosen, with its name in place of {member}
    #[arg(last = true, value_name = "COMMAND", conflicts_with = "output")]
    command: Vec<String>,
    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Debug, clap::Args)]
pub struct MembersArgs {
    #[command(subcommand)]
    change: Option<Change>,
    /// Form of the output
    #[arg(long, short, global = true, default_value = "text", ignore_case = true)]
    output: Output,
    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Debug, clap::Subcommand)]
enum Change {
    /// Send no new work to a member; applications keep their homes there
    Drain { member: String },
    /// Send work to a drained member again
    Undrain { member: String },
}

fn pair(text: &str) -> Result<(String, String)> {
    let pair = text.split_once('=').filter(|(name, _)| !name.trim().is_empty());
    let (name, value) = pair.context("write a name, then =, then its value")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

fn amount(text: &str) -> Result<(String, i64)> {
    let (name, amount) = pair(text)?;
    let name = match name.to_ascii_lowercase() {
        lower if lower == "cpu" || lower == VCORE => VCORE.to_owned(),
        lower if lower == "memory" => lower,
        _ => name,
    };
    let amount = parse_quantity(&name, &amount)?;
    Ok((name, amount))
}

pub fn route(args: RouteArgs) -> Result<()> {
    ensure!(
        args.command.is_empty() || args.command.iter().any(|word| word.contains(MEMBER)),
        "the command has no {MEMBER}, so it would not go to the member that is chosen"
    );
    let mut minimum = BTreeMap::new();
    for (name, amount) in args.min {
        ensure!(minimum.insert(name.clone(), amount).is_none(), "--min gives {name} twice");
    }
    let request = pb::RouteRequest {
        application: args.application,
        queue: args.queue.unwrap_or_default(),
        user: args.user.unwrap_or_default(),
        groups: args.group,
        tags: args.tag.into_iter().collect(),
        minimum,
        pods: args.pods.unwrap_or(0),
        explain: args.output == Output::Json,
        rehome: args.rehome,
    };
    let response = call(&args.connect, async |router| router.route(request).await)?;
    let mut words = args.command.iter().map(|word| word.replace(MEMBER, &response.member));
    match words.next() {
        // `exec` returns only if it fails, so the exit status and signals are the command's own.
        Some(program) => Err(Command::new(&program).args(words).exec())
            .with_context(|| format!("cannot run {program:?}")),
        None => args.output.print(&response, |response| format!("{}\n", response.member)),
    }
}

pub fn members(args: MembersArgs) -> Result<()> {
    let request = match args.change {
        Some(Change::Drain { member }) => pb::DrainRequest { member, undo: false },
        Some(Change::Undrain { member }) => pb::DrainRequest { member, undo: true },
        None => {
            let all =
                call(&args.connect, async |router| router.weights(pb::WeightsRequest {}).await)?;
            return args.output.print(&all, |all| table(&all.members));
        }
    };
    let changed = call(&args.connect, async |router| router.drain(request).await)?;
    args.output.print(&changed, |changed| table(changed.member.as_slice()))
}

fn call<T>(
    connect: &ConnectArgs,
    call: impl AsyncFnOnce(&mut FederationClient<Connection>) -> tonic::Result<tonic::Response<T>>,
) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let connection = (connect.connect().await).map_err(|error| {
            anyhow!(format!("{error:#}").replace("`allot serve`", "`allot federate`"))
        })?;
        Ok(call(&mut FederationClient::new(connection)).await.map_err(explain)?.into_inner())
    })
}

fn table(members: &[pb::Member]) -> String {
    let mut table = Table::new(["NAME", "STATE", "PENDING", "WEIGHT", "FREE", "REASON"]);
    for pb::Member { name, state, pending, weight, free, reason, .. } in members {
        table.row([
            name,
            state,
            &pending.to_string(),
            &format!("{weight:.2}"),
            &amounts(free),
            reason,
        ]);
    }
    table.to_string()
}
