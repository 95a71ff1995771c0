//! Request handles, and the calls that start, cancel and free them.
//!
//! The handle of a plain send or receive is the engine's own number for it under the top bits `10`, so
//! it needs no table, allocation or reference count. All other requests are [`Operation`]s in a table.

pub mod complete;
pub mod escort;
pub mod generalized;
pub mod operation;
mod outcome;

use std::mem::ManuallyDrop;

pub use escort::{Escort, escort};
pub use operation::{Kind, Operation, Run};
pub use outcome::{Outcome, remember_handler};

use super::c::{MPI_REQUEST_NULL, MPI_Request};
use super::handle::{self, Table};
use super::output::Output;
use crate::base::error::error;
use crate::base::{Error, ErrorClass, Result};
use crate::p2p::Request;
use crate::runtime;

const PLAIN: u32 = 0x8000_0000;
const PLAIN_NUMBER: u32 = 0x3fff_ffff;

/// The handle of every send to `MPI_PROC_NULL` and receive from it, of buffered sends, and of others that
/// are complete from the start.
pub const COMPLETE: MPI_Request = 0x6c00_0001;

// SAFETY: no call on requests works before a thread level has been chosen.
static OPERATIONS: Table<Operation> = unsafe {
    Table::new(handle::Kind {
        null: MPI_REQUEST_NULL,
        null_name: "MPI_REQUEST_NULL",
        noun: "a request",
        class: ErrorClass::Request,
    })
};

/// Makes the handle of a plain send or receive.
#[inline(always)]
pub fn plain(request: Request) -> MPI_Request {
    (PLAIN | request.into_raw()).cast_signed()
}

impl Output<MPI_Request> for Operation {
    #[inline(always)]
    fn store(self, to: &mut MPI_Request, _name: &str) -> Result<()> {
        *to = OPERATIONS.insert(self)?;
        Ok(())
    }
}

/// What a handle stands for.
enum Found {
    Null,
    Complete,
    /// The handle still owns it.
    Plain(ManuallyDrop<Request>),
    Other(&'static Operation),
}

#[inline(always)]
fn find(handle: MPI_Request) -> Result<Found> {
    if handle.cast_unsigned() & !PLAIN_NUMBER == PLAIN {
        // SAFETY: the standard lets only one call at a time complete or free a request.
        let request = unsafe { Request::from_raw(handle.cast_unsigned() & PLAIN_NUMBER) };
        return request.map(|request| Found::Plain(ManuallyDrop::new(request))).ok_or_else(|| stale(handle));
    }
    match handle {
        MPI_REQUEST_NULL => Ok(Found::Null),
        COMPLETE => Ok(Found::Complete),
        _ => OPERATIONS.get(handle, "request").map(Found::Other),
    }
}

/// Takes a plain request that is complete. Anything else is left to [`find`].
#[inline(always)]
fn redeem(handle: &mut MPI_Request) -> Option<Outcome> {
    let raw = Some(handle.cast_unsigned() ^ PLAIN).filter(|&raw| raw <= PLAIN_NUMBER)?;
    // SAFETY: the standard lets only one call at a time complete or free a request.
    let status = unsafe { Request::take_raw(raw) }?;
    *handle = MPI_REQUEST_NULL;
    Some(Outcome::of(status))
}

#[cold]
fn stale(handle: MPI_Request) -> Error {
    error!(Request, "request is {handle:#x}, which has been completed or freed, or never was a request")
}

fn null() -> Error {
    error!(Request, "request is MPI_REQUEST_NULL")
}

/// The operation behind a handle. `sort` says what the call needs, in case it is a plain request.
pub fn operation(handle: MPI_Request, sort: &str) -> Result<&'static Operation> {
    match find(handle)? {
        Found::Null => Err(null()),
        Found::Other(operation) => Ok(operation),
        Found::Complete | Found::Plain(_) => Err(not_a(sort)),
    }
}

/// The error for a request of the wrong sort.
pub fn not_a(sort: &str) -> Error {
    error!(Request, "request is not {sort}")
}

/// Takes an operation out of the table, and makes its handle null.
///
/// # Safety
/// No reference to the operation is used afterwards.
#[inline(always)]
unsafe fn remove(handle: &mut MPI_Request) -> Result<Operation> {
    // SAFETY: the caller vouches for its references, and the standard forbids other threads to use it.
    unsafe { OPERATIONS.remove(std::mem::replace(handle, MPI_REQUEST_NULL), "request") }
}

pub fn start(handle: &mut MPI_Request) -> Result<()> {
    operation(*handle, "persistent")?.start()
}

pub fn startall(handles: &mut [MPI_Request]) -> Result<()> {
    handles.iter_mut().try_for_each(start)
}

pub fn cancel(handle: &mut MPI_Request) -> Result<()> {
    match find(*handle)? {
        Found::Null => return Err(null()),
        Found::Complete => {}
        Found::Plain(request) => request.cancel(),
        Found::Other(operation) => operation.cancel()?,
    }
    Ok(())
}

pub fn request_free(handle: &mut MPI_Request) -> Result<()> {
    let found = find(*handle)?;
    let mut freed = std::mem::replace(handle, MPI_REQUEST_NULL);
    match found {
        Found::Null => return Err(null()),
        Found::Complete => {}
        Found::Plain(request) => {
            // A program that frees all its sends may make no other call that moves them on.
            if ManuallyDrop::into_inner(request).take().is_none() {
                runtime::progress();
            }
        }
        Found::Other(operation) => match operation.kind() {
            Kind::Generalized(request) => request.clone().abandon(freed)?,
            // SAFETY: `operation` is not used again.
            _ => drop(unsafe { remove(&mut freed) }?),
        },
    }
    Ok(())
}
