//! Near its memory limit the server refuses new work, and goes on with the rest.

use allot::serving::limits::TAG_VALUE_BYTES;
use allot_harness::rig::mebibytes;
use allot_harness::*;
use rustix::process::{Resource, Rlimit, prlimit};

const LIMIT_MIB: u64 = 400;

/// Nearly the 4 MiB that an item may have, and unlike any other.
fn largest(number: usize) -> si::Allocation {
    let tag = |index| (format!("{number}-{index}"), "x".repeat(TAG_VALUE_BYTES));
    let allocation_tags = (0..15).map(tag).collect();
    si::Allocation { allocation_tags, ..ask("app", &format!("large-{number}"), "vcore=9") }
}

#[tokio::test]
async fn near_the_limit_new_work_is_refused_until_there_is_room_again() {
    let server = Server::with_args(&["--memory-limit", &format!("{LIMIT_MIB}Mi")]).await;
    // The allocator reserves a gibibyte at a time, so this is the least cap that it runs under.
    let cap = Some(2 << 30);
    prlimit(Some(server.process.id()), Resource::Data, Rlimit { current: cap, maximum: cap })
        .unwrap();
    let shim = server.cluster("vcore=4").await;
    assert_eq!(
        keys(&shim.allocation_call(asking([ask("app", "runs", "vcore=4")])).await.new),
        ["runs"]
    );
    shim.allocation_call(asking([ask("app", "waits", "vcore=1")])).await;

    // With 600, they are more than the cap.
    let sent = std::env::var("ALLOT_TEST_ROUNDS").map_or(110, |it| it.parse().unwrap());
    let mut refused = Vec::new();
    let stream = shim.allocation_stream().await;
    let mut stream = stream.attached().await;
    for number in 0..sent {
        let sequence = number as u64 + 2;
        stream.send(si::AllocationRequest { sequence, ..asking([largest(number)]) });
        refused.extend(stream.until(|all| all.acknowledged == sequence).await.rejected_allocations);
    }
    let reason = "the server is near its memory limit of 400Mi; send this again later";
    assert!(refused.iter().all(|it| it.reason == reason), "{}", refused[0].reason);
    assert!((40..100).contains(&(sent - refused.len())), "{} were refused", refused.len());
    let peak = mebibytes(&server.process, "VmHWM");
    println!("{} asks were taken, with a peak of {peak:.0} MiB", sent - refused.len());
    assert!(peak < LIMIT_MIB as f64, "{peak} MiB");

    // What the flood's buffers took may have come back.
    let mut more = sent..;
    until("an application is refused", async || {
        let number = more.next().unwrap();
        shim.allocation_call(asking([largest(number)])).await;
        let reply = shim.submit([application(&format!("late-{number}"), "root.default")]).await;
        reply.rejected.first().is_some_and(|it| it.reason == reason)
    })
    .await;
    let replayed = si::Allocation { node_id: "n1".into(), ..ask("app", "replayed", "vcore=1") };
    assert_eq!(keys(&shim.allocation_call(asking([replayed])).await.new), ["replayed"]);
    assert_eq!(keys(&shim.allocation_call(releasing([stop("app", "runs")])).await.new), ["waits"]);
    assert!(!server.explain("app").await.summary.is_empty());
    let scrape = server.scrape().await;
    assert_eq!(scrape.sum("allot_memory_limit_bytes", &[]), Some((LIMIT_MIB << 20) as f64));

    shim.allocation_call(releasing([stop("app", "")])).await;
    until("the ask is taken", async || {
        keys(&shim.allocation_call(asking([ask("app", "again", "vcore=1")])).await.new) == ["again"]
    })
    .await;
}

#[tokio::test]
async fn the_default_limit_is_no_more_than_the_machine_has() {
    let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap();
    let kibibytes: f64 = meminfo.split_whitespace().nth(1).unwrap().parse().unwrap();
    let scrape = Server::start().await.scrape().await;
    let [used, limit] = ["allot_memory_used_bytes", "allot_memory_limit_bytes"]
        .map(|it| scrape.sum(it, &[]).unwrap());
    assert!(0.0 < used && used < limit && limit <= kibibytes * 1024.0, "{used} of {limit}");
}
