//! Handles and statuses between C and Fortran. Both languages share one representation of each.

use crate::abi::mpi::prelude::*;

pub fn same(handle: i32) -> i32 {
    handle
}

pub fn copy_status(from: &MPI_Status, to: &mut MPI_Status) -> Result<()> {
    *to = *from;
    Ok(())
}
