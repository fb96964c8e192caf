//! Each measure, with its targets.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use crate::churn::{Churn, Scenario, compare};
use crate::plot::Curve;
use crate::process::Program;
use crate::scenarios::{self, plain, saturated};
use crate::table::{Row, median};
use crate::timed::{self, OpenLoop};
use crate::{hard, rates};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Measure {
    Throughput,
    Production,
    Echo,
    Nodes,
    Queues,
    Applications,
    /// Also memory per ask, and CPU when idle.
    Backlog,
    Full,
    Constraints,
    Latency,
    Replay,
    /// Full clusters, long backlogs and many constraints.
    Hard,
}

pub struct Bench {
    pub runs: usize,
    pub peer: Option<&'static Path>,
    pub cases: Vec<String>,
    pub rest: usize,
    pub curves: Vec<Curve>,
}

impl Bench {
    pub async fn measure(&mut self, measure: Measure) -> Result<Vec<Row>> {
        Ok(match measure {
            Measure::Throughput => rates::easy(self.peer, self.runs).await?,
            Measure::Production => rates::production(self.peer, self.runs)?,
            Measure::Hard => hard::rows(&self.cases, self.rest)?,
            Measure::Echo => {
                let echo = Scenario { program: Program::Echo, ..plain(5000) };
                let costs = self.costs([echo, plain(5000)]).await?;
                let measure = "CPU per allocation, against a server that only echoes";
                vec![Row::ratio(measure, &costs[0], &costs[1], 2.5)]
            }
            Measure::Nodes => {
                let costs = self.curve("nodes", &[500, 5000, 50_000], plain).await?;
                vec![Row::ratio("From 500 to 50,000 nodes", &costs[0], &costs[2], 2.0)]
            }
            Measure::Queues => {
                let scenario = |queues| saturated(queues, queues);
                let costs = self.curve("active queues", &[10, 300, 10_000], scenario).await?;
                vec![Row::ratio("From 10 to 10,000 active queues", &costs[0], &costs[2], 3.0)]
            }
            Measure::Applications => {
                let scenario = |applications| saturated(2, applications);
                let costs = self.curve("applications", &[10, 1000, 100_000], scenario).await?;
                vec![Row::ratio("From 10 to 100,000 applications", &costs[0], &costs[2], 3.0)]
            }
            Measure::Backlog => self.backlog().await?,
            Measure::Full => {
                let costs = self.costs([false, true].map(scenarios::mixed)).await?;
                let measure = "On a 95% full mixed cluster with 1,000 shapes, against an empty one";
                vec![Row::ratio(measure, &costs[0], &costs[1], 5.0)]
            }
            Measure::Constraints => {
                let all = [plain(5000), scenarios::selectors(), scenarios::anti_affinity()];
                let costs = self.costs(all).await?;
                vec![
                    Row::ratio("With selectors and taints on every ask", &costs[0], &costs[1], 1.5),
                    Row::ratio("With anti-affinity on every ask", &costs[0], &costs[2], 3.0),
                ]
            }
            Measure::Latency => vec![self.latency().await?],
            Measure::Replay => {
                let seconds = repeat(self.runs.min(3), timed::replay).await?;
                let measure = "Replay of 50,000 nodes and 1,000,000 running allocations";
                vec![Row::new(measure, format!("{seconds:.1} s"), "under 10 s", seconds < 10.0)]
            }
        })
    }

    async fn costs(&self, scenarios: impl IntoIterator<Item = Scenario>) -> Result<Vec<Vec<f64>>> {
        let mut loads = Vec::new();
        for scenario in scenarios {
            loads.push(Churn::start(scenario).await?);
        }
        compare(&mut loads, self.runs).await
    }

    async fn curve(
        &mut self,
        name: &'static str,
        sizes: &[usize],
        scenario: fn(usize) -> Scenario,
    ) -> Result<Vec<Vec<f64>>> {
        let costs = self.costs(sizes.iter().copied().map(scenario)).await?;
        let points = sizes.iter().zip(&costs).map(|(&size, costs)| (size, median(costs.clone())));
        self.curves.push(Curve { name, points: points.collect() });
        Ok(costs)
    }

    async fn backlog(&self) -> Result<Vec<Row>> {
        const PENDING: usize = 1_000_000;
        const IDLE: Duration = Duration::from_secs(3);
        let mut burdened = Churn::start(scenarios::half_taken()).await?;
        let before = burdened.client.server.resident_bytes()?;
        burdened.add_unplaceable(PENDING, &scenarios::unplaceable_shapes()).await?;
        // By then the backlog is old enough to reserve nodes.
        sleep(IDLE).await;
        let server = &burdened.client.server;
        let bytes = (server.resident_bytes()? - before) / PENDING as f64;
        let mark = server.cpu_mark()?;
        sleep(IDLE).await;
        let idle_percent = 100.0 * server.cpu_since(&mark)?.div_duration_f64(IDLE);

        let mut loads = [Churn::start(scenarios::half_taken()).await?, burdened];
        let costs = compare(&mut loads, self.runs).await?;
        let measure = "With 1,000,000 unplaceable asks of 10,000 shapes pending";
        Ok(vec![
            Row::ratio(measure, &costs[0], &costs[1], 1.5),
            Row::new(
                "Memory per pending ask",
                format!("{bytes:.0} bytes"),
                "under 400 bytes",
                bytes < 400.0,
            ),
            Row::new(
                "CPU when idle with that backlog",
                format!("{idle_percent:.3}% of a core"),
                "none (under 0.1%)",
                idle_percent < 0.1,
            ),
        ])
    }

    async fn latency(&self) -> Result<Row> {
        let mut echo = OpenLoop::start(Program::Echo).await?;
        let mut allot = OpenLoop::start(Program::Allot).await?;
        let mut pairs = Vec::new();
        for round in 0..=self.runs {
            let pair = (allot.p99().await?, echo.p99().await?);
            pairs.extend((round > 0).then_some(pair));
        }
        let gap = median(pairs.iter().map(|(allot, echo)| allot - echo));
        let (allot, echo): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        Ok(Row::new(
            "p99 from ask to allocation at 10,000 a second, against the echo server's",
            format!("{gap:+.2} ms ({:.2} ms against {:.2} ms)", median(allot), median(echo)),
            "within 2 ms",
            gap <= 2.0,
        ))
    }
}

async fn repeat(runs: usize, measure: impl AsyncFn() -> Result<f64>) -> Result<f64> {
    let mut figures = Vec::new();
    for _ in 0..runs {
        figures.push(measure().await?);
    }
    Ok(median(figures))
}
