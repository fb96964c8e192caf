//! The command line, one file for each subcommand.

mod config;
pub mod connect;
mod demo;
mod listen;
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
}

pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Config(command) => config::run(command),
        Command::Simulate(args) => simulate::run(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
