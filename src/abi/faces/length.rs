//! The lengths of arrays that have to be translated, from MPICH's values of the other arguments.
//!
//! Where an argument is invalid the length is zero, and the call itself reports the cause.

use crate::abi::support::handles::comm;
use crate::abi::support::prelude::*;

#[inline(always)]
pub(super) fn given(count: impl TryInto<usize>) -> usize {
    count.try_into().unwrap_or(0)
}

/// # Safety
/// The pointer is null or valid.
pub(super) unsafe fn stated(count: *mut i32) -> usize {
    // SAFETY: the caller's promise.
    unsafe { count.as_ref() }.map_or(0, |&count| given(count))
}

/// One for each rank, unless the buffer is `MPI_IN_PLACE`.
pub(super) fn blocks(buffer: *mut c_void, comm: MPI_Comm) -> usize {
    comm::find(comm).filter(|_| buffer != MPI_IN_PLACE).map_or(0, |comm| comm.targets().size())
}

pub(super) fn sources(comm: MPI_Comm) -> usize {
    comm::find(comm).and_then(|comm| comm.neighbors().ok()).map_or(0, |it| it.sources.len())
}

pub(super) fn destinations(comm: MPI_Comm) -> usize {
    comm::find(comm).and_then(|comm| comm.neighbors().ok()).map_or(0, |it| it.destinations.len())
}

pub(super) fn at_root(count: i32, root: i32, comm: MPI_Comm) -> usize {
    comm::find(comm).filter(|comm| comm.rank().0.cast_signed() == root).map_or(0, |_| given(count))
}
