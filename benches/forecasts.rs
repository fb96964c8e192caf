//! How good forecasts are on a log in the Standard Workload Format, and how long one takes.
//!
//! `cargo bench --bench forecasts -- LOG.swf`

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allot::config::Config;
use allot::engine::*;
use allot::forecast::{Budget, Forecast, Outlook, Run};
use allot::simulate::Cluster;
use allot::simulate::workload::Workload;

/// Shorter waits need no forecast.
const LONG_WAIT: f64 = 600.0;
const NO_LIMIT: Budget = Budget(None);

/// In seconds from the submission.
struct Guess {
    job: usize,
    range: [f64; 3],
    from_requests: f64,
}

fn main() -> anyhow::Result<()> {
    for log in std::env::args().skip(1).filter(|it| !it.starts_with("--")) {
        accuracy(&Workload::load(log.as_ref(), None)?)?;
    }
    speed()
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

/// Each job that does not start at once gets a forecast when it is submitted.
fn accuracy(workload: &Workload) -> anyhow::Result<()> {
    let mut cluster = Cluster::new(Arc::new(Config::parse("")?), &workload.nodes)?;
    let mut guesses = Vec::new();
    for (job, spec) in workload.jobs.iter().enumerate() {
        cluster.run_before(spec.submit)?;
        cluster.submit(spec.clone());
        cluster.advance(spec.submit);
        let (id, now) = (format!("job-{}", job + 1), cluster.time());
        if cluster.engine().application("", &id).is_ok_and(|it| it.allocations == 0) {
            let known = Rc::new(cluster.engine().clone());
            let seconds =
                |at: Option<Time>| at.map_or(f64::INFINITY, |at| at.since(now).as_secs_f64());
            let range =
                Forecast::new(&known, now, Some(&id), NO_LIMIT).of(&id, None).outlook.times();
            // At these odds, all work runs for as long as it has declared.
            let from_requests =
                seconds(Run::new(&known, now, Some(1.0), Some(&id), NO_LIMIT).start_of(&id));
            guesses.push(Guess { job, range: range.map(seconds), from_requests });
        }
    }
    cluster.run(&[], drop)?;
    let jobs = cluster.finish().jobs;
    let wait = |it: &Guess| {
        jobs[it.job].admitted.map_or(0.0, |at| (at - jobs[it.job].job.submit).as_secs_f64())
    };
    guesses.retain(|it| wait(it) > LONG_WAIT);
    println!(
        "| Jobs | Count | Median wait | Median error | From requested times | In the range | Median width over wait |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    let (first, second) = guesses.split_at(guesses.partition_point(|it| it.job < jobs.len() / 2));
    for (name, all) in [("All", &guesses[..]), ("First half", first), ("Second half", second)] {
        let of = |figure: &dyn Fn(&Guess) -> f64| median(all.iter().map(figure));
        let inside =
            all.iter().filter(|it| (it.range[0]..=it.range[2]).contains(&wait(it))).count();
        println!(
            "| {name} | {} | {:.0} s | {:.0} s | {:.0} s | {:.1}% | {:.2} |",
            all.len(),
            of(&wait),
            of(&|it| (it.range[1] - wait(it)).abs()),
            of(&|it| (it.from_requests - wait(it)).abs()),
            100.0 * inside as f64 / all.len() as f64,
            of(&|it| (it.range[2] - it.range[0]) / wait(it)),
        );
    }
    Ok(())
}

/// A full cluster of 5,000 nodes, with 100,000 asks of 2,000 applications waiting.
fn speed() -> anyhow::Result<()> {
    let (mut engine, mut now) =
        (Engine::new(Arc::new(Config::parse("")?)), Time::from_unix_seconds(1_800_000_000));
    let [capacity, resources] = ["vcore=64,memory=256Gi", "vcore=8,memory=16Gi"].map(str::parse);
    let (capacity, resources) = (Some(capacity?), resources?);
    for number in 0..5_000 {
        let node = NodeCommand {
            id: format!("node-{number}").into(),
            capacity: capacity.clone(),
            ..Default::default()
        };
        engine.handle(now, Command::Node(Box::new(node)));
    }
    let mut random = fastrand::Rng::with_seed(1);
    let ask = AskSpec { resources, ..Default::default() };
    for number in 0..2_900 {
        let id: allot::resource::Name = format!("job-{number}").into();
        let user = allot::config::User {
            name: format!("user-{}", number % 20).into(),
            groups: Vec::new(),
        };
        let tags = [("namespace".into(), user.name.clone())].into();
        let application = ApplicationSpec { id: id.clone(), user, tags, ..Default::default() };
        engine.handle(now, Command::AddApplication(Box::new(application)));
        for pod in 0..50 {
            let key = format!("pod-{pod}").into();
            engine
                .handle(now, Command::Ask(AskSpec { key, application: id.clone(), ..ask.clone() }));
        }
        while engine.schedule(now, 4096) {}
        // The first hundred give a history of run times.
        if number < 100 {
            now = now + Duration::from_secs(random.u64(60..3_600));
            engine.handle(now, Command::RemoveApplication { partition: "".into(), id });
        }
        engine.take_decisions();
    }
    let mut times = Vec::new();
    for _ in 0..5 {
        let began = Instant::now();
        let known = Rc::new(engine.clone());
        let copied = began.elapsed();
        let forecast = Forecast::new(&known, now, None, Budget::SERVER);
        let has_range = |it: &usize| {
            matches!(forecast.of(&format!("job-{it}"), None).outlook, Outlook::Range { .. })
        };
        times.push([
            copied.as_secs_f64() * 1e3,
            began.elapsed().as_secs_f64(),
            (900..2_900).filter(has_range).count() as f64,
        ]);
    }
    let [pause, answer, ranges] = [0, 1, 2].map(|at| median(times.iter().map(|it| it[at])));
    let waiting = engine.partitions()[0].pending_asks;
    println!(
        "\n{waiting} waiting asks: the copy takes {pause:.1} ms and the answer {answer:.2} s, with a range for {ranges} of 2000 applications"
    );
    Ok(())
}
