//! Waits for a PE's own symmetric memory to change. [`symmetric`] has the writers wake it.

use std::ops::Range;

use super::{Call, world};
use crate::runtime::{self, Awaited, engine};
use crate::shm::SPINS;
use crate::transport::rma::symmetric;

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
    for _ in 0..if engine().is_crowded() { 1 } else { SPINS } {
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
    let (_note, area) = (call.note(), world().shared.me() as u32);
    symmetric::while_waiting(area, offsets, || runtime::wait_for_memory(|| is_over().then_some(())));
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
    found.inspect(|_| engine().control.wakeup.wake())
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
