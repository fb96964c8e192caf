//! gRPC services, and the conversion between wire and engine types.

mod accounts;
mod admin;
mod allowance;
mod controls;
pub(crate) mod foresight;
pub mod load;
mod methods;
mod observe;
mod port;
mod rollouts;
mod scheduler;
mod stream;
pub(crate) mod views;
pub mod wire;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

pub use methods::METHODS;
pub(crate) use port::Port;
use proto::admin::admin_server::AdminServer;
use proto::admin::rollouts_server::RolloutsServer;

pub use crate::proto;
use crate::records::Records;
use crate::rollout::Rollouts;
use crate::runtime::Registry;
use crate::security::Listener;
use crate::serving::limits::CALL_BYTES;

/// Serves until `shutdown` is cancelled and every call has ended.
pub fn serve(
    listener: Listener,
    registry: Arc<Registry>,
    (rollouts, records): (Rollouts, Records),
    shutdown: CancellationToken,
) -> impl Future<Output = anyhow::Result<()>> {
    let ready = registry.leading();
    let scheduler =
        scheduler::Service { registry: Arc::clone(&registry), shutdown: shutdown.clone() };
    let rollouts =
        rollouts::Service { registry: Arc::clone(&registry), rollouts, shutdown: shutdown.clone() };
    let admin = admin::Service { registry, records, shutdown: shutdown.clone() };
    let services = Routes::from(scheduler.routes())
        .add_service(AdminServer::new(admin).max_decoding_message_size(CALL_BYTES))
        .add_service(RolloutsServer::new(rollouts).max_decoding_message_size(CALL_BYTES));
    Port { listener, methods: METHODS, ready, shutdown }.serve(services)
}
