//! Sees that a fork has room for [its copy](crate::shm::fork) of shared memory, and [counts](crate::shm::children) it.
//!
//! Under other MPIs such a fork costs nothing, and its child often only starts another program. So the copy is left
//! out rather than have the kernel kill a process for it.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::OnceLock;

use memmap2::MmapRaw;

use super::commit::Commitment;
use crate::job::{Membership, procfs};
use crate::shm::{fork, hot};

/// A smaller copy is made without asking.
const SMALL: usize = 4 << 20;

static JOB: OnceLock<&Membership> = OnceLock::new();

thread_local! {
    /// Keeps ranks that fork at the same time from counting on the same room.
    static ROOM: Cell<Option<Commitment>> = const { Cell::new(None) };
    /// Stands for the child of the fork that is under way. Nothing drops it there.
    static CHILD: Cell<Option<ManuallyDrop<MmapRaw>>> = const { Cell::new(None) };
}

/// Installs the fork handlers of a process that has just joined its job.
pub fn install(job: &'static Membership) {
    fork::watch();
    if JOB.set(job).is_ok() {
        // SAFETY: neither runs in the child. They are registered after the allocator's handlers, and so run while
        // that is not locked.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), None) };
    }
}

pub(super) extern "C" fn before() {
    // A grandchild inherits what stands for its parent.
    let in_rank = JOB.get().filter(|_| !fork::is_child());
    CHILD.set(in_rank.and_then(|job| job.memory.forks().begin()).map(ManuallyDrop::new));
    hot::prepare_fork();
    let bytes = fork::regions().touched_bytes();
    if let Some(job) = JOB.get().filter(|_| bytes > SMALL) {
        let room = Commitment::new(job, bytes).ok().filter(|_| available().is_none_or(|free| bytes <= free));
        if room.is_none() {
            fork::copy_only_vital();
        }
        let _ = ROOM.try_with(|held| held.set(room));
    }
}

pub(super) extern "C" fn in_parent() {
    drop(CHILD.take().map(ManuallyDrop::into_inner));
    let _ = ROOM.try_with(Cell::take);
}

/// The bytes that the machine can give without killing a process.
fn available() -> Option<usize> {
    let text = procfs::text("/proc/meminfo");
    let kib = |name| procfs::field(&text, name)?.strip_suffix(" kB")?.parse::<usize>().ok();
    Some((kib("MemAvailable:")? + kib("SwapFree:")?) << 10)
}
