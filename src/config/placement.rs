//! Chooses an application's queue.

use std::collections::BTreeMap;
use std::fmt::Write;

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
#[error("application rejected: {0}")]
pub struct PlacementError(String);

/// Why a rule gave no queue.
enum Failure {
    /// The rule has nothing to say about this application.
    Silent,
    /// This path or tag cannot be used, for this reason. The next rule is tried.
    Miss(String, &'static str),
    Reject(String),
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
                Err(Failure::Reject(cause)) => return Err(PlacementError(cause)),
                Err(Failure::Miss(path, why)) if misses.len() < MISSES_SHOWN => {
                    misses.push((path, why));
                }
                Err(_) => {}
            }
        }
        if tags::is_forced(submission.tags) {
            return Ok(RECOVERY_QUEUE.into());
        }
        usable(FALLBACK_QUEUE.to_owned(), false, submission, queues).map_err(|_| {
            let mut reason = "no placement rule matched".to_owned();
            for (path, why) in misses {
                let _ = write!(reason, "; {path} {why}");
            }
            PlacementError(reason)
        })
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
        path::check_path(&path).map_err(Failure::Reject)?;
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
                Err(Failure::Reject(format!("a parent rule gave {path}, which is a leaf")))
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
    Err(Failure::Reject(format!("{path} cannot be created, because {above} is {obstacle}")))
}
