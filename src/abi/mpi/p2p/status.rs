//! The fields of a status.

use crate::abi::support::c::MPI_Status;
use crate::base::Result;

pub fn status_get_source(status: &MPI_Status) -> Result<i32> {
    Ok(status.MPI_SOURCE)
}

pub fn status_get_tag(status: &MPI_Status) -> Result<i32> {
    Ok(status.MPI_TAG)
}

pub fn status_get_error(status: &MPI_Status) -> Result<i32> {
    Ok(status.MPI_ERROR)
}

pub fn test_cancelled(status: &MPI_Status) -> Result<bool> {
    Ok(status.cancelled())
}

pub fn status_set_source(status: &mut MPI_Status, source: i32) -> Result<()> {
    status.MPI_SOURCE = source;
    Ok(())
}

pub fn status_set_tag(status: &mut MPI_Status, tag: i32) -> Result<()> {
    status.MPI_TAG = tag;
    Ok(())
}

pub fn status_set_error(status: &mut MPI_Status, error: i32) -> Result<()> {
    status.MPI_ERROR = error;
    Ok(())
}

pub fn status_set_cancelled(status: &mut MPI_Status, cancelled: bool) -> Result<()> {
    status.set_cancelled(cancelled);
    Ok(())
}
