//! Starting an operator against a test's control plane.

use std::path::Path;
use std::process::Command;

use k8s_openapi::ByteString;

use crate::harness::*;

/// Of something that `.ci/operators` has installed.
pub fn path(name: &str) -> String {
    format!("{}/{name}", std::env::var("OPERATORS").expect("run this through .ci/operators"))
}

pub fn operator(plane: &Plane, name: &str) -> Command {
    let mut command = command(path(&format!("{name}/operator")), plane.dir.path());
    command.arg("--kubeconfig=admin.kubeconfig");
    command
}

/// Those of a file or a folder, without making them.
pub async fn objects_in(plane: &Plane, file: &str) -> Vec<Value> {
    let args = ["create", "--dry-run=client", "--validate=false", "-o=json", "-f", file];
    let printed = plane.run("kubectl", &args).await;
    serde_json::Deserializer::from_str(&printed).into_iter().map(Result::unwrap).collect()
}

pub async fn install_kinds(plane: &Plane, file: &str) {
    plane.run("kubectl", &["create", "--validate=false", "-f", &path(file)]).await;
    kinds_are_served(plane).await;
}

pub async fn kinds_are_served(plane: &Plane) {
    until("the kinds are served", async || {
        let kinds = plane.list("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").await;
        kinds.iter().all(|kind| condition(kind, "Established")["status"] == "True")
    })
    .await;
}

/// The API server's own, which is for loopback.
pub fn copy_certificate(plane: &Plane, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for kind in ["crt", "key"] {
        let from = plane.dir.path().join(format!("api.{kind}"));
        std::fs::copy(from, to.join(format!("tls.{kind}"))).unwrap();
    }
}

/// Starts an operator that takes a configuration file, and points the API server at its webhooks.
pub async fn with_webhooks(
    plane: &Plane,
    name: &str,
    manifests: &str,
    config: Value,
    args: &[&str],
) -> Process {
    let (port, folder) = (free_port(), plane.dir.path());
    copy_certificate(plane, folder);
    let shared = json!({
        "kind": "Configuration",
        "webhook": {"host": "127.0.0.1", "port": port, "certDir": folder},
        "internalCertManagement": {"enable": false},
        "leaderElection": {"leaderElect": false},
        "metrics": {"bindAddress": "0"},
        "health": {"healthProbeBindAddress": "0"},
    });
    std::fs::write(folder.join("operator.json"), shared.with(config).to_string()).unwrap();
    let process = Process::spawn(operator(plane, name).arg("--config=operator.json").args(args));
    until("its webhooks are served", async || {
        tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_ok()
    })
    .await;

    let authority = ByteString(std::fs::read(folder.join("api.crt")).unwrap());
    let file = path(&format!("{name}/source/{manifests}/webhook/manifests.yaml"));
    for mut list in objects_in(plane, &file).await {
        for hook in list["webhooks"].as_array_mut().unwrap() {
            let route = text(&hook["clientConfig"]["service"]["path"]);
            let url = format!("https://127.0.0.1:{port}{route}");
            hook["clientConfig"] = json!({"url": url, "caBundle": authority});
        }
        plane.create(list).await;
    }
    process
}
