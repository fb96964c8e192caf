//! `allot config import`: the queues of another scheduler, as a queue file.

mod kueue;
mod queue;
mod tree;
mod volcano;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, ensure};

use self::queue::{Notes, Queue};
use super::output::{counted, note};
use crate::config::field::{Field, quoted};
use crate::config::{Config, ConfigError, load_with, yaml};

#[derive(Default)]
struct Import {
    queues: Vec<Queue>,
    /// What has no counterpart here.
    notes: Vec<String>,
    /// Objects that could not be read.
    faults: Vec<String>,
}

/// Only the queue file goes to standard output.
pub fn run(file: &Path) -> anyhow::Result<()> {
    let Import { mut queues, notes, faults } = load_with(file, read)?;
    notes.iter().for_each(|it| note(&format!("warning: {it}")));
    faults.iter().for_each(|it| note(&format!("error: {it}")));
    ensure!(
        !queues.is_empty(),
        "{}: it has no Queue of Volcano's, and no ClusterQueue or Cohort of Kueue's",
        file.display()
    );
    kueue::tell_cohorts_apart(&mut queues);
    let text = tree::queue_file(queues)?;
    std::io::stdout().write_all(text.as_bytes())?;
    let config = Config::parse(&text).context("the queue file needs mending by hand")?;
    config.warnings.iter().for_each(|it| note(&format!("warning: in the queue file, {it}")));
    ensure!(faults.is_empty(), "the queue file lacks {}", counted(faults.len(), "object"));
    Ok(())
}

fn read(text: &str) -> Result<Import, ConfigError> {
    let text = documents_as_list(text);
    let tree = yaml::parse(&text)?;
    let mut import = Import::default();
    for document in Field::document(&tree).list()? {
        let items = document.peek("items")?;
        for object in if items.is_set() { items.list()? } else { vec![document] } {
            if let Err(fault) = import.add(&object) {
                import.faults.push(fault.to_string());
            }
        }
    }
    Ok(import)
}

/// The parser takes one document. Every line keeps its number.
fn documents_as_list(text: &str) -> String {
    let line = |(index, line): (usize, &str)| match line.strip_prefix("---") {
        Some(rest) => format!("-{rest}\n"),
        None if index == 0 => format!("- {line}\n"),
        None => format!("  {line}\n"),
    };
    text.replace("\r\n", "\n").split(['\n', '\r']).enumerate().map(line).collect()
}

impl Import {
    fn add(&mut self, object: &Field) -> Result<(), ConfigError> {
        let (api, kind) = (object.peek("apiVersion")?.text()?, object.peek("kind")?.text()?);
        let name = object.peek("metadata")?.peek("name")?.text()?;
        object.require(
            ![api, kind, name].contains(&""),
            || "an object needs an apiVersion, a kind and a metadata.name",
        )?;
        let object = object.in_queue(&name.into());
        let mut notes = Notes::default();
        let queue = match (api.split('/').next().unwrap_or_default(), &*kind.to_lowercase()) {
            ("scheduling.volcano.sh", "queue") => volcano::queue(name, &object, &mut notes)?,
            ("kueue.x-k8s.io", "clusterqueue") => {
                Some(kueue::cluster_queue(name, &object, &mut notes)?)
            }
            ("kueue.x-k8s.io", "cohort") => Some(kueue::cohort(name, &object, &mut notes)?),
            ("kueue.x-k8s.io", "localqueue") => {
                let queue = quoted(object.peek("spec")?.peek("clusterQueue")?.text()?);
                notes.add(format!("without Kueue, give its pods the label queue: {queue}"));
                None
            }
            _ => {
                notes.add("it is no queue, and is left out");
                None
            }
        };
        self.queues.extend(queue);
        self.notes.extend(notes.into_iter().map(|it| format!("{kind} {}: {it}", quoted(name))));
        Ok(())
    }
}
