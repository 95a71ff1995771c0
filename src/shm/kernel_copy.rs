//! The kernel's copy between the private memories of two processes. It may be refused at any time.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use libc::iovec;

use super::Shared;

/// Which way a copy goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CopyDirection {
    /// From the other process to this one.
    Read,
    /// From this process to the other.
    Write,
}

/// Another process, by its number in this one's pid namespace.
#[derive(Clone, Copy)]
pub struct Process(pub libc::pid_t);

impl Process {
    /// The most ranges that one call of [`Self::copy_ranges`] takes on each side.
    pub const MOST_RANGES: usize = libc::UIO_MAXIOV as usize;

    /// Copies between two lists of ranges with one system call, and gives the bytes that were copied.
    ///
    /// # Safety
    /// The ranges on both sides may be used for that.
    pub unsafe fn copy_ranges(self, way: CopyDirection, here: &[iovec], there: &[iovec]) -> usize {
        let call = if way == CopyDirection::Read { libc::process_vm_readv } else { libc::process_vm_writev };
        // SAFETY: the caller's promise, and the kernel checks that the ranges are mapped.
        let copied =
            unsafe { call(self.0, here.as_ptr(), here.len() as _, there.as_ptr(), there.len() as _, 0) };
        copied.max(0) as usize
    }

    /// Copies `len` bytes, and says whether all of them were.
    ///
    /// # Safety
    /// The bytes on both sides may be used for that.
    pub unsafe fn copy(self, way: CopyDirection, here: *mut u8, there: usize, len: usize) -> bool {
        let mut done = 0;
        while done < len {
            let [here, there] =
                [here.expose_provenance(), there].map(|start| [range(start + done, len - done)]);
            // SAFETY: the caller's promise.
            match unsafe { self.copy_ranges(way, &here, &there) } {
                0 => return false,
                copied => done += copied,
            }
        }
        true
    }
}

/// Counts the copies into one process that are under way, so that it can keep them out while it replaces pages.
#[repr(transparent)]
pub struct WriteGate(AtomicU32);

// SAFETY: an atomic.
unsafe impl Shared for WriteGate {}

impl WriteGate {
    const EXCLUDED: u32 = 1 << 31;

    /// Runs `write` while the process replaces no pages.
    #[inline]
    pub fn admit<T>(&self, write: impl FnOnce() -> T) -> T {
        // Acquires the end of `exclude`.
        while self.0.fetch_add(1, Acquire) & Self::EXCLUDED != 0 {
            self.0.fetch_sub(1, Relaxed);
            self.wait_until_clear(Self::EXCLUDED);
        }
        let result = write();
        self.0.fetch_sub(1, Release);
        result
    }

    /// Runs `work` while nobody writes. It must not wait for another process, and only one thread may call this.
    pub fn exclude<T>(&self, work: impl FnOnce() -> T) -> T {
        self.0.fetch_or(Self::EXCLUDED, Relaxed);
        // Acquires the end of each `admit`.
        self.wait_until_clear(!Self::EXCLUDED);
        let result = work();
        self.0.fetch_and(!Self::EXCLUDED, Release);
        result
    }

    #[cold]
    fn wait_until_clear(&self, bits: u32) {
        while self.0.load(Acquire) & bits != 0 {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}

/// The bytes from an address on.
pub fn range(address: usize, len: usize) -> iovec {
    iovec { iov_base: std::ptr::with_exposed_provenance_mut(address), iov_len: len }
}
