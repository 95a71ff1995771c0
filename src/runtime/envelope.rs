//! What names a message, and what asks for one. A wait publishes these, so they lie below the layer of messages.

use bytemuck::{Pod, Zeroable};

use crate::base::Rank;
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

    /// One of the eight parts of a context. A communicator's own messages use part 0.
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
