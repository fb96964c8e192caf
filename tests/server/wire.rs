//! Tags and constraints reach the engine with their meaning, and responses are cut with care.

use std::collections::VecDeque;
use std::sync::Arc;

use allot::engine::{Allocation, AskFlags, AskSpec, Command, Decision, Release};
use allot::grpc::wire::{Inbound, encode_reply, reply_length};
use allot::runtime::Outgoing;
use allot_harness::*;
use prost::Message;

fn as_received(request: si::AllocationRequest) -> allot::proto::undecoded::AllocationRequest {
    Message::decode(request.encode_to_vec().as_slice()).unwrap()
}

fn tagged(key: &str, size: &str, tag: &str, value: &str) -> si::Allocation {
    si::Allocation { allocation_tags: [(tag.into(), value.into())].into(), ..ask("app", key, size) }
}

#[tokio::test]
async fn tags_give_age_node_and_foreignness() {
    let server = Server::start().await;
    let shim = server.cluster("vcore=10").await;
    let foreign = si::Allocation {
        application_id: String::new(),
        node_id: "n1".into(),
        ..tagged("theirs", "vcore=7", "foreign", "default")
    };
    let asks = [
        foreign,
        tagged("young", "vcore=3", "creationTime", "2000"),
        tagged("old", "vcore=3", "creationTime", "1000"),
    ];
    assert_eq!(keys(&shim.allocation_call(asking(asks)).await.new), ["old"]);
    assert_eq!(keys(&shim.allocation_call(releasing([stop("", "theirs")])).await.new), ["young"]);

    shim.nodes([node("empty", "vcore=100")]).await;
    let pinned = tagged("pinned", "vcore=1", "yunikorn.apache.org/requiredNode", "n1");
    assert_eq!(shim.allocation_call(asking([pinned])).await.new[0].node_id, "n1");
}

#[tokio::test]
async fn taints_and_host_ports_hold() {
    let server = Server::start().await;
    let shim = server.cluster("vcore=0").await;
    let taints = vec![si::Taint { key: "gpu".into(), ..Default::default() }];
    let traits = Some(si::NodeTraits { taints, ..Default::default() });
    shim.nodes([si::NodeInfo { traits, ..node("tainted", "vcore=8") }]).await;
    let listening = |key, address: &str| {
        let constraints = si::Constraints {
            tolerations: vec![si::Toleration { any_value: true, ..Default::default() }],
            host_ports: vec![si::HostPort {
                port: 80,
                protocol: "TCP".into(),
                address: address.into(),
            }],
            ..Default::default()
        };
        si::Allocation { constraints: Some(Box::new(constraints)), ..ask("app", key, "vcore=1") }
    };
    let asks = [
        ask("app", "intolerant", "vcore=1"),
        listening("one", "127.0.0.1"),
        listening("all", "0.0.0.0"),
        listening("another", "127.0.0.2"),
    ];
    assert_eq!(keys(&shim.allocation_call(asking(asks)).await.new), ["one", "another"]);
}

#[test]
fn like_asks_share_their_details_and_plain_ones_have_none() {
    let inputs = Inbound::new("rm".into()).allocations(as_received(asking([
        tagged("plain", "vcore=1", "creationTime", "5"),
        tagged("a", "vcore=1", "team", "x"),
        tagged("b", "vcore=2", "team", "x"),
        tagged("c", "vcore=2", "team", "y"),
    ])));
    let spec = |input| match input {
        Ok(Command::Ask(spec)) => spec,
        other => panic!("not an ask: {other:?}"),
    };
    let asks: Vec<AskSpec> = inputs.into_iter().map(spec).collect();
    let details = |index: usize| asks[index].details.as_ref().unwrap();
    assert_eq!(asks[0].details, None);
    assert!(Arc::ptr_eq(details(1), details(2)));
    assert_eq!(details(3).tags["team"], "y");
    let cores: Vec<_> = asks.iter().map(|ask| ask.resources.get("vcore").unwrap()).collect();
    assert_eq!(cores, [1000, 1000, 2000, 2000]);
}

fn allocated(count: usize, application: &str, placeholder: bool) -> Vec<Outgoing> {
    let allocation = |index| Allocation {
        key: format!("{application}-{index:0>200}").into(),
        application: application.into(),
        node: "n1".into(),
        resources: "vcore=1,memory=4Gi".parse().unwrap(),
        task_group: "members".into(),
        flags: AskFlags { placeholder, has_preemption_policy: true, ..Default::default() },
        devices: Vec::new(),
        waited: None,
    };
    (0..count).map(allocation).map(Decision::Allocated).map(Outgoing::Decision).collect()
}

fn responses(items: Vec<Outgoing>) -> Vec<si::AllocationResponse> {
    let mut items = VecDeque::from(items);
    let mut responses = Vec::new();
    while !items.is_empty() {
        let length = reply_length("rm", &items);
        let encoded = encode_reply("rm", u64::MAX, items.drain(..length).collect());
        assert!(encoded.len() <= 4 << 20);
        responses.push(Message::decode(encoded.as_slice()).unwrap());
    }
    responses
}

#[test]
fn nothing_of_one_allocation_shows_in_the_next() {
    let bare = |resources: &str| {
        Outgoing::Decision(Decision::Allocated(Allocation {
            key: "k".into(),
            application: "b".into(),
            node: "n".into(),
            resources: resources.parse().unwrap(),
            task_group: "".into(),
            flags: AskFlags::default(),
            devices: Vec::new(),
            waited: None,
        }))
    };
    let sizes = ["", "vcore=2", "vcore=2", "vcore=3"];
    let replies = responses([allocated(1, "a", true), sizes.map(bare).into()].concat());
    let expected = sizes.map(|size| si::Allocation {
        allocation_key: "k".into(),
        application_id: "b".into(),
        node_id: "n".into(),
        resource_per_alloc: resource(size),
        ..Default::default()
    });
    assert_eq!((&replies[0].new[1..], replies[0].epoch), (&expected[..], u64::MAX));
}

#[test]
fn a_gang_is_cut_only_when_it_cannot_fit_one_response() {
    let items = [
        allocated(300, "plain", false),
        allocated(15_000, "fits", true),
        allocated(20_000, "huge", true),
    ];
    let sizes: Vec<_> =
        responses(items.concat()).iter().map(|response| response.new.len()).collect();
    assert_eq!(sizes[..2], [300, 15_000]);
    assert_eq!((sizes.len(), sizes[2] + sizes[3]), (4, 20_000));
}

#[test]
fn an_allocation_is_never_read_before_an_older_release() {
    let released = vec![Outgoing::Decision(Decision::Released(Release::default()))];
    let items = [
        allocated(1, "a", false),
        released,
        allocated(1, "a", false),
        vec![Outgoing::Acknowledged(3)],
    ];
    let shape = |reply: &si::AllocationResponse| {
        (reply.new.len(), reply.released.len(), reply.acknowledged)
    };
    let shapes: Vec<_> = responses(items.concat()).iter().map(shape).collect();
    assert_eq!(shapes, [(1, 1, 0), (1, 0, 3)]);
}
