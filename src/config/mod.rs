//! `queues.yaml` to a validated tree, and the placement of applications in it.
//!
//! `yaml` turns the text into values that know their line, and `field` reads
//! them by type. `partition` and the modules below it each read and check one
//! part of the file, in a single pass.

mod acl;
pub mod bounds;
pub(crate) mod field;
mod file;
mod filter;
mod json;
mod limits;
mod model;
mod partition;
mod path;
mod placement;
mod properties;
mod queue;
mod queue_limits;
mod resources;
mod rules;
mod tags;
pub(crate) mod yaml;

pub(crate) use acl::Acl;
pub(crate) use field::ConfigError;
pub(crate) use file::load_with;
pub use model::*;
pub(crate) use path::is_within;
pub use placement::{QueueFacts, QueueLookup, Submission};
pub(crate) use queue_limits::QueueLimits;
pub(crate) use rules::PlacementRules;
pub use tags::ApplicationTags;

pub(crate) const DEFAULT_PARTITION: &str = "default";
pub(crate) const RECOVERY_QUEUE: &str = "root.@recovery@";
