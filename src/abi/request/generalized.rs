//! Generalized requests: work that the program does itself. Its functions run with no lock held.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicI32, AtomicU8};

use super::{Kind, Operation, Outcome, not_a, operation, remove};
use crate::abi::c::*;
use crate::abi::{arg, errcode};
use crate::base::Result;
use crate::base::error::{ensure, error};
use crate::runtime::{ExternalWork, engine};

const COMPLETED: u8 = 1;
const ABANDONED: u8 = 2;

/// The functions of a request.
#[derive(Clone, Copy)]
pub struct Class {
    query: MPI_Grequest_query_function,
    free: MPI_Grequest_free_function,
    cancel: MPI_Grequest_cancel_function,
    /// MPICH's extension: the calls that wait for the request or test it give the program turns at its work.
    poll: Option<MPIX_Grequest_poll_function>,
}

pub struct Generalized {
    class: Class,
    extra_state: *mut c_void,
    /// Whoever sets the second of [`COMPLETED`] and [`ABANDONED`] frees the request.
    flags: AtomicU8,
    /// What the polling function returned.
    failure: AtomicI32,
    /// The program may complete it at any time, so no wait is a deadlock meanwhile.
    _live: ExternalWork,
}

// SAFETY: `extra_state` is only handed back to the program, on a thread on which it called MPI.
unsafe impl Send for Generalized {}
// SAFETY: as above.
unsafe impl Sync for Generalized {}

fn check(code: i32, function: &str) -> Result<()> {
    match code {
        MPI_SUCCESS => Ok(()),
        _ => Err(error!(Other, "{function} failed: {}", errcode::describe(code)).with_code(code)),
    }
}

impl Generalized {
    pub(super) fn is_complete(&self) -> bool {
        self.flags.load(Acquire) & COMPLETED != 0
    }

    /// Gives the program its turn, if it has asked for any. A failure completes the request.
    pub(super) fn poll(&self) {
        let Some(poll) = self.class.poll.filter(|_| !self.is_complete()) else { return };
        // SAFETY: the program gave this function for this state.
        let code = unsafe { poll(self.extra_state, &mut MPI_Status::default()) };
        if code != MPI_SUCCESS {
            self.failure.store(code, Relaxed);
            self.flags.fetch_or(COMPLETED, AcqRel);
        }
        // Nothing announces that the work can go on, so the rank must not sleep.
        engine().wakeup(engine().me()).wake();
    }

    pub(super) fn query(&self) -> Outcome {
        let mut status = MPI_Status::default();
        status.set(MPI_ANY_SOURCE, MPI_ANY_TAG, 0, false);
        // SAFETY: the program gave this function for this state.
        let code = unsafe { (self.class.query)(self.extra_state, &mut status) };
        Outcome::given(&status).and(check(self.failure.load(Relaxed), "poll_fn")).and(check(code, "query_fn"))
    }

    pub(super) fn cancel(&self) -> Result<()> {
        // SAFETY: the program gave this function for this state.
        check(unsafe { (self.class.cancel)(self.extra_state, self.is_complete().into()) }, "cancel_fn")
    }

    /// Lets the program release its state. The request has left the table, so this happens once.
    pub(super) fn free(&self) -> Result<()> {
        // SAFETY: the program gave this function for this state.
        check(unsafe { (self.class.free)(self.extra_state) }, "free_fn")
    }

    /// `MPI_Request_free`. The handle stays valid until the program has completed the request.
    pub(super) fn abandon(self: Arc<Self>, handle: MPI_Request) -> Result<()> {
        self.reach(ABANDONED, "freed", handle)
    }

    fn reach(self: Arc<Self>, flag: u8, word: &str, mut handle: MPI_Request) -> Result<()> {
        let before = self.flags.fetch_or(flag, AcqRel);
        ensure!(before & flag == 0, Request, "request has been {word} already");
        if before == 0 {
            return Ok(());
        }
        // SAFETY: the callers keep only `self`, which is their own reference.
        unsafe { remove(&mut handle) }?;
        self.free()
    }
}

impl Class {
    pub fn new(
        query: Option<MPI_Grequest_query_function>,
        free: Option<MPI_Grequest_free_function>,
        cancel: Option<MPI_Grequest_cancel_function>,
        poll: Option<MPIX_Grequest_poll_function>,
    ) -> Result<Self> {
        Ok(Self {
            query: query.ok_or_else(|| arg::null("query_fn"))?,
            free: free.ok_or_else(|| arg::null("free_fn"))?,
            cancel: cancel.ok_or_else(|| arg::null("cancel_fn"))?,
            poll,
        })
    }

    /// # Safety
    /// As for [`grequest_start`].
    pub unsafe fn start(self, extra_state: *mut c_void) -> Operation {
        let (_live, flags, failure) = (ExternalWork::begin(), 0.into(), MPI_SUCCESS.into());
        Operation::generalized(Arc::new(Generalized { class: self, _live, extra_state, flags, failure }))
    }
}

/// # Safety
/// The functions can be called with `extra_state` until `free_fn` has been.
pub unsafe fn grequest_start(
    query_fn: Option<MPI_Grequest_query_function>,
    free_fn: Option<MPI_Grequest_free_function>,
    cancel_fn: Option<MPI_Grequest_cancel_function>,
    extra_state: *mut c_void,
) -> Result<Operation> {
    // SAFETY: the caller's promise.
    Ok(unsafe { Class::new(query_fn, free_fn, cancel_fn, None)?.start(extra_state) })
}

pub fn grequest_complete(handle: MPI_Request) -> Result<()> {
    const SORT: &str = "a generalized request";
    let Kind::Generalized(request) = operation(handle, SORT)?.kind() else { return Err(not_a(SORT)) };
    Arc::clone(request).reach(COMPLETED, "completed", handle)?;
    engine().wakeup(engine().me()).wake();
    Ok(())
}
