//! What the library exports besides the functions of the table.

#![cfg_attr(not(rmpi_library), expect(dead_code, reason = "only the C library exports them"))]

use std::sync::atomic::{AtomicI32, AtomicPtr};

use super::prelude::*;

/// The address of a variable that stands for a special case. Nothing reads the variable.
#[repr(transparent)]
pub struct SentinelAddress(&'static AtomicI32);

impl SentinelAddress {
    pub fn address<T>(&self) -> *mut T {
        self.0.as_ptr().cast()
    }

    /// Whether the program passed this sentinel.
    pub fn is<T>(&self, pointer: *const T) -> bool {
        pointer.addr() == self.0.as_ptr().addr()
    }
}

macro_rules! sentinels {
    ($($name:ident),*) => {$(
        #[cfg_attr(rmpi_library, unsafe(no_mangle))]
        pub static $name: SentinelAddress = {
            static VARIABLE: AtomicI32 = AtomicI32::new(0);
            SentinelAddress(&VARIABLE)
        };
    )*};
}

sentinels!(MPI_UNWEIGHTED, MPI_WEIGHTS_EMPTY, MPI_T_PVAR_ALL_HANDLES);

/// Each has the value of `MPI_STATUS_IGNORE`, so one check refuses them all where a status is required.
/// The Fortran library, once loaded, puts the addresses of its own sentinels in their place.
macro_rules! ignored_statuses {
    ($($name:ident),*) => {$(
        #[cfg_attr(rmpi_library, unsafe(no_mangle))]
        static $name: AtomicPtr<c_void> = AtomicPtr::new(MPI_STATUS_IGNORE.cast());
    )*};
}

ignored_statuses!(MPI_F_STATUS_IGNORE, MPI_F_STATUSES_IGNORE, MPI_F08_STATUS_IGNORE, MPI_F08_STATUSES_IGNORE);

/// Fortran's two logical values, which MPICH's Fortran library binds when it loads.
macro_rules! logicals {
    ($($name:ident = $value:literal),*) => {$(
        #[cfg_attr(rmpi_library, unsafe(no_mangle))]
        #[cfg_attr(not(rmpi_library), expect(non_upper_case_globals, reason = "MPICH names it"))]
        static $name: AtomicI32 = AtomicI32::new($value);
    )*};
}

logicals!(MPIR_fortran_false = 0, MPIR_fortran_true = 1);

/// The predefined callback that copies an attribute's value as it is.
///
/// # Safety
/// `copy` and `flag` are the addresses of variables for a pointer and an `int`.
pub unsafe extern "C" fn copy_as_is<Handle>(
    _object: Handle,
    _keyval: i32,
    _extra_state: *mut c_void,
    value: *mut c_void,
    copy: *mut c_void,
    flag: *mut i32,
) -> i32 {
    // SAFETY: the caller's promise.
    unsafe { (*copy.cast(), *flag) = (value, 1) };
    MPI_SUCCESS
}

#[cfg_attr(rmpi_library, unsafe(no_mangle))]
#[cfg_attr(not(rmpi_library), expect(non_snake_case, reason = "MPICH's binary interface names it"))]
unsafe extern "C" fn MPIR_Dup_fn(
    object: i32,
    key: i32,
    state: *mut c_void,
    value: *mut c_void,
    copy: *mut c_void,
    flag: *mut i32,
) -> i32 {
    // SAFETY: whoever calls a copying callback passes variables for both results.
    unsafe { copy_as_is(object, key, state, value, copy, flag) }
}
