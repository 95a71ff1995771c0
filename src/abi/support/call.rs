//! The prologue and epilogue of every entry point.
//!
//! One pointer says whether MPI is running unobserved, and where the rank records its current call. So a call of
//! `table/fast.txt` costs a few loads, two plain stores and a jump to its body. While an observer is on, the pointer
//! stays null, and the entry point jumps to [`run_fast`] instead. Neither way returns to it, so it saves no register.
//! All other calls go through [`run`].

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use super::prelude::*;
use super::raise::{RaiseOn, raise};
use super::{forked, observe};
use crate::base::calls;
use crate::base::lock::threaded;
use crate::runtime::Engine;

/// The word for the current call in the rank's status line, or null while MPI is not running or is observed.
static CURRENT_CALL: AtomicPtr<AtomicU32> = AtomicPtr::new(ptr::null_mut());
/// The same word while MPI is running and observed.
static OBSERVED_CALL: AtomicPtr<AtomicU32> = AtomicPtr::new(ptr::null_mut());
static HAS_RUN: AtomicBool = AtomicBool::new(false);
/// Whether this is a child that was forked while MPI was running.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Which function the program has called. It is passed in one register.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Called {
    /// Its number in [`calls`].
    pub number: u32,
    /// Whether it is a large-count twin.
    pub is_large: bool,
    /// Whether it works while MPI is not running.
    pub anytime: bool,
}

/// Converts the arguments of a function, or with `true` of its twin, calls its body and stores the results.
type Body = unsafe fn(*const i64, bool) -> Result<()>;

/// Admits all calls from now on.
pub fn open(engine: &'static Engine) {
    let job = engine.job();
    let word: &'static AtomicU32 = &job.memory.status(job.rank).call;
    if !HAS_RUN.swap(true, Relaxed) {
        // SAFETY: the handler only stores to atomics.
        unsafe { libc::pthread_atfork(None, None, Some(after_fork)) };
    }
    let pointer = if observe::start(engine) { &OBSERVED_CALL } else { &CURRENT_CALL };
    pointer.store(ptr::from_ref(word).cast_mut(), Release);
}

/// Sends all calls of a forked child down the slow path, since its status line is its parent's.
extern "C" fn after_fork() {
    for pointer in [&CURRENT_CALL, &OBSERVED_CALL] {
        if !pointer.swap(ptr::null_mut(), Relaxed).is_null() {
            IS_FORKED.store(true, Relaxed);
        }
    }
}

/// From now on admits only the calls that work at any time.
pub fn close() {
    for pointer in [&CURRENT_CALL, &OBSERVED_CALL] {
        end(pointer);
        pointer.store(ptr::null_mut(), Release);
    }
}

#[inline(always)]
fn word(pointer: &AtomicPtr<AtomicU32>) -> Option<&'static AtomicU32> {
    // SAFETY: `open` is the only source of a pointer, and it stores a static reference.
    unsafe { pointer.load(Acquire).as_ref() }
}

#[inline(always)]
fn end(pointer: &AtomicPtr<AtomicU32>) {
    word(pointer).inspect(|word| word.store(0, Relaxed));
}

/// Begins a call, if MPI is running unobserved and without threads. Otherwise it must go to [`run_fast`].
#[inline(always)]
pub fn enter(number: u32) -> bool {
    word(&CURRENT_CALL).filter(|_| !threaded()).inspect(|word| word.store(number, Relaxed)).is_some()
}

/// Ends a call, and gives what it returns to the program.
#[inline(always)]
pub fn leave(number: u32, on: RaiseOn, result: Result<()>) -> i32 {
    let code = match result {
        Ok(()) => MPI_SUCCESS,
        Err(error) => raise(number, on, error),
    };
    end(&CURRENT_CALL);
    code
}

/// Runs a call from its beginning to its end.
///
/// # Safety
/// `words` are the arguments that the program passed to the function, and lie in the entry point's stack frame.
/// `body` is that function's.
#[inline(never)]
pub unsafe fn run(function: Called, on: RaiseOn, words: &[i64], body: Body) -> i32 {
    // SAFETY: the caller's promise.
    unsafe {
        admit(function, on, words, move || {
            leave(function.number, on, body(words.as_ptr(), function.is_large))
        })
    }
}

/// Runs a call that could not [`enter`], and whose body ends with [`leave`].
///
/// # Safety
/// As for [`run`].
#[inline(never)]
pub unsafe fn run_fast(
    function: Called,
    on: RaiseOn,
    words: &[i64],
    body: unsafe fn(*const i64) -> i32,
) -> i32 {
    // SAFETY: the caller's promise.
    unsafe { admit(function, on, words, move || body(words.as_ptr())) }
}

/// # Safety
/// As for [`run`].
#[inline(always)]
unsafe fn admit(function: Called, on: RaiseOn, words: &[i64], body: impl Fn() -> i32) -> i32 {
    match word(&CURRENT_CALL) {
        Some(word) => {
            calls::note(word, function.number);
            body()
        }
        // SAFETY: the caller's promise.
        None => unsafe { observe_or_refuse(function, on, words, &{ body }) },
    }
}

/// Runs a call while MPI is observed, or is not running.
///
/// # Safety
/// As for [`run`].
#[cold]
#[inline(never)]
unsafe fn observe_or_refuse(function: Called, on: RaiseOn, words: &[i64], body: &dyn Fn() -> i32) -> i32 {
    let number = function.number;
    let Some(word) = word(&OBSERVED_CALL) else {
        return match IS_FORKED.load(Relaxed) {
            false if !function.anytime => raise(number, on, not_running()),
            // SAFETY: the caller's promise.
            true if unsafe { forked::skips(number, on, words) } => MPI_SUCCESS,
            _ => body(),
        };
    };
    calls::note(word, number);
    // SAFETY: the caller's promise.
    let code = unsafe { observe::call(number, words, body) };
    end(&OBSERVED_CALL);
    code
}

fn not_running() -> Error {
    if HAS_RUN.load(Relaxed) {
        error!(Other, "it was called after MPI_Finalize, or after the last MPI_Session_finalize")
    } else {
        error!(Other, "it was called before MPI_Init or MPI_Session_init")
    }
}
