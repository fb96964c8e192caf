//! Where a search need look: the fewest nodes that have all those which a shape may run on.

use smallvec::SmallVec;

use super::filters;
use super::shape::Shape;
use super::state::Nodes;
use crate::engine::api::{Domain, LabelTest, Requirement, Term};
use crate::engine::collections::fingerprint;
use crate::engine::common::{CounterId, NodeId, PoolId, ShapeId, WakeCause};
use crate::resource::{Kind, Name};

/// Up to this many nodes, checking each one beats keeping them in order.
pub(super) const FEW_NODES: usize = 16;
/// Up to this many domains with a match are searched one by one.
const FEW_DOMAINS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Source {
    All,
    Pool(PoolId),
    Node(NodeId),
}

pub(super) type Sources = SmallVec<[Source; 4]>;

pub(super) fn label_cause(key: &Name, value: &Name) -> WakeCause {
    WakeCause::Label(fingerprint((key, value)))
}

impl Nodes {
    pub(super) fn count_in(&self, sources: &[Source]) -> usize {
        let count = |source: &Source| match source {
            Source::All => self.nodes.len(),
            Source::Pool(pool) => self.pools[*pool].nodes.len(),
            Source::Node(_) => 1,
        };
        sources.iter().map(count).sum()
    }

    /// `None` for all nodes.
    pub(super) fn nodes_in(&self, source: Source) -> Option<impl Iterator<Item = NodeId>> {
        let (pool, node) = match source {
            Source::All => return None,
            Source::Pool(pool) => (Some(&self.pools[pool].nodes), None),
            Source::Node(node) => (None, Some(node)),
        };
        Some(pool.into_iter().flatten().copied().chain(node))
    }

    fn labelled<'a>(&self, key: &Name, values: impl IntoIterator<Item = &'a Name>) -> Sources {
        values
            .into_iter()
            .filter_map(|value| self.pools.find(key, value))
            .map(Source::Pool)
            .collect()
    }

    fn fewest(&self, choices: impl Iterator<Item = Sources>) -> Option<Sources> {
        choices.min_by_key(|sources| self.count_in(sources))
    }

    fn meeting(&self, Requirement { key, test }: &Requirement) -> Option<Sources> {
        if let LabelTest::In(values) = test {
            return Some(self.labelled(key, values));
        }
        let passes = |pool: &PoolId| test.passes(self.pools[*pool].label().1);
        Some(self.pools.split(key)?.filter(passes).map(Source::Pool).collect())
    }

    /// Sources that have every node which a term matches. `None` if only all nodes will do.
    pub(super) fn matching(&self, term: &Term) -> Option<Sources> {
        self.fewest(term.all_of.iter().filter_map(|it| self.meeting(it)))
    }

    /// The domains in which a prepared counter has a match, if there are few.
    pub(super) fn beside(&self, id: CounterId) -> Option<Sources> {
        let counter = Some(&self.counters[id]).filter(|it| it.by_domain.len() <= FEW_DOMAINS)?;
        let matched =
            counter.by_domain.iter().filter(|(_, count)| count.matches.present(self.sight) > 0);
        let mut domains: SmallVec<[&Name; 4]> = matched.map(|(domain, _)| domain).collect();
        domains.sort_unstable();
        Some(self.labelled(&counter.term.topology_key, domains))
    }

    /// Those that a prepared shape's own constraints confine it to, whatever runs.
    pub(super) fn suitable(&self, shape: &Shape, within: Option<&Domain>) -> Sources {
        if let Some(name) = &shape.constraints.required_node {
            return self.named(name).map(Source::Node).into_iter().collect();
        }
        let selected = shape.constraints.node_selector.as_ref().and_then(|selector| {
            selector.any_of.iter().try_fold(Sources::new(), |mut all, term| {
                all.extend(self.matching(term)?);
                Some(all)
            })
        });
        let domain = within.map(|it| self.labelled(&it.key, [&it.value]));
        let narrowest = self.fewest(domain.into_iter().chain(selected));
        let is_narrow = |sources: &Sources| self.count_in(sources) < self.nodes.len();
        narrowest.filter(is_narrow).unwrap_or_else(|| Sources::from_slice(&[Source::All]))
    }

    /// Like [`Self::suitable`], but for where it may run now. All nodes are split by a label that
    /// decides about whole domains, so that the search can pass one over.
    pub(super) fn possible(&self, id: ShapeId, within: Option<&Domain>) -> Sources {
        let shape = &self.shapes[id];
        let suitable = self.suitable(shape, within);
        if shape.is_pinned() {
            return suitable;
        }
        let wanted = shape.counters.affinity.iter().chain(&shape.counters.part);
        let beside = wanted.filter_map(|id| self.beside(*id).filter(|it| !it.is_empty()));
        let narrowest = self.fewest([suitable].into_iter().chain(beside)).unwrap_or_default();
        let split = || self.deciding_keys(shape).find_map(|key| self.pools.split(key));
        match (narrowest[..] == [Source::All]).then(split).flatten() {
            Some(pools) => pools.filter(|it| !self.is_closed(*it, id)).map(Source::Pool).collect(),
            None => narrowest,
        }
    }

    /// The labels by which a shape's peers or preferences treat whole domains alike.
    pub(super) fn deciding_keys<'a>(&'a self, shape: &'a Shape) -> impl Iterator<Item = &'a Name> {
        let counters = shape.counters_read().chain(shape.counters.preferred.iter().copied());
        let of_peers = counters.map(|id| &self.counters[id].term.topology_key);
        of_peers.chain(shape.constraints.preferences.iter().flat_map(|it| it.term.keys()))
    }

    /// Whether a prepared shape's peers rule out a pool by its label.
    fn is_closed(&self, pool: PoolId, shape: ShapeId) -> bool {
        let pool = &self.pools[pool];
        let refusal = |node: &NodeId| filters::of_peers(self.pairing((*node, shape), None)).err();
        pool.nodes.first().and_then(refusal).is_some_and(|it| it.label == Some(pool.label().0))
    }

    /// A label with few values, and those of them that peers now rule out for a prepared shape.
    pub fn closed_domains(&self, id: ShapeId) -> Option<(Name, Vec<Name>)> {
        let keys = self.deciding_keys(&self.shapes[id]);
        keys.filter(|key| self.pools.has_few_values(key)).find_map(|key| {
            let closed = self.pools.values(key).filter(|it| self.is_closed(*it, id));
            let closed = closed.filter_map(|it| self.pools[it].label().1.cloned());
            Some((key.clone(), closed.collect::<Vec<_>>())).filter(|it| !it.1.is_empty())
        })
    }

    /// The nodes that a prepared shape is confined to, if there are no more than `most`.
    pub fn shortlist(
        &self,
        shape: ShapeId,
        within: Option<&Domain>,
        most: usize,
    ) -> Option<Vec<NodeId>> {
        let (sources, mut nodes) = (self.suitable(&self.shapes[shape], within), Vec::new());
        for source in (self.count_in(&sources) <= most).then_some(sources)? {
            nodes.extend(self.nodes_in(source)?);
        }
        Some(nodes)
    }

    /// What every node that suits a prepared shape will signal when it gains room, even one that
    /// has yet to come. Each has the kind that the shape most likely lacks there.
    pub fn wake_causes(&self, shape: &Shape, within: Option<&Domain>) -> Vec<(WakeCause, Kind)> {
        let scarce = |reach| self.scarce_kind(shape, reach);
        let first = || shape.size.kinds().next().unwrap_or(Kind::FIRST);
        let likely = shape.reach.first().and_then(scarce).unwrap_or_else(first);
        if let Some(name) = &shape.constraints.required_node {
            let known = self.named(name).map(WakeCause::Node);
            return known.into_iter().chain([WakeCause::Roster]).map(|it| (it, likely)).collect();
        }
        let count = |(key, values): &(&Name, &[Name])| self.count_in(&self.labelled(key, *values));
        let selected = shape.constraints.node_selector.as_ref().and_then(|selector| {
            let narrowest = selector.any_of.iter().map(|term| term.listed().min_by_key(count));
            narrowest.collect::<Option<Vec<_>>>()
        });
        let domain = within.map(|it| vec![(&it.key, std::slice::from_ref(&it.value))]);
        let choices = domain.into_iter().chain(selected);
        match choices.min_by_key(|lists| lists.iter().map(count).sum::<usize>()) {
            Some(lists) => (lists.into_iter())
                .flat_map(|(key, values)| {
                    values.iter().map(move |it| (label_cause(key, it), likely))
                })
                .collect(),
            None => (shape.reach.iter())
                .filter_map(|reach| Some((WakeCause::Group(reach.group), scarce(reach)?)))
                .collect(),
        }
    }
}
