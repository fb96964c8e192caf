//! Carries out what an operator does by hand.

use super::checks::invalid;
use super::state::Partition;
use crate::engine::api::*;
use crate::engine::collections::Sign;
use crate::engine::common::{AppId, AskId, Context, QueueId};
use crate::engine::ledger::Fate;
use crate::resource::Name;

pub(super) fn act(
    partition: &mut Partition,
    cx: &mut Context,
    (target, action): (&Target, &Action),
    by: &Name,
) -> Result<(), Rejection> {
    let apps = match target {
        Target::Application(id) => {
            let unknown =
                || Rejection::new(Cause::UnknownApplication, format!("no application {id:?}"));
            vec![partition.app_to_change(cx, id).ok_or_else(unknown)?]
        }
        Target::Queue(_) if !matches!(action, Action::Hold | Action::Release) => {
            return invalid("a queue can only be held or released");
        }
        Target::Queue(path) => {
            let ledger = &partition.ledger;
            let below = ledger.queue_named(path).map(|queue| ledger.subtree(queue));
            below.into_iter().flatten().flat_map(|queue| &ledger[queue].apps).copied().collect()
        }
    };
    let is_held = partition.ledger.controls().any(|it| it.target == *target && it.held.is_some());
    let leaf = match (action, target) {
        (Action::Release, _) if !is_held => {
            return invalid(why_not_released(partition, target, &apps));
        }
        (Action::Hold, Target::Queue(path)) => Some(queue_at(partition, path)?),
        (Action::Move(path), _) => Some(leaf_for(partition, apps[0], path)?),
        _ => None,
    };
    partition.ledger.note_action(cx, target, action, by);
    match (action, leaf) {
        (Action::Kill, _) => {
            kill(partition, cx, apps[0]);
            return Ok(());
        }
        (Action::SetPriority(priority), _) => {
            give_up_holds(partition, cx, apps[0]);
            partition.sweep(cx, apps[0], Fate::Reranked(*priority));
        }
        (Action::Release, _) => partition.holds.places_mut().mark_where(|_| true),
        (Action::Move(_), Some(leaf)) => move_to(partition, cx, apps[0], leaf),
        _ => {}
    }
    if !partition.reconsider_soon(cx, &apps)
        && let (Action::Release, Target::Queue(path)) = (action, target)
        && let Some(queue) = partition.ledger.queue_named(path)
    {
        // Or the first that is back in line would take the room of those that go before it.
        partition.ledger.note_reopening(queue);
    }
    Ok(())
}

fn why_not_released(partition: &Partition, target: &Target, apps: &[AppId]) -> String {
    let holder = apps.first().and_then(|app| partition.ledger.holder_of(*app));
    match (target, holder.map(|control| &control.target)) {
        (Target::Application(_), Some(Target::Queue(path))) => {
            format!("it is the queue {path} that is on hold")
        }
        _ => "it is not on hold".to_owned(),
    }
}

fn queue_at(partition: &Partition, path: &Name) -> Result<QueueId, Rejection> {
    partition.ledger.queue_named(path).map_or_else(|| invalid(format!("no queue {path:?}")), Ok)
}

fn leaf_for(partition: &Partition, app: AppId, path: &Name) -> Result<QueueId, Rejection> {
    let (ledger, leaf) = (&partition.ledger, queue_at(partition, path)?);
    if ledger[leaf].is_parent || ledger[leaf].draining {
        return invalid(format!("{path} is a parent or is draining, and takes no applications"));
    }
    if ledger[app].spec.is_gang() {
        ledger.check_gang(partition.nodes.kinds(), leaf, &ledger[app].spec.placeholder_ask)?;
    }
    Ok(leaf)
}

/// This may drop the application.
pub(super) fn kill(partition: &mut Partition, cx: &mut Context, app: AppId) {
    if let Some(cause) = partition.ledger.kill(cx, app) {
        partition.time_out(cx, app, cause, false);
    }
}

/// For an application whose standing is about to change.
fn give_up_holds(partition: &mut Partition, cx: &mut Context, app: AppId) {
    let mut holds: Vec<_> = partition.holds.moves_of(app).collect();
    let places = partition.holds.places().of(&partition.ledger[app].spec.id, None);
    holds.extend(places.into_iter().filter_map(|place| partition.holds.of_place(place)));
    holds.into_iter().for_each(|hold| partition.revoke(cx, hold));
    partition.drop_tickets_of_whole(cx, app);
    partition.agenda(cx).set_open(app, false);
    partition.agenda.tickets_of(app).into_iter().for_each(|it| partition.drop_hold_of(cx, it));
}

/// Its waiting asks stay in their lanes, and move with those.
fn move_to(partition: &mut Partition, cx: &mut Context, app: AppId, leaf: QueueId) {
    give_up_holds(partition, cx, app);
    let running = allocations_of(partition, app);
    running.iter().for_each(|ask| partition.rank_placed(cx, *ask, Sign::Minus));
    partition.ledger.move_application(cx, partition.nodes.kinds_mut(), app, leaf);
    running.iter().for_each(|ask| partition.rank_placed(cx, *ask, Sign::Plus));
    partition.ledger.watch_maxima(cx, app);
    partition.ledger.touch_key(app);
}

/// They are among its asks, and among all that runs. It looks where there are fewer.
fn allocations_of(Partition { ledger, nodes, .. }: &Partition, app: AppId) -> Vec<AskId> {
    let mut asks: Vec<AskId> = match ledger[app].pending_asks > ledger[QueueId::ROOT].allocations {
        true => nodes.all().iter().flat_map(|(_, it)| &it.residents).map(|it| it.ask).collect(),
        false => ledger[app].asks.iter().copied().collect(),
    };
    asks.sort_unstable();
    asks.retain(|id| ledger[*id].app == app && ledger[*id].node().is_some());
    asks
}
