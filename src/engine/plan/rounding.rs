//! Coarse amounts and priorities, by which many tickets can wait as one.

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

/// To so many decimal digits, so the usual priorities stay as they are.
pub(super) fn raise(priority: i32, digits: u32) -> i32 {
    let step = 10_i32.pow((priority.unsigned_abs().max(1).ilog10() + 1).saturating_sub(digits));
    priority.saturating_add((step - priority.rem_euclid(step)) % step)
}
