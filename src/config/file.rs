//! The file as a whole.

use std::collections::HashSet;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::bounds::{MAX_FILE_BYTES, MAX_PARTITIONS};
use super::field::{Field, Reading, quoted};
use super::{Config, ConfigError, partition, yaml};
use crate::text;

const DEFAULT_TEXT: &str = r#"partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        childtemplate:
          properties:
            preemption.priority: everywhere
    placementrules:
      - name: tag
        value: namespace
        create: true
"#;

impl Config {
    /// An empty text gives the default configuration.
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        check_size(text.len())?;
        let text = if text.trim().is_empty() { DEFAULT_TEXT } else { text };
        let tree = yaml::parse(text)?;
        let document = Field::document(&tree);
        let kind = document.peek("kind")?;
        kind.require(
            !kind.is_set(),
            || "this is a Kubernetes object; give only the text under its queues.yaml key",
        )?;

        let mut reading = Reading::default();
        let [list, stated] = document.record(["partitions", "checksum"], &mut reading)?;
        stated.text()?;
        let fields = list.list()?;
        list.require(!fields.is_empty(), || "at least one partition is required")?;
        list.require(fields.len() <= MAX_PARTITIONS, || {
            format!("over the limit of {MAX_PARTITIONS} partitions")
        })?;
        let mut names = HashSet::new();
        let mut partitions = Vec::new();
        for field in &fields {
            let partition = partition::read(field, &mut reading)?;
            field.peek("name")?.require(names.insert(partition.name.to_lowercase()), || {
                format!("there is already a partition {}", quoted(&partition.name))
            })?;
            partitions.push(partition);
        }
        let warnings = reading.into_warnings();
        Ok(Self { partitions, text: text.into(), checksum: checksum(text), warnings })
    }

    /// Refuses an empty file. It is more likely half written than a wish for
    /// the default configuration, which admits everyone.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        load_with(path, Self::parse)
    }
}

/// Reads a file that is not empty, and names it in every error.
pub fn load_with<T>(
    path: &Path,
    parse: impl Fn(&str) -> Result<T, ConfigError>,
) -> Result<T, ConfigError> {
    let load = || {
        let text = text::read(path, MAX_FILE_BYTES).map_err(|e| ConfigError(e.to_string()))?;
        if text.trim().is_empty() {
            return Err(ConfigError("the file is empty".to_owned()));
        }
        parse(&text)
    };
    load().map_err(|error| ConfigError(format!("{}: {error}", path.display())))
}

fn check_size(bytes: usize) -> Result<(), ConfigError> {
    if bytes > MAX_FILE_BYTES {
        let most = MAX_FILE_BYTES >> 20;
        return Err(ConfigError(format!("the configuration is over the limit of {most} MiB")));
    }
    Ok(())
}

/// Leaves out the file's own `checksum`, so that a file can state it.
fn checksum(text: &str) -> String {
    let mut hash = Sha256::new();
    for line in text.split_inclusive('\n') {
        let cut = if line.starts_with("checksum: ") { line.trim_end().len() } else { 0 };
        hash.update(&line[cut..]);
    }
    format!("{:X}", hash.finalize())
}
