//! The flags that every server has: for its log, its TLS and its etcd.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use clap::builder::BoolishValueParser;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::etcd::Etcd;
use crate::security::{Credentials, Security, Settings};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Log")]
pub struct LogArgs {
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

impl LogArgs {
    pub fn start(&self) {
        // Libraries stay at `warn`: below it they print headers, and so tokens.
        let level = self.log_level;
        let ours =
            Targets::new().with_target("allot", level).with_default(level.min(LevelFilter::WARN));
        let lines =
            tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
        let lines = match self.log_format {
            LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(ours).init();
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Security")]
pub struct SecurityArgs {
    /// Use TLS on both ports, with this PEM certificate chain; reloaded when it changes
    #[arg(long, env = "ALLOT_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, env = "ALLOT_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Accept client certificates from the authorities in this PEM file
    #[arg(
        long,
        env = "ALLOT_TLS_CLIENT_CA",
        value_name = "FILE",
        requires_all = ["tls_cert", "identities"]
    )]
    tls_client_ca: Option<PathBuf>,
    /// Who may call, and in which role; without it, every caller is an admin
    #[arg(long, env = "ALLOT_IDENTITIES", value_name = "FILE")]
    identities: Option<PathBuf>,
    /// Listen beyond loopback, and answer for any host name, even without identities or TLS
    #[arg(long, env = "ALLOT_INSECURE", value_parser = BoolishValueParser::new())]
    insecure: bool,
}

impl SecurityArgs {
    pub fn load(&self) -> anyhow::Result<Arc<Security>> {
        Security::load(Settings {
            tls: self.tls_cert.clone().zip(self.tls_key.clone()),
            client_ca: self.tls_client_ca.clone(),
            identities: self.identities.clone(),
            insecure: self.insecure,
        })
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "etcd")]
pub struct EtcdArgs {
    /// etcd's endpoints, with commas between, for servers that work as one
    #[arg(long, env = "ALLOT_ETCD", value_name = "ENDPOINTS", value_delimiter = ',')]
    etcd: Vec<String>,
    /// The start of every key; servers with the same prefix work as one
    #[arg(long, env = "ALLOT_ETCD_PREFIX", value_name = "PREFIX", default_value = "/allot")]
    etcd_prefix: String,
    /// Use TLS with etcd, and trust the authorities in this PEM file
    #[arg(long, env = "ALLOT_ETCD_CA", value_name = "FILE", requires = "etcd")]
    etcd_ca: Option<PathBuf>,
    /// A client certificate for etcd
    #[arg(long, env = "ALLOT_ETCD_CERT", value_name = "FILE", requires_all = ["etcd", "etcd_key"])]
    etcd_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, env = "ALLOT_ETCD_KEY", value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
}

impl EtcdArgs {
    /// `None` without `--etcd`. Call it inside a tokio runtime.
    pub fn client(&self) -> anyhow::Result<Option<Etcd>> {
        let credentials = Credentials {
            ca: self.etcd_ca.clone(),
            cert: self.etcd_cert.clone(),
            key: self.etcd_key.clone(),
            ..Credentials::default()
        };
        let client = || Etcd::new(&self.etcd, &credentials).context("--etcd");
        (!self.etcd.is_empty()).then(client).transpose()
    }

    /// With no slash at its end.
    pub fn prefix(&self) -> &str {
        self.etcd_prefix.trim_end_matches('/')
    }
}
