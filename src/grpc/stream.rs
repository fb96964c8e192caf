//! The life of one of a shim's streams. A task reads its requests, and its
//! responses leave the outbox only as fast as the connection takes them.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::sync::oneshot;
use tokio_stream::Stream;
use tonic::{Code, Request, Response, Status, Streaming};

use super::proto::si;
use super::scheduler::Service;
use super::status::{shutting_down, status};
use super::wire::{Inbound, Reply, reply_length};
use crate::runtime::{Attachment, Closed, Input, Intake, Lane, Shim, Taken};
use crate::security::Caller;

/// The request of one kind of stream.
pub trait Update: Send + 'static {
    const LANE: Lane;
    fn shim(&self) -> &str;
    /// Its items and its sequence number.
    fn convert(self, inbound: &mut Inbound) -> (Vec<Input>, u64);
}

macro_rules! update {
    ($request:ty, $lane:expr, $convert:ident) => {
        impl Update for $request {
            const LANE: Lane = $lane;

            fn shim(&self) -> &str {
                &self.rm_id
            }

            fn convert(self, inbound: &mut Inbound) -> (Vec<Input>, u64) {
                let sequence = self.sequence;
                (inbound.$convert(self), sequence)
            }
        }
    };
}
update!(si::NodeRequest, Lane::Node, nodes);
update!(si::ApplicationRequest, Lane::Application, applications);
update!(si::AllocationRequest, Lane::Allocation, allocations);

/// Returns at once, since some clients send nothing until the response has begun.
pub fn open<U: Update, R>(
    service: Service,
    call: Request<Streaming<U>>,
) -> Result<Response<Replies<R>>, Status> {
    let caller = Caller::of(&call)?;
    let (attach, attached) = oneshot::channel();
    let (fail, failure) = oneshot::channel();
    tokio::spawn(read(service, caller, call.into_inner(), attach, fail));
    Ok(Response::new(Replies { phase: Phase::Unowned(attached), failure, reply: PhantomData }))
}

type Owner = (Arc<Shim>, Attachment);

/// A failed send means that the response has been dropped, and nobody is left to tell.
async fn read<U: Update>(
    service: Service,
    caller: Caller,
    mut requests: Streaming<U>,
    attach: oneshot::Sender<Owner>,
    fail: oneshot::Sender<Status>,
) {
    let (first, shim, (intake, attachment)) = match claim(&service, &caller, &mut requests).await {
        Ok(Some(claimed)) => claimed,
        Ok(None) => return,
        Err(refusal) => return drop(fail.send(refusal)),
    };
    drop(attach.send((Arc::clone(&shim), attachment)));
    tracing::debug!(shim = ?shim.id, stream = U::LANE.as_str(), "attached");
    let outcome = tokio::select! {
        biased;
        () = intake.ended() => return,
        () = service.shutdown.cancelled() => Err(shutting_down()),
        outcome = forward(first, &mut requests, &shim, &intake) => outcome,
    };
    if let Err(failure) = outcome {
        tracing::debug!(shim = ?shim.id, stream = U::LANE.as_str(), "ended: {}", failure.message());
        fail.send(failure).ok();
    }
    // What came before a failure is still answered.
    intake.half_close();
}

/// Gives the stream to the shim that its first message names.
async fn claim<U: Update>(
    service: &Service,
    caller: &Caller,
    requests: &mut Streaming<U>,
) -> Result<Option<(U, Arc<Shim>, (Intake, Attachment))>, Status> {
    let first = service.shutdown.run_until_cancelled(requests.message()).await;
    let Some(first) = first.ok_or_else(shutting_down)?? else { return Ok(None) };
    caller.shim(first.shim())?;
    let shim = service.registry.get(first.shim()).ok_or_else(|| {
        if !*service.registry.leading().borrow() {
            return Closed::Standby.into();
        }
        let message =
            format!("call RegisterResourceManager first: unknown rmID {:?}", first.shim());
        status(Code::FailedPrecondition, message)
    })?;
    let halves = shim.attach(U::LANE).map_err(|closed| match closed {
        Closed::Standby => closed.into(),
        _ => status(Code::FailedPrecondition, closed),
    })?;
    Ok(Some((first, shim, halves)))
}

async fn forward<U: Update>(
    first: U,
    requests: &mut Streaming<U>,
    shim: &Shim,
    intake: &Intake,
) -> Result<(), Status> {
    let mut inbound = Inbound::new(shim.id.clone());
    let mut next = Some(first);
    while let Some(request) = next {
        if !request.shim().is_empty() && request.shim() != shim.id {
            let message = format!("this stream is {:?}'s, not {:?}'s", shim.id, request.shim());
            return Err(status(Code::InvalidArgument, message));
        }
        let (inputs, sequence) = request.convert(&mut inbound);
        intake.submit(inputs, sequence).await?;
        next = requests.message().await?;
    }
    Ok(())
}

pub struct Replies<R> {
    phase: Phase,
    /// What the stream ends with in place of OK.
    failure: oneshot::Receiver<Status>,
    reply: PhantomData<fn() -> R>,
}

enum Phase {
    Unowned(oneshot::Receiver<Owner>),
    Attached(Owner),
    /// Waits for the reader's verdict.
    Ending,
    Ended,
}

impl<R: Reply> Stream for Replies<R> {
    type Item = Result<R, Status>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        loop {
            match &mut this.phase {
                Phase::Unowned(owner) => {
                    let owner = ready!(Pin::new(owner).poll(context));
                    this.phase = owner.map_or(Phase::Ending, Phase::Attached);
                }
                Phase::Attached((shim, attachment)) => {
                    let length = |items: &_| reply_length(&shim.id, items);
                    match ready!(attachment.poll_take(context, length)) {
                        Taken::Items(items) => {
                            return Poll::Ready(Some(Ok(R::of(&shim.id, shim.epoch, items))));
                        }
                        Taken::Finished => this.phase = Phase::Ending,
                        Taken::Closed(closed) => {
                            this.phase = Phase::Ended;
                            return Poll::Ready(Some(Err(closed.into())));
                        }
                    }
                }
                Phase::Ending => {
                    let failure = ready!(Pin::new(&mut this.failure).poll(context));
                    this.phase = Phase::Ended;
                    return Poll::Ready(failure.ok().map(Err));
                }
                Phase::Ended => return Poll::Ready(None),
            }
        }
    }
}
