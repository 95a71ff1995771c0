//! The allocator of the symmetric heap. Its state is a pure function of the calls, so all PEs have the same.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::base::copy::LINE;

/// Hands out blocks by best fit. No two share a cache line.
pub struct BestFit {
    /// The length of each block, by its start.
    blocks: BTreeMap<usize, usize>,
    /// The length and start of all the room between blocks.
    gaps: BTreeSet<(usize, usize)>,
    capacity: usize,
}

impl BestFit {
    pub fn new(capacity: usize) -> Self {
        Self { blocks: BTreeMap::new(), gaps: [(capacity, 0)].into(), capacity }
    }

    /// The end of the last block.
    pub fn top(&self) -> usize {
        self.end_before(self.capacity)
    }

    /// The block that starts here.
    pub fn block(&self, start: usize) -> Option<Range<usize>> {
        self.blocks.get(&start).map(|len| start..start + len)
    }

    /// A new block. `size` is not zero, and `align` is a power of two.
    pub fn allocate(&mut self, size: usize, align: usize) -> Option<Range<usize>> {
        let len = size.checked_next_multiple_of(LINE)?;
        let start = self.gaps.range((len, 0)..).find_map(|&(room, gap)| {
            gap.checked_next_multiple_of(align).filter(|start| start - gap <= room - len)
        })?;
        self.insert(start..start + len);
        self.block(start)
    }

    /// Takes back the block that starts here.
    pub fn free(&mut self, start: usize) {
        let block = self.block(start).expect("a block starts here");
        self.blocks.remove(&start);
        let gap = self.gap_at(start);
        self.gaps.remove(&key(gap.start..block.start));
        self.gaps.remove(&key(block.end..gap.end));
        self.gaps.insert(key(gap));
    }

    /// Gives the block that starts here another size, if there is room behind it.
    pub fn resize(&mut self, start: usize, size: usize) -> Option<Range<usize>> {
        let room = self.start_after(start) - start;
        let len = size.checked_next_multiple_of(LINE).filter(|&len| len <= room)?;
        self.free(start);
        self.insert(start..start + len);
        self.block(start)
    }

    fn insert(&mut self, block: Range<usize>) {
        let gap = self.gap_at(block.start);
        let rest = [gap.start..block.start, block.end..gap.end];
        self.gaps.remove(&key(gap));
        self.gaps.extend(rest.into_iter().filter(|rest| !rest.is_empty()).map(key));
        self.blocks.insert(block.start, block.len());
    }

    /// The gap around a free offset.
    fn gap_at(&self, at: usize) -> Range<usize> {
        self.end_before(at)..self.start_after(at)
    }

    fn end_before(&self, at: usize) -> usize {
        self.blocks.range(..at).next_back().map_or(0, |(start, len)| start + len)
    }

    fn start_after(&self, at: usize) -> usize {
        self.blocks.range(at + 1..).next().map_or(self.capacity, |(&start, _)| start)
    }
}

fn key(gap: Range<usize>) -> (usize, usize) {
    (gap.len(), gap.start)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CAPACITY: usize = 1 << 14;

    /// Whether a search of every line finds room.
    fn has_room(live: &[Range<usize>], size: usize, align: usize) -> bool {
        let is_free =
            |start: usize| live.iter().all(|block| block.end <= start || start + size <= block.start);
        (0..=CAPACITY - size).step_by(align.max(LINE)).any(is_free)
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn blocks_stay_apart_and_no_room_is_lost(
            steps in prop::collection::vec((0..4, 1_usize..3000, 0_u32..11, any::<usize>()), 0..60),
        ) {
            let (mut allocator, mut live) = (BestFit::new(CAPACITY), Vec::<Range<usize>>::new());
            for (kind, size, shift, pick) in steps {
                let new = if kind < 2 || live.is_empty() {
                    let new = allocator.allocate(size, 1 << shift);
                    prop_assert_eq!(new.is_some(), has_room(&live, size, 1 << shift));
                    prop_assert!(new.iter().all(|new| new.start.is_multiple_of(1 << shift) && new.len() >= size));
                    new
                } else if kind == 2 {
                    allocator.free(live.swap_remove(pick % live.len()).start);
                    None
                } else {
                    let old = live.swap_remove(pick % live.len());
                    let new = allocator.resize(old.start, size);
                    prop_assert!(new.as_ref().map_or(size > old.len(), |new| new.len() >= size));
                    new.or(Some(old))
                };
                if let Some(new) = new {
                    prop_assert!(new.end <= CAPACITY && new.start % LINE == 0);
                    prop_assert!(live.iter().all(|old| old.end <= new.start || new.end <= old.start));
                    live.push(new);
                }
            }
            live.into_iter().for_each(|block| allocator.free(block.start));
            prop_assert_eq!(allocator.allocate(usize::MAX, 1), None);
            prop_assert_eq!(allocator.allocate(CAPACITY, 1), Some(0..CAPACITY));
        }
    }
}
