//! Peers that are there, or on their way in or out, and which of them a check minds.

use crate::engine::collections::Sign;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Presence {
    There,
    /// A firm hold keeps its room.
    Coming,
    /// It is there too, until the shim confirms its release.
    Going,
    /// On trial, a reservation keeps its room.
    Reserved,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) enum Sight {
    #[default]
    Now,
    /// Those that are coming keep away what would clash with their ports or anti-affinity.
    Warded,
    /// All have come and gone.
    Ahead,
}

/// How many there are of each presence.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Tally([u32; 4]);

impl Tally {
    pub fn step(&mut self, presence: Presence, sign: Sign) {
        sign.step(&mut self.0[presence as usize]);
    }

    pub fn add(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, more)| *own = own.saturating_add(more));
    }

    pub fn of(self, presence: Presence) -> u64 {
        self.0[presence as usize].into()
    }

    pub fn staying(self) -> u64 {
        self.of(Presence::There).saturating_sub(self.of(Presence::Going))
    }

    /// Those that count for affinity and spread.
    pub fn present(self, sight: Sight) -> u64 {
        match sight {
            Sight::Ahead => self.staying() + self.of(Presence::Coming),
            Sight::Now | Sight::Warded => self.of(Presence::There),
        }
    }

    /// Whether any counts for ports and anti-affinity.
    pub fn is_in_the_way(self, sight: Sight) -> bool {
        self.present(sight) + self.of(Presence::Reserved) > 0
            || (sight == Sight::Warded && self.of(Presence::Coming) > 0)
    }
}
