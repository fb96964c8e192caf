//! Placement rules as the file gives them, checked against the configured queues.

use std::collections::HashMap;
use std::sync::Arc;

use super::field::{Field, Reading, quoted};
use super::filter::Filter;
use super::path::{self, ROOT};
use super::{ConfigError, QueueConfig, RECOVERY_QUEUE};
use crate::resource::Name;

/// The default is one `provided` rule that creates nothing.
#[derive(Clone, Debug)]
pub struct PlacementRules(pub(super) Arc<[Rule]>);

#[derive(Clone, Debug, Default)]
pub struct Rule {
    pub kind: Kind,
    /// The tag's name, or the fixed queue in lower case.
    pub value: Name,
    pub create: bool,
    pub filter: Filter,
    pub parent: Option<Box<Rule>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Provided,
    User,
    Tag,
    Fixed,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Provided => "provided",
            Self::User => "user",
            Self::Tag => "tag",
            Self::Fixed => "fixed",
        }
    }
}

/// Whether each configured queue is a parent.
type Parents<'a> = HashMap<&'a str, bool>;

impl Default for PlacementRules {
    fn default() -> Self {
        Self(Arc::new([Rule::default()]))
    }
}

impl PlacementRules {
    pub(super) fn read(
        field: &Field<'_>,
        root: &QueueConfig,
        reading: &mut Reading,
    ) -> Result<Self, ConfigError> {
        let fields = field.list()?;
        if fields.is_empty() {
            return Ok(Self::default());
        }
        let queues = root.subtree().map(|queue| (queue.path.as_str(), queue.is_parent)).collect();
        let rules = fields.iter().map(|field| Ok(Rule::read(field, false, &queues, reading)?.0));
        rules.collect::<Result<_, _>>().map(Self)
    }
}

impl Rule {
    /// Whether a fixed rule gives the whole path.
    pub fn is_fixed_from_root(&self) -> bool {
        self.kind == Kind::Fixed && path::is_within(&self.value, ROOT)
    }

    /// Also returns the path that the rule yields, if that is the same for everyone.
    fn read(
        field: &Field<'_>,
        is_parent_rule: bool,
        queues: &Parents<'_>,
        reading: &mut Reading,
    ) -> Result<(Self, Option<String>), ConfigError> {
        let [name, value, create, filter, parent] =
            field.record(["name", "value", "create", "filter", "parent"], reading)?;
        let kinds = [Kind::Provided, Kind::User, Kind::Tag, Kind::Fixed].map(|k| (k.name(), k));
        let kind = name.choice(&kinds)?.ok_or_else(|| name.error("a rule needs a name"))?;
        let text = value.text()?.trim();
        let mut rule = Self {
            kind,
            value: Name::default(),
            create: create.flag(false)?,
            filter: Filter::read(&filter, reading)?,
            parent: None,
        };
        match kind {
            Kind::Tag | Kind::Fixed if text.is_empty() => {
                return Err(value.error(format!("a {} rule needs a value", kind.name())));
            }
            Kind::Tag => rule.value = text.into(),
            Kind::Fixed => rule.value = text.to_ascii_lowercase().into(),
            _ if text.is_empty() => {}
            _ => reading.warn(&value, format!("ignored by a {} rule", kind.name())),
        }

        let mut above = Some(ROOT.to_owned());
        if parent.is_set() {
            parent.require(!rule.is_fixed_from_root(), || {
                format!("{} is a full path, so the rule takes no parent", quoted(text))
            })?;
            let (parent, path) = Self::read(&parent, true, queues, reading)?;
            (rule.parent, above) = (Some(Box::new(parent)), path);
        }
        if kind != Kind::Fixed {
            return Ok((rule, None));
        }
        path::check_path(&rule.value).map_err(|cause| value.error(cause))?;
        let path = above.map(|above| match rule.is_fixed_from_root() {
            true => rule.value.to_string(),
            false => format!("{above}.{}", rule.value),
        });
        if let Some(path) = &path {
            check_fixed(path, rule.create, is_parent_rule, queues)
                .map_err(|cause| value.error(cause))?;
        }
        Ok((rule, path))
    }
}

fn check_fixed(
    path: &str,
    create: bool,
    is_parent_rule: bool,
    queues: &Parents<'_>,
) -> Result<(), String> {
    path::check_path(path)?;
    if path::is_within(path, RECOVERY_QUEUE) {
        return Err(format!("{RECOVERY_QUEUE} is reserved"));
    }
    match queues.get(path) {
        Some(true) if !is_parent_rule => {
            Err(format!("{path} is a parent queue, and only leaves hold applications"))
        }
        Some(false) if is_parent_rule => {
            Err(format!("{path} is a leaf; give it parent: true to place queues below it"))
        }
        Some(_) => Ok(()),
        None if !create => Err(format!("{path} does not exist, and the rule lacks create: true")),
        None => match path::ancestors(path).find(|above| queues.get(above) == Some(&false)) {
            Some(leaf) => Err(format!("{path} cannot be created below the leaf {leaf}")),
            None => Ok(()),
        },
    }
}
