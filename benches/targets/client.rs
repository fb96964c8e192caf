//! The load client. It shares the machine with the server, so it sends bytes
//! that were encoded beforehand, and decodes only the fields that it checks.

use std::time::Duration;

use allot::grpc::proto::si;
use allot::grpc::proto::si::scheduler_client::SchedulerClient;
use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use prost::bytes::{BufMut, Bytes};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status, Streaming};

use crate::messages::{RM_ID, number};
use crate::process::{Program, Server};

pub const PATIENCE: Duration = Duration::from_secs(30);

/// The parts of an `AllocationResponse` that are checked.
#[derive(Message)]
struct Reply {
    #[prost(message, repeated, tag = "1")]
    new: Vec<NewAllocation>,
    #[prost(message, repeated, tag = "5")]
    rejected: Vec<si::RejectedAllocation>,
    #[prost(uint64, tag = "1000")]
    acknowledged: u64,
}

#[derive(Message)]
struct NewAllocation {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "8")]
    node: Bytes,
}

#[derive(Clone, Copy)]
pub struct Placed {
    pub ask: usize,
    pub node: usize,
}

pub struct Client {
    pub server: Server,
    pub requests: UnboundedSender<Vec<u8>>,
    channel: Channel,
    replies: Streaming<Reply>,
    sequence: u64,
    acknowledged: u64,
}

impl Client {
    /// Starts a server and registers with it.
    pub async fn start(program: Program, config: String, recovering: bool) -> Result<Self> {
        let server = Server::start(program)?;
        let channel = connect(&server).await?;
        let registration = si::RegisterResourceManagerRequest {
            rm_id: RM_ID.into(),
            config,
            recovering,
            ..Default::default()
        };
        SchedulerClient::new(channel.clone()).register_resource_manager(registration).await?;

        let (requests, outgoing) = unbounded_channel();
        requests.send(crate::messages::request(Vec::new(), Vec::new()))?;
        let mut grpc = tonic::client::Grpc::new(channel.clone());
        grpc.ready().await?;
        let path = "/si.v1.Scheduler/UpdateAllocation".parse()?;
        let outgoing = Request::new(UnboundedReceiverStream::new(outgoing));
        let replies = grpc.streaming(outgoing, path, LightCodec).await?.into_inner();
        Ok(Self { server, requests, channel, replies, sequence: 0, acknowledged: 0 })
    }

    pub async fn add_nodes(&mut self, nodes: Vec<si::NodeInfo>) -> Result<()> {
        let request = |nodes: &[_]| si::NodeRequest {
            rm_id: RM_ID.into(),
            nodes: nodes.to_vec(),
            ..Default::default()
        };
        let requests: Vec<_> = nodes.chunks(1000).map(request).collect();
        let mut client = SchedulerClient::new(self.channel.clone());
        let mut replies = client.update_node(tokio_stream::iter(requests)).await?.into_inner();
        let mut accepted = 0;
        while accepted < nodes.len() {
            let reply = next(&mut replies).await?;
            ensure!(reply.rejected.is_empty(), "rejected: {:?}", reply.rejected[0]);
            accepted += reply.accepted.len();
        }
        Ok(())
    }

    pub async fn add_applications(&mut self, new: Vec<si::AddApplicationRequest>) -> Result<()> {
        let request = |new: &[_]| si::ApplicationRequest {
            rm_id: RM_ID.into(),
            new: new.to_vec(),
            ..Default::default()
        };
        let requests: Vec<_> = new.chunks(1000).map(request).collect();
        let requests = tokio_stream::iter(requests).chain(tokio_stream::pending());
        let mut client = SchedulerClient::new(self.channel.clone());
        let mut replies = client.update_application(requests).await?.into_inner();
        let mut accepted = 0;
        while accepted < new.len() {
            let reply = next(&mut replies).await?;
            ensure!(reply.rejected.is_empty(), "rejected: {:?}", reply.rejected[0]);
            accepted += reply.accepted.len();
        }
        // A real shim reads the changes of state, so the server pays for sending them.
        tokio::spawn(async move { while let Ok(Some(_)) = replies.message().await {} });
        Ok(())
    }

    pub fn send(&self, request: Vec<u8>) -> Result<()> {
        self.requests.send(request).ok().context("the allocation stream has ended")
    }

    /// Waits for one response, and adds its allocations to `placed`.
    pub async fn receive(&mut self, placed: &mut Vec<Placed>) -> Result<()> {
        let reply = next(&mut self.replies).await?;
        ensure!(reply.rejected.is_empty(), "rejected: {:?}", reply.rejected[0]);
        self.acknowledged = self.acknowledged.max(reply.acknowledged);
        for allocation in reply.new {
            placed.push(Placed { ask: number(&allocation.key)?, node: number(&allocation.node)? });
        }
        Ok(())
    }

    /// Waits for exactly `count` allocations.
    pub async fn expect(&mut self, count: usize) -> Result<Vec<Placed>> {
        let mut placed = Vec::with_capacity(count);
        while placed.len() < count {
            let received = self.receive(&mut placed).await;
            received.with_context(|| format!("{} of {count} allocations came", placed.len()))?;
        }
        ensure!(placed.len() == count, "{} allocations came, not {count}", placed.len());
        Ok(placed)
    }

    /// Waits until all that was sent is applied. Returns the allocations that came meanwhile.
    pub async fn barrier(&mut self, recovery_complete: bool) -> Result<Vec<Placed>> {
        self.sequence += 1;
        let request = si::AllocationRequest {
            rm_id: RM_ID.into(),
            sequence: self.sequence,
            recovery_complete,
            ..Default::default()
        };
        self.send(request.encode_to_vec())?;
        let mut placed = Vec::new();
        while self.acknowledged < self.sequence {
            self.receive(&mut placed).await?;
        }
        Ok(placed)
    }
}

pub async fn connect(server: &Server) -> Result<Channel> {
    let endpoint = Endpoint::from_shared(format!("http://{}", server.address))?;
    let deadline = Instant::now() + PATIENCE;
    loop {
        match endpoint.connect().await {
            Ok(channel) => return Ok(channel),
            Err(error) if Instant::now() > deadline => bail!("the server did not start: {error}"),
            Err(_) => sleep(Duration::from_millis(10)).await,
        }
    }
}

async fn next<T>(stream: &mut Streaming<T>) -> Result<T> {
    let message = timeout(PATIENCE, stream.message()).await.context("the server fell silent")?;
    message?.context("the server ended the stream")
}

#[derive(Clone, Copy)]
struct LightCodec;

impl Codec for LightCodec {
    type Encode = Vec<u8>;
    type Decode = Reply;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for LightCodec {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, request: Vec<u8>, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&request);
        Ok(())
    }
}

impl Decoder for LightCodec {
    type Item = Reply;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf<'_>) -> Result<Option<Reply>, Status> {
        Reply::decode(bytes).map(Some).map_err(|error| Status::internal(error.to_string()))
    }
}
