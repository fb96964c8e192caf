//! The users and groups that a placement rule applies to.

use std::collections::BTreeSet;

use regex::bytes::{Regex, RegexBuilder};

use super::acl::check_identity;
use super::bounds::{MAX_PATTERN_BYTES, MAX_PATTERNS};
use super::field::{Field, Reading, quoted};
use super::{ConfigError, User};
use crate::resource::Name;

const PATTERN_MARKS: [char; 11] = ['^', '$', '*', '+', '?', '(', ')', '[', '{', '}', '|'];

/// The default passes everyone.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub denies: bool,
    pub users: Names,
    pub groups: Names,
}

#[derive(Clone, Debug, Default)]
pub enum Names {
    #[default]
    Unset,
    Listed(BTreeSet<Name>),
    Pattern(Regex),
}

impl Filter {
    pub fn read(field: &Field<'_>, reading: &mut Reading) -> Result<Self, ConfigError> {
        let [kind, users, groups] = field.record(["type", "users", "groups"], reading)?;
        Ok(Self {
            denies: kind.choice(&[("allow", false), ("deny", true)])?.unwrap_or(false),
            users: Names::read(&users, reading)?,
            groups: Names::read(&groups, reading)?,
        })
    }

    pub fn has_lists(&self) -> bool {
        !matches!((&self.users, &self.groups), (Names::Unset, Names::Unset))
    }

    pub fn passes(&self, user: &User) -> bool {
        let matches = !self.has_lists()
            || self.users.contains(&user.name)
            || user.groups.iter().any(|group| self.groups.contains(group));
        matches != self.denies
    }
}

impl Names {
    fn read(field: &Field<'_>, reading: &mut Reading) -> Result<Self, ConfigError> {
        match &field.list()?[..] {
            [] => Ok(Self::Unset),
            [only] if only.text()?.contains(PATTERN_MARKS) => compile(only, reading),
            fields => {
                let mut names = BTreeSet::new();
                for field in fields {
                    let name = field.text()?.trim();
                    if check_identity(name).is_err() {
                        let cause = "is compared as one name; a pattern must be alone in its list";
                        reading.warn(field, format!("{} {cause}", quoted(name)));
                    }
                    names.insert(name.into());
                }
                Ok(Self::Listed(names))
            }
        }
    }

    fn contains(&self, name: &str) -> bool {
        match self {
            Self::Unset => false,
            Self::Listed(names) => names.contains(name),
            Self::Pattern(pattern) => pattern.is_match(name.as_bytes()),
        }
    }
}

fn compile(field: &Field<'_>, reading: &mut Reading) -> Result<Names, ConfigError> {
    let text = field.text()?;
    reading.patterns += 1;
    field.require(reading.patterns <= MAX_PATTERNS, || {
        format!("over the limit of {MAX_PATTERNS} regular expressions")
    })?;
    field.require(text.len() <= MAX_PATTERN_BYTES, || {
        format!("a regular expression is over the limit of {MAX_PATTERN_BYTES} bytes")
    })?;
    // As in Go, `\w` and `\d` are ASCII.
    let built = RegexBuilder::new(text).unicode(false).size_limit(MAX_PATTERN_BYTES).build();
    built.map(Names::Pattern).map_err(|error| {
        let report = error.to_string();
        let cause = report.lines().last().unwrap_or_default().trim_start_matches("error: ");
        field.error(format!("{} is not a regular expression: {cause}", quoted(text)))
    })
}
