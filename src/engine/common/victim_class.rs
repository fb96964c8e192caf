//! How readily an allocation is preempted.

use crate::engine::api::AskFlags;

/// Earlier classes are taken first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum VictimClass {
    Willing,
    Unwilling,
    Originator,
}

impl VictimClass {
    pub fn of(flags: AskFlags) -> Self {
        match (flags.originator, flags.allow_preempt_self) {
            (true, _) => Self::Originator,
            (false, true) => Self::Willing,
            (false, false) => Self::Unwilling,
        }
    }
}
