//! The first segment of a job's memory, which the launcher and every rank map.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::assembly::Card;
use super::{Station, Status};
use crate::base::Result;
use crate::shm::{Extent, Field, LayoutBuilder, Memory, Padded, Segment, Shared, size_limit};
use crate::topo::MAX_CPUS;

/// Where a node's ranks have [counted themselves](super::balance).
#[repr(C)]
pub struct Tenants {
    pub on_cpu: [AtomicU32; MAX_CPUS],
    pub total: Padded<AtomicU32>,
    /// The threads of those ranks that are in a short sleep.
    pub napping: Padded<AtomicU32>,
}

// SAFETY: only atomics.
unsafe impl Shared for Tenants {}

/// A job's memory, with its first segment mapped.
pub struct JobMemory {
    memory: Memory,
    first: Segment,
    /// Bytes handed out after the first segment.
    allocated: Field<Padded<AtomicU64>>,
    banks: Field<Padded<AtomicU32>>,
    dormant: Field<Padded<AtomicU32>>,
    over: Field<Padded<AtomicU32>>,
    assemblies: Field<Padded<AtomicU32>>,
    /// One for each rank of the job. Those of other nodes' ranks are never touched.
    stations: Field<Station>,
    cards: Field<Card>,
    tenants: Field<Tenants>,
}

impl JobMemory {
    /// Makes the memory for a new job of `size` ranks.
    pub fn create(size: usize) -> Result<Self> {
        Self::open(Memory::create()?, size)
    }

    /// Maps the memory of a job of `size` ranks.
    pub fn open(memory: Memory, size: usize) -> Result<Self> {
        let mut layout = LayoutBuilder::default();
        let (allocated, banks, dormant) = (layout.array(1), layout.array(1), layout.array(1));
        let stations = layout.array(size);
        let (over, assemblies, cards) = (layout.array(1), layout.array(1), layout.array(size));
        let tenants = layout.array(1);
        let extent = Extent::new(0, layout.size());
        memory.grow(extent)?;
        Ok(Self {
            first: memory.map(extent)?,
            memory,
            allocated,
            banks,
            dormant,
            over,
            assemblies,
            stations,
            cards,
            tenants,
        })
    }

    /// The file itself, to map ranges of it or to pass it on.
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Maps a new segment of zeroes.
    pub fn allocate(&self, bytes: usize) -> Result<Segment> {
        self.memory.map(self.reserve(bytes)?)
    }

    /// Whether so little of what `ulimit -f` allows is taken that some may go to what only gains speed.
    pub fn is_ample(&self) -> bool {
        self.first.get(self.allocated)[0].load(Relaxed) < size_limit() / 8
    }

    /// A new range of zeroes, which is not mapped yet.
    pub fn reserve(&self, bytes: usize) -> Result<Extent> {
        let allocated = &self.first.get(self.allocated)[0];
        loop {
            let before = allocated.load(Relaxed);
            let extent = Extent::new(self.first.extent().end() + before, bytes);
            // A range that does not fit takes nothing from smaller ones.
            self.memory.grow(extent)?;
            if allocated.compare_exchange(before, before + extent.len as u64, Relaxed, Relaxed).is_ok() {
                return Ok(extent);
            }
        }
    }

    /// How many of the job's pool of collective banks are in use.
    pub fn banks(&self) -> &AtomicU32 {
        &self.first.get(self.banks)[0]
    }

    /// How many of this node's ranks are in a long sleep, and so leave their CPUs to the others.
    pub fn dormant(&self) -> &AtomicU32 {
        &self.first.get(self.dormant)[0]
    }

    pub fn tenants(&self) -> &Tenants {
        &self.first.get(self.tenants)[0]
    }

    /// Whether all the job's ranks have ended. Other jobs may still have its memory.
    pub fn is_over(&self) -> bool {
        self.first.get(self.over)[0].load(Acquire) != 0
    }

    pub fn set_over(&self) {
        self.first.get(self.over)[0].store(1, Release);
    }

    /// How many assemblies of all nodes' ranks have been complete.
    pub fn assemblies(&self) -> u32 {
        self.first.get(self.assemblies)[0].load(Acquire)
    }

    /// Completes an assembly, and wakes these ranks, which are this node's. The first one needs all cards.
    pub fn assemble(&self, ranks: impl IntoIterator<Item = usize>) {
        self.first.get(self.assemblies)[0].fetch_add(1, SeqCst);
        ranks.into_iter().for_each(|rank| self.stations()[rank].alarm.ring());
    }

    /// Each rank's network address.
    pub fn cards(&self) -> &[Card] {
        self.first.get(self.cards)
    }

    /// Each rank's station.
    pub fn stations(&self) -> &[Station] {
        self.first.get(self.stations)
    }

    /// The status line of the rank with this number in the job.
    pub fn status(&self, rank: usize) -> &Status {
        &self.stations()[rank].status
    }
}
