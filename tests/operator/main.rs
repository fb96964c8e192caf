//! What operators see: the command line, the REST routes, the dashboard and the alerts.

mod cli;
mod controls;
mod dashboards;
mod foresight;
mod manual;
mod rest;

use allot_harness::*;

const QUEUES: &str = "
partitions:
  - name: default
    queues:
      - name: root
        submitacl: '*'
        queues:
          - name: teams
            resources: {max: {vcore: 3}}
            limits:
              - {users: [ann], maxresources: {vcore: 3}}
              - {groups: [ml], maxapplications: 5}
              - {users: ['*'], maxapplications: 2}
            queues:
              - {name: a, resources: {guaranteed: {vcore: 1}}}
              - {name: b}
          - name: web
";

/// On one of two nodes, `train` runs two asks and has one over its queue's max, beside
/// a foreign pod. `big` is gated, and `lost` was rejected.
async fn busy_cluster(flags: &[&str]) -> (Server, Shim) {
    let server = Server::with_args(flags).await;
    let shim = server.shim("rm", QUEUES).await;
    let labels = [("zone".into(), "a".into())].into();
    let traits = Some(si::NodeTraits { labels, ..Default::default() });
    let action = si::node_info::ActionFromRm::CreateDrain.into();
    let first = si::NodeInfo { traits, ..node("n2", "vcore=4,memory=16Gi") };
    shim.nodes([first, si::NodeInfo { action, ..node("n10", "vcore=4,memory=16Gi") }]).await;
    let ugi = Some(si::UserGroupInformation { user: "ann".into(), groups: vec!["ml".into()] });
    let train = si::AddApplicationRequest { ugi, ..application("train", "root.teams.a") };
    let min_resources = resource("vcore=4");
    let big = si::AddApplicationRequest { min_resources, ..application("big", "root.web") };
    shim.submit([train, application("lost", "root.nowhere")]).await;
    let asks = ["t1", "t2", "t3"].map(|key| ask("train", key, "vcore=1.25,memory=2Gi"));
    let allocation_tags = [("foreign".into(), "default".into())].into();
    let foreign =
        si::Allocation { node_id: "n2".into(), allocation_tags, ..ask("", "other", "vcore=0.5") };
    shim.allocation_call(asking(asks.into_iter().chain([foreign]))).await;
    shim.submit([big]).await;
    shim.allocation_call(asking([ask("big", "b1", "vcore=4")])).await;
    (server, shim)
}

/// With the one queue `root.default`.
async fn open_shim(server: &Server, id: &str) -> Shim {
    server.shim(id, &queues(&["{name: default}"])).await
}
