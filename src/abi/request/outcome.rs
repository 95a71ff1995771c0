//! What came of a request, and whose handler hears of a failure.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use crate::abi::c::{MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_PROC_NULL, MPI_SUCCESS, MPI_Status};
use crate::abi::comm;
use crate::base::{Error, ErrorHandler, HandlerSlot, Result};
use crate::comm::Comm;
use crate::runtime::{Context, Status};

/// The fields of a status, and an error.
#[derive(Clone)]
pub struct Outcome {
    source: i32,
    tag: i32,
    bytes: usize,
    cancelled: bool,
    /// Only the status of an inactive request includes `MPI_ERROR`.
    inactive: bool,
    result: Result<()>,
}

impl Outcome {
    /// That of a null or inactive request.
    pub(super) const INACTIVE: Self = Self::empty(MPI_ANY_SOURCE, true);
    /// That of an operation that receives no message.
    pub const DONE: Self = Self::empty(MPI_ANY_SOURCE, false);
    /// That of a receive from `MPI_PROC_NULL`.
    pub const FROM_NOBODY: Self = Self::empty(MPI_PROC_NULL, false);

    const fn empty(source: i32, inactive: bool) -> Self {
        Self { source, tag: MPI_ANY_TAG, bytes: 0, cancelled: false, inactive, result: Ok(()) }
    }

    /// That of a message. A failure goes to the communicator that it was sent on.
    #[inline(always)]
    pub fn of(status: Status) -> Self {
        let Status { context, source, tag, bytes, cancelled, .. } = status;
        let result = status.check().map_err(|error| blame(error, context));
        Self { source: source.0.cast_signed(), tag, bytes, cancelled, inactive: false, result }
    }

    /// That of a read or write of a file. One that fails counts no bytes.
    pub fn of_bytes(moved: Result<usize>) -> Self {
        Self { bytes: *moved.as_ref().unwrap_or(&0), ..Self::DONE }.and(moved.map(drop))
    }

    /// That which the program wrote into a status.
    pub(super) fn given(status: &MPI_Status) -> Self {
        let (source, tag) = (status.MPI_SOURCE, status.MPI_TAG);
        Self { source, tag, bytes: status.bytes(), cancelled: status.cancelled(), ..Self::DONE }
    }

    /// Adds a failure, unless there is one already.
    pub(super) fn and(mut self, result: Result<()>) -> Self {
        self.result = self.result.and(result);
        self
    }

    pub(super) fn blamed_on(mut self, context: Context) -> Self {
        self.result = self.result.map_err(|error| blame(error, context));
        self
    }

    /// Fills in the program's status, and gives the error.
    #[inline(always)]
    pub fn deliver(self, status: Option<&mut MPI_Status>) -> Result<()> {
        if let Some(status) = status {
            status.set(self.source, self.tag, self.bytes, self.cancelled);
            if self.inactive {
                status.MPI_ERROR = MPI_SUCCESS;
            }
        }
        self.result
    }
}

/// The handlers of the communicators that were freed last. Requests hold no reference to theirs, which
/// would cost every message two atomic operations, and yet may outlive it.
static FREED: Mutex<VecDeque<(Context, HandlerSlot)>> = Mutex::new(VecDeque::new());
const REMEMBERED: usize = 256;

/// Keeps the handler of a communicator that is being freed, for requests that fail afterwards.
pub fn remember_handler(comm: &Comm) {
    if !matches!(comm.errhandler().get(), ErrorHandler::Fatal) {
        let mut freed = FREED.lock().unwrap_or_else(PoisonError::into_inner);
        freed.truncate(REMEMBERED - 1);
        freed.push_front((comm.context(), comm.errhandler().clone()));
    }
}

/// Directs an error to the communicator with a context, unless it has been directed already.
#[cold]
#[inline(never)]
pub(super) fn blame(error: Error, context: Context) -> Error {
    if error.handler().is_some() {
        return error;
    }
    if let Some(comm) = comm::by_context(context) {
        return error.raised_on(comm.errhandler());
    }
    match FREED.lock().unwrap_or_else(PoisonError::into_inner).iter().find(|(freed, _)| *freed == context) {
        Some((_, handler)) => error.raised_on(handler),
        None => error,
    }
}
