use std::path::Path;
use std::process::Command;

use k8s_openapi::ByteString;

use crate::harness::*;

const SECRET: &str = "/api/v1/namespaces/allot/secrets/allot";

async fn secret(plane: &Plane) -> Vec<(String, String)> {
    let data = plane.find(SECRET).await.unwrap()["data"].take();
    let data: std::collections::BTreeMap<String, ByteString> =
        serde_json::from_value(data).unwrap();
    data.into_iter().map(|(key, bytes)| (key, String::from_utf8(bytes.0).unwrap())).collect()
}

/// What the chart's containers find in `/etc/allot`.
pub async fn mounted_files(plane: &Plane) -> Vec<(String, String)> {
    let identities = text(&plane.find(CONFIG_MAP).await.unwrap()["data"]["identities.yaml"]);
    [secret(plane).await, vec![("identities.yaml".to_owned(), identities)]].concat()
}

pub async fn pod_spec(plane: &Plane, namespace: &str) -> Value {
    let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments/allot");
    plane.find(&path).await.unwrap()["spec"]["template"]["spec"].take()
}

/// Installs or upgrades the release `allot`. Gives Helm's error if it refuses.
async fn release(plane: &Plane, namespace: &str, values: &str) -> Result<(), String> {
    let mut helm = tokio::process::Command::from(plane.tool("helm"));
    helm.args(["upgrade", "--install", "allot", CHART, "--create-namespace", "-n", namespace]);
    let output = helm.args(["--disable-openapi-validation", "--set", values]).output().await;
    let output = output.unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
}

async fn may(plane: &Plane, namespace: &str, verb: &str, resource: &str) -> bool {
    let wish = json!({"verb": verb, "resource": resource, "namespace": "allot"});
    let user = format!("system:serviceaccount:{namespace}:allot");
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview"});
    let review = review.spec(json!({"user": user, "resourceAttributes": wish}));
    plane.create(review).await["status"]["allowed"] == true
}

/// A container's own arguments, with its files in the test's folder and its ports on loopback.
/// The pod has only an IPv6 address.
fn run_as(container: &Value, program: &Path, plane: &Plane, grpc: u16) -> Command {
    let mut command = command(program, plane.dir.path());
    for arg in container["args"].as_array().unwrap().iter().map(text) {
        let arg = arg
            .replace("/etc/allot", &text(&container["name"]))
            .replace(":9081", &format!(":{grpc}"))
            .replace("$(POD_IP):9082", "::1:0")
            .replace("--http=:9080", "--http=[::1]:0");
        assert!(!arg.starts_with("--http=") || arg.contains("::1"), "{arg} is for IPv4 alone");
        command.arg(arg);
    }
    command.env("ALLOT_DATA_DIR", "data").arg("--log-level=trace");
    command
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_chart_runs_with_tls_and_few_rights() {
    let plane = Plane::start().await;
    install(&plane, &[]).await;
    let secrets = secret(&plane).await;
    let spec = pod_spec(&plane, "allot").await;
    // The namespace enforces the restricted Pod Security Standard.
    let replica = object("v1", "Pod", "replica").spec(spec.clone());
    plane.call("POST", "/api/v1/namespaces/allot/pods?dryRun=All", &replica).await.unwrap();

    for (name, content) in &mounted_files(&plane).await {
        for mount in ["core", "shim"].map(|name| plane.dir.path().join(name)) {
            std::fs::create_dir_all(&mount).unwrap();
            std::fs::write(mount.join(name), content).unwrap();
        }
    }
    let port = free_port();
    let core = Process::spawn(&mut run_as(&spec["containers"][1], &core_binary(), &plane, port));
    let token = plane.dir.path().join("shim/shim.token");
    let right = std::fs::read_to_string(&token).unwrap();
    std::fs::write(&token, "a-token-that-nobody-knows").unwrap();
    let mut shim = run_as(&spec["containers"][0], &shim_binary(), &plane, port);
    let shim = Shim::spawn(shim.args(["--kubeconfig=shim.kubeconfig", "--namespace=allot"])).await;
    shim.process.logged("Unauthenticated").await;
    std::fs::write(&token, format!("\u{feff}{right}\r\n")).unwrap();

    plane.create_all([node("a", "1"), pod("small", "1"), pod("large", "2")]).await;
    plane.bound("small").await;
    plane.pending("large", "Unschedulable", "").await;
    let logs = shim.process.log() + &core.log();
    for hidden in [&right, "a-token-that-nobody-knows", "eyJhbGci", "PRIVATE KEY"] {
        assert!(!logs.contains(hidden), "a log has {hidden}");
    }

    for (verb, resource) in [
        ("get", "secrets"),
        ("list", "configmaps"),
        ("patch", "pods"),
        ("create", "pods"),
        ("delete", "pods"),
        ("patch", "nodes"),
    ] {
        assert!(!may(&plane, "allot", verb, resource).await, "{verb} {resource}");
    }

    install_kind(&plane, "monitoring.coreos.com/v1", "ServiceMonitor").await;
    let monitors = "/apis/monitoring.coreos.com/v1/servicemonitors";
    let values = "--set=serviceMonitor.enabled=true,replicas=2";
    plane.run("helm", &["upgrade", "allot", CHART, "-n", "allot", values]).await;
    assert_eq!(plane.list(monitors).await[0]["spec"]["endpoints"][1]["scheme"], "https");
    assert!(secret(&plane).await == secrets, "an upgrade keeps the credentials");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_client_certificate_is_enough_to_schedule_and_to_bring_queues() {
    let plane = Plane::start().await;
    let queues = format!("queues={CHART}/../../examples/queues.yaml");
    install(&plane, &[]).await;
    plane.run("helm", &["upgrade", "allot", CHART, "-n", "allot", "--set-file", &queues]).await;
    let client = rcgen::generate_simple_self_signed(["shim.example.com".to_owned()]).unwrap();
    let identity = "{name: shim, role: shim, rmID: kubernetes, certificate: shim.example.com}";
    for (name, content) in [
        ("shim.crt", client.cert.pem()),
        ("shim.key", client.signing_key.serialize_pem()),
        ("identities.yaml", format!("identities: [{identity}]")),
    ] {
        std::fs::write(plane.dir.path().join(name), content).unwrap();
    }
    let tls = [
        "--tls-cert=api.crt",
        "--tls-key=api.key",
        "--tls-client-ca=shim.crt",
        "--identities=identities.yaml",
    ];
    let core = Core::start(&plane, &tls);
    let credentials = ["--core-ca=api.crt", "--core-cert=shim.crt", "--core-key=shim.key"];
    let shim = Shim::start(&plane, &core.address, &credentials).await;
    shim.is("scheduling").await;

    let own = "partitions: [{queues: [{name: root, submitacl: '*', queues: [{name: new}]}]}]";
    plane.patch(CONFIG_MAP, json!({"data": {"queues.yaml": own}})).await;
    shim.process.logged("took the new queue file").await;
    plane.create_all([node("a", "1"), pod("one", "1").labels(json!({"queue": "root.new"}))]).await;
    plane.bound("one").await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn releases_of_one_name_in_two_namespaces_share_neither_rights_nor_pods() {
    let plane = Plane::start().await;
    let scheduler =
        async |namespace| text(&pod_spec(&plane, namespace).await["containers"][0]["args"][0]);
    release(&plane, "first", "replicas=1").await.unwrap();
    let error = release(&plane, "second", "schedulerName=allot").await.unwrap_err();
    assert!(error.contains("the namespace first has the schedulerName allot"), "{error}");
    release(&plane, "second", "standInPods=true").await.unwrap();
    assert_eq!(scheduler("first").await, "--scheduler-name=allot");
    assert_eq!(scheduler("second").await, "--scheduler-name=allot-second");
    eventually("it has its rights", async || {
        may(&plane, "second", "create", "pods").await.then_some(()).ok_or_else(String::new)
    })
    .await;
    assert!(may(&plane, "first", "list", "nodes").await);
    assert!(!may(&plane, "first", "create", "pods").await);

    plane.run("helm", &["uninstall", "allot", "-n", "first"]).await;
    assert!(may(&plane, "second", "list", "nodes").await);
    release(&plane, "second", "replicas=1").await.unwrap();
    assert_eq!(scheduler("second").await, "--scheduler-name=allot-second");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn rollouts_outlast_the_pod_and_the_release() {
    const CLAIM: &str = "/api/v1/namespaces/allot/persistentvolumeclaims/allot";
    let plane = Plane::start().await;
    let claim_in_use = async || {
        let volumes = pod_spec(&plane, "allot").await["volumes"].take();
        let data = volumes.as_array().unwrap().iter().find(|volume| volume["name"] == "data");
        data.unwrap()["persistentVolumeClaim"]["claimName"].clone()
    };
    release(&plane, "allot", "rollouts=false").await.unwrap();
    for (values, cause) in [
        ("rollouts=true", "no default StorageClass"),
        ("rollouts=true,replicas=2", "rollouts needs replicas: 1"),
    ] {
        let error = release(&plane, "allot", values).await.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }

    let mut class = object("storage.k8s.io/v1", "StorageClass", "standard");
    class["provisioner"] = json!("example.com/disks");
    class["metadata"]["annotations"] =
        json!({"storageclass.kubernetes.io/is-default-class": "true"});
    plane.create(class).await;
    release(&plane, "allot", "rollouts=true").await.unwrap();
    assert_eq!(claim_in_use().await, "allot");
    let made = plane.find(CLAIM).await.unwrap()["metadata"].take();

    let own = "rollouts=true,core.dataVolume.persistentVolumeClaim.claimName=mine";
    release(&plane, "allot", own).await.unwrap();
    assert_eq!(claim_in_use().await, "mine");
    release(&plane, "allot", "rollouts=true").await.unwrap();
    plane.run("helm", &["uninstall", "allot", "-n", "allot"]).await;
    release(&plane, "allot", "rollouts=true").await.unwrap();
    let kept = plane.find(CLAIM).await.unwrap()["metadata"].take();
    assert_eq!((&kept["uid"], &kept["deletionTimestamp"]), (&made["uid"], &Value::Null));
    assert_eq!(claim_in_use().await, "allot");
}
