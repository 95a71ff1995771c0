//! Request handles.
//!
//! The handle of a plain send or receive is the engine's own number for it under the top bits `10`, so
//! it needs no table, allocation or reference count. All other requests are [`Operation`]s in a table.

use std::mem::ManuallyDrop;

use super::generalized::UserCall;
use super::operation::{Operation, RequestKind, RequestPhase, not_a};
use super::status::RequestStatus;
use crate::abi::support::handles::table::HandleTable;
use crate::abi::support::prelude::*;
use crate::p2p::Request;

const PLAIN: u32 = 0x8000_0000;
const PLAIN_NUMBER: u32 = 0x3fff_ffff;

/// The handle of every send to `MPI_PROC_NULL` and receive from it, of buffered sends, and of others that
/// are complete from the start.
pub const COMPLETE: MPI_Request = 0x6c00_0001;

// SAFETY: no call on requests works before a thread level has been chosen.
static OPERATIONS: HandleTable<Operation> =
    unsafe { HandleTable::new(MPI_REQUEST_NULL, "MPI_REQUEST_NULL", "a request", ErrorClass::Request) };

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
pub enum RequestRef {
    Null,
    Complete,
    /// The handle still owns it.
    Plain(ManuallyDrop<Request>),
    Other(&'static Operation),
}

#[inline(always)]
pub fn find(handle: MPI_Request) -> Result<RequestRef> {
    if handle.cast_unsigned() & !PLAIN_NUMBER == PLAIN {
        // SAFETY: the standard lets only one call at a time complete or free a request.
        let request = unsafe { Request::from_raw(handle.cast_unsigned() & PLAIN_NUMBER) };
        return request
            .map(|request| RequestRef::Plain(ManuallyDrop::new(request)))
            .ok_or_else(|| stale(handle));
    }
    match handle {
        MPI_REQUEST_NULL => Ok(RequestRef::Null),
        COMPLETE => Ok(RequestRef::Complete),
        _ => OPERATIONS.get(handle, "request").map(RequestRef::Other),
    }
}

/// Takes a plain request that is complete. Anything else is left to [`find`].
#[inline(always)]
pub fn take_if_plain(handle: &mut MPI_Request) -> Option<RequestStatus> {
    let raw = Some(handle.cast_unsigned() ^ PLAIN).filter(|&raw| raw <= PLAIN_NUMBER)?;
    // SAFETY: the standard lets only one call at a time complete or free a request.
    let status = unsafe { Request::take_raw(raw) }?;
    *handle = MPI_REQUEST_NULL;
    Some(RequestStatus::of(status))
}

#[cold]
fn stale(handle: MPI_Request) -> Error {
    error!(Request, "request is {handle:#x}, which has been completed or freed, or never was a request")
}

pub fn null() -> Error {
    error!(Request, "request is MPI_REQUEST_NULL")
}

/// The operation behind a handle. `wanted` says what the call needs, in case it is a plain request.
pub fn operation(handle: MPI_Request, wanted: &str) -> Result<&'static Operation> {
    match find(handle)? {
        RequestRef::Null => Err(null()),
        RequestRef::Other(operation) => Ok(operation),
        RequestRef::Complete | RequestRef::Plain(_) => Err(not_a(wanted)),
    }
}

/// Takes an operation out of the table, and makes its handle null.
///
/// # Safety
/// No reference to the operation is used afterwards.
#[inline(always)]
pub unsafe fn remove(handle: &mut MPI_Request) -> Result<Operation> {
    // SAFETY: the caller vouches for its references, and the standard forbids other threads to use it.
    unsafe { OPERATIONS.remove(std::mem::replace(handle, MPI_REQUEST_NULL), "request") }
}

/// Records that a generalized request has been completed or freed. Its handle stays valid until it has been both.
pub fn record(mut handle: MPI_Request, call: UserCall) -> Result<()> {
    const WANTED: &str = "a generalized request";
    let RequestKind::Generalized(request) = operation(handle, WANTED)?.kind() else {
        return Err(not_a(WANTED));
    };
    // Once this thread has recorded its call, another may free the operation.
    let request = Arc::clone(request);
    if !request.record(call)? {
        return Ok(());
    }
    // SAFETY: only the clone is used from here on.
    unsafe { remove(&mut handle) }?;
    request.free()
}

#[inline]
pub fn state(handle: MPI_Request) -> Result<RequestPhase> {
    Ok(match find(handle)? {
        RequestRef::Null => RequestPhase::Inactive,
        RequestRef::Plain(request) if request.peek().is_none() => RequestPhase::Pending,
        RequestRef::Plain(_) | RequestRef::Complete => RequestPhase::Complete,
        RequestRef::Other(operation) => operation.state(),
    })
}

pub fn is_pending(handle: MPI_Request) -> bool {
    matches!(state(handle), Ok(RequestPhase::Pending))
}

/// A request's status, unless it is pending.
pub fn peek(handle: MPI_Request) -> Result<Option<RequestStatus>> {
    Ok(match find(handle)? {
        RequestRef::Null => Some(RequestStatus::INACTIVE),
        RequestRef::Complete => Some(RequestStatus::PROC_NULL),
        RequestRef::Plain(request) => request.peek().map(RequestStatus::of),
        RequestRef::Other(operation) => operation.status(false),
    })
}

/// Like [`peek`], and a complete request is freed or becomes inactive.
#[inline(always)]
pub fn take(handle: &mut MPI_Request) -> Result<Option<RequestStatus>> {
    let ended = match find(*handle)? {
        RequestRef::Null => RequestStatus::INACTIVE,
        RequestRef::Complete => RequestStatus::PROC_NULL,
        RequestRef::Plain(mut request) => match request.take() {
            Some(status) => RequestStatus::of(status),
            None => return Ok(None),
        },
        // SAFETY: it is the handle's, and is not used again.
        RequestRef::Other(operation) => return unsafe { take_operation(operation, handle) },
    };
    *handle = MPI_REQUEST_NULL;
    Ok(Some(ended))
}

/// # Safety
/// `operation` is the handle's. It comes as a pointer because it may not outlive this call.
#[inline(never)]
unsafe fn take_operation(
    operation: *const Operation,
    handle: &mut MPI_Request,
) -> Result<Option<RequestStatus>> {
    // SAFETY: the caller's promise.
    let operation = unsafe { &*operation };
    let Some(ended) = operation.status(true) else { return Ok(None) };
    if operation.is_persistent() {
        return Ok(Some(ended));
    }
    // SAFETY: `operation` is not used again.
    Ok(Some(match unsafe { remove(handle) }?.kind() {
        RequestKind::Generalized(request) => ended.and(request.free()),
        _ => ended,
    }))
}
