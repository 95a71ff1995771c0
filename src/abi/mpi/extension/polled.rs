//! Work of the program's own that MPI polls: generalized requests, and tasks that have no request.
//!
//! The `unsafe` functions here need callbacks that can be called with the state until the work is over.

use std::future::poll_fn;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::Poll;

use crate::abi::mpi::prelude::*;
use crate::abi::mpi::process::users;
use crate::abi::support::handles::request::RequestClass;

/// A class's handle is its index.
static CLASSES: Mutex<Vec<RequestClass>> = Mutex::new(Vec::new());
/// The tasks that have not said that they are done.
static UNFINISHED: AtomicUsize = AtomicUsize::new(0);

/// Before MPI's last user leaves, runs all tasks to their end. Having no request, they may rely on that.
pub fn finish() {
    if UNFINISHED.load(Acquire) > 0 && users::has_one_user() {
        runtime::wait(|| UNFINISHED.load(Acquire) == 0);
    }
}

pub fn mpix_grequest_class_create(class: RequestClass) -> Result<usize> {
    let mut classes = lock(&CLASSES);
    classes.push(class);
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

pub unsafe fn mpix_async_start(poll: Option<MPIX_Async_poll_function>, state: *mut c_void) -> Result<()> {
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
