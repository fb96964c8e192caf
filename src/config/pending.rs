//! The signatures that the engine and the server call.

use std::collections::BTreeMap;

use super::{Config, User};
use crate::resource::{Name, Quantities};

pub const DEFAULT_PARTITION: &str = "default";
pub const RECOVERY_QUEUE: &str = "root.@recovery@";

/// Names the line, the key and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl Config {
    /// An empty text gives the default configuration.
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        Err(ConfigError(text.to_owned()))
    }

    pub fn load(path: &std::path::Path) -> Result<Self, ConfigError> {
        Err(ConfigError(path.display().to_string()))
    }
}

/// The default admits nobody.
#[derive(Clone, Debug, Default)]
pub struct Acl {}

impl Acl {
    pub fn admits(&self, _user: &User) -> bool {
        false
    }
}

#[derive(Clone, Debug, Default)]
pub struct PlacementRules {}

pub struct Submission<'a> {
    pub queue: &'a str,
    pub user: &'a User,
    pub tags: &'a BTreeMap<Name, Name>,
}

pub struct QueueFacts {
    pub is_parent: bool,
    pub draining: bool,
}

/// The live queue tree, by lower-case path.
pub trait QueueLookup {
    fn find(&self, path: &str) -> Option<QueueFacts>;
    /// Whether an ACL of this existing queue, or of an ancestor, admits the user.
    fn may_submit(&self, path: &str, user: &User) -> bool;
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PlacementError(String);

impl PlacementRules {
    /// The lower-case path of the leaf, which the caller creates if it is missing.
    pub fn place(
        &self,
        submission: &Submission<'_>,
        _queues: &impl QueueLookup,
    ) -> Result<Name, PlacementError> {
        Err(PlacementError(submission.queue.to_owned()))
    }
}

/// What an application's tags say to the scheduler. Tag names ignore case.
#[derive(Debug, Default)]
pub struct ApplicationTags {
    /// `application.create.force`
    pub forced: bool,
    /// `yunikorn.apache.org/creationTime`, in Unix seconds.
    pub created: Option<u64>,
    /// `namespace.resourcequota`, if valid.
    pub max: Option<Quantities>,
    /// `namespace.resourceguaranteed`, if valid.
    pub guaranteed: Option<Quantities>,
    /// `namespace.resourcemaxapps`, if valid and not 0.
    pub max_applications: Option<u64>,
}

impl ApplicationTags {
    pub fn read(_tags: &BTreeMap<Name, Name>) -> Self {
        Self::default()
    }
}
