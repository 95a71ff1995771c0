//! Finds where peers can map a rank's memory, and gives its [hot buffers](crate::shm::hot) what they need of the job.

use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use super::commit::capacity;
use super::forking;
use crate::job::{Membership, threads};
use crate::shm::MemoryFile;
use crate::shm::hot::{self, Host, SharedRange, Usage};
use crate::shm::kernel_copy::WriteGate;

/// Without `--hot-buffers`, a rank moves at most so many bytes, since a fork copies them.
const USUAL_LIMIT: usize = 256 << 20;
/// All of a node's ranks then move at most this part of its memory.
const USUAL_SHARE: usize = 16;

/// Peers map whole parts of the file, for which `ulimit -v` may leave no room. Ranks have their limits alike.
static HAS_ADDRESSES: LazyLock<bool> =
    LazyLock::new(|| getrlimit(Resource::RLIMIT_AS).is_ok_and(|(soft, _)| soft == RLIM_INFINITY));

impl Membership {
    /// Where peers can map a range of this process's: it lies in the shared heap, or is hot.
    ///
    /// # Safety
    /// As for [`hot::share`].
    pub unsafe fn share(&'static self, range: Range<usize>, usage: Usage) -> Option<SharedRange> {
        HAS_ADDRESSES.then_some(())?;
        match self.heap().find_shared(range.start, range.len()) {
            address if address.is_shared() => {
                Some(SharedRange { offset: address.id(), shared: range, is_new: false, hold: None })
            }
            // SAFETY: the caller's promise.
            _ => unsafe { hot::share(self, range, usage) },
        }
    }
}

impl Host for Membership {
    fn file(&self) -> &MemoryFile {
        self.memory.memory()
    }

    fn take_number(&self) -> u64 {
        self.memory.state().hot_ranks.fetch_add(1, Relaxed)
    }

    fn limits(&self) -> (usize, usize) {
        let usual = || USUAL_LIMIT.min(capacity() as usize / USUAL_SHARE / self.locality.ranks_here());
        (self.settings.hot_buffers.unwrap_or_else(usual), self.settings.hot_after)
    }

    fn is_crowded(&self) -> bool {
        self.locality.ranks_per_cpu() > 2
    }

    fn gate(&self) -> &WriteGate {
        self.memory.writers(self.rank)
    }

    fn is_only_thread(&self) -> bool {
        threads::count().is_some_and(|threads| threads.users == 1)
    }

    fn fork_handlers(&self) -> [extern "C" fn(); 2] {
        [forking::before, forking::in_parent]
    }
}
