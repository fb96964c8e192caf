//! The HTTP port: the web page, YuniKorn's REST routes, metrics and probes.

mod history;
mod page;
mod request;
mod rest;
mod scrape;
mod scrape_queues;
mod yunikorn;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, Uri, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::routing::get;
use axum::{Extension, Router};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use page::{View, counting_order, router as page_of};
pub use scrape::{Metrics, install_recorder};

use history::History;
use request::{Answer, Refusal};

use crate::rollout::Rollouts;
use crate::security::{Access, Table};
use crate::serving::exposition;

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
    rollouts: Rollouts,
    leading: watch::Receiver<bool>,
    shutdown: CancellationToken,
) -> Router {
    let history = Arc::new(History::default());
    let sampling = Arc::clone(&history).follow(Arc::clone(&metrics.registry));
    tokio::spawn(shutdown.clone().run_until_cancelled_owned(sampling));
    let data = (rest::router().merge(page::data_routes(rollouts)))
        .layer(Extension(history))
        .layer(from_fn_with_state(leading.clone(), while_leading))
        .with_state(Arc::clone(&metrics.registry));
    let scrape = move || {
        let metrics = Arc::clone(&metrics);
        async move { metrics.scrape().await }
    };
    let unknown = async |uri: Uri| Refusal::not_found("route", uri.path());
    monitoring(scrape, leading, shutdown)
        .route("/ws/v1/metrics", get(async || axum::response::Redirect::permanent("../../metrics")))
        .merge(page::router(page::SCHEDULER_VIEWS))
        .merge(data)
        .fallback(unknown)
}

/// A standby knows of no shim, and must not pass for an empty, healthy cluster.
async fn while_leading(
    State(leading): State<watch::Receiver<bool>>,
    request: Request,
    next: Next,
) -> Answer {
    if !*leading.borrow() {
        let message = "this server is a standby; ask the leader";
        return Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, message.into()));
    }
    let mut response = next.run(request).await;
    // Users' text is in these answers, so no browser may take one for a page.
    response
        .headers_mut()
        .insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    Ok(response)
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
