//! The container image, run as the chart's pod would be. `.ci/image` runs this.

use std::path::Path;
use std::process::Command;

use crate::chart::{mounted_files, pod_spec};
use crate::harness::*;

fn buildah(plane: &Plane) -> Command {
    let store = std::env::var("IMAGE_STORE").expect("run this through .ci/image");
    let mut command = command("buildah", plane.dir.path());
    command.env("PATH", std::env::var("PATH").unwrap());
    command.args(["--root", &store, "--runroot", &store, "--storage-driver=vfs"]);
    command
}

/// With the container's own command, arguments and mounts. Each volume is a folder of its name.
fn run(plane: &Plane, container: &Value) -> Process {
    let name = text(&container["name"]);
    let made = buildah(plane).args(["from", "--pull-never", "--name", &name, "allot"]).output();
    assert!(made.as_ref().unwrap().status.success(), "{made:?}");
    let list = |key: &str| container[key].as_array().unwrap().iter();
    let mut command = buildah(plane);
    command.args(["run", "--isolation=chroot", "--env=KUBERNETES_SERVICE_HOST=127.0.0.1"]);
    command.arg(format!("--env=KUBERNETES_SERVICE_PORT={}", plane.port));
    // The data stays in the image's own folder, which its user must be able to write.
    for mount in list("volumeMounts").filter(|it| it["name"] != "data") {
        let folder = plane.dir.path().join(text(&mount["name"]));
        command.arg(format!("--volume={}:{}:ro", folder.display(), text(&mount["mountPath"])));
    }
    let words = list("command").chain(list("args")).map(text);
    command.args([&name, "--"]).args(words.map(|it| it.replace("$(POD_IP)", "127.0.0.1")));
    Process::spawn(&mut command)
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
    let _containers = [1, 0].map(|index| run(&plane, &spec["containers"][index]));
    plane.create_all([node("a", "1"), pod("small", "1"), pod("large", "2")]).await;
    plane.bound("small").await;
    plane.pending("large", "Unschedulable", "").await;

    let user = ["inspect", "--type=image", "--format={{.OCIv1.Config.User}}", "allot"];
    let user = String::from_utf8(buildah(&plane).args(user).output().unwrap().stdout).unwrap();
    assert_eq!(user.trim(), format!("{0}:{0}", spec["securityContext"]["runAsUser"]));
}
