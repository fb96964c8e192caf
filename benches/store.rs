//! Fetches of one full rollout a second, by its size, and the cost of an append.
//!
//! `cargo bench --bench store` prints the figures of `docs/store.md`.

use std::hint::black_box;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use allot::proto::admin::rollouts_client::RolloutsClient;
use allot::proto::admin::{self as pb, RolloutState as State};
use allot::store::{Change, Embedded, RolloutStore};
use allot_harness::samples::{change, instance_event, layout, plan, summary};
use anyhow::{Context, Result, ensure};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SAMPLES: usize = 201;
/// A warm fetch is shorter than the clock can tell, so one sample times this many.
const WARM_FETCHES: u32 = 1000;

/// How many instance events, overrides and metadata entries.
type Size = (usize, u32, usize);

fn sizes() -> Vec<(String, Size)> {
    let events =
        [1000, 5000, 10_000].map(|count| (format!("{count} instance events"), (count, 0, 0)));
    let overrides = [1, 10, 100, 1000].map(|count| (format!("{count} overrides"), (0, count, 0)));
    let metadata =
        [10, 100, 1000, 10_000].map(|count| (format!("{count} metadata entries"), (0, 0, count)));
    events.into_iter().chain(overrides).chain(metadata).collect()
}

async fn median(mut sample: impl AsyncFnMut() -> Result<Duration>) -> Result<Duration> {
    let mut samples = Vec::new();
    for _ in 0..SAMPLES {
        samples.push(sample().await?);
    }
    samples.sort();
    Ok(samples[SAMPLES / 2])
}

async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let started = Instant::now();
    (black_box(work.await), started.elapsed())
}

fn rate(time: Duration) -> String {
    format!("{:.0}/s ({time:.1?})", 1.0 / time.as_secs_f64())
}

async fn append(store: &RolloutStore, key: &str, index: usize) -> Result<()> {
    let instance_events = vec![instance_event(index)];
    store
        .append(Change {
            summary: summary(key, State::RollingForward),
            events: Vec::new(),
            instance_events,
        })
        .await?;
    Ok(())
}

/// Events are appended one at a time, which is the worst case for reading them.
async fn fill(store: &RolloutStore, key: &str, (events, overrides, metadata): Size) -> Result<()> {
    store
        .create(
            plan(overrides, metadata),
            layout(1, 0),
            change(summary(key, State::RollingForward), 0..0),
        )
        .await?;
    for index in 0..events {
        append(store, key, index).await?;
    }
    Ok(())
}

async fn in_process(store: &RolloutStore, key: &str, events: usize) -> Result<[Duration; 4]> {
    let warm = median(async || {
        let started = Instant::now();
        for _ in 0..WARM_FETCHES {
            black_box(store.fetch(black_box(key)).await?);
        }
        Ok(started.elapsed() / WARM_FETCHES)
    });
    let warm = warm.await?;
    let cold = median(async || {
        let (record, time) = timed(store.fetch_cold(key)).await;
        ensure!(record?.is_some_and(|record| record.instance_events.len() == events));
        Ok(time)
    });
    let cold = cold.await?;

    // The last fetch is still held during each append, so it cannot be extended in place.
    let (mut appends, mut held) = (Vec::new(), store.fetch(key).await?);
    let between = median(async || {
        let (appended, time) = timed(append(store, key, events + appends.len())).await;
        appends.push(appended.map(|()| time)?);
        let (record, time) = timed(store.fetch(key)).await;
        held = record?;
        ensure!(held.as_ref().is_some_and(|it| it.instance_events.len() == events + appends.len()));
        Ok(time)
    });
    let between = between.await?;
    appends.sort();
    Ok([warm, between, cold, appends[SAMPLES / 2]])
}

/// From the call to the decoded answer, with a server in a process of its own.
async fn over_grpc(directory: &Path) -> Result<Vec<Duration>> {
    let (log, writer) = std::io::pipe()?;
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_allot"));
    command.args([
        "serve",
        "--listen=127.0.0.1:0",
        "--http=127.0.0.1:0",
        "--log-format=json",
        "--data-dir",
    ]);
    let _server = command
        .arg(directory)
        .env_clear()
        .stdout(Stdio::null())
        .stderr(writer)
        .kill_on_drop(true)
        .spawn()?;
    drop(command);
    let mut lines = BufReader::new(log).lines().map_while(Result::ok);
    let line =
        lines.find(|line| line.contains("\"listening\"")).context("the server did not start")?;
    let address =
        serde_json::from_str::<serde_json::Value>(&line)?["grpc"].as_str().map(str::to_owned);
    let mut client =
        RolloutsClient::connect(format!("http://{}", address.unwrap_or_default())).await?;
    let mut medians = Vec::new();
    for (key, (events, ..)) in sizes() {
        let fetch = median(async || {
            let (answer, time) =
                timed(client.get_rollout(pb::GetRolloutRequest { key: key.clone() })).await;
            ensure!(
                answer?.into_inner().rollout.is_some_and(|it| it.instance_events.len() == events)
            );
            Ok(time)
        });
        medians.push(fetch.await?);
    }
    Ok(medians)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (directory, served) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let open = async |directory| {
        anyhow::Ok(
            RolloutStore::open(Embedded::in_directory(Some(directory), "rollouts")?.into()).await?,
        )
    };
    let (store, copy) = (open(directory.path()).await?, open(served.path()).await?);
    for (key, size @ (events, overrides, metadata)) in sizes() {
        fill(&store, &key, size).await?;
        let ended = change(summary(&key, State::RolledForward), 0..events);
        copy.create(plan(overrides, metadata), layout(1, 0), ended).await?;
    }
    drop(copy);
    let remote = over_grpc(served.path()).await?;

    println!(
        "| Size | Warm | Warm, after an append | Cold | Over gRPC | An append |\n|---|--:|--:|--:|--:|--:|"
    );
    for ((key, (events, ..)), remote) in sizes().into_iter().zip(remote) {
        let [warm, between, cold, append] = in_process(&store, &key, events).await?;
        println!(
            "| {key} | {} | {append:.1?} |",
            [warm, between, cold, remote].map(rate).join(" | ")
        );
    }
    Ok(())
}
