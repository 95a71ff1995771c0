//! Whether a collective transfer goes in two phases, and which aggregator serves which part of the file.
//! The ranks tell each other what they access, and all derive the same answer.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::Direction;
use super::hints::Switch;
use super::transfer::FileTransfer;

/// A run of this length is a large request already, and handing it to another rank only adds a copy.
const LARGE_RUN: u64 = 64 << 10;
/// Windows start on blocks of the file, so that no two aggregators share one.
const BLOCK: u64 = 4 << 10;
/// An access is not cut into smaller windows just to employ more aggregators.
const SMALLEST_WINDOW: u64 = 256 << 10;
/// From this many ranks on, neighboring writes of less than a block are merged though they do not interleave.
const MANY_RANKS: usize = 8;
/// An aggregator reads the gaps too, so at least one byte in so many must be wanted.
const SPARSEST_READ: u128 = 8;
/// From the page cache, ranks that each want one byte in so many read the gaps sooner than they exchange the pieces.
const SIEVED_ALONE: u128 = 2;

/// What a rank tells the others about its access.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct AccessSummary {
    pub start: u64,
    pub end: u64,
    pub bytes: u64,
    pub runs: u64,
    /// Its hints, of which the first rank's count.
    pub domain: u64,
    pub aggregators: u32,
    pub flags: u32,
}

impl AccessSummary {
    pub const WRITES: u32 = 1;
    /// Nobody may exchange.
    pub const REFUSES: u32 = 2;
    /// The program asks for an exchange.
    pub const INSISTS: u32 = 4;
    /// It reads from this machine's own file system.
    const IS_LOCAL: u32 = 16;
    /// Its call has failed.
    pub const WITHDRAWS: u32 = 8 | Self::REFUSES;

    pub fn of(transfer: &FileTransfer) -> Self {
        let FileTransfer { posix, settings, direction, positions, footprint, .. } = transfer;
        let writes = *direction == Direction::Write;
        let exchange = settings.hints.for_direction(*direction).two_phase;
        // An atomic access is one rank's, under one lock.
        let able = footprint.ascending && !settings.atomic && (writes || posix.has_size());
        let flag = |flag, holds| if holds { flag } else { 0 };
        Self {
            start: footprint.offsets.start,
            end: footprint.offsets.end,
            bytes: positions.len() as u64,
            runs: footprint.runs as u64,
            domain: settings.hints.domain as u64,
            aggregators: settings.hints.aggregators as u32,
            flags: flag(Self::WRITES, writes)
                | flag(Self::REFUSES, !able || exchange == Switch::Disable)
                | flag(Self::INSISTS, exchange == Switch::Enable)
                | flag(Self::IS_LOCAL, posix.is_local()),
        }
    }

    pub fn says(&self, flags: u32) -> bool {
        self.flags & flags == flags
    }
}

/// How the file is divided. In each round, every aggregator serves one of some consecutive windows.
#[derive(Clone, Copy, Debug)]
pub struct FileDomains {
    /// The lowest offset that any rank accesses.
    pub start: u64,
    width: u64,
    aggregators: usize,
    ranks: usize,
}

impl FileDomains {
    /// The domains for two phases, unless each rank does better alone.
    pub fn of(all: &[AccessSummary]) -> Option<Self> {
        let mut active: Vec<&AccessSummary> = all.iter().filter(|one| one.bytes > 0).collect();
        active.sort_by_key(|one| one.start);
        let (start, end) = (active.first()?.start, active.iter().map(|one| one.end).max()?);
        let sum =
            |field: fn(&AccessSummary) -> u64| active.iter().map(|one| u128::from(field(one))).sum::<u128>();
        let (bytes, runs, span) = (sum(|one| one.bytes), sum(|one| one.runs), u128::from(end - start));
        let shorter_than = |len: u64| bytes < runs * u128::from(len);
        let interleaved =
            runs > active.len() as u128 && active.windows(2).any(|two| two[1].start < two[0].end);
        let pays = match all[0].says(AccessSummary::WRITES) {
            true if !interleaved => active.len() >= MANY_RANKS && shorter_than(BLOCK) && span <= bytes,
            true => shorter_than(LARGE_RUN),
            false
                if all[0].says(AccessSummary::IS_LOCAL)
                    && sum(|one| one.end - one.start) <= bytes * SIEVED_ALONE =>
            {
                false
            }
            false => interleaved && shorter_than(LARGE_RUN) && span <= bytes * SPARSEST_READ,
        };
        let is_refused = all.iter().any(|one| one.says(AccessSummary::REFUSES));
        if is_refused || !(pays || all[0].says(AccessSummary::INSISTS)) {
            return None;
        }
        let AccessSummary { domain: window, aggregators, .. } = all[0];
        let share = (end - start + start % BLOCK).div_ceil(aggregators.into());
        let width = share.max(SMALLEST_WINDOW).next_multiple_of(BLOCK).min(window);
        Some(Self { start, width, aggregators: aggregators as usize, ranks: all.len() })
    }

    /// The aggregators, by `Team::by_node`, and their windows, for the round that begins with the byte at `next`.
    pub fn round(self, next: u64) -> impl Iterator<Item = (usize, Range<u64>)> {
        let base = if self.width.is_multiple_of(BLOCK) { next - next % BLOCK } else { next };
        (0..self.aggregators).map(move |index| {
            let start = base + index as u64 * self.width;
            (index * self.ranks / self.aggregators, start..start + self.width)
        })
    }
}
