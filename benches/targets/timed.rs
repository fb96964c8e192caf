//! The measurements of wall time: throughput, latency and replay.

use std::time::{Duration, Instant};

use allot::grpc::proto::si;
use allot::resource::{MEMORY, Quantities, VCORE};
use anyhow::{Result, ensure};

use crate::client::{Client, Placed};
use crate::common::{node_id, queue_file, size};
use crate::messages::{applications, ask, equal_nodes, release, request, requests};
use crate::process::Program;
use crate::rates::Rate;

const ASKS: usize = 10_000;

#[derive(Clone, Copy)]
pub enum Burst {
    /// Two applications each send 5,000 asks at once.
    AtOnce,
    /// 100 applications of 100 asks. The next 1,000 are sent when the last 1,000 are allocated.
    Batched,
}

const TWO_GUARANTEED_QUEUES: &str = "
partitions:
- name: default
  queues:
  - name: root
    submitacl: '*'
    queues:
    - {name: q0, resources: {guaranteed: {vcore: 10000, memory: 100000}}}
    - {name: q1, resources: {guaranteed: {vcore: 10000, memory: 1000000}}}
";

/// The rate of a new server, from the first byte sent to the last one read.
pub async fn throughput(program: Program, burst: Burst) -> Result<Rate> {
    let slots = |count: i64| Quantities::from_iter([(VCORE, count), (MEMORY, 10 * count)]);
    let (owners, per_request, per_wait) = match burst {
        Burst::AtOnce => (2, ASKS / 2, ASKS),
        Burst::Batched => (100, 1000, 1000),
    };
    let mut client = Client::start(program, TWO_GUARANTEED_QUEUES.into(), false).await?;
    client.add_applications(applications(owners, 2)).await?;
    client.add_nodes(equal_nodes(5000, &slots(3))).await?;
    let asks: Vec<_> =
        (0..ASKS).map(|index| ask(index, index * owners / ASKS, &slots(1))).collect();
    let encoded: Vec<_> = asks.chunks(per_request).map(|a| request(a.to_vec(), vec![])).collect();

    let mut placed = Vec::with_capacity(ASKS);
    let (mark, start) = (client.server.cpu_mark()?, Instant::now());
    for (index, request) in encoded.into_iter().enumerate() {
        client.send(request)?;
        if (index + 1) * per_request % per_wait == 0 {
            placed.extend(client.expect(per_wait).await?);
        }
    }
    let took = start.elapsed();
    each_once(&placed, 0)?;
    Ok(Rate::new(ASKS, took, client.server.cpu_since(&mark)?))
}

pub struct OpenLoop {
    client: Client,
    sent: usize,
}

impl OpenLoop {
    const GAP: Duration = Duration::from_micros(100);

    pub async fn start(program: Program) -> Result<Self> {
        let mut client = Client::start(program, queue_file(2, "fifo"), false).await?;
        client.add_nodes(equal_nodes(5000, &size(64, 256))).await?;
        client.add_applications(applications(100, 2)).await?;
        Ok(Self { client, sent: 0 })
    }

    /// Sends an ask every 100 µs for a second, each with the release of one of the
    /// run before. Returns the p99 in milliseconds, counted from when an ask was due.
    pub async fn p99(&mut self) -> Result<f64> {
        let first = self.sent;
        self.sent += ASKS;
        let message = |index: usize| {
            let old = index.checked_sub(ASKS).map(|old| release(old, old % 100));
            request(vec![ask(index, index % 100, &size(1, 4))], old.into_iter().collect())
        };
        let encoded: Vec<_> = (first..self.sent).map(message).collect();
        let start = Instant::now() + Duration::from_millis(5);
        let due = move |index: usize| start + Self::GAP * index as u32;
        // Tokio's timers tick in milliseconds, which would send the asks in bunches.
        let requests = self.client.requests.clone();
        std::thread::spawn(move || {
            encoded.into_iter().enumerate().try_for_each(|(index, request)| {
                std::thread::sleep(due(index).saturating_duration_since(Instant::now()));
                requests.send(request)
            })
        });

        let (mut placed, mut latencies) = (Vec::new(), Vec::with_capacity(ASKS));
        while placed.len() < ASKS {
            self.client.receive(&mut placed).await?;
            let fresh = &placed[latencies.len()..];
            latencies.extend(fresh.iter().map(|p| due(p.ask.saturating_sub(first)).elapsed()));
        }
        each_once(&placed, first)?;
        latencies.sort();
        Ok(latencies[ASKS * 99 / 100].as_secs_f64() * 1e3)
    }
}

/// Seconds from the first node of a replay to the first new allocation after it.
pub async fn replay() -> Result<f64> {
    const NODES: usize = 50_000;
    const RUNNING: usize = 1_000_000;
    const OWNERS: usize = 10_000;
    let one = size(1, 4);
    let nodes = equal_nodes(NODES + 1, &size(20, 80));
    let running = requests((0..RUNNING).map(|index| si::Allocation {
        node_id: node_id(index % NODES),
        ..ask(index, index * OWNERS / RUNNING, &one)
    }));
    let mut client = Client::start(Program::Allot, queue_file(100, "fifo"), true).await?;

    let start = Instant::now();
    client.add_nodes(nodes).await?;
    client.add_applications(applications(OWNERS, 100)).await?;
    running.into_iter().try_for_each(|request| client.send(request))?;
    let known = client.barrier(true).await?.len();
    ensure!(known == RUNNING, "{known} of {RUNNING} allocations were recovered");
    client.send(request(vec![ask(RUNNING, 0, &one)], Vec::new()))?;
    let placed = client.expect(1).await?;
    ensure!(placed[0].node == NODES, "a new ask went to a node that the replay had filled");
    Ok(start.elapsed().as_secs_f64())
}

fn each_once(placed: &[Placed], first: usize) -> Result<()> {
    let mut asks: Vec<_> = placed.iter().map(|placed| placed.ask).collect();
    asks.sort_unstable();
    ensure!(asks.into_iter().eq(first..first + ASKS), "not every ask was allocated exactly once");
    Ok(())
}
