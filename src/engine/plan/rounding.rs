//! Coarse amounts, priorities and times, by which many tickets can wait as one.

/// There are four steps to a doubling.
fn step_of(amount: i128) -> i128 {
    1 << amount.max(1).ilog2().saturating_sub(2)
}

pub(super) fn round_down(amount: i128) -> i128 {
    amount / step_of(amount) * step_of(amount)
}

pub(super) fn round_up(amount: i128) -> i128 {
    round_down(amount + step_of(amount) - 1)
}

/// Rounded down in ever finer steps, and at last not at all. None is 0.
pub(super) fn round_ever_finer(number: u64) -> impl Iterator<Item = u64> {
    let digits = (0..u64::BITS).step_by(4).rev().filter(move |at| (number >> at) & 15 != 0);
    digits.map(move |at| number >> at << at)
}

/// To so many decimal digits, so the usual priorities stay as they are.
pub(super) fn raise(priority: i32, digits: u32) -> i32 {
    let step = 10_i32.pow((priority.unsigned_abs().max(1).ilog10() + 1).saturating_sub(digits));
    priority.saturating_add((step - priority.rem_euclid(step)) % step)
}
