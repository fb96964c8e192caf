//! What happens when a timer is due.

use super::state::Partition;
use super::{actions, preempting};
use crate::engine::agenda::LineKind;
use crate::engine::api::{EventKind, Subject};
use crate::engine::common::{Context, Timer, WakeCause};
use crate::resource::Name;

pub(super) fn fire(partition: &mut Partition, cx: &mut Context, timer: Timer) {
    match timer {
        Timer::RunTime(app) => {
            if let Some(message) = partition.ledger.end_run_time(cx, app) {
                if let Some(ask) = partition.ledger.sample_allocation(app) {
                    partition.ledger.note_run(
                        cx,
                        ask,
                        &partition.nodes[partition.ledger[ask].shape].quantities,
                    );
                }
                partition.time_out(cx, app, message, false);
            }
        }
        Timer::Gang(app) => {
            if let Some(timeout) = partition.ledger.time_gang_out(cx, partition.nodes.kinds(), app)
            {
                // Its other asks may no longer be bound to its domains.
                partition.reconsider(cx, app);
                partition.time_out(cx, app, timeout.message, timeout.only_placeholders);
            }
        }
        Timer::Complete(app) => {
            partition.ledger.stop_lingering(app);
            partition.time_out(cx, app, Name::new_static("the application has completed"), false);
        }
        Timer::Lapse(app) => partition.ledger.lapse(cx, app),
        Timer::BackOff(ask) => {
            partition.enqueue(cx, ask);
            partition.ledger.touch(partition.ledger[ask].app);
        }
        Timer::Escalate(ticket) => {
            // A claim that was refused may not be any more.
            partition.agenda.withdraw(LineKind::Claims, ticket);
            partition.escalate(cx, ticket);
        }
        Timer::Backfill => cx.signal(WakeCause::Backfill),
        Timer::Doubts => partition.agenda.resume_doubts(),
        Timer::Kill(app) => actions::kill(partition, cx, app),
        Timer::ForgetControls => partition.ledger.forget_controls(),
        Timer::Move(hold) => partition.revoke(cx, hold),
        Timer::IdleQueue(queue) => partition.ledger.drop_idle_queue(cx, queue),
        Timer::OverMax(queue) => preempting::preempt_over_max(partition, cx, queue),
        Timer::RetryPreemption => {
            partition.agenda.retry_preemption();
            for queue in partition.ledger.take_over_max() {
                // It may have been dealt with together with an earlier one.
                if !partition.ledger.over_max().contains(&queue) {
                    preempting::preempt_over_max(partition, cx, queue);
                }
            }
        }
        Timer::Place(id) => {
            let place = partition.holds.places()[id].clone();
            let known = partition
                .ledger
                .app_named(&place.application)
                .map(|it| partition.ledger.app_subject(it));
            let (application, node) =
                (place.application.clone(), place.node().cloned().unwrap_or_default());
            let subject = Subject { application, node, ..known.unwrap_or_default() };
            let message = format!("the place of instance {} is no longer kept", place.instance);
            partition.ledger.record(cx, EventKind::PlaceExpired, subject, message);
            partition.drop_places(cx, &place.application, Some(place.instance));
        }
    }
}
