//! A control plane on loopback, and an administrator's view of it.

use std::path::{Path, PathBuf};
use std::process::Command;

use futures::StreamExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use tempfile::TempDir;

use super::*;

pub const PODS: &str = "/api/v1/namespaces/default/pods";
const SHARED_DEVICES: &str = "--feature-gates=DRAConsumableCapacity=true";
const ADMIN_TOKEN: &str = "token-of-the-test-administrator";

pub struct Plane {
    pub admin: Admin,
    pub port: u16,
    pub api_server: Process,
    pub etcd_url: String,
    others: Vec<Process>,
    pub dir: TempDir,
}

impl std::ops::Deref for Plane {
    type Target = Admin;

    fn deref(&self) -> &Admin {
        &self.admin
    }
}

impl Plane {
    pub async fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| std::fs::write(dir.path().join(name), text).unwrap();
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        write("api.crt", &identity.cert.pem());
        write("api.key", &identity.signing_key.serialize_pem());
        write("tokens.csv", &format!("{ADMIN_TOKEN},admin,1,system:masters\n"));

        let [etcd_url, peers] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let etcd = Process::spawn(command(asset("etcd"), dir.path()).args([
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            &format!("--listen-client-urls={etcd_url}"),
            &format!("--advertise-client-urls={etcd_url}"),
            &format!("--listen-peer-urls={peers}"),
        ]));
        let port = free_port();
        let api_server = api_server(dir.path(), &etcd_url, port);
        let file = Kubeconfig::read_from(kubeconfig(dir.path(), port, "admin", ADMIN_TOKEN));
        let options = KubeConfigOptions::default();
        let mut config =
            kube::Config::from_custom_kubeconfig(file.unwrap(), &options).await.unwrap();
        // A refused eviction is a 429, which the client would wait out.
        (config.proxy_url, config.default_retry) = (None, false);
        let admin = Admin(kube::Client::try_from(config).unwrap());
        admin.ready().await;
        Self { admin, port, api_server, etcd_url, others: vec![etcd], dir }
    }

    pub async fn restart_api_server(&mut self) {
        self.api_server.kill();
        self.api_server = api_server(self.dir.path(), &self.etcd_url, self.port);
        self.ready().await;
    }

    pub fn kubeconfig(&self, user: &str, token: &str) -> PathBuf {
        kubeconfig(self.dir.path(), self.port, user, token)
    }

    /// One of the Kubernetes programs, as the administrator of this plane.
    pub fn tool(&self, name: &str) -> Command {
        let mut command = command(asset(name), self.dir.path());
        command.arg("--kubeconfig=admin.kubeconfig");
        command
    }

    pub async fn run(&self, tool: &str, args: &[&str]) -> String {
        let output =
            tokio::process::Command::from(self.tool(tool)).args(args).output().await.unwrap();
        assert!(
            output.status.success(),
            "{tool} {args:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// `kubectl apply` of a file in `examples`.
    pub async fn apply_example(&self, name: &str) {
        self.run("kubectl", &["apply", "-f", &example_path(name)]).await;
    }

    pub fn start_controllers(&mut self, names: &str) {
        self.others.push(Process::spawn(self.tool("kube-controller-manager").args([
            "--leader-elect=false",
            "--secure-port=0",
            "--pvclaimbinder-sync-period=1s",
            "--kube-api-qps=500",
            "--kube-api-burst=500",
            &format!("--controllers={names}"),
        ])));
    }

    pub fn start_kubelet(&self) {
        tokio::spawn(kubelet::run(self.admin.clone()));
    }

    /// The stock scheduler, with its rate limit out of the way.
    pub fn start_kube_scheduler(&self, settings: Value) -> Process {
        let config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": "admin.kubeconfig", "qps": 5000, "burst": 5000},
            "leaderElection": {"leaderElect": false},
        })
        .with(settings);
        std::fs::write(self.dir.path().join("scheduler.json"), config.to_string()).unwrap();
        Process::spawn(self.tool("kube-scheduler").args([
            "--config=scheduler.json",
            "--secure-port=0",
            SHARED_DEVICES,
        ]))
    }
}

pub fn example_path(name: &str) -> String {
    format!("{}/examples/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn api_server(dir: &Path, etcd: &str, port: u16) -> Process {
    Process::spawn(command(asset("kube-apiserver"), dir).args([
        &format!("--etcd-servers={etcd}"),
        &format!("--secure-port={port}"),
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--tls-cert-file=api.crt",
        "--tls-private-key-file=api.key",
        "--service-account-key-file=api.crt",
        "--service-account-signing-key-file=api.key",
        "--service-account-issuer=https://127.0.0.1",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--endpoint-reconciler-type=none",
        // With an older etcd it would refuse the watches of Java's client.
        "--feature-gates=WatchList=false",
        SHARED_DEVICES,
        "--disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection,TaintNodesByCondition",
    ]))
}

fn kubeconfig(dir: &Path, port: u16, user: &str, token: &str) -> PathBuf {
    let server = format!("https://127.0.0.1:{port}");
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": dir.join("api.crt")}}],
        "users": [{"name": user, "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
        "current-context": "test",
    });
    let path = dir.join(format!("{user}.kubeconfig"));
    std::fs::write(&path, config.to_string()).unwrap();
    path
}

#[derive(Clone)]
pub struct Admin(pub kube::Client);

impl Admin {
    async fn ready(&self) {
        for path in ["/readyz", "/api/v1/namespaces/default"] {
            eventually("the API server is up", async || self.call("GET", path, &Value::Null).await)
                .await;
        }
    }

    pub async fn call(&self, method: &str, path: &str, body: &Value) -> Result<String, String> {
        let kind = match method {
            "PATCH" if path.contains("/podgroups/") => "merge-patch+json",
            "PATCH" => "strategic-merge-patch+json",
            _ => "json",
        };
        let request = http::Request::builder().method(method).uri(path);
        let request = request.header("content-type", format!("application/{kind}"));
        let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
        let answer = self.0.request_text(request.body(body).unwrap()).await;
        answer.map_err(|error| format!("{method} {path}: {error}"))
    }

    pub async fn find(&self, path: &str) -> Result<Value, String> {
        Ok(serde_json::from_str(&self.call("GET", path, &Value::Null).await?).unwrap())
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.find(path).await.unwrap()["items"].take()).unwrap()
    }

    pub async fn create(&self, object: Value) -> Value {
        serde_json::from_str(&self.call("POST", &collection(&object), &object).await.unwrap())
            .unwrap()
    }

    /// The API server keeps only a node's status on creation.
    pub async fn create_with_status(&self, object: &Value) {
        self.call("POST", &collection(object), object).await.unwrap();
        if !object["status"].is_null() && object["kind"] != "Node" {
            self.patch(&format!("{}/status", path_of(object)), json!({"status": object["status"]}))
                .await;
        }
    }

    /// Has the API server soon refuse a pod's subresource, unless a CEL expression holds.
    /// Gives the path whose deletion ends that.
    pub async fn forbid(&self, name: &str, resource: &str, unless: &str) -> String {
        let group = "admissionregistration.k8s.io/v1";
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource]});
        let policy = object(group, "ValidatingAdmissionPolicy", name).spec(json!({
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [{"expression": unless}],
        }));
        let binding = object(group, "ValidatingAdmissionPolicyBinding", name);
        let binding = binding.spec(json!({"policyName": name, "validationActions": ["Deny"]}));
        self.create_all([policy, binding.clone()]).await;
        path_of(&binding)
    }

    /// Asks the API server for a dry run.
    pub async fn would_evict(&self, pod: &Value) -> bool {
        let eviction = object("policy/v1", "Eviction", &name_of(pod));
        self.call("POST", &format!("{}/eviction?dryRun=All", path_of(pod)), &eviction).await.is_ok()
    }

    pub async fn create_all(&self, objects: impl IntoIterator<Item = Value>) {
        let create =
            async |object| _ = self.call("POST", &collection(&object), &object).await.unwrap();
        futures::stream::iter(objects).for_each_concurrent(8, create).await;
    }

    pub async fn patch(&self, path: &str, patch: Value) {
        self.call("PATCH", path, &patch).await.unwrap();
    }

    /// Without a grace period.
    pub async fn delete(&self, path: &str) {
        self.call("DELETE", path, &json!({"gracePeriodSeconds": 0})).await.unwrap();
    }

    /// Ends a pod as its kubelet would.
    pub async fn finish(&self, name: &str, phase: &str) {
        self.patch(&format!("{}/status", pod_path(name)), json!({"status": {"phase": phase}}))
            .await;
    }

    pub async fn pod(&self, name: &str) -> Value {
        self.find(&pod_path(name)).await.unwrap()
    }

    /// The pods of the default namespace that a label selector picks.
    pub async fn pods(&self, selector: &str) -> Vec<Value> {
        self.list(&format!("{PODS}?labelSelector={selector}")).await
    }

    /// Waits for the pod's node.
    pub async fn bound(&self, name: &str) -> String {
        eventually(&format!("pod {name} is bound"), async || {
            let pod = self.find(&pod_path(name)).await?;
            node_of(&pod).map(str::to_owned).ok_or_else(|| pod["status"].to_string())
        })
        .await
    }

    /// Waits until exactly this many of the selected pods are bound.
    pub async fn count_bound(&self, selector: &str, count: usize) -> Vec<Value> {
        eventually(&format!("{count} pods with {selector} are bound"), async || {
            let pods = self.pods(selector).await.into_iter();
            let (bound, rest): (Vec<_>, Vec<_>) = pods.partition(|pod| node_of(pod).is_some());
            let state = format!(
                "{} are; {:?}",
                bound.len(),
                rest.first().map(|it| it["status"].to_string())
            );
            (bound.len() == count).then_some(bound).ok_or(state)
        })
        .await
    }

    /// Waits for `PodScheduled=False` with this reason and these words. The pod must stay unbound.
    pub async fn pending(&self, name: &str, reason: &str, words: &str) {
        eventually(&format!("pod {name} is {reason} with {words:?}"), async || {
            let pod = self.find(&pod_path(name)).await?;
            assert_eq!(node_of(&pod), None, "pod {name} should be {reason}");
            let shown = condition(&pod, "PodScheduled");
            let says = shown["message"].as_str().is_some_and(|message| message.contains(words));
            (shown["reason"] == reason && says).then_some(()).ok_or_else(|| shown.to_string())
        })
        .await;
    }

    /// Waits until this many of the selected pods are `Unschedulable`, and that many `Waiting`.
    pub async fn count_pending(&self, selector: &str, expected: [usize; 2]) -> Vec<Value> {
        eventually(&format!("{expected:?} pods with {selector} are pending"), async || {
            let pods = self.pods(selector).await;
            let with = |reason| {
                pods.iter().filter(move |it| condition(it, "PodScheduled")["reason"] == reason)
            };
            let counts = ["Unschedulable", "Waiting"].map(|reason| with(reason).count());
            (counts == expected)
                .then(|| with("Unschedulable").cloned().collect())
                .ok_or(format!("{counts:?}"))
        })
        .await
    }

    /// Waits for an event about the named object, and gives its message.
    pub async fn event(&self, name: &str, reason: &str) -> String {
        let path =
            format!("/api/v1/events?fieldSelector=involvedObject.name={name},reason={reason}");
        eventually(&format!("{name} has the event {reason}"), async || {
            let event = self.list(&path).await.pop().ok_or_else(String::new)?;
            Ok(text(&event["message"]))
        })
        .await
    }
}
