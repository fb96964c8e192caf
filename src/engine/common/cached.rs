//! A value that holds until anything happens.

use std::cell::RefCell;

use super::Context;
use crate::engine::api::Time;

/// With the time and the sequence number that it was worked out at.
#[derive(Clone, Default)]
pub(crate) struct Cached<T>(RefCell<Option<((Time, u64), T)>>);

impl<T: Clone> Cached<T> {
    pub fn get(&self, cx: &Context) -> Option<T> {
        let known = self.0.borrow();
        known.as_ref().filter(|(made, _)| *made == (cx.now, cx.sequence)).map(|(_, it)| it.clone())
    }

    pub fn get_or(&self, cx: &Context, work_out: impl FnOnce() -> T) -> T {
        self.get(cx).unwrap_or_else(|| {
            let value = work_out();
            self.0.replace(Some(((cx.now, cx.sequence), value.clone())));
            value
        })
    }
}
