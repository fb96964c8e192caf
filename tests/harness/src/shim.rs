use prost::Message;
use si::scheduler_client::SchedulerClient;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;
use tonic::{Code, Status, Streaming};

use super::{application, node, si, soon};

pub struct Stream<Request, Response> {
    requests: Option<UnboundedSender<Request>>,
    responses: Streaming<Response>,
}

pub type AllocationStream = Stream<si::AllocationRequest, si::AllocationResponse>;

impl<Request, Response: Message + Default> Stream<Request, Response> {
    pub fn send(&self, request: Request) {
        assert!(self.requests.as_ref().unwrap().send(request).is_ok(), "the stream has ended");
    }

    /// For a stream that may have ended.
    pub fn try_send(&self, request: Request) {
        self.requests.as_ref().unwrap().send(request).ok();
    }

    pub async fn next(&mut self) -> Response {
        soon("a response", self.responses.message()).await.unwrap().expect("the stream has ended")
    }

    /// All responses, merged, up to the one that makes `enough` hold.
    pub async fn until(&mut self, enough: impl Fn(&Response) -> bool) -> Response {
        let mut all = Response::default();
        while !enough(&all) {
            all.merge(self.next().await.encode_to_vec().as_slice()).unwrap();
        }
        all
    }

    /// All responses, merged, and the status that the stream ends with.
    pub async fn end(mut self) -> (Response, Code) {
        let mut all = Response::default();
        loop {
            match soon("the stream's end", self.responses.message()).await {
                Ok(Some(response)) => all.merge(response.encode_to_vec().as_slice()).unwrap(),
                Ok(None) => return (all, Code::Ok),
                Err(status) => return (all, status.code()),
            }
        }
    }

    /// Half-closes, and returns all that comes before OK.
    pub async fn finish(mut self) -> Response {
        self.requests = None;
        let (all, code) = self.end().await;
        assert_eq!(code, Code::Ok);
        all
    }
}

#[derive(Clone)]
pub struct Shim {
    pub id: String,
    pub epoch: u64,
    pub client: SchedulerClient<Channel>,
}

/// Defines a method that opens a stream with an empty first message, and one
/// that makes a whole call of one request, as grpcurl does.
macro_rules! stream {
    ($open:ident, $call:ident, $rpc:ident, $request:ident, $response:ident) => {
        pub async fn $open(&self) -> Stream<si::$request, si::$response> {
            let (sender, requests) = unbounded_channel();
            let mut client = self.client.clone();
            let responses = client.$rpc(UnboundedReceiverStream::new(requests)).await.unwrap();
            let stream = Stream { requests: Some(sender), responses: responses.into_inner() };
            stream.send(si::$request { rm_id: self.id.clone(), ..Default::default() });
            stream
        }

        pub async fn $call(&self, request: si::$request) -> si::$response {
            let stream = self.$open().await;
            stream.send(request);
            stream.finish().await
        }
    };
}

impl Shim {
    pub fn unregistered(channel: &Channel, id: &str) -> Self {
        Self { id: id.into(), epoch: 0, client: SchedulerClient::new(channel.clone()) }
    }

    pub async fn register(channel: &Channel, id: &str, config: &str) -> Result<Self, Status> {
        let request =
            si::RegisterResourceManagerRequest { config: config.into(), ..Default::default() };
        Self::unregistered(channel, id).register_with(request).await
    }

    pub async fn register_with(
        mut self,
        request: si::RegisterResourceManagerRequest,
    ) -> Result<Self, Status> {
        let request = si::RegisterResourceManagerRequest { rm_id: self.id.clone(), ..request };
        let response =
            soon("a registration", self.client.register_resource_manager(request)).await?;
        Ok(Self { epoch: response.into_inner().epoch, ..self })
    }

    stream!(node_stream, node_call, update_node, NodeRequest, NodeResponse);
    stream!(
        application_stream,
        application_call,
        update_application,
        ApplicationRequest,
        ApplicationResponse
    );
    stream!(
        allocation_stream,
        allocation_call,
        update_allocation,
        AllocationRequest,
        AllocationResponse
    );

    pub async fn nodes(&self, nodes: impl IntoIterator<Item = si::NodeInfo>) -> si::NodeResponse {
        let nodes = nodes.into_iter().collect();
        self.node_call(si::NodeRequest { nodes, ..Default::default() }).await
    }

    pub async fn submit(
        &self,
        new: impl IntoIterator<Item = si::AddApplicationRequest>,
    ) -> si::ApplicationResponse {
        let new = new.into_iter().collect();
        self.application_call(si::ApplicationRequest { new, ..Default::default() }).await
    }

    /// Adds the node `n1`, and the application `app` in `root.default`.
    pub async fn with_cluster(self, capacity: &str) -> Self {
        assert_eq!(self.nodes([node("n1", capacity)]).await.rejected, []);
        assert_eq!(self.submit([application("app", "root.default")]).await.rejected, []);
        self
    }
}

impl AllocationStream {
    /// Returns once the server has taken this stream as the newest.
    pub async fn attached(mut self) -> Self {
        self.send(si::AllocationRequest { sequence: 1, ..Default::default() });
        self.until(|all| all.acknowledged == 1).await;
        self
    }
}
