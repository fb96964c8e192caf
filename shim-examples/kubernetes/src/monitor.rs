//! `/metrics`, `/healthz` and `/readyz`.

use std::time::Duration;

use anyhow::Context;
use axum::extract::State;
use axum::routing::get;
use http::StatusCode;
use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot, watch};

use crate::shim::Census;

const BUCKETS: [f64; 9] = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0];
const UPKEEP_PERIOD: Duration = Duration::from_secs(30);
const CENSUS_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Standby,
    /// Leads, but waits for this.
    Waiting(&'static str),
    Scheduling,
}

pub struct Monitor {
    role: watch::Sender<Role>,
    /// Counting takes a pass over all pods, so it is done only for a scrape.
    pub scrapes: mpsc::Receiver<oneshot::Sender<Census>>,
}

#[derive(Clone)]
struct Routes {
    role: watch::Receiver<Role>,
    scrapes: mpsc::Sender<oneshot::Sender<Census>>,
    metrics: PrometheusHandle,
}

impl Monitor {
    pub async fn serve(address: &str) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address} (--http)"))?;
        let metrics = PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder()?;
        describe();
        let (role, scrapes) = (watch::channel(Role::Standby), mpsc::channel(4));
        let router = axum::Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(scrape))
            .with_state(Routes { role: role.1, scrapes: scrapes.0, metrics: metrics.clone() });
        tracing::info!(http = %listener.local_addr()?, "listening");
        tokio::spawn(axum::serve(listener, router).into_future());
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(UPKEEP_PERIOD).await;
                metrics.run_upkeep();
            }
        });
        Ok(Self { role: role.0, scrapes: scrapes.1 })
    }

    pub fn set(&self, role: Role) {
        if self.role.send_replace(role) != role && role == Role::Scheduling {
            tracing::info!("scheduling");
        }
    }
}

/// A standby is ready, or a Deployment could never replace the leader.
async fn ready(State(routes): State<Routes>) -> (StatusCode, String) {
    match *routes.role.borrow() {
        Role::Standby => (StatusCode::OK, "standing by\n".to_owned()),
        Role::Scheduling => (StatusCode::OK, "scheduling\n".to_owned()),
        Role::Waiting(what) => (StatusCode::SERVICE_UNAVAILABLE, format!("waiting for {what}\n")),
    }
}

async fn scrape(State(routes): State<Routes>) -> String {
    let role = *routes.role.borrow();
    gauge!("allot_kubernetes_leader").set(u8::from(role != Role::Standby));
    gauge!("allot_kubernetes_scheduling").set(u8::from(role == Role::Scheduling));
    let (reply, census) = oneshot::channel();
    if role == Role::Standby {
        publish(&Census::default());
    } else if routes.scrapes.try_send(reply).is_ok()
        && let Ok(Ok(census)) = tokio::time::timeout(CENSUS_TIME, census).await
    {
        publish(&census);
    }
    routes.metrics.render()
}

fn publish(census: &Census) {
    gauge!("allot_kubernetes_nodes").set(census.nodes as f64);
    gauge!("allot_kubernetes_applications").set(census.applications as f64);
    for (state, count) in [
        ("held", census.held),
        ("waiting", census.waiting),
        ("binding", census.binding),
        ("bound", census.bound),
        ("foreign", census.foreign),
    ] {
        gauge!("allot_kubernetes_pods", "state" => state).set(count as f64);
    }
}

fn describe() {
    describe_gauge!("allot_kubernetes_leader", "1 while this replica leads.");
    describe_gauge!("allot_kubernetes_scheduling", "1 while it may bind pods.");
    describe_gauge!("allot_kubernetes_nodes", "Nodes in the cluster.");
    describe_gauge!("allot_kubernetes_applications", "Applications that the shim keeps.");
    describe_gauge!("allot_kubernetes_pods", "Unfinished pods, by state.");
    describe_counter!("allot_kubernetes_binds_total", "Decisions of the core, by how they ended.");
    describe_histogram!("allot_kubernetes_bind_seconds", "How long a bind took.");
    describe_counter!("allot_kubernetes_evictions_total", "Evictions, by how they ended.");
    describe_counter!("allot_kubernetes_registrations_total", "Replays to the core.");
    describe_counter!("allot_kubernetes_lists_total", "Whole lists read, by resource.");
    describe_counter!("allot_kubernetes_api_errors_total", "Failed calls, by status code.");
    describe_counter!("allot_kubernetes_events_dropped_total", "Events past the backlog's limit.");
    // An alert on a rate misses the first failure of a series that did not exist before it.
    for result in ["bound", "failed", "outdated"] {
        counter!("allot_kubernetes_binds_total", "result" => result).increment(0);
    }
    counter!("allot_kubernetes_api_errors_total", "code" => "none").increment(0);
    counter!("allot_kubernetes_events_dropped_total").increment(0);
}
