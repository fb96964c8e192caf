//! What the JSON routes share: the choice of a shim, errors, and work off the server's threads.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Query, RawPathParams};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::config::DEFAULT_PARTITION;
use crate::engine::{Engine, NotFound, Page, PageRequest};
use crate::resource::Name;
use crate::runtime::{Closed, LookupError, Pages, QueryError, Registry, Shim};

pub const JSON: [(header::HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/json")];

pub type Answer = Result<Response, Refusal>;

/// Sent in the form of YuniKorn's errors.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn bad_request(message: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, message.to_string())
    }

    pub fn not_found(what: &'static str, name: &str) -> Self {
        NotFound { what, name: name.into() }.into()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(status, text) = self;
        let body = json!({"status_code": status.as_u16(), "message": text, "description": text});
        (status, axum::Json(body)).into_response()
    }
}

impl From<NotFound> for Refusal {
    fn from(error: NotFound) -> Self {
        Self(StatusCode::NOT_FOUND, error.to_string())
    }
}

impl From<Closed> for Refusal {
    fn from(error: Closed) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

impl From<QueryError> for Refusal {
    fn from(error: QueryError) -> Self {
        match error {
            QueryError::Closed(error) => error.into(),
            QueryError::NotFound(error) => error.into(),
        }
    }
}

impl From<LookupError> for Refusal {
    fn from(error: LookupError) -> Self {
        match error {
            LookupError::Ambiguous(..) => Self::bad_request(format!("{error}, with ?shim=")),
            _ => Self(StatusCode::NOT_FOUND, error.to_string()),
        }
    }
}

/// Many readers at once wait for each other, and leave the other cores to the engines.
static THREADS_ASIDE: Semaphore = Semaphore::const_new(2);

/// Runs what may take long where it cannot delay the shims' streams.
pub async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Refusal> {
    let turn = THREADS_ASIDE.acquire().await;
    let outcome = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        work()
    })
    .await;
    outcome.map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

pub async fn reply(build: impl FnOnce() -> Value + Send + 'static) -> Answer {
    try_reply(|| Ok(build())).await
}

pub async fn try_reply(build: impl FnOnce() -> Result<Value, Refusal> + Send + 'static) -> Answer {
    Ok((JSON, aside(move || build().map(|body| body.to_string())).await??).into_response())
}

/// The query string, refused in the same form as all else.
pub struct Parameters<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        Query::try_from_uri(&parts.uri)
            .map(|Query(query)| Self(query))
            .map_err(Refusal::bad_request)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    pub shim: String,
    pub partition: String,
}

impl Choice {
    /// The shim that is named, or else all.
    pub fn shims(&self, registry: &Registry) -> Result<Vec<Arc<Shim>>, Refusal> {
        Ok(if self.shim.is_empty() { registry.all() } else { vec![registry.choose(&self.shim)?] })
    }
}

/// The shim of `?shim=`, and the partition of the path or of `?partition=`.
#[derive(Clone)]
pub struct Scope {
    pub shim: Arc<Shim>,
    pub partition: Name,
}

impl FromRequestParts<Arc<Registry>> for Scope {
    type Rejection = Refusal;

    async fn from_request_parts(
        parts: &mut Parts,
        registry: &Arc<Registry>,
    ) -> Result<Self, Refusal> {
        let Parameters::<Choice>(choice) = Parameters::from_request_parts(parts, &()).await?;
        let path =
            RawPathParams::from_request_parts(parts, &()).await.map_err(Refusal::bad_request)?;
        let in_path = path.iter().find_map(|(key, value)| (key == "partition").then_some(value));
        let partition = match in_path.unwrap_or(&choice.partition) {
            "" => DEFAULT_PARTITION,
            name => name,
        };
        Ok(Self { shim: registry.choose(&choice.shim)?, partition: partition.into() })
    }
}

impl Scope {
    pub fn pages<T: Send + 'static>(
        &self,
        read: impl Fn(&Engine, &str, PageRequest) -> Result<Page<T>, NotFound> + Send + Sync + 'static,
    ) -> Pages<T> {
        Pages::new(&self.shim, &self.partition, read)
    }

    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Engine, &str) -> Result<T, NotFound> + Send + 'static,
    ) -> Result<T, Refusal> {
        let partition = self.partition.clone();
        Ok(self.shim.query(move |engine, _| read(engine, &partition)).await??)
    }
}
