//! `allot simulate`

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use std::{fs, io};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::config::Config;
use crate::simulate::report::{self, Run};
use crate::simulate::workload::Workload;
use crate::simulate::{BASELINE_CONFIG, run_remote, run_virtual};

#[derive(Debug, clap::Args)]
pub struct SimulateArgs {
    /// A YAML file of nodes and jobs
    workload: PathBuf,
    /// A queue file to use instead of the workload's own; give several to compare them
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Also run with no queues and no gate
    #[arg(long)]
    baseline: bool,
    /// Where to make the report's folder
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    /// Use this seed instead of the workload's
    #[arg(long)]
    seed: Option<u64>,
    /// Run in real time, as a shim of this si.v1 server
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// The id to register under; the server forgets what it held for this id
    #[arg(long, value_name = "ID", default_value = "allot-simulate", requires = "server")]
    rm_id: String,
}

/// A queue file to try.
struct Candidate {
    label: String,
    config: Arc<Config>,
    /// False when a server is left to choose.
    is_given: bool,
}

pub fn run(args: SimulateArgs) -> Result<()> {
    let workload = Workload::load(&args.workload, args.seed)?;
    workload.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    let candidates = candidates(&args, &workload)?;
    fs::create_dir_all(&args.out).with_context(|| format!("cannot make {}", args.out.display()))?;

    let mut runs = Vec::new();
    for Candidate { label, config, is_given } in candidates {
        let bar = progress_bar(&label, workload.jobs.len())?;
        let progress = |jobs: usize| bar.set_position(jobs as u64);
        let record = match &args.server {
            Some(url) => {
                let text = if is_given { &config.text } else { "" };
                run_remote(&workload, text, url, &args.rm_id, progress).context(url.clone())?
            }
            None => run_virtual(&workload, config.clone(), progress)?,
        };
        runs.push(Run::new(label, record, &workload.nodes, &config));
    }

    let folder = write_report(&args.out, &file_name(&args.workload), &runs)
        .with_context(|| format!("cannot write the report in {}", args.out.display()))?;
    Ok(writeln!(io::stdout(), "{}\nReport: {}", report::summary_text(&runs), folder.display())?)
}

/// Reads every queue file first, so that a mistake in the last does not waste the other runs.
fn candidates(args: &SimulateArgs, workload: &Workload) -> Result<Vec<Candidate>> {
    let paths = if args.config.is_empty() { workload.config.as_slice() } else { &args.config };
    let mut candidates = Vec::new();
    for path in paths {
        let config = Config::load(path)?;
        for warning in &config.warnings {
            eprintln!("warning: {}: {warning}", path.display());
        }
        let is_unique = paths.iter().filter(|p| p.file_name() == path.file_name()).count() == 1;
        let label = if is_unique { file_name(path) } else { path.display().to_string() };
        candidates.push(Candidate { label, config: Arc::new(config), is_given: true });
    }
    let built_in = |label: &str, text: &str| -> Result<Candidate> {
        let config = Arc::new(Config::parse(text)?);
        Ok(Candidate { label: label.to_owned(), config, is_given: !text.is_empty() })
    };
    if candidates.is_empty() {
        candidates.push(built_in("default", "")?);
    }
    if args.baseline {
        candidates.push(built_in("baseline", BASELINE_CONFIG)?);
    }
    Ok(candidates)
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// It shows only on a terminal.
fn progress_bar(label: &str, jobs: usize) -> Result<ProgressBar> {
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len} jobs, {eta}")?;
    let bar = ProgressBar::new(jobs as u64).with_style(style).with_message(label.to_owned());
    Ok(bar.with_finish(ProgressFinish::AndClear))
}

fn write_report(out: &Path, title: &str, runs: &[Run]) -> Result<PathBuf> {
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let name = format!("report_{}", now.replace(['-', ':'], ""));
    let mut folder = out.join(&name);
    for copy in 2.. {
        match fs::create_dir(&folder) {
            Ok(()) => break,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                folder = out.join(format!("{name}_{copy}"));
            }
            Err(error) => return Err(error.into()),
        }
    }
    fs::write(folder.join("summary.csv"), report::summary_csv(runs)?)?;
    fs::write(folder.join("report.html"), report::html(title, runs))?;
    Ok(folder)
}
