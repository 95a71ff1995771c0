//! A lock that costs nothing until the program asks for threads.
//!
//! Until [`allow_threads`] has been called, one thread at a time is inside rmpi. The C interface has
//! that from the MPI standard's thread levels, and the Rust one from types that are not `Send`.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{
    AtomicBool,
    Ordering::{Acquire, Relaxed, Release},
};
use std::sync::{Mutex, MutexGuard, PoisonError};

static THREADED: AtomicBool = AtomicBool::new(false);

/// Takes an ordinary mutex. A panic ends the job, so poison means nothing.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// From now on several threads may be inside rmpi at once. There is no way back.
pub fn allow_threads() {
    THREADED.store(true, Release);
}

#[inline(always)]
pub fn threaded() -> bool {
    THREADED.load(Relaxed)
}

/// Guards short sections that never wait and never call the user's code.
pub struct Lock<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: `held` admits one guard at a time: atomically once threads are allowed, and before that
// because the caller of `new` vouched that no two threads come at once.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    /// # Safety
    /// Two threads may use the lock at once only after [`allow_threads`], or if all take it by
    /// [`Self::try_lock_atomically`].
    pub const unsafe fn new(value: T) -> Self {
        Self { held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        if self.held.load(Acquire) {
            return None;
        }
        if !threaded() {
            self.held.store(true, Relaxed);
        } else if self.held.swap(true, Acquire) {
            return None;
        }
        Some(Guard(self, PhantomData))
    }

    /// [`Self::try_lock`] for a lock that one of rmpi's own threads takes too.
    #[inline(always)]
    pub fn try_lock_atomically(&self) -> Option<Guard<'_, T>> {
        let is_held = self.held.load(Relaxed) || self.held.swap(true, Acquire);
        if is_held { None } else { Some(Guard(self, PhantomData)) }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.contend())
    }

    /// If it is not, all that its last holder did can be seen.
    pub fn is_held(&self) -> bool {
        self.held.load(Acquire)
    }

    /// What it guards, for a caller that keeps its holders out by other means.
    pub fn as_ptr(&self) -> *mut T {
        self.value.get()
    }

    #[cold]
    fn contend(&self) -> Guard<'_, T> {
        const SPINS: u32 = 64;
        assert!(threaded(), "two calls are inside MPI at once, which needs MPI_THREAD_MULTIPLE");
        let mut spins = 0;
        loop {
            if let Some(guard) = self.try_lock() {
                return guard;
            }
            if spins < SPINS {
                spins += 1;
                std::hint::spin_loop();
            } else {
                std::thread::yield_now();
            }
        }
    }
}

/// Access to what a [`Lock`] guards. Threads may share it only as they may a `&mut T`.
pub struct Guard<'a, T>(&'a Lock<T>, PhantomData<&'a mut T>);

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the lock's only guard.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the lock's only guard.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.held.store(false, Release);
    }
}
