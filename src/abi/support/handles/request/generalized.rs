//! The program's callbacks for a generalized request. They run with no lock held.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicI32, AtomicU8};

use super::status::RequestStatus;
use crate::abi::support::errcode;
use crate::abi::support::prelude::*;
use crate::runtime::ExternalWork;

/// The two calls of the program's that a request waits for before it is freed. Each is a bit.
#[derive(Clone, Copy, PartialEq)]
pub enum UserCall {
    Completed = 1,
    Freed = 2,
}

const COMPLETED: u8 = UserCall::Completed as u8;

/// The functions of a request.
#[derive(Clone, Copy)]
pub struct RequestClass {
    query: MPI_Grequest_query_function,
    free: MPI_Grequest_free_function,
    cancel: MPI_Grequest_cancel_function,
    /// MPICH's extension: the calls that wait for the request or test it poll the program's work.
    poll: Option<MPIX_Grequest_poll_function>,
}

pub struct Generalized {
    class: RequestClass,
    extra_state: *mut c_void,
    /// The [`UserCall`]s that have been made.
    flags: AtomicU8,
    /// What the polling function returned.
    failure: AtomicI32,
    /// The program may complete it at any time, so no wait is a deadlock meanwhile.
    _work: ExternalWork,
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

    /// Polls the program's work, if it has asked for that. A failure completes the request.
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

    pub(super) fn query(&self) -> RequestStatus {
        let mut status = MPI_Status::default();
        status.set(MPI_ANY_SOURCE, MPI_ANY_TAG, 0, false);
        // SAFETY: the program gave this function for this state.
        let code = unsafe { (self.class.query)(self.extra_state, &mut status) };
        RequestStatus::given(&status)
            .and(check(self.failure.load(Relaxed), "poll_fn"))
            .and(check(code, "query_fn"))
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

    /// Records a call, and says whether the other one has been made too.
    pub(super) fn record(&self, call: UserCall) -> Result<bool> {
        let before = self.flags.fetch_or(call as u8, AcqRel);
        let word = if call == UserCall::Freed { "freed" } else { "completed" };
        ensure!(before & call as u8 == 0, Request, "request has been {word} already");
        Ok(before != 0)
    }
}

impl RequestClass {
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
    /// The functions can be called with `extra_state` until `free_fn` has been.
    pub unsafe fn start(self, extra_state: *mut c_void) -> Generalized {
        let (_work, flags, failure) = (ExternalWork::begin(), 0.into(), MPI_SUCCESS.into());
        Generalized { class: self, _work, extra_state, flags, failure }
    }
}
