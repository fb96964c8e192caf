//! The exact search for a small gang: every way to split its members over some nodes.

use std::ops::ControlFlow;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::engine::api::Domain;
use crate::engine::common::{Assignment, NodeId, ShapeId};
use crate::engine::nodes::{Capacity, Nodes, Trial};
use crate::resource::{Kind, Total};

/// The most sets of members that are told apart. Sixteen members of three shapes make 252.
const STATES_MAX: usize = 512;

/// Equal members: their shape, their number, and the index of the first in the demand.
pub(crate) type Members = (ShapeId, u32, usize);
/// How many members of each run.
pub(super) type Counts = SmallVec<[u32; 4]>;

pub(super) struct Packing<'a> {
    runs: &'a [Members],
    /// Each node, with every load that fits it. The largest come first, and the empty one last.
    nodes: Vec<(NodeId, Vec<Counts>)>,
    /// Whether the nodes from an index on can take what is left.
    can_finish: HashMap<(usize, Counts), bool>,
}

/// Whether these members are few enough, do not mind each other, and share no GPU.
pub(super) fn applies(nodes: &Nodes, runs: &[Members]) -> bool {
    let sets = |sets: usize, (_, count, _): &Members| sets.saturating_mul(*count as usize + 1);
    runs.iter().fold(1, sets) <= STATES_MAX
        && runs.iter().all(|(it, ..)| !nodes[*it].has_peer_rules() && !nodes[*it].has_share())
}

pub(super) fn member_count(runs: &[Members]) -> usize {
    runs.iter().map(|(_, count, _)| *count as usize).sum()
}

/// Finds room in what is not held, if there is any.
pub(super) fn assign(
    nodes: &mut Trial,
    runs: &[Members],
    within: Option<&Domain>,
) -> Option<Vec<Assignment>> {
    // A shape that fits as many nodes as there are members can have one for each of its own.
    let (mut candidates, enough) = (Vec::new(), member_count(runs));
    for &(shape, ..) in runs {
        let end = candidates.len() + enough;
        nodes.visit_suitable((shape, within), true, |_, node| {
            candidates.extend((candidates.len() < end).then_some(node));
            if candidates.len() < end { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
    }
    candidates.sort_unstable();
    candidates.dedup();
    let room = |node: NodeId, kind| nodes[node].room(Capacity::Unheld, kind);
    let mut packing = Packing::new(nodes, runs, (&candidates, within), room);
    let (mut left, mut loads) = (packing.all_members(), Vec::new());
    while left.iter().any(|count| *count > 0) {
        let load = packing.loads(loads.len(), &left).next()?;
        left = without(&left, &load)?;
        loads.push(load);
    }
    Some(packing.in_run_order(&loads))
}

/// `None` if it takes more than there is.
pub(super) fn without(left: &Counts, load: &Counts) -> Option<Counts> {
    left.iter().zip(load).map(|(left, taken)| left.checked_sub(*taken)).collect()
}

impl<'a> Packing<'a> {
    pub fn new(
        nodes: &Nodes,
        runs: &'a [Members],
        (candidates, within): (&[NodeId], Option<&Domain>),
        room: impl Fn(NodeId, Kind) -> i128,
    ) -> Self {
        let loads_of = |&node: &NodeId| {
            let mut loads = vec![(Counts::new(), Total::default())];
            for &(shape, count, _) in runs {
                let most = if nodes.suits((node, shape), within) { count } else { 0 };
                let extend = |(counts, used): (Counts, Total)| {
                    let fit = nodes[shape].copies_in(|kind| room(node, kind) - used.get(kind));
                    (0..=fit.min(most.into()) as u32).rev().map(move |copies| {
                        let mut used = used.clone();
                        used.add_times(nodes[shape].size.iter(), copies as i32);
                        (counts.iter().copied().chain([copies]).collect(), used)
                    })
                };
                loads = loads.into_iter().flat_map(extend).collect();
            }
            (node, loads.into_iter().map(|(counts, _)| counts).collect())
        };
        Self {
            runs,
            nodes: candidates.iter().map(loads_of).collect(),
            can_finish: HashMap::default(),
        }
    }

    pub fn all_members(&self) -> Counts {
        self.runs.iter().map(|(_, count, _)| *count).collect()
    }

    /// The loads of the node at an index after which the later nodes can take the rest.
    pub fn loads(&mut self, index: usize, left: &Counts) -> impl Iterator<Item = Counts> {
        let count = self.nodes.get(index).map_or(0, |(_, loads)| loads.len());
        (0..count).filter_map(move |at| {
            let rest = without(left, &self.nodes[index].1[at])?;
            self.can_finish(index + 1, rest).then(|| self.nodes[index].1[at].clone())
        })
    }

    fn can_finish(&mut self, index: usize, left: Counts) -> bool {
        if left.iter().all(|count| *count == 0) {
            return true;
        }
        let state = (index, left);
        if let Some(known) = self.can_finish.get(&state) {
            return *known;
        }
        let can = self.loads(index, &state.1).next().is_some();
        self.can_finish.insert(state, can);
        can
    }

    pub fn node(&self, index: usize) -> NodeId {
        self.nodes[index].0
    }

    /// The members of one load, on the node at an index.
    pub fn members(&self, index: usize, load: &Counts) -> Vec<Assignment> {
        let on = |(&(shape, ..), count): (&Members, &u32)| {
            std::iter::repeat_n((self.nodes[index].0, shape), *count as usize)
        };
        self.runs.iter().zip(load).flat_map(on).collect()
    }

    /// In the order of the runs, given the load of each node from the first on.
    pub fn in_run_order(&self, loads: &[Counts]) -> Vec<Assignment> {
        let mut all: Vec<_> =
            loads.iter().enumerate().flat_map(|(at, load)| self.members(at, load)).collect();
        all.sort_by_key(|(_, shape)| self.runs.iter().position(|(it, ..)| it == shape));
        all
    }
}
