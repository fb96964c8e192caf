//! The flags with which every client finds a server and proves who it is.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{anyhow, bail};
use tonic::{Code, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::security::{Connection, Credentials};

const ANSWER_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, clap::Args)]
pub struct ConnectArgs {
    /// The server's gRPC address; of several, with commas between, the leader is used
    #[arg(
        long,
        global = true,
        env = "ALLOT_SERVER",
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:9081",
        value_delimiter = ',',
        help_heading = "Connection"
    )]
    pub server: Vec<String>,
    #[command(flatten)]
    pub credentials: CredentialArgs,
}

#[derive(Clone, Debug, clap::Args)]
pub struct CredentialArgs {
    /// Use TLS, and trust the authorities in this PEM file
    #[arg(long, global = true, env = "ALLOT_CA", value_name = "FILE", help_heading = "Connection")]
    ca: Option<PathBuf>,
    /// A client certificate, in PEM form
    #[arg(
        long,
        global = true,
        env = "ALLOT_CERT",
        value_name = "FILE",
        help_heading = "Connection"
    )]
    cert: Option<PathBuf>,
    /// The client certificate's private key
    #[arg(
        long,
        global = true,
        env = "ALLOT_KEY",
        value_name = "FILE",
        help_heading = "Connection"
    )]
    key: Option<PathBuf>,
    /// A file that holds a bearer token
    #[arg(
        long,
        global = true,
        env = "ALLOT_TOKEN_FILE",
        value_name = "FILE",
        help_heading = "Connection"
    )]
    token_file: Option<PathBuf>,
    /// The name in the server's certificate, if it is not the address's host
    #[arg(
        long,
        global = true,
        env = "ALLOT_SERVER_NAME",
        value_name = "NAME",
        help_heading = "Connection"
    )]
    server_name: Option<String>,
}

impl CredentialArgs {
    pub fn credentials(&self) -> Credentials {
        let Self { ca, cert, key, token_file, server_name } = self.clone();
        Credentials { ca, cert, key, token_file, server_name }
    }
}

impl ConnectArgs {
    pub async fn connect(&self) -> anyhow::Result<Connection> {
        connect(&self.server, &self.credentials.credentials()).await
    }
}

/// Connects to the first of `addresses` that is ready, or says in one line why none is.
pub async fn connect(
    addresses: &[String],
    credentials: &Credentials,
) -> anyhow::Result<Connection> {
    let mut problems = Vec::new();
    for address in addresses {
        let connection = credentials.connect_lazily(address)?;
        let mut health = HealthClient::new(connection.clone());
        let check = health.check(HealthCheckRequest::default());
        problems.push(match tokio::time::timeout(ANSWER_TIME, check).await {
            Ok(Ok(answer)) if answer.get_ref().status() == ServingStatus::Serving => {
                return Ok(connection);
            }
            Ok(Ok(_)) => format!("{address} is a standby or is stopping; name the leader too"),
            Ok(Err(status)) => unreachable(address, &status),
            Err(_) => format!("{address} gave no answer in {ANSWER_TIME:?}"),
        });
    }
    bail!(problems.join("; "))
}

fn unreachable(address: &str, status: &Status) -> String {
    let causes = || std::iter::successors(status.source(), |&cause| cause.source());
    let cause = causes().last().map_or(status.message().into(), ToString::to_string);
    let io = causes().find_map(|cause| cause.downcast_ref::<std::io::Error>());
    let tls = io.and_then(|io| io.get_ref()?.downcast_ref::<rustls::Error>());
    let hint = match tls {
        Some(rustls::Error::InvalidCertificate(_)) => "check --ca and --server-name",
        Some(rustls::Error::InvalidMessage(_)) => "it does not seem to use TLS",
        _ if tls.is_some() || cause.contains("received fatal alert") => "check --cert",
        _ if causes().any(|cause| cause.is::<tonic::ConnectError>()) => {
            return format!(
                "no server answers at {address} ({cause}); \
                 start one with `allot serve`, or name it with --server"
            );
        }
        _ => "is that the gRPC port? If it uses TLS, check --ca and --cert",
    };
    format!("cannot talk to {address} ({cause}); {hint}")
}

/// A failed call as one line for the user: `call.await.map_err(explain)?`.
pub fn explain(status: Status) -> anyhow::Error {
    let message = status.message();
    match status.code() {
        Code::Unauthenticated => anyhow!("{message}; see --token-file, or --cert and --key"),
        Code::Unimplemented => anyhow!("the server does not have this call; check --server"),
        _ if status.source().is_some() => anyhow!("the connection to the server broke: {message}"),
        _ => anyhow!("{message}"),
    }
}
