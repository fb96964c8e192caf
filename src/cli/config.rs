//! `allot config`

use std::io::Write;
use std::path::{Path, PathBuf};

use crate::config::Config;

#[derive(Debug, clap::Subcommand)]
pub enum ConfigCommand {
    /// Check a queues.yaml, and name the line, key and cause of a mistake
    Check {
        /// The file to check
        file: PathBuf,
    },
}

pub fn run(command: ConfigCommand) -> anyhow::Result<()> {
    match command {
        ConfigCommand::Check { file } => check(&file),
    }
}

fn check(file: &Path) -> anyhow::Result<()> {
    let config = Config::load(file)?;
    let file = file.display();
    for warning in &config.warnings {
        writeln!(std::io::stderr(), "warning: {file}: {warning}")?;
    }
    let partitions = count(config.partitions.len(), "partition");
    let queues = count(config.partitions.iter().flat_map(|p| p.root.subtree()).count(), "queue");
    let warnings = count(config.warnings.len(), "warning");
    writeln!(std::io::stdout(), "{file} is valid: {partitions}, {queues}, {warnings}")?;
    Ok(())
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
