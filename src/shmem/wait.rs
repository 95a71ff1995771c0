//! Waits for a PE's own symmetric memory to change, and wakes a PE that does.
//!
//! A PE that has spun in vain says which places it watches. Only a write to those rings its alarm, so a
//! stream of puts to a sleeping PE makes no system calls. A plain store rings nothing, and is seen when
//! the short sleep ends. So is a write that races with the announcement: only speed rests on the watch.
//! A write from another node needs no watch, since the network rings for every request that it serves.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use super::address::{self, LocalOffset};
use super::{Call, world};
use crate::base::Peer;
use crate::diag::Awaited;
use crate::runtime::engine;
use crate::shm::SPINS;
use crate::shm::sync::light_fence;
use crate::{diag, runtime};

/// Read by all that write to a PE, and written only when it waits for long.
#[repr(C)]
pub struct WaitRange {
    /// Its threads that wait.
    waiters: AtomicU32,
    /// The places that they wait for.
    start: AtomicUsize,
    end: AtomicUsize,
}

/// Follows each write to symmetric memory.
#[inline(always)]
pub(super) fn wake_waiters(spot: LocalOffset, len: usize) {
    #[cold]
    #[inline(never)]
    fn wake(LocalOffset { local_pe: seat, offset: place }: LocalOffset, len: usize) {
        let watch = address::wait_range(seat);
        if place < watch.end.load(Relaxed)
            && watch.start.load(Relaxed) < place + len
            && let Some(pe) = world().shared.members.get(seat as i32)
        {
            engine().wakeup(Peer(pe)).wake();
        }
    }
    light_fence();
    if address::wait_range(spot.local_pe).waiters.load(Relaxed) != 0 {
        wake(spot, len);
    }
}

/// Waits until `look` gives a value. It reads only these places of this PE. `about` is for a deadlock report.
#[inline(always)]
pub fn wait<T>(
    places: Range<usize>,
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
    wait_long(places, call, &mut || {
        found = look();
        if found.is_none() {
            diag::awaiting(|| Awaited::Other(about(), None));
        }
        found.is_some()
    });
    found.expect("the wait ends with a value")
}

#[inline(never)]
fn wait_long(places: Range<usize>, call: Call, is_over: &mut dyn FnMut() -> bool) {
    let (_note, watch) = (call.note(), address::wait_range(world().local_pe()));
    if watch.waiters.fetch_add(1, SeqCst) == 0 {
        watch.start.store(places.start, Relaxed);
        watch.end.store(places.end, Relaxed);
    } else {
        watch.start.fetch_min(places.start, Relaxed);
        watch.end.fetch_max(places.end, Relaxed);
    }
    runtime::wait_for_memory(|| is_over().then_some(()));
    watch.waiters.fetch_sub(1, Relaxed);
}

/// Looks without waiting, as one turn of the program's own loop.
#[inline(always)]
pub fn test<T>(call: Call, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    runtime::issue_deferred();
    let found = look().or_else(|| {
        poll(call, runtime::poll);
        look()
    });
    // A plain store rings nobody, and so would not count as progress.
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
