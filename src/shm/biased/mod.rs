//! A biased lock: its owners take it with plain stores, and a visitor pays for both sides with a system call.
//!
//! `dekker` keeps one owner and one visitor apart. This adds the exclusion among owners, and among visitors.

mod dekker;

use std::sync::Mutex;

use self::dekker::Biased;
use super::sync::{AtomicU32, UnsafeCell};
use crate::base::lock::Lock;

pub struct BiasedLock<T> {
    owners: Lock<()>,
    visitors: Mutex<()>,
    biased: Biased<T>,
}

impl<T> BiasedLock<T> {
    /// # Safety
    /// As for [`Lock::new`], among the callers of [`Self::own`].
    pub const unsafe fn new(value: T) -> Self {
        let biased =
            Biased { owner: AtomicU32::new(0), visitor: AtomicU32::new(0), value: UnsafeCell::new(value) };
        // SAFETY: the caller's promise.
        Self { owners: unsafe { Lock::new(()) }, visitors: Mutex::new(()), biased }
    }

    #[inline(always)]
    pub fn own<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let _owner = self.owners.lock();
        // SAFETY: that lock admits one owner.
        unsafe { self.biased.own(work) }
    }

    /// Runs `work` on any thread, unless the lock is held or the system has no heavy fence.
    pub fn try_visit(&self, work: impl FnOnce(&mut T)) {
        if let Ok(_visitor) = self.visitors.try_lock() {
            // SAFETY: that lock admits one visitor.
            unsafe { self.biased.try_visit(work) }
        }
    }
}
