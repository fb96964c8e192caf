//! `allot config`

use std::path::{Path, PathBuf};

use serde_json::json;

use super::admin::ShimArgs;
use super::output::{Output, counted, inert, note};
use super::shims::owner;
use crate::config::Config;
use crate::proto::admin as pb;

#[derive(Debug, clap::Subcommand)]
pub enum ConfigCommand {
    /// Check a queues.yaml, and name the line, key and cause of a mistake
    Check {
        /// The file to check, or - for standard input
        file: PathBuf,
        /// With json, also print the configuration as it was understood
        #[arg(long, short, value_name = "FORMAT", default_value = "text", ignore_case = true)]
        output: Output,
    },
    /// Turn Volcano's or Kueue's queues into a queues.yaml, and name what is lost
    Import {
        /// What `kubectl get -o yaml` printed, or - for standard input
        file: PathBuf,
    },
    /// Print the configuration that is in force for a shim
    Show(ShimArgs),
    /// Replace a shim's configuration, until its owner next gives one
    Apply {
        /// The new queues.yaml, or - for standard input
        #[arg(required_unless_present = "reset")]
        file: Option<PathBuf>,
        /// Go back to the owner's configuration
        #[arg(long, conflicts_with = "file")]
        reset: bool,
        /// Say which jobs would start, be evicted or lose their queue, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Changes nothing, and lets `apply -f FILE` work as in kubectl
        #[arg(short, hide = true, requires = "file")]
        filename: bool,
        #[command(flatten)]
        of: ShimArgs,
    },
}

pub fn run(command: ConfigCommand) -> anyhow::Result<()> {
    match command {
        ConfigCommand::Check { file, output } => check(&file, output),
        ConfigCommand::Import { file } => super::import::run(source(&file)),
        ConfigCommand::Show(of) => show(&of),
        ConfigCommand::Apply { file, dry_run, of, .. } => apply(file.as_deref(), dry_run, &of),
    }
}

fn source(file: &Path) -> &Path {
    if file == "-" { Path::new("/dev/stdin") } else { file }
}

fn load(file: &Path) -> anyhow::Result<Config> {
    Ok(Config::load(source(file))?)
}

fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| note(&format!("warning: {warning}")));
}

fn check(file: &Path, output: Output) -> anyhow::Result<()> {
    let config = load(file)?;
    let file = file.display();
    for warning in &config.warnings {
        note(&format!("warning: {file}: {warning}"));
    }
    let partitions = counted(config.partitions.len(), "partition");
    let queues = counted(config.partitions.iter().flat_map(|p| p.root.subtree()).count(), "queue");
    let warnings = counted(config.warnings.len(), "warning");
    let understood = if output == Output::Json { config.to_json() } else { json!(null) };
    output.print(&understood, |_| format!("{file} is valid: {partitions}, {queues}, {warnings}\n"))
}

/// Only the file's text goes to standard output, so that it can be saved and applied again.
fn show(of: &ShimArgs) -> anyhow::Result<()> {
    let request = pb::GetConfigRequest { shim: of.shim.clone() };
    let shown = of.server.call(async |admin| Ok(admin.get_config(request).await?.into_inner()))?;
    of.server.output.print(&shown, |shown| {
        let replaced = if shown.overridden { ", replaced by an admin" } else { "" };
        note(&format!(
            "# owner: {}{replaced}; checksum: {}",
            owner(shown.source()),
            shown.checksum
        ));
        warn(&shown.warnings);
        let line = |line: &str| line.split('\t').map(inert).collect::<Vec<_>>().join("\t") + "\n";
        shown.config.lines().map(line).collect()
    })
}

fn apply(file: Option<&Path>, dry_run: bool, of: &ShimArgs) -> anyhow::Result<()> {
    let config =
        file.map(load).transpose()?.map(|config| config.text.to_string()).unwrap_or_default();
    if dry_run {
        let request = pb::PreviewConfigRequest { shim: of.shim.clone(), config };
        let preview =
            of.server.call(async |admin| Ok(admin.preview_config(request).await?.into_inner()))?;
        return of.server.output.print(&preview, |preview| {
            warn(&preview.warnings);
            super::preview::describe(preview)
        });
    }
    let request = pb::UpdateConfigRequest { shim: of.shim.clone(), config, epoch: 0 };
    let done =
        of.server.call(async |admin| Ok(admin.update_config(request).await?.into_inner()))?;
    of.server.output.print(&done, |done| {
        warn(&done.warnings);
        let what =
            file.map_or("the owner's configuration".into(), |file| file.display().to_string());
        format!("applied {what}; checksum: {}\n", done.checksum)
    })
}
