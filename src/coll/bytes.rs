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
    match (to.as_contiguous(), from.as_contiguous()) {
        // SAFETY: the makers of the buffers vouch for them, and so that they do not overlap.
        (Some(target), Some(source)) => unsafe {
            copy::copy_prefetched(target, source, to.len().min(from.len()))
        },
        _ => to.copy_from(from),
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
    pub fn check(self, from: Option<Rank>, sent: usize, room: usize) -> Result<()> {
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

    /// Copies what a rank sends to itself, as far as it fits, and checks it like a message.
    #[inline(always)]
    pub fn deliver(self, to: &Buffer<'_>, from: &Buffer<'_>) -> Result<()> {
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

/// A range of a buffer.
#[inline(always)]
pub fn part<'a>(buffer: &Buffer<'a>, range: Range<usize>) -> Buffer<'a> {
    buffer.slice(range.start, range.end - range.start)
}

/// The number of pieces of `step` that `len` bytes make. No bytes still make one, which checks the call.
#[inline(always)]
pub fn pieces(len: usize, step: usize) -> usize {
    if len <= step { 1 } else { len.div_ceil(step) }
}

/// The most whole units within `len` bytes, but at least one.
#[inline(always)]
pub fn whole(len: usize, unit: usize) -> usize {
    if unit.is_power_of_two() { len & !(unit - 1) } else { len / unit * unit }.max(unit)
}

/// The space of a post that is being written.
pub struct Sheet<'a> {
    space: Buffer<'a>,
    gauge: Option<&'a mut StoreTuner>,
}

impl<'a> Sheet<'a> {
    /// With a gauge, long copies use the stores that it finds faster.
    ///
    /// # Safety
    /// The `len` bytes at `base` are the sheet's alone while it lives.
    #[inline(always)]
    pub unsafe fn new(base: *mut u8, len: usize, gauge: Option<&'a mut StoreTuner>) -> Self {
        // SAFETY: the caller's promise.
        Self { space: unsafe { Buffer::bytes(base, len) }, gauge }
    }

    /// Writes all of `from` at an offset.
    #[inline(always)]
    pub fn put(&mut self, at: usize, from: &Buffer<'_>) {
        let start = self.space.as_contiguous().filter(|_| at + from.len() <= self.space.len());
        // SAFETY: the range was just checked to be within the sheet.
        let to = unsafe { Buffer::bytes(start.expect("a post has room").wrapping_add(at), from.len()) };
        match (&mut self.gauge, to.as_contiguous(), from.as_contiguous()) {
            // SAFETY: both have this length, and the sheet's bytes are nobody else's.
            (Some(gauge), Some(target), Some(source)) => unsafe { gauge.copy(target, source, from.len()) },
            // SAFETY: likewise.
            (None, Some(target), Some(source)) => unsafe { copy::copy(target, source, from.len()) },
            _ => to.copy_from(from),
        }
    }

    /// The sheet from an offset on.
    #[inline(always)]
    pub fn from(&mut self, at: usize) -> Sheet<'_> {
        Sheet { space: part(&self.space, at..self.space.len()), gauge: self.gauge.as_deref_mut() }
    }
}

/// Private memory for data on its way.
#[derive(Default)]
pub struct Stage(Vec<MaybeUninit<u128>>);

impl Stage {
    /// A buffer of `len` bytes with no particular content.
    pub fn buffer(&mut self, len: usize) -> Result<Buffer<'_>> {
        let room = self.0.try_reserve_exact(len.div_ceil(size_of::<u128>()));
        room.map_err(|_| error!(NoMem, "a collective cannot allocate {len} bytes for data in transit"))?;
        // SAFETY: the vector's spare capacity holds that many bytes, and stays borrowed.
        Ok(unsafe { Buffer::bytes(self.0.as_mut_ptr().cast(), len) })
    }
}

/// Private memory of a fixed length, which lends itself as a buffer.
pub struct Staged {
    buffer: Buffer<'static>,
    stage: Stage,
}

impl Staged {
    /// `len` bytes with no particular content.
    pub fn new(len: usize) -> Result<Self> {
        Self::on(Stage::default(), len)
    }

    /// The same in memory that has been used before, if that has room.
    #[inline(always)]
    pub fn on(mut stage: Stage, len: usize) -> Result<Self> {
        // SAFETY: the two stay together, and `Self::buffer` restores the borrow.
        Ok(Self { buffer: unsafe { stage.buffer(len)?.detach().clone() }, stage })
    }

    #[inline(always)]
    pub fn into_stage(self) -> Stage {
        self.stage
    }

    /// A packed copy of a buffer.
    pub fn copy_of(original: &Buffer<'_>) -> Result<Self> {
        Self::new(original.len()).inspect(|copy| transfer(copy.buffer(), original))
    }

    #[inline(always)]
    pub fn buffer(&self) -> &Buffer<'_> {
        &self.buffer
    }
}
