//! Whose configuration a shim has, and how it changes while work runs.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use allot_harness::*;
use rustix::process::Signal;

fn capped(cores: u32) -> String {
    queues(&[&format!("{{name: default, resources: {{max: {{vcore: {cores}}}}}}}")])
}

async fn cap(server: &Server, shim: &str) -> i64 {
    server.queue(shim, "root.default").await.unwrap().max["vcore"] / 1000
}

async fn serving(file: &Path) -> Server {
    Server::with_args(&["--config", file.to_str().unwrap()]).await
}

fn file_with(text: &str) -> (tempfile::TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("queues.yaml");
    fs::write(&file, text).unwrap();
    (directory, file)
}

async fn update(server: &Server, config: &str, epoch: u64) -> Result<Vec<String>, tonic::Status> {
    let request = admin::UpdateConfigRequest { shim: "rm".into(), config: config.into(), epoch };
    Ok(server.admin().update_config(request).await?.into_inner().warnings)
}

async fn config(server: &Server) -> admin::GetConfigResponse {
    server.admin().get_config(admin::GetConfigRequest::default()).await.unwrap().into_inner()
}

#[tokio::test]
async fn a_changed_file_reaches_only_the_shims_that_it_owns() {
    let (_directory, file) = file_with(&capped(1));
    let server = serving(&file).await;
    server.shim("own", &capped(7)).await;
    let mut stream = server.cluster("vcore=8").await.allocation_stream().await;
    stream.send(asking([ask("app", "a", "vcore=1"), ask("app", "b", "vcore=1")]));
    assert_eq!(keys(&stream.next().await.new), ["a"]);

    fs::write(&file, capped(2)).unwrap();
    assert_eq!(keys(&stream.next().await.new), ["b"]);
    server.shim("later", "").await;
    assert_eq!((cap(&server, "own").await, cap(&server, "later").await), (7, 2));
}

#[tokio::test]
async fn the_symlink_swap_of_a_config_map_reloads() {
    let directory = tempfile::tempdir().unwrap();
    let mount = directory.path();
    let publish = |cores: u32| {
        let version = format!("..{cores}");
        fs::create_dir(mount.join(&version)).unwrap();
        fs::write(mount.join(&version).join("queues.yaml"), capped(cores)).unwrap();
        symlink(version, mount.join("..data_tmp")).unwrap();
        fs::rename(mount.join("..data_tmp"), mount.join("..data")).unwrap();
        fs::remove_dir_all(mount.join(format!("..{}", cores - 1))).ok();
    };
    publish(1);
    symlink("..data/queues.yaml", mount.join("queues.yaml")).unwrap();
    let server = serving(&mount.join("queues.yaml")).await;
    server.shim("rm", "").await;
    for cores in [2, 3] {
        publish(cores);
        until("the new max holds", async || cap(&server, "rm").await == i64::from(cores)).await;
    }
}

#[tokio::test]
async fn a_bad_file_is_refused_by_name_and_the_old_one_goes_on() {
    let (_directory, file) = file_with(&capped(1));
    let server = serving(&file).await;
    server.shim("rm", "").await;
    let unknown_rule = capped(2) + "    placementrules: [{name: lottery}]\n";
    for (text, cause) in [
        (queues(&["{name: default, maxapplications: [1]}"]), "maxapplications"),
        (queues(&["{name: default, resourcez: {}}"]), "resourcez"),
        (unknown_rule, "lottery"),
        (String::new(), "the file is empty"),
    ] {
        fs::write(&file, text).unwrap();
        assert!(server.process.log.containing(cause).await.contains("kept the old configuration"));
        assert_eq!(cap(&server, "rm").await, 1);
    }
    let scrape = server.scrape().await;
    assert_eq!(scrape.sum("allot_config_file_valid", &[]), Some(0.0));
    assert!(scrape.sum("allot_config_reloads_total", &[("result", "failure")]) >= Some(4.0));

    fs::write(&file, capped(3)).unwrap();
    until("the mended file holds", async || cap(&server, "rm").await == 3).await;
    assert_eq!(server.scrape().await.sum("allot_config_file_valid", &[]), Some(1.0));
}

#[tokio::test]
async fn an_admins_change_says_how_long_it_lasts_and_sighup_ends_it() {
    let (_directory, file) = file_with(&capped(1));
    let server = serving(&file).await;
    server.shim("rm", "").await;
    let warnings = update(&server, &capped(5), 0).await.unwrap();
    assert!(warnings.last().unwrap().contains("until the server's --config file is reloaded"));
    let shown = config(&server).await;
    assert_eq!((shown.source(), shown.overridden), (admin::ConfigSource::File, true));
    assert_eq!((shown.config, cap(&server, "rm").await), (capped(5), 5));

    server.process.signal(Signal::HUP);
    until("the file holds again", async || cap(&server, "rm").await == 1).await;
}

#[tokio::test]
async fn a_shim_changes_its_own_configuration() {
    let server = Server::start().await;
    let shim = server.shim("rm", "").await;
    assert_eq!(config(&server).await.source(), admin::ConfigSource::Default);
    assert_eq!(update(&server, &capped(2), shim.epoch).await.unwrap(), [""; 0]);
    assert_eq!(config(&server).await.source(), admin::ConfigSource::Shim);

    let stale = update(&server, &capped(3), shim.epoch - 1).await.unwrap_err();
    let bad = update(&server, "partitions: 3", shim.epoch).await.unwrap_err();
    assert_eq!((stale.code(), bad.code()), (Code::FailedPrecondition, Code::InvalidArgument));
    assert_eq!(cap(&server, "rm").await, 2);

    update(&server, &capped(9), 0).await.unwrap();
    update(&server, "", 0).await.unwrap();
    assert_eq!(cap(&server, "rm").await, 2);
}

#[tokio::test]
async fn a_removed_queue_drains_and_keeps_its_work() {
    let server = Server::start().await;
    let shim = server.shim("rm", &capped(4)).await.with_cluster("vcore=4").await;
    shim.allocation_call(asking([ask("app", "a", "vcore=1")])).await;
    update(&server, &queues(&["{name: other}"]), shim.epoch).await.unwrap();

    let queue = server.queue("rm", "root.default").await.unwrap();
    assert_eq!((queue.draining, queue.allocations), (true, 1));
    assert_eq!(shim.submit([application("late", "root.default")]).await.rejected.len(), 1);
}
