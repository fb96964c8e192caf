//! Allocations a second, of Allot and of a peer in turns.

use std::path::Path;
use std::time::{Duration, Instant};

use allot_harness::hard::Cluster;
use allot_harness::hard::production::{Load, Production};
use anyhow::Result;

use crate::process::Program;
use crate::remote::{Remote, aside};
use crate::table::{Row, grouped, median};
use crate::timed::{self, Burst};

/// How long one run of the production workload takes, or its one round if that is longer.
const RUN_TIME: Duration = Duration::from_secs(2);

/// Allocations for each second of wall time, and of the server's CPU.
#[derive(Clone, Copy)]
pub struct Rate([f64; 2]);

impl Rate {
    pub fn new(allocations: usize, wall: Duration, cpu: Duration) -> Self {
        Self([wall, cpu].map(|time| allocations as f64 / time.as_secs_f64()))
    }
}

fn programs(peer: Option<&'static Path>) -> Vec<Program> {
    [Program::Allot].into_iter().chain(peer.map(Program::Peer)).collect()
}

/// Each run has Allot's rate, and then any peer's.
fn row(measure: &str, runs: &[Vec<Rate>], least: Option<f64>) -> Row {
    let of = |figure: &dyn Fn(&[Rate]) -> f64| median(runs.iter().map(|run| figure(run)));
    let (ours, target) = (grouped(of(&|run| run[0].0[0])), "none".to_owned());
    if runs[0].len() == 1 {
        return Row {
            measure: measure.into(),
            figure: format!("{ours} a second"),
            target,
            met: None,
        };
    }
    if of(&|run| run[1].0[0]) == 0.0 {
        let figure = format!("{ours} a second, and the peer placed nothing");
        return Row { measure: measure.into(), figure, target, met: None };
    }
    let [wall, cpu] = [0, 1].map(|by| of(&|run| run[0].0[by] / run[1].0[by]));
    let theirs = grouped(of(&|run| run[1].0[0]));
    let figure =
        format!("{wall:.0} times ({ours} against {theirs} a second), and {cpu:.0} times by CPU");
    let target = least.map_or(target, |least| format!("{least} times"));
    Row { measure: measure.into(), figure, target, met: least.map(|it| wall.min(cpu) >= it) }
}

pub async fn easy(peer: Option<&'static Path>, runs: usize) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (burst, measure, least) in [
        (
            Burst::AtOnce,
            "Two applications send 5,000 equal asks each to an empty cluster",
            Some(200.0),
        ),
        (Burst::Batched, "100 applications of 100 asks, sent 1,000 at a time", None),
    ] {
        let mut all = vec![Vec::new(); runs];
        for run in &mut all {
            for program in programs(peer) {
                run.push(timed::throughput(program, burst).await?);
            }
        }
        rows.push(row(measure, &all, least));
    }
    Ok(rows)
}

/// yunikorn-core takes many seconds for each preemption on this cluster, so a peer is spared them.
pub fn production(peer: Option<&'static Path>, runs: usize) -> Result<Vec<Row>> {
    let loads = [
        ("A production cluster", Load::Preemption, None),
        ("The same without preemption", Load::Backlog, peer),
        ("The same without the backlog too", Load::Jobs, peer),
    ];
    let measure =
        |(name, load, peer)| Ok(row(name, &in_production(peer, runs, load)?, Some(200.0)));
    loads.into_iter().map(measure).collect()
}

fn in_production(peer: Option<&'static Path>, runs: usize, load: Load) -> Result<Vec<Vec<Rate>>> {
    aside(|| {
        let mut sides = Vec::new();
        for program in programs(peer) {
            let mut remote = Remote::start(program)?;
            let workload = Production::start(&mut remote, 5000, load);
            // By then the backlog reserves.
            remote.pass(Duration::from_secs(3));
            remote.server.set_paused(true)?;
            sides.push((remote, workload));
        }
        let turn = |(remote, workload): &mut (Remote, Production)| {
            remote.server.set_paused(false)?;
            let (mark, start, mut placed) = (remote.server.cpu_mark()?, Instant::now(), 0);
            while start.elapsed() < RUN_TIME {
                placed += workload.round(remote);
            }
            let rate = Rate::new(placed, start.elapsed(), remote.server.cpu_since(&mark)?);
            // A peer may go on working at its backlog, which would take a core from the other.
            remote.server.set_paused(true)?;
            Ok(rate)
        };
        (0..runs).map(|_| sides.iter_mut().map(turn).collect()).collect()
    })
}
