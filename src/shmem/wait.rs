//! Waits for a PE's own symmetric memory to change, and wakes a PE that does.
//!
//! A PE that has spun in vain publishes the range of offsets that it waits for. Only a write to those wakes it, so a
//! stream of puts to a sleeping PE makes no system calls. A plain store wakes nobody, and is seen when the short sleep
//! ends. So is a write that races with the publishing: only speed rests on that range. A write from another node does
//! not look at it, since the network wakes the PE for every request that it serves.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use super::address::{self, LocalOffset};
use super::{Call, world};
use crate::base::Peer;
use crate::runtime::{self, Awaited, engine};
use crate::shm::SPINS;
use crate::shm::sync::light_fence;

/// Read by all that write to a PE, and written only when it waits for long.
#[repr(C)]
pub struct WaitRange {
    /// Its threads that wait.
    waiters: AtomicU32,
    /// The offsets that they wait for.
    start: AtomicUsize,
    end: AtomicUsize,
}

/// Follows each write to symmetric memory.
///
/// # Safety
/// The PE is one of this node's.
#[inline(always)]
pub(super) unsafe fn wake_waiters(target: LocalOffset, len: usize) {
    #[cold]
    #[inline(never)]
    unsafe fn wake(LocalOffset { local_pe, offset }: LocalOffset, len: usize) {
        // SAFETY: the caller's promise.
        let range = unsafe { address::wait_range(local_pe) };
        if offset < range.end.load(Relaxed)
            && range.start.load(Relaxed) < offset + len
            && let Some(pe) = world().shared.members.get(local_pe as i32)
        {
            engine().wakeup(Peer(pe)).wake();
        }
    }
    light_fence();
    // SAFETY: the caller's promise.
    unsafe {
        if address::wait_range(target.local_pe).waiters.load(Relaxed) != 0 {
            wake(target, len);
        }
    }
}

/// Waits until `look` gives a value. It reads only these offsets of this PE. `about` is for a deadlock report.
#[inline(always)]
pub fn wait<T>(
    offsets: Range<usize>,
    call: Call,
    about: impl Fn() -> String,
    mut look: impl FnMut() -> Option<T>,
) -> T {
    runtime::issue_deferred();
    // Nothing else advances meanwhile, so this stands in only for the first, spinning part of a wait.
    for _ in 0..if engine().is_oversubscribed() { 1 } else { SPINS } {
        if let Some(value) = look() {
            return value;
        }
        std::hint::spin_loop();
    }
    let mut found = None;
    wait_long(offsets, call, &mut || {
        found = look();
        if found.is_none() {
            runtime::awaiting(|| Awaited::Other(about(), None));
        }
        found.is_some()
    });
    found.expect("the wait ends with a value")
}

#[inline(never)]
fn wait_long(offsets: Range<usize>, call: Call, is_over: &mut dyn FnMut() -> bool) {
    // SAFETY: it is this PE's own.
    let (_note, range) = (call.note(), unsafe { address::wait_range(world().local_pe()) });
    if range.waiters.fetch_add(1, SeqCst) == 0 {
        range.start.store(offsets.start, Relaxed);
        range.end.store(offsets.end, Relaxed);
    } else {
        range.start.fetch_min(offsets.start, Relaxed);
        range.end.fetch_max(offsets.end, Relaxed);
    }
    runtime::wait_for_memory(|| is_over().then_some(()));
    range.waiters.fetch_sub(1, Relaxed);
}

/// Looks without waiting, as one round of the program's own loop.
#[inline(always)]
pub fn test<T>(call: Call, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    runtime::issue_deferred();
    let found = look().or_else(|| {
        poll(call, runtime::poll);
        look()
    });
    // A plain store wakes nobody, and so would not count as progress.
    found.inspect(|_| runtime::engine().own_control_block().wakeup.wake())
}

/// Advances all pending work once, in one of the engine's ways, and lets other PEs run if they share this CPU.
#[inline(never)]
pub fn poll(call: Call, way: fn()) {
    let _note = call.note();
    way();
}

/// How a word is compared with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Greater,
    AtLeast,
    Less,
    AtMost,
}

impl Comparison {
    /// Its operator in C.
    pub fn sign(self) -> &'static str {
        ["==", "!=", ">", ">=", "<", "<="][self as usize]
    }

    #[inline(always)]
    pub fn holds<T: PartialOrd>(self, word: T, value: T) -> bool {
        match self {
            Self::Equal => word == value,
            Self::NotEqual => word != value,
            Self::Greater => word > value,
            Self::AtLeast => word >= value,
            Self::Less => word < value,
            Self::AtMost => word <= value,
        }
    }
}
