//! Work of the program's own that MPI polls: generalized requests, and tasks that have no request.
//!
//! The `unsafe` functions here need callbacks that can be called with the state until the work is over.

use std::future::poll_fn;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::Poll;

use super::NullStream;
use crate::abi::mpi::prelude::*;
use crate::abi::mpi::process::runtime;
use crate::abi::support::arg::UserPointer;
use crate::abi::support::handles::request::RequestClass;
use crate::runtime::Task;

/// A class's handle is its index.
static CLASSES: Mutex<Vec<RequestClass>> = Mutex::new(Vec::new());
/// The tasks that have not said that they are done.
static UNFINISHED: AtomicUsize = AtomicUsize::new(0);

/// Before MPI's last user leaves, runs all tasks to their end. Having no request, they may rely on that.
pub fn finish() {
    if UNFINISHED.load(Acquire) > 0 && runtime::has_one_user() {
        crate::runtime::wait(|| UNFINISHED.load(Acquire) == 0);
    }
}

/// A waiting function could only save polling, so it is never called.
pub unsafe fn mpix_grequest_start(
    query: Option<MPI_Grequest_query_function>,
    free: Option<MPI_Grequest_free_function>,
    cancel: Option<MPI_Grequest_cancel_function>,
    poll: Option<MPIX_Grequest_poll_function>,
    _wait: Option<MPIX_Grequest_wait_function>,
    state: *mut c_void,
) -> Result<Operation> {
    // SAFETY: the caller's promise.
    Ok(Operation::generalized(unsafe { RequestClass::new(query, free, cancel, poll)?.start(state) }))
}

pub fn mpix_grequest_class_create(
    query: Option<MPI_Grequest_query_function>,
    free: Option<MPI_Grequest_free_function>,
    cancel: Option<MPI_Grequest_cancel_function>,
    poll: Option<MPIX_Grequest_poll_function>,
    _wait: Option<MPIX_Grequest_wait_function>,
) -> Result<usize> {
    let mut classes = lock(&CLASSES);
    classes.push(RequestClass::new(query, free, cancel, poll)?);
    Ok(classes.len() - 1)
}

pub unsafe fn mpix_grequest_class_allocate(
    handle: MPIX_Grequest_class,
    state: *mut c_void,
) -> Result<Operation> {
    let class = lock(&CLASSES).get(handle as usize).copied();
    let class = class.ok_or_else(|| error!(Arg, "greq_class is {handle}, which is no class of requests"))?;
    // SAFETY: the caller's promise.
    Ok(Operation::generalized(unsafe { class.start(state) }))
}

/// A task's handle is its state.
pub fn mpix_async_get_state(task: MPIX_Async_thing) -> *mut c_void {
    task
}

pub unsafe fn mpix_async_start(
    poll: Option<MPIX_Async_poll_function>,
    state: *mut c_void,
    _stream: NullStream,
) -> Result<()> {
    let (poll, state) = (poll.ok_or_else(|| arg::null("poll_fn"))?, UserPointer(state));
    // The program expects to be polled only after this call.
    let mut is_started = false;
    UNFINISHED.fetch_add(1, Relaxed);
    Task::spawn(poll_fn(move |context| {
        // Nothing announces that the task can go on, so the rank must not sleep.
        context.waker().wake_by_ref();
        let UserPointer(state) = { state };
        // SAFETY: the caller's promise.
        let is_done = std::mem::replace(&mut is_started, true) && unsafe { poll(state) } == MPIX_ASYNC_DONE;
        if !is_done {
            return Poll::Pending;
        }
        UNFINISHED.fetch_sub(1, Release);
        Poll::Ready(())
    }));
    Ok(())
}

pub unsafe fn mpix_async_spawn(
    _parent: MPIX_Async_thing,
    poll: Option<MPIX_Async_poll_function>,
    state: *mut c_void,
    stream: NullStream,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { mpix_async_start(poll, state, stream) }
}
