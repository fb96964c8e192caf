//! The API server: watches, writes and the lease.

mod claims;
mod lease;
mod watch;
mod writer;
mod writes;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use http::Method;
use http::header::CONTENT_TYPE;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;

pub use self::lease::Lease;
pub use self::watch::{News, watch_all};
pub use self::writer::Writer;
use crate::objects::{Meta, Object};

/// Longer than the server's own minute, after which it has given up too.
const CALL_TIME: Duration = Duration::from_secs(70);

#[derive(Clone)]
pub struct Api {
    client: Client,
    /// Until when we lead. A process that was paused must not write when it wakes.
    term: Option<tokio::sync::watch::Receiver<Instant>>,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Failure {
    /// The status, if the server answered.
    code: Option<u16>,
    message: String,
}

impl Failure {
    fn unanswered(message: impl Into<String>) -> Self {
        Self { code: None, message: message.into() }
    }

    /// Whether the call may yet have taken effect.
    fn is_uncertain(&self) -> bool {
        matches!(self.code, None | Some(502..=504))
    }

    fn is_passing(&self) -> bool {
        self.is_uncertain() || self.code == Some(429)
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self { code: Some(status.code), message: status.message },
            // These quote what a credential plugin printed.
            kube::Error::Auth(_) => Self::unanswered(NO_CREDENTIALS),
            kube::Error::Service(it) if it.is::<kube::client::AuthError>() => {
                Self::unanswered(NO_CREDENTIALS)
            }
            other => Self::unanswered(format!("{other}: {}", root_cause(&other))),
        }
    }
}

const NO_CREDENTIALS: &str = "cannot get credentials from the token file or plugin";

fn root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a dyn std::error::Error {
    error.source().map_or(error, root_cause)
}

impl Api {
    pub async fn connect(
        kubeconfig: Option<&Path>,
        namespace: Option<&str>,
    ) -> anyhow::Result<Self> {
        let mut config = credentials(kubeconfig).await?;
        // Each write has its own rule for when to try again.
        config.default_retry = false;
        if let Some(namespace) = namespace {
            config.default_namespace = namespace.to_owned();
        }
        let client = Client::try_from(config).map_err(Failure::from);
        Ok(Self { client: client.context("cannot use the Kubernetes credentials")?, term: None })
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Failure> {
        parse(&self.call(Method::GET, path, "application/json", Vec::new()).await?)
    }

    async fn post(&self, path: &str, body: &Value) -> Result<String, Failure> {
        self.send(Method::POST, path, body).await
    }

    /// A strategic merge, which leaves the other conditions of a pod alone.
    async fn patch(&self, path: &str, body: &Value) -> Result<String, Failure> {
        let kind = "application/strategic-merge-patch+json";
        self.call(Method::PATCH, path, kind, body.to_string().into()).await
    }

    /// Custom resources take no strategic merge.
    async fn merge(&self, path: &str, body: &Value) -> Result<String, Failure> {
        self.call(Method::PATCH, path, "application/merge-patch+json", body.to_string().into())
            .await
    }

    async fn send(&self, method: Method, path: &str, body: &Value) -> Result<String, Failure> {
        self.call(method, path, "application/json", body.to_string().into()).await
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        kind: &'static str,
        body: Vec<u8>,
    ) -> Result<String, Failure> {
        if self.term.as_ref().is_some_and(|end| *end.borrow() <= Instant::now()) {
            return Err(Failure::unanswered("the lease has run out"));
        }
        let request = http::Request::builder().method(method).uri(path).header(CONTENT_TYPE, kind);
        let request = request.body(body).map_err(kube::Error::HttpError)?;
        let answer = match tokio::time::timeout(CALL_TIME, self.client.request_text(request)).await
        {
            Ok(answer) => answer.map_err(Failure::from),
            Err(_) => Err(Failure::unanswered("the API server did not answer")),
        };
        answer.inspect_err(count)
    }
}

fn count(failure: &Failure) {
    let code = failure.code.map_or("none".to_owned(), |code| code.to_string());
    metrics::counter!("allot_kubernetes_api_errors_total", "code" => code).increment(1);
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Failure> {
    serde_json::from_str(text).map_err(|it| Failure::unanswered(format!("unreadable answer: {it}")))
}

fn collection<T: Object>(namespace: &str) -> String {
    let root = match T::API {
        "v1" => "/api/v1".to_owned(),
        api => format!("/apis/{api}"),
    };
    match namespace {
        "" => format!("{root}/{}", T::PLURAL),
        _ => format!("{root}/namespaces/{namespace}/{}", T::PLURAL),
    }
}

fn path<T: Object>(object: &T) -> String {
    let Meta { namespace, name, .. } = object.meta();
    format!("{}/{name}", collection::<T>(namespace))
}

async fn credentials(kubeconfig: Option<&Path>) -> anyhow::Result<Config> {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let (source, file) = match kubeconfig {
        Some(path) => (PathBuf::from(path), Kubeconfig::read_from(path)),
        None if is_set("KUBECONFIG") => ("$KUBECONFIG".into(), Kubeconfig::read()),
        None if is_set("KUBERNETES_SERVICE_HOST") => {
            return Config::incluster().context("cannot read the pod's service account");
        }
        None => ("~/.kube/config".into(), Kubeconfig::read()),
    };
    let config =
        async { Config::from_custom_kubeconfig(file?, &KubeConfigOptions::default()).await };
    config.await.map_err(|error| match error {
        // The parser's message quotes the lines around the fault, tokens included.
        KubeconfigError::Parse(_) => {
            anyhow!("{} is not a kubeconfig; `kubectl config view` says why", source.display())
        }
        other => anyhow!("cannot use {} (--kubeconfig): {other}", source.display()),
    })
}
