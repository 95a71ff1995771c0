//! Freeing reduction operations, and applying one locally.

use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::op::{OPS, ReduceOp, lookup};
use crate::datatype::Reducer;

pub unsafe fn op_free(op: &mut MPI_Op) -> Result<()> {
    ensure!(matches!(lookup(*op, "op")?, ReduceOp::User(_)), Op, "op is predefined, and cannot be freed");
    // SAFETY: reductions hold a clone, and the standard forbids using a handle while it is freed.
    unsafe { OPS.remove(*op, "op") }?;
    *op = MPI_OP_NULL;
    Ok(())
}

pub fn op_commutative(op: ReduceOp) -> Result<bool> {
    Ok(match op {
        ReduceOp::Predefined(op) => op.commutative(),
        ReduceOp::User(user) => user.commutative,
    })
}

pub unsafe fn reduce_local(
    inbuf: *mut c_void,
    inoutbuf: *mut c_void,
    count: usize,
    handle: MPI_Datatype,
    op: ReduceOp,
) -> Result<()> {
    let ty = datatype::lookup(handle, "datatype")?;
    // SAFETY: the program vouches for both buffers.
    let (input, inout) = unsafe {
        (datatype::buffer(inbuf, count, ty, "inbuf")?, datatype::buffer(inoutbuf, count, ty, "inoutbuf")?)
    };
    ensure!(inbuf != inoutbuf || input.is_empty(), Buffer, "inbuf and inoutbuf are the same buffer");
    match op {
        // SAFETY: as above. They are in the layout that the function expects already.
        ReduceOp::User(user) => unsafe { user.clone().call(inbuf, inoutbuf, count, handle, ty.extent()) },
        ReduceOp::Predefined(op) => Reducer::new(op, ty)?.accumulate(&input, &inout),
    }
    Ok(())
}
