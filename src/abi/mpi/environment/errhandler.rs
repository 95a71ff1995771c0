//! Making error handlers, and giving them to objects. The function table finds an object's slot for its handler.

use std::convert::identity;

use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::errhandler::{self, FromInt, HandlerFunction, HandlerKind};
use crate::abi::support::{errcode, raise};
use crate::base::{ErrorHandler, HandlerSlot};

pub unsafe fn create_errhandler<Handle: FromInt>(
    function: Option<HandlerFunction<Handle>>,
    kind: HandlerKind,
) -> Result<MPI_Errhandler> {
    // SAFETY: the standard asks that of the program.
    unsafe { errhandler::create(kind, function, Handle::from_int, identity) }
}

pub fn errhandler_free(handle: &mut MPI_Errhandler) -> Result<()> {
    errhandler::release(*handle).map(|()| *handle = MPI_ERRHANDLER_NULL)
}

pub fn get_errhandler(slot: &HandlerSlot) -> Result<MPI_Errhandler> {
    errhandler::new_reference(slot.get())
}

pub fn set_errhandler(slot: &HandlerSlot, handler: ErrorHandler, kind: HandlerKind) -> Result<()> {
    errhandler::check(&handler, kind).map(|()| slot.set(handler))
}

pub fn comm_set_errhandler(comm: MPI_Comm, handler: ErrorHandler) -> Result<()> {
    errhandler::check(&handler, HandlerKind::Comm)?;
    comm::set_handler(comm, handler)
}

pub fn call_errhandler(slot: &HandlerSlot, code: i32) -> Result<()> {
    let message = format!("the program called an error handler: {}", errcode::describe(code));
    raise::invoke(&slot.bound(), code, &message);
    Ok(())
}
