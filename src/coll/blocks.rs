//! A buffer with one block for each rank, and those blocks as one string of bytes in leaf order.

use std::ops::Range;

use super::bytes::{Sheet, SizeCheck, digest, part, transfer};
use crate::base::Rank;
use crate::datatype::Buffer;

/// One block for each rank, or for each neighbour.
#[derive(Clone)]
pub enum Blocks<'a> {
    /// Consecutive blocks of `each` packed bytes.
    Even { all: Buffer<'a>, each: usize },
    /// Blocks of any size, anywhere.
    Listed(Vec<Buffer<'a>>),
}

impl<'a> Blocks<'a> {
    /// A buffer cut into `count` equal blocks.
    #[inline(always)]
    pub fn split(all: &Buffer<'a>, count: usize) -> Self {
        Self::Even { all: all.clone(), each: all.len().checked_div(count).unwrap_or(0) }
    }

    /// The block with this index.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Buffer<'a> {
        match self {
            Self::Even { all, each } => all.slice(index * each, *each),
            Self::Listed(blocks) => blocks[index].clone(),
        }
    }

    /// The bytes of each block, if all ranks know them to be even.
    #[inline(always)]
    pub fn each(&self) -> Option<usize> {
        if let Self::Even { each, .. } = self { Some(*each) } else { None }
    }

    /// What their receiver accepts.
    #[inline(always)]
    pub fn fit(&self) -> SizeCheck {
        if let Self::Even { .. } = self { SizeCheck::Exact } else { SizeCheck::Listed }
    }

    /// A digest of their sizes, unless [`Self::each`] tells all.
    #[inline(always)]
    pub fn counts(&self) -> u32 {
        if let Self::Listed(blocks) = self { digest(blocks.iter().map(Buffer::len)) } else { 0 }
    }

    /// The bytes of all blocks together.
    #[inline(always)]
    pub fn total(&self) -> usize {
        match self {
            Self::Even { all, .. } => all.len(),
            Self::Listed(blocks) => blocks.iter().map(Buffer::len).sum(),
        }
    }
}

/// Packed bytes that a schedule reads or writes by offset.
pub trait Store: Sync {
    /// Calls `visit` with each buffer that holds some of `range`, and its offset within that.
    fn visit<'s>(&'s self, range: Range<usize>, visit: impl FnMut(usize, &Buffer<'s>));

    /// The buffer that holds all of a range, if one does.
    fn in_one(&self, range: Range<usize>) -> Option<Buffer<'_>> {
        let (len, mut found) = (range.len(), range.is_empty().then(Buffer::empty));
        self.visit(range, |_, buffer| {
            found = found.take().or_else(|| (buffer.len() == len).then(|| buffer.clone()))
        });
        found
    }

    /// Writes a range to the start of a post.
    #[inline(always)]
    fn write(&self, range: Range<usize>, sheet: &mut Sheet<'_>) {
        self.visit(range, |at, buffer| sheet.put(at, buffer));
    }

    /// Fills a range from the start of a post.
    #[inline(always)]
    fn fill(&self, range: Range<usize>, post: &Buffer<'_>) {
        self.visit(range, |at, buffer| transfer(buffer, &post.slice(at, buffer.len())));
    }
}

impl Store for Buffer<'_> {
    #[inline(always)]
    fn visit<'s>(&'s self, range: Range<usize>, mut visit: impl FnMut(usize, &Buffer<'s>)) {
        visit(0, &part(self, range));
    }
}

/// The blocks of a team's ranks in leaf order, where each subtree's blocks are one range of bytes.
pub enum Leaves<'a> {
    /// Blocks of `each` bytes that already lie in this order, starting with the leaf at position `first`.
    Run { run: &'a Buffer<'a>, first: usize, each: usize },
    /// All blocks, wherever they lie. Those of the leaves before position `p` have `offsets[p]` bytes.
    Scattered { blocks: &'a Blocks<'a>, order: &'a [Rank], offsets: Vec<usize> },
}

impl<'a> Leaves<'a> {
    /// All of `blocks`. `order` is the leaf order, which the caller knows to be the rank order or not.
    #[inline(always)]
    pub fn of(blocks: &'a Blocks<'a>, order: &'a [Rank], by_rank: bool) -> Self {
        match blocks {
            Blocks::Even { all, each } if by_rank => Self::Run { run: all, first: 0, each: *each },
            _ => Self::scattered(blocks, order),
        }
    }

    fn scattered(blocks: &'a Blocks<'a>, order: &'a [Rank]) -> Self {
        let ends = order.iter().scan(0, |end, rank| {
            *end += blocks.get(rank.index()).len();
            Some(*end)
        });
        Self::Scattered { blocks, order, offsets: std::iter::once(0).chain(ends).collect() }
    }

    /// The bytes of the leaves at a range of positions.
    #[inline(always)]
    pub fn span(&self, positions: Range<usize>) -> Range<usize> {
        match self {
            Self::Run { each, .. } => positions.start * each..positions.end * each,
            Self::Scattered { offsets, .. } => offsets[positions.start]..offsets[positions.end],
        }
    }
}

impl Store for Leaves<'_> {
    #[inline(always)]
    fn visit<'s>(&'s self, range: Range<usize>, mut visit: impl FnMut(usize, &Buffer<'s>)) {
        match self {
            Self::Run { run, first, each } => visit(0, &run.slice(range.start - first * each, range.len())),
            Self::Scattered { blocks, order, offsets } => {
                let first = offsets.partition_point(|&offset| offset <= range.start) - 1;
                for position in (first..order.len()).take_while(|&position| offsets[position] < range.end) {
                    let (start, end) = (offsets[position], offsets[position + 1]);
                    let within = range.start.max(start) - start..range.end.min(end) - start;
                    let at = start + within.start - range.start;
                    visit(at, &part(&blocks.get(order[position].index()), within));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_range_of_the_leaves_is_their_blocks_in_order(
            (lens, order) in prop::collection::vec(0..6_usize, 1..8).prop_flat_map(|lens| {
                let order = Just((0..lens.len()).map(Rank::at).collect::<Vec<_>>()).prop_shuffle();
                (Just(lens), order)
            }),
            cuts in any::<[prop::sample::Index; 2]>(),
        ) {
            let mut data: Vec<Vec<u8>> =
                lens.iter().zip(0..).map(|(&len, rank)| (rank * 10..).take(len).collect()).collect();
            let expected: Vec<u8> = order.iter().flat_map(|rank| data[rank.index()].clone()).collect();
            let [a, b] = cuts.map(|cut| cut.index(expected.len() + 1));
            let range = a.min(b)..a.max(b);
            let mut seen = vec![0xff; range.len()];
            // SAFETY: the vectors outlive the buffers and the sheet, and are not touched meanwhile.
            unsafe {
                let blocks = Blocks::Listed(data.iter_mut().map(|b| Buffer::bytes(b.as_mut_ptr(), b.len())).collect());
                let mut sheet = Sheet::new(seen.as_mut_ptr(), seen.len(), None);
                Leaves::of(&blocks, &order, false).write(range.clone(), &mut sheet);
            }
            prop_assert_eq!(&seen, &expected[range]);
        }
    }
}
