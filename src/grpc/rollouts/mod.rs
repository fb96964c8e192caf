//! The `allot.v1.Rollouts` service.

mod operate;

use std::sync::Arc;

use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Request, Response, Status, Streaming};

use crate::proto::admin as pb;
use crate::proto::admin::delete_rollouts_request::Which;
use crate::rollout::{Cause, RolloutError, Rollouts, Supervisor, partition_name};
use crate::runtime::{Closed, Registry};
use crate::security::Caller;
use crate::serving::limits::{self, RESPONSE_BYTES};
use crate::serving::status::{shutting_down, status};
use crate::store::Filter;

const USUAL_PAGE: usize = 500;
const LARGEST_PAGE: usize = 1000;
/// So many of each kind fit a response even with the longest names and messages.
const EVENTS_PER_RESPONSE: usize = 500;

type Answer<T> = Result<Response<T>, Status>;
type Replies<T> = ReceiverStream<Result<T, Status>>;

#[derive(Clone)]
pub struct Service {
    pub registry: Arc<Registry>,
    pub rollouts: Rollouts,
    pub shutdown: CancellationToken,
}

impl Service {
    /// The supervisor, if the caller may act on this rollout.
    fn holding(&self, caller: &Caller, key: &str) -> Result<Arc<Supervisor>, Status> {
        let supervisor = self.rollouts.current()?;
        caller.shim(&supervisor.summary(key)?.shim)?;
        Ok(supervisor)
    }

    /// Runs a stream's task, and sends its failure as the stream's last word.
    fn stream<T: Send + 'static, Task: Future<Output = Result<(), Status>> + Send + 'static>(
        &self,
        supervisor: &Supervisor,
        task: impl FnOnce(mpsc::Sender<Result<T, Status>>) -> Task,
    ) -> Response<Replies<T>> {
        let (replies, stream) = mpsc::channel(1);
        let (task, stopped, shutdown) =
            (task(replies.clone()), supervisor.stopped.clone(), self.shutdown.clone());
        tokio::spawn(async move {
            let outcome = tokio::select! {
                outcome = task => outcome,
                () = replies.closed() => Ok(()),
                () = shutdown.cancelled() => Err(shutting_down()),
                () = stopped.cancelled() => Err(Closed::Standby.into()),
            };
            if let Err(failure) = outcome {
                replies.send(Err(failure)).await.ok();
            }
        });
        Response::new(ReceiverStream::new(stream))
    }
}

fn open<T>(request: Request<T>) -> Result<(Caller, T), Status> {
    Ok((Caller::of(&request)?, request.into_inner()))
}

pub(super) fn user(caller: &Caller, claimed: &str) -> Result<String, Status> {
    let is_named = caller.is_anyone() && !claimed.is_empty();
    Ok(if is_named { limits::name("user", claimed)?.into() } else { caller.name.to_string() })
}

#[tonic::async_trait]
impl pb::rollouts_server::Rollouts for Service {
    async fn start_rollout(
        &self,
        request: Request<pb::StartRolloutRequest>,
    ) -> Answer<pb::StartRolloutResponse> {
        let (caller, request) = open(request)?;
        let mut plan = request.plan.unwrap_or_default();
        plan.shim = caller.shim(&plan.shim)?.to_owned();
        let cause = Cause { user: user(&caller, &request.user)?, message: request.message };
        let (summary, created) =
            self.rollouts.current()?.start(request.key, plan, request.previous, cause).await?;
        Ok(Response::new(pb::StartRolloutResponse { summary: Some(summary), created }))
    }

    async fn get_rollout(
        &self,
        request: Request<pb::GetRolloutRequest>,
    ) -> Answer<pb::GetRolloutResponse> {
        let (caller, pb::GetRolloutRequest { key }) = open(request)?;
        let supervisor = self.holding(&caller, &key)?;
        let record =
            supervisor.store.fetch(&key).await?.ok_or_else(|| RolloutError::unknown(&key))?;
        let mut rollout = record.to_message();
        rollout.summary = rollout.summary.map(|summary| supervisor.live(summary));
        Ok(Response::new(pb::GetRolloutResponse { rollout: Some(rollout) }))
    }

    async fn list_rollouts(
        &self,
        request: Request<pb::ListRolloutsRequest>,
    ) -> Answer<pb::ListRolloutsResponse> {
        let (caller, request) = open(request)?;
        let state = |number: &i32| {
            pb::RolloutState::try_from(*number)
                .map_err(|_| Status::invalid_argument(format!("there is no state {number}")))
        };
        let shim = caller.shim(&request.shim)?.to_owned();
        let filter = Filter {
            partition: if request.partition.is_empty() {
                String::new()
            } else {
                partition_name(&shim, &request.partition)
            },
            shim,
            application: request.application,
            states: request.states.iter().map(state).collect::<Result<_, _>>()?,
            user: request.user,
        };
        let from = (!request.page_token.is_empty()).then(|| request.page_token.parse()).transpose();
        let from = from.map_err(|_| {
            Status::invalid_argument("page_token is not the next_page_token of a response")
        })?;
        let mut limit = match request.page_size as usize {
            0 => USUAL_PAGE,
            size => size.min(LARGEST_PAGE),
        };
        loop {
            let (rollouts, next) = self.rollouts.current()?.list(&filter, from, limit);
            let next_page_token = next.map(|next| next.to_string()).unwrap_or_default();
            let page = pb::ListRolloutsResponse { rollouts, next_page_token };
            if page.encoded_len() <= RESPONSE_BYTES || limit == 1 {
                return Ok(Response::new(page));
            }
            limit /= 2;
        }
    }

    type WatchRolloutStream = Replies<pb::WatchRolloutResponse>;

    async fn watch_rollout(
        &self,
        request: Request<pb::WatchRolloutRequest>,
    ) -> Answer<Self::WatchRolloutStream> {
        let (caller, request) = open(request)?;
        let supervisor = self.holding(&caller, &request.key)?;
        Ok(self.stream(&supervisor, |replies| watch(Arc::clone(&supervisor), request, replies)))
    }

    async fn control_rollout(
        &self,
        request: Request<pb::ControlRolloutRequest>,
    ) -> Answer<pb::ControlRolloutResponse> {
        let (caller, request) = open(request)?;
        let (supervisor, control) = (self.holding(&caller, &request.key)?, request.control());
        if control == pb::RolloutControl::Unspecified {
            return Err(Status::invalid_argument(
                "control must be pause, resume, abort or roll back",
            ));
        }
        let cause = Cause { user: user(&caller, &request.user)?, message: request.message };
        let summary = supervisor.control(&request.key, control, cause).await?;
        Ok(Response::new(pb::ControlRolloutResponse { summary: Some(summary) }))
    }

    async fn pulse_rollout(
        &self,
        request: Request<pb::PulseRolloutRequest>,
    ) -> Answer<pb::PulseRolloutResponse> {
        let (caller, request) = open(request)?;
        let supervisor = self.holding(&caller, &request.key)?;
        let summary = supervisor.pulse(&request.key, user(&caller, &request.user)?).await?;
        Ok(Response::new(pb::PulseRolloutResponse { summary: Some(summary) }))
    }

    async fn delete_rollouts(
        &self,
        request: Request<pb::DeleteRolloutsRequest>,
    ) -> Answer<pb::DeleteRolloutsResponse> {
        let supervisor = self.rollouts.current()?;
        let deleted = match request.into_inner().which {
            Some(Which::Key(key)) if supervisor.summary(&key)?.state().is_active() => {
                return Err(status(
                    Code::FailedPrecondition,
                    format!("the rollout {key:?} is active; abort it first"),
                ));
            }
            Some(Which::Key(key)) => supervisor.store.delete(vec![key]).await?,
            Some(Which::All(true)) => supervisor.store.delete_all().await?,
            _ => return Err(Status::invalid_argument("name a key, or set `all`")),
        };
        Ok(Response::new(pb::DeleteRolloutsResponse { deleted: deleted as u64 }))
    }

    type OperateStream = Replies<pb::OperateResponse>;

    async fn operate(
        &self,
        request: Request<Streaming<pb::OperateRequest>>,
    ) -> Answer<Self::OperateStream> {
        let ((caller, requests), supervisor) = (open(request)?, self.rollouts.current()?);
        let stream = operate::Stream {
            registry: Arc::clone(&self.registry),
            supervisor: Arc::clone(&supervisor),
            caller,
        };
        Ok(self.stream(&supervisor, |replies| stream.run(requests, replies)))
    }
}

async fn watch(
    supervisor: Arc<Supervisor>,
    request: pb::WatchRolloutRequest,
    replies: mpsc::Sender<Result<pb::WatchRolloutResponse, Status>>,
) -> Result<(), Status> {
    let (key, mut changes, mut last) = (&request.key, supervisor.changes(), None);
    let [mut states_seen, mut steps_seen] =
        [request.events_seen, request.instance_events_seen].map(|seen| seen as usize);
    loop {
        let record =
            supervisor.store.fetch(key).await?.ok_or_else(|| RolloutError::unknown(key))?;
        let summary = Some(supervisor.live(record.summary.clone()));
        let mut states = record.events.after(states_seen).peekable();
        let mut steps = record.instance_events.after(steps_seen).peekable();
        while last != summary || states.peek().is_some() || steps.peek().is_some() {
            let instance_events: Vec<_> =
                steps.by_ref().take(EVENTS_PER_RESPONSE).cloned().collect();
            // A change of state waits for the instance events that came before it.
            let until = steps.peek().map_or(i64::MAX, |step| step.at);
            let due = std::iter::from_fn(|| states.next_if(|state| state.at <= until));
            let events: Vec<_> = due.take(EVENTS_PER_RESPONSE).cloned().collect();
            (states_seen, steps_seen) =
                (states_seen + events.len(), steps_seen + instance_events.len());
            last = summary.clone();
            replies
                .send(Ok(pb::WatchRolloutResponse {
                    summary: summary.clone(),
                    events,
                    instance_events,
                }))
                .await
                .ok();
        }
        if !record.summary.state().is_active() || changes.changed().await.is_err() {
            return Ok(());
        }
    }
}

impl From<RolloutError> for Status {
    fn from(error: RolloutError) -> Self {
        let code = match error {
            RolloutError::Store(error) => return error.into(),
            RolloutError::Shim(error) => return error.into(),
            RolloutError::Closed(error) => return error.into(),
            RolloutError::Invalid(_) => Code::InvalidArgument,
            RolloutError::NotFound(_) => Code::NotFound,
            RolloutError::Exists(_) => Code::AlreadyExists,
            RolloutError::Ended(_) | RolloutError::NotReady(_) => Code::FailedPrecondition,
        };
        status(code, error)
    }
}
