//! The life of one of a shim's streams. A task reads its requests, and its
//! responses leave the outbox only as fast as the connection takes them.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use prost::DecodeError;
use prost::bytes::Bytes;
use tokio::sync::oneshot;
use tokio_stream::Stream;
use tonic::{Code, Request, Response, Status, Streaming};

use super::scheduler::Service;
use super::wire::{Inbound, Parts, Update, WHOLE_BYTES, encode_reply, reply_length};
use crate::runtime::{Attachment, Closed, Intake, Shim, Taken};
use crate::security::Caller;
use crate::serving::limits::clip;
use crate::serving::status::{shutting_down, status};

/// Returns at once, since some clients send nothing until the response has begun.
pub fn open<U: Update>(
    service: &Service,
    call: Request<Streaming<Bytes>>,
) -> Result<Response<Replies>, Status> {
    let caller = Caller::of(&call)?;
    let (attach, attached) = oneshot::channel();
    let (fail, failure) = oneshot::channel();
    tokio::spawn(read::<U>(service.clone(), caller, call.into_inner(), attach, fail));
    Ok(Response::new(Replies { phase: Phase::Unowned(attached), failure }))
}

type Owner = (Arc<Shim>, Attachment);

/// A failed send means that the response has been dropped, and nobody is left to tell.
async fn read<U: Update>(
    service: Service,
    caller: Caller,
    mut requests: Streaming<Bytes>,
    attach: oneshot::Sender<Owner>,
    fail: oneshot::Sender<Status>,
) {
    let (first, shim, (intake, attachment)) =
        match claim::<U>(&service, &caller, &mut requests).await {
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
    drop(intake);
}

/// Gives the stream to the shim that its first message names.
async fn claim<U: Update>(
    service: &Service,
    caller: &Caller,
    requests: &mut Streaming<Bytes>,
) -> Result<Option<(Parts<U>, Arc<Shim>, (Intake, Attachment))>, Status> {
    let first = service.shutdown.run_until_cancelled(receive::<U>(requests)).await;
    let Some(first) = first.ok_or_else(shutting_down)?? else { return Ok(None) };
    caller.shim(first.shim())?;
    let shim = service.registry.get(first.shim()).ok_or_else(|| {
        if !*service.registry.leading().borrow() {
            return Closed::Standby.into();
        }
        let message =
            format!("call RegisterResourceManager first: unknown rmID {:?}", clip(first.shim()));
        status(Code::FailedPrecondition, message)
    })?;
    let halves = shim.attach(U::LANE).map_err(|closed| match closed {
        Closed::Standby => closed.into(),
        _ => status(Code::FailedPrecondition, closed),
    })?;
    Ok(Some((first, shim, halves)))
}

async fn forward<U: Update>(
    first: Parts<U>,
    requests: &mut Streaming<Bytes>,
    shim: &Shim,
    intake: &Intake,
) -> Result<(), Status> {
    let mut inbound = Inbound::new(shim.id.clone());
    let mut next = Some(first);
    while let Some(mut request) = next {
        if !request.shim().is_empty() && request.shim() != shim.id {
            let message =
                format!("this stream is {:?}'s, not {:?}'s", shim.id, clip(request.shim()));
            return Err(status(Code::InvalidArgument, message));
        }
        while !request.at_last() {
            let part;
            (part, request, inbound) =
                aside(move || Ok((request.next(&mut inbound)?, request, inbound))).await?;
            intake.submit(part).await?;
        }
        intake.submit(request.next(&mut inbound).map_err(malformed)?).await?;
        next = receive(requests).await?;
    }
    Ok(())
}

async fn receive<U: Update>(requests: &mut Streaming<Bytes>) -> Result<Option<Parts<U>>, Status> {
    Ok(Some(match requests.message().await? {
        None => return Ok(None),
        Some(bytes) if bytes.len() <= WHOLE_BYTES => Parts::whole(bytes).map_err(malformed)?,
        Some(bytes) => aside(|| Parts::split(bytes)).await?,
    }))
}

/// Keeps long decoding off the threads that serve every shim's connections.
async fn aside<T: Send + 'static>(
    decode: impl FnOnce() -> Result<T, DecodeError> + Send + 'static,
) -> Result<T, Status> {
    let outcome = tokio::task::spawn_blocking(decode).await;
    outcome.map_err(|error| status(Code::Internal, error))?.map_err(malformed)
}

fn malformed(error: DecodeError) -> Status {
    status(Code::InvalidArgument, error)
}

pub struct Replies {
    phase: Phase,
    /// What the stream ends with in place of OK.
    failure: oneshot::Receiver<Status>,
}

enum Phase {
    Unowned(oneshot::Receiver<Owner>),
    Attached(Owner),
    /// It never had a shim, and waits for the reader's verdict.
    Ending,
    Ended,
}

impl Stream for Replies {
    type Item = Result<Vec<u8>, Status>;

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
                            return Poll::Ready(Some(Ok(encode_reply(
                                &shim.id, shim.epoch, items,
                            ))));
                        }
                        Taken::Finished => {
                            // A failure is sent before the intake is dropped, so it is here by now.
                            let failure = this.failure.try_recv().ok();
                            if failure.is_none() {
                                attachment.note_delivered();
                            }
                            this.phase = Phase::Ended;
                            return Poll::Ready(failure.map(Err));
                        }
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
