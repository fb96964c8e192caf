//! Amounts of the three resources that random histories use.

use std::array;
use std::iter::Sum;
use std::ops::{Add, Sub};

use allot::resource::Quantities;

pub const RESOURCES: [&str; 3] = ["vcore", "memory", "gpu"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amounts(pub [i64; 3]);

/// A `max`, guarantee or limit: `None` where it does not name the resource.
pub type Bound = [Option<i64>; 3];

pub fn bound(quantities: &Quantities) -> Bound {
    RESOURCES.map(|name| quantities.get(name))
}

impl Amounts {
    pub const ZERO: Self = Self([0; 3]);

    pub fn of(quantities: &Quantities) -> Self {
        Self(bound(quantities).map(|amount| amount.unwrap_or(0)))
    }

    pub fn quantities(self) -> Quantities {
        self.named().map(|index| (RESOURCES[index], self.0[index])).collect()
    }

    /// The indices of the resources that there is some of.
    pub fn named(self) -> impl Iterator<Item = usize> {
        (0..3).filter(move |&index| self.0[index] > 0)
    }

    pub fn times(self, count: i64) -> Self {
        Self(self.0.map(|amount| amount * count))
    }

    /// What is missing from `held` to make up this much.
    pub fn beyond(self, held: Self) -> Self {
        Self((self - held).0.map(|amount| amount.max(0)))
    }

    pub fn fits_in(self, room: Self) -> bool {
        self.named().all(|index| self.0[index] <= room.0[index])
    }

    /// Whether it can join `used`, in the resources that both it and the bound name.
    pub fn fits_under(self, bound: Bound, used: Self) -> bool {
        self.named().all(|i| bound[i].is_none_or(|most| used.0[i] + self.0[i] <= most))
    }

    pub fn overlaps(self, bound: Bound) -> bool {
        self.named().any(|index| bound[index].is_some())
    }

    /// Each amount over its divisor, largest first.
    pub fn ratios(self, divisors: Self) -> [f64; 3] {
        let mut ratios = array::from_fn(|index| match (self.0[index], divisors.0[index]) {
            (0, _) => 0.0,
            (_, 0) => 1.0,
            (amount, divisor) => amount as f64 / divisor as f64,
        });
        ratios.sort_by(|a: &f64, b| b.total_cmp(a));
        ratios
    }
}

impl Add for Amounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self([self.0[0] + other.0[0], self.0[1] + other.0[1], self.0[2] + other.0[2]])
    }
}

impl Sub for Amounts {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self([self.0[0] - other.0[0], self.0[1] - other.0[1], self.0[2] - other.0[2]])
    }
}

impl Sum for Amounts {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}
