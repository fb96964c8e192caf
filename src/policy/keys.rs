//! The facts that queues and applications are sorted by.

pub(crate) type Key = [u64; 6];

/// A ratio as the bits of a float. Those of floats that are not negative sort as the floats do.
type Share = u64;

pub(crate) struct ApplicationFacts<'a> {
    pub priority: Option<i32>,
    /// `application.sort.priority`
    pub by_priority: bool,
    pub created: u64,
    pub sequence: u64,
    /// Its three largest shares, the largest first. Worked out only on demand.
    pub shares: &'a dyn Fn() -> [Share; 3],
}

pub(crate) struct QueueFacts {
    pub priority: Option<i32>,
    /// The parent's `application.sort.priority`.
    pub by_priority: bool,
    pub share: Share,
    pub pending: Share,
    pub sequence: u64,
}

impl QueueFacts {
    pub fn key(&self) -> Key {
        let (priority, less_pending) = (priority_key(self.priority), u64::MAX - self.pending);
        match self.by_priority {
            true => [priority, self.share, less_pending, 0, 0, self.sequence],
            false => [self.share, priority, less_pending, 0, 0, self.sequence],
        }
    }
}

/// Has the past use of an application's user count next after priority, or first without that.
/// The least of three shares makes way.
pub(crate) fn with_past_use([a, b, c, d, e, f]: Key, by_priority: bool, past: Share) -> Key {
    if by_priority { [a, past, b, c, e, f] } else { [past, a, b, d, e, f] }
}

/// Lower for a higher priority.
pub(crate) fn priority_key(priority: Option<i32>) -> u64 {
    u64::from(i32::MAX.abs_diff(priority.unwrap_or(i32::MIN)))
}

/// `part / whole` for sorting; 1 when there is no whole.
pub(crate) fn ratio(part: i128, whole: i128) -> f64 {
    // Converting from 64 bits is one instruction, and from 128 a call.
    let float =
        |amount: i128| i64::try_from(amount).map_or_else(|_| wide(amount), |small| small as f64);
    if whole > 0 { float(part) / float(whole) } else { 1.0 }
}

#[cold]
#[inline(never)]
fn wide(amount: i128) -> f64 {
    amount as f64
}
