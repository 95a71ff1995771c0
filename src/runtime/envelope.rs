//! What names a message, what asks for one, and what came of it.

use bytemuck::{Pod, Zeroable};

use crate::base::error::ensure;
use crate::base::{Rank, Result};
use crate::job::LANES;

/// Keeps one communicator's messages apart from all others. From the lowest bit: the lane, the
/// part, and a number that is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C, packed(4))]
pub struct Context(u64);

impl Context {
    const LANE_BITS: u32 = LANES.ilog2();
    const PART_BITS: u32 = 3;
    const PART: u64 = ((1 << Self::PART_BITS) - 1) << Self::LANE_BITS;

    /// That of all ranks of the job.
    pub const WORLD: Self = Self::new(0, 0);
    /// That of this rank alone.
    pub const SELF: Self = Self::new(1, 0);

    pub const fn new(number: u64, lane: usize) -> Self {
        Self(number << (Self::LANE_BITS + Self::PART_BITS) | lane as u64)
    }

    /// One of the eight twins of a context. A communicator's own messages use part 0.
    #[inline(always)]
    pub const fn part(self, part: u64) -> Self {
        Self(self.0 & !Self::PART | (part << Self::LANE_BITS) & Self::PART)
    }

    /// A private context in the same lane, on which all agree who derive it from the same values.
    pub const fn derive(self, salt: u64) -> Self {
        Self::new(scramble(scramble(self.0).wrapping_add(salt)), self.lane())
    }

    #[inline(always)]
    pub const fn lane(self) -> usize {
        self.0 as usize % LANES
    }
}

/// SplitMix64's step: a bijection in which every bit of the result depends on every bit given.
pub const fn scramble(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

/// What a message is matched by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Envelope {
    pub context: Context,
    /// The sender's rank in the communicator.
    pub source: Rank,
    pub tag: i32,
}

/// The envelopes that a receive accepts. `None` is a wildcard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern {
    pub context: Context,
    pub source: Option<Rank>,
    pub tag: Option<i32>,
}

/// What came of a request. That of a send holds only `context` and `cancelled`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub context: Context,
    pub source: Rank,
    pub tag: i32,
    /// The bytes that were received.
    pub bytes: usize,
    /// The bytes that were sent: more than `bytes` if they did not fit.
    pub sent: usize,
    pub cancelled: bool,
}

impl Status {
    /// That of a message of `sent` bytes, received into `room` bytes.
    #[inline(always)]
    pub fn of(Envelope { context, source, tag }: Envelope, sent: usize, room: usize) -> Self {
        Self { context, source, tag, bytes: sent.min(room), sent, cancelled: false }
    }

    /// That of a request that received nothing.
    #[inline(always)]
    pub fn empty(context: Context, cancelled: bool) -> Self {
        Self { context, source: Rank(0), tag: 0, bytes: 0, sent: 0, cancelled }
    }

    /// Fails if the message did not fit.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        let Self { source, tag, bytes, sent, .. } = *self;
        ensure!(
            sent == bytes,
            Truncate,
            "the message from rank {source} with tag {tag} has {sent} bytes, but the buffer holds only {bytes}"
        );
        Ok(())
    }
}
