//! What a rank records for `--profile` and `--trace`, as it lies in the job's memory.
//!
//! The rank keeps it current and the launcher reads it once the rank has ended, so a rank that is killed
//! loses nothing. Each list fills from its start, and pages cost nothing before they are touched.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use nix::time::ClockId;

use super::layout::JobMemory;
use crate::base::{Result, Settings};
use crate::shm::{Field, FileExtent, LayoutBuilder, Padded, Segment, Shared, page_size};

/// The most threads of a rank that are measured inside calls at one time.
const THREADS: usize = 1024;
/// More than there are calls that anybody notes.
const CALLS: usize = 4096;
/// Room for a rank's traffic to other jobs.
const FLOWS_TO_OTHER_JOBS: usize = 1 << 16;
/// The calls that a job's ranks keep for the trace between them, and the least that each does.
const JOB_EVENTS: usize = 2_000_000;
const FEWEST_EVENTS: usize = 1000;
/// Class `n` holds the sizes of `n` bits, and the last all above.
pub const SIZE_CLASSES: usize = 42;

/// Nanoseconds on a clock that all processes of a machine share. It is never zero.
pub fn now() -> u64 {
    ClockId::CLOCK_MONOTONIC.now().map_or(1, |time| Duration::from(time).as_nanos() as u64)
}

/// A number that one thread at a time changes.
#[repr(transparent)]
pub struct ProfileWord(AtomicU64);

impl ProfileWord {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub fn add(&self, more: u64) {
        self.set(self.get().saturating_add(more));
    }
}

#[repr(C)]
pub struct ProfileHeader {
    /// When the rank joined.
    pub began: ProfileWord,
    /// When it left, or zero while it has not.
    pub ended: ProfileWord,
    /// The lengths of the lists.
    pub totals: ProfileWord,
    pub flows: ProfileWord,
    /// All events that there have been, kept or not.
    pub events: ProfileWord,
}

/// A call under way. It belongs to the thread that has set `call`.
#[repr(C)]
pub struct ActiveCall {
    /// Its number, or zero if this slot is free. Clearing it releases the rest to the next thread.
    pub call: AtomicU64,
    pub thread: ProfileWord,
    /// Zero if this slot has never been used. Then no later one has.
    pub began: ProfileWord,
    /// The time in which it found nothing to do, up to `mark`.
    pub waited: ProfileWord,
    pub mark: ProfileWord,
    /// Nonzero if it has paused ever since `mark`.
    pub pausing: ProfileWord,
    pub bytes: ProfileWord,
    /// The flow that it added to, counted from 1, or [`SEVERAL`].
    pub flow: ProfileWord,
}

pub const SEVERAL: u64 = u64::MAX;

/// The sums over a rank's finished calls of one function.
#[repr(C)]
pub struct CallTotals {
    pub call: ProfileWord,
    pub count: ProfileWord,
    pub time: ProfileWord,
    pub waited: ProfileWord,
    pub longest: ProfileWord,
    pub bytes: ProfileWord,
    pub sizes: [ProfileWord; SIZE_CLASSES],
}

/// How data passes between a rank and a peer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FlowKind {
    Message,
    AllToAll,
    Put,
    /// From the peer to the rank.
    Get,
}

impl FlowKind {
    pub const ALL: [Self; 4] = [Self::Message, Self::AllToAll, Self::Put, Self::Get];
}

/// The sums over all that has passed one way between the rank and a peer.
#[repr(C)]
pub struct Flow {
    pub kind: ProfileWord,
    /// The seed of the peer's job.
    pub job: ProfileWord,
    pub rank: ProfileWord,
    pub count: ProfileWord,
    pub bytes: ProfileWord,
}

/// A finished call, or a run of tests that all found nothing.
#[repr(C)]
pub struct TraceEvent {
    pub call: ProfileWord,
    pub thread: ProfileWord,
    pub began: ProfileWord,
    pub ended: ProfileWord,
    pub waited: ProfileWord,
    pub bytes: ProfileWord,
    /// As in an [`ActiveCall`].
    pub flow: ProfileWord,
    /// For such a run, the number of tests. Else zero.
    pub tests: ProfileWord,
}

macro_rules! shared {
    ($($type:ty),*) => {$(
        // SAFETY: only atomics.
        unsafe impl Shared for $type {}
    )*};
}

shared!(ProfileHeader, ActiveCall, CallTotals, Flow, TraceEvent);

struct ProfileLayout {
    header: Field<ProfileHeader>,
    active_calls: Field<Padded<ActiveCall>>,
    totals: Field<CallTotals>,
    flows: Field<Flow>,
    events: Field<TraceEvent>,
    bytes: usize,
}

impl ProfileLayout {
    fn new(memory: &JobMemory, settings: &Settings) -> Self {
        let (mut layout, ranks) = (LayoutBuilder::default(), memory.control_blocks().len());
        let events = settings.trace_limit.unwrap_or((JOB_EVENTS / ranks).max(FEWEST_EVENTS));
        Self {
            header: layout.array(1),
            active_calls: layout.array(THREADS),
            totals: layout.array(CALLS),
            flows: layout.array(ranks * FlowKind::ALL.len() + FLOWS_TO_OTHER_JOBS),
            events: layout.array(if settings.trace.is_some() { events } else { 0 }),
            bytes: layout.size(),
        }
    }
}

/// One rank's records.
pub struct ProfileLog {
    segment: Segment,
    layout: ProfileLayout,
}

impl ProfileLog {
    /// Makes a rank's own, and shows it to the launcher.
    pub fn create(memory: &JobMemory, settings: &Settings, rank: usize) -> Result<Self> {
        let layout = ProfileLayout::new(memory, settings);
        let log = Self { segment: memory.allocate(layout.bytes)?, layout };
        log.header().began.set(now());
        memory.status(rank).profile_log.store(log.segment.extent().offset, Release);
        Ok(log)
    }

    /// That of a rank, if it has made one. A stray store of the rank's may have spoilt any number in it.
    pub fn open(memory: &JobMemory, settings: &Settings, rank: usize) -> Option<Self> {
        let (layout, offset) =
            (ProfileLayout::new(memory, settings), memory.status(rank).profile_log.load(Acquire));
        let is_sane = (1..1 << 60).contains(&offset) && offset.is_multiple_of(page_size() as u64);
        let extent = is_sane.then(|| FileExtent::new(offset, layout.bytes))?;
        memory.memory().grow(extent).ok()?;
        Some(Self { segment: memory.memory().map(extent).ok()?, layout })
    }

    /// What is in use of it, in pieces of a bounded size, each after its distance from the start.
    pub fn pieces<'a>(&self, memory: &'a JobMemory) -> impl Iterator<Item = (usize, Vec<u8>)> + use<'a> {
        const PIECE: usize = 256 << 10;
        fn span<T>(list: &[T], len: u64) -> (usize, usize) {
            (list.as_ptr().addr(), list.len().min(len as usize) * size_of::<T>())
        }
        let (header, start, offset) =
            (self.header(), self.segment.start().addr(), self.segment.extent().offset);
        let active_calls = self.active_calls().iter().take_while(|call| call.began.get() != 0).count();
        let spans = [
            span(self.segment.get(self.layout.header), 1),
            span(self.active_calls(), active_calls as u64),
            span(self.totals(), header.totals.get()),
            span(self.flows(), header.flows.get()),
            span(self.segment.get(self.layout.events), header.events.get()),
        ];
        let pieces = spans.into_iter().flat_map(move |(address, len)| {
            (0..len).step_by(PIECE).map(move |done| (address - start + done, PIECE.min(len - done)))
        });
        pieces.filter_map(move |(at, len)| {
            Some((at, memory.memory().read(FileExtent { offset: offset + at as u64, len })?))
        })
    }

    /// Takes in one of the [`pieces`](Self::pieces) of another node's log. False if it has no room.
    pub fn insert(&self, memory: &JobMemory, at: usize, bytes: &[u8]) -> bool {
        at.saturating_add(bytes.len()) <= self.layout.bytes
            && memory.memory().write(self.segment.extent().offset + at as u64, bytes)
    }

    pub fn header(&self) -> &ProfileHeader {
        &self.segment.get(self.layout.header)[0]
    }

    pub fn active_calls(&self) -> &[Padded<ActiveCall>] {
        self.segment.get(self.layout.active_calls)
    }

    pub fn totals(&self) -> &[CallTotals] {
        self.segment.get(self.layout.totals)
    }

    pub fn flows(&self) -> &[Flow] {
        self.segment.get(self.layout.flows)
    }

    /// The slot of the event with this number, if there is a trace. The first half of the slots keep the
    /// earliest events, and the others the latest.
    pub fn event(&self, number: u64) -> Option<&TraceEvent> {
        let events = self.segment.get(self.layout.events);
        let (half, room) = (events.len() as u64 / 2, events.len() as u64);
        let slot = if number < room { number } else { half + (number - half).checked_rem(room - half)? };
        Some(&events[slot as usize])
    }

    /// The numbers of the events that are kept: the earliest, and after any gap the latest.
    pub fn kept(&self) -> [std::ops::Range<u64>; 2] {
        let (all, room) = (self.header().events.get(), self.segment.get(self.layout.events).len() as u64);
        if all <= room { [0..all, all..all] } else { [0..room / 2, all - (room - room / 2)..all] }
    }
}
