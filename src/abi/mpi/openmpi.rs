//! Open MPI's extensions.

use super::collective::{form, reduce};
use crate::abi::mpi::prelude::*;
use crate::topo::{CpuSet, affinity};

/// Lists the CPUs that the launcher has given this rank, those that it may use now, and those of its node.
///
/// # Safety
/// Each buffer has the room that Open MPI asks for.
pub unsafe fn affinity_str(bound: TextBuffer, current: TextBuffer, existing: TextBuffer) -> Result<()> {
    const ROOM: usize = 1024;
    let all = engine().job().locality.machine().cpus();
    let lists: [CpuSet; 3] =
        [affinity::at_exec().unwrap_or_else(affinity::current), affinity::current(), all];
    for (buffer, cpus) in [bound, current, existing].into_iter().zip(lists) {
        // SAFETY: the caller's promise.
        unsafe { buffer.write(format!("CPUs {cpus}"), ROOM) };
    }
    Ok(())
}

/// # Safety
/// The flag outlives the request.
pub unsafe fn comm_iagree(comm: &Comm, flag: &mut i32) -> Result<Operation> {
    let (flag, op) = ((&raw mut *flag).cast(), op::lookup(MPI_BAND, "op")?);
    // SAFETY: the caller's promise.
    let operands = unsafe { reduce::operands(MPI_IN_PLACE, flag, MPI_INT, op, "flag") }?;
    form::nonblocking(comm, reduce::allreduce(operands, 1, comm)?)
}
