//! Attributes. Each call is C's, and then tells the engine what Fortran does differently.

use core::ptr::{null_mut, with_exposed_provenance_mut};

use super::Address;
use super::constants::{MPI_SUCCESS, PREDEFINED_KEYS};

// In `src/abi/fortran/attribute.rs`.
unsafe extern "C" {
    fn rmpi_fortran_keyval(key: i32, copy: Address, delete: Address, state: i64, narrow: bool);
    safe fn rmpi_fortran_attribute_set(object: i32, key: i32, value: i64);
    fn rmpi_fortran_attribute_get(object: i32, key: i32, in_c: Address) -> i64;
}

/// The type of a value: `i32` in the calls of MPI-1, else `i64`.
pub trait ValueType: Copy + Into<i64> {
    fn low_bits(value: i64) -> Self;
}

impl ValueType for i32 {
    fn low_bits(value: i64) -> Self {
        value as Self
    }
}

impl ValueType for i64 {
    fn low_bits(value: i64) -> Self {
        value
    }
}

/// C's number for a key.
pub fn in_c(key: i32) -> i32 {
    Some(key.wrapping_sub(1)).filter(|key| PREDEFINED_KEYS.contains(key)).unwrap_or(key)
}

pub unsafe fn create_keyval<T: ValueType>(
    create: unsafe extern "C" fn(Address, Address, *mut i32, Address) -> i32,
    copy: Address,
    delete: Address,
    key: *mut i32,
    state: *mut T,
) -> i32 {
    // SAFETY: the caller vouches for the variables and the subroutines.
    unsafe {
        let code = create(null_mut(), null_mut(), key, null_mut());
        if code == MPI_SUCCESS {
            rmpi_fortran_keyval(*key, copy, delete, (*state).into(), size_of::<T>() < size_of::<i64>());
        }
        code
    }
}

pub unsafe fn set(
    set: unsafe extern "C" fn(i32, i32, Address) -> i32,
    object: i32,
    key: i32,
    value: impl ValueType,
) -> i32 {
    // SAFETY: MPI does not follow an attribute's address.
    let code = unsafe { set(object, key, with_exposed_provenance_mut(value.into() as usize)) };
    if code == MPI_SUCCESS {
        rmpi_fortran_attribute_set(object, key, value.into());
    }
    code
}

pub unsafe fn get<T: ValueType>(
    get: unsafe extern "C" fn(i32, i32, Address, *mut i32) -> i32,
    object: i32,
    key: i32,
    value: *mut T,
    flag: *mut i32,
) -> i32 {
    let mut in_c: Address = null_mut();
    // SAFETY: the caller vouches for the variables.
    unsafe {
        let code = get(object, key, (&raw mut in_c).cast(), flag);
        if code == MPI_SUCCESS && *flag != 0 {
            *value = T::low_bits(rmpi_fortran_attribute_get(object, key, in_c));
        }
        code
    }
}
