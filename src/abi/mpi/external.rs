//! Generalized requests: work that the program does itself.

use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::request::{RequestClass, UserCall};

/// # Safety
/// The functions can be called with `extra_state` until `free_fn` has been.
pub unsafe fn grequest_start(
    query_fn: Option<MPI_Grequest_query_function>,
    free_fn: Option<MPI_Grequest_free_function>,
    cancel_fn: Option<MPI_Grequest_cancel_function>,
    extra_state: *mut c_void,
) -> Result<Operation> {
    // SAFETY: the caller's promise.
    Ok(Operation::generalized(unsafe {
        RequestClass::new(query_fn, free_fn, cancel_fn, None)?.start(extra_state)
    }))
}

pub fn grequest_complete(handle: MPI_Request) -> Result<()> {
    request::record(handle, UserCall::Completed)?;
    engine().wakeup(engine().me()).wake();
    Ok(())
}
