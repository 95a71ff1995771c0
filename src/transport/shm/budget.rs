//! The one budget for the shared memory that a rank sends through: its rings, pools and traded chunks.
//!
//! Each use stops at its own level, so none starves another. Large rings go to the channels with the most traffic.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::job::LANES;
use crate::shm::Padded;

/// What a node's ranks share, as long as that gives each between [`LEAST`] and [`MOST`].
const NODE: usize = 256 << 20;
const LEAST: usize = 4 << 20;
const MOST: usize = 8 << 20;

/// A channel trades chunks only if it is one of so many, or carries such a part of the traffic.
const TRADERS: usize = 16;

/// What memory is wanted for.
#[derive(Clone, Copy)]
pub enum MemoryUse {
    /// The payload area of a channel's first ring. It may fill half of the budget.
    PayloadArea,
    /// Chunks, which may fill three quarters.
    Chunks,
    /// A larger ring, for a channel that is entitled to it.
    Ring,
    /// What a send cannot go on without. It is never refused.
    Progress,
}

pub struct Budget {
    limit: usize,
    /// The other ranks on this node, and at least one.
    local_peers: usize,
    used: AtomicUsize,
    /// The channels that have needed room since they were last idle.
    active: AtomicUsize,
    /// For each lane, the sum of its [`ChannelLoad`]. Only the lane's holder writes.
    traffic: [Padded<AtomicU64>; LANES],
}

impl Budget {
    /// That of one of `ranks` on a node.
    pub fn new(ranks: usize) -> Self {
        let (limit, (used, active)) = ((NODE / ranks).clamp(LEAST, MOST), Default::default());
        let traffic = [const { Padded(AtomicU64::new(0)) }; LANES];
        Self { limit, local_peers: (ranks - 1).max(1), used, active, traffic }
    }

    pub fn active(&self) -> usize {
        self.active.load(Relaxed)
    }

    /// The part that is divided among the rings.
    fn for_rings(&self) -> usize {
        self.limit / 8 * 3
    }
}

/// Bytes taken from a budget. They return when it is dropped.
pub struct Charge {
    budget: &'static Budget,
    bytes: usize,
}

impl Charge {
    pub fn new(budget: &'static Budget) -> Self {
        Self { budget, bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes more, if the budget allows it.
    pub fn add(&mut self, bytes: usize, purpose: MemoryUse) -> bool {
        let level = match purpose {
            MemoryUse::PayloadArea => self.budget.limit / 2,
            MemoryUse::Chunks => self.budget.limit / 4 * 3,
            MemoryUse::Ring => self.budget.limit,
            MemoryUse::Progress => usize::MAX,
        };
        let sum = |used| Some(used + bytes).filter(|&sum| sum <= level);
        let taken = self.budget.used.fetch_update(Relaxed, Relaxed, sum).is_ok();
        self.bytes += if taken { bytes } else { 0 };
        taken
    }

    /// Whether the budget is overdrawn.
    pub fn is_excessive(&self) -> bool {
        self.budget.used.load(Relaxed) > self.budget.limit
    }

    pub fn clear(&mut self) {
        self.budget.used.fetch_sub(std::mem::take(&mut self.bytes), Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.clear();
    }
}

/// The bytes that one channel has carried lately.
pub struct ChannelLoad {
    budget: &'static Budget,
    lane_sum: &'static AtomicU64,
    bytes: u64,
    is_active: bool,
}

impl ChannelLoad {
    pub fn new(budget: &'static Budget, lane: usize) -> Self {
        Self { budget, lane_sum: &budget.traffic[lane], bytes: 0, is_active: false }
    }

    #[inline(always)]
    fn set(&mut self, bytes: u64) {
        self.lane_sum.store(self.lane_sum.load(Relaxed) - self.bytes + bytes, Relaxed);
        self.bytes = bytes;
    }

    #[inline(always)]
    pub fn add(&mut self, bytes: usize) {
        self.set(self.bytes + bytes as u64);
    }

    /// Lets the past count for half, or for nothing if the channel is idle.
    pub fn age(&mut self, is_idle: bool) {
        self.set(if is_idle { 0 } else { self.bytes / 2 });
        if is_idle && std::mem::take(&mut self.is_active) {
            self.budget.active.fetch_sub(1, Relaxed);
        }
    }

    /// Counts the channel among those that the budget is divided between, until it is idle.
    #[inline]
    pub fn activate(&mut self) {
        if !std::mem::replace(&mut self.is_active, true) {
            self.budget.active.fetch_add(1, Relaxed);
        }
    }

    /// Its part of `whole`, in proportion to the rank's traffic.
    fn share(&self, whole: usize) -> usize {
        let all: u64 = self.budget.traffic.iter().map(|lane| lane.load(Relaxed)).sum();
        (whole as u128 * u128::from(self.bytes) / u128::from(all.max(1))) as usize
    }

    /// Whether the channel may have a ring of `bytes`: if every active one could, or if it has earned that.
    pub fn is_entitled_to(&self, bytes: usize) -> bool {
        bytes <= self.budget.for_rings() / self.budget.active().max(1) || self.has_earned(bytes)
    }

    /// Whether a ring of `bytes` is within its share, and it has carried enough to repay the page faults.
    pub fn has_earned(&self, bytes: usize) -> bool {
        2 * bytes as u64 <= self.bytes && bytes <= self.share(self.budget.for_rings())
    }

    pub fn may_trade(&self) -> bool {
        self.budget.local_peers <= TRADERS || self.share(TRADERS) >= 1
    }
}

impl Drop for ChannelLoad {
    fn drop(&mut self) {
        self.age(true);
    }
}

#[cfg(test)]
pub fn of_ranks(ranks: usize) -> &'static Budget {
    Box::leak(Box::new(Budget::new(ranks)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_use_leaves_room_for_those_that_matter_more() {
        let mut charge = Charge::new(of_ranks(256));
        let mut fill = |purpose| (0..).take_while(|_| charge.add(1 << 20, purpose)).count();
        assert_eq!([MemoryUse::PayloadArea, MemoryUse::Chunks, MemoryUse::Ring].map(&mut fill), [2, 1, 1]);
        assert!(!charge.is_excessive() && charge.add(1, MemoryUse::Progress) && charge.is_excessive());
        charge.clear();
        assert!(charge.add(LEAST, MemoryUse::Ring));
    }

    #[test]
    fn only_channels_that_stand_out_get_large_rings_and_trade() {
        let budget = of_ranks(64);
        let mut channels: Vec<_> = (0..63).map(|index| ChannelLoad::new(budget, index % LANES)).collect();
        channels[0].activate();
        assert!(channels[0].is_entitled_to(256 << 10), "the only active one needs no traffic");
        channels.iter_mut().for_each(ChannelLoad::activate);
        channels.iter_mut().for_each(|channel| channel.add(1 << 30));
        let is_favored = |channel: &ChannelLoad| [channel.is_entitled_to(256 << 10), channel.may_trade()];
        assert_eq!(is_favored(&channels[0]), [false; 2]);
        channels[4..].iter_mut().for_each(|channel| (0..20).for_each(|_| channel.age(false)));
        assert_eq!([&channels[0], &channels[4]].map(is_favored), [[true; 2], [false; 2]]);
    }
}
