//! `allot federate`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::listen::{EtcdArgs, LogArgs, SecurityArgs};
use crate::federation::{self, FederationConfig, Members, Metrics, Service};
use crate::runtime::reload::{self, ConfigFile, Trigger};
use crate::store::{Backend, Embedded, InEtcd};
use crate::{grpc, http};

/// How long calls have to end after SIGTERM.
const FLUSH_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub struct FederateArgs {
    /// federation.yaml; reloaded when it changes and on SIGHUP
    #[arg(long, env = "ALLOT_CONFIG", value_name = "FILE")]
    config: PathBuf,
    /// Address for gRPC; port 0 picks a free one, and no host means every address
    #[arg(long, env = "ALLOT_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:9081")]
    listen: String,
    /// Address for the web page, /v1, /metrics and the probes
    #[arg(long, env = "ALLOT_HTTP", value_name = "HOST:PORT", default_value = "127.0.0.1:9080")]
    http: String,
    /// Where homes are kept without --etcd [default: allot-data]
    #[arg(long, env = "ALLOT_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    security: SecurityArgs,
    #[command(flatten)]
    etcd: EtcdArgs,
    #[command(flatten)]
    log: LogArgs,
}

pub fn run(args: FederateArgs) -> anyhow::Result<()> {
    args.log.start();
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let outcome = runtime.block_on(federate(args));
    runtime.shutdown_background();
    outcome
}

async fn federate(args: FederateArgs) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;

    let file = ConfigFile::new(&args.config)?;
    let config = FederationConfig::load(&args.config)?;
    let security = args.security.load()?;
    let grpc_listener = security.bind("--listen", &args.listen).await?;
    let http_listener = security.bind("--http", &args.http).await?;
    let (grpc_address, http_address) = (grpc_listener.address, http_listener.address);
    let store = match args.etcd.client()? {
        // Routers have no leader: each write is conditional on what it replaces.
        Some(etcd) => Backend::from(InEtcd::open(etcd, args.etcd.prefix(), None).await?),
        None => Backend::from(Embedded::in_directory(args.data_dir.as_deref(), "homes")?),
    };

    let recorder = http::install_recorder()?;
    security.follow()?;
    reload::register_metrics();
    let members = Members::start(config, store.clone()).await?;
    let (runtime, reloaded) = (Handle::current(), Arc::clone(&members));
    let reloads = file.follow_with(move |trigger| {
        let config = FederationConfig::load(&args.config)?;
        let checksum = config.checksum.clone();
        let is_new = runtime.block_on(reloaded.reconfigure(config))?;
        Ok((is_new || trigger == Trigger::Signal).then_some(checksum))
    })?;

    let shutdown = CancellationToken::new();
    let (_always_ready, ready) = watch::channel(true);
    let service = Service::new(Arc::clone(&members), store);
    let metrics = Arc::new(Metrics::new(recorder, members));
    let scrape = move || std::future::ready(metrics.scrape());
    let pages = http::monitoring(scrape, ready.clone(), shutdown.clone())
        .merge(service.http())
        .merge(http::page_of(&[http::View { name: "members", script: federation::MEMBERS_VIEW }]));
    let mut http = tokio::spawn(http_listener.serve_http(pages, federation::ROUTES));
    let methods = federation::METHODS;
    let port = grpc::Port { listener: grpc_listener, methods, ready, shutdown: shutdown.clone() };
    let mut grpc = tokio::spawn(port.serve(service.grpc()));
    tracing::info!(grpc = %grpc_address, http = %http_address, "listening");

    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hangup.recv() => drop(reloads.send(Trigger::Signal)),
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
