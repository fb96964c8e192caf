//! The emptiest node goes first.

pub fn key(usage: i64) -> i64 {
    usage
}
