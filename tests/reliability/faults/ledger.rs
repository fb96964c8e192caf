//! What really runs. It starts whatever it is told to, and fails on what must never be.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use allot_harness::*;

pub const NODES: usize = 100;
pub const APPLICATIONS: u64 = 20;
pub const SLOTS_PER_NODE: u64 = 8;
/// With the run times below, about as much as the nodes hold.
const ASKS_PER_SECOND: f64 = 250.0;
const MOST_WAITING: usize = 1000;

struct Run {
    node: usize,
    ends: Instant,
}

pub struct Ledger {
    rng: fastrand::Rng,
    began: Instant,
    offered: u64,
    pub submitted: u64,
    /// Set to let the work run out.
    pub closed: bool,
    waiting: BTreeSet<u64>,
    running: BTreeMap<u64, Run>,
    /// The node of each ask that has ever started.
    started_on: BTreeMap<u64, usize>,
    used: [u64; NODES],
    /// Ends that the server has not acknowledged, with the sequence that told of them.
    unacknowledged: VecDeque<(u64, u64)>,
    sequence: u64,
    pub last_start: Instant,
    pub fullest: u64,
}

fn slots(id: u64) -> u64 {
    1 + id % 3
}

pub fn application_of(id: u64) -> String {
    format!("app{}", id % APPLICATIONS)
}

fn wire(id: u64) -> si::Allocation {
    ask(&application_of(id), &id.to_string(), &format!("slots={}", slots(id)))
}

impl Ledger {
    pub fn new() -> Self {
        Self {
            rng: fastrand::Rng::with_seed(6),
            began: Instant::now(),
            offered: 0,
            submitted: 0,
            closed: false,
            waiting: BTreeSet::new(),
            running: BTreeMap::new(),
            started_on: BTreeMap::new(),
            used: [0; NODES],
            unacknowledged: VecDeque::new(),
            sequence: 0,
            last_start: Instant::now(),
            fullest: 0,
        }
    }

    /// Ends what is due, makes new asks, and returns the news.
    pub fn advance(&mut self) -> si::AllocationRequest {
        let now = Instant::now();
        self.sequence += 1;
        let ended: Vec<_> = self.running.extract_if(.., |_, run| run.ends <= now).collect();
        for (id, run) in &ended {
            self.used[run.node] -= slots(*id);
            self.unacknowledged.push_back((self.sequence, *id));
        }
        let first = self.submitted;
        while (self.offered as f64) < self.began.elapsed().as_secs_f64() * ASKS_PER_SECOND {
            self.offered += 1;
            if !self.closed && self.waiting.len() < MOST_WAITING {
                self.waiting.insert(self.submitted);
                self.submitted += 1;
            }
        }
        self.request((first..self.submitted).map(wire), ended.into_iter().map(|(id, _)| id))
    }

    /// All that a server which kept its state may have missed.
    pub fn repeat(&self) -> si::AllocationRequest {
        let ends = self.unacknowledged.iter().map(|(_, id)| *id);
        self.request(self.waiting.iter().map(|id| wire(*id)), ends)
    }

    /// All that a new registration needs. The asks come first, to tempt it.
    pub fn replay(&self) -> si::AllocationRequest {
        let running = (self.running.iter())
            .map(|(id, run)| si::Allocation { node_id: run.node.to_string(), ..wire(*id) });
        self.request(self.waiting.iter().map(|id| wire(*id)).chain(running), [].into_iter())
    }

    fn request(
        &self,
        allocations: impl Iterator<Item = si::Allocation>,
        ends: impl Iterator<Item = u64>,
    ) -> si::AllocationRequest {
        si::AllocationRequest {
            allocations: allocations.collect(),
            sequence: self.sequence,
            ..releasing(ends.map(|id| stop(&application_of(id), &id.to_string())))
        }
    }

    pub fn act_on(&mut self, response: si::AllocationResponse) {
        assert_eq!(response.rejected_allocations, []);
        for allocation in response.new {
            let id: u64 = allocation.allocation_key.parse().unwrap();
            let node: usize = allocation.node_id.parse().unwrap();
            if let Some(before) = self.started_on.insert(id, node) {
                assert_eq!(node, before, "ask {id} would run twice");
                continue;
            }
            assert!(self.waiting.remove(&id), "ask {id} was never made");
            self.used[node] += slots(id);
            assert!(self.used[node] <= SLOTS_PER_NODE, "ask {id} takes node {node} over capacity");
            self.last_start = Instant::now();
            let ends = self.last_start + Duration::from_millis(self.run_millis());
            self.running.insert(id, Run { node, ends });
        }
        self.fullest = self.fullest.max(self.used.iter().sum());
        self.unacknowledged.retain(|(sequence, _)| *sequence > response.acknowledged);
    }

    /// Some outlast a failover, so that every replay has work that runs.
    fn run_millis(&mut self) -> u64 {
        if self.rng.u8(..10) == 0 { self.rng.u64(6000..12_000) } else { self.rng.u64(50..1200) }
    }

    pub fn all_ran(&self) -> bool {
        self.started_on.len() as u64 == self.submitted && self.running.is_empty()
    }
}
