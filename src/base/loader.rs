//! The dynamic loader, in a program that has one.

use std::ffi::{CStr, c_char, c_int, c_void};

pub type Open = unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void;

/// `dlopen`, unless the program is static. Naming it would make every static link warn.
pub fn dlopen() -> Option<Open> {
    // SAFETY: it has this signature.
    unsafe { function(libc::RTLD_DEFAULT, c"dlopen") }
}

/// A function of a library, if that has it.
///
/// # Safety
/// The library is open or `RTLD_DEFAULT`, and `F` is the type of a pointer to that function.
pub unsafe fn function<F>(library: *mut c_void, name: &CStr) -> Option<F> {
    const { assert!(size_of::<Option<F>>() == size_of::<*mut c_void>()) };
    // SAFETY: the caller's promise, and null is `None`.
    unsafe { std::mem::transmute_copy(&libc::dlsym(library, name.as_ptr())) }
}

/// # Safety
/// `string` is null or a C string.
pub unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    let string = (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) });
    string.unwrap_or_default().to_string_lossy().into_owned()
}
