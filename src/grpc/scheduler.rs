//! The `si.v1.Scheduler` service.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tonic::{Code, Request, Response, Status, Streaming};

use super::proto::si;
use super::status::status;
use super::stream::{self, Replies};
use super::wire::limits;
use crate::config::Config;
use crate::runtime::{Registration, Registry, reload};
use crate::security::Caller;

#[derive(Clone)]
pub struct Service {
    pub registry: Arc<Registry>,
    pub shutdown: CancellationToken,
}

/// `None` for a text with nothing in it.
pub async fn parse_config(text: String) -> Result<Option<Arc<Config>>, Status> {
    if text.trim().is_empty() {
        return Ok(None);
    }
    let parsed = tokio::task::spawn_blocking(move || Config::parse(&text)).await;
    let config = parsed
        .map_err(|error| status(Code::Internal, error))?
        .map_err(|error| status(Code::InvalidArgument, error))?;
    reload::log_warnings(&config);
    Ok(Some(Arc::new(config)))
}

#[tonic::async_trait]
impl si::scheduler_server::Scheduler for Service {
    type UpdateAllocationStream = Replies<si::AllocationResponse>;
    type UpdateApplicationStream = Replies<si::ApplicationResponse>;
    type UpdateNodeStream = Replies<si::NodeResponse>;

    async fn register_resource_manager(
        &self,
        request: Request<si::RegisterResourceManagerRequest>,
    ) -> Result<Response<si::RegisterResourceManagerResponse>, Status> {
        Caller::of(&request)?.shim(&request.get_ref().rm_id)?;
        let request = request.into_inner();
        if request.rm_id.is_empty() {
            return Err(Status::invalid_argument("rmID is empty"));
        }
        let id = limits::name("rmID", &request.rm_id)?;
        limits::name("version", &request.version)?;
        limits::map("buildInfo", &request.build_info, limits::NAME_BYTES)?;
        let config = parse_config(request.config).await.inspect_err(|refusal| {
            tracing::warn!(shim = ?id, "refused a registration: {}", refusal.message());
        })?;
        let shim = self.registry.register(Registration {
            id,
            version: request.version,
            build_info: request.build_info,
            config,
            recovering: request.recovering,
        })?;
        tracing::info!(shim = ?shim.id, epoch = shim.epoch, "registered");
        Ok(Response::new(si::RegisterResourceManagerResponse { epoch: shim.epoch }))
    }

    async fn update_allocation(
        &self,
        request: Request<Streaming<si::AllocationRequest>>,
    ) -> Result<Response<Self::UpdateAllocationStream>, Status> {
        stream::open(self.clone(), request)
    }

    async fn update_application(
        &self,
        request: Request<Streaming<si::ApplicationRequest>>,
    ) -> Result<Response<Self::UpdateApplicationStream>, Status> {
        stream::open(self.clone(), request)
    }

    async fn update_node(
        &self,
        request: Request<Streaming<si::NodeRequest>>,
    ) -> Result<Response<Self::UpdateNodeStream>, Status> {
        stream::open(self.clone(), request)
    }
}
