//! Shares and devices on the wire.

use allot_harness::*;

const GPU: &str = "nvidia.com/gpu";

fn sharing(key: &str, size: &str, resource: &str, thousandths: u32) -> si::Allocation {
    let device_share = Some(si::DeviceShare { resource: resource.into(), thousandths });
    si::Allocation { device_share, ..ask("app", key, size) }
}

fn on(devices: &[&str], ask: si::Allocation) -> si::Allocation {
    let devices = devices.iter().map(ToString::to_string).collect();
    si::Allocation { node_id: "n1".into(), devices, ..ask }
}

#[tokio::test]
async fn every_allocation_names_its_devices_and_a_replay_keeps_them() {
    let server = Server::start().await;
    let shim = server.cluster("vcore=8,nvidia.com/gpu=4").await;
    let share = |key| sharing(key, "vcore=1", GPU, 600);
    let whole = ask("app", "whole", "nvidia.com/gpu=2");
    let asks = [on(&["2"], share("old")), whole.clone(), share("new"), share("late")];

    let reply = shim.allocation_call(asking(asks)).await;
    let expected = [on(&["2"], share("old")), on(&["0", "1"], whole), on(&["3"], share("new"))];
    assert_eq!(reply.new, expected);
}

#[tokio::test]
async fn a_bad_share_is_rejected_alone() {
    let server = Server::start().await;
    let shim = server.cluster("vcore=8,nvidia.com/gpu=4").await;
    let asks = [
        sharing("none", "", GPU, 0),
        sharing("over", "", GPU, 1001),
        sharing("cores", "", "vcore", 500),
        sharing("both", "nvidia.com/gpu=1", GPU, 500),
        sharing("good", "", GPU, 1000),
    ];
    let reply = shim.allocation_call(asking(asks)).await;
    assert_eq!(keys(&reply.new), ["good"]);
    let reasons = reply.rejected_allocations.iter().map(|it| it.reason.as_str());
    assert_eq!(reasons.filter(|it| it.contains("deviceShare")).count(), 4);
}
