//! A rank's list, in shared memory, of the accesses to its windows that are not complete.
//!
//! Origins keep it, under a lock, so the target need not call MPI. An access is added after it is issued and
//! removed before the program learns that it is complete. So two that meet here have nothing to order them.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::prelude::*;
use crate::datatype::Named;
use crate::shm::{FileExtent, Segment};

/// The runs of bytes that a log holds. An access that finds no room is still compared with those that did.
const CAPACITY: usize = 4096;

/// What a one-sided call does at its target.
#[derive(Clone, Copy, PartialEq)]
pub enum AccessKind {
    Put,
    Get,
    CompareAndSwap,
    Accumulate(Op),
}

/// The same in the log, with what decides whether two conflict. Any bytes are a valid value.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct Effect {
    /// A position in `Op::ALL`, or one of the constants.
    operation: u8,
    /// The basic type of an atomic access, as a position in `Named::ALL`.
    element: u8,
    fetches: u8,
}

impl Effect {
    const PUT: u8 = u8::MAX;
    const GET: u8 = u8::MAX - 1;
    const SWAP: u8 = u8::MAX - 2;
    const NO_OP: u8 = Op::NoOp as u8;

    pub fn new(kind: AccessKind, datatype: &Datatype, fetches: bool) -> Self {
        let operation = match kind {
            AccessKind::Put => Self::PUT,
            AccessKind::Get => Self::GET,
            AccessKind::CompareAndSwap => Self::SWAP,
            AccessKind::Accumulate(op) => op as u8,
        };
        Self { operation, element: datatype.element_type().map_or(0, |it| it as u8), fetches: fetches.into() }
    }

    /// Whether it is over once its result has come.
    pub fn fetches(self) -> bool {
        self.fetches != 0
    }

    pub fn words(self) -> String {
        let element = Named::ALL[usize::from(self.element)].name();
        match self.operation {
            Self::PUT => "writes it".into(),
            Self::GET => "reads it".into(),
            Self::SWAP => format!("swaps it, as {element}"),
            at => format!("applies {} to it, as {element}", Op::ALL[usize::from(at)].name()),
        }
    }

    fn is_atomic(self) -> bool {
        !matches!(self.operation, Self::PUT | Self::GET)
    }

    /// Atomic accesses of one origin keep their order. Those of two must agree on the type and the operation.
    fn conflicts(self, other: Self, same_origin: bool) -> bool {
        let operations = [self.operation, other.operation];
        if operations.iter().all(|operation| matches!(*operation, Self::GET | Self::NO_OP)) {
            return false;
        }
        let mixes = operations.iter().any(|operation| matches!(*operation, Self::SWAP | Self::NO_OP));
        let agree = self.element == other.element && (operations[0] == operations[1] || mixes);
        !(self.is_atomic() && other.is_atomic() && (same_origin || agree))
    }
}

/// An access, apart from its bytes. Any bytes are a valid value.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct LoggedAccess {
    pub window: u64,
    /// Only those of one epoch are compared.
    pub epoch: u64,
    /// The origin's number for its request, or zero.
    pub request: u64,
    pub site: CallSite,
    pub origin: u32,
    pub effect: Effect,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct LoggedRun {
    access: LoggedAccess,
    start: usize,
    end: usize,
}

#[repr(C)]
struct SharedLog {
    locked: AtomicU32,
    /// The number of entries, and they themselves. Only the lock's holder touches them.
    entries: UnsafeCell<(usize, [LoggedRun; CAPACITY])>,
}

pub struct AccessLog(Segment);

impl AccessLog {
    /// Makes this rank's. Its pages are touched only as they fill. Without memory, its windows go unchecked.
    pub fn publish() {
        if let Ok(extent) = engine().job().memory.reserve(size_of::<SharedLog>()) {
            // Others look only after they have made a window with this rank.
            engine().control.status.access_log.store(extent.offset, Relaxed);
        }
    }

    /// That of a rank of this job on this node, if it has one.
    pub fn of(peer: Peer) -> Option<Self> {
        let job = engine().job();
        let memory = (!job.locality.is_remote(peer)).then_some(&job.memory)?;
        let offset = memory.control_blocks().get(peer.index())?.status.access_log.load(Relaxed);
        let extent = (offset != 0).then(|| FileExtent::new(offset, size_of::<SharedLog>()))?;
        memory.memory().map(extent).ok().map(Self)
    }

    fn with<T>(&self, work: impl FnOnce(&mut usize, &mut [LoggedRun; CAPACITY]) -> T) -> T {
        // SAFETY: the segment is aligned and holds a log, which any bytes are.
        let log = unsafe { &*self.0.start().cast::<SharedLog>() };
        while log.locked.swap(1, Acquire) != 0 {
            std::thread::yield_now();
        }
        // SAFETY: this thread holds the lock.
        let (len, entries) = unsafe { &mut *log.entries.get() };
        let result = work(len, entries);
        log.locked.store(0, Release);
        result
    }

    /// Adds an access to sorted runs. Gives one that it conflicts with, and the first byte of both.
    pub fn add(&self, access: LoggedAccess, runs: &[Range<usize>]) -> Option<(LoggedAccess, usize)> {
        self.with(|len, entries| {
            let (mut conflict, mut known) = (None, vec![false; runs.len()]);
            let (first, last) = (runs.first()?, runs.last()?);
            for entry in
                entries[..*len].iter().filter(|entry| entry.start < last.end && first.start < entry.end)
            {
                let other = entry.access;
                // A repeated access takes no more room.
                if other == access {
                    let from = runs.partition_point(|run| run.start < entry.start);
                    let covered = runs[from..].iter().take_while(|run| run.end <= entry.end).count();
                    known[from..][..covered].fill(true);
                }
                if (other.window, other.epoch) == (access.window, access.epoch)
                    && other.effect.conflicts(access.effect, other.origin == access.origin)
                    && let Some(run) = runs.get(runs.partition_point(|run| run.end <= entry.start))
                    && run.start < entry.end
                    && entry.start < run.end
                {
                    conflict = Some((other, run.start.max(entry.start)));
                    break;
                }
            }
            for (run, _) in runs.iter().zip(known).filter(|(_, is_known)| !is_known) {
                // A loop over consecutive elements needs one entry, also while a few other origins do the same.
                let mut recent = entries[..*len].iter_mut().rev().take(8);
                match recent.find(|entry| entry.end == run.start && entry.access == access) {
                    Some(entry) => entry.end = run.end,
                    None if *len == CAPACITY => break,
                    None => {
                        (entries[*len], *len) =
                            (LoggedRun { access, start: run.start, end: run.end }, *len + 1)
                    }
                }
            }
            conflict
        })
    }

    pub fn remove(&self, is_over: &dyn Fn(&LoggedAccess) -> bool) {
        self.with(|len, entries| {
            for at in (0..*len).rev() {
                if is_over(&entries[at].access) {
                    *len -= 1;
                    entries[at] = entries[*len];
                }
            }
        });
    }
}
