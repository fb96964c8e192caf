//! gRPC services, and the conversion between wire and engine types.

mod admin;
mod observe;
pub mod proto;
mod scheduler;
mod status;
mod stream;
mod views;
pub mod wire;

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic_health::ServingStatus;

pub use observe::register_metrics;
use proto::admin::admin_server::{self, AdminServer};
use proto::si::scheduler_server::{self, SchedulerServer};
use wire::limits::REQUEST_BYTES;

use crate::runtime::Registry;

const STREAM_WINDOW: u32 = 2 << 20;
const STREAMS_PER_CONNECTION: u32 = 1000;
const KEEP_ALIVE: Duration = Duration::from_secs(20);

/// Serves until `shutdown` is cancelled and every call has ended.
pub async fn serve(
    listener: TcpListener,
    registry: Arc<Registry>,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let report = async |status| {
        for service in ["", scheduler_server::SERVICE_NAME, admin_server::SERVICE_NAME] {
            reporter.set_service_status(service, status).await;
        }
    };
    report(ServingStatus::Serving).await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let scheduler =
        scheduler::Service { registry: Arc::clone(&registry), shutdown: shutdown.clone() };
    let admin = admin::Service { registry, shutdown: shutdown.clone() };
    Server::builder()
        // With room for every stream's window, stalled ones cannot use up the connection's.
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(STREAM_WINDOW * STREAMS_PER_CONNECTION)
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .http2_keepalive_interval(Some(KEEP_ALIVE))
        .http2_keepalive_timeout(Some(KEEP_ALIVE))
        .layer(tower::layer::layer_fn(observe::Observed))
        .add_service(SchedulerServer::new(scheduler).max_decoding_message_size(REQUEST_BYTES))
        .add_service(AdminServer::new(admin).max_decoding_message_size(REQUEST_BYTES))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .serve_with_incoming_shutdown(
            TcpIncoming::from(listener).with_nodelay(Some(true)).with_keepalive(Some(KEEP_ALIVE)),
            async {
                shutdown.cancelled().await;
                report(ServingStatus::NotServing).await;
            },
        )
        .await?;
    Ok(())
}
