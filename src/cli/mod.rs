//! The command line, one file for each subcommand.

mod config;
pub mod connect;
mod demo;
mod federate;
mod listen;
mod route;
mod serve;
mod simulate;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    /// Work with queues.yaml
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
}

pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Config(command) => config::run(command),
        Command::Simulate(args) => simulate::run(args),
        Command::Federate(args) => federate::run(args),
        Command::Route(args) => route::route(args),
        Command::Members(args) => route::members(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
