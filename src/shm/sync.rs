//! What the lock-free code needs from the machine. `tests/models` swaps this file for loom's version.

pub use std::hint::spin_loop;
use std::marker::PhantomData;
pub use std::sync::atomic::{AtomicU32, AtomicU64, fence};
use std::sync::atomic::{Ordering, compiler_fence};
pub use std::thread::yield_now;
use std::time::Duration;

use super::layout::Bytes;

/// `std::cell::UnsafeCell` with loom's interface.
#[repr(transparent)]
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    #[inline(always)]
    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    #[inline(always)]
    pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}

/// The bytes beside a ring. The loom models check each access that is announced here.
pub struct PayloadArea<'a> {
    start: *mut u8,
    size: u32,
    memory: PhantomData<&'a [Bytes]>,
}

impl<'a> PayloadArea<'a> {
    pub fn new(memory: &'a [Bytes]) -> Self {
        Self { start: Bytes::start(memory), size: size_of_val(memory) as u32, memory: PhantomData }
    }

    #[inline(always)]
    pub fn size(&self) -> u32 {
        self.size
    }

    #[inline(always)]
    pub fn address(&self, offset: usize) -> *mut u8 {
        self.start.wrapping_add(offset)
    }

    #[inline(always)]
    pub fn for_reading(&self, offset: usize, _len: usize) -> *const u8 {
        self.address(offset)
    }

    #[inline(always)]
    pub fn for_writing(&self, offset: usize, _len: usize) -> *mut u8 {
        self.address(offset)
    }
}

/// Stands between publishing something and asking whether its reader still looks.
///
/// A full fence here would stall every send until its cache line had crossed. Instead a reader that
/// stops looking says so, and looks once more after [`STORE_DELAY`], when such a store has long arrived.
/// Only speed rests on that time: no sleep is endless, and channels that are not polled are looked at in turn.
#[inline(always)]
pub fn light_fence() {
    compiler_fence(Ordering::SeqCst);
}

/// Prepares this process for [`heavy_fence`], and says whether the system has one.
pub fn enable_heavy_fence() -> bool {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
}

/// A full fence in every thread of this process, so that a [`light_fence`] there acts as one. False if it failed.
pub fn heavy_fence() -> bool {
    membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
}

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call touches no memory.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Far longer than a store stays in its core.
pub const STORE_DELAY: Duration = Duration::from_micros(250);

/// Sleeps while `word` holds `expected`, for at most `limit`. It may return early.
pub fn futex_wait(word: &AtomicU32, expected: u32, limit: Duration) {
    let limit = libc::timespec { tv_sec: limit.as_secs() as _, tv_nsec: limit.subsec_nanos().into() };
    // SAFETY: the kernel only reads the word and the limit, and both outlive the call.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, expected, &raw const limit) };
}

/// Wakes all that sleep on `word`, in any process.
pub fn futex_wake(word: &AtomicU32) {
    // SAFETY: the kernel uses only the word's address.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
}
