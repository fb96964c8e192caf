//! `allot simulate`

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::connect::CredentialArgs;
use super::output::{counted, note};
use crate::config::{Config, DEFAULT_PARTITION};
use crate::federation::{Policy, Settings};
use crate::forecast::is_snapshot;
use crate::resource::Name;
use crate::simulate::report::{self, Run};
use crate::simulate::workload::Workload;
use crate::simulate::{
    BASELINE_CONFIG, Fate, Record, Remote, run_federation, run_remote, run_virtual,
};
use crate::simulate::{Changes, Resumed};

#[derive(Debug, clap::Args)]
pub struct SimulateArgs {
    /// A YAML file of nodes and jobs, a log in the Standard Workload Format (.swf, .swf.gz), or
    /// a file from `allot snapshot`
    workload: PathBuf,
    /// A queue file to use instead of the workload's own; give several to compare them
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// With a snapshot: add the nodes and jobs of this workload file
    #[arg(long, value_name = "FILE")]
    add: Option<PathBuf>,
    /// With a snapshot: lose these nodes, with commas between
    #[arg(long, value_name = "NODE", value_delimiter = ',')]
    lose: Vec<Name>,
    /// With a snapshot: the partition to run
    #[arg(long, default_value = DEFAULT_PARTITION)]
    partition: String,
    /// Also run with no queues and no gate
    #[arg(long)]
    baseline: bool,
    /// For a federation, run only this routing policy; give several to compare them
    #[arg(long, ignore_case = true, value_parser = policy_parser())]
    policy: Vec<Policy>,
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
    #[command(flatten)]
    credentials: CredentialArgs,
}

fn policy_parser() -> impl TypedValueParser<Value = Policy> {
    PossibleValuesParser::new(Policy::ALL.map(Policy::as_str)).try_map(|text| {
        let found = Policy::ALL.into_iter().find(|p| p.as_str().eq_ignore_ascii_case(&text));
        found.ok_or("there is no such policy")
    })
}

/// Queue files to try.
struct Candidate {
    label: String,
    /// One for each cluster.
    configs: Vec<Arc<Config>>,
    kind: Kind,
}

#[derive(PartialEq)]
enum Kind {
    Given,
    /// A server is left to choose.
    Default,
    Baseline,
}

pub fn run(args: SimulateArgs) -> Result<()> {
    let runs =
        if is_snapshot(&args.workload) { run_snapshot(&args)? } else { run_workload(&args)? };
    let folder = write_report(&args.out, &file_name(&args.workload), &runs)
        .with_context(|| format!("cannot write the report in {}", args.out.display()))?;
    Ok(writeln!(io::stdout(), "{}\nReport: {}", report::summary_text(&runs), folder.display())?)
}

/// The snapshot as it is, and then with the changes under each queue file.
fn run_snapshot(args: &SimulateArgs) -> Result<Vec<Run>> {
    ensure!(
        args.server.is_none() && args.policy.is_empty() && !args.baseline,
        "a snapshot takes no --server, --policy or --baseline"
    );
    let resumed = Resumed::load(&args.workload, &args.partition)?;
    let unchanged = Workload { nodes: resumed.nodes.clone(), ..Workload::default() };
    let added =
        args.add.as_deref().map(|it| Workload::load_beside(it, args.seed, resumed.nodes.clone()));
    let added = added.transpose()?;
    let changed = added.as_ref().unwrap_or(&unchanged);
    changed.warnings.iter().for_each(|warning| note(&format!("warning: {warning}")));
    let mut files = given_configs(args)?;
    if files.is_empty() && (added.is_some() || !args.lose.is_empty()) {
        let config = changed.config.as_deref().map(load).transpose()?;
        files.push(("changed".to_owned(), config.unwrap_or_else(|| resumed.config().clone())));
    }
    make_out(args)?;
    let as_it_is =
        Changes { config: resumed.config().clone(), workload: &unchanged, lost_nodes: &[] };
    let others = files.into_iter().map(|(label, config)| {
        (label, Changes { config, workload: changed, lost_nodes: &args.lose })
    });
    let run = |(label, changes): (String, Changes)| {
        let bar = progress_bar(&label, changes.workload.jobs.len())?;
        let (record, endless) = resumed.run(&changes, |jobs| bar.set_position(jobs as u64))?;
        if endless > 0 {
            let pods = counted(endless, "pod");
            note(&format!(
                "warning: {label}: {pods} had no declared or known run time, and ran to the end"
            ));
        }
        warn_of_unfinished(&label, &record);
        let nodes = changes.workload.nodes.iter().filter(|it| !changes.lost_nodes.contains(&it.id));
        let workload = Workload { nodes: nodes.cloned().collect(), ..Workload::default() };
        Ok(Run::new(label, record, &workload, &[changes.config]))
    };
    [("snapshot".to_owned(), as_it_is)].into_iter().chain(others).map(run).collect()
}

fn make_out(args: &SimulateArgs) -> Result<()> {
    fs::create_dir_all(&args.out).with_context(|| format!("cannot make {}", args.out.display()))
}

fn run_workload(args: &SimulateArgs) -> Result<Vec<Run>> {
    let workload = Workload::load(&args.workload, args.seed)?;
    ensure!(
        args.add.is_none() && args.lose.is_empty(),
        "--add and --lose need a file from `allot snapshot`"
    );
    workload.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    let candidates = candidates(args, &workload)?;
    let routers = routers(args, &workload)?;
    make_out(args)?;
    let mut runs = Vec::new();
    for (candidate, router) in candidates.iter().flat_map(|c| routers.iter().map(move |r| (c, r))) {
        let Candidate { label, configs, kind } = candidate;
        let label = match router.map(|settings| settings.policy.as_str()) {
            Some(policy) if candidates.len() == 1 => policy.to_owned(),
            Some(policy) => format!("{label}, {policy}"),
            None => label.clone(),
        };
        let bar = progress_bar(&label, workload.jobs.len())?;
        let progress = |jobs: usize| bar.set_position(jobs as u64);
        let record = match (router, &args.server) {
            (Some(settings), _) => {
                run_federation(&workload, configs, *settings, *kind != Kind::Baseline, progress)?
            }
            (None, Some(url)) => {
                let text = if *kind == Kind::Default { "" } else { &configs[0].text };
                let (credentials, rm_id) = (args.credentials.credentials(), &args.rm_id);
                run_remote(&workload, text, &Remote { url, credentials, rm_id }, progress)
                    .context(url.clone())?
            }
            (None, None) => run_virtual(&workload, configs[0].clone(), progress)?,
        };
        warn_of_unfinished(&label, &record);
        runs.push(Run::new(label, record, &workload, configs));
    }
    Ok(runs)
}

/// The routers to try; one `None` if the workload is a single cluster.
fn routers(args: &SimulateArgs, workload: &Workload) -> Result<Vec<Option<Settings>>> {
    if workload.members.is_empty() {
        ensure!(args.policy.is_empty(), "--policy needs a workload that has `members`");
        return Ok(vec![None]);
    }
    ensure!(args.server.is_none(), "a workload that has `members` runs only in virtual time");
    let settings = workload.federation.as_deref().map(Settings::load).transpose()?;
    let policies = if args.policy.is_empty() { &Policy::ALL[..] } else { &args.policy };
    let settings = settings.unwrap_or_default();
    Ok(policies.iter().map(|&policy| Some(Settings { policy, ..settings })).collect())
}

/// Reads every queue file first, so that a mistake in the last does not waste the other runs.
fn candidates(args: &SimulateArgs, workload: &Workload) -> Result<Vec<Candidate>> {
    let everywhere = |config| vec![config; workload.members.len().max(1)];
    let given =
        |(label, config)| Candidate { label, configs: everywhere(config), kind: Kind::Given };
    let mut candidates: Vec<_> = given_configs(args)?.into_iter().map(given).collect();
    if candidates.is_empty() {
        let (label, shared, kind) = match &workload.config {
            Some(path) => (file_name(path), load(path)?, Kind::Given),
            None => ("default".to_owned(), Arc::new(Config::parse("")?), Kind::Default),
        };
        let mut configs = everywhere(shared);
        for (config, member) in configs.iter_mut().zip(&workload.members) {
            if let Some(path) = &member.config {
                *config = load(path)?;
            }
        }
        candidates.push(Candidate { label, configs, kind });
    }
    if args.baseline {
        let configs = everywhere(Arc::new(Config::parse(BASELINE_CONFIG)?));
        candidates.push(Candidate { label: "baseline".to_owned(), configs, kind: Kind::Baseline });
    }
    Ok(candidates)
}

/// Those of `--config`, each with its label.
fn given_configs(args: &SimulateArgs) -> Result<Vec<(String, Arc<Config>)>> {
    let labelled = |path: &PathBuf| {
        let is_unique =
            args.config.iter().filter(|it| it.file_name() == path.file_name()).count() == 1;
        Ok((if is_unique { file_name(path) } else { path.display().to_string() }, load(path)?))
    };
    args.config.iter().map(labelled).collect()
}

fn load(path: &Path) -> Result<Arc<Config>> {
    let config = Config::load(path)?;
    for warning in &config.warnings {
        eprintln!("warning: {}: {warning}", path.display());
    }
    Ok(Arc::new(config))
}

/// A mistyped queue would otherwise show only as figures that look too good.
fn warn_of_unfinished(label: &str, record: &Record) {
    let mut unfinished = record.jobs.iter().filter_map(|record| match &record.fate {
        Fate::Completed | Fate::Cut => None,
        Fate::Rejected(reason) | Fate::Waiting(reason) => Some((&record.job.name, reason)),
    });
    if let Some((name, reason)) = unfinished.next() {
        let jobs = counted(1 + unfinished.count(), "job");
        let reason = reason.replace("\n ", ";");
        note(&format!("warning: {label}: {jobs} did not finish; the first is {name}: {reason}"));
    }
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
    report::jobs_csv(runs, fs::File::create(folder.join("jobs.csv"))?)?;
    fs::write(folder.join("report.html"), report::html(title, runs))?;
    Ok(folder)
}
