//! The calls that ranks note, by number, in their status lines.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::lock::threaded;

thread_local! {
    /// A thread's last call. The status line has that of whichever thread came last.
    static OWN: Cell<u32> = const { Cell::new(0) };
}

/// MPI's and OpenSHMEM's, one a line. A table of so many would have to be relocated in every rank.
static NAMES: &str = include_str!(concat!(env!("OUT_DIR"), "/call_names.txt"));
static SHMEM_NAMES: &str = include_str!(concat!(env!("OUT_DIR"), "/shmem_names.txt"));
/// The number of the first of OpenSHMEM's.
const FIRST_SHMEM: u32 = 1 << 16;

/// The name of a call. Zero stands for no call.
pub fn name(number: u32) -> Option<&'static str> {
    match number.checked_sub(FIRST_SHMEM) {
        Some(line) => SHMEM_NAMES.lines().nth(line as usize),
        None => NAMES.lines().nth(number.checked_sub(1)? as usize),
    }
}

/// The number of a call, for constants.
///
/// # Panics
/// There is no such call.
pub const fn number(name: &str) -> u32 {
    // Sorted by name. The compiler interprets this function, and would spend seconds on linear searches.
    let mut calls: &[(&str, u32)] = include!(concat!(env!("OUT_DIR"), "/call_numbers.rs"));
    while let (before, [(middle, number), after @ ..]) = calls.split_at(calls.len() / 2) {
        let (mut ours, mut theirs) = (name.as_bytes(), middle.as_bytes());
        calls = loop {
            match (ours, theirs) {
                ([], []) => return *number,
                ([a, ours_on @ ..], [b, theirs_on @ ..]) if *a == *b => (ours, theirs) = (ours_on, theirs_on),
                ([a, ..], [b, ..]) if *a > *b => break after,
                (_, []) => break after,
                _ => break before,
            }
        };
    }
    panic!("no call has this name")
}

/// Notes that the calling thread begins a call. Storing zero in `status` ends it.
#[inline(always)]
pub fn note(status: &AtomicU32, number: u32) {
    status.store(number, Relaxed);
    if threaded() {
        note_own(number);
    }
}

#[inline(never)]
fn note_own(number: u32) {
    OWN.set(number);
}

/// The call that the calling thread is in.
#[inline(always)]
pub fn current(status: &AtomicU32) -> u32 {
    if threaded() { OWN.get() } else { status.load(Relaxed) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_has_the_number_that_gives_it() {
        for call in NAMES.lines().chain(SHMEM_NAMES.lines()) {
            assert_eq!(name(number(call)), Some(call));
        }
    }
}
