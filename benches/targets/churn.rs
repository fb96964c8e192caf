//! The steady load behind every figure of CPU per allocation: release the 1,000
//! oldest allocations, send 1,000 asks, wait for 1,000 allocations, and again.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use allot::grpc::proto::si;
use allot::resource::Quantities;
use anyhow::{Result, ensure};

use crate::client::{Client, Placed};
use crate::common::{node_id, queue_file};
use crate::messages::{self, applications, ask, release, request, requests};
use crate::process::Program;

const BATCH: usize = 1000;
/// A run ends at whichever of these comes first.
const RUN_BATCHES: usize = 100;
const RUN_TIME: Duration = Duration::from_millis(400);
/// Asks that take no part in the churn are numbered from here.
const STANDING: usize = 1_000_000_000;

pub struct Scenario {
    pub program: Program,
    pub nodes: Vec<si::NodeInfo>,
    pub queues: usize,
    pub policy: &'static str,
    /// Older than those that churn, so that their asks stand ahead.
    pub standing_applications: usize,
    pub applications: usize,
    /// What runs on each node throughout.
    pub residents: Vec<Quantities>,
    /// The sizes of the asks, used in turn.
    pub shapes: Vec<Quantities>,
    /// How many allocations run, beside the residents.
    pub running: usize,
    /// How many asks wait. If any do, `running` must fill the cluster.
    pub waiting: usize,
    /// Adds constraints to an ask of an application.
    pub constrain: fn(&mut si::Allocation, usize),
    /// Whether these pairs of application and node obey the constraints.
    pub obeyed: fn(&[(usize, usize)]) -> bool,
}

pub struct Churn {
    pub client: Client,
    scenario: Scenario,
    /// By ask: its application, and whether it has been allocated.
    asks: Vec<(usize, bool)>,
    running: VecDeque<Placed>,
}

impl Churn {
    pub async fn start(mut scenario: Scenario) -> Result<Self> {
        let config = queue_file(scenario.queues, scenario.policy);
        let mut client = Client::start(scenario.program, config, false).await?;
        client.add_nodes(std::mem::take(&mut scenario.nodes)).await?;
        let all = scenario.standing_applications + scenario.applications;
        client.add_applications(applications(all, scenario.queues)).await?;
        let residents = scenario.residents.iter().enumerate().map(|(node, size)| si::Allocation {
            node_id: node_id(node),
            ..ask(STANDING + node, node % scenario.standing_applications, size)
        });
        requests(residents).into_iter().try_for_each(|request| client.send(request))?;
        client.expect(scenario.residents.len()).await?;

        let mut churn = Self { client, scenario, asks: Vec::new(), running: VecDeque::new() };
        let Scenario { standing_applications, applications, running, waiting, .. } = churn.scenario;
        let first = (0..running + waiting).map(|n| standing_applications + n % applications);
        for request in requests(first.map(|application| churn.new_ask(application))) {
            churn.client.send(request)?;
        }
        churn.take(running).await?;
        ensure!(churn.client.barrier(false).await?.is_empty(), "more was placed than fits");
        Ok(churn)
    }

    /// Adds asks to the standing applications, an equal run of them to each. None may be placed.
    pub async fn add_unplaceable(&mut self, count: usize, shapes: &[Quantities]) -> Result<()> {
        for first in (0..count).step_by(BATCH) {
            let asks = (first..first + BATCH).map(|index| {
                let application = index * self.scenario.standing_applications / count;
                let shape = &shapes[index * shapes.len() / count];
                messages::ask(2 * STANDING + index, application, shape)
            });
            self.client.send(request(asks.collect(), Vec::new()))?;
            ensure!(self.client.barrier(false).await?.is_empty(), "an unplaceable ask was placed");
        }
        Ok(())
    }

    /// Microseconds of server CPU for one allocation and its release.
    pub async fn run(&mut self) -> Result<f64> {
        let (start, mark) = (Instant::now(), self.client.server.cpu_mark()?);
        let mut batches = 0;
        while batches < RUN_BATCHES && start.elapsed() < RUN_TIME {
            let oldest: Vec<_> = self.running.drain(..BATCH).collect();
            let (asks, releases) = (oldest.iter())
                .map(|placed| {
                    let (application, _) = self.asks[placed.ask];
                    (self.new_ask(application), release(placed.ask, application))
                })
                .unzip();
            self.client.send(request(asks, releases))?;
            self.take(BATCH).await?;
            batches += 1;
        }
        ensure!(self.client.barrier(false).await?.is_empty(), "more was placed than fits");
        let cpu = self.client.server.cpu_since(&mark)?;

        let pairs = self.running.iter().map(|placed| (self.asks[placed.ask].0, placed.node));
        ensure!((self.scenario.obeyed)(&pairs.collect::<Vec<_>>()), "a constraint was broken");
        Ok(cpu.as_secs_f64() * 1e6 / (batches * BATCH) as f64)
    }

    fn new_ask(&mut self, application: usize) -> si::Allocation {
        let (index, shapes) = (self.asks.len(), &self.scenario.shapes);
        let mut ask = ask(index, application, &shapes[index % shapes.len()]);
        (self.scenario.constrain)(&mut ask, application);
        self.asks.push((application, false));
        ask
    }

    async fn take(&mut self, count: usize) -> Result<()> {
        for placed in self.client.expect(count).await? {
            let state = self.asks.get_mut(placed.ask);
            let was_waiting = state.is_some_and(|(_, done)| !std::mem::replace(done, true));
            ensure!(was_waiting, "ask {} was allocated, but was not waiting", placed.ask);
            self.running.push_back(placed);
        }
        Ok(())
    }
}

/// Runs the loads in turn, again and again, so that noise falls on all alike.
/// Returns each load's costs. The first round warms up, and is not counted.
pub async fn compare(loads: &mut [Churn], runs: usize) -> Result<Vec<Vec<f64>>> {
    let mut costs = vec![Vec::new(); loads.len()];
    for round in 0..=runs {
        for (load, costs) in loads.iter_mut().zip(&mut costs) {
            let cost = load.run().await?;
            costs.extend((round > 0).then_some(cost));
        }
    }
    Ok(costs)
}
