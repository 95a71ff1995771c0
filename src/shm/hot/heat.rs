//! Decides when moving a buffer pays, from how often its pages have taken part in long transfers.
//!
//! A move costs as much as some dozens of transfers gain. So it waits for several, and for twice as many each time that
//! a buffer is freed before it has repaid its move.

use std::collections::BTreeMap;
use std::ops::Range;

/// A buffer of so many bytes waits twice as long as a huge one: the checks before a move are as slow for both, and it
/// passes through the caches quickly as it is. The second is for ranks that take turns on a CPU, which gain much more.
const SLOW_TO_REPAY: [usize; 2] = [2560 << 10, 64 << 10];
/// Those also wait only for this part of the uses.
const CROWDED_PART: f32 = 2.0 / 3.0;
const MOST_DOUBLINGS: u32 = 10;
/// A range that was refused is looked at again after so many times the usual wait.
const REFUSAL: f32 = 256.0;
/// With more ranges than this, few are used again, and all are forgotten.
const MOST_RANGES: usize = 4096;

pub struct Heat {
    /// By their starts: ranges that do not overlap, each with its end and its mean number of uses.
    ranges: BTreeMap<usize, (usize, f32)>,
    /// The use at which a long buffer is moved, before any doubling. One means the first use of any.
    after: f32,
    slow_to_repay: f32,
    doublings: u32,
}

impl Heat {
    pub fn new(after: usize, is_crowded: bool) -> Self {
        let slow_to_repay = SLOW_TO_REPAY[usize::from(is_crowded)] as f32;
        let after = (after as f32 * if is_crowded { CROWDED_PART } else { 1.0 }).round();
        Self { ranges: BTreeMap::new(), after, slow_to_repay, doublings: 0 }
    }

    /// The uses after which so many bytes are moved, while every move is repaid.
    pub fn usual_wait(&self, len: usize) -> f32 {
        if self.after == 1.0 { 0.0 } else { (self.after - 1.0) * (1.0 + self.slow_to_repay / len as f32) }
    }

    /// Counts some uses of a range. Gives the part of its wait that is over, which is one or more if it is hot.
    pub fn add(&mut self, range: &Range<usize>, uses: f32) -> f32 {
        let uses = self.forget(range) + uses;
        self.set(range, uses);
        uses / (self.usual_wait(range.len()) * (1 << self.doublings) as f32 + f32::EPSILON)
    }

    pub fn refuse(&mut self, range: &Range<usize>) {
        self.forget(range);
        self.set(range, -REFUSAL * self.after);
    }

    /// Forgets a range, and gives its mean number of uses.
    pub fn forget(&mut self, range: &Range<usize>) -> f32 {
        let mut sum = 0.0;
        while let Some((&start, &(end, uses))) = self.ranges.range(..range.end).next_back()
            && end > range.start
        {
            self.ranges.remove(&start);
            sum += uses * (end.min(range.end) - start.max(range.start)) as f32;
            for rest in [start..range.start, range.end..end].into_iter().filter(|rest| !rest.is_empty()) {
                self.ranges.insert(rest.start, (rest.end, uses));
            }
        }
        sum / range.len() as f32
    }

    fn set(&mut self, range: &Range<usize>, uses: f32) {
        if self.ranges.len() >= MOST_RANGES {
            self.ranges.clear();
        }
        self.ranges.insert(range.start, (range.end, uses));
    }

    /// Learns from a moved buffer that is freed.
    pub fn note_freed(&mut self, has_repaid: bool) {
        self.doublings = if has_repaid {
            self.doublings.saturating_sub(1)
        } else {
            MOST_DOUBLINGS.min(self.doublings + 1)
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// The use at which one of some ranges, taken in turn, gets hot.
    fn hot_at(heat: &mut Heat, ranges: impl Iterator<Item = Range<usize>>) -> Option<usize> {
        ranges.take(10_000).position(|range| heat.add(&range, 1.0) >= 1.0).map(|index| index + 1)
    }

    fn same(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        std::iter::repeat(range)
    }

    #[test]
    fn a_short_buffer_waits_longer_and_a_fresh_one_forever() {
        assert_eq!(hot_at(&mut Heat::new(24, true), same(0..64 * MIB)), Some(16));
        assert_eq!(hot_at(&mut Heat::new(24, true), same(0..MIB / 16)), Some(30));
        assert_eq!(hot_at(&mut Heat::new(16, false), same(0..MIB)), Some(53));
        assert_eq!(hot_at(&mut Heat::new(1, false), same(0..MIB / 4)), Some(1));
        assert_eq!(hot_at(&mut Heat::new(1, true), same(0..MIB / 4)), Some(1));
        assert_eq!(hot_at(&mut Heat::new(24, true), (0..).map(|n| n * MIB..(n + 1) * MIB)), None);
    }

    #[test]
    fn uses_of_other_lengths_count_too() {
        let lengths = [4, 1, 3, 2].into_iter().cycle();
        assert!(hot_at(&mut Heat::new(24, true), lengths.map(|len| 0..len * MIB)).is_some_and(|at| at < 40));
    }

    #[test]
    fn a_move_that_was_not_repaid_doubles_the_wait_and_a_refusal_lasts() {
        let (mut heat, range) = (Heat::new(24, true), 0..64 * MIB);
        let waits = [false, false, true].map(|has_repaid| {
            heat.forget(&range);
            heat.note_freed(has_repaid);
            hot_at(&mut heat, same(range.clone()))
        });
        assert_eq!(waits, [31, 61, 31].map(Some));
        heat.refuse(&range);
        assert_eq!(hot_at(&mut heat, same(range)), Some(4096 + 31));
    }
}
