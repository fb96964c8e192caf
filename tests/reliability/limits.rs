//! Each stated limit: at it, just over it, and at ten times, under a cap on memory.

use std::iter::{once, repeat_n};
use std::time::Instant;

use allot::config::bounds;
use allot::engine::Limits;
use allot::serving::limits::*;
use allot_harness::rig::*;
use allot_harness::*;
use prost::Message;
use prost::bytes::Bytes;
use tokio_stream::StreamExt;

const NODES: &str = "si.v1.Scheduler/UpdateNode";
const APPLICATIONS: &str = "si.v1.Scheduler/UpdateApplication";
const ALLOCATIONS: &str = "si.v1.Scheduler/UpdateAllocation";
const REGISTER: &str = "si.v1.Scheduler/RegisterResourceManager";

/// The refusal, if there was one.
type Refusal = Option<String>;

async fn probe(
    name: &str,
    limit: usize,
    says: &str,
    mut attempt: impl AsyncFnMut(&Server, &Shim, usize) -> Refusal,
) {
    let server = capped_server().await;
    let shim = server.cluster("vcore=1").await;
    let bystander = server.shim("bystander", "").await.with_cluster("vcore=1").await;
    assert_eq!(attempt(&server, &shim, limit).await, None, "{name} at the limit");
    let mut times = Vec::new();
    for size in [limit + 1, limit * 10] {
        let began = Instant::now();
        let refusal = attempt(&server, &shim, size).await.unwrap_or_default();
        times.push(began.elapsed());
        assert!(
            ["limit", "would take"].iter().any(|word| refusal.contains(word)),
            "{name} of {size}: {refusal:?}"
        );
        assert!(refusal.contains(says) || size > limit + 1, "{name} of {size}: {refusal:?}");
    }
    let reply = bystander.allocation_call(asking([ask("app", "a", "vcore=1")])).await;
    assert_eq!(keys(&reply.new), ["a"]);
    let peak = mebibytes(&server.process, "VmHWM");
    println!("{name}: limit {limit}, attempts took {times:.0?}, peak {peak:.0} MiB");
}

fn text(length: usize) -> String {
    "x".repeat(length)
}

fn refusal(status: &tonic::Status) -> Refusal {
    (status.code() != Code::Ok).then(|| status.message().to_owned())
}

/// The message `start`, and then an unknown field that brings it to `size`.
fn padded<M: Message>(start: &M, size: usize) -> impl Iterator<Item = Bytes> + use<M> {
    static ZEROS: [u8; 1 << 20] = [0; 1 << 20];
    let mut start = start.encode_to_vec();
    start.push(15 << 3 | 2);
    let rest = size - start.len() - 5;
    // Its length, in five bytes whatever it is.
    start.extend((0..5).map(|n| (rest >> (7 * n)) as u8 & 0x7f | u8::from(n < 4) << 7));
    let zeros = repeat_n(&ZEROS[..], rest >> 20).chain(once(&ZEROS[..rest % ZEROS.len()]));
    [prefix(size), start.into()].into_iter().chain(zeros.map(Bytes::from_static))
}

#[tokio::test]
#[ignore = "takes a while"]
async fn sizes_of_messages() {
    probe("request", REQUEST_BYTES, "134217728", async |server, _, size| {
        let request = padded(&si::NodeRequest { rm_id: "rm".into(), ..Default::default() }, size);
        refusal(
            &status_of(raw_call(&server.channel, NODES, tokio_stream::iter(request)).await).await,
        )
    })
    .await;
    probe("other call", CALL_BYTES, "37748736", async |server, _, size| {
        let start = si::RegisterResourceManagerRequest { rm_id: "rm".into(), ..Default::default() };
        let request = tokio_stream::iter(padded(&start, size));
        refusal(&status_of(raw_call(&server.channel, REGISTER, request).await).await)
    })
    .await;
    probe(
        "largest requests arriving",
        ARRIVING_BYTES / REQUEST_BYTES,
        "512 MiB",
        async |server, _, count| {
            let channel = connect(&server.grpc).await;
            let mut ends = tokio::task::JoinSet::new();
            for _ in 0..count {
                let stalled =
                    tokio_stream::once(prefix(REQUEST_BYTES)).chain(tokio_stream::pending());
                ends.spawn(status_of(raw_call(&channel, NODES, stalled).await));
            }
            let is_over = count > ARRIVING_BYTES / REQUEST_BYTES;
            let first = if is_over { ends.join_next().await } else { ends.try_join_next() };
            first.and_then(|status| refusal(&status.unwrap()))
        },
    )
    .await;
}

async fn probe_ask(name: &str, limit: usize, says: &str, make: impl Fn(usize) -> si::Allocation) {
    probe(name, limit, says, async |_, shim, size| {
        let (odd, after) = (make(size), ask("app", &format!("after{size}"), "vcore=1"));
        let running = si::Allocation { node_id: "n1".into(), ..after };
        let mut reply = shim.allocation_call(asking([odd.clone(), running.clone()])).await;
        assert!(keys(&reply.new).contains(&running.allocation_key.as_str()), "the batch goes on");
        let rejected = reply.rejected_allocations.pop()?;
        assert_eq!(
            (rejected.allocation_key, rejected.application_id),
            (odd.allocation_key, odd.application_id)
        );
        Some(rejected.reason)
    })
    .await;
}

#[tokio::test]
#[ignore = "takes a while"]
async fn sizes_of_items() {
    let plain = || ask("app", "a", "vcore=1");
    let tagged = |tags| si::Allocation { allocation_tags: tags, ..plain() };
    probe_ask("id", NAME_BYTES, "1024", |size| ask("app", &text(size), "vcore=1")).await;
    probe_ask("tag", TAG_VALUE_BYTES, "262144", |size| tagged([("a".into(), text(size))].into()))
        .await;
    probe_ask("tags", ENTRIES, "1024", |count| {
        tagged((0..count).map(|n| (n.to_string(), String::new())).collect())
    })
    .await;
    probe_ask("item", ITEM_BYTES, "4194304", |size| {
        let mut item =
            tagged((0..size / 200_020).map(|n| (n.to_string(), text(200_000))).collect());
        let missing = size - item.encoded_len();
        item.allocation_tags.insert("z".into(), text(missing - 11));
        assert_eq!(item.encoded_len(), size);
        item
    })
    .await;
    probe_ask("constraints", CONSTRAINT_BYTES, "1048576", |size| {
        let toleration = si::Toleration { key: text(500), ..Default::default() };
        let tolerations = vec![toleration; (size - 200) / 506];
        let mut constraints = si::Constraints { tolerations, ..Default::default() };
        constraints.required_node = text(size - constraints.encoded_len() - 3);
        assert_eq!(constraints.encoded_len(), size);
        si::Allocation { constraints: Some(Box::new(constraints)), ..plain() }
    })
    .await;
}

async fn probe_config(name: &str, limit: usize, says: &str, make: impl Fn(usize) -> String) {
    probe(name, limit, says, async |server, _, size| {
        refusal(&Shim::register(&server.channel, "rm", &make(size)).await.err()?)
    })
    .await;
}

#[tokio::test]
#[ignore = "takes a while"]
async fn sizes_of_configurations() {
    probe_config("configuration", bounds::MAX_FILE_BYTES, "32 MiB", |size| {
        let start = queues(&[]) + "#";
        start.clone() + &text(size - start.len())
    })
    .await;
    probe_config("queue depth", bounds::MAX_QUEUE_DEPTH, "128 levels", |depth| {
        let (open, close) = ("{name: a, queues: [".repeat(depth - 2), "]}".repeat(depth - 2));
        queues(&[&format!("{open}{{name: a}}{close}")])
    })
    .await;
}

#[tokio::test]
#[ignore = "takes a while"]
async fn counts_of_shims_and_resource_kinds() {
    let mut registered = 2;
    probe("shims", allot::runtime::MAX_SHIMS, "256", async |server, _, count| {
        let mut last = None;
        while registered < count {
            last = Shim::register(&server.channel, &registered.to_string(), "").await.err();
            registered += 1;
        }
        refusal(&last?)
    })
    .await;
    probe("resource kinds", Limits::default().resource_kinds, "1024", async |server, _, count| {
        let shim = server.shim("rm", "").await;
        let nodes = (0..count).map(|n| node(&n.to_string(), &format!("kind{n}=1")));
        // The engine knows these two from the start.
        Some(shim.nodes(nodes.skip(2)).await.rejected.pop()?.reason)
    })
    .await;
}

/// For a limit on items of which the shim has `already`. The last of each attempt goes alone.
async fn probe_count<M: Message>(
    (name, method, limit): (&str, &str, usize),
    already: usize,
    batch: impl Fn(std::ops::Range<usize>) -> M + Copy + Send + 'static,
    one: impl AsyncFn(&Shim, usize) -> Refusal,
) {
    const BATCH: usize = 2000;
    let mut sent = already;
    probe(name, limit, &limit.to_string(), async |server, shim, count| {
        let (from, to) = (std::mem::replace(&mut sent, count), count - 1);
        let fresh = (from..to.min(limit)).step_by(BATCH);
        let fresh = fresh.map(move |first| framed(&batch(first..to.min(first + BATCH))));
        // What is refused leaves no trace, so the same batch serves again.
        let excess =
            repeat_n(framed(&batch(limit..limit + BATCH)), to.saturating_sub(limit) / BATCH);
        let requests = tokio_stream::iter(fresh.chain(excess));
        assert_eq!(
            refusal(&status_of(raw_call(&server.channel, method, requests).await).await),
            None
        );
        one(shim, to).await
    })
    .await;
}

#[tokio::test]
#[ignore = "takes minutes, and needs a release build in ALLOT_TEST_BINARY"]
async fn long_counts_in_the_engine() {
    let limits = Limits::default();
    let rm_id = || "rm".to_owned();
    let a_node = |n: usize| node(&format!("node{n}"), "vcore=1");
    probe_count(
        ("nodes", NODES, limits.nodes),
        1,
        move |all| si::NodeRequest {
            rm_id: rm_id(),
            nodes: all.map(a_node).collect(),
            sequence: 0,
        },
        async |shim, n| Some(shim.nodes([a_node(n)]).await.rejected.pop()?.reason),
    )
    .await;
    let in_default = |n: usize| application(&format!("app{n}"), "root.default");
    let in_its_own = |n: usize| application(&format!("app{n}"), &format!("root.q{n}"));
    let kinds: [(_, _, _, fn(usize) -> _); 2] = [
        ("applications", limits.applications, 1, in_default),
        ("dynamic queues", limits.queues, 2, in_its_own),
    ];
    for (name, limit, already, make) in kinds {
        probe_count(
            (name, APPLICATIONS, limit),
            already,
            move |all| si::ApplicationRequest {
                rm_id: rm_id(),
                new: all.map(make).collect(),
                ..Default::default()
            },
            async |shim, n| Some(shim.submit([make(n)]).await.rejected.pop()?.reason),
        )
        .await;
    }
    let an_ask = |n: usize| ask("app", &n.to_string(), "vcore=2");
    probe_count(
        ("pending asks", ALLOCATIONS, limits.pending_asks),
        0,
        move |all| si::AllocationRequest { rm_id: rm_id(), ..asking(all.map(an_ask)) },
        async |shim, n| {
            Some(shim.allocation_call(asking([an_ask(n)])).await.rejected_allocations.pop()?.reason)
        },
    )
    .await;

    probe_config("configured queues", bounds::MAX_QUEUES, "250000", |count| {
        let leaves: Vec<_> = (0..999).map(|n| format!("{{name: q{n}}}")).collect();
        let first = format!("{{name: first, queues: &q [{}]}}", leaves.join(","));
        let parents = (1..(count - 1) / 1000).map(|n| format!("{{name: p{n}, queues: *q}}"));
        let rest = (0..(count - 1) % 1000).map(|n| format!("{{name: r{n}}}"));
        queues(&[&once(first).chain(parents).chain(rest).collect::<Vec<_>>().join(",")])
    })
    .await;
    probe_config("values after aliases", bounds::MAX_YAML_VALUES, "4000000", |count| {
        // Each queue stands for 1,000 values, and the rest of the file for under 1,000.
        let users = format!(
            "&l [{{users: [{}], maxapplications: 1}}]",
            (0..990).map(|n| format!("u{n}")).collect::<Vec<_>>().join(",")
        );
        let lists = once(users).chain(repeat_n("*l".to_owned(), (count - 1) / 1000 - 1));
        let all: Vec<_> =
            lists.enumerate().map(|(n, list)| format!("{{name: q{n}, limits: {list}}}")).collect();
        queues(&[&all.join(",")])
    })
    .await;
}
