//! A list that is appended to and copied in constant time.

use std::sync::Arc;

/// Copies share their items, and an append to one leaves the others as they were.
#[derive(Debug)]
pub struct Log<T>(Option<Arc<Segment<T>>>);

#[derive(Debug)]
struct Segment<T> {
    /// How many items come before these.
    start: usize,
    items: Vec<T>,
    earlier: Log<T>,
}

impl<T> Log<T> {
    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |last| last.start + last.items.len())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn append(&mut self, items: Vec<T>) {
        if !items.is_empty() {
            let (start, earlier) = (self.len(), Self(self.0.take()));
            self.0 = Some(Arc::new(Segment { start, items, earlier }));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.after(0)
    }

    /// All but the first `seen`, at a cost that does not depend on those.
    pub fn after(&self, seen: usize) -> impl Iterator<Item = &T> {
        let segments = std::iter::successors(self.0.as_deref(), |later| later.earlier.0.as_deref());
        let unseen = segments.take_while(|segment| segment.start + segment.items.len() > seen);
        let slices: Vec<&[T]> =
            unseen.map(|segment| &segment.items[seen.saturating_sub(segment.start)..]).collect();
        slices.into_iter().rev().flatten()
    }
}

impl<T> From<Vec<T>> for Log<T> {
    fn from(items: Vec<T>) -> Self {
        let mut log = Self(None);
        log.append(items);
        log
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// In a loop, since a long history would overflow the stack.
impl<T> Drop for Log<T> {
    fn drop(&mut self) {
        let mut next = self.0.take();
        while let Some(mut segment) = next.and_then(Arc::into_inner) {
            next = segment.earlier.0.take();
        }
    }
}
