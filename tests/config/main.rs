//! Reading `queues.yaml`, and placing applications by it.

mod bounds;
mod file;
mod import;
mod placement;
mod properties;
mod quantities;
mod queues;
mod random;

use allot::config::{Config, QueueConfig};

pub const EXAMPLE: &str = include_str!("../../examples/queues.yaml");

/// A file whose root admits everyone and has these further keys.
pub fn with_root(keys: &str) -> String {
    format!("partitions: [{{queues: [{{name: root, submitacl: '*', {keys}}}]}}]")
}

/// A file with these queues below root.
pub fn with_queues(queues: &str) -> String {
    with_root(&format!("queues: [{queues}]"))
}

#[track_caller]
pub fn load(text: &str) -> Config {
    Config::parse(text).unwrap_or_else(|error| panic!("{error}\n{text:.2000}"))
}

/// Loads a file that must give no warning.
#[track_caller]
pub fn clean(text: &str) -> Config {
    let config = load(text);
    assert_eq!(config.warnings, [""; 0], "{text:.2000}");
    config
}

#[track_caller]
pub fn assert_refused(text: &str, expected: &str) {
    let Err(error) = Config::parse(text) else { panic!("loaded: {text:.2000}") };
    assert!(error.to_string().contains(expected), "{error}\nlacks: {expected}");
}

#[track_caller]
pub fn assert_warns(text: &str, expected: &str) -> Config {
    let config = load(text);
    let warnings = &config.warnings;
    assert!(warnings.len() == 1 && warnings[0].contains(expected), "{warnings:?}\nfor {expected}");
    config
}

#[track_caller]
pub fn queue<'a>(config: &'a Config, path: &str) -> &'a QueueConfig {
    config.partitions[0].root.subtree().find(|queue| queue.path == path).expect(path)
}
