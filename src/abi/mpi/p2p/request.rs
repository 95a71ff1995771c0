//! The calls that start, cancel and free requests.

use std::mem::ManuallyDrop;

use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::request::{
    RequestKind, RequestRef, UserCall, find, null, operation, remove,
};

pub fn start(handle: &mut MPI_Request) -> Result<()> {
    operation(*handle, "persistent")?.start()
}

pub fn startall(handles: &mut [MPI_Request]) -> Result<()> {
    handles.iter_mut().try_for_each(start)
}

pub fn cancel(handle: &mut MPI_Request) -> Result<()> {
    match find(*handle)? {
        RequestRef::Null => return Err(null()),
        RequestRef::Complete => {}
        RequestRef::Plain(request) => request.cancel(),
        RequestRef::Other(operation) => operation.cancel()?,
    }
    Ok(())
}

pub fn request_free(handle: &mut MPI_Request) -> Result<()> {
    let found = find(*handle)?;
    let mut freed = std::mem::replace(handle, MPI_REQUEST_NULL);
    match found {
        RequestRef::Null => return Err(null()),
        RequestRef::Complete => {}
        RequestRef::Plain(request) => {
            // A program that frees all its sends may make no other call that moves them on.
            if ManuallyDrop::into_inner(request).take().is_none() {
                runtime::progress();
            }
        }
        RequestRef::Other(operation) => match operation.kind() {
            RequestKind::Generalized(_) => request::record(freed, UserCall::Freed)?,
            // SAFETY: `operation` is not used again.
            _ => drop(unsafe { remove(&mut freed) }?),
        },
    }
    Ok(())
}
