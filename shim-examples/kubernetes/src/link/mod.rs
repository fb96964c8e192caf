//! The connection to the core: one registration at a time, and its streams.

mod calls;
mod dial;

use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, SelectAll};
use futures::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinSet;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status, Streaming};

pub use self::dial::Dialer;
use self::dial::Wire;
use crate::proto::admin::OperateRequest;
use crate::proto::admin::rollouts_client::RolloutsClient;
use crate::proto::si::scheduler_client::SchedulerClient;
use crate::proto::si::{self, RegisterResourceManagerRequest as Registration};
use crate::shim::{Call, Outcome, Request, Response};

const RETRY_DELAY: Duration = Duration::from_millis(250);
const REGISTER_TIME: Duration = Duration::from_secs(30);

pub enum Notice {
    Registered(Box<Registration>),
    /// The core will not take this queue file.
    Refused {
        queues: String,
        cause: String,
    },
    Response(Response),
    Outcome(Outcome),
    Down,
}

pub struct Connection {
    dialer: Dialer,
    rollouts: bool,
    state: State,
    /// Each try goes to the next address.
    tries: usize,
    /// For each address, why it last failed, so that the log says it once.
    complaints: Vec<String>,
}

enum State {
    Closed,
    Registering(Box<Registration>, BoxFuture<'static, Result<Link, Status>>),
    Open(Box<Link>),
}

struct Link {
    wire: Wire,
    rm_id: String,
    progress: Progress,
    nodes: UnboundedSender<si::NodeRequest>,
    applications: UnboundedSender<si::ApplicationRequest>,
    allocations: UnboundedSender<si::AllocationRequest>,
    instances: UnboundedSender<OperateRequest>,
    responses: SelectAll<BoxStream<'static, Result<Response, Status>>>,
    calls: JoinSet<Option<Outcome>>,
}

/// Sequence numbers run across the streams of one registration.
struct Progress {
    epoch: u64,
    sent: u64,
    acknowledged: u64,
}

impl Connection {
    pub fn new(dialer: Dialer, rollouts: bool) -> Self {
        let complaints = vec![String::new(); dialer.count()];
        Self { dialer, rollouts, state: State::Closed, tries: 0, complaints }
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.state, State::Closed)
    }

    /// Whether the core has applied all that was sent.
    pub fn is_free(&self) -> bool {
        matches!(&self.state, State::Open(link) if link.progress.acknowledged >= link.progress.sent)
    }

    pub fn close(&mut self) {
        self.state = State::Closed;
    }

    pub fn register(&mut self, registration: Registration) {
        let delay = if self.tries == 0 { Duration::ZERO } else { RETRY_DELAY };
        self.tries += 1;
        let (dialer, place, request) = (self.dialer.clone(), self.place(), registration.clone());
        let rollouts = self.rollouts;
        let open = async move {
            tokio::time::sleep(delay).await;
            let link = async { Link::open(dialer.dial(place).await?, request, rollouts).await };
            let late = |_| Status::deadline_exceeded("it did not answer the registration");
            tokio::time::timeout(REGISTER_TIME, link).await.map_err(late)?
        };
        self.state = State::Registering(Box::new(registration), open.boxed());
    }

    fn place(&self) -> usize {
        self.tries.saturating_sub(1) % self.dialer.count()
    }

    /// A stream that has broken shows in `next`.
    pub fn send(&mut self, request: Request) {
        let State::Open(link) = &mut self.state else { return };
        link.progress.sent += 1;
        let sequence = link.progress.sent;
        match request {
            Request::Instances(it) => drop(link.instances.send(OperateRequest { sequence, ..it })),
            Request::Nodes(it) => drop(link.nodes.send(si::NodeRequest { sequence, ..it })),
            Request::Applications(it) => {
                drop(link.applications.send(si::ApplicationRequest { sequence, ..it }));
            }
            Request::Allocations(it) => {
                drop(link.allocations.send(si::AllocationRequest { sequence, ..it }));
            }
        }
    }

    /// A call ends with its registration, and then has no outcome.
    pub fn call(&mut self, call: Call) {
        if let State::Open(link) = &mut self.state {
            link.calls.spawn(calls::make(
                link.wire.clone(),
                link.rm_id.clone(),
                link.progress.epoch,
                call,
            ));
        }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> anyhow::Result<Notice> {
        let place = self.place();
        let core = self.dialer.address(place);
        let failure = match &mut self.state {
            State::Closed => std::future::pending().await,
            State::Registering(registration, open) => match open.await {
                Ok(link) => {
                    tracing::info!(%core, shim = link.rm_id, epoch = link.progress.epoch, "registered");
                    metrics::counter!("allot_kubernetes_registrations_total").increment(1);
                    let notice = Notice::Registered(std::mem::take(registration));
                    self.state = State::Open(Box::new(link));
                    self.complaints[place].clear();
                    return Ok(notice);
                }
                Err(status) if status.code() == Code::InvalidArgument => {
                    let queues = std::mem::take(&mut registration.config);
                    self.close();
                    return Ok(Notice::Refused { queues, cause: status.message().to_owned() });
                }
                Err(status) => status,
            },
            State::Open(link) => match link.next().await? {
                Ok(notice) => return Ok(notice),
                Err(status) => status,
            },
        };
        let cause = format!("{:?}: {}", failure.code(), failure.message());
        if self.complaints[place] != cause {
            tracing::warn!(%core, cause, "no connection to the core; trying again");
            self.complaints[place] = cause;
        }
        self.close();
        Ok(Notice::Down)
    }
}

impl Link {
    async fn open(wire: Wire, registration: Registration, rollouts: bool) -> Result<Self, Status> {
        let rm_id = registration.rm_id.clone();
        let mut client = SchedulerClient::new(wire.clone());
        let epoch = client.register_resource_manager(registration).await?.into_inner().epoch;

        let id = || rm_id.clone();
        let (nodes, first) = queue(si::NodeRequest { rm_id: id(), ..Default::default() });
        let about_nodes = endless(client.update_node(first).await?, Response::Nodes);
        let (applications, first) =
            queue(si::ApplicationRequest { rm_id: id(), ..Default::default() });
        let about_applications =
            endless(client.update_application(first).await?, Response::Applications);
        let (allocations, first) =
            queue(si::AllocationRequest { rm_id: id(), ..Default::default() });
        let about_allocations =
            endless(client.update_allocation(first).await?, Response::Allocations);
        let mut responses =
            stream::select_all([about_nodes, about_applications, about_allocations]);
        let (instances, first) = queue(OperateRequest { shim: id(), ..Default::default() });
        if rollouts {
            let stream = RolloutsClient::new(wire.clone()).operate(first).await?;
            responses.push(endless(stream, Response::Rollouts));
        }
        Ok(Self {
            wire,
            rm_id,
            progress: Progress { epoch, sent: 0, acknowledged: 0 },
            nodes,
            applications,
            allocations,
            instances,
            responses,
            calls: JoinSet::new(),
        })
    }

    async fn next(&mut self) -> anyhow::Result<Result<Notice, Status>> {
        loop {
            let response = tokio::select! {
                Some(response) = self.responses.next() => response,
                Some(outcome) = self.calls.join_next() => match outcome? {
                    Some(outcome) => return Ok(Ok(Notice::Outcome(outcome))),
                    None => continue,
                },
                else => Err(ended()),
            };
            match response.map(|response| self.progress.admit(response)).transpose() {
                Some(result) => return Ok(result.map(Notice::Response)),
                None => tracing::debug!("dropped a response of another epoch"),
            }
        }
    }
}

impl Progress {
    /// A leader that was paused may still flush what it had decided.
    fn admit(&mut self, response: Response) -> Option<Response> {
        let (epoch, acknowledged) = match &response {
            Response::Rollouts(it) => (it.epoch, it.acknowledged),
            Response::Nodes(it) => (it.epoch, it.acknowledged),
            Response::Applications(it) => (it.epoch, it.acknowledged),
            Response::Allocations(it) => (it.epoch, it.acknowledged),
        };
        (epoch == self.epoch).then(|| {
            self.acknowledged = self.acknowledged.max(acknowledged);
            response
        })
    }
}

fn queue<T>(first: T) -> (UnboundedSender<T>, UnboundedReceiverStream<T>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    sender.send(first).ok();
    (sender, receiver.into())
}

/// Makes the end of a stream an error.
fn endless<T: Send + 'static>(
    response: tonic::Response<Streaming<T>>,
    wrap: fn(T) -> Response,
) -> BoxStream<'static, Result<Response, Status>> {
    response.into_inner().map_ok(wrap).chain(stream::once(async { Err(ended()) })).boxed()
}

fn ended() -> Status {
    Status::unavailable("it ended a stream")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_of_an_older_epoch_is_dropped_and_acknowledges_nothing() {
        let mut progress = Progress { epoch: 7, sent: 3, acknowledged: 2 };
        let response = |epoch| {
            Response::Allocations(si::AllocationResponse {
                epoch,
                acknowledged: 3,
                ..Default::default()
            })
        };
        assert_eq!((progress.admit(response(6)).is_some(), progress.acknowledged), (false, 2));
        assert_eq!((progress.admit(response(7)).is_some(), progress.acknowledged), (true, 3));
    }
}
