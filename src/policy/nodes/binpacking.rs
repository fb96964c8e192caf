//! The fullest node goes first.

pub fn key(usage: i64) -> i64 {
    usage.saturating_neg()
}
