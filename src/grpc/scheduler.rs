//! The `si.v1.Scheduler` service. It is routed by hand, since the generated
//! server would decode a stream's requests whole.

use std::sync::Arc;

use axum::Router;
use axum::routing::{MethodRouter, post};
use prost::bytes::{Buf, BufMut, Bytes};
use tokio_util::sync::CancellationToken;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::server::Grpc;
use tonic::{Code, Request, Response, Status};
use tonic_prost::ProstCodec;
use tower::service_fn;

use super::stream;
use super::wire::Update;
use crate::config::Config;
use crate::proto::{si, undecoded};
use crate::runtime::{Registration, Registry, reload};
use crate::security::Caller;
use crate::serving::limits::{self, CALL_BYTES, REQUEST_BYTES};
use crate::serving::status::status;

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

impl Service {
    pub fn routes(self) -> Router {
        let nodes = self.updates::<si::NodeRequest>();
        let applications = self.updates::<si::ApplicationRequest>();
        let allocations = self.updates::<undecoded::AllocationRequest>();
        let register = post(async move |call: axum::extract::Request| {
            let handler = service_fn(move |request| self.clone().register(request));
            let mut grpc = Grpc::new(ProstCodec::new()).max_decoding_message_size(CALL_BYTES);
            grpc.unary(handler, call).await
        });
        Router::new()
            .route("/si.v1.Scheduler/RegisterResourceManager", register)
            .route("/si.v1.Scheduler/UpdateNode", nodes)
            .route("/si.v1.Scheduler/UpdateApplication", applications)
            .route("/si.v1.Scheduler/UpdateAllocation", allocations)
    }

    fn updates<U: Update>(&self) -> MethodRouter {
        let service = self.clone();
        post(async move |call: axum::extract::Request| {
            let open = move |request| std::future::ready(stream::open::<U>(&service, request));
            let mut grpc = Grpc::new(Raw).max_decoding_message_size(REQUEST_BYTES);
            grpc.streaming(service_fn(open), call).await
        })
    }

    async fn register(
        self,
        request: Request<si::RegisterResourceManagerRequest>,
    ) -> Result<Response<si::RegisterResourceManagerResponse>, Status> {
        let caller = Caller::of(&request)?;
        let request = request.into_inner();
        caller.shim(&request.rm_id)?;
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
        // Waits for the engine to be built, so that a flood of registrations cannot pile them up.
        shim.query(|_, _| ()).await?;
        tracing::info!(shim = ?shim.id, epoch = shim.epoch, by = ?caller.name, "registered");
        Ok(Response::new(si::RegisterResourceManagerResponse { epoch: shim.epoch }))
    }
}

/// Leaves requests and responses as bytes.
struct Raw;

impl Codec for Raw {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }
}
