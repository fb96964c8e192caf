//! Where an ask may run, as data. `si.proto` gives the meaning of each field.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::resource::{Name, Quantities};

pub type Labels = BTreeMap<Name, Name>;
/// A key, and its value if the label is there.
pub(crate) type KnownLabel<'a> = (&'a Name, Option<&'a Name>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Constraints {
    /// `None` allows every node.
    pub node_selector: Option<Selector>,
    pub preferences: Vec<Preference>,
    pub tolerations: Vec<Toleration>,
    pub required_node: Option<Name>,
    pub host_ports: Vec<HostPort>,
    pub affinity: Vec<AffinityTerm>,
    pub anti_affinity: Vec<AffinityTerm>,
    pub spread: Vec<Spread>,
    pub peer_preferences: Vec<PeerPreference>,
    pub part: Option<GangPart>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeTraits {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// Of a resource that none of these is, the node has the devices `0` to `n-1`.
    pub devices: Vec<Device>,
}

/// A GPU that a node lists.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    pub name: Name,
    pub resource: Name,
    /// These two are kept only to be shown.
    pub attributes: Labels,
    pub capacity: Quantities,
    /// It takes no new work, and is no part of the node's capacity.
    pub is_failed: bool,
}

/// Matches when any term does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Selector {
    pub any_of: Vec<Term>,
}

/// Matches when every requirement holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Term {
    pub all_of: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Requirement {
    pub key: Name,
    pub test: LabelTest,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LabelTest {
    In(Vec<Name>),
    NotIn(Vec<Name>),
    Exists,
    DoesNotExist,
    GreaterThan(i64),
    LessThan(i64),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Preference {
    pub weight: i32,
    pub term: Term,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    pub effect: TaintEffect,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Toleration {
    /// Empty matches every key.
    pub key: Name,
    /// `None` matches every value.
    pub value: Option<Name>,
    /// `None` matches every effect.
    pub effect: Option<TaintEffect>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostPort {
    pub port: u32,
    pub protocol: Name,
    /// Empty means every address.
    pub address: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AffinityTerm {
    pub selector: Selector,
    pub topology_key: Name,
}

/// Each match in a node's domain adds the weight to the node's preferences.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PeerPreference {
    pub weight: i32,
    pub term: AffinityTerm,
}

/// The asks of an application that name one part run in one domain of its label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GangPart {
    pub name: Name,
    pub label_key: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Spread {
    pub selector: Selector,
    pub topology_key: Name,
    pub max_skew: u32,
    pub min_domains: u32,
    pub ignore_node_selector: bool,
    pub honor_taints: bool,
    /// Takes the place of the ask's node selector in choosing the nodes that are counted.
    pub counted_nodes: Option<Selector>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GangTopology {
    pub label_key: Name,
    pub required: bool,
    /// A lower level that it prefers, within the one that it requires.
    pub preferred_key: Option<Name>,
}

/// The levels that a gang may take a domain of.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ladder {
    /// The widest first.
    pub keys: Vec<Name>,
    /// The index of the level that it tries first. It goes up from there, and packs below.
    pub preferred: usize,
    /// It may not go beyond the widest.
    pub required: bool,
}

/// The nodes that have one value of a label.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Domain {
    pub key: Name,
    pub value: Name,
}

impl Constraints {
    pub(crate) fn untolerated<'a>(
        &'a self,
        taints: &'a [Taint],
    ) -> impl Iterator<Item = &'a Taint> {
        taints.iter().filter(|taint| !self.tolerations.iter().any(|own| own.tolerates(taint)))
    }

    pub(crate) fn tolerates(&self, taints: &[Taint]) -> bool {
        self.untolerated(taints).all(|taint| taint.effect == TaintEffect::PreferNoSchedule)
    }

    pub(crate) fn selects(&self, labels: &Labels) -> bool {
        self.node_selector.as_ref().is_none_or(|selector| selector.matches(labels))
    }
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.any_of.iter().any(|term| term.matches(labels))
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Name> {
        self.any_of.iter().flat_map(Term::keys)
    }
}

impl Term {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.all_of.iter().all(|requirement| requirement.holds(labels))
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Name> {
        self.all_of.iter().map(|requirement| &requirement.key)
    }

    /// Whether it matches, if one label is enough to tell.
    pub(crate) fn verdict(&self, (key, value): KnownLabel<'_>) -> Option<bool> {
        let mut on_key = self.all_of.iter().filter(|it| it.key == *key);
        match on_key.all(|it| it.test.passes(value)) {
            true => self.keys().all(|it| it == key).then_some(true),
            false => Some(false),
        }
    }

    /// Each requirement that lists values, as a key and those values.
    pub(crate) fn listed(&self) -> impl Iterator<Item = (&Name, &[Name])> {
        self.all_of.iter().filter_map(|it| match &it.test {
            LabelTest::In(values) => Some((&it.key, &values[..])),
            _ => None,
        })
    }
}

impl Requirement {
    pub(crate) fn holds(&self, labels: &Labels) -> bool {
        self.test.passes(labels.get(&self.key))
    }
}

impl LabelTest {
    /// `None` is that the label is missing.
    pub(crate) fn passes(&self, value: Option<&Name>) -> bool {
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        match self {
            Self::In(values) => value.is_some_and(|value| values.contains(value)),
            Self::NotIn(values) => !value.is_some_and(|value| values.contains(value)),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
            Self::GreaterThan(bound) => number().is_some_and(|number| number > *bound),
            Self::LessThan(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

impl Toleration {
    pub(crate) fn tolerates(&self, taint: &Taint) -> bool {
        (self.key.is_empty() || self.key == taint.key)
            && self.value.as_ref().is_none_or(|value| *value == taint.value)
            && self.effect.is_none_or(|effect| effect == taint.effect)
    }
}

impl HostPort {
    pub(crate) fn clashes_with(&self, other: &Self) -> bool {
        self.port == other.port
            && self.protocol == other.protocol
            && (self.address.is_empty()
                || other.address.is_empty()
                || self.address == other.address)
    }
}
