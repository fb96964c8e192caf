//! An ordered set for items that mostly come in order and leave from the front.

use std::collections::VecDeque;

/// Items are kept in chunks, so that one that comes or goes out of turn moves few others.
const CHUNK: usize = 256;

#[derive(Clone)]
pub(crate) struct SortedDeque<T> {
    /// Inline, since many sets hold only one.
    first: Option<T>,
    /// None is empty.
    chunks: VecDeque<VecDeque<T>>,
}

impl<T> Default for SortedDeque<T> {
    fn default() -> Self {
        Self { first: None, chunks: VecDeque::new() }
    }
}

impl<T: Ord + Copy> SortedDeque<T> {
    pub fn first(&self) -> Option<&T> {
        self.first.as_ref()
    }

    pub fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.chunks.iter().map(VecDeque::len).sum::<usize>()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.first.iter().chain(self.chunks.iter().flatten())
    }

    /// The item must not be there already.
    pub fn insert(&mut self, item: T) {
        let Some(first) = &mut self.first else {
            self.first = Some(item);
            return;
        };
        let item = if item < *first { std::mem::replace(first, item) } else { item };
        let index = self.chunk_for(&item);
        if let Some(chunk) = self.chunks.get_mut(index) {
            chunk.insert(chunk.partition_point(|other| *other < item), item);
            if chunk.len() > CHUNK {
                let later = chunk.split_off(CHUNK / 2);
                chunk.shrink_to(CHUNK);
                self.chunks.insert(index + 1, later);
            }
        } else if let Some(last) = self.chunks.back_mut().filter(|last| last.len() < CHUNK) {
            last.push_back(item);
        } else {
            self.chunks.push_back(VecDeque::from([item]));
        }
    }

    pub fn remove(&mut self, item: &T) {
        let index = if self.first.as_ref() == Some(item) {
            self.first = self.chunks.front_mut().and_then(VecDeque::pop_front);
            0
        } else {
            let index = self.chunk_for(item);
            if let Some(chunk) = self.chunks.get_mut(index)
                && let Ok(place) = chunk.binary_search(item)
            {
                chunk.remove(place);
            }
            index
        };
        match self.chunks.get_mut(index) {
            Some(chunk) if chunk.is_empty() => _ = self.chunks.remove(index),
            Some(chunk) if index > 0 && chunk.len() * 4 < chunk.capacity() => chunk.shrink_to_fit(),
            _ => {}
        }
    }

    /// The first chunk that ends at or after an item.
    fn chunk_for(&self, item: &T) -> usize {
        let ends_before = |chunk: &VecDeque<T>| chunk.back() < Some(item);
        match self.chunks.back() {
            Some(last) if !ends_before(last) => self.chunks.partition_point(ends_before),
            _ => self.chunks.len(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::SortedDeque;

    #[test]
    fn it_behaves_as_a_tree_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut deque, mut tree) = (SortedDeque::default(), BTreeSet::new());
        for step in 0..30_000 {
            let item = match random.u8(..5) {
                0 => tree.first().copied().unwrap_or(0),
                1 => 5_000 + step,
                _ => random.u32(..5_000 + step / 10),
            };
            if tree.remove(&item) {
                deque.remove(&item);
            } else {
                tree.insert(item);
                deque.insert(item);
            }
            assert_eq!(deque.first(), tree.first());
            assert!(step % 500 != 0 || deque.iter().eq(&tree));
        }
        for item in tree.iter().rev() {
            deque.remove(item);
        }
        assert_eq!((deque.first(), deque.chunks.len()), (None, 0));
    }
}
