//! A box with two owners. Unlike an `Arc`, it needs no atomic instruction until the program asks for threads.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crate::base::lock::threaded;
use crate::shm::sync::AtomicU32;

/// One of the two owners of a value. The word beside that is set once either has gone.
pub struct Twin<T>(NonNull<(T, AtomicU32)>);

// SAFETY: as for an `Arc`, given the promise to `pair`.
unsafe impl<T: Send + Sync> Send for Twin<T> {}
// SAFETY: it lends only `&T`.
unsafe impl<T: Sync> Sync for Twin<T> {}

impl<T> Twin<T> {
    /// # Safety
    /// Two threads may drop the two at once only after threads are allowed.
    #[inline(always)]
    pub unsafe fn pair(value: T) -> [Self; 2] {
        let shared = NonNull::from(Box::leak(Box::new((value, AtomicU32::new(0)))));
        [Self(shared), Self(shared)]
    }
}

impl<T> Deref for Twin<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the box lives until both owners have gone.
        unsafe { &(*self.0.as_ptr()).0 }
    }
}

impl<T> Drop for Twin<T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the box lives until both owners have gone.
        let gone = unsafe { &(*self.0.as_ptr()).1 };
        let is_last = if threaded() {
            gone.swap(1, AcqRel) != 0
        } else {
            let is_last = gone.load(Acquire) != 0;
            gone.store(1, Release);
            is_last
        };
        if is_last {
            // SAFETY: `pair` leaked this box. The other owner has gone, and its last use was acquired.
            drop(unsafe { Box::from_raw(self.0.as_ptr()) });
        }
    }
}
