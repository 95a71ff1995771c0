//! Collective reads and writes: the ranks tell each other what they access, and all derive one plan.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::hints::Switch;
use super::transfer::Transfer;
use super::{Direction, two_phase};
use crate::base::Result;
use crate::base::error::ensure;
use crate::coll::{Team, TeamGuard};
use crate::comm::values;

/// A run of this length is a large request already, and handing it to another rank only adds a copy.
const LARGE_RUN: u64 = 64 << 10;
/// Windows start on blocks of the file, so that no two aggregators share one.
const BLOCK: u64 = 4 << 10;
/// An access is not cut into smaller windows just to employ more aggregators.
const SMALLEST_WINDOW: u64 = 256 << 10;
/// From this many ranks on, neighboring writes of less than a block are merged though they do not interleave.
const CROWD: usize = 8;
/// An aggregator reads the gaps too, so at least one byte in so many must be wanted.
const SPARSEST_READ: u128 = 8;

/// What a rank tells the others about its access.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct AccessSummary {
    pub start: u64,
    pub end: u64,
    pub bytes: u64,
    pub runs: u64,
    /// Its hints, of which the first bidder's count.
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
    /// Its call has failed.
    const WITHDRAWS: u32 = 8 | Self::REFUSES;

    fn of(transfer: &Transfer) -> Self {
        let Transfer { posix: disk, settings: terms, direction, positions, footprint: reach, .. } = transfer;
        let (writes, exchange) =
            (*direction == Direction::Write, terms.hints.for_direction(*direction).two_phase);
        // An atomic access is one rank's, under one lock.
        let able = reach.ascending && !terms.atomic && (writes || disk.has_size());
        let flag = |flag, holds| if holds { flag } else { 0 };
        Self {
            start: reach.offsets.start,
            end: reach.offsets.end,
            bytes: positions.len() as u64,
            runs: reach.runs as u64,
            domain: terms.hints.domain as u64,
            aggregators: terms.hints.aggregators as u32,
            flags: flag(Self::WRITES, writes)
                | flag(Self::REFUSES, !able || exchange == Switch::Disable)
                | flag(Self::INSISTS, exchange == Switch::Enable),
        }
    }

    fn says(&self, flags: u32) -> bool {
        self.flags & flags == flags
    }
}

/// How the file is shared out. In each round, every aggregator serves one of some consecutive windows.
#[derive(Clone, Copy, Debug)]
pub struct FileDomains {
    /// The lowest offset that any rank accesses.
    pub start: u64,
    width: u64,
    aggregators: usize,
    ranks: usize,
}

impl FileDomains {
    /// The plan for an exchange, unless each rank does better alone.
    pub fn of(bids: &[AccessSummary]) -> Option<Self> {
        let mut active: Vec<&AccessSummary> = bids.iter().filter(|bid| bid.bytes > 0).collect();
        active.sort_by_key(|bid| bid.start);
        let (start, end) = (active.first()?.start, active.iter().map(|bid| bid.end).max()?);
        let sum =
            |field: fn(&AccessSummary) -> u64| active.iter().map(|bid| u128::from(field(bid))).sum::<u128>();
        let (bytes, runs, span) = (sum(|bid| bid.bytes), sum(|bid| bid.runs), u128::from(end - start));
        let shorter_than = |len: u64| bytes < runs * u128::from(len);
        let interleaved =
            runs > active.len() as u128 && active.windows(2).any(|two| two[1].start < two[0].end);
        let pays = match bids[0].says(AccessSummary::WRITES) {
            true if !interleaved => active.len() >= CROWD && shorter_than(BLOCK) && span <= bytes,
            true => shorter_than(LARGE_RUN),
            false => interleaved && shorter_than(LARGE_RUN) && span <= bytes * SPARSEST_READ,
        };
        if bids.iter().any(|bid| bid.says(AccessSummary::REFUSES))
            || !(pays || bids[0].says(AccessSummary::INSISTS))
        {
            return None;
        }
        let AccessSummary { domain: window, aggregators, .. } = bids[0];
        let share = (end - start + start % BLOCK).div_ceil(aggregators.into());
        let width = share.max(SMALLEST_WINDOW).next_multiple_of(BLOCK).min(window);
        Some(Self { start, width, aggregators: aggregators as usize, ranks: bids.len() })
    }

    /// The aggregators, by [`Team::by_node`], and their windows, for the round that begins with the byte at `next`.
    pub fn round(self, next: u64) -> impl Iterator<Item = (usize, Range<u64>)> {
        let base = if self.width.is_multiple_of(BLOCK) { next - next % BLOCK } else { next };
        (0..self.aggregators).map(move |index| {
            let start = base + index as u64 * self.width;
            (index * self.ranks / self.aggregators, start..start + self.width)
        })
    }
}

/// Carries out this rank's part. One whose call has failed still bids, or the others would wait for ever.
pub async fn run(team: &Team, turn: &mut TeamGuard<'_>, transfer: Result<Transfer>) -> Result<usize> {
    if team.size() == 1 {
        return transfer?.run();
    }
    let mine = transfer.as_ref().map_or(
        AccessSummary { flags: AccessSummary::WITHDRAWS, ..AccessSummary::default() },
        AccessSummary::of,
    );
    let bids = values::allgather(turn, mine, team.size()).await?;
    let transfer = transfer?;
    let opposed = |bid: &AccessSummary| {
        !bid.says(AccessSummary::WITHDRAWS)
            && bid.says(AccessSummary::WRITES) != mine.says(AccessSummary::WRITES)
    };
    ensure!(!bids.iter().any(opposed), NotSame, "some ranks read while others write");
    match FileDomains::of(&bids) {
        Some(plan) => Box::pin(two_phase::run(team, turn, plan, transfer)).await,
        None => transfer.run(),
    }
}
