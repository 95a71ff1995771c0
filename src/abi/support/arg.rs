//! Converters for numbers and pointers. `table/kinds.txt` says which kind uses which.
//!
//! Each takes the parameter's name last, for its error. Those that are `unsafe` need a pointer that is
//! null, or valid for as long as their result is used: the standard asks that of the program.

use std::ffi::c_void;

use crate::base::error::error;
use crate::base::{Error, ErrorClass, Result};

#[inline(always)]
pub fn flag(value: i32, _name: &str) -> Result<bool> {
    Ok(value != 0)
}

/// A number of elements.
#[inline(always)]
pub fn count(value: i64, name: &str) -> Result<usize> {
    usize::try_from(value).map_err(|_| negative(ErrorClass::Count, value, name))
}

/// The length of an array of arguments.
#[inline(always)]
pub fn length(value: i32, name: &str) -> Result<usize> {
    size(value.into(), name)
}

/// The same in an `int`, where the standard calls it a count.
#[inline(always)]
pub fn small_count(value: i32, name: &str) -> Result<usize> {
    count(value.into(), name)
}

/// An amount of room.
#[inline(always)]
pub fn size(value: i64, name: &str) -> Result<usize> {
    usize::try_from(value).map_err(|_| negative(ErrorClass::Arg, value, name))
}

#[cold]
fn negative(class: ErrorClass, value: i64, name: &str) -> Error {
    Error::new(class, format_args!("{name} is {value}, but must not be negative"))
}

#[cold]
pub fn null(name: &str) -> Error {
    error!(Arg, "{name} is a null pointer")
}

#[inline(always)]
pub fn not_null<T>(pointer: *mut T, name: &str) -> Result<()> {
    if pointer.is_null() { Err(null(name)) } else { Ok(()) }
}

/// A variable of the program's, to read.
#[inline(always)]
pub unsafe fn value<'a, T>(pointer: *mut T, name: &str) -> Result<&'a T> {
    // SAFETY: the caller vouches for the pointer.
    unsafe { pointer.as_ref() }.ok_or_else(|| null(name))
}

/// A variable of the program's, to change.
#[inline(always)]
pub unsafe fn variable<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut T> {
    // SAFETY: the caller vouches for the pointer.
    unsafe { pointer.as_mut() }.ok_or_else(|| null(name))
}

/// A wide copy of a variable of the program's.
pub unsafe fn widened<T: Copy + Into<i64>>(pointer: *mut T, name: &str) -> Result<i64> {
    // SAFETY: the caller vouches for the pointer.
    unsafe { value(pointer, name) }.map(|&value| value.into())
}

/// A `void *` that is really the address of a pointer.
pub unsafe fn out_pointer<'a>(pointer: *mut c_void, name: &str) -> Result<&'a mut *mut c_void> {
    // SAFETY: the caller vouches for the pointer.
    unsafe { variable(pointer.cast(), name) }
}

/// The handle behind a pointer, or else a number that is no handle.
pub unsafe fn peek<Handle: Copy + Default>(pointer: *mut Handle) -> Handle {
    // SAFETY: the caller vouches for the pointer.
    unsafe { pointer.as_ref() }.copied().unwrap_or_default()
}

/// A pointer of the program's, which is only ever handed back to it.
#[derive(Clone, Copy)]
pub struct UserPointer(pub *mut c_void);

// SAFETY: rmpi never follows it.
unsafe impl Send for UserPointer {}
// SAFETY: as above.
unsafe impl Sync for UserPointer {}
