//! The tower layer that names each caller, and refuses what its role does not allow.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use http::{HeaderValue, Method, StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use metrics::{counter, describe_counter};
use tonic::service::Routes;
use tonic::{Code, Status};
use tower::Layer;

use super::address::names_loopback;
use super::identities::Proof;
use super::roles::look_up;
use super::{Access, Listener, Peer, Security, Table};

/// How long an HTTP connection may stay without a whole request header.
const HEADER_TIME: Duration = Duration::from_secs(30);
const REFUSALS: &str = "allot_refused_callers_total";
const UNKNOWN: &str = "unauthenticated";
const DENIED: &str = "permission_denied";

pub fn register_metrics() {
    describe_counter!(REFUSALS, "Calls refused on either port, for no identity or a wrong role.");
    for reason in [UNKNOWN, DENIED] {
        counter!(REFUSALS, "reason" => reason).increment(0);
    }
}

#[derive(Clone)]
struct Guard {
    security: Arc<Security>,
    table: Table,
}

impl Listener {
    /// For gRPC services that are served on [`Self::incoming`].
    pub fn guard(&self, routes: Routes, methods: Table) -> Routes {
        let guard = Guard { security: Arc::clone(&self.security), table: methods };
        routes.into_axum_router().layer(from_fn_with_state(guard, guard_grpc)).into()
    }

    /// Serves `router` behind the guard, for as long as it is polled.
    pub async fn serve_http(mut self, router: Router, routes: Table) -> std::io::Result<()> {
        self.protocols = &["http/1.1"];
        let guard = Guard { security: Arc::clone(&self.security), table: routes };
        let router = router.layer(from_fn_with_state(guard, guard_http));
        // `axum::serve` would keep a silent connection for ever.
        let mut http = hyper::server::conn::http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME);
        loop {
            let connection = self.next().await;
            let service = Extension(connection.peer.clone()).layer(router.clone());
            let service = TowerToHyperService::new(service);
            tokio::spawn(http.serve_connection(TokioIo::new(connection), service));
        }
    }
}

async fn guard_grpc(State(guard): State<Guard>, mut request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let method = path.strip_prefix('/').unwrap_or(path).to_owned();
    match guard.admit(&method, &mut request) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_http(),
    }
}

async fn guard_http(State(guard): State<Guard>, mut request: Request, next: Next) -> Response {
    let method = if request.method() == Method::HEAD { &Method::GET } else { request.method() };
    let route = format!("{method} {}", request.uri().path());
    let admitted = guard.check_host(&request).and_then(|()| guard.admit(&route, &mut request));
    let Err(refusal) = admitted else {
        return next.run(request).await;
    };
    let text = format!("{}\n", refusal.message());
    match refusal.code() {
        Code::Unauthenticated => {
            (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], text).into_response()
        }
        Code::PermissionDenied => (StatusCode::FORBIDDEN, text).into_response(),
        _ => (StatusCode::NOT_FOUND, text).into_response(),
    }
}

impl Guard {
    /// Any site can make its own name resolve to loopback, and a browser then lets its pages call
    /// this server. The browser still sends that name as the host.
    fn check_host(&self, request: &Request) -> Result<(), Status> {
        let mut hosts = request.headers().get_all(header::HOST).iter();
        if !self.security.relies_on_loopback() || hosts.all(|it| names_loopback(it.as_bytes())) {
            return Ok(());
        }
        counter!(REFUSALS, "reason" => DENIED).increment(1);
        Err(Status::permission_denied(
            "without identities, this server answers only for the host localhost or a loopback \
             address; use one of those, or start it with --identities or --insecure",
        ))
    }

    fn admit(&self, call: &str, request: &mut Request) -> Result<(), Status> {
        // Taken out, so that nothing further in can log it.
        let authorization = request.headers_mut().remove(header::AUTHORIZATION);
        let peer = request.extensions().get::<Peer>().cloned();
        let (access, peer) = (look_up(self.table, call).zip(peer))
            .ok_or_else(|| Status::unimplemented("there is no such method or route"))?;
        if access == Access::Open {
            return Ok(());
        }
        let refuse = |reason: &'static str, status: Status| {
            counter!(REFUSALS, "reason" => reason).increment(1);
            tracing::debug!(from = %peer.address, "refused a call: {}", status.message());
            status
        };
        let (proofs, problem) = match authorization {
            Some(header) => (token(&header).into_iter().collect(), "the token is not known here"),
            None if peer.certificate.is_empty() => {
                (Vec::new(), "this server needs a token or a client certificate")
            }
            None => (peer.certificate.to_vec(), "no identity has a name of the client certificate"),
        };
        let (proof, caller) = (self.security.identify(&proofs))
            .ok_or_else(|| refuse(UNKNOWN, Status::unauthenticated(problem)))?;
        if !caller.role.has(access) {
            let (name, role) = (&caller.name, caller.role.as_str());
            let problem = format!("{name:?} has the role {role}, which may not do this");
            return Err(refuse(DENIED, Status::permission_denied(problem)));
        }
        if let Some(proof) = proof {
            peer.remember(proof, &caller);
        }
        request.extensions_mut().insert(caller);
        Ok(())
    }
}

fn token(authorization: &HeaderValue) -> Option<Proof> {
    let (scheme, value) = authorization.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("Bearer").then(|| Proof::token(value.trim().as_bytes()))
}
