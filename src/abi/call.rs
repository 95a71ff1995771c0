//! What every entry point does first and last.
//!
//! One pointer says whether MPI is running unobserved, and where the rank notes its call. So a call costs a few
//! loads, two plain stores and a jump to its body. While an observer is on, the pointer stays null, and the
//! entry point jumps to [`divert`] instead. Neither way returns to it, so it saves no register.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use super::c::MPI_SUCCESS;
use super::forked::skips;
use super::observe::{self, Frame};
use super::raise::{On, raise};
use crate::base::error::error;
use crate::base::lock::threaded;
use crate::base::{Error, Result, calls};
use crate::runtime::Engine;

/// The word in the rank's status line, or null while MPI is not running or is observed.
static NOTE: AtomicPtr<AtomicU32> = AtomicPtr::new(ptr::null_mut());
/// The same word while MPI is running and observed.
static OBSERVED: AtomicPtr<AtomicU32> = AtomicPtr::new(ptr::null_mut());
static HAS_RUN: AtomicBool = AtomicBool::new(false);
/// Whether this is a child that was forked while MPI was running.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Admits all calls from now on.
pub fn open(engine: &'static Engine) {
    let job = engine.job();
    let word: &'static AtomicU32 = &job.memory.status(job.rank).call;
    if !HAS_RUN.swap(true, Relaxed) {
        // SAFETY: the handler only stores to atomics.
        unsafe { libc::pthread_atfork(None, None, Some(forked)) };
    }
    let gate = if observe::start(engine) { &OBSERVED } else { &NOTE };
    gate.store(ptr::from_ref(word).cast_mut(), Release);
}

/// Diverts all calls of a forked child, whose status line is its parent's.
extern "C" fn forked() {
    for gate in [&NOTE, &OBSERVED] {
        if !gate.swap(ptr::null_mut(), Relaxed).is_null() {
            IS_FORKED.store(true, Relaxed);
        }
    }
}

/// From now on admits only the calls that work at any time.
pub fn close() {
    for gate in [&NOTE, &OBSERVED] {
        end(gate);
        gate.store(ptr::null_mut(), Release);
    }
}

#[inline(always)]
fn word(gate: &AtomicPtr<AtomicU32>) -> Option<&'static AtomicU32> {
    // SAFETY: `open` is the only source of a pointer, and it stores a static reference.
    unsafe { gate.load(Acquire).as_ref() }
}

#[inline(always)]
fn end(gate: &AtomicPtr<AtomicU32>) {
    word(gate).inspect(|word| word.store(0, Relaxed));
}

/// Begins a call, if MPI is running unobserved and without threads. Otherwise the entry point must divert.
#[inline(always)]
pub fn enter(number: u32) -> bool {
    word(&NOTE).filter(|_| !threaded()).inspect(|word| word.store(number, Relaxed)).is_some()
}

/// Runs the `body` of a call that did not enter. Unless it works at any time, it has a handler to be refused `on`.
///
/// # Safety
/// `arguments` are what the program passed to the call with this number.
#[inline(always)]
pub unsafe fn divert<F: Fn() -> i32>(number: u32, on: Option<On>, arguments: &[i64], body: &F) -> i32 {
    // Not a `dyn Fn`: each entry point would have a table for it, which every rank must relocate.
    unsafe fn run<F: Fn() -> i32>(body: *const ()) -> i32 {
        // SAFETY: the caller's promise that this is an `F`.
        unsafe { (*body.cast::<F>())() }
    }
    // SAFETY: the caller's promise, and `run` gets the type that it was made for.
    unsafe { divert_to(number, on, arguments, run::<F>, std::ptr::from_ref(body).cast()) }
}

/// # Safety
/// As for [`divert`], and `run` may be called with `body`.
#[inline(never)]
unsafe fn divert_to(
    number: u32,
    on: Option<On>,
    arguments: &[i64],
    run: unsafe fn(*const ()) -> i32,
    body: *const (),
) -> i32 {
    // SAFETY: the caller's promise.
    let body = || unsafe { run(body) };
    if let Some(word) = word(&NOTE) {
        calls::note(word, number);
        return body();
    }
    let Some(word) = word(&OBSERVED) else {
        return match on {
            Some(on) if !IS_FORKED.load(Relaxed) => raise(number, on, not_running()),
            // SAFETY: the caller's promise.
            _ if IS_FORKED.load(Relaxed) && unsafe { skips(number, on, arguments) } => MPI_SUCCESS,
            _ => body(),
        };
    };
    calls::note(word, number);
    let code = if super::observe::heeds(number) {
        // SAFETY: the caller's promise.
        let frame = unsafe { Frame::begin(number, arguments, arguments.as_ptr().addr()) };
        let code = body();
        frame.end(code);
        code
    } else {
        body()
    };
    end(&OBSERVED);
    code
}

/// Ends a call, and gives what it returns to the program.
#[inline(always)]
pub fn leave(number: u32, on: On, result: Result<()>) -> i32 {
    let code = match result {
        Ok(()) => MPI_SUCCESS,
        Err(error) => raise(number, on, error),
    };
    end(&NOTE);
    code
}

#[cold]
fn not_running() -> Error {
    if HAS_RUN.load(Relaxed) {
        error!(Other, "it was called after MPI_Finalize, or after the last MPI_Session_finalize")
    } else {
        error!(Other, "it was called before MPI_Init or MPI_Session_init")
    }
}
