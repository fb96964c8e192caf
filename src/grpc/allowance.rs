//! A layer that bounds what one caller's requests can take before a service has them.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::task::{Context, Poll, ready};

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http_body::Frame;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;

use crate::security::{Caller, Peer};
use crate::serving::limits::{ARRIVING_BYTES, REQUEST_BYTES};

/// A few lines of YAML can stand for a large tree of queues.
const BUILD_QUEUES: [&str; 2] = ["/RegisterResourceManager", "/UpdateConfig"];
const BUILDS_AT_ONCE: usize = 2;
/// Before each gRPC message: a flag, and its length in four bytes.
const PREFIX_BYTES: usize = 5;

/// An identity, or on a server without identities a connection.
type Holder = (Arc<str>, Option<SocketAddr>);

#[derive(Clone, Default)]
pub struct Allowances(Arc<Mutex<HashMap<Holder, Weak<Allowance>>>>);

struct Allowance {
    bytes: Arc<Semaphore>,
    builds: Semaphore,
}

impl Allowances {
    fn of(&self, holder: Holder) -> Arc<Allowance> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.get(&holder).and_then(Weak::upgrade).unwrap_or_else(|| {
            let bytes = Arc::new(Semaphore::new(ARRIVING_BYTES));
            let allowance = Arc::new(Allowance { bytes, builds: Semaphore::new(BUILDS_AT_ONCE) });
            all.retain(|_, allowance| allowance.strong_count() > 0);
            all.insert(holder, Arc::downgrade(&allowance));
            allowance
        })
    }
}

pub async fn enforce(State(all): State<Allowances>, request: Request, next: Next) -> Response {
    let (caller, peer) = (request.extensions().get::<Caller>(), request.extensions().get::<Peer>());
    let name = caller.map(|caller| Arc::clone(&caller.name)).unwrap_or_default();
    let connection = peer.filter(|_| caller.is_none_or(Caller::is_anyone)).map(|peer| peer.address);
    let allowance = all.of((name, connection));
    let builds = BUILD_QUEUES.iter().any(|method| request.uri().path().ends_with(method));
    let _turn = if builds { allowance.builds.acquire().await.ok() } else { None };
    let metered = |body| {
        let allowance = Arc::clone(&allowance);
        Body::new(Metered { body, allowance, prefix: Vec::new(), missing: 0, held: None })
    };
    next.run(request.map(metered)).await
}

/// Charges a call for its largest message, as soon as the length of that is known.
struct Metered {
    body: Body,
    allowance: Arc<Allowance>,
    prefix: Vec<u8>,
    /// Of the message that is arriving.
    missing: usize,
    held: Option<OwnedSemaphorePermit>,
}

impl Metered {
    fn count(&mut self, mut data: &[u8]) -> Result<(), Status> {
        while !data.is_empty() {
            let skipped = self.missing.min(data.len());
            self.missing -= skipped;
            let wanted = (PREFIX_BYTES - self.prefix.len()).min(data.len() - skipped);
            self.prefix.extend(&data[skipped..][..wanted]);
            data = &data[skipped + wanted..];
            if let [_, a, b, c, d] = self.prefix[..] {
                self.prefix.clear();
                self.charge(u32::from_be_bytes([a, b, c, d]))?;
            }
        }
        Ok(())
    }

    fn charge(&mut self, length: u32) -> Result<(), Status> {
        self.missing = length as usize;
        // A stream's buffer keeps the size of its largest message.
        let more = self.missing.saturating_sub(self.held.as_ref().map_or(0, |h| h.num_permits()));
        // The service refuses a message that is too large, in its own words.
        if more == 0 || self.missing > REQUEST_BYTES {
            return Ok(());
        }
        let room = Arc::clone(&self.allowance.bytes).try_acquire_many_owned(more as u32);
        let room = room.map_err(|_| {
            Status::resource_exhausted(format!(
                "this caller's open calls have more than the limit of {} MiB of requests",
                ARRIVING_BYTES >> 20
            ))
        })?;
        match &mut self.held {
            Some(held) => held.merge(room),
            None => self.held = Some(room),
        }
        Ok(())
    }
}

impl http_body::Body for Metered {
    type Data = Bytes;
    type Error = axum::BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        Poll::Ready(frame.map(|frame| {
            let frame = frame.map_err(axum::Error::into_inner)?;
            frame.data_ref().map_or(Ok(()), |data| self.count(data))?;
            Ok(frame)
        }))
    }
}
