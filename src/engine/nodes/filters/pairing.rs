//! What a filter is asked, and what it answers.

use crate::engine::api::{Domain, Misfit};
use crate::engine::collections::Interner;
use crate::engine::common::CounterId;
use crate::engine::nodes::counter::Counter;
use crate::engine::nodes::node::Node;
use crate::engine::nodes::presence::Sight;
use crate::engine::nodes::shape::Shape;
use crate::resource::Name;

#[derive(Clone, Copy)]
pub(in crate::engine::nodes) struct Pairing<'a> {
    pub shape: &'a Shape,
    pub node: &'a Node,
    pub within: Option<&'a Domain>,
    pub sight: Sight,
    pub counters: &'a Interner<CounterId, Counter>,
}

pub(in crate::engine::nodes) struct Refusal<'a> {
    pub misfit: Misfit,
    /// Set if every node with the same value of this label is refused too.
    pub label: Option<&'a Name>,
}

pub(in crate::engine::nodes) type Verdict<'a> = Result<(), Refusal<'a>>;

pub(super) fn require(holds: bool, misfit: Misfit) -> Verdict<'static> {
    if holds { Ok(()) } else { Err(Refusal { misfit, label: None }) }
}

impl<'a> Pairing<'a> {
    /// Refuses the node's domain if there is a term that it breaks.
    pub(super) fn blame(self, broken: Option<&CounterId>, misfit: Misfit) -> Verdict<'a> {
        let label = |id: &CounterId| Some(&self.counters[*id].term.topology_key);
        broken.map_or(Ok(()), |id| Err(Refusal { misfit, label: label(id) }))
    }
}
