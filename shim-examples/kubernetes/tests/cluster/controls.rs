//! What an operator does with `allot`, and what it is told.

use crate::harness::*;

fn allot(cluster: &Cluster, args: &[&str]) {
    let mut command = command(core_binary(), cluster.dir.path());
    let output = command.args(args).args(["--server", &cluster.core.address]).output().unwrap();
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
}

fn of(app: &str, number: usize) -> Value {
    let labels = json!({"applicationId": app, "queue": "root.first"});
    pod(&format!("{app}-{number}"), "1").labels(labels).annotations(json!({"allot/run-time": "1h"}))
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_job_is_forecast_held_moved_and_killed() {
    let mut cluster = Cluster::start([node("a", "2")]).await;
    cluster.set_queues(json!([{"name": "first"}, {"name": "second"}])).await;
    cluster.start_kubelet();
    cluster.create_all((0..2).map(|n| of("old", n))).await;
    cluster.count_bound("", 2).await;
    cluster.create(of("new", 0)).await;
    let event = cluster.event("new-0", "FailedScheduling").await;
    assert!(event.contains("Expected start: 2") && event.contains("it waits for old"), "{event}");
    cluster.pending("new-0", "Unschedulable", "").await;
    assert!(!cluster.pod("new-0").await["status"].to_string().contains("Expected"));

    allot(&cluster, &["hold", "new"]);
    allot(&cluster, &["move", "old", "root.second"]);
    cluster.pending("new-0", "Waiting", "put it on hold").await;
    cluster.core.restart();
    until("the move is in force again", async || {
        cluster
            .core
            .applications()
            .await
            .iter()
            .any(|it| it.id == "old" && it.queue == "root.second")
    })
    .await;

    cluster.create(of("old", 2)).await;
    cluster.pending("old-2", "Unschedulable", "").await;
    allot(&cluster, &["kill", "old"]);
    until("its pods are gone", async || cluster.pods("applicationId=old").await.is_empty()).await;
    cluster.create(of("other", 0)).await;
    cluster.bound("other-0").await;
    cluster.pending("new-0", "Waiting", "put it on hold").await;
    allot(&cluster, &["release", "new"]);
    cluster.bound("new-0").await;
    cluster.books_agree().await;
}
