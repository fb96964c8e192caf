//! How an application waits to pass a gate, and to claim there.

use smallvec::{SmallVec, smallvec};

use super::{Alike, class, class_of, rank_of_leaf, until};
use crate::engine::agenda::{Classes, Condition, Conditions, GateBlock, Parking};
use crate::engine::api::Time;
use crate::engine::collections::fingerprint;
use crate::engine::common::{AppId, QueueId, TicketId, WakeCause};
use crate::engine::ledger::Queue;
use crate::engine::plan::outlook::{is_overdue, overdue_at};
use crate::engine::plan::rounding::{round_down, round_ever_finer, round_up};
use crate::engine::plan::{View, gate};
use crate::resource::Kind;

/// Below a guarantee the gate has other rules. Work that one covers waits in a class of that queue.
/// Other work waits in one of the gate, and each guarantee that may come to cover it wakes its part.
pub(super) fn at_gate(view: View, id: TicketId, block: GateBlock) -> Parking {
    let (app, GateBlock { queue: gate, kind, passage, never }) = (view[id].app, block);
    let (lacking, path) = (view[app].lacking(), view.ledger.below(view[app].queue, gate));
    let could_cover = |(_, queue): &(QueueId, &Queue)| gate::covers(queue, &lacking, |_| 0);
    let guaranteed = path.clone().filter(could_cover).map(|(id, _)| id);
    let nearest = guaranteed.clone().next();
    let rank_of = |queue: Option<QueueId>| view.agenda[queue.unwrap_or(gate)].rank;
    if never {
        let class = class(Alike::Gate, Some(view[id].demand()), None);
        return Parking::new(class, rank_of(nearest), until(WakeCause::Nodes));
    }
    // It waits with all that need about as much, whichever kind holds them, if the gate holds the least.
    let rough: SmallVec<[_; 4]> = lacking.iter().map(|(kind, it)| (kind, round_down(it))).collect();
    let is_short = |&(kind, amount): &(Kind, i128)| {
        gate::room_for(view, app, gate, kind, passage).is_some_and(|left| amount > left)
    };
    let (short, exact) = (rough.iter().copied().find(is_short), (kind, lacking.amount(kind)));
    let closer: SmallVec<[_; 4]> = match short {
        Some(_) => [None].into_iter().chain(lacking.iter().map(Some)).collect(),
        None => smallvec![Some(exact)],
    };
    let (kind, amount) = short.unwrap_or(exact);
    let room = Condition::amount(WakeCause::Gate(gate, passage), kind, amount);
    let is_named = |(kind, _): &(Kind, i128)| {
        nearest.is_some() && path.clone().any(|(_, it)| it.guaranteed.get(*kind).is_some())
    };
    let named: Vec<_> = lacking.iter().filter(is_named).collect();
    let is_covered = gate::guarantor(view, app, gate, passage).is_some();
    let shrinkage = until_too_small(view, app);
    let alike = (gate, passage, rough, named, is_covered, view.demand(id).priority_domain);
    let alike = fingerprint((alike, &shrinkage));
    // Among equals, a claim does not bind those who have claimed earlier, at any gate.
    let rival = gate::claimant_against(view, app, gate, passage);
    let claims = |priority: i32| -> SmallVec<[_; 8]> {
        let Some(own) = view[app].claimed() else { return smallvec![None] };
        let equal = rival.filter(|it| !gate::is_above(view, *it, (priority, view[app].queue)));
        let theirs = equal.and_then(|it| view[it].claimed());
        let no_earlier = |it: &Option<u64>| *it > theirs || *it == Some(own);
        [0].into_iter().chain(round_ever_finer(own)).map(Some).filter(no_earlier).collect()
    };
    let behind = gate::priorities_behind(view, app, rival)
        .flat_map(|priority| claims(priority).into_iter().map(move |claim| (priority, claim)));
    let in_each = |behind| closer.iter().map(move |exact| class_of((alike, exact, behind)));
    let finer: Classes = behind.flat_map(in_each).collect();
    let class = finer.first().copied().unwrap_or(class_of((alike, exact, view[id].number)));

    let eased = |queue| Condition::on(WakeCause::Gate(queue, passage));
    if is_covered {
        let conditions = guaranteed.map(eased).chain([room, Condition::on(WakeCause::Nodes)]);
        return Parking { finer, ..Parking::new(class, rank_of(nearest), conditions.collect()) };
    }
    let conditions = [room].into_iter().chain(shrinkage).collect();
    let parts = guaranteed
        .map(|queue| (rank_of(Some(queue)), [eased(queue)].into_iter().collect()))
        .collect();
    Parking { finer, parts, ..Parking::new(class, rank_of(None), conditions) }
}

/// A smaller cluster may never admit an application, and then its claims must end.
fn until_too_small(view: View, app: AppId) -> Conditions {
    let capacity = &view.nodes.totals().schedulable.capacity;
    let too_little = |(kind, amount): (Kind, i128)| {
        let rough = Some(round_up(amount)).filter(|it| *it <= capacity.get(kind));
        Condition::less_than(WakeCause::Shrinkage, kind, rough.unwrap_or(amount))
    };
    view[app].lacking().iter().filter(|_| view[app].has_claim()).map(too_little).collect()
}

/// For a gate ticket that cannot claim. It waits with all that could no more displace the claim:
/// those of a lower priority, and those of no higher one that are not overdue or not older.
pub(crate) fn unclaimed(view: View, id: TicketId, block: GateBlock) -> Parking {
    let cause = if block.never { WakeCause::Nodes } else { WakeCause::Claim(block.queue) };
    let (app, rival) = (view[id].app, view[block.queue].gate.claimant.filter(|_| !block.never));
    let class = |priority: i32, since: Option<Time>| {
        // Once there is a time to be overdue at, each must be looked at, and set its timer.
        let has_timer = overdue_at(view, id).is_some();
        class_of((block.queue, priority, since, has_timer, view.demand(id).priority_domain))
    };
    let mut finer = Classes::new();
    for priority in rival.iter().flat_map(|it| gate::priorities_behind(view, app, Some(*it))) {
        if !is_overdue(view, id) {
            finer.push(class(priority, None));
        } else if rival.is_some_and(|it| gate::is_above(view, it, (priority, view[app].queue))) {
            finer.push(class(priority, Some(Time::default())));
        } else if let Some(own) = view.waiting_since(id) {
            let theirs = rival.and_then(|it| view.waiting_since(view.agenda[it].gate?));
            let no_older = round_ever_finer(own.0).map(Time).filter(|it| Some(*it) >= theirs);
            finer.extend(no_older.map(|since| class(priority, Some(since))));
        }
    }
    match finer.first() {
        Some(&class) => {
            Parking { finer, ..Parking::new(class, view.agenda[block.queue].rank, until(cause)) }
        }
        None => {
            let class = self::class(Alike::Gate, Some(view[id].demand()), None);
            Parking::new(class, rank_of_leaf(view, id), until(cause))
        }
    }
}
