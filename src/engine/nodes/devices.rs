//! Who has which GPU of a node, and what therefore still fits there.
//!
//! Totals count a GPU in thousandths like any other resource. That is exact for whole devices.
//! Shares leave gaps that no larger ask can use, so a node that has any is laid out device by device.

use smallvec::SmallVec;

use super::capacity::Capacity;
use crate::engine::collections::Sign;
use crate::engine::common::AskId;
use crate::resource::{Kind, Name, WHOLE_GPU};

#[derive(Clone, Default)]
pub(super) struct Devices {
    /// Those of one device are together.
    seats: Vec<Seat>,
    /// Shares that have no device yet, in the order in which they came.
    unseated: Vec<(Kind, i64, Unseated)>,
    /// How many of both make the totals inexact.
    irregular: u64,
}

/// One allocation's part of one device.
#[derive(Clone)]
pub(super) struct Seat {
    pub kind: Kind,
    pub device: Name,
    pub thousandths: i64,
    pub holder: Holder,
    pub health: Health,
    /// It comes free when the shim confirms.
    pub is_leaving: bool,
    /// A trial has counted it out.
    pub is_out: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Health {
    Working,
    /// The node's list says so. What runs there takes nothing from the others.
    Failed,
    /// The node only counts its devices, and has too few. Another may be the one that has gone.
    Uncounted,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Holder {
    Ask(AskId),
    Foreign(Name),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unseated {
    Held,
    OnTrial,
}

/// What is free of one kind.
#[derive(Clone, Default)]
pub(super) struct Layout<'a> {
    /// Negative where more is held or used than there is.
    pub whole: i128,
    /// What is left of each device that is shared, and its name if it has been chosen.
    pub gaps: SmallVec<[(i64, Option<&'a Name>); 8]>,
}

impl Layout<'_> {
    /// The largest ask that fits.
    pub fn largest(&self) -> i128 {
        match self.whole {
            0 => self.gaps.iter().map(|(gap, _)| *gap).max().unwrap_or(0).into(),
            whole => whole.saturating_mul(WHOLE_GPU.into()),
        }
    }

    /// The smallest gap that holds a share.
    pub fn tightest(&self, share: i64) -> Option<usize> {
        let fitting = self.gaps.iter().enumerate().filter(|(_, (gap, _))| *gap >= share);
        fitting.min_by_key(|(_, (gap, _))| *gap).map(|(index, _)| index)
    }

    pub fn take(&mut self, thousandths: i64) {
        self.whole -= i128::from(thousandths / WHOLE_GPU);
        match (thousandths % WHOLE_GPU, self.tightest(thousandths % WHOLE_GPU)) {
            (0, _) => {}
            (share, Some(index)) => self.gaps[index].0 -= share,
            (share, None) => {
                self.whole -= 1;
                self.gaps.push((WHOLE_GPU - share, None));
            }
        }
    }
}

impl Seat {
    fn is_share(&self) -> bool {
        self.thousandths < WHOLE_GPU
    }

    fn is_irregular(&self) -> bool {
        self.is_share() || self.health == Health::Failed
    }

    fn counts_in(&self, capacity: Capacity) -> bool {
        match capacity {
            Capacity::Unheld | Capacity::Free => !self.is_out,
            Capacity::AfterReleases => !self.is_out && !self.is_leaving,
            Capacity::WhenEmpty => matches!(self.holder, Holder::Foreign(_)),
            Capacity::Whole => false,
        }
    }
}

impl Unseated {
    fn counts_in(self, capacity: Capacity) -> bool {
        match capacity {
            Capacity::Unheld | Capacity::AfterReleases => true,
            Capacity::Free => self == Self::OnTrial,
            Capacity::WhenEmpty | Capacity::Whole => false,
        }
    }
}

impl Devices {
    /// Whether the total of a kind does not tell what fits.
    #[inline]
    pub fn is_irregular(&self, kind: Kind) -> bool {
        self.irregular > 0
            && (self.seats.iter().any(|seat| seat.kind == kind && seat.is_irregular())
                || self.unseated.iter().any(|(other, ..)| *other == kind))
    }

    pub fn seats(&self) -> &[Seat] {
        &self.seats
    }

    /// `unused` is what the totals say is left, gaps and all.
    pub fn layout(&self, kind: Kind, capacity: Capacity, mut unused: i128) -> Layout<'_> {
        let (mut layout, mut last) = (Layout::default(), None);
        let is_counted =
            |it: &&Seat| it.kind == kind && it.is_irregular() && it.counts_in(capacity);
        for seat in self.seats.iter().take_while(|_| self.irregular > 0).filter(is_counted) {
            unused += i128::from(seat.thousandths);
            if seat.health == Health::Failed {
                continue;
            } else if last.replace(&seat.device) != Some(&seat.device) {
                layout.gaps.push((
                    if seat.health == Health::Working { WHOLE_GPU } else { 0 },
                    Some(&seat.device),
                ));
            }
            if let Some((gap, _)) = layout.gaps.last_mut() {
                *gap = (*gap - seat.thousandths).max(0);
            }
        }
        let unseated = |wanted: Unseated| {
            let counted = self.unseated.iter().filter(move |it| it.0 == kind && it.2 == wanted);
            counted.filter(move |_| wanted.counts_in(capacity)).map(|(_, share, _)| *share)
        };
        let shares = || unseated(Unseated::Held).chain(unseated(Unseated::OnTrial));
        unused += i128::from(shares().sum::<i64>());
        layout.whole = unused.div_euclid(WHOLE_GPU.into()) - layout.gaps.len() as i128;
        shares().for_each(|share| layout.take(share));
        layout
    }

    pub fn count_unseated(&mut self, share: (Kind, i64, Unseated), sign: Sign) {
        if sign == Sign::Plus {
            self.unseated.push(share);
        } else if let Some(index) = self.unseated.iter().rposition(|other| *other == share) {
            self.unseated.remove(index);
        }
        sign.step(&mut self.irregular);
    }

    pub fn add(&mut self, seat: Seat) {
        self.irregular += u64::from(seat.is_irregular());
        let at =
            self.seats.partition_point(|it| (it.kind, &it.device) <= (seat.kind, &seat.device));
        self.seats.insert(at, seat);
    }

    pub fn remove(&mut self, holder: &Holder) {
        let gone = self.seats.extract_if(.., |seat| seat.holder == *holder);
        self.irregular -= gone.filter(Seat::is_irregular).count() as u64;
    }

    pub fn change(&mut self, holder: &Holder, change: impl FnMut(&mut Seat)) {
        self.seats.iter_mut().filter(|seat| seat.holder == *holder).for_each(change);
    }

    pub fn set_health(&mut self, health: impl Fn(&Seat) -> Health) {
        self.seats.iter_mut().for_each(|seat| seat.health = health(seat));
        self.irregular =
            (self.unseated.len() + self.seats.iter().filter(|it| it.is_irregular()).count()) as u64;
    }

    /// The thousandths of a device that are allocated.
    pub fn used(&self, kind: Kind, device: &Name) -> i64 {
        let from = self.seats.partition_point(|it| (it.kind, &it.device) < (kind, device));
        let seats =
            self.seats[from..].iter().take_while(|it| (it.kind, &it.device) == (kind, device));
        seats.map(|seat| seat.thousandths).sum()
    }
}
