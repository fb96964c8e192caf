//! The life of a shim's Operate stream.

use std::sync::Arc;

use prost::Message;
use tokio::sync::mpsc;
use tonic::{Code, Status, Streaming};

use crate::proto::admin as pb;
use crate::rollout::{Link, Notice, Supervisor};
use crate::runtime::{Closed, Registry};
use crate::security::Caller;
use crate::serving::limits::RESPONSE_BYTES;
use crate::serving::status::status;

/// So many fit a response even with the longest names.
const REJECTIONS_PER_RESPONSE: usize = 1000;

type Replies = mpsc::Sender<Result<pb::OperateResponse, Status>>;

pub struct Stream {
    pub registry: Arc<Registry>,
    pub supervisor: Arc<Supervisor>,
    pub caller: Caller,
}

/// Detaches the link however the stream ends.
struct Attached<'a>(&'a Supervisor, Arc<Link>);

impl Drop for Attached<'_> {
    fn drop(&mut self) {
        self.0.detach(&self.1);
    }
}

impl Stream {
    pub async fn run(
        self,
        mut requests: Streaming<pb::OperateRequest>,
        replies: Replies,
    ) -> Result<(), Status> {
        let Some(first) = requests.message().await? else { return Ok(()) };
        let id = self.caller.shim(&first.shim)?;
        let shim = self.registry.get(id).ok_or_else(|| {
            status(
                Code::FailedPrecondition,
                format!("call RegisterResourceManager first: unknown rmID {id:?}"),
            )
        })?;
        let (link, notices) = self.supervisor.attach(shim);
        let Attached(_, link) = &Attached(&self.supervisor, link);
        tokio::select! {
            biased;
            why = link.shim.ended() => Err(why.into()),
            () = link.ended.cancelled() => Err(Closed::Superseded.into()),
            outcome = self.read(link, first, requests, &replies) => outcome,
            () = write(link, notices, &replies) => Ok(()),
        }
    }

    /// A failed send means that the response has been dropped, which ends the stream's task.
    async fn read(
        &self,
        link: &Link,
        first: pb::OperateRequest,
        mut requests: Streaming<pb::OperateRequest>,
        replies: &Replies,
    ) -> Result<(), Status> {
        let (own, mut next) = (&link.shim.id, Some(first));
        while let Some(pb::OperateRequest { shim, instances, complete, sequence }) = next {
            if !shim.is_empty() && shim != *own {
                return Err(status(
                    Code::InvalidArgument,
                    format!("this stream is {own:?}'s, not {shim:?}'s"),
                ));
            }
            for rejected in
                self.supervisor.report(link, instances, complete).chunks(REJECTIONS_PER_RESPONSE)
            {
                replies
                    .send(Ok(pb::OperateResponse { rejected: rejected.to_vec(), ..reply(link) }))
                    .await
                    .ok();
            }
            if sequence != 0 {
                replies
                    .send(Ok(pb::OperateResponse { acknowledged: sequence, ..reply(link) }))
                    .await
                    .ok();
            }
            next = requests.message().await?;
        }
        Ok(())
    }
}

async fn write(link: &Link, mut notices: mpsc::UnboundedReceiver<Notice>, replies: &Replies) {
    while let Some(first) = notices.recv().await {
        let (mut response, mut next, mut bytes) = (reply(link), Some(first), 0);
        while let Some(notice) = next {
            match notice {
                Notice::Instruction(instruction) => {
                    bytes += instruction.encoded_len();
                    response.instructions.push(instruction);
                }
                Notice::Rollout(summary) => {
                    bytes += summary.encoded_len();
                    response.rollouts.push(summary);
                }
            }
            // No one notice is larger than the other half.
            next = (bytes < RESPONSE_BYTES / 2).then(|| notices.try_recv().ok()).flatten();
        }
        replies.send(Ok(response)).await.ok();
    }
}

fn reply(link: &Link) -> pb::OperateResponse {
    pb::OperateResponse { epoch: link.shim.epoch, ..pb::OperateResponse::default() }
}
