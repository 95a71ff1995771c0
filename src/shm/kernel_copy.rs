//! Reaches the private memory of another process on this node, with `process_vm_readv` and `process_vm_writev`.
//!
//! The owner makes a [`Permit`] and sends its [`ProcessKey`] to a peer, which opens a [`PeerMemory`] with it. Making a
//! permit asks Yama to admit the job, so no peer can try before that. The kernel may still refuse at any time, as under
//! seccomp, so every user needs another way. A refusal is remembered, and that process is not tried again.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use libc::{iovec, pid_t};
use memmap2::MmapRaw;
use nix::errno::Errno;

use super::Shared;
use crate::base::lock::lock;

/// The most ranges that one system call takes on each side.
pub const MOST_RANGES: usize = libc::UIO_MAXIOV as usize;

/// Which way a copy goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CopyDirection {
    /// From the other process to this one.
    Read,
    /// From this process to the other.
    Write,
}

/// The right to use the kernel's copy, which a job has unless its user has turned that off.
#[derive(Clone, Copy)]
pub struct KernelCopy {
    /// Finds the process from which all the job's ranks on this node descend.
    pub launcher: fn() -> Option<pid_t>,
}

impl KernelCopy {
    /// Lets the job's other processes reach this one's memory.
    pub fn permit(self) -> Permit {
        static HAS_ASKED_YAMA: AtomicBool = AtomicBool::new(false);
        // Yama admits only a process's ancestors, and the descendants of one process that it names. A singleton has no
        // launcher to name until it spawns.
        if !HAS_ASKED_YAMA.load(Acquire)
            && let Some(launcher) = (self.launcher)()
        {
            // SAFETY: the call takes only numbers. Without Yama it fails, and is not needed.
            unsafe { libc::prctl(libc::PR_SET_PTRACER, launcher as libc::c_ulong, 0, 0, 0) };
            HAS_ASKED_YAMA.store(true, Release);
        }
        // A later permit may get the same address, but not the same value.
        Permit(Box::new((RandomState::new().hash_one(std::process::id()) | 1).into()))
    }

    /// The memory of a key's process, unless the kernel refuses or the permit has been dropped.
    pub fn open(self, key: ProcessKey) -> Option<PeerMemory> {
        let is_worth_trying = key.cookie != 0 && !lock(&REFUSERS).contains(&key.pid);
        Some(PeerMemory(key)).filter(|memory| is_worth_trying && memory.is_permitted())
    }
}

/// The processes that the kernel has not let this one reach.
static REFUSERS: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

/// While this lives, its key opens this process's memory. It holds the key's cookie.
pub struct Permit(Box<AtomicU64>);

impl Permit {
    pub fn key(&self) -> ProcessKey {
        let address = self.0.as_ptr().expose_provenance();
        ProcessKey { pid: std::process::id().into(), address, cookie: self.0.load(Relaxed) }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.store(0, SeqCst);
    }
}

/// Names a process to its peers. All zeroes opens nothing.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ProcessKey {
    pid: u64,
    /// Where that process keeps `cookie`. In another pid namespace `pid` names another process, which does not have it there.
    address: usize,
    cookie: u64,
}

/// The private memory of a process that has given its key.
pub struct PeerMemory(ProcessKey);

impl PeerMemory {
    /// Whether its owner still has the permit. If so, it had it during all earlier copies too.
    pub fn is_permitted(&self) -> bool {
        let mut cookie = 0_u64;
        // SAFETY: it writes only that local word.
        let is_read = unsafe { self.copy(CopyDirection::Read, (&raw mut cookie).cast(), self.0.address, 8) };
        is_read && cookie == self.0.cookie
    }

    /// Copies between two lists of at most [`MOST_RANGES`] with one system call, and gives the bytes that were copied.
    ///
    /// # Safety
    /// The ranges on both sides may be used for that. A write passes the peer's [`WriteGate`].
    pub unsafe fn copy_ranges(&self, direction: CopyDirection, here: &[iovec], there: &[iovec]) -> usize {
        // SAFETY: the caller's promise.
        unsafe { transfer(self.0.pid as pid_t, direction, here, there) }.unwrap_or_else(|cause| {
            // These are about one range, or one moment.
            if ![Errno::EFAULT, Errno::ENOMEM].contains(&cause) {
                lock(&REFUSERS).insert(self.0.pid);
            }
            0
        })
    }

    /// Copies `len` bytes, and says whether all of them were.
    ///
    /// # Safety
    /// As for [`Self::copy_ranges`].
    pub unsafe fn copy(&self, direction: CopyDirection, here: *mut u8, there: usize, len: usize) -> bool {
        let mut done = 0;
        while done < len {
            let [here, there] =
                [here.expose_provenance(), there].map(|start| [range(start + done, len - done)]);
            // SAFETY: the caller's promise.
            match unsafe { self.copy_ranges(direction, &here, &there) } {
                0 => return false,
                copied => done += copied,
            }
        }
        true
    }
}

/// Spreads `bytes` over at most [`MOST_RANGES`] parts of a mapping of this process's, and says whether all were
/// written. Where a store would raise `SIGBUS`, this only fails.
pub fn scatter(bytes: &[u8], map: &MmapRaw, parts: impl Iterator<Item = Range<usize>>) -> bool {
    let start = map.as_mut_ptr().expose_provenance();
    let parts = Vec::from_iter(parts.map(|part| {
        assert!(part.start <= part.end && part.end <= map.len());
        range(start + part.start, part.len())
    }));
    let source = range(bytes.as_ptr().expose_provenance(), bytes.len());
    // SAFETY: the kernel reads `bytes` and writes within the mapping, which lends no references.
    unsafe {
        transfer(std::process::id().cast_signed(), CopyDirection::Read, &parts, &[source]) == Ok(bytes.len())
    }
}

/// # Safety
/// The ranges on both sides may be used for that.
unsafe fn transfer(pid: pid_t, way: CopyDirection, here: &[iovec], there: &[iovec]) -> nix::Result<usize> {
    let call = if way == CopyDirection::Read { libc::process_vm_readv } else { libc::process_vm_writev };
    // SAFETY: the caller's promise, and the kernel checks that the ranges are mapped.
    let copied = unsafe { call(pid, here.as_ptr(), here.len() as _, there.as_ptr(), there.len() as _, 0) };
    Errno::result(copied).map(isize::cast_unsigned)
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
