//! Operations and error handlers whose functions get a state of the program's.
//!
//! The `unsafe` functions here need callbacks that can be called with the state until its destructor has been.

use crate::abi::mpi::prelude::*;

/// It is destroyed when its handle has been freed and nothing uses it any more.
struct ExtraState(UserPointer, Option<MPIX_Destructor_function>);

impl ExtraState {
    fn address(&self) -> *mut c_void {
        self.0.0
    }
}

impl Drop for ExtraState {
    fn drop(&mut self) {
        if let Some(destructor) = self.1 {
            // SAFETY: the program gave this function for this state.
            unsafe { destructor(self.address()) };
        }
    }
}

pub unsafe fn mpix_op_create_x(
    function: Option<MPIX_User_function_x>,
    destructor: Option<MPIX_Destructor_function>,
    commutative: bool,
    state: *mut c_void,
) -> Result<op::UserOp> {
    let function = function.ok_or_else(|| arg::null("user_fn_x"))?;
    let state = ExtraState(UserPointer(state), destructor);
    Ok(op::UserOp::new(commutative, usize::MAX, move |input, inout, count, datatype| {
        // SAFETY: the program gave this function for such arrays.
        unsafe { function(input, inout, count as MPI_Count, datatype, state.address()) }
    }))
}

pub unsafe fn create_errhandler_x<Handle: 'static>(
    function: Option<unsafe extern "C" fn(Handle, i32, *mut c_void)>,
    destructor: Option<MPIX_Destructor_function>,
    state: *mut c_void,
    kind: HandlerKind,
    handle: fn(i32) -> Handle,
) -> Result<MPI_Errhandler> {
    let function = function.ok_or_else(|| arg::null("errhandler_fn_x"))?;
    let state = ExtraState(UserPointer(state), destructor);
    errhandler::from_closure(kind, function as _, move |owner, code| {
        // SAFETY: the program gave this function for these arguments.
        unsafe { function(handle(owner), code, state.address()) };
        // The call then succeeds, as under MPICH, whose C++ library would otherwise raise the error again.
        true
    })
}
