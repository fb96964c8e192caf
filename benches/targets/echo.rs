//! The floor: a server that decodes the same requests, and encodes an answer to
//! each item without deciding anything. Its transport is set up as Allot's is.

use std::net::SocketAddr;
use std::pin::Pin;

use allot::grpc::proto::si;
use allot::grpc::proto::si::scheduler_server::{Scheduler, SchedulerServer};
use anyhow::Result;
use tokio_stream::{Stream, StreamExt};
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

// As in `allot::grpc::serve`.
const STREAM_WINDOW: u32 = 2 << 20;
const STREAMS: u32 = 1000;

type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

pub fn serve(address: SocketAddr) -> Result<()> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let incoming = TcpIncoming::bind(address)?.with_nodelay(Some(true));
        let router = tonic::transport::Server::builder()
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * STREAMS)
            .max_concurrent_streams(STREAMS)
            .add_service(SchedulerServer::new(Echo));
        Ok(router.serve_with_incoming(incoming).await?)
    })
}

struct Echo;

fn answer<In: Send + 'static, Out: 'static>(
    requests: Request<Streaming<In>>,
    reply: fn(In) -> Out,
) -> Result<Response<Replies<Out>>, Status> {
    Ok(Response::new(Box::pin(requests.into_inner().map(move |request| request.map(reply)))))
}

#[tonic::async_trait]
impl Scheduler for Echo {
    type UpdateAllocationStream = Replies<si::AllocationResponse>;
    type UpdateApplicationStream = Replies<si::ApplicationResponse>;
    type UpdateNodeStream = Replies<si::NodeResponse>;

    async fn register_resource_manager(
        &self,
        _: Request<si::RegisterResourceManagerRequest>,
    ) -> Result<Response<si::RegisterResourceManagerResponse>, Status> {
        Ok(Response::new(Default::default()))
    }

    async fn update_allocation(
        &self,
        requests: Request<Streaming<si::AllocationRequest>>,
    ) -> Result<Response<Self::UpdateAllocationStream>, Status> {
        answer(requests, |mut request| {
            request.allocations.iter_mut().for_each(|ask| ask.node_id.push_str("node-00000"));
            si::AllocationResponse {
                new: request.allocations,
                released: request.releases.unwrap_or_default().allocations_to_release,
                acknowledged: request.sequence,
                ..Default::default()
            }
        })
    }

    async fn update_application(
        &self,
        requests: Request<Streaming<si::ApplicationRequest>>,
    ) -> Result<Response<Self::UpdateApplicationStream>, Status> {
        answer(requests, |request| {
            let ids = request.new.into_iter().map(|new| new.application_id);
            let accepted = ids.map(|application_id| si::AcceptedApplication { application_id });
            si::ApplicationResponse { accepted: accepted.collect(), ..Default::default() }
        })
    }

    async fn update_node(
        &self,
        requests: Request<Streaming<si::NodeRequest>>,
    ) -> Result<Response<Self::UpdateNodeStream>, Status> {
        answer(requests, |request| {
            let ids = request.nodes.into_iter().map(|node| node.node_id);
            let accepted = ids.map(|node_id| si::AcceptedNode { node_id });
            si::NodeResponse { accepted: accepted.collect(), ..Default::default() }
        })
    }
}
