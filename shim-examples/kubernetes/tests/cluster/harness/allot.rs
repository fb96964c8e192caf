//! The core and the shim, with the shim under the chart's service account.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use tonic::transport::{Channel, Endpoint};

use super::proto::admin;
use super::proto::admin::admin_client::AdminClient;
use super::*;

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/helm");
pub const CONFIG_MAP: &str = "/api/v1/namespaces/allot/configmaps/allot";

pub fn core_binary() -> PathBuf {
    binary("ALLOT_BINARY", "allot")
}

pub fn shim_binary() -> PathBuf {
    binary("ALLOT_KUBERNETES_BINARY", "allot-kubernetes")
}

fn binary(variable: &str, name: &str) -> PathBuf {
    let profile = if cfg!(debug_assertions) { "debug" } else { "release" };
    let built =
        || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target").join(profile).join(name);
    let path = std::env::var_os(variable).map_or_else(built, PathBuf::from);
    assert!(path.exists(), "{} is missing: build it, or set {variable}", path.display());
    path
}

/// Installs the chart with these `--set` values, and makes `shim.kubeconfig` for its account.
pub async fn install(plane: &Plane, values: &[&str]) {
    let restricted = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    plane.create(object("v1", "Namespace", "allot").labels(restricted)).await;
    let mut args = vec!["install", "allot", CHART, "-n", "allot", "--disable-openapi-validation"];
    args.extend(values.iter().flat_map(|value| ["--set", value]));
    plane.run("helm", &args).await;
    let path = "/api/v1/namespaces/allot/serviceaccounts/allot/token";
    let answer = plane.call("POST", path, &json!({"spec": {}})).await.unwrap();
    let answer: Value = serde_json::from_str(&answer).unwrap();
    plane.kubeconfig("shim", &text(&answer["status"]["token"]));
}

pub struct Core {
    pub process: Process,
    pub address: String,
    command: Command,
}

impl Core {
    pub fn start(plane: &Plane, args: &[&str]) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = command(core_binary(), plane.dir.path());
        command.env("ALLOT_DATA_DIR", format!("data-{address}"));
        command.args(["serve", "--listen", &address, "--http=127.0.0.1:0", "--log-format=json"]);
        Self { process: Process::spawn(command.args(args)), address, command }
    }

    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&mut self.command);
    }

    pub fn channel(&self) -> Channel {
        Endpoint::new(format!("http://{}", self.address)).unwrap().connect_lazy()
    }

    pub fn admin(&self) -> AdminClient<Channel> {
        AdminClient::new(self.channel())
    }

    pub async fn applications(&self) -> Vec<admin::Application> {
        let answer =
            self.admin().list_applications(admin::ListApplicationsRequest::default()).await;
        answer.map(|it| it.into_inner().applications).unwrap_or_default()
    }

    /// Millicores and pods on each node that has any.
    pub async fn usage(&self) -> Result<Usage, String> {
        let request = admin::ListNodesRequest { page_size: 1000, ..Default::default() };
        let nodes = self.admin().list_nodes(request).await.map_err(|it| it.to_string())?;
        let usage = nodes.into_inner().nodes.into_iter().map(|node| {
            let used =
                |name| [&node.allocated, &node.foreign].iter().filter_map(|it| it.get(name)).sum();
            (node.id.clone(), (used("vcore"), used("pods")))
        });
        Ok(usage.filter(|(_, used)| *used != (0, 0)).collect())
    }
}

pub type Usage = BTreeMap<String, (i64, i64)>;

pub struct Shim {
    pub process: Process,
    http: String,
}

impl Shim {
    pub async fn start(plane: &Plane, core: &str, args: &[&str]) -> Self {
        let mut command = command(shim_binary(), plane.dir.path());
        command.args(["--kubeconfig=shim.kubeconfig", "--namespace=allot", "--config-map=allot"]);
        Self::spawn(command.args(["--core", core, "--http=127.0.0.1:0"]).args(args)).await
    }

    pub async fn spawn(command: &mut Command) -> Self {
        let process = Process::spawn(command.arg("--log-format=json"));
        let http = text(&process.logged("\"listening\"").await["http"]);
        Self { process, http }
    }

    pub async fn get(&self, path: &str) -> String {
        let url = format!("http://{}{path}", self.http);
        let get = move || {
            let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
            config.build().new_agent().get(url).call().unwrap().body_mut().read_to_string().unwrap()
        };
        tokio::task::spawn_blocking(get).await.unwrap()
    }

    /// Waits until `/readyz` says this.
    pub async fn is(&self, state: &str) {
        eventually(&format!("the shim is {state}"), async || {
            let said = self.get("/readyz").await;
            (said.trim() == state).then_some(()).ok_or(said)
        })
        .await;
    }

    /// A series without its prefix, or 0 if it is not there.
    pub async fn metric(&self, series: &str) -> usize {
        let (metrics, start) = (self.get("/metrics").await, format!("allot_kubernetes_{series} "));
        metrics.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok()).unwrap_or(0)
    }
}

/// A cluster that Allot schedules.
pub struct Cluster {
    pub shim: Shim,
    pub core: Core,
    pub plane: Plane,
    args: Vec<&'static str>,
}

impl std::ops::Deref for Cluster {
    type Target = Plane;

    fn deref(&self) -> &Plane {
        &self.plane
    }
}

impl Cluster {
    pub async fn start(nodes: impl IntoIterator<Item = Value>) -> Self {
        Self::with(nodes, &[], &[]).await
    }

    /// With values for the chart and flags for the shim.
    pub async fn with(
        nodes: impl IntoIterator<Item = Value>,
        values: &[&str],
        args: &[&'static str],
    ) -> Self {
        let plane = Plane::start().await;
        install(&plane, values).await;
        plane.create_all(nodes).await;
        let core = Core::start(&plane, &[]);
        // Otherwise each restart would wait for the lease.
        let args = [args, &["--leader-elect=false"]].concat();
        let shim = Shim::start(&plane, &core.address, &args).await;
        shim.is("scheduling").await;
        Self { shim, core, plane, args }
    }

    pub async fn restart_shim(&mut self) {
        self.shim.process.kill();
        self.shim = Shim::start(&self.plane, &self.core.address, &self.args).await;
        self.shim.is("scheduling").await;
    }

    /// Sets the children of `root`, and waits until the core has them.
    pub async fn set_queues(&self, children: Value) {
        let root = json!({"name": "root", "submitacl": "*", "queues": children});
        self.set_partition(json!({"name": "default", "queues": [root]})).await;
    }

    pub async fn set_partition(&self, partition: Value) {
        let queues = json!({"partitions": [partition]}).to_string();
        self.patch(CONFIG_MAP, json!({"data": {"queues.yaml": queues}})).await;
        until("the core has the queues", async || {
            let config = self.core.admin().get_config(admin::GetConfigRequest::default()).await;
            config.is_ok_and(|it| it.into_inner().config == queues)
        })
        .await;
    }

    pub async fn books_agree(&self) {
        books_agree(&self.plane, &self.core).await;
    }
}

/// No node is over capacity, and the core comes to count on each what the API server shows.
/// Only the requests of containers are summed.
pub async fn books_agree(plane: &Plane, core: &Core) {
    eventually("the books agree", async || {
        let mut real = Usage::new();
        for pod in
            plane.list("/api/v1/pods?fieldSelector=spec.nodeName!=,status.phase!=Succeeded").await
        {
            let used = real.entry(text(&pod["spec"]["nodeName"])).or_default();
            let containers = pod["spec"]["containers"].as_array().unwrap().iter();
            used.0 += containers.map(|it| millicores(&it["resources"]["requests"])).sum::<i64>();
            used.1 += 1;
        }
        let nodes = plane.list("/api/v1/nodes").await;
        real.retain(|name, (used, _)| {
            let node = nodes.iter().find(|node| node["metadata"]["name"] == *name);
            let room = node.map(|node| millicores(&node["status"]["allocatable"]));
            room.inspect(|room| assert!(*used <= *room, "node {name} has {used}m of {room}m"))
                .is_some()
        });
        let counted = core.usage().await?;
        (counted == real)
            .then_some(())
            .ok_or_else(|| format!("the core has {counted:?} for {real:?}"))
    })
    .await;
}

fn millicores(amounts: &Value) -> i64 {
    let cpu = amounts["cpu"].as_str().unwrap_or("0");
    cpu.strip_suffix('m')
        .map_or_else(|| cpu.parse::<i64>().unwrap() * 1000, |it| it.parse().unwrap())
}
