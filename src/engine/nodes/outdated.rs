//! What shapes have come to include, for as long as older ones without it may be in use.

use super::shapes::peer_keys;
use super::state::Nodes;
use crate::engine::api::{AskDetails, Constraints};
use crate::engine::common::ShapeId;
use crate::resource::{Name, Quantities};

#[derive(Clone, Default)]
pub(crate) struct Outdated {
    /// Those that a selector has named for the first time.
    pub labels: Vec<Name>,
    /// The models of GPU or the levels of topology are new.
    pub scheme: bool,
    /// Nodes are renewed first, and then asks.
    pub has_all_nodes: bool,
    /// The index of the next of those.
    pub next: usize,
}

impl Outdated {
    pub fn has_label_of(&self, details: Option<&AskDetails>) -> bool {
        details.is_some_and(|it| self.labels.iter().any(|key| it.labels.contains_key(key)))
    }
}

impl Nodes {
    pub fn is_renewing(&self) -> bool {
        !self.outdated.is_empty()
    }

    pub fn has_outdated_scheme(&self) -> bool {
        self.outdated.iter().any(|it| it.scheme)
    }

    /// One that has begun is not put back by those that come after it.
    pub fn note_outdated(&mut self, new: Outdated) {
        match self.outdated.get_mut(1) {
            Some(next) => {
                next.labels.extend(new.labels);
                next.scheme |= new.scheme;
            }
            None => self.outdated.push_back(new),
        }
    }

    pub fn first_outdated(&self) -> Option<Outdated> {
        self.outdated.front().cloned()
    }

    /// Says how far the first has got. `None` is that it is done.
    pub fn set_first_outdated(&mut self, rest: Option<Outdated>) {
        self.outdated.pop_front();
        rest.into_iter().for_each(|rest| self.outdated.push_front(rest));
    }

    /// Whether the shape of an ask may leave out some of its labels.
    pub fn may_lack_labels(&self, details: Option<&AskDetails>) -> bool {
        self.outdated.iter().any(|it| it.has_label_of(details))
    }

    /// Whether the old shapes of others could mislead a search for this one.
    pub fn reads_outdated(&self, id: ShapeId) -> bool {
        self.is_renewing()
            && self.is_misled(&self.shapes[id].quantities, Some(&self.shapes[id].constraints))
    }

    pub fn is_misled(&self, resources: &Quantities, constraints: Option<&Constraints>) -> bool {
        let is_gpu = |name| self.kinds.find(name).is_some_and(|it| self.kinds.is_device(it));
        let has_scheme = resources.iter().any(|(name, _)| is_gpu(name))
            || constraints.is_some_and(|it| it.part.is_some());
        self.outdated.iter().any(|Outdated { labels, scheme, .. }| {
            *scheme && has_scheme
                || constraints.into_iter().flat_map(peer_keys).any(|key| labels.contains(key))
        })
    }
}
