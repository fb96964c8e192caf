//! The HTTP port: metrics and probes.

pub(crate) mod exposition;
mod scrape;

use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use scrape::{Metrics, install_recorder};

use crate::security::{Access, Table};

/// Who may call what. No other route is served.
pub const ROUTES: Table = &[
    ("GET /healthz", Access::Open),
    ("GET /readyz", Access::Open),
    // The web page's own files. Its data needs a reader.
    ("GET /", Access::Open),
    ("GET /assets/*", Access::Open),
    ("GET /*", Access::Read),
    ("POST /ws/v1/validate-conf", Access::Read),
];

/// The server is ready while it leads, until `shutdown` is cancelled.
pub fn router(
    metrics: Arc<Metrics>,
    leading: watch::Receiver<bool>,
    shutdown: CancellationToken,
) -> Router {
    let scrape = move || {
        let metrics = Arc::clone(&metrics);
        async move { metrics.scrape().await }
    };
    monitoring(scrape, leading, shutdown)
}

/// `/metrics` and the probes, which a router of a federation has too.
pub fn monitoring<Scrape: Future<Output = anyhow::Result<String>> + Send>(
    scrape: impl Fn() -> Scrape + Clone + Send + Sync + 'static,
    leading: watch::Receiver<bool>,
    shutdown: CancellationToken,
) -> Router {
    let scrape = async move || match scrape().await {
        Ok(text) => Ok(([(header::CONTENT_TYPE, exposition::CONTENT_TYPE)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    };
    let ready = async move || {
        if shutdown.is_cancelled() {
            (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n")
        } else if !*leading.borrow() {
            (StatusCode::SERVICE_UNAVAILABLE, "standing by\n")
        } else {
            (StatusCode::OK, "ok\n")
        }
    };
    Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
}
