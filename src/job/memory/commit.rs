//! Refuses shared memory that the process's control groups cannot hold.
//!
//! The kernel grants any size, and kills a process when too many pages are touched. So a large block is *committed*:
//! it counts as touched from the start, in a sum that the node's ranks keep for each group. Small blocks count only as
//! they are touched, since programs make very many and use little of each.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::layout::Committed;
use crate::base::{Result, error};
use crate::job::Membership;
use crate::shm::fork;
use crate::topo::cgroup::{self, MemoryLimit};

/// A block is large if one for each of the node's ranks would take this part of the lowest limit.
pub(super) const LARGE_SHARE: u64 = 64;
/// The kernel's tables for a page take at least this part of it.
const OVERHEAD: u64 = 256;

/// What a process under a limit knows of it.
struct Limited {
    folders: Vec<PathBuf>,
    /// The bytes of a large block, and of one for each rank.
    large: u64,
    share: u64,
    /// The bytes of small blocks since the groups were last read.
    unchecked: AtomicU64,
}

fn limits(folders: &[PathBuf]) -> Vec<MemoryLimit> {
    let (memory, swap) = machine_memory();
    let mut limits = cgroup::memory_limits(folders, swap);
    limits.retain(|limit| limit.bytes < memory + swap);
    limits
}

/// The bytes of the machine's memory, and of its swap.
pub fn machine_memory() -> (u64, u64) {
    nix::sys::sysinfo::sysinfo().map_or((0, 0), |machine| (machine.ram_total(), machine.swap_total()))
}

/// The bytes of memory that this process and those beside it may have: the machine's, or less in a control group.
pub fn capacity() -> u64 {
    static CAPACITY: OnceLock<u64> = OnceLock::new();
    *CAPACITY.get_or_init(|| {
        let limits = cgroup::memory_limits(&cgroup::memory_folders(Path::new("/")), 0);
        limits.iter().map(|limit| limit.bytes).fold(machine_memory().0, u64::min)
    })
}

impl Limited {
    fn find(job: &Membership) -> Option<Self> {
        let folders = (!job.settings.overcommit).then(|| cgroup::memory_folders(Path::new("/")))?;
        let share = limits(&folders).iter().map(|limit| limit.bytes).min()? / LARGE_SHARE;
        Some(Self { folders, large: share / job.locality.ranks_here() as u64, share, unchecked: 0.into() })
    }
}

/// Room for a block in all of this process's control groups, until it is dropped.
#[derive(Default)]
pub struct Commitment {
    bytes: u64,
    sums: Vec<&'static AtomicU64>,
}

impl Commitment {
    /// Fails with [`NoMem`](crate::base::ErrorClass::NoMem) unless there is room for so many bytes more, which this
    /// process is about to take from the job's memory. Ranks may get different answers.
    pub fn new(job: &'static Membership, bytes: usize) -> Result<Self> {
        static LIMITED: OnceLock<Option<Limited>> = OnceLock::new();
        let (bytes, mut commitment) = (bytes as u64, Self::default());
        let Some(limited) = LIMITED.get_or_init(|| Limited::find(job)) else { return Ok(commitment) };
        let is_large = bytes >= limited.large;
        if !is_large && limited.unchecked.fetch_add(bytes, Relaxed) + bytes < limited.large {
            return Ok(commitment);
        }
        commitment.bytes = bytes;
        for limit in limits(&limited.folders) {
            // Ranks that free memory meanwhile must not make the job's part look like somebody else's.
            let memory = job.memory.memory();
            let (before, Some(usage)) = (memory.resident(), limit.usage()) else { continue };
            let touched = usage.shared.min(before.max(memory.resident()));
            let needed = |committed: u64| {
                let untouched = committed.saturating_sub(touched);
                // For a small block, all ranks may take that much before their next checks.
                let more = untouched.saturating_add(if is_large { bytes } else { limited.share });
                usage.total.saturating_add(more).saturating_add(more / OVERHEAD)
            };
            let sum = sum_of(job, limit.group);
            let add = |committed| {
                (needed(committed) <= limit.bytes).then(|| committed + u64::from(is_large) * bytes)
            };
            sum.fetch_update(Relaxed, Relaxed, add).map_err(|committed| {
                error!(
                    NoMem,
                    "the control group allows {} MiB, and the ranks in it would need {} MiB: ask for more memory, or \
                     use --overcommit if the program touches little of what it allocates",
                    limit.bytes >> 20,
                    needed(committed).div_ceil(1 << 20)
                )
            })?;
            commitment.sums.extend(is_large.then_some(sum));
        }
        limited.unchecked.store(0, Relaxed);
        Ok(commitment)
    }
}

impl Drop for Commitment {
    fn drop(&mut self) {
        if !fork::is_child() {
            self.sums.iter().for_each(|sum| _ = sum.fetch_sub(self.bytes, Relaxed));
        }
    }
}

/// The bytes committed in a group. Should the table be full, the remaining groups share its last entry.
fn sum_of(job: &'static Membership, group: u64) -> &'static AtomicU64 {
    let (last, others) = job.memory.committed().split_last().expect("the table has entries");
    let takes = |entry: &&Committed| {
        entry.group.compare_exchange(0, group, Relaxed, Relaxed).err().is_none_or(|taken| taken == group)
    };
    &others.iter().find(takes).unwrap_or(last).bytes
}
