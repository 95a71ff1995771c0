//! Converters for statuses.

use super::prelude::*;

/// A status to read.
///
/// # Safety
/// For all converters here: the pointer is null, a sentinel, or valid while the result is used.
pub unsafe fn given<'a>(status: *mut MPI_Status, name: &str) -> Result<&'a MPI_Status> {
    ensure!(status != MPI_STATUS_IGNORE, Arg, "{name} is MPI_STATUS_IGNORE");
    // SAFETY: the caller vouches for the pointer.
    unsafe { arg::value(status, name) }
}

/// A status to change.
pub unsafe fn required<'a>(status: *mut MPI_Status, name: &str) -> Result<&'a mut MPI_Status> {
    ensure!(status != MPI_STATUS_IGNORE, Arg, "{name} is MPI_STATUS_IGNORE");
    // SAFETY: the caller vouches for the pointer.
    unsafe { arg::variable(status, name) }
}

/// A status to fill in, unless the program ignores it.
#[inline(always)]
pub unsafe fn optional<'a>(status: *mut MPI_Status, name: &str) -> Result<Option<&'a mut MPI_Status>> {
    // SAFETY: the caller vouches for the pointer.
    if status == MPI_STATUS_IGNORE { Ok(None) } else { unsafe { arg::variable(status, name) }.map(Some) }
}

/// Statuses to fill in, unless the program ignores them.
#[inline(always)]
pub unsafe fn optional_array<'a>(
    statuses: *mut MPI_Status,
    len: usize,
    name: &'static str,
) -> Result<Option<&'a mut [MPI_Status]>> {
    if statuses == MPI_STATUSES_IGNORE {
        return Ok(None);
    }
    // SAFETY: the caller vouches for the pointer.
    unsafe { Array::new(statuses, name).write(len) }.map(Some)
}

/// Converts Fortran's array of integers to read, as [`given`] does.
pub unsafe fn fortran_given<'a>(integers: *mut MPI_Fint, name: &str) -> Result<&'a MPI_Status> {
    // SAFETY: the caller vouches for the array, which has the layout of a status.
    unsafe { given(integers.cast(), name) }
}

/// Converts Fortran's array of integers to change, as [`required`] does.
pub unsafe fn fortran_required<'a>(integers: *mut MPI_Fint, name: &str) -> Result<&'a mut MPI_Status> {
    // SAFETY: the caller vouches for the array, which has the layout of a status.
    unsafe { required(integers.cast(), name) }
}
