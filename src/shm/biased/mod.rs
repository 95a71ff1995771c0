//! A biased lock: its owners take it with plain stores, and a visitor pays for both sides with a system call.
//!
//! `dekker` keeps one owner and one visitor apart. This adds the exclusion among owners, and among visitors.

mod dekker;

use std::sync::Mutex;

use self::dekker::Visitor;
use super::sync::AtomicU32;
use crate::base::lock::{Guard, Lock};

#[repr(C)]
pub struct BiasedLock<T> {
    visitor: Visitor,
    visitors: Mutex<()>,
    owners: Lock<T>,
}

impl<T> BiasedLock<T> {
    /// # Safety
    /// As for [`Lock::new`], among the owners.
    pub const unsafe fn new(value: T) -> Self {
        // SAFETY: the caller's promise.
        let owners = unsafe { Lock::new(value) };
        Self { visitor: Visitor(AtomicU32::new(0)), visitors: Mutex::new(()), owners }
    }

    /// Takes it as an owner.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        let guard = self.owners.lock();
        self.visitor.keep_out();
        guard
    }

    /// The same, unless another owner has it. It still waits for a visitor.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        let guard = self.owners.try_lock()?;
        self.visitor.keep_out();
        Some(guard)
    }

    #[inline(always)]
    pub fn own<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        work(&mut self.lock())
    }

    /// Runs `work` on any thread, unless the lock is held or the system has no heavy fence. Says whether it did.
    pub fn try_visit(&self, work: impl FnOnce(&mut T)) -> bool {
        // SAFETY: no owner is inside, and one that comes now waits before it uses its guard.
        let visit = || work(unsafe { &mut *self.owners.as_ptr() });
        self.visitors.try_lock().is_ok_and(|_only| self.visitor.try_visit(|| self.owners.is_held(), visit))
    }
}
