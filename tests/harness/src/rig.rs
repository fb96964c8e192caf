//! An etcd, a connection that can be cut, a cap on memory, and calls made of bytes.

use std::future::poll_fn;
use std::pin::Pin;
use std::process::Command;
use std::sync::Arc;

use allot::etcd::Etcd;
use allot::security::Credentials;
use http_body::Body as _;
use prost::Message;
use prost::bytes::Bytes;
use rustix::process::{Resource, Rlimit, prlimit};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_stream::{Stream, StreamExt};
use tonic::Status;
use tonic::body::Body;
use tonic::transport::Channel;
use tower::ServiceExt;

use crate::*;

/// A number from the environment, which turns a quick test into its long form.
pub fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|number| number.parse().unwrap())
}

/// `VmRSS` is what it has now, and `VmHWM` the most that it has had.
pub fn mebibytes(process: &Process, field: &str) -> f64 {
    let path = format!("/proc/{}/status", process.id().as_raw_nonzero());
    let status = std::fs::read_to_string(path).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

/// A loopback port that refuses connections, and that the system gives to nobody else.
pub fn reserved_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

pub struct EtcdServer {
    pub process: Process,
    pub address: String,
    pub client: Etcd,
    command: Command,
    _ports: [TcpSocket; 2],
    _data: TempDir,
}

impl EtcdServer {
    pub async fn start() -> Self {
        Self::with("http", &[], &Credentials::default()).await
    }

    pub async fn with(scheme: &str, args: &[String], credentials: &Credentials) -> Self {
        let data = tempfile::tempdir().unwrap();
        let [(client_port, address), (peer_port, peer)] = [reserved_port(), reserved_port()];
        let mut command = Command::new("etcd");
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.arg("--data-dir").arg(data.path()).args(args).args([
            format!("--listen-client-urls={scheme}://{address}"),
            format!("--advertise-client-urls={scheme}://{address}"),
            format!("--listen-peer-urls=http://{peer}"),
            format!("--initial-advertise-peer-urls=http://{peer}"),
            format!("--initial-cluster=default=http://{peer}"),
        ]);
        let process = Process::spawn(&mut command);
        let client = Etcd::new(std::slice::from_ref(&address), credentials).unwrap();
        until("etcd answers", async || client.get("any").await.is_ok()).await;
        Self { process, address, client, command, _ports: [client_port, peer_port], _data: data }
    }

    pub async fn kill_and_restart(&mut self) {
        self.process.signal(rustix::process::Signal::KILL);
        self.process.exit().await;
        self.process = Process::spawn(&mut self.command);
    }
}

/// Passes TCP on to one address.
pub struct Link {
    pub address: String,
    silent: watch::Sender<bool>,
    cuts: Arc<tokio::sync::Notify>,
    _task: JoinSet<()>,
}

impl Link {
    pub async fn to(target: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (silent, cuts) = (watch::Sender::new(false), Arc::new(tokio::sync::Notify::new()));
        let (target, silence, cut) = (target.to_owned(), silent.subscribe(), Arc::clone(&cuts));
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    Ok((near, _)) = listener.accept() => {
                        connections.spawn(carry(near, target.clone(), silence.clone()));
                    }
                    () = cut.notified() => connections.abort_all(),
                    Some(_) = connections.join_next() => {}
                }
            }
        });
        Self { address, silent, cuts, _task: task }
    }

    /// Closes every connection, and loses what is on its way.
    pub fn cut(&self) {
        self.cuts.notify_one();
    }

    /// A connection that meets silence stays open, and never carries anything again.
    pub fn silence(&self, silent: bool) {
        self.silent.send_replace(silent);
    }
}

async fn carry(mut near: TcpStream, target: String, mut silence: watch::Receiver<bool>) {
    let Ok(mut far) = TcpStream::connect(target).await else { return };
    near.set_nodelay(true).and(far.set_nodelay(true)).ok();
    tokio::select! {
        biased;
        () = async { drop(silence.wait_for(|silent| *silent).await) } => {}
        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => return,
    }
    std::future::pending().await
}

/// Whether the gRPC health service says that it leads. A paused server does not answer.
pub async fn leads(server: &Server) -> bool {
    use tonic_health::pb::{HealthCheckRequest, health_check_response, health_client};
    let mut health = health_client::HealthClient::new(server.channel.clone());
    let answer = health.check(HealthCheckRequest::default()).await;
    answer.is_ok_and(|it| it.get_ref().status() == health_check_response::ServingStatus::Serving)
}

/// No allocation past this succeeds, so a server that needs more dies.
const MEMORY_CAP: u64 = 4 << 30;

pub async fn capped_server() -> Server {
    let server = Server::start().await;
    let cap = Rlimit { current: Some(MEMORY_CAP), maximum: Some(MEMORY_CAP) };
    prlimit(Some(server.process.id()), Resource::Data, cap).unwrap();
    server
}

/// What stands before a gRPC message of this length.
pub fn prefix(length: usize) -> Bytes {
    [&[0], &u32::try_from(length).unwrap().to_be_bytes()[..]].concat().into()
}

pub fn framed(message: &impl Message) -> Bytes {
    [&prefix(message.encoded_len()), &message.encode_to_vec()[..]].concat().into()
}

/// A call whose request is made only as it is sent, and whose response is not yet read.
pub async fn raw_call(
    channel: &Channel,
    method: &str,
    request: impl Stream<Item = Bytes> + Send + 'static,
) -> http::Response<Body> {
    let body = Body::new(axum::body::Body::from_stream(request.map(Ok::<_, Status>)));
    let request =
        http::Request::post(format!("/{method}")).header("content-type", "application/grpc");
    channel.clone().oneshot(request.body(body).unwrap()).await.unwrap()
}

/// Skips the messages of a response.
pub async fn status_of(mut response: http::Response<Body>) -> Status {
    let mut headers = response.headers().clone();
    loop {
        if let Some(status) = Status::from_header_map(&headers) {
            return status;
        }
        let frame = poll_fn(|context| Pin::new(response.body_mut()).poll_frame(context));
        headers =
            soon("a frame", frame).await.unwrap().unwrap().into_trailers().unwrap_or_default();
    }
}
