//! Who may submit.

use std::collections::BTreeSet;
use std::fmt;

use super::field::{Field, Reading, quoted};
use super::{ConfigError, User};
use crate::resource::Name;

pub const WILDCARD: &str = "*";

/// The default admits nobody.
#[derive(Clone, Debug, Default)]
pub struct Acl {
    everyone: bool,
    users: BTreeSet<Name>,
    groups: BTreeSet<Name>,
}

impl Acl {
    pub fn admits(&self, user: &User) -> bool {
        self.everyone
            || self.users.contains(&user.name)
            || user.groups.iter().any(|group| self.groups.contains(group))
    }

    /// Whether it admits nobody.
    pub fn is_empty(&self) -> bool {
        !self.everyone && self.users.is_empty() && self.groups.is_empty()
    }

    pub(super) fn read(field: &Field<'_>, reading: &mut Reading) -> Result<Self, ConfigError> {
        let text = field.text()?.trim_end_matches('\n');
        if text.trim() == WILDCARD {
            return Ok(Self { everyone: true, ..Self::default() });
        }
        let (users, groups) = text.split_once(' ').unwrap_or((text, ""));
        field.require(!groups.contains(' '), || {
            format!("{} has a second space; the form is \"user,user group,group\"", quoted(text))
        })?;
        if users.ends_with(',') && !groups.is_empty() {
            let cause =
                format!("{} follows a space, so it names groups, not users", quoted(groups));
            reading.warn(field, cause);
        }
        if users == WILDCARD || groups == WILDCARD {
            return Ok(Self { everyone: true, ..Self::default() });
        }
        let [users, groups] = [users, groups].map(|list| {
            let names = list.split(',').filter(|name| !name.is_empty());
            names.filter_map(|name| identity_or_warning(name, field, reading)).collect()
        });
        Ok(Self { everyone: false, users, groups })
    }
}

/// Writes it as the file does.
impl fmt::Display for Acl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.everyone {
            return out.write_str(WILDCARD);
        }
        let [users, groups] = [&self.users, &self.groups]
            .map(|names| names.iter().map(Name::as_str).collect::<Vec<_>>().join(","));
        out.write_str(format!("{users} {groups}").trim_end())
    }
}

/// Wide enough for e-mail addresses, service accounts, OIDC subjects and Windows accounts.
pub fn check_identity(name: &str) -> Result<(), String> {
    const MARKS: &str = r"_-.:@/#$+=|\'";
    if !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || MARKS.contains(c)) {
        return Ok(());
    }
    Err(format!("{} is not a user or group name: use letters, digits and {MARKS}", quoted(name)))
}

fn identity_or_warning(name: &str, field: &Field<'_>, reading: &mut Reading) -> Option<Name> {
    let checked = check_identity(name);
    checked.map_err(|cause| reading.warn(field, format!("ignored: {cause}"))).ok()?;
    Some(name.into())
}
