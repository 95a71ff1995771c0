//! The dynamic loader, in a program that has one.

use std::ffi::{c_char, c_int, c_void};

pub type Open = unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void;

/// `dlopen`, unless the program is static. Naming it would make every static link warn.
pub fn dlopen() -> Option<Open> {
    // SAFETY: `dlsym` only looks the name up. It has this signature, and null is `None`.
    unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"dlopen".as_ptr())) }
}
