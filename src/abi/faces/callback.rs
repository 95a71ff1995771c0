//! The program's callbacks, which get the face's values and return its codes.

use super::code::ErrorCode;
use super::constants::{Comm, Datatype, Face, Safety, Session, Win};
use super::pointers::File;
use super::status::{FaceStatus, Filled};
use super::translate::Translate;
use crate::abi::mpi::external;
use crate::abi::mpi::prelude::*;

pub const fn interface<F: Face>() -> Interface<F::Handle, F::File> {
    Interface {
        name: F::NAME,
        alike: F::ALIKE,
        mpi_version: (F::MPI_VERSION as i32, F::MPI_SUBVERSION as i32),
        name_room: F::MPI_MAX_OBJECT_NAME as usize,
        version: F::VERSION,
        comm: Comm::<F>::outward,
        datatype: Datatype::<F>::outward,
        file: |owner| File::<F>::outward(file::from_int(owner)),
        session: Session::<F>::outward,
        win: Win::<F>::outward,
        safety: Safety::<F>::outward,
        code: ErrorCode::<F>::outward,
        code_inward: ErrorCode::<F>::inward,
        dup_fn: Some(F::MPI_COMM_DUP_FN),
    }
}

type QueryFunction<F> = unsafe extern "C" fn(*mut c_void, *mut FaceStatus<F>) -> i32;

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

/// # Safety
/// The callbacks can be called as the standard describes.
pub unsafe fn grequest_start<F: Face>(
    query: Option<QueryFunction<F>>,
    free: Option<MPI_Grequest_free_function>,
    cancel: Option<MPI_Grequest_cancel_function>,
    state: *mut c_void,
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
