//! Chooses an application's queue.

use std::collections::BTreeMap;
use std::fmt;

use super::path::{self, ROOT};
use super::rules::{Kind, Rule};
use super::{PlacementRules, RECOVERY_QUEUE, User, tags};
use crate::resource::Name;

const FALLBACK_QUEUE: &str = "root.default";
/// How many unusable queues a rejection names.
const MISSES_SHOWN: usize = 4;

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
pub enum PlacementError {
    /// A rule gave something that is no queue's path.
    Malformed(String),
    /// A parent rule gave this leaf.
    ParentIsLeaf(String),
    Uncreatable {
        path: String,
        above: String,
        obstacle: &'static str,
    },
    /// Every rule was tried. These are the first that had something to say.
    Unmatched(Vec<Miss>),
}

/// A path or tag that a rule could not use.
#[derive(Debug)]
pub struct Miss {
    subject: String,
    why: &'static str,
}

impl PlacementError {
    /// Whether it names a cause, and this queue is no part of it.
    pub(crate) fn has_other_cause_than(&self, queue: &str) -> bool {
        let concerns = |path: &String| path::is_within(path, queue);
        match self {
            Self::Malformed(_) => true,
            Self::ParentIsLeaf(path) | Self::Uncreatable { path, .. } => !concerns(path),
            Self::Unmatched(misses) => {
                !misses.is_empty() && !misses.iter().any(|miss| concerns(&miss.subject))
            }
        }
    }
}

impl fmt::Display for PlacementError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("application rejected: ")?;
        match self {
            Self::Malformed(cause) => out.write_str(cause),
            Self::ParentIsLeaf(path) => write!(out, "a parent rule gave {path}, which is a leaf"),
            Self::Uncreatable { path, above, obstacle } => {
                write!(out, "{path} cannot be created, because {above} is {obstacle}")
            }
            Self::Unmatched(misses) => {
                out.write_str("no placement rule matched")?;
                misses.iter().try_for_each(|Miss { subject, why }| write!(out, "; {subject} {why}"))
            }
        }
    }
}

/// Why a rule gave no queue.
enum Failure {
    /// The rule has nothing to say about this application.
    Silent,
    /// This path or tag cannot be used, for this reason. The next rule is tried.
    Miss(String, &'static str),
    Reject(PlacementError),
}

impl PlacementRules {
    /// The lower-case path of the leaf, which the caller creates if it is missing.
    pub fn place(
        &self,
        submission: &Submission<'_>,
        queues: &impl QueueLookup,
    ) -> Result<Name, PlacementError> {
        let mut misses = Vec::new();
        for rule in self.0.iter() {
            let path = rule.path(submission, queues);
            match path.and_then(|path| usable(path, rule.create, submission, queues)) {
                Ok(path) => return Ok(path),
                Err(Failure::Reject(error)) => return Err(error),
                Err(Failure::Miss(subject, why)) if misses.len() < MISSES_SHOWN => {
                    misses.push(Miss { subject, why });
                }
                Err(_) => {}
            }
        }
        // A replay is forced, and must find the quota that it had before.
        let is_forced = tags::is_forced(submission.tags);
        match usable(FALLBACK_QUEUE.to_owned(), false, submission, queues) {
            Ok(path) if !(is_forced && submission.queue == RECOVERY_QUEUE) => Ok(path),
            _ if is_forced => Ok(RECOVERY_QUEUE.into()),
            _ => Err(PlacementError::Unmatched(misses)),
        }
    }
}

const MISSING: &str = "does not exist";
const DENIED: &str = "has no ACL that admits the user";

impl Rule {
    /// A well-formed path in lower case.
    fn path(
        &self,
        submission: &Submission<'_>,
        queues: &impl QueueLookup,
    ) -> Result<String, Failure> {
        let text = match self.kind {
            Kind::Provided => submission.queue,
            Kind::User => &submission.user.name,
            Kind::Tag => tags::find(submission.tags, &self.value).unwrap_or_default(),
            Kind::Fixed => &self.value,
        };
        match (self.filter.passes(submission.user), text, self.kind) {
            (true, "", Kind::Tag) => {
                return Err(Failure::Miss(format!("the tag {:?}", self.value), "is not set"));
            }
            (true, "", _) | (false, ..) => return Err(Failure::Silent),
            _ => {}
        }
        let is_full = self.is_fixed_from_root() || (self.kind != Kind::User && path::is_full(text));
        let mut path = if is_full {
            text.to_owned()
        } else {
            let mut path = self.parent_path(submission, queues)?;
            path.push('.');
            if self.kind == Kind::Fixed || !text.contains('.') {
                path.push_str(text);
            } else {
                path.push_str(&text.replace('.', "_dot_"));
            }
            path
        };
        path::check_path(&path).map_err(PlacementError::Malformed).map_err(Failure::Reject)?;
        path.make_ascii_lowercase();
        Ok(path)
    }

    fn parent_path(
        &self,
        submission: &Submission<'_>,
        queues: &impl QueueLookup,
    ) -> Result<String, Failure> {
        let Some(parent) = &self.parent else { return Ok(ROOT.to_owned()) };
        let path = parent.path(submission, queues)?;
        match queues.find(&path) {
            Some(queue) if !queue.is_parent => {
                Err(Failure::Reject(PlacementError::ParentIsLeaf(path)))
            }
            None if !parent.create => Err(Failure::Miss(path, MISSING)),
            _ => Ok(path),
        }
    }
}

fn usable(
    path: String,
    create: bool,
    submission: &Submission<'_>,
    queues: &impl QueueLookup,
) -> Result<Name, Failure> {
    if path::is_within(&path, RECOVERY_QUEUE) {
        if path == RECOVERY_QUEUE && tags::is_forced(submission.tags) {
            return Ok(path.into());
        }
        return Err(Failure::Miss(path, "is reserved for recovered applications"));
    }
    let why = match queues.find(&path) {
        Some(queue) if queue.is_parent => "is a parent queue",
        Some(queue) if queue.draining => "is draining",
        Some(_) if queues.may_submit(&path, submission.user) => return Ok(path.into()),
        Some(_) => DENIED,
        None if create => return creatable(path, submission.user, queues),
        None => MISSING,
    };
    Err(Failure::Miss(path, why))
}

fn creatable(path: String, user: &User, queues: &impl QueueLookup) -> Result<Name, Failure> {
    let nearest = path::ancestors(&path).find_map(|above| Some((above, queues.find(above)?)));
    let (above, obstacle) = match nearest {
        None => return Err(Failure::Miss(path, MISSING)),
        Some((above, _)) if !queues.may_submit(above, user) => {
            return Err(Failure::Miss(above.to_owned(), DENIED));
        }
        Some((above, queue)) if !queue.is_parent => (above, "a leaf"),
        Some((above, queue)) if queue.draining => (above, "draining"),
        Some(_) => return Ok(path.into()),
    };
    let above = above.to_owned();
    Err(Failure::Reject(PlacementError::Uncreatable { path, above, obstacle }))
}
