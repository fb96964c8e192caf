//! One search for victims: on a shortlist if that settles it, and else on all nodes.

use std::cell::OnceCell;

use super::choice::Cost;
use super::outsider::Outsider;
use super::scope::VictimScope;
use super::shortlists::{Shortlist, Shortlists};
use super::victims::VictimSet;
use super::{reclaimed, room};
use crate::engine::agenda::Obstacle;
use crate::engine::common::{Assignments, TicketId};
use crate::engine::plan::Scene;
use crate::resource::Total;

/// A node for each member, once the set's victims have gone.
type Found = Result<Assignments, Obstacle>;

pub(super) fn find(
    scene: &mut Scene,
    lists: &mut Shortlists,
    (id, need): (TicketId, &Total),
    mut scope: VictimScope,
) -> (VictimSet, Found) {
    let (demand, is_proxy) = (scene.agenda[id].demand(), scene.agenda.demand_of(id).is_proxy);
    let outsiders = OnceCell::new();
    let outsiders = |scene: &mut Scene, scope: &VictimScope| {
        outsiders.get_or_init(|| Outsider::all_of(scene, id, scope)).as_ref()
    };
    let known = (!lists.is_empty()).then(|| outsiders(scene, &scope)).flatten();
    for outsider in known.into_iter().flatten() {
        let is_new = !lists.progress.passed.contains(&(demand, outsider.key));
        let Some((list, progress)) = is_new.then(|| lists.of(scene, outsider)).flatten() else {
            continue;
        };
        let mut set = VictimSet::new(scope);
        set.refusals = list.refusals.clone();
        let found = progress.search((demand, outsider.key), (scene, &mut set), |scene, set| {
            on_list(scene, set, (id, need), (outsider, list))
        });
        let is_best = |others| is_proxy || Cost::of(&set.units).tier() <= others;
        if progress.is_cut_short() || list.others.is_none_or(|it| found.is_ok() && is_best(it)) {
            return (set, found);
        }
        progress.passed.insert((demand, outsider.key));
        scope = set.scope;
        if set.lacks_quota {
            break;
        }
    }
    let (before, mut set) = (scene.agenda.looks(), VictimSet::new(scope));
    if lists.progress.is_cut_short() {
        return (set, Err(Obstacle::TooLittle));
    }
    let found = lists
        .progress
        .search(demand, (scene, &mut set), |scene, set| on_all_nodes(scene, set, (id, need)));
    // Any search may look at a turn of nodes, and try the victims of each.
    let looks = scene.agenda.looks() - before + lists.progress.looks;
    if looks > scene.cx.limits.asks_at_once() as u64
        && !lists.progress.is_cut_short()
        && !set.lacks_quota
        && let Some(outsiders) = outsiders(scene, &set.scope)
        && (found.is_err() || !outsiders[0].wants_all_nodes)
    {
        lists.note_long_search(outsiders);
    }
    (set, found)
}

fn on_list(
    scene: &mut Scene,
    set: &mut VictimSet,
    (id, need): (TicketId, &Total),
    (outsider, list): (&Outsider, &Shortlist),
) -> Found {
    let mut nodes =
        outsider.corner.map_or_else(Vec::new, |it| set.scope.nodes_below(scene.view(), it));
    let has_victims = list.has_victims || !nodes.is_empty();
    nodes.extend(&list.nodes);
    nodes.sort_unstable();
    let has_nodes = !nodes.is_empty() || !list.doubtful.is_empty();
    set.shortlist = Some((outsider.shape, nodes));
    set.doubtful.clone_from(&list.doubtful);
    match has_nodes.then(|| make_room(scene, set, id, need)).flatten() {
        Some(found) if set.scope.opens_gate(scene.view(), id) => Ok(found),
        Some(_) => Err(Obstacle::Gate),
        None => Err(obstacle_of(set, has_victims)),
    }
}

fn on_all_nodes(scene: &mut Scene, set: &mut VictimSet, (id, need): (TicketId, &Total)) -> Found {
    let view = scene.view();
    set.scope.read_on(view, view.cx.limits.turn);
    let is_open = set.scope.opens_gate(view, id);
    let has_nothing_coming = view.holds.of(id).is_none() && view.nodes.totals().leaving == 0;
    if has_nothing_coming && set.scope.census.is_empty() {
        Err(Obstacle::NoVictims)
    } else if !is_open {
        Err(Obstacle::Gate)
    } else {
        make_room(scene, set, id, need).ok_or_else(|| {
            let has_victims = set.progress.is_cut_short() || set.scope.has_victims(scene.view());
            obstacle_of(set, has_victims)
        })
    }
}

fn make_room(
    scene: &mut Scene,
    set: &mut VictimSet,
    id: TicketId,
    need: &Total,
) -> Option<Assignments> {
    set.takes_any_way = scene.agenda.demand_of(id).is_proxy;
    let found = room::make_room(scene, set, id, need);
    if set.scope.is_for_node() || !reclaimed::is_undone(scene.view(), set, id, need) {
        return found;
    }
    set.put_aside();
    set.minds_reclaimed = Some(scene.view().app_of(id).queue);
    room::make_room(scene, set, id, need)
}

fn obstacle_of(set: &VictimSet, has_victims: bool) -> Obstacle {
    match &set.refusals {
        _ if !has_victims => Obstacle::NoVictims,
        refusals if refusals.by_budgets > 0 => Obstacle::Budgets,
        refusals if refusals.eligible_at.is_some() => Obstacle::TooYoung,
        refusals if refusals.by_floors > 0 => Obstacle::Floors,
        _ => Obstacle::TooLittle,
    }
}
