//! Large blocks that have been freed, and are kept with their pages for the next allocation.
//!
//! A new segment costs a page fault for each page, some fifty times what `malloc` takes in a loop. The bounds are those
//! of glibc's allocator. As there, a block is kept only if one as large has been freed before, so a program that
//! allocates once gets its memory back at once.

use std::collections::VecDeque;

/// No longer block is kept.
pub const LARGEST_KEPT: usize = 32 << 20;
const MOST_BYTES: usize = 2 * LARGEST_KEPT;
const MOST_BLOCKS: usize = 64;

pub struct FreedBlocks<B> {
    /// With their lengths, oldest first.
    blocks: VecDeque<(B, usize)>,
    /// So many of them were there at the last [`Self::take_idle`].
    idle: usize,
    largest_freed: usize,
}

impl<B> Default for FreedBlocks<B> {
    fn default() -> Self {
        Self { blocks: VecDeque::new(), idle: 0, largest_freed: 0 }
    }
}

impl<B> FreedBlocks<B> {
    /// Takes a freed block of `len` bytes. Gives those that are not kept, which may include it. All that are fit in `room`.
    pub fn add(&mut self, block: B, len: usize, room: usize) -> Vec<B> {
        let room = room.min(MOST_BYTES);
        if len > room / 2 {
            return vec![block];
        } else if len > self.largest_freed {
            self.largest_freed = len;
            return vec![block];
        }
        self.blocks.push_back((block, len));
        let mut bytes = 0;
        let fits = |(_, len): &&(B, usize)| {
            bytes += len;
            bytes <= room
        };
        let kept = self.blocks.iter().rev().take(MOST_BLOCKS).take_while(fits).count();
        self.take_oldest(self.blocks.len() - kept)
    }

    /// The shortest suitable block that has `bytes`, and at most twice as many. Of equal ones the newest is in the cache.
    pub fn take(&mut self, bytes: usize, suits: impl Fn(&B) -> bool) -> Option<B> {
        let fits =
            |(_, (block, len)): &(usize, &(B, usize))| *len >= bytes && len / 2 <= bytes && suits(block);
        let (index, _) = self.blocks.iter().enumerate().rev().filter(fits).min_by_key(|(_, (_, len))| len)?;
        self.idle -= usize::from(index < self.idle);
        self.blocks.remove(index).map(|(block, _)| block)
    }

    /// Those that have not been used since the last call.
    pub fn take_idle(&mut self) -> Vec<B> {
        let idle = self.take_oldest(self.idle);
        self.idle = self.blocks.len();
        idle
    }

    pub fn take_all(&mut self) -> Vec<B> {
        self.take_oldest(self.blocks.len())
    }

    fn take_oldest(&mut self, count: usize) -> Vec<B> {
        self.idle = self.idle.saturating_sub(count);
        self.blocks.drain(..count).map(|(block, _)| block).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn a_size_is_kept_from_its_second_free_on_and_within_the_bounds() {
        let mut freed = FreedBlocks::default();
        assert_eq!(freed.add('a', 30 * MIB, usize::MAX), ['a']);
        assert_eq!(
            [freed.add('b', 33 * MIB, usize::MAX), freed.add('c', 33 * MIB, usize::MAX)],
            [['b'], ['c']]
        );
        assert_eq!([freed.add('d', 30 * MIB, usize::MAX), freed.add('e', 30 * MIB, usize::MAX)], [[], []]);
        assert_eq!(freed.add('f', 5 * MIB, usize::MAX), ['d']);
        assert_eq!(freed.take(2 * MIB, |_| true), None);
        assert_eq!(freed.take(4 * MIB, |&block| block != 'f'), None);
        assert_eq!(freed.take(4 * MIB, |_| true), Some('f'));
        assert_eq!(freed.add('g', 5 * MIB, 8 * MIB), ['g']);
        assert_eq!(freed.take_all(), ['e']);
    }

    #[test]
    fn only_blocks_that_have_not_been_used_for_a_period_are_idle() {
        let mut freed = FreedBlocks::default();
        let given_back =
            [('a', 4), ('b', 4), ('c', 1)].map(|(block, len)| freed.add(block, len * MIB, usize::MAX).len());
        assert_eq!((given_back, freed.take_idle()), ([1, 0, 0], vec![]));
        let used = freed.take(3 * MIB, |_| true).unwrap();
        freed.add(used, 4 * MIB, usize::MAX);
        assert_eq!([freed.take_idle(), freed.take_idle()], [['c'], ['b']]);
    }
}
