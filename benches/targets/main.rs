//! Measures `allot serve` over loopback against each performance target, and
//! prints the table of `docs/performance.md`. It reads `/proc`, so it needs Linux.

mod churn;
mod client;
#[path = "../common/mod.rs"]
mod common;
mod echo;
mod hard;
mod messages;
mod plot;
mod process;
mod rates;
mod remote;
mod rows;
mod scenarios;
mod table;
mod timed;
mod wire;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use rows::{Bench, Measure};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Args {
    /// What to measure. The default is everything.
    measures: Vec<Measure>,
    /// How often each measurement is repeated for its median.
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// Another si.v1 server to take turns with. Its one argument is the address to listen on.
    #[arg(long)]
    peer: Option<PathBuf>,
    /// The hard cases to measure. The default is all.
    #[arg(long = "case")]
    cases: Vec<String>,
    /// For how many seconds a hard case is measured at rest.
    #[arg(long, default_value_t = 30)]
    rest: usize,
    /// Where to write the plot of cost against size.
    #[arg(long, default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/cost.svg"))]
    plot: PathBuf,
    /// Be the echo server.
    #[arg(long, hide = true)]
    echo: Option<SocketAddr>,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(address) = args.echo {
        return echo::serve(address);
    }
    if !args.bench {
        eprintln!("these are measurements, not tests: run `cargo bench --bench targets`");
        return Ok(());
    }
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(measure(args))
}

async fn measure(args: Args) -> Result<()> {
    let mut bench = Bench {
        runs: args.runs.into(),
        peer: args.peer.map(|path| &*path.leak()),
        cases: args.cases,
        rest: args.rest.max(1),
        curves: Vec::new(),
    };
    let chosen = |measure: &&Measure| args.measures.is_empty() || args.measures.contains(measure);
    let mut failed = Vec::new();
    let start = Instant::now();
    println!("{}", table::HEADER);
    for &measure in Measure::value_variants().iter().filter(chosen) {
        match bench.measure(measure).await {
            Ok(rows) => rows.iter().for_each(|row| println!("{row}")),
            Err(error) => {
                println!("| {measure:?} | {error:#} | | **failed** |");
                failed.push(measure);
            }
        }
    }
    if !bench.curves.is_empty() {
        std::fs::write(&args.plot, plot::svg(&bench.curves))?;
        eprintln!("\nplot: {}", args.plot.display());
    }
    eprintln!("took {} s", start.elapsed().as_secs());
    ensure!(failed.is_empty(), "these did not get the allocations that they expected: {failed:?}");
    Ok(())
}
