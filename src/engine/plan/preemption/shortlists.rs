//! The nodes that an [`Outsider`] could clear most cheaply. Those whom it stands for try these, and
//! look at all others only if one of them could do better.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::cheapest::{Wanted, cheapest_nodes};
use super::choice::Tier;
use super::outsider::Outsider;
use super::progress::Progress;
use super::scope::VictimScope;
use super::victims::{Refusals, VictimSet};
use crate::engine::api::Domain;
use crate::engine::collections::{BlockClass, RankId};
use crate::engine::common::NodeId;
use crate::engine::nodes::{Capacity, Sight};
use crate::engine::plan::packing::Members;
use crate::engine::plan::{Scene, View};
use crate::resource::Name;

/// The exact search looks at so many nodes for a gang of 16.
const DOUBTFUL_MAX: usize = 32;

/// They last for one round of retries. Whatever changes meanwhile leads to another round.
#[derive(Clone, Default)]
pub(crate) struct Shortlists {
    round: u64,
    /// How many members victims have been chosen for.
    members: usize,
    /// `None` is wanted: a long search has been made that it might have spared.
    by_outsider: HashMap<u64, Option<Shortlist>>,
    /// The classes whose stand-in has found victims, and so speaks for nobody.
    pub(super) helped: HashSet<(RankId, BlockClass)>,
    pub progress: Progress,
}

#[derive(Clone)]
pub(super) struct Shortlist {
    pub nodes: Vec<NodeId>,
    /// Some that only the exact search may clear.
    pub doubtful: Vec<NodeId>,
    /// No other node costs less. `None` if no other can be cleared.
    pub others: Option<Tier>,
    pub has_victims: bool,
    /// What ruled the others out.
    pub refusals: Refusals,
    /// When this many members have been found room for, many of its nodes may be gone.
    worn_at: usize,
}

impl Shortlists {
    pub fn keep_for(&mut self, round: u64) {
        if self.round != round {
            *self = Self { round, ..Self::default() };
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_outsider.is_empty()
    }

    /// It is drawn up now if it is wanted. `None` too if that is cut short.
    pub(super) fn of(
        &mut self,
        scene: &mut Scene,
        outsider: &Outsider,
    ) -> Option<(&Shortlist, &mut Progress)> {
        let Self { members, by_outsider, progress, .. } = self;
        let entry = by_outsider.get_mut(&outsider.key)?;
        if entry.is_none() {
            let worn_at = *members + scene.cx.limits.turn / 4;
            let list = draw_up(&mut scene.trial(), (outsider, worn_at), progress);
            *entry = (!progress.is_cut_short()).then_some(list);
        }
        Some((entry.as_ref()?, progress))
    }

    pub fn note_eviction_for(&mut self, members: usize) {
        self.members += members;
        // Those may have been the last victims.
        self.helped.clear();
    }

    /// The closest list is to be drawn up again if it is worn. Else it was too rough, and the next
    /// outsider's is wanted.
    pub(super) fn note_long_search(&mut self, outsiders: &[Outsider]) {
        let closest = outsiders.iter().rposition(|it| self.by_outsider.contains_key(&it.key));
        let is_fresh = |index: usize| {
            let list = &self.by_outsider[&outsiders[index].key];
            list.as_ref().is_some_and(|it| self.members < it.worn_at)
        };
        let wanted = closest.map_or(0, |it| it + usize::from(is_fresh(it)));
        self.by_outsider.extend(outsiders.get(wanted).map(|it| (it.key, None)));
    }
}

fn draw_up(
    scene: &mut Scene,
    (outsider, worn_at): (&Outsider, usize),
    progress: &mut Progress,
) -> Shortlist {
    let Outsider { ref rights, shape, ref size, has_peer_rules, minds_peers, .. } = *outsider;
    let reserved = || scene.holds.reserved().flat_map(|it| scene.holds[it].assignments.iter());
    // Reserved nodes are often the cheapest, and closed to most.
    let count = scene.cx.limits.turn + reserved().count();
    let count = if outsider.wants_all_nodes { scene.nodes.all().len() + 1 } else { count };
    scene.nodes.lift(reserved().copied());
    scene.nodes.see(Sight::Ahead);
    let scope =
        VictimScope::with_rights(rights.clone(), (!has_peer_rules).then(|| size.iter().collect()));
    let (mut set, closed) = (VictimSet::new(scope.unwrap_or_default()), &HashSet::default());
    let wanted = Wanted { shape, within: None, count, closed, room: Some(size), minds_peers };
    let mut found = progress
        .search(outsider.key, (scene, &mut set), |scene, set| cheapest_nodes(scene, set, wanted));
    let best: Vec<_> = std::iter::from_fn(|| found.pop()).take(count).collect();
    let others = best.get(count - 1).map(|Reverse((cost, _))| cost.tier());
    let has_victims = progress.is_cut_short() || set.scope.has_victims(scene.view());
    set.doubtful.truncate(DOUBTFUL_MAX);
    let nodes = best.into_iter().map(|Reverse((_, node))| node).collect();
    let VictimSet { doubtful, refusals, .. } = set;
    Shortlist { nodes, doubtful, others, has_victims, refusals, worn_at }
}

/// Leaves out the domains whose nodes on a shortlist could not hold its members even if empty.
pub(super) fn with_listed_room<'a>(
    view: View,
    set: &VictimSet,
    runs: &[Members],
    sites: &'a [Option<Domain>],
) -> Vec<Option<&'a Domain>> {
    let all = sites.iter().map(Option::as_ref);
    let (Some((shape, listed)), [Some(Domain { key, .. }), _, ..]) = (&set.shortlist, sites) else {
        return all.collect();
    };
    let mut seats = HashMap::<&Name, i128>::default();
    for node in listed.iter().filter_map(|it| view.nodes.all().get(*it)) {
        let times =
            |(kind, amount): (_, i128)| node.unused(Capacity::WhenEmpty, kind).checked_div(amount);
        let most = view[*shape].size.iter().filter_map(times).min().unwrap_or(u32::MAX.into());
        if let Some(value) = node.traits.labels.get(key) {
            *seats.entry(value).or_default() += most.max(0);
        }
    }
    view.agenda.count_looks(listed.len());
    let members: i128 = runs.iter().filter(|it| it.0 == *shape).map(|it| i128::from(it.1)).sum();
    let has_room = |it: &Domain| seats.get(&it.value).is_some_and(|seats| *seats >= members);
    all.filter(|it| it.is_none_or(has_room)).collect()
}
