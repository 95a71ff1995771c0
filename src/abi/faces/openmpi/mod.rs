//! The binary interface of Open MPI 4.1 and 5.0.
//!
//! Its library, `libmpi.so.40`, has its own copy of the engine, so that none of MPICH's symbols is in sight of its
//! programs. `table/faces/openmpi/symbols.txt` gives the functions of this folder their exported names.

#![cfg_attr(not(rmpi_library), allow(dead_code, reason = "only the C library exports them"))]

/// Implements `Face` for a language of Open MPI's, by its types for a file's handle and for all others.
macro_rules! open_mpi_face {
    ($face:ty, $file:ty, $handle:ty) => {
        impl Face for $face {
            const NAME: &str = "Open MPI";
            // PETSc looks for the version that it was built with.
            const ALIKE: Option<&str> = Some("Open MPI v5.0 and v4.1");
            // Its programs compare codes with classes.
            const FREE_CODES: std::ops::Range<i32> = 0..0;
            const SPLIT_LEVELS: &[crate::topo::Level] = {
                use crate::topo::Level::*;
                // No core shares its first-level cache, and a board is its node.
                &[Pu, Core, Core, L2, L3, Package, Numa, Node, Node, Node, Network]
            };

            type File = $file;
            type Handle = $handle;
            /// Whether it was cancelled, and the two halves of its length.
            type StatusTail = [u32; 3];

            #[inline(always)]
            fn read_tail([cancelled, low, high]: [u32; 3]) -> [u32; 2] {
                [low, high << 1 | u32::from(cancelled != 0)]
            }

            #[inline(always)]
            unsafe fn write_tail(tail: *mut [u32; 3], [low, rest]: [u32; 2]) {
                // SAFETY: the caller vouches for the array.
                unsafe { tail.write([rest & 1, low, rest >> 1]) };
            }
        }
    };
}

mod cxx;
mod fortran;

use std::ffi::c_void;
use std::ptr;

use super::constants::{Face, Handle};
use crate::abi::support::c::MPI_SUCCESS;
use crate::abi::support::symbols::copy_as_is;

#[derive(Clone, Copy)]
pub struct OpenMpi;

open_mpi_face!(OpenMpi, Pointer, Pointer);
entry_points!(super::OpenMpi, "openmpi");

/// A handle in C. It is null; or odd, with MPICH's handle in its other bits; or the address of an object that starts
/// with MPICH's handle. The program may have its own copy of such an object, so their addresses tell nothing.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Pointer(*const i32);

impl Handle for Pointer {
    #[inline(always)]
    fn inner(self, _: &[i32]) -> i32 {
        // One comparison sets aside odd values, and those in the first page. No small number is a handle of MPICH's.
        match self.0.addr().rotate_right(1).cast_signed() {
            halved @ ..2048 => halved as i32,
            // SAFETY: the type's invariant. Only this module and the program's calls make such a value.
            _ => unsafe { *self.0 },
        }
    }

    #[inline(always)]
    fn made(handle: i32) -> Self {
        Self(ptr::without_provenance(usize::made(handle) << 1 | 1))
    }

    #[inline(always)]
    fn predefined(number: i32) -> Self {
        Self(entries::OBJECTS[number as usize])
    }
}

/// The object of a predefined handle.
const fn object<const WORDS: usize>(handle: i32) -> [i32; WORDS] {
    let mut words = [0; WORDS];
    words[0] = handle;
    words
}

/// # Safety
/// As for [`copy_as_is`].
#[cfg_attr(rmpi_library, unsafe(no_mangle))]
unsafe extern "C" fn rmpi_openmpi_copy_as_is(
    object: Pointer,
    key: i32,
    state: *mut c_void,
    value: *mut c_void,
    copy: *mut c_void,
    flag: *mut i32,
) -> i32 {
    // SAFETY: the caller's promise.
    unsafe { copy_as_is(object, key, state, value, copy, flag) }
}

#[cfg_attr(rmpi_library, unsafe(no_mangle))]
extern "C" fn rmpi_openmpi_copy_nothing(
    _object: Pointer,
    _key: i32,
    _state: *mut c_void,
    _value: *mut c_void,
    _copy: *mut c_void,
    flag: &mut i32,
) -> i32 {
    *flag = 0;
    MPI_SUCCESS
}

#[cfg_attr(rmpi_library, unsafe(no_mangle))]
extern "C" fn rmpi_openmpi_do_nothing() -> i32 {
    MPI_SUCCESS
}
