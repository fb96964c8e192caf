//! The Kubernetes shim of the Allot scheduler.
//!
//! `objects` are what it reads, `translate` puts them in the core's terms, and
//! `shim` decides. `api` and `link` do the I/O, and `driver` joins them all.

mod api;
mod args;

mod driver;
mod link;
mod monitor;
mod objects;
mod proto;
mod shim;
mod translate;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::Parser;
use futures::FutureExt;
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::api::{Api, Lease};
use self::args::{Args, LogFormat};
use self::driver::Driver;
use self::monitor::Monitor;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RELEASE_TIME: Duration = Duration::from_secs(2);

fn main() -> ExitCode {
    let args = Args::parse();
    start_log(args.log_format, args.log_level);
    // One thread outruns the API server, and wakes no other.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.context("cannot start the runtime").and_then(|it| it.block_on(run(args))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Libraries stay silent, since they log whole requests and answers.
fn start_log(format: LogFormat, level: LevelFilter) {
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(ours).init();
}

async fn run(args: Args) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("shutting down");
    };
    let stop = stop.boxed().shared();

    let dialer = link::Dialer::new(&args.core)?;
    let api = Api::connect(args.kubeconfig.as_deref(), args.namespace.as_deref()).await?;
    let mut monitor = Monitor::serve(&args.http).await?;
    if !args.leader_elect {
        return Driver::new(&args, api, dialer).run(&mut monitor, stop).await;
    }

    let mut lease = Lease::new(api, &args.scheduler_name, args.lease_duration);
    loop {
        let api = tokio::select! {
            api = lease.acquire() => api,
            () = stop.clone() => return Ok(()),
        };
        let driver = Driver::new(&args, api, dialer.clone());
        tokio::select! {
            biased;
            () = lease.keep() => {}
            ended = driver.run(&mut monitor, stop.clone()) => {
                tokio::time::timeout(RELEASE_TIME, lease.release()).await.ok();
                return ended;
            }
        }
        monitor.set(monitor::Role::Standby);
        tracing::warn!("lost the lease, and stands by");
    }
}
