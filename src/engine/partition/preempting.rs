//! Commits preemptions, and takes back those that the shim refuses.

use std::time::Duration;

use super::keeper;
use super::state::Partition;
use crate::engine::agenda::{LineKind, Parking, Work};
use crate::engine::api::*;
use crate::engine::common::*;
use crate::engine::holds::HoldKind;
use crate::engine::plan::preemption::{self, Evictions, Outcome, Shortlists, StandIn};
use crate::engine::plan::{parking, precedence};
use crate::resource::Name;

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How long a victim is left alone after the shim refused to release it.
const EXEMPT_FOR: Duration = Duration::from_secs(60);

/// A search that has been cut short ends before another begins.
pub(super) fn next_preemptor(partition: &mut Partition) -> Option<TicketId> {
    let (unfinished, agenda) = (partition.shortlists.progress.unfinished(), &mut partition.agenda);
    let waits = |&(id, number): &(TicketId, u64)| {
        agenda.number_of(id) == Some(number) && agenda.is_in(LineKind::Preemption, id)
    };
    unfinished.filter(waits).map(|(id, _)| id).or_else(|| agenda.first(LineKind::Preemption))
}

pub(super) fn preempt_for(partition: &mut Partition, cx: &mut Context, id: TicketId) {
    let mut lists = std::mem::take(&mut partition.shortlists);
    lists.keep_for(partition.agenda.round_of_retries());
    lists.progress.begin_slice((id, partition.agenda[id].number), cx.now, partition.agenda.looks());
    take_turn(partition, cx, &mut lists, id);
    if !lists.progress.is_cut_short() {
        lists.progress = Default::default();
    }
    partition.shortlists = lists;
}

fn take_turn(partition: &mut Partition, cx: &mut Context, lists: &mut Shortlists, id: TicketId) {
    if !partition.is_due(cx, LineKind::Preemption, id) {
        return;
    }
    let mut stand_in = StandIn::of(&mut partition.scene(cx), id);
    let known = stand_in.as_ref().and_then(|it| it.known_obstacle(partition.view(cx)));
    if let Some(StandIn { parking, .. }) = stand_in.take_if(|_| known.is_some()) {
        let parking = Parking { obstacle: known, ..parking };
        return partition.agenda(cx).park(LineKind::Preemption, id, parking);
    }
    let is_repeat = partition.agenda[id].obstacle.is_some();
    if is_repeat && partition.agenda.is_turn_spent(cx.now) {
        let was_in = |it: &Parking| partition.agenda.was_in(LineKind::Preemption, id, it.class);
        let shared = stand_in.map(|it| it.parking).filter(was_in);
        let parking = shared.unwrap_or_else(|| parking::without_victims(partition.view(cx), id));
        return partition.agenda(cx).put_retry_off(id, parking);
    }
    let before = partition.agenda.looks();
    search_for(partition, cx, lists, (id, stand_in));
    lists.progress.looks += partition.agenda.looks() - before;
    if is_repeat && !lists.progress.is_cut_short() {
        partition.agenda.pay_for_retry(cx.now, cx.limits.pause_after(lists.progress.looks));
    }
}

/// Evicts for a ticket or parks it, unless the search is cut short.
fn search_for(
    partition: &mut Partition,
    cx: &mut Context,
    lists: &mut Shortlists,
    (id, stand_in): (TicketId, Option<StandIn>),
) {
    let again = stand_in.as_ref().and_then(|it| it.fails_again(&mut partition.scene(cx), lists));
    let has_failed_again = again.is_some();
    let (demand, outcome) = match again {
        Some(failure) => (partition.agenda[id].demand(), failure),
        None => preemption::plan(&mut partition.scene(cx), lists, id),
    };
    let (obstacle, mut eligible_at) = match outcome {
        _ if lists.progress.is_cut_short() => return,
        // Peer rules may make two ways to use the same room each look better than the other.
        Outcome::Evict(Evictions { victims, .. }, hold)
            if victims.is_empty()
                && partition.view(cx).firm_hold_of(id).is_some()
                && hold.assignments.len() > 1 =>
        {
            partition.agenda.choose_demand(id, demand);
            partition.hold_for(cx, id, *hold);
            (None, None)
        }
        Outcome::Evict(victims, hold) => {
            let app = partition.agenda[id].app;
            lists.note_eviction_for(hold.assignments.len());
            evict(partition, cx, victims, Some(partition.view(cx).ticket_subject(id)));
            if let work @ Work::Each { key, .. } = &partition.agenda[id].work
                && let (None, Some(head), [(node, shape)]) =
                    (key.alone, work.head(), &hold.assignments[..])
            {
                partition.holds.of(id).into_iter().for_each(|it| partition.revoke(cx, it));
                partition.hold_for_ask(cx, head, *node, partition.nodes[*shape].model);
            } else {
                partition.agenda.choose_demand(id, demand);
                partition.hold_for(cx, id, *hold);
            }
            partition.ledger.admit(cx, app);
            return;
        }
        Outcome::Wait => {
            if partition.view(cx).demand(id).single().is_none() {
                // Some of its members may fit elsewhere, for which its class is not woken.
                partition.agenda(cx).try_again(id);
            }
            (None, None)
        }
        Outcome::Fail { obstacle, eligible_at } => (Some(obstacle), eligible_at),
    };
    if let (Some(_), Some(hold)) = (obstacle, partition.holds.of(id))
        && let HoldKind::Preemption { kept_until, .. } = partition.holds[hold].kind
    {
        match kept_until > cx.now {
            true => eligible_at = Some(eligible_at.map_or(kept_until, |at| at.min(kept_until))),
            false => partition.revoke(cx, hold),
        }
    }
    let stand_in = stand_in.filter(|it| {
        has_failed_again
            || it.fails_alike(&mut partition.scene(cx), lists, obstacle, &mut eligible_at)
    });
    if lists.progress.is_cut_short() {
        return;
    }
    let (view, now) = (partition.view(cx), cx.now);
    let pause = RETRY_PAUSE.min(view.leaf_of(id).settings.preemption_delay);
    let parking = stand_in.map_or_else(|| parking::without_victims(view, id), |it| it.parking);
    partition.agenda(cx).park(LineKind::Preemption, id, Parking { obstacle, ..parking });
    partition.agenda.pause_preemption(now, pause, eligible_at);
}

pub(super) fn preempt_over_max(partition: &mut Partition, cx: &mut Context, queue: QueueId) {
    let Some(excess) = preemption::plan_over_max(&mut partition.scene(cx), queue) else { return };
    excess.queues.into_iter().for_each(|queue| partition.ledger.note_over_max(cx, queue));
    evict(partition, cx, excess.victims, None);
    let now = cx.now;
    partition.agenda(cx).pause_preemption(now, RETRY_PAUSE, excess.eligible_at);
}

fn evict(
    partition: &mut Partition,
    cx: &mut Context,
    Evictions { victims, gangs, places }: Evictions,
    beneficiary: Option<Subject>,
) {
    for place in places {
        let timeout = place.app.map(|app| partition.ledger.leaf_of(app).settings.admission_timeout);
        let hold = keeper::add_hold(&mut partition.nodes, &mut partition.holds, place);
        cx.report(Change::SetTimer(Timer::Move(hold), cx.now + timeout.unwrap_or_default()));
        partition.ledger.note_move(cx.now);
    }
    for &gang in &gangs {
        partition.ledger.note_evicted_whole(gang);
        partition.reconsider(cx, gang);
    }
    for (victim, message) in victims {
        partition.ledger.note_preempted(cx, victim);
        partition.start_release(cx, victim, Termination::Preempted, message.as_str().into());
        let event = partition.ledger.event(
            cx,
            EventKind::Preempted,
            partition.view(cx).ask_subject(victim),
            message,
        );
        cx.decide(Decision::Event(Box::new(Event { beneficiary: beneficiary.clone(), ..event })));
    }
}

/// The shim cannot carry out a preemption, so the victim runs on.
pub(super) fn refuse_release(partition: &mut Partition, cx: &mut Context, release: &Release) {
    let app = partition.ledger.app_named(&release.application);
    let known = app.and_then(|app| partition.ledger.ask_named(app, &release.key));
    let victim =
        known.filter(|id| partition.ledger[*id].releasing() == Some(Termination::Preempted));
    let (Some(app), Some(victim)) = (app, victim) else { return };
    let until = cx.now + EXEMPT_FOR;
    partition.set_releasing(cx, victim, None);
    partition.ledger.exempt(cx, victim, until);
    let (view, node) = (partition.view(cx), partition.ledger[victim].node());
    let holds: Vec<_> =
        node.into_iter().flat_map(|it| precedence::holds_beside(view, app, it)).collect();
    let (subject, message) =
        (view.ask_subject(victim), format!("it is exempt for a minute: {}", release.message));
    holds.into_iter().for_each(|hold| partition.holds.keep_until(hold, until));
    partition.ledger.record(cx, EventKind::PreemptionRefused, subject, message);
    if partition.ledger[victim].marks.has_timed_out {
        partition.start_release(
            cx,
            victim,
            Termination::Timeout,
            Name::new_static("its time is up"),
        );
    }
}
