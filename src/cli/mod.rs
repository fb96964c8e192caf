//! The command line, one file for each subcommand.

mod admin;
mod apps;
mod config;
pub mod connect;
mod control;
mod demo;
mod events;
mod failover;
mod federate;
mod import;
mod listen;
mod nodes;
mod output;
mod preview;
mod queues;
mod rollout;
mod route;
mod serve;
mod shims;
mod simulate;
mod snapshot;
mod storage;
mod try_job;
mod usage;
mod why;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

#[derive(Debug, Parser)]
#[command(name = "allot", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the scheduler
    Serve(serve::ServeArgs),
    /// Show the queue tree, with use against guarantee and max
    #[command(alias = "queue")]
    Queues(queues::QueuesArgs),
    /// List the nodes and how full they are
    #[command(alias = "node")]
    Nodes(nodes::NodesArgs),
    /// List the applications
    #[command(aliases = ["app", "applications"])]
    Apps(apps::AppsArgs),
    /// Say why an application waits
    #[command(alias = "explain")]
    Why(why::WhyArgs),
    /// Say when and where a job would start, and submit nothing
    Try(try_job::TryArgs),
    /// Show the hours that each queue or user has used, lost and held idle
    Usage(usage::UsageArgs),
    /// Start nothing more of an application or a queue
    Hold(control::TargetArgs),
    /// End a hold
    Release(control::TargetArgs),
    /// Set the priority of all that an application runs and asks for
    Priority(control::PriorityArgs),
    /// Move an application to another queue
    Move(control::MoveArgs),
    /// End an application, and all that it runs
    Kill(control::ApplicationArgs),
    /// Write a shim's whole state to a file, for `allot simulate`
    Snapshot(snapshot::SnapshotArgs),
    /// Print admissions, reservations, preemptions and other events
    Events(events::EventsArgs),
    /// List the shims, or remove one that has gone
    #[command(alias = "shim")]
    Shims(shims::ShimsArgs),
    /// Update an application's instances without losing their room
    #[command(alias = "rollouts")]
    Rollout(rollout::RolloutArgs),
    /// Check, show or apply a queues.yaml
    #[command(subcommand)]
    Config(config::ConfigCommand),
    /// Run a workload on a simulated cluster, and report how it fared
    Simulate(simulate::SimulateArgs),
    /// Run a router that sends each job to one of several clusters
    Federate(federate::FederateArgs),
    /// Ask a router which cluster an application should go to
    Route(route::RouteArgs),
    /// List a router's members with their loads and weights, or drain one
    Members(route::MembersArgs),
    /// Print a script that completes these commands in a shell
    #[command(alias = "completion")]
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "allot", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

/// As when the output goes to `head`.
fn reader_has_left(error: &anyhow::Error) -> bool {
    let is_alone = error.chain().count() == 1;
    is_alone
        && error
            .downcast_ref()
            .is_some_and(|it: &std::io::Error| it.kind() == ErrorKind::BrokenPipe)
}

pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Queues(args) => queues::run(args),
        Command::Nodes(args) => nodes::run(args),
        Command::Apps(args) => apps::run(args),
        Command::Why(args) => why::run(args),
        Command::Try(args) => try_job::run(args),
        Command::Usage(args) => usage::run(args),
        Command::Hold(args) => control::hold(args),
        Command::Release(args) => control::release(args),
        Command::Priority(args) => control::set_priority(args),
        Command::Move(args) => control::move_to(args),
        Command::Kill(args) => control::kill(args),
        Command::Snapshot(args) => snapshot::run(args),
        Command::Events(args) => events::run(args),
        Command::Shims(args) => shims::run(args),
        Command::Rollout(args) => rollout::run(args),
        Command::Completions { shell } => completions(shell),
        Command::Config(command) => config::run(command),
        Command::Simulate(args) => simulate::run(args),
        Command::Federate(args) => federate::run(args),
        Command::Route(args) => route::route(args),
        Command::Members(args) => route::members(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if reader_has_left(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
