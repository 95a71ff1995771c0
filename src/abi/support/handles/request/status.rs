//! What came of a request.

use crate::abi::support::handles::comm::raise_on_context;
use crate::abi::support::prelude::*;
use crate::p2p::Status;
use crate::runtime::Context;

/// The fields of a status, and an error.
#[derive(Clone)]
pub struct RequestStatus {
    source: i32,
    tag: i32,
    bytes: usize,
    cancelled: bool,
    /// Only the status of an inactive request includes `MPI_ERROR`.
    inactive: bool,
    result: Result<()>,
}

impl RequestStatus {
    /// That of a null or inactive request.
    pub const INACTIVE: Self = Self::empty(MPI_ANY_SOURCE, true);
    /// That of an operation that receives no message.
    pub const DONE: Self = Self::empty(MPI_ANY_SOURCE, false);
    /// That of a receive from `MPI_PROC_NULL`.
    pub const PROC_NULL: Self = Self::empty(MPI_PROC_NULL, false);

    const fn empty(source: i32, inactive: bool) -> Self {
        Self { source, tag: MPI_ANY_TAG, bytes: 0, cancelled: false, inactive, result: Ok(()) }
    }

    /// That of a message. A failure goes to the communicator that it was sent on.
    #[inline(always)]
    pub fn of(status: Status) -> Self {
        let Status { context, source, tag, bytes, cancelled, .. } = status;
        let result = status.check().map_err(|error| raise_on_context(error, context));
        Self { source: source.0.cast_signed(), tag, bytes, cancelled, inactive: false, result }
    }

    /// That of a read or write of a file. One that fails counts no bytes.
    pub fn of_bytes(moved: Result<usize>) -> Self {
        Self { bytes: *moved.as_ref().unwrap_or(&0), ..Self::DONE }.and(moved.map(drop))
    }

    /// That which the program wrote into a status.
    pub fn given(status: &MPI_Status) -> Self {
        let (source, tag) = (status.MPI_SOURCE, status.MPI_TAG);
        Self { source, tag, bytes: status.bytes(), cancelled: status.cancelled(), ..Self::DONE }
    }

    /// Adds a failure, unless there is one already.
    pub fn and(mut self, result: Result<()>) -> Self {
        self.result = self.result.and(result);
        self
    }

    pub fn raised_on(mut self, context: Context) -> Self {
        self.result = self.result.map_err(|error| raise_on_context(error, context));
        self
    }

    /// Fills in the program's status, and gives the error.
    #[inline(always)]
    pub fn write_to(self, status: Option<&mut MPI_Status>) -> Result<()> {
        if let Some(status) = status {
            status.set(self.source, self.tag, self.bytes, self.cancelled);
            if self.inactive {
                status.MPI_ERROR = MPI_SUCCESS;
            }
        }
        self.result
    }
}
