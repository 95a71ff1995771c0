//! The bodies that take the program's callbacks, which get the face's values and return its codes.
//!
//! Each gets the face as its last argument. The `unsafe` functions here need callbacks that can be called as the
//! standard describes.

use std::ffi::c_void;
use std::sync::Arc;

use super::c::Handle;
use super::code::ErrorCode;
use super::constants::{Comm, Datatype, Face, Safety, Session, Win};
use super::pointers::File;
use super::status::{Filled, Status};
use super::translate::Translate;
use crate::abi::mpi::comm::keyval::{self, CopyFunction, DeleteFunction, KeyKind};
use crate::abi::mpi::io::datarep::{self, ConversionFunction, ExtentFunction};
use crate::abi::mpi::{external, tool};
use crate::abi::support::arg;
use crate::abi::support::c::{MPI_Grequest_cancel_function, MPI_Grequest_free_function, MPI_Status};
use crate::abi::support::handles::errhandler::{self, HandlerFunction, HandlerKind};
use crate::abi::support::handles::request::Operation;
use crate::abi::support::handles::{file, op};
use crate::abi::support::symbols::copy_as_is;
use crate::base::{Info, Result};

pub unsafe fn op_create<F: Face, Count: TryFrom<usize> + Default + 'static>(
    function: Option<op::OpFunction<Count, Handle>>,
    commute: bool,
    _: F,
) -> Result<op::UserOp> {
    // SAFETY: the caller's promise.
    unsafe { op::UserOp::calling(function, commute, Datatype::<F>::outward) }
}

pub unsafe fn create_errhandler<F: Face>(
    function: Option<HandlerFunction<Handle>>,
    kind: HandlerKind,
    _: F,
) -> Result<i32> {
    let handle: fn(i32) -> Handle = match kind {
        HandlerKind::Comm => Comm::<F>::outward,
        HandlerKind::File => |owner| File::<F>::outward(file::from_int(owner)),
        HandlerKind::Session => Session::<F>::outward,
        HandlerKind::Win => Win::<F>::outward,
    };
    // SAFETY: the caller's promise.
    unsafe { errhandler::create(kind, function, handle, ErrorCode::<F>::outward) }
}

pub unsafe fn create_keyval<F: Face>(
    copy: CopyFunction<Handle>,
    delete: DeleteFunction<Handle>,
    state: *mut c_void,
    kind: KeyKind,
    _: F,
) -> Result<i32> {
    let handle = match kind {
        KeyKind::Comm => Comm::<F>::outward,
        KeyKind::Datatype => Datatype::<F>::outward,
        KeyKind::Win => Win::<F>::outward,
    };
    // `MPI_COMM_DUP_FN` and its like may be a number that is no function.
    let copy =
        copy.map(|copy| if (copy as usize).cast_signed() == F::MPI_COMM_DUP_FN { copy_as_is } else { copy });
    // SAFETY: the caller's promise.
    unsafe { keyval::create(kind, copy, delete, state, handle, ErrorCode::<F>::inward) }
}

type QueryFunction<F> = unsafe extern "C" fn(*mut c_void, *mut Status<F>) -> i32;

/// The state that MPICH's interface gets for a generalized request: a box, which its last callback frees.
#[derive(Clone, Copy)]
struct RequestCallbacks<F: Face> {
    query: QueryFunction<F>,
    free: MPI_Grequest_free_function,
    cancel: MPI_Grequest_cancel_function,
    state: *mut c_void,
}

impl<F: Face> RequestCallbacks<F> {
    unsafe extern "C" fn query(this: *mut c_void, status: *mut MPI_Status) -> i32 {
        // SAFETY: `this` is the request's box, and the status is the caller's own.
        unsafe {
            let (Self { query, state, .. }, mut outer) = (*this.cast(), Filled::outward(*status));
            let code = query(state, &mut outer);
            *status = Filled::inward(outer);
            ErrorCode::<F>::inward(code)
        }
    }

    unsafe extern "C" fn cancel(this: *mut c_void, is_complete: i32) -> i32 {
        // SAFETY: `this` is the request's box.
        unsafe {
            let Self { cancel, state, .. } = *this.cast();
            ErrorCode::<F>::inward(cancel(state, is_complete))
        }
    }

    unsafe extern "C" fn free(this: *mut c_void) -> i32 {
        // SAFETY: `this` is the request's box, and no callback follows this one.
        unsafe {
            let Self { free, state, .. } = *Box::from_raw(this.cast());
            ErrorCode::<F>::inward(free(state))
        }
    }
}

pub unsafe fn grequest_start<F: Face>(
    query: Option<QueryFunction<F>>,
    free: Option<MPI_Grequest_free_function>,
    cancel: Option<MPI_Grequest_cancel_function>,
    state: *mut c_void,
    _: F,
) -> Result<Operation> {
    let callbacks = Box::into_raw(Box::new(RequestCallbacks {
        query: query.ok_or_else(|| arg::null("query_fn"))?,
        free: free.ok_or_else(|| arg::null("free_fn"))?,
        cancel: cancel.ok_or_else(|| arg::null("cancel_fn"))?,
        state,
    }));
    let (query, free, cancel) =
        (RequestCallbacks::<F>::query, RequestCallbacks::<F>::free, RequestCallbacks::<F>::cancel);
    // SAFETY: these functions are made for this box.
    unsafe { external::grequest_start(Some(query), Some(free), Some(cancel), callbacks.cast()) }
}

pub fn t_event_handle_alloc<F: Face>(
    index: i32,
    _object: *mut c_void,
    _hints: Arc<Info>,
    _: F,
) -> Result<tool::ToolId> {
    tool::event::register(index, Safety::<F>::outward)
}

/// Their codes are only compared with `MPI_SUCCESS`, which is zero in every interface.
pub unsafe fn register_datarep<F: Face, Count: TryFrom<usize> + 'static>(
    name: String,
    read: Option<ConversionFunction<Handle, Count>>,
    write: Option<ConversionFunction<Handle, Count>>,
    extent: Option<ExtentFunction<Handle>>,
    state: *mut c_void,
    _: F,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { datarep::define(name, [read, write], extent, state, Datatype::<F>::outward) }
}
