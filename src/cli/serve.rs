//! `allot serve`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::builder::BoolishValueParser;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::listen::{EtcdArgs, LogArgs, SecurityArgs};
use super::storage::{Keepers, StorageArgs};
use super::{demo, failover};
use crate::config::Config;
use crate::etcd::Election;
use crate::records::Records;
use crate::resource::{MEMORY, parse_quantity};
use crate::rollout::Rollouts;
use crate::runtime::MemoryBudget;
use crate::runtime::Registry;
use crate::runtime::reload::{self, ConfigFile, Trigger};
use crate::{grpc, http};

/// How long shims have to read what is left for them after SIGTERM.
const FLUSH_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub struct ServeArgs {
    /// Address for gRPC; port 0 picks a free one, and no host means every address
    #[arg(long, env = "ALLOT_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:9081")]
    listen: String,
    /// Address for the web page, /ws/v1, /metrics and the probes
    #[arg(long, env = "ALLOT_HTTP", value_name = "HOST:PORT", default_value = "127.0.0.1:9080")]
    http: String,
    /// queues.yaml for shims that bring none; reloaded when it changes and on SIGHUP
    #[arg(long, env = "ALLOT_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Also run a simulated cluster, and print what is scheduled on it
    #[arg(long, env = "ALLOT_DEMO", value_parser = BoolishValueParser::new())]
    #[arg(conflicts_with_all = ["tls_cert", "identities", "etcd"])]
    demo: bool,
    /// Also give YuniKorn's queue and scheduler metrics, for its dashboards
    #[arg(long, env = "ALLOT_YUNIKORN_METRICS", value_parser = BoolishValueParser::new())]
    yunikorn_metrics: bool,
    /// Near this much memory, new work is refused [default: the cgroup's limit, or the machine's memory]
    #[arg(long, env = "ALLOT_MEMORY_LIMIT", value_name = "SIZE", value_parser = memory_size)]
    memory_limit: Option<u64>,
    #[command(flatten)]
    storage: StorageArgs,
    #[command(flatten)]
    security: SecurityArgs,
    #[command(flatten)]
    etcd: EtcdArgs,
    /// How long a leader may be silent before a standby takes over
    #[arg(
        long,
        env = "ALLOT_ETCD_LEASE",
        value_name = "SECONDS",
        default_value = "5",
        value_parser = lease_time,
        help_heading = "etcd"
    )]
    etcd_lease: Duration,
    #[command(flatten)]
    log: LogArgs,
}

fn lease_time(text: &str) -> Result<Duration, &'static str> {
    (text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text)).ok())
        .filter(|time| time.subsec_nanos() == 0 && (2..=3600).contains(&time.as_secs()))
        .ok_or("it must be whole seconds, from 2 to 3600")
}

fn memory_size(text: &str) -> Result<u64, &'static str> {
    let bytes = parse_quantity(MEMORY, text).ok().and_then(|it| u64::try_from(it).ok());
    bytes.filter(|it| *it >= 64 << 20).ok_or("it must be a size of 64Mi or more, such as 4Gi")
}

pub fn run(args: ServeArgs) -> anyhow::Result<()> {
    args.log.start();
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let outcome = runtime.block_on(serve(args));
    runtime.shutdown_background();
    outcome
}

async fn serve(args: ServeArgs) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;

    let file = args.config.as_deref().map(ConfigFile::new).transpose()?;
    let config = args.config.as_deref().map(Config::load).transpose()?;
    let security = args.security.load()?;
    let etcd = args.etcd.client()?;
    let grpc_listener = security.bind("--listen", &args.listen).await?;
    let http_listener = security.bind("--http", &args.http).await?;
    let (grpc_address, http_address) = (grpc_listener.address, http_listener.address);

    config.iter().for_each(reload::log_warnings);
    let registry = Arc::new(Registry::new(config, MemoryBudget::new(args.memory_limit))?);
    let metrics = Arc::new(http::Metrics::install(Arc::clone(&registry), args.yunikorn_metrics)?);
    failover::register_metrics(etcd.is_some());
    security.follow()?;
    reload::register_metrics();
    let reloads = file.map(|file| file.follow(Arc::clone(&registry))).transpose()?;

    let shutdown = CancellationToken::new();
    let (rollouts, records) = (Rollouts::default(), Records::default());
    let keepers = Keepers {
        registry: Arc::clone(&registry),
        rollouts: rollouts.clone(),
        records: records.clone(),
    };
    if etcd.is_none() {
        args.storage.begin_embedded(&keepers).await?;
    }
    let mut election = JoinSet::new();
    let term = watch::Sender::new(None);
    if let Some(etcd) = etcd {
        registry.stand_by();
        let (prefix, lease) = (args.etcd.prefix().to_owned(), args.etcd_lease);
        let host = std::env::var("HOSTNAME").map(|host| format!(" on {host}")).unwrap_or_default();
        let candidacy =
            Election { etcd, prefix, lease, candidate: format!("{grpc_address}{host}") };
        let prepare = args.storage.each_term(&candidacy, &keepers);
        election.spawn(failover::follow(candidacy, Arc::clone(&registry), term.clone(), prepare));
    }
    let router = http::router(metrics, rollouts.clone(), registry.leading(), shutdown.clone());
    let mut http = tokio::spawn(http_listener.serve_http(router, http::ROUTES));
    let mut grpc = tokio::spawn(grpc::serve(
        grpc_listener,
        Arc::clone(&registry),
        (rollouts, records.clone()),
        shutdown.clone(),
    ));
    tracing::info!(grpc = %grpc_address, http = %http_address, "listening");
    if args.demo {
        tokio::spawn(demo::run(grpc_address, http_address, shutdown.clone()));
    }

    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hangup.recv() => match &reloads {
                Some(reloads) => drop(reloads.send(Trigger::Signal)),
                None => tracing::warn!("SIGHUP: there is no --config file to reload"),
            },
            Some(failure) = election.join_next() => return Err(failure?),
            ended = &mut grpc => return ended?.context("the gRPC server stopped"),
            ended = &mut http => return ended?.context("the HTTP server stopped"),
        }
    }
    tracing::info!("shutting down");
    shutdown.cancel();
    if tokio::time::timeout(FLUSH_TIME, grpc).await.is_err() {
        tracing::warn!("closed the connections that were still open after {FLUSH_TIME:?}");
    }
    if let Ok(keeper) = records.keeper()
        && let Ok(Err(error)) = tokio::time::timeout(FLUSH_TIME, keeper.save_all()).await
    {
        tracing::warn!("the latest usage was not stored: {error}");
    }
    election.abort_all();
    if let Some(term) = term.send_replace(None) {
        term.resign().await;
    }
    Ok(())
}
