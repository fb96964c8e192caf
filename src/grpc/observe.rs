//! A tower layer that counts calls by their status, and times them.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use http::{HeaderMap, Request, Response};
use http_body::{Body, Frame, SizeHint};
use metrics::{Counter, Histogram, counter, describe_counter, describe_histogram, histogram};
use tonic::Code;
use tonic::codegen::BoxFuture;
use tower::Service;

use crate::security::Table;

const REQUESTS: &str = "allot_grpc_requests_total";
const DURATION: &str = "allot_grpc_request_duration_seconds";

/// Any path that is not in the table, so that a client cannot add series.
const OTHER: &str = "other";

fn names(methods: Table) -> impl Iterator<Item = &'static str> {
    methods.iter().map(|(name, _)| *name)
}

pub fn register_metrics(methods: Table) {
    describe_counter!(REQUESTS, "gRPC calls that have ended.");
    describe_histogram!(DURATION, "How long gRPC calls took; for a stream, how long it was open.");
    for method in names(methods).chain([OTHER]) {
        drop(duration(method));
        for code in Code::Ok as i32..=Code::Unauthenticated as i32 {
            requests(method, code.into()).increment(0);
        }
    }
}

fn requests(method: &'static str, code: Code) -> Counter {
    counter!(REQUESTS, "method" => method, "code" => format!("{code:?}"))
}

fn duration(method: &'static str) -> Histogram {
    histogram!(DURATION, "method" => method)
}

#[derive(Clone)]
pub struct Observed<S> {
    pub service: S,
    pub methods: Table,
}

impl<S, In, Out> Service<Request<In>> for Observed<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send + 'static>,
{
    type Response = Response<ObservedBody<Out>>;
    type Error = S::Error;
    type Future = BoxFuture<Self::Response, S::Error>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let path = request.uri().path().trim_start_matches('/');
        let method = names(self.methods).find(|method| *method == path).unwrap_or(OTHER);
        let mut call = Call { method, started: Instant::now(), code: Code::Cancelled };
        let response = self.service.call(request);
        Box::pin(async move {
            let response = response.await?;
            call.read_status(response.headers());
            Ok(response.map(|body| ObservedBody { body, call }))
        })
    }
}

/// Recorded when dropped, so that a call which the client abandons counts too.
struct Call {
    method: &'static str,
    started: Instant,
    code: Code,
}

impl Call {
    fn read_status(&mut self, headers: &HeaderMap) {
        if let Some(code) = headers.get("grpc-status") {
            self.code = Code::from_bytes(code.as_bytes());
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        requests(self.method, self.code).increment(1);
        duration(self.method).record(self.started.elapsed());
    }
}

pub struct ObservedBody<B> {
    body: B,
    call: Call,
}

impl<B: Body + Unpin> Body for ObservedBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if let Some(trailers) = frame.iter().flatten().find_map(Frame::trailers_ref) {
            self.call.read_status(trailers);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
