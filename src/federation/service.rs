//! `allot.v1.Federation`, over gRPC and as JSON over HTTP.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use http::{HeaderMap, StatusCode, header};
use serde::de::DeserializeOwned;
use serde_json::json;
use tonic::service::Routes;
use tonic::{Code, Request, Response, Status};

use super::homes::{Homes, Question, RouteError};
use super::members::DrainError;
use super::{Job, Members, metrics};
use crate::config::User;
use crate::proto::admin as pb;
use crate::proto::admin::federation_server::{Federation, FederationServer};
use crate::resource::Name;
use crate::security::{Access, Table};
use crate::serving::limits::{self, ENTRIES, TAG_VALUE_BYTES};
use crate::store::Backend;

const REQUEST_BYTES: usize = 1 << 20;
/// A status travels in a header, and clients refuse large ones.
const MESSAGE_BYTES: usize = 4000;

/// The script of the web page's one tab.
pub const MEMBERS_VIEW: &str = include_str!("members.js");

pub const METHODS: Table = &[
    ("allot.v1.Federation/Route", Access::Submit),
    ("allot.v1.Federation/Weights", Access::Read),
    ("allot.v1.Federation/Drain", Access::Change),
];

pub const ROUTES: Table = &[
    ("GET /healthz", Access::Open),
    ("GET /readyz", Access::Open),
    ("GET /", Access::Open),
    ("GET /assets/*", Access::Open),
    ("GET /*", Access::Read),
    ("POST /v1/route", Access::Submit),
    ("POST /v1/drain", Access::Change),
];

#[derive(Clone)]
pub struct Service {
    members: Arc<Members>,
    homes: Homes,
}

impl Service {
    pub fn new(members: Arc<Members>, store: Backend) -> Self {
        Self { homes: Homes::start(store, Arc::clone(&members)), members }
    }

    pub fn grpc(&self) -> Routes {
        Routes::new(FederationServer::new(self.clone()).max_decoding_message_size(REQUEST_BYTES))
    }

    pub fn http(&self) -> axum::Router {
        let weights = async |State(service): State<Self>| Json(service.members.report());
        let page = async |State(service): State<Self>| {
            let (router, now) = service.members.router();
            let (report, troubles) = (router.report(now), router.troubles(now));
            Json(json!({"now": now.0 / 1_000_000, "report": report, "troubles": troubles}))
        };
        let route = async |State(service): State<Self>, headers: HeaderMap, body: Bytes| {
            service.answer_route(read(&headers, &body)?).await.map(Json).map_err(Refusal)
        };
        let drain = async |State(service): State<Self>, headers: HeaderMap, body: Bytes| {
            service.answer_drain(read(&headers, &body)?).await.map(Json).map_err(Refusal)
        };
        axum::Router::new()
            .route("/ui/members", get(page))
            .route("/v1/weights", get(weights))
            .route("/v1/route", post(route))
            .route("/v1/drain", post(drain))
            .layer(DefaultBodyLimit::max(REQUEST_BYTES))
            .with_state(self.clone())
    }

    async fn answer_route(&self, request: pb::RouteRequest) -> Result<pb::RouteResponse, Status> {
        let answer = self.homes.route(question(request)?).await;
        metrics::count_route(&answer);
        answer.map_err(|error| {
            let code = match &error {
                RouteError::NoMember(none) if !none.is_temporary => Code::FailedPrecondition,
                RouteError::NoMember(_) | RouteError::Stopped => Code::Unavailable,
                RouteError::Store(error) => return error.clone().into(),
                RouteError::Unreadable => Code::DataLoss,
                RouteError::Contended => Code::Aborted,
            };
            Status::new(code, error.to_string())
        })
    }

    async fn answer_drain(&self, request: pb::DrainRequest) -> Result<pb::DrainResponse, Status> {
        let name = limits::name("member", &request.member)?;
        let member = self.members.drain(&name, request.undo).await.map_err(|error| {
            let code = match &error {
                DrainError::Unknown(_) => Code::NotFound,
                DrainError::ByFile(_) => Code::FailedPrecondition,
                DrainError::Store(error) => return error.clone().into(),
            };
            Status::new(code, error.to_string())
        })?;
        tracing::info!(member = %name, drained = !request.undo, "an operator changed a member");
        Ok(pb::DrainResponse { member: Some(member) })
    }
}

#[tonic::async_trait]
impl Federation for Service {
    async fn route(
        &self,
        request: Request<pb::RouteRequest>,
    ) -> Result<Response<pb::RouteResponse>, Status> {
        self.answer_route(request.into_inner()).await.map(Response::new).map_err(clipped)
    }

    async fn weights(
        &self,
        _: Request<pb::WeightsRequest>,
    ) -> Result<Response<pb::WeightsResponse>, Status> {
        Ok(Response::new(self.members.report()))
    }

    async fn drain(
        &self,
        request: Request<pb::DrainRequest>,
    ) -> Result<Response<pb::DrainResponse>, Status> {
        self.answer_drain(request.into_inner()).await.map(Response::new).map_err(clipped)
    }
}

fn question(request: pb::RouteRequest) -> Result<Question, Status> {
    let application = limits::name("application", &request.application)?;
    if application.trim().is_empty() {
        return Err(Status::invalid_argument("the application's id is empty"));
    }
    limits::at_most("minimum", request.minimum.len(), ENTRIES, "entries")?;
    for (resource, amount) in &request.minimum {
        if limits::name("a resource of minimum", resource)?.is_empty() || *amount < 0 {
            let cause = format!(
                "minimum needs a name and an amount of 0 or more: {resource:?} is {amount}"
            );
            return Err(Status::invalid_argument(cause));
        }
    }
    let queue = limits::name("queue", request.queue.trim())?;
    let mut tags = limits::map("tags", &request.tags, TAG_VALUE_BYTES)?;
    // A member's default rules place by this tag, which every Kubernetes job has.
    if !tags.keys().any(|tag| tag.eq_ignore_ascii_case("namespace")) {
        let namespace = if queue.is_empty() { Name::new_static("default") } else { queue.clone() };
        tags.insert(Name::new_static("namespace"), namespace);
    }
    let name = limits::name("user", &request.user)?;
    let groups = match &request.groups[..] {
        // As a member takes it.
        [] => vec![name.clone()],
        _ if name.is_empty() => return Err(Status::invalid_argument("groups need a user")),
        groups => limits::names("groups", groups)?,
    };
    let minimum = request.minimum.into_iter().filter(|(_, amount)| *amount > 0).collect();
    let job = Job { queue, user: User { name, groups }, tags, minimum, pods: request.pods };
    let pb::RouteRequest { application, rehome, explain, .. } = request;
    Ok(Question { application, job, rehome, explain })
}

fn clipped(status: Status) -> Status {
    let message = status.message();
    if message.len() <= MESSAGE_BYTES {
        return status;
    }
    let start = &message[..message.floor_char_boundary(MESSAGE_BYTES)];
    Status::new(status.code(), format!("{start}...\nPOST /v1/route gives all of the reasons"))
}

/// Another site's page can make a browser send a form here, but not JSON.
fn read<T: DeserializeOwned>(headers: &HeaderMap, body: &[u8]) -> Result<T, Refusal> {
    let content_type = headers.get(header::CONTENT_TYPE).map(|value| value.as_bytes());
    let is_json = content_type.is_some_and(|value| value.starts_with(b"application/json"));
    if headers.contains_key(header::ORIGIN) && !is_json {
        return Err(Refusal(Status::invalid_argument("a browser must send application/json")));
    }
    serde_json::from_slice(body)
        .map_err(|error| Refusal(Status::invalid_argument(format!("the request's JSON: {error}"))))
}

struct Refusal(Status);

impl IntoResponse for Refusal {
    fn into_response(self) -> axum::response::Response {
        let status = match self.0.code() {
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::FailedPrecondition | Code::Aborted => StatusCode::CONFLICT,
            Code::ResourceExhausted => StatusCode::INSUFFICIENT_STORAGE,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let body = json!({"code": self.0.code() as i32, "message": self.0.message()});
        (status, Json(body)).into_response()
    }
}
