//! A gRPC port: health, reflection and the layers around any set of services.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic_health::ServingStatus;

use super::allowance::{self, Allowances};
use super::methods::STANDARD;
use super::observe::{self, Observed};
use crate::proto;
use crate::runtime::Closed;
use crate::security::{Listener, Table};

const STREAM_WINDOW: u32 = 2 << 20;
const STREAMS_PER_CONNECTION: u32 = 1000;
const KEEP_ALIVE: Duration = Duration::from_secs(20);

pub struct Port {
    pub listener: Listener,
    /// The methods of `services`.
    pub methods: Table,
    /// While it is false, the services answer UNAVAILABLE and health says NOT_SERVING.
    pub ready: watch::Receiver<bool>,
    pub shutdown: CancellationToken,
}

impl Port {
    /// Serves until `shutdown` is cancelled and every call has ended. Call it
    /// once the metrics recorder is installed.
    pub fn serve(self, services: Routes) -> impl Future<Output = anyhow::Result<()>> {
        observe::register_metrics(self.methods);
        self.run(services)
    }

    async fn run(self, services: Routes) -> anyhow::Result<()> {
        let Self { listener, methods, mut ready, shutdown } = self;
        let (reporter, health) = tonic_health::server::health_reporter();
        let report = async |is_ready| {
            let status = if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing };
            for service in service_names(methods).into_iter().chain([""]) {
                reporter.set_service_status(service, status).await;
            }
        };
        let is_ready = *ready.borrow_and_update();
        report(is_ready).await;
        let all: Table = [methods, STANDARD].concat().leak();
        let reflection = || {
            let files = tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(
                    tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
                )
                .include_reflection_service(false);
            service_names(all).into_iter().fold(files, |files, name| files.with_service_name(name))
        };
        let services = (services.into_axum_router())
            .layer(from_fn_with_state(Allowances::default(), allowance::enforce))
            .layer(from_fn_with_state(ready.clone(), gate));
        let services = Routes::from(services)
            .add_service(health)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);
        Server::builder()
            // With room for every stream's window, stalled ones cannot use up the connection's.
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * STREAMS_PER_CONNECTION)
            .max_concurrent_streams(STREAMS_PER_CONNECTION)
            .http2_keepalive_interval(Some(KEEP_ALIVE))
            .http2_keepalive_timeout(Some(KEEP_ALIVE))
            // Outermost, so that it counts refusals too.
            .layer(tower::layer::layer_fn(|service| Observed { service, methods }))
            .add_routes(listener.guard(services, all))
            .serve_with_incoming_shutdown(listener.incoming(), async {
                while let Some(Ok(())) = shutdown.run_until_cancelled(ready.changed()).await {
                    let is_ready = *ready.borrow_and_update();
                    report(is_ready).await;
                }
                shutdown.cancelled().await;
                report(false).await;
            })
            .await?;
        Ok(())
    }
}

fn service_names(methods: Table) -> BTreeSet<&'static str> {
    methods.iter().filter_map(|(method, _)| method.split('/').next()).collect()
}

async fn gate(ready: State<watch::Receiver<bool>>, request: Request, next: Next) -> Response {
    let is_ready = *ready.borrow();
    if is_ready { next.run(request).await } else { Status::from(Closed::Standby).into_http() }
}
