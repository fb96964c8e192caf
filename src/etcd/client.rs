//! Calls that move on to the next endpoint when one fails.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tonic::{Code, Request, Response, Status};

use super::prefix_end;
use super::proto::kv_client::KvClient;
use super::proto::lease_client::LeaseClient;
use super::proto::*;
use crate::security::{Connection, Credentials};

const CALL_TIME: Duration = Duration::from_secs(5);
const KEYS_PER_PAGE: i64 = 1000;

#[derive(Debug, thiserror::Error)]
#[error("etcd at {endpoint}: {cause}")]
pub struct EtcdError {
    pub endpoint: String,
    pub cause: String,
    /// A write that failed in this way may have been applied.
    pub uncertain: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub id: i64,
    pub ttl: Duration,
}

#[derive(Clone)]
pub struct Etcd {
    endpoints: Arc<[(String, Connection)]>,
    /// The endpoint to try first.
    preferred: Arc<AtomicUsize>,
    call_time: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum Repeat {
    Freely,
    OnlyIfUnserved,
}

impl Etcd {
    /// Connects when it is first used. Call it inside a tokio runtime.
    pub fn new(endpoints: &[String], credentials: &Credentials) -> anyhow::Result<Self> {
        anyhow::ensure!(!endpoints.is_empty(), "etcd needs at least one endpoint");
        let endpoints = (endpoints.iter())
            .map(|address| Ok((address.clone(), credentials.connect_lazily(address)?)))
            .collect::<anyhow::Result<_>>()?;
        Ok(Self { endpoints, preferred: Arc::default(), call_time: CALL_TIME })
    }

    /// The same client, with another limit on how long one endpoint may take.
    pub fn with_call_time(&self, call_time: Duration) -> Self {
        Self { call_time, ..self.clone() }
    }

    pub async fn range(&self, request: RangeRequest) -> Result<RangeResponse, EtcdError> {
        self.call(Repeat::Freely, request, |to, request| async { kv(to).range(request).await })
            .await
    }

    pub async fn get(&self, key: impl Into<Vec<u8>>) -> Result<Option<KeyValue>, EtcdError> {
        Ok(self.range(RangeRequest { key: key.into(), ..Default::default() }).await?.kvs.pop())
    }

    /// All keys that begin with `prefix`, in order, as they were at one revision.
    pub async fn list(&self, prefix: impl Into<Vec<u8>>) -> Result<Vec<KeyValue>, EtcdError> {
        let key = prefix.into();
        let range_end = prefix_end(&key);
        let mut request =
            RangeRequest { key, range_end, limit: KEYS_PER_PAGE, ..Default::default() };
        let mut all = Vec::new();
        loop {
            let page = self.range(request.clone()).await?;
            all.extend(page.kvs);
            let Some(last) = all.last().filter(|_| page.more) else { return Ok(all) };
            request.key = [last.key.as_slice(), &[0]].concat();
            if request.revision == 0 {
                request.revision = page.header.map_or(0, |header| header.revision);
            }
        }
    }

    pub async fn put(
        &self,
        key: impl Into<Vec<u8>>,
        value: impl Into<Vec<u8>>,
    ) -> Result<PutResponse, EtcdError> {
        let request = PutRequest { key: key.into(), value: value.into(), lease: 0 };
        self.call(Repeat::OnlyIfUnserved, request, |to, request| async {
            kv(to).put(request).await
        })
        .await
    }

    /// An empty `range_end` means `key` alone. Returns how many keys went.
    pub async fn delete_range(
        &self,
        key: impl Into<Vec<u8>>,
        range_end: impl Into<Vec<u8>>,
    ) -> Result<i64, EtcdError> {
        let request = DeleteRangeRequest { key: key.into(), range_end: range_end.into() };
        let delete = |to, request| async { kv(to).delete_range(request).await };
        Ok(self.call(Repeat::OnlyIfUnserved, request, delete).await?.deleted)
    }

    /// By default etcd takes 128 operations and 1.5 MiB in one transaction.
    pub async fn txn(&self, request: TxnRequest) -> Result<TxnResponse, EtcdError> {
        self.call(Repeat::OnlyIfUnserved, request, |to, request| async {
            kv(to).txn(request).await
        })
        .await
    }

    /// etcd counts whole seconds, and may grant more than was asked for.
    pub(crate) async fn grant(&self, ttl: Duration) -> Result<Lease, EtcdError> {
        let request = LeaseGrantRequest { ttl: ttl.as_secs().try_into().unwrap_or(i64::MAX) };
        let grant = |to, request| async { LeaseClient::new(to).lease_grant(request).await };
        let granted = self.call(Repeat::Freely, request, grant).await?;
        Ok(Lease { id: granted.id, ttl: seconds(granted.ttl) })
    }

    /// How long the lease now lasts: zero if it has expired.
    pub(crate) async fn renew(&self, lease: i64) -> Result<Duration, EtcdError> {
        let renew = |to, request: Request<_>| async {
            let mut client = LeaseClient::new(to);
            let answers = client.lease_keep_alive(request.map(tokio_stream::once)).await?;
            let answer = answers.into_inner().message().await?;
            answer.map(Response::new).ok_or_else(|| Status::unavailable("no answer"))
        };
        let request = LeaseKeepAliveRequest { id: lease };
        Ok(seconds(self.call(Repeat::Freely, request, renew).await?.ttl))
    }

    pub async fn revoke(&self, lease: i64) -> Result<(), EtcdError> {
        let revoke = |to, request| async { LeaseClient::new(to).lease_revoke(request).await };
        self.call(Repeat::Freely, LeaseRevokeRequest { id: lease }, revoke).await.map(drop)
    }

    async fn call<In: Clone, Out, Call: Future<Output = Result<Response<Out>, Status>>>(
        &self,
        repeat: Repeat,
        message: In,
        call: impl Fn(Connection, Request<In>) -> Call,
    ) -> Result<Out, EtcdError> {
        let count = self.endpoints.len();
        let mut index = self.preferred.load(Ordering::Relaxed);
        let last = (index + count - 1) % count;
        loop {
            let (endpoint, connection) = &self.endpoints[index];
            let mut request = Request::new(message.clone());
            // A member that is cut off from its peers then refuses at once.
            request.metadata_mut().insert("hasleader", "true".try_into().expect("it is ASCII"));
            let answer = tokio::time::timeout(self.call_time, call(connection.clone(), request));
            let late = |_| Err(Status::unavailable(format!("no answer in {:?}", self.call_time)));
            let status = match answer.await.unwrap_or_else(late) {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) => status,
            };
            let failure = Failure::of(&status);
            if failure != Failure::Refused {
                self.preferred.store((index + 1) % count, Ordering::Relaxed);
            }
            let uncertain = failure == Failure::Uncertain;
            let moves_on = failure == Failure::Unserved || uncertain && repeat == Repeat::Freely;
            if index == last || !moves_on {
                let cause =
                    causes(&status).last().map_or(status.message().into(), ToString::to_string);
                return Err(EtcdError { endpoint: endpoint.clone(), cause, uncertain });
            }
            index = (index + 1) % count;
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Failure {
    /// The request or the data is the cause, so every endpoint would give this answer.
    Refused,
    /// This endpoint did nothing with it, and another may.
    Unserved,
    /// It may have been applied.
    Uncertain,
}

impl Failure {
    fn of(status: &Status) -> Self {
        if causes(status).any(|cause| cause.is::<tonic::ConnectError>()) {
            return Self::Unserved;
        }
        match status.code() {
            Code::InvalidArgument
            | Code::OutOfRange
            | Code::NotFound
            | Code::AlreadyExists
            | Code::ResourceExhausted => Self::Refused,
            // A learner, a server that is not etcd, or a member that does not know this client.
            Code::FailedPrecondition
            | Code::Unimplemented
            | Code::Unauthenticated
            | Code::PermissionDenied => Self::Unserved,
            _ => Self::Uncertain,
        }
    }
}

fn causes(status: &Status) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(status.source(), |&cause| cause.source())
}

fn kv(connection: Connection) -> KvClient<Connection> {
    KvClient::new(connection).max_decoding_message_size(usize::MAX)
}

fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.try_into().unwrap_or(0))
}
