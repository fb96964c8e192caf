//! The victims that make room under a ticket's `max` and limits, wherever they run.

use super::cheapest::{TIES_COMPARED, Walk};
use super::choice::{self, Cost, Want};
use super::victims::{Unit, VictimSet};
use crate::engine::common::{QueueId, QuotaId};
use crate::engine::nodes::Resident;
use crate::engine::plan::{Scene, View};

/// Under a large quota it goes from the most exposed node on, until none can have milder victims.
pub(super) fn clear(scene: &mut Scene, set: &mut VictimSet, want: Want) -> Option<Vec<Unit>> {
    let full = want.full_quotas(scene.view(), set);
    if set.scope.census.is_empty() || !full.iter().any(|it| is_large(scene.view(), *it)) {
        let candidates = want.candidates(scene.view(), set);
        return choice::choose(scene, set, want, &candidates);
    }
    let (mut walk, mut candidates, mut enough) = (Walk::everywhere(), Vec::new(), TIES_COMPARED);
    while let Some(next) = walk.next(scene) {
        if candidates.len() >= enough {
            enough = 2 * candidates.len();
            set.scope.read_on(scene.view(), enough);
            let least = (false, Some(set.scope.at_least(scene.view(), next.mildest)));
            let is_best = |units: &Vec<Unit>| Cost::of(units).tier() <= least;
            if let Some(units) = choice::choose(scene, set, want, &candidates).filter(is_best) {
                return Some(units);
            }
        }
        let view = scene.view();
        let is_charged =
            |it: &&Resident| view[view[it.ask].app].quotas.iter().any(|quota| full.contains(quota));
        candidates
            .extend(set.candidates(view, view[next.node.0].residents.iter().filter(is_charged)));
    }
    choice::choose(scene, set, want, &candidates)
}

/// Going by its share of the cluster, it has more allocations than one command goes through.
fn is_large(view: View, quota: QuotaId) -> bool {
    let used = &view.ledger.quota_of(QueueId::ROOT).used;
    let [own, all] =
        [&view[quota].used, used].map(|it| f64::from_bits(view.nodes.share_of(it.iter())));
    own * view[QueueId::ROOT].allocations as f64 > all * view.cx.limits.asks_at_once() as f64
}
