//! The buffers of a collective: a rank's role, a block for each rank, and those blocks as one string of bytes.

use std::borrow::Cow;
use std::ops::Range;

use super::bytes::{PostWriter, SizeCheck, block, digest, part, transfer};
use crate::base::Rank;
use crate::datatype::{Buffer, Reducer};

/// What a rank does in a collective with a root. `R` is what only the root has, and `M` what members have.
#[derive(Clone)]
pub enum Role<R, M> {
    /// It is the root. Its own part is `None` if that is in place, or if the members are another group.
    Root(R, Option<M>),
    /// It is a member, and the root has this rank.
    Member(Rank, M),
    /// It is in the root's group of an intercommunicator, and takes no part.
    ProcNull,
}

/// A rank's operand of a reduction, and where its result goes. They may be one buffer.
#[derive(Clone, Copy)]
pub struct ReduceArgs<'a> {
    pub mine: &'a Buffer<'a>,
    pub out: &'a Buffer<'a>,
    pub reducer: &'a Reducer,
}

/// The buffers of an all-to-all whose blocks all have `each` bytes. They may be one.
#[derive(Clone, Copy)]
pub struct AlltoallArgs<'a> {
    pub send: &'a Buffer<'a>,
    pub receive: &'a Buffer<'a>,
    pub each: usize,
    pub in_place: bool,
}

/// One block for each rank, or for each neighbor.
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
        self.lend(index).into_owned()
    }

    /// The same, with no copy of one that is listed.
    #[inline(always)]
    pub fn lend(&self, index: usize) -> Cow<'_, Buffer<'a>> {
        match self {
            Self::Even { all, each } => Cow::Owned(block(all, *each, index)),
            Self::Listed(blocks) => Cow::Borrowed(&blocks[index]),
        }
    }

    /// The blocks of the first `count` ranks but one, each with its rank.
    pub(super) fn ranked(&self, count: usize, except: Option<Rank>) -> Vec<(Rank, Buffer<'a>)> {
        let ranks = (0..count).map(Rank::at).filter(|&rank| Some(rank) != except);
        ranks.map(|rank| (rank, self.get(rank.index()))).collect()
    }

    /// The bytes of each block, if all ranks know them to be even.
    #[inline(always)]
    pub fn each(&self) -> Option<usize> {
        if let Self::Even { each, .. } = self { Some(*each) } else { None }
    }

    /// What their receiver accepts.
    #[inline(always)]
    pub fn size_check(&self) -> SizeCheck {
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

/// A string of bytes that an algorithm reads or writes by offset: one buffer, or the blocks of a team's ranks in leaf
/// order, where each subtree's blocks are one range.
pub enum ByteString<'a> {
    /// Blocks of `each` bytes that already lie in this order. `buffer` holds the string from offset `start` on.
    InOrder { buffer: &'a Buffer<'a>, start: usize, each: usize },
    /// All blocks, wherever they lie. Those of the leaves before position `p` have `offsets[p]` bytes.
    Scattered { blocks: &'a Blocks<'a>, order: &'a [Rank], offsets: Vec<usize> },
}

impl<'a> ByteString<'a> {
    /// One buffer.
    #[inline(always)]
    pub fn of(buffer: &'a Buffer<'a>) -> Self {
        Self::InOrder { buffer, start: 0, each: 0 }
    }

    /// All of `blocks`. `order` is the leaf order, which the caller knows to be the rank order or not.
    #[inline(always)]
    pub fn of_blocks(blocks: &'a Blocks<'a>, order: &'a [Rank], by_rank: bool) -> Self {
        match blocks {
            Blocks::Even { all, each } if by_rank => Self::InOrder { buffer: all, start: 0, each: *each },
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
            Self::InOrder { each, .. } => positions.start * each..positions.end * each,
            Self::Scattered { offsets, .. } => offsets[positions.start]..offsets[positions.end],
        }
    }

    /// Calls `visit` with each buffer that holds some of `range`, and its offset within that.
    #[inline(always)]
    fn visit(&self, range: Range<usize>, mut visit: impl FnMut(usize, &Buffer<'a>)) {
        match self {
            Self::InOrder { buffer, start, .. } => visit(0, &buffer.slice(range.start - start, range.len())),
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

    /// The buffer that holds all of a range, if one does.
    pub fn in_one_buffer(&self, range: Range<usize>) -> Option<Buffer<'a>> {
        let (len, mut found) = (range.len(), range.is_empty().then(Buffer::empty));
        self.visit(range, |_, buffer| {
            found = found.take().or_else(|| (buffer.len() == len).then(|| buffer.clone()))
        });
        found
    }

    /// Writes a range to the start of a post.
    #[inline]
    pub fn write(&self, range: Range<usize>, post: &mut PostWriter<'_>) {
        self.visit(range, |at, buffer| post.put(at, buffer));
    }

    /// Copies a range to the start of a buffer.
    pub fn copy_to(&self, range: Range<usize>, to: &Buffer<'_>) {
        self.visit(range, |at, buffer| transfer(&to.slice(at, buffer.len()), buffer));
    }

    /// Fills a range from the start of a buffer.
    #[inline]
    pub fn fill(&self, range: Range<usize>, from: &Buffer<'_>) {
        self.visit(range, |at, buffer| transfer(buffer, &from.slice(at, buffer.len())));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_range_of_the_string_is_the_blocks_in_leaf_order(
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
            let mut seen = vec![0xff_u8; range.len()];
            let blocks = Blocks::Listed(data.iter_mut().map(|block| Buffer::of_mut(block)).collect());
            ByteString::of_blocks(&blocks, &order, false).copy_to(range.clone(), &Buffer::of_mut(&mut seen));
            prop_assert_eq!(&seen, &expected[range]);
        }
    }
}
