//! How many GPUs get allocated on a trace of pods that never end, and how long each ask takes.
//!
//! `cargo bench --bench gpus -- NODES.csv PODS.csv...`. `docs/gpus.md` has the method.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allot::config::{Config, User};
use allot::engine::*;
use allot::resource::{Quantities, is_gpu};
use allot::simulate::workload::{Job, MODEL_LABEL, Node, Workload};
use anyhow::Result;

const SEEDS: u64 = 10;
const DEMAND_PERCENT: i64 = 130;
const NOW: Time = Time(1 << 60);

fn gpus(amounts: &Quantities) -> i64 {
    amounts.exact().filter(|(name, _)| is_gpu(name)).map(|(_, amount)| amount).sum()
}

fn load(nodes: &Path, pods: &Path) -> Result<Workload> {
    let file = tempfile::NamedTempFile::new()?;
    let [nodelist, trace] = [nodes.canonicalize()?, pods.canonicalize()?];
    let workload = serde_json::json!({"nodelist": nodelist, "trace": trace, "runtime": "1h"});
    std::fs::write(&file, workload.to_string())?;
    Workload::load(file.path(), None)
}

/// The pods in random order, dropped or repeated at random until they ask for enough.
fn arrivals(jobs: &[Job], copies: usize, wanted: i64, seed: u64) -> Vec<&Job> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut pods: Vec<_> = jobs.iter().cycle().take(jobs.len() * copies).collect();
    random.shuffle(&mut pods);
    let mut asked: i64 = pods.iter().map(|pod| gpus(&pod.resources)).sum();
    while asked > wanted
        && let Some(pod) = pods.pop()
    {
        asked -= gpus(&pod.resources);
    }
    while let Some(pod) = random.choice(jobs)
        && asked + gpus(&pod.resources) <= wanted
    {
        asked += gpus(&pod.resources);
        pods.push(pod);
    }
    pods
}

fn cluster(nodes: &[Node], copies: usize) -> Result<Engine> {
    let mut engine = Engine::new(Arc::new(Config::parse("")?));
    for (index, node) in nodes.iter().cycle().take(nodes.len() * copies).enumerate() {
        let labels = node.model.iter().map(|model| (MODEL_LABEL.into(), model.clone())).collect();
        let (capacity, traits) =
            (Some(node.capacity.clone()), Some(NodeTraits { labels, ..Default::default() }));
        let id = format!("node-{index:06}").into();
        engine.handle(
            NOW,
            Command::Node(Box::new(NodeCommand { id, capacity, traits, ..Default::default() })),
        );
    }
    let (user, tags) = (
        User { name: "bench".into(), groups: Vec::new() },
        [("namespace".into(), "bench".into())].into(),
    );
    let application = ApplicationSpec { id: "pods".into(), user, tags, ..Default::default() };
    engine.handle(NOW, Command::AddApplication(Box::new(application)));
    drop(engine.take_decisions());
    Ok(engine)
}

/// The thousandths that were allocated, and the time that it took.
fn run(mut engine: Engine, pods: &[&Job]) -> (i64, Duration) {
    let ask = |(index, pod): (usize, &&Job)| AskSpec {
        key: index.to_string().into(),
        application: "pods".into(),
        resources: pod.resources.clone(),
        details: pod.details(),
        ..Default::default()
    };
    let asks: Vec<_> = pods.iter().enumerate().map(ask).collect();
    let (mut allocated, start) = (Vec::new(), Instant::now());
    for ask in asks {
        let (key, before) = (ask.key.clone(), allocated.len());
        engine.handle(NOW, Command::Ask(ask));
        while engine.schedule(NOW, 64) {}
        allocated.extend(engine.take_decisions().filter_map(|decision| match decision {
            Decision::Allocated(allocation) => Some(allocation.resources),
            _ => None,
        }));
        if allocated.len() == before {
            engine.handle(
                NOW,
                Command::Release(Release { application: "pods".into(), key, ..Default::default() }),
            );
        }
    }
    let took = start.elapsed();
    (allocated.iter().map(gpus).sum(), took)
}

fn main() -> Result<()> {
    let paths: Vec<String> = std::env::args().skip(1).filter(|it| !it.starts_with("--")).collect();
    let Some((nodes, traces)) = paths.split_first() else {
        println!("gpus: nothing to measure; give a node list and one or more traces");
        return Ok(());
    };
    println!("| Trace | Nodes | Seeds | GPUs allocated | µs for an ask |\n|---|---|---|---|---|");
    for trace in traces {
        let workload = load(nodes.as_ref(), trace.as_ref())?;
        for (copies, seeds) in [(1, SEEDS), (10, 1)] {
            let all =
                workload.nodes.iter().map(|node| gpus(&node.capacity)).sum::<i64>() * copies as i64;
            let (mut allocated, mut took, mut asks) = (0, Duration::ZERO, 0);
            for seed in 0..seeds {
                let pods = arrivals(&workload.jobs, copies, all * DEMAND_PERCENT / 100, seed);
                let (got, time) = run(cluster(&workload.nodes, copies)?, &pods);
                (allocated, took, asks) = (allocated + got, took + time, asks + pods.len());
            }
            let percent = 100.0 * allocated as f64 / all as f64 / seeds as f64;
            let (name, nodes) = (
                Path::new(trace).file_stem().unwrap_or_default().display(),
                workload.nodes.len() * copies,
            );
            println!(
                "| {name} | {nodes} | {seeds} | {percent:.2}% | {:.1} |",
                took.as_secs_f64() * 1e6 / asks as f64
            );
        }
    }
    Ok(())
}
