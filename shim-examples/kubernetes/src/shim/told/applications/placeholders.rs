//! The placeholders of each application's gang, and their record.

use std::time::Duration;

use super::Applications;
use crate::objects::Key;
use crate::proto::si::{self, Allocation, TerminationType};
use crate::shim::context::{Change, Context, Timer};
use crate::shim::effects::Write;
use crate::shim::known::Known;
use crate::shim::told::asks::Asks;
use crate::shim::told::gang::Gang;
use crate::translate::Obstacle;

/// A gang's members are placed in bursts, which one record can cover.
const RECORD_DELAY: Duration = Duration::from_secs(1);

impl Applications {
    pub fn gang_mut(&mut self, id: &str) -> Option<&mut Gang> {
        self.by_id.get_mut(id)?.gang.as_mut()
    }

    pub fn next_placeholder(&mut self) -> Option<Allocation> {
        self.placeholders.pop_front()
    }

    pub fn placeholder_allocated(&mut self, cx: &mut Context, allocation: Allocation) {
        let Allocation { application_id: id, allocation_key, node_id, .. } = allocation;
        if self
            .gang_mut(&id)
            .is_some_and(|gang| gang.placeholder_allocated(allocation_key, node_id))
        {
            self.plan_record(cx, &id.into());
        }
    }

    pub fn placeholder_released(
        &mut self,
        cx: &mut Context,
        known: &Known,
        release: &si::AllocationRelease,
    ) {
        let (id, key, kind) =
            (&*release.application_id, &release.allocation_key, release.termination_type());
        let has_started = kind == TerminationType::Timeout
            && self.get(id).is_some_and(|it| it.has_started(known));
        if self.gang_mut(id).is_some_and(|gang| gang.placeholder_released(key, kind, has_started)) {
            self.plan_record(cx, &id.into());
        }
    }

    pub fn placeholder_rejected(
        &mut self,
        cx: &mut Context,
        known: &Known,
        asks: &mut Asks,
        rejected: si::RejectedAllocation,
    ) {
        let si::RejectedAllocation { application_id: id, allocation_key, reason } = rejected;
        if self.gang_mut(&id).is_some_and(|gang| gang.placeholder_rejected(&allocation_key))
            && !self.get(&id).is_some_and(|it| it.has_started(known))
        {
            let message = format!("a placeholder of application {id} was rejected: {reason}");
            self.refuse(cx, asks, &id.into(), Obstacle::rejected(message));
        }
    }

    pub fn plan_record(&self, cx: &mut Context, id: &Key) {
        if self.get(id).is_some_and(|it| it.gang.is_some()) {
            cx.after(RECORD_DELAY, Timer::Gang(id.clone()));
        }
    }

    /// Brings the record of a gang up to date.
    pub fn record(&mut self, cx: &mut Context, known: &Known, id: &Key) {
        let Some(application) = self.by_id.get_mut(id) else { return };
        let Some(gang) = application.gang.as_mut() else { return };
        if let Some((pod, text)) = gang.begin_record(known, application.pods.iter()) {
            cx.write(Write::Record { application: id.clone(), pod, text });
        }
    }

    pub fn recorded(&mut self, cx: &mut Context, id: &Key, keeper: &Key, text: Option<String>) {
        let Some(application) = self.by_id.get_mut(id) else { return };
        let Some(gang) = application.gang.as_mut() else { return };
        let was_recorded = gang.is_recorded();
        if gang.end_record(keeper, text) {
            if gang.is_recorded() && !was_recorded {
                application.pods.iter().for_each(|uid| cx.note(Change::Recheck(uid.clone())));
            }
            self.plan_record(cx, id);
        }
    }
}
