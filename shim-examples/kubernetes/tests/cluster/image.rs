//! The container image, by itself and as the chart's pod. `.ci/image` runs these.

use std::path::Path;
use std::process::Command;

use crate::chart::{mounted_files, pod_spec};
use crate::harness::*;

const BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";

fn buildah(folder: &Path) -> Command {
    let store = std::env::var("IMAGE_STORE").expect("run this through .ci/image");
    let mut command = command("buildah", folder);
    command.env("PATH", std::env::var("PATH").unwrap());
    command.args(["--root", &store, "--runroot", &store, "--storage-driver=vfs"]);
    command
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn image_config(folder: &Path) -> Value {
    let all = output(buildah(folder).args(["inspect", "--type=image", "allot"]));
    serde_json::from_str::<Value>(&all).unwrap()["OCIv1"]["config"].take()
}

fn words(list: &Value) -> impl Iterator<Item = String> {
    list.as_array().unwrap().iter().map(text)
}

/// A new container, with the image's user and variables. Arguments that are added go to its program.
fn container_command(folder: &Path, options: &[String], program: &Value) -> Command {
    let name = format!("c{}", fastrand::u64(..));
    output(buildah(folder).args(["from", "--pull-never", "--name", &name, "allot"]));
    let mut command = buildah(folder);
    command.args(["run", "--isolation=chroot"]).args(options);
    command.args([&name, "--"]).args(words(program));
    command
}

fn volume(from: &Path, to: &str) -> String {
    format!("--volume={}:{to}:ro", from.display())
}

/// With the container's own command, arguments and mounts. Each volume is a folder of its name.
fn run_in_pod(plane: &Plane, container: &Value) -> Process {
    let folder = plane.dir.path();
    let mut options = vec![
        "--env=KUBERNETES_SERVICE_HOST=127.0.0.1".to_owned(),
        format!("--env=KUBERNETES_SERVICE_PORT={}", plane.port),
    ];
    // The data stays in the image's own folder, which its user must be able to write.
    for mount in container["volumeMounts"].as_array().unwrap() {
        if mount["name"] != "data" {
            options.push(volume(&folder.join(text(&mount["name"])), &text(&mount["mountPath"])));
        }
    }
    let args = words(&container["args"]).map(|it| it.replace("$(POD_IP)", "127.0.0.1"));
    Process::spawn(container_command(folder, &options, &container["command"]).args(args))
}

fn write_all(folder: &Path, files: &[(String, String)]) {
    std::fs::create_dir(folder).unwrap();
    files.iter().for_each(|(name, content)| std::fs::write(folder.join(name), content).unwrap());
}

#[tokio::test]
#[ignore = "needs the image"]
async fn it_schedules_with_the_charts_arguments_and_is_not_root() {
    let plane = Plane::start().await;
    install(&plane, &[]).await;
    let (folder, files) = (plane.dir.path(), mounted_files(&plane).await);
    ["core", "shim"].into_iter().for_each(|name| write_all(&folder.join(name), &files));
    let account = [
        ("token", plane.run("kubectl", &["create", "token", "allot", "-n", "allot"]).await),
        ("ca.crt", std::fs::read_to_string(folder.join("api.crt")).unwrap()),
        ("namespace", "allot".to_owned()),
    ];
    write_all(&folder.join("account"), &account.map(|(name, content)| (name.to_owned(), content)));

    let spec = pod_spec(&plane, "allot").await;
    let _containers = [1, 0].map(|index| run_in_pod(&plane, &spec["containers"][index]));
    plane.create_all([node("a", "1"), pod("small", "1"), pod("large", "2")]).await;
    plane.bound("small").await;
    plane.pending("large", "Unschedulable", "").await;

    let user = format!("{0}:{0}", spec["securityContext"]["runAsUser"]);
    assert_eq!(image_config(folder)["User"], user);
}

#[tokio::test]
#[ignore = "needs the image"]
async fn by_itself_it_says_what_to_pass_and_then_answers_on_every_address() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, config) = (folder.path(), image_config(folder.path()));
    let run = || container_command(folder, &[], &config["Entrypoint"]);
    let mut refused = Process::spawn(run().args(words(&config["Cmd"])));
    assert!(!refused.exit().await.success());
    for flag in ["--identities", "--insecure"] {
        assert!(refused.log().contains(flag), "{}", refused.log());
    }

    // Like a published port, this address does not reach a server on 127.0.0.1.
    let _server = Process::spawn(run().args(words(&config["Cmd"])).arg("--insecure"));
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    until("it is ready", async || agent.get("http://127.0.0.2:9080/readyz").call().is_ok()).await;
    output(command(core_binary(), folder).args(["shims", "--server=127.0.0.2:9081"]));
}

#[tokio::test]
#[ignore = "needs the image"]
async fn without_a_ca_it_trusts_the_authorities_in_its_bundle() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    std::fs::write(folder.join("tls.crt"), identity.cert.pem()).unwrap();
    std::fs::write(folder.join("tls.key"), identity.signing_key.serialize_pem()).unwrap();
    let mut serve = command(core_binary(), folder);
    serve.args(["serve", "--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--log-format=json"]);
    let server = Process::spawn(serve.args(["--tls-cert=tls.crt", "--tls-key=tls.key"]));
    let address = text(&server.logged("\"listening\"").await["grpc"]);
    let list = |options: &[String]| {
        let mut command = container_command(folder, options, &image_config(folder)["Entrypoint"]);
        command.args(["shims", &format!("--server=https://{address}")]);
        command
    };

    // An empty bundle would be another error.
    let unknown = String::from_utf8(list(&[]).output().unwrap().stderr).unwrap();
    assert!(unknown.contains("UnknownIssuer"), "{unknown}");
    output(&mut list(&[volume(&folder.join("tls.crt"), BUNDLE)]));
}
