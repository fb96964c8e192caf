//! A router process, and members for it.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use admin::federation_client::FederationClient;
use tempfile::TempDir;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};

use crate::*;

/// Quick polls, and patience for a loaded machine.
pub const QUICK: &str = "pollInterval: 50ms\npollTimeout: 30s\nstaleAfter: 1h\n";

/// A server whose shim `rm` has one node and the queue `root.ml`.
pub async fn member(address: &str, capacity: &str) -> (Server, Shim) {
    let server = Server::with_args(&["--listen", address]).await;
    let shim = server.shim("rm", &queues(&["{name: ml}"])).await;
    assert_eq!(shim.nodes([node("n1", capacity)]).await.rejected, []);
    (server, shim)
}

pub fn members(servers: &[(&str, &Server)]) -> String {
    let line = |(name, server): &(&str, &Server)| {
        format!("- {{name: {name}, server: 'http://{}', shim: rm}}\n", server.grpc)
    };
    format!("members:\n{}", servers.iter().map(line).collect::<String>())
}

/// Holds `federation.yaml`, and the store.
pub fn folder(config: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("federation.yaml"), config).unwrap();
    folder
}

/// Whatever `ALLOT_*` the caller has set.
pub fn allot(folder: &Path) -> Command {
    let mut command = Command::new(binary());
    command.env_clear().current_dir(folder);
    command
}

pub fn request(application: &str) -> admin::RouteRequest {
    admin::RouteRequest {
        application: application.into(),
        queue: "root.ml".into(),
        minimum: [("vcore".into(), 1000)].into(),
        ..Default::default()
    }
}

pub struct Router {
    pub process: Process,
    pub grpc: String,
    pub http: String,
    pub client: FederationClient<Channel>,
    folder: PathBuf,
}

impl Router {
    pub async fn start(folder: &TempDir, args: &[&str]) -> Self {
        let mut command = allot(folder.path());
        command.args(["federate", "--config", "federation.yaml", "--log-format", "json"]);
        command.args(["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]).args(args);
        let process = Process::spawn(&mut command);
        let line = process.log.containing("\"listening\"").await;
        let line: serde_json::Value = serde_json::from_str(&line).unwrap();
        let [grpc, http] = ["grpc", "http"].map(|port| line[port].as_str().unwrap().to_owned());
        let channel = Endpoint::new(format!("http://{grpc}")).unwrap().connect_lazy();
        let (client, folder) = (FederationClient::new(channel), folder.path().to_owned());
        Self { process, grpc, http, client, folder }
    }

    pub async fn route(&self, application: &str) -> Result<admin::RouteResponse, Status> {
        Ok(soon("a route", self.client.clone().route(request(application))).await?.into_inner())
    }

    pub async fn home(&self, application: &str) -> String {
        self.route(application).await.unwrap().member
    }

    pub async fn members(&self) -> Vec<admin::Member> {
        self.client.clone().weights(admin::WeightsRequest {}).await.unwrap().into_inner().members
    }

    pub async fn until_states(&self, states: &[&str]) {
        let holds = async || self.members().await.iter().map(|m| &m.state).eq(states);
        until(&format!("the members are {states:?}"), holds).await;
    }

    /// Runs a client's command line. Gives what it printed, or its error.
    pub async fn run(&self, line: &str) -> Result<String, String> {
        let mut command = allot(&self.folder);
        command.args(line.split(' ')).args(["--server", &self.grpc]);
        let run = tokio::task::spawn_blocking(move || command.output().unwrap());
        let Output { status, stdout, stderr } = run.await.unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|text| String::from_utf8(text).unwrap());
        assert_eq!(if status.success() { &stderr } else { &stdout }, "");
        if status.success() { Ok(stdout) } else { Err(stderr) }
    }

    /// A POST if there is a body.
    pub async fn fetch(&self, path: &str, headers: &[(&str, &str)], body: &str) -> (u16, String) {
        let method = if body.is_empty() { "GET" } else { "POST" };
        let request =
            http::Request::builder().method(method).uri(format!("http://{}{path}", self.http));
        let request = headers.iter().fold(request, |request, (k, v)| request.header(*k, *v));
        let request = request.body(body.to_owned()).unwrap();
        let fetch = move || {
            let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
            let mut response = config.build().new_agent().run(request).unwrap();
            (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
        };
        tokio::task::spawn_blocking(fetch).await.unwrap()
    }

    pub async fn scrape(&self) -> Scrape {
        Scrape(self.fetch("/metrics", &[], "").await.1)
    }
}
