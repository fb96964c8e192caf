use crate::harness::*;

const BOUND: &str = "pods{state=\"bound\"}";

#[tokio::test]
#[ignore = "needs a control plane"]
async fn two_thousand_pods_survive_the_death_of_the_core_and_then_of_the_shim() {
    let plane = Plane::start().await;
    install(&plane, &[]).await;
    // They fill the nodes exactly, so room that is lost or given twice shows.
    plane.create_all((0..100).map(|n| node(&format!("n{n}"), "2"))).await;
    let pods = |numbers: std::ops::Range<u32>| numbers.map(|n| pod(&format!("p{n}"), "100m"));
    plane.create_all(pods(0..1000)).await;
    let mut core = Core::start(&plane, &[]);
    let mut shim = Shim::start(&plane, &core.address, &[]).await;

    until("binding has begun", async || shim.metric(BOUND).await >= 100).await;
    core.process.kill();
    shim.is("waiting for the core").await;
    plane.create_all(pods(1000..2000)).await;
    let before = shim.metric(BOUND).await;
    core.restart();
    until("binding goes on", async || shim.metric(BOUND).await >= before + 100).await;
    shim.process.kill();
    let unbound = format!("{PODS}?fieldSelector=spec.nodeName=&limit=1");
    assert!(
        !plane.list(&unbound).await.is_empty(),
        "the shim was killed too late to prove anything"
    );

    let shim = Shim::start(&plane, &core.address, &[]).await;
    until("all are bound", async || shim.metric(BOUND).await == 2000).await;
    assert_eq!(plane.list(&unbound).await, Vec::<Value>::new());
    books_agree(&plane, &core).await;
    assert!(core.usage().await.unwrap().values().all(|used| *used == (2000, 20)));
    assert_eq!(core.applications().await.iter().map(|it| it.pending_asks).sum::<u64>(), 0);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn one_replica_leads_and_another_takes_over() {
    let plane = Plane::start().await;
    install(&plane, &[]).await;
    plane.create(node("a", "2")).await;
    let cores = [(); 2].map(|()| Core::start(&plane, &[]));
    let first = Shim::start(&plane, &cores[0].address, &["--lease-duration=8s"]).await;
    first.is("scheduling").await;
    let mut second = Shim::start(&plane, &cores[1].address, &[]).await;
    second.process.logged("leads").await;
    second.is("standing by").await;
    plane.create(pod("one", "1")).await;
    plane.bound("one").await;
    assert_eq!(second.metric("registrations_total").await, 0);

    // The paused leader wakes to a pod that seems to fit, and must leave it alone.
    first.process.signal(Signal::STOP);
    plane.create(pod("stale", "1")).await;
    plane.create(foreign("theirs", "1", "a")).await;
    second.is("scheduling").await;
    first.process.signal(Signal::CONT);
    first.process.logged("lost the lease").await;
    plane.pending("stale", "Unschedulable", "").await;
    assert_eq!(first.metric("leader").await, 0);

    second.process.signal(Signal::TERM);
    assert!(second.process.exit().await.success());
    let lease =
        plane.find("/apis/coordination.k8s.io/v1/namespaces/allot/leases/allot").await.unwrap();
    let holder = second.process.logged("\"leading\"").await["identity"].take();
    assert_ne!(lease["spec"]["holderIdentity"], holder, "a leader that stops gives the lease back");
    plane.delete(&pod_path("theirs")).await;
    plane.bound("stale").await;
    books_agree(&plane, &cores[0]).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_shim_follows_the_leading_core() {
    let plane = Plane::start().await;
    install(&plane, &[]).await;
    plane.create_all([node("a", "2"), pod("one", "1")]).await;
    let etcd = ["--etcd", &plane.etcd_url];
    let leader = Core::start(&plane, &etcd);
    until("a core leads", async || {
        let answer = leader.admin().list_shims(proto::admin::ListShimsRequest {}).await;
        answer.is_ok()
    })
    .await;
    let standby = Core::start(&plane, &etcd);
    standby.process.logged("\"listening\"").await;
    let shim = Shim::start(&plane, &format!("{},{}", standby.address, leader.address), &[]).await;
    plane.bound("one").await;

    leader.process.signal(Signal::STOP);
    plane.create_all([pod("two", "1"), pod("large", "2")]).await;
    plane.bound("two").await;
    leader.process.signal(Signal::CONT);
    plane.pending("large", "Unschedulable", "").await;
    books_agree(&plane, &standby).await;
    assert!(shim.metric("registrations_total").await >= 2);
}
