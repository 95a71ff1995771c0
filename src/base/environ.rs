//! Adds variables to this process's environment while other threads may read it.
//!
//! `setenv` may free the list under another thread's `getenv`. A new list that is never freed cannot.

use std::ffi::{CStr, c_char};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

unsafe extern "C" {
    static environ: AtomicPtr<*mut c_char>;
}

/// Variables that stay set unless they are [removed](Self::remove).
pub struct Added {
    before: *mut *mut c_char,
    ours: *mut *mut c_char,
}

/// Each entry is `NAME=value`, for a variable that is not set.
pub fn add(entries: impl IntoIterator<Item = &'static CStr>) -> Added {
    let mut entries = Vec::from_iter(entries.into_iter().map(|entry| entry.as_ptr().cast_mut()));
    // SAFETY: `environ` is null or a list that ends with null, and is only read here.
    let before = unsafe {
        let before = environ.load(Ordering::Acquire);
        if !before.is_null() {
            entries.extend((0..).map(|index| *before.add(index)).take_while(|entry| !entry.is_null()));
        }
        before
    };
    entries.push(null_mut());
    let ours = entries.leak().as_mut_ptr();
    // SAFETY: the list is well formed and lives for ever. libc only reads its strings.
    unsafe { environ.store(ours, Ordering::Release) };
    Added { before, ours }
}

impl Added {
    /// Puts the old list back, unless a variable has been added since.
    pub fn remove(&self) {
        // SAFETY: the old list is intact unless `setenv` has made a new one, and then that stays.
        let _ =
            unsafe { environ.compare_exchange(self.ours, self.before, Ordering::AcqRel, Ordering::Relaxed) };
    }
}
