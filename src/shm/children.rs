//! Tells whether the children of some forks still map the job's memory.
//!
//! Forks are numbered. Each locks the byte with its number, through an open file description of its own that only a
//! mapping keeps open. The child inherits that mapping and the parent drops it. So the lock lasts until the child and
//! its descendants have all ended or called `exec`, whichever descriptors they close.

use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::{MmapOptions, MmapRaw};
use nix::fcntl::{FcntlArg, fcntl};

use super::MemoryFile;
use super::pages::is_open;

#[derive(Clone, Copy)]
pub struct Forks<'a> {
    pub memory: &'a MemoryFile,
    pub count: &'a AtomicU64,
}

impl Forks<'_> {
    /// The number of the next fork.
    #[inline]
    pub fn next(self) -> u64 {
        self.count.load(Relaxed)
    }

    /// Counts a fork that is about to happen. Gives the mapping that the parent drops afterwards.
    pub fn begin(self) -> Option<MmapRaw> {
        let file = Some(self.memory.as_fd()).filter(|file| is_open(file.as_raw_fd()))?;
        let number = self.count.fetch_add(1, Relaxed);
        let byte = lock(libc::F_RDLCK, number..number + 1);
        let hold = || {
            let own = File::open(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
            fcntl(&own, FcntlArg::F_OFD_SETLK(&byte)).ok()?;
            MmapOptions::new().len(1).map_raw_read_only(&own).ok()
        };
        let mapping = hold();
        if mapping.is_none() {
            // This child counts as living until the job ends.
            let _ = fcntl(file, FcntlArg::F_OFD_SETLK(&byte));
        }
        mapping
    }

    /// Whether a child of any of these forks may be living.
    pub fn have_children(self, numbers: Range<u64>) -> bool {
        if numbers.is_empty() {
            return false;
        }
        // Unlike `F_OFD_GETLK`, this also finds the locks of the job's own description.
        let mut found = lock(libc::F_WRLCK, numbers);
        fcntl(self.memory, FcntlArg::F_GETLK(&mut found)).is_err() || i32::from(found.l_type) != libc::F_UNLCK
    }
}

fn lock(kind: i32, bytes: Range<u64>) -> libc::flock {
    let (l_start, l_len) = (bytes.start as i64, (bytes.end - bytes.start) as i64);
    libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start, l_len, l_pid: 0 }
}
