//! `allot serve`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::builder::BoolishValueParser;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::demo;
use crate::config::Config;
use crate::runtime::Registry;
use crate::runtime::reload::{self, ConfigFile, Trigger};
use crate::{grpc, http};

/// How long shims have to read what is left for them after SIGTERM.
const FLUSH_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub struct ServeArgs {
    /// Address for gRPC; port 0 picks a free one
    #[arg(long, env = "ALLOT_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:9081")]
    listen: String,
    /// Address for /metrics, /healthz and /readyz
    #[arg(long, env = "ALLOT_HTTP", value_name = "HOST:PORT", default_value = "127.0.0.1:9080")]
    http: String,
    /// queues.yaml for shims that bring none; reloaded when it changes and on SIGHUP
    #[arg(long, env = "ALLOT_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Also run a simulated cluster, and print what is scheduled on it
    #[arg(long, env = "ALLOT_DEMO", value_parser = BoolishValueParser::new())]
    demo: bool,
    /// Form of the log, which goes to standard error
    #[arg(
        long,
        env = "ALLOT_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    log_format: LogFormat,
    /// One of off, error, warn, info, debug and trace
    #[arg(long, env = "ALLOT_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub fn run(args: ServeArgs) -> anyhow::Result<()> {
    start_log(args.log_format, args.log_level);
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let outcome = runtime.block_on(serve(args));
    runtime.shutdown_background();
    outcome
}

fn start_log(format: LogFormat, level: LevelFilter) {
    let ours =
        Targets::new().with_target("allot", level).with_default(level.min(LevelFilter::WARN));
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(ours).init();
}

async fn bind(flag: &str, address: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} ({flag})"))
}

async fn serve(args: ServeArgs) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;

    let file = args.config.as_deref().map(ConfigFile::new).transpose()?;
    let config = args.config.as_deref().map(Config::load).transpose()?;
    let grpc_listener = bind("--listen", &args.listen).await?;
    let http_listener = bind("--http", &args.http).await?;
    let (grpc_address, http_address) = (grpc_listener.local_addr()?, http_listener.local_addr()?);

    config.iter().for_each(reload::log_warnings);
    let registry = Arc::new(Registry::new(config)?);
    let metrics = Arc::new(http::Metrics::install(Arc::clone(&registry))?);
    grpc::register_metrics();
    reload::register_metrics();
    let reloads = file.map(|file| file.follow(Arc::clone(&registry))).transpose()?;

    let shutdown = CancellationToken::new();
    let router = http::router(metrics, shutdown.clone());
    let mut http = tokio::spawn(axum::serve(http_listener, router).into_future());
    let mut grpc = tokio::spawn(grpc::serve(grpc_listener, registry, shutdown.clone()));
    tracing::info!(grpc = %grpc_address, http = %http_address, "listening");
    if !grpc_address.ip().is_loopback() {
        tracing::warn!("anyone who can reach {grpc_address} can act as any shim, and as an admin");
    }
    if args.demo {
        tokio::spawn(demo::run(grpc_address, shutdown.clone()));
    }

    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hangup.recv() => match &reloads {
                Some(reloads) => drop(reloads.send(Trigger::Signal)),
                None => tracing::warn!("SIGHUP: there is no --config file to reload"),
            },
            ended = &mut grpc => return ended?.context("the gRPC server stopped"),
            ended = &mut http => return ended?.context("the HTTP server stopped"),
        }
    }
    tracing::info!("shutting down");
    shutdown.cancel();
    if tokio::time::timeout(FLUSH_TIME, grpc).await.is_err() {
        tracing::warn!("closed the connections that were still open after {FLUSH_TIME:?}");
    }
    Ok(())
}
