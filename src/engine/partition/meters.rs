//! Quota. A meter counts what a queue, or a user or group within it, has and may have.

use smallvec::SmallVec;

use super::applications::AppId;
use super::waits::Source;
use super::{HoldId, Partition, QueueId};
use crate::engine::ApplicationState;
use crate::engine::collections::{Sign, id};
use crate::resource::{Kind, Name, Total, Vector};

id!(MeterId);

pub(super) type Meters = SmallVec<[MeterId; 4]>;

pub(super) struct Meter {
    pub queue: QueueId,
    pub owner: MeterOwner,
    pub max: Vector,
    /// 0 is unlimited.
    pub max_applications: u64,
    pub used: Total,
    /// The part of `used` that comes free when the shim confirms its release.
    pub leaving: Total,
    pub held: Total,
    /// The part of `held` that is for asks that have preempted.
    pub held_firmly: Total,
    pub holds: std::collections::BTreeSet<HoldId>,
    /// The one reservation that this leaf, user or group may have.
    pub reservation: Option<HoldId>,
    /// Applications that have a slot.
    pub running: u64,
    /// Of a limit's meter: the applications that are charged to it.
    pub members: u64,
    /// It has gained room, and those who wait have not been told yet.
    pub eased: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum MeterOwner {
    Queue,
    User(Name),
    Group(Name),
}

impl Meter {
    pub fn new(queue: QueueId, owner: MeterOwner) -> Self {
        Self {
            queue,
            owner,
            max: Vector::default(),
            max_applications: 0,
            used: Total::default(),
            leaving: Total::default(),
            held: Total::default(),
            held_firmly: Total::default(),
            holds: Default::default(),
            reservation: None,
            running: 0,
            members: 0,
            eased: false,
        }
    }

    /// Holds are not taken off. `None` is unlimited.
    pub fn room(&self, kind: Kind) -> Option<i128> {
        Some(i128::from(self.max.get(kind)?) - self.used.get(kind))
    }

    pub fn staying(&self, kind: Kind) -> i128 {
        self.used.get(kind) - self.leaving.get(kind)
    }

    pub fn is_out_of_slots(&self) -> bool {
        self.max_applications != 0 && self.running >= self.max_applications
    }
}

impl Partition {
    pub(super) fn allocated_in(&self, queue: QueueId) -> &Total {
        &self.meters[self.queues[queue].meter].used
    }

    pub(super) fn ease_meter(&mut self, id: MeterId) {
        if !std::mem::replace(&mut self.meters[id].eased, true) {
            self.marks.eased_meters.push(id);
        }
    }

    pub(super) fn ease_meters(&mut self, app: AppId) {
        for index in 0..self.apps[app].meters.len() {
            self.ease_meter(self.apps[app].meters[index]);
        }
    }

    /// Takes or gives back the application's slot under `maxapplications`.
    pub(super) fn review_slot(&mut self, id: AppId) {
        let app = &mut self.apps[id];
        let needs_slot =
            app.allocations > 0 || (app.has_slot && app.state == ApplicationState::Running);
        if std::mem::replace(&mut app.has_slot, needs_slot) == needs_slot {
            return;
        }
        for &meter in &app.meters {
            if needs_slot {
                Sign::Plus.step(&mut self.meters[meter].running);
            } else {
                Sign::Minus.step(&mut self.meters[meter].running);
                self.waits.signal(Source::Slots(meter));
            }
        }
        if needs_slot && std::mem::take(&mut app.waited_for_slot) {
            for ticket in self.tickets_of(id) {
                self.enter_line(ticket);
            }
        }
    }
}
