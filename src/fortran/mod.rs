//! `libmpifort.so.12`: Fortran's calls, turned into C's.
//!
//! This folder is a crate of its own, which `build/freestanding.rs` compiles without `std`; the main crate
//! includes it only for clippy. It reaches MPI through the exports of `libmpi.so.12`. Compiled again with other generated
//! files, it is the Fortran part of `libmpi.so.40`.
//!
//! Every `unsafe fn` here asks one thing of its caller: that the arguments are what the standard asks a
//! Fortran program to pass.
#![cfg_attr(rmpi_fortran, no_std)]

extern crate alloc;

mod attribute;
mod callback;
#[cfg(rmpi_fortran)]
mod entries;
mod loaded;
mod plain;
#[cfg(rmpi_fortran)]
mod runtime;
mod section;
mod sentinel;
mod spawn;
mod text;

#[cfg(rmpi_fortran)]
#[path = "../abi/fortran/shared.rs"]
mod shared;
#[cfg(not(rmpi_fortran))]
use crate::abi::fortran::shared;

#[allow(dead_code, non_upper_case_globals, reason = "most are for programs, and the interfaces name them")]
mod constants {
    include!(concat!(env!("OUT_DIR"), "/fortran/constants.rs"));
}

use self::alloc::vec::Vec;

/// Any pointer but one to integers.
type Address = *mut core::ffi::c_void;

/// In C a file's handle has a pointer's type, and holds the same number.
fn file_in_c(file: i32) -> Address {
    core::ptr::without_provenance_mut(file.cast_unsigned() as usize)
}

/// Stores an error code. `mpi_f08` passes null for an `ierror` that is left out.
#[inline(always)]
unsafe fn report(code: i32, ierror: *mut i32) {
    if !ierror.is_null() {
        // SAFETY: the caller vouches for the variable.
        unsafe { *ierror = code };
    }
}

/// Turns C's indices of requests into Fortran's. `MPI_UNDEFINED` stays, as an index and as their number.
unsafe fn count_from_one(indices: *mut i32, count: i32) {
    for at in 0..usize::try_from(count).unwrap_or(0) {
        // SAFETY: the call has just stored that many.
        let index = unsafe { &mut *indices.add(at) };
        *index += i32::from(*index >= 0);
    }
}

/// The displacements of MPI-1, as C wants them.
unsafe fn widened(integers: *mut i32, count: i32) -> Vec<i64> {
    // SAFETY: the caller vouches for the array.
    (0..usize::try_from(count).unwrap_or(0)).map(|at| unsafe { *integers.add(at) }.into()).collect()
}
