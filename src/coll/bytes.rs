//! Moving packed bytes between users' buffers, posts and private memory.

use std::mem::MaybeUninit;
use std::ops::Range;

use crate::base::copy::{self, StoreTuner};
use crate::base::error::{ensure, error};
use crate::base::{Rank, Result};
use crate::datatype::Buffer;
use crate::runtime::engine;

/// Copies as many bytes as both buffers have.
#[inline(always)]
pub fn transfer(to: &Buffer<'_>, from: &Buffer<'_>) {
    let len = to.len().min(from.len());
    match (to.as_contiguous(), from.as_contiguous()) {
        (Some(target), Some(source)) if target.addr().abs_diff(source.addr()) >= len => {
            // SAFETY: both buffers have these bytes, and they do not overlap.
            unsafe { copy::copy_prefetched(target, source, len) }
        }
        _ => to.copy_from(from),
    }
}

/// Whether two buffers are one, as a block that is in place and its source are.
#[inline(always)]
pub fn is_same(one: &Buffer<'_>, other: &Buffer<'_>) -> bool {
    one.identity() == other.identity()
}

/// [`transfer`] for a block that may be in place, and then perhaps read-only.
#[inline(always)]
pub fn transfer_unless_same(to: &Buffer<'_>, from: &Buffer<'_>) {
    if !is_same(to, from) {
        transfer(to, from);
    }
}

/// What a receiver accepts for a block. It never accepts more bytes than it has room for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SizeCheck {
    /// Only as many as it expects.
    Exact,
    /// The same unless `--short-blocks` is set, for the counts that only two ranks compare.
    Listed,
    /// Also fewer, but not none. Many programs give `MPI_Scatterv` the size of their buffer, as they would `MPI_Recv`.
    Capacity,
}

impl SizeCheck {
    /// Checks a block from a rank, or else from this one.
    #[inline(always)]
    pub(super) fn check(self, from: Option<Rank>, sent: usize, room: usize) -> Result<()> {
        if sent == room { Ok(()) } else { self.check_unequal(from, sent, room) }
    }

    #[cold]
    fn check_unequal(self, from: Option<Rank>, sent: usize, room: usize) -> Result<()> {
        let sender = from.map_or("this rank sent itself".into(), |from| format!("rank {from} sent"));
        ensure!(sent < room, Truncate, "{sender} {sent} bytes where this rank has room for {room}");
        ensure!(self != Self::Exact, NotSame, "{sender} {sent} bytes where this rank expects {room}");
        ensure!(
            self == Self::Capacity && sent > 0 || engine().job().settings.short_blocks,
            NotSame,
            "{sender} {sent} bytes where this rank expects {room}, so the rest of that block would keep its old \
             contents; correct the counts, or allow this with --short-blocks"
        );
        Ok(())
    }

    /// Runs `others`, and [delivers](Self::deliver) a rank's own block, if it has one. A long one is copied piece by piece
    /// whenever the others wait, so that no peer waits for it. Its error comes first.
    pub(super) async fn deliver_during(
        self,
        own: Option<(Buffer<'_>, Buffer<'_>)>,
        others: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        const PIECE: usize = 64 << 10;
        let Some((to, from)) = own else { return others.await };
        let (len, mut at, mut others) = (to.len().min(from.len()), 0_usize, std::pin::pin!(others));
        let mut copy = |most: usize| {
            let range = at..len.min(at.saturating_add(most));
            transfer(&part(&to, range.clone()), &part(&from, range.clone()));
            at = range.end;
            at < len
        };
        let mut has_more = len > PIECE || copy(len);
        let outcome = std::future::poll_fn(|context| {
            let outcome = others.as_mut().poll(context);
            if outcome.is_pending() && has_more {
                has_more = copy(PIECE);
                context.waker().wake_by_ref();
            }
            outcome
        });
        let outcome = outcome.await;
        if has_more {
            copy(len);
        }
        self.check(None, from.len(), to.len()).and(outcome)
    }

    /// Copies what a rank sends to itself, as far as it fits, and checks it like a message.
    #[inline(always)]
    pub(super) fn deliver(self, to: &Buffer<'_>, from: &Buffer<'_>) -> Result<()> {
        transfer(to, from);
        self.check(None, from.len(), to.len())
    }
}

/// A digest of sizes that all ranks must list alike.
pub fn digest(sizes: impl IntoIterator<Item = usize>) -> u32 {
    let mix = |digest: u64, size| {
        (digest.rotate_left(29) ^ size as u64).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    (sizes.into_iter().fold(0, mix) >> 32) as u32
}

/// Piece `index` of `len` bytes cut into pieces of `step`. Those past the end are empty.
#[inline(always)]
pub fn piece(len: usize, step: usize, index: usize) -> Range<usize> {
    (index * step).min(len)..(index * step + step).min(len)
}

/// The same for a range of bytes.
#[inline(always)]
pub fn piece_of(range: Range<usize>, step: usize, index: usize) -> Range<usize> {
    let within = piece(range.len(), step, index);
    range.start + within.start..range.start + within.end
}

/// The number of pieces of `step` that `len` bytes make. No bytes still make one, whose header checks the call.
#[inline(always)]
pub fn pieces(len: usize, step: usize) -> usize {
    if len <= step { 1 } else { len.div_ceil(step) }
}

/// A range of a buffer.
#[inline(always)]
pub fn part<'a>(buffer: &Buffer<'a>, range: Range<usize>) -> Buffer<'a> {
    buffer.slice(range.start, range.end - range.start)
}

/// Block `index` of a buffer whose blocks have `each` bytes.
#[inline(always)]
pub fn block<'a>(buffer: &Buffer<'a>, each: usize, index: usize) -> Buffer<'a> {
    buffer.slice(index * each, each)
}

/// The bytes of the most whole units within `len` bytes, but of at least one.
#[inline(always)]
pub fn whole_units(len: usize, unit: usize) -> usize {
    if unit.is_power_of_two() { len & !(unit - 1) } else { len / unit * unit }.max(unit)
}

/// 1, 2, 4 and so on, below `limit`.
pub fn powers_of_two(limit: usize) -> impl Iterator<Item = usize> {
    (0..limit.next_power_of_two().ilog2()).map(|bit| 1 << bit)
}

/// The data of a post that is being written.
pub struct PostWriter<'a> {
    base: *mut u8,
    len: usize,
    tuner: Option<&'a mut StoreTuner>,
}

impl<'a> PostWriter<'a> {
    /// With a tuner, long copies use the stores that it finds faster.
    ///
    /// # Safety
    /// The `len` bytes at `base` are the writer's alone while it lives.
    #[inline(always)]
    pub unsafe fn new(base: *mut u8, len: usize, tuner: Option<&'a mut StoreTuner>) -> Self {
        Self { base, len, tuner }
    }

    /// Writes all of `from` at an offset.
    #[inline(always)]
    pub fn put(&mut self, at: usize, from: &Buffer<'_>) {
        let len = from.len();
        assert!(at <= self.len && len <= self.len - at, "a post has room for its data");
        let target = self.base.wrapping_add(at);
        // SAFETY: the range is within the post, whose bytes are nobody else's.
        unsafe {
            match (&mut self.tuner, from.as_contiguous()) {
                (Some(tuner), Some(source)) => tuner.copy(target, source, len),
                (None, Some(source)) => copy::copy(target, source, len),
                (_, None) => from.pack(0, target, len),
            }
        }
    }

    #[inline(always)]
    pub fn put_word(&mut self, at: usize, word: u32) {
        assert!(at + size_of::<u32>() <= self.len, "a post has room for its data");
        // SAFETY: the word is within the post, whose bytes are nobody else's.
        unsafe { self.base.add(at).cast::<u32>().write_unaligned(word) };
    }

    /// The writer of the data from an offset on.
    #[inline(always)]
    pub fn tail(&mut self, at: usize) -> PostWriter<'_> {
        let len = self.len.saturating_sub(at);
        PostWriter { base: self.base.wrapping_add(at), len, tuner: self.tuner.as_deref_mut() }
    }
}

/// Private memory for data in transit, which may be used again and again.
#[derive(Default)]
pub struct ScratchSpace(Vec<MaybeUninit<u128>>);

impl ScratchSpace {
    /// A contiguous buffer of `len` bytes with no particular content.
    pub fn buffer(&mut self, len: usize) -> Result<Buffer<'_>> {
        let room = self.0.try_reserve_exact(len.div_ceil(size_of::<u128>()));
        room.map_err(|_| error!(NoMem, "a collective cannot allocate {len} bytes for data in transit"))?;
        // SAFETY: the vector's spare capacity holds that many bytes, and the buffer borrows it.
        Ok(unsafe { Buffer::bytes(self.0.as_mut_ptr().cast(), len) })
    }
}

/// A contiguous buffer that owns its memory.
pub struct TempBuffer {
    /// It lies in `space`, and is lent out only with the lifetime of the whole.
    buffer: Buffer<'static>,
    space: ScratchSpace,
}

impl TempBuffer {
    /// `len` bytes with no particular content.
    pub fn new(len: usize) -> Result<Self> {
        Self::reusing(ScratchSpace::default(), len)
    }

    /// The same in memory that has been used before, if that has room.
    #[inline(always)]
    pub fn reusing(mut space: ScratchSpace, len: usize) -> Result<Self> {
        // SAFETY: the two stay together, and the memory does not move with its vector.
        let buffer = unsafe { space.buffer(len)?.detach().clone() };
        Ok(Self { buffer, space })
    }

    /// A packed copy of a buffer.
    pub fn copy_of(original: &Buffer<'_>) -> Result<Self> {
        Self::new(original.len()).inspect(|copy| transfer(copy.get(), original))
    }

    #[inline(always)]
    pub fn get(&self) -> &Buffer<'_> {
        &self.buffer
    }

    #[inline(always)]
    pub fn into_space(self) -> ScratchSpace {
        self.space
    }
}
