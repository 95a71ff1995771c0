//! Makes the program's global variables symmetric, by moving their pages into the job's memory.
//!
//! A store between the copy and the new mapping would be lost, so all other threads are paused meanwhile, and other
//! processes hold back the kernel's copy.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr::with_exposed_provenance;

use super::World;
use super::image::Variables;
use crate::base::Result;
use crate::base::error::error;
use crate::shm::pages::Pages;
use crate::shm::pause::with_others_paused;
use crate::shm::{fork, page_size};

impl World {
    pub(super) fn share_globals(&self) -> Result<()> {
        if self.image.variables.is_empty() {
            return Ok(());
        }
        let pagemap = File::open("/proc/self/pagemap").ok();
        let pagemap = pagemap.as_ref().map_or(-1, File::as_raw_fd);
        let runs = || {
            let pages = |(at, run): (usize, &Variables)| {
                (self.own_pages(run.pages.start, self.heap_size + at, run.pages.len()), run.zeroes)
            };
            self.image.runs().map(pages)
        };
        let writers = self.engine.job().memory.writers(self.me() as usize);
        let mut regions = fork::regions();
        // SAFETY: the pages are the program's writable data, and that range of the file is theirs for good.
        unsafe {
            let share_all = || runs().try_for_each(|(pages, zeroes)| share(pages, zeroes, pagemap));
            writers
                .exclude(|| with_others_paused(share_all))
                .flatten()
                .map_err(|cause| error!(NoMem, "cannot make the global variables symmetric: {cause}"))?;
            runs().for_each(|(pages, _)| regions.insert_vital(pages));
        }
        Ok(())
    }
}

/// Moves pages, which from the address `zeroes` on did not come from the executable. It allocates nothing.
///
/// # Safety
/// They are mapped, nothing writes to them meanwhile, and their place in the file is unused.
unsafe fn share(pages: Pages, zeroes: usize, pagemap: RawFd) -> io::Result<()> {
    /// The bits of a page's entry that say that it is in memory, or in swap.
    const TOUCHED: u64 = 3 << 62;
    const BATCH: usize = 512;
    let (start, end, page) = (pages.start, pages.start + pages.len, page_size());
    // SAFETY: the caller's promise. Each entry is read into `entries`.
    unsafe {
        for first in (start..end).step_by(BATCH * page) {
            // A large array that is still untouched is skipped unread. Without the map, all is read.
            let mut entries = [TOUCHED; BATCH];
            let (into, len) = (entries.as_mut_ptr(), size_of_val(&entries));
            libc::syscall(libc::SYS_pread64, pagemap, into, len, first / page * 8);
            for (at, entry) in (first..end).step_by(page).zip(entries) {
                let is_zero = |word| with_exposed_provenance::<u64>(word).read_volatile() == 0;
                if (at < zeroes || entry & TOUCHED != 0) && !(at..at + page).step_by(8).all(is_zero) {
                    pages.write(at - start..at - start + page)?;
                }
            }
        }
        pages.share()
    }
}
