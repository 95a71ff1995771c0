//! Writes many small runs of a local file at once, through a mapping of it.
//!
//! The usual way reads the gaps and writes them back, which undoes whatever another process has put
//! there meanwhile unless every writer takes locks. A mapping shares the kernel's cached pages, so only
//! the runs are touched. The kernel does the copying, because a store of this process's own would raise
//! `SIGBUS` on a full disk or a truncated file. Network file systems send mapped pages back whole.

use std::fs::File;

use memmap2::MmapOptions;

use super::runs::{Run, take_bytes};
use crate::base::counters::{self, Counter};
use crate::shm::kernel_copy::{MOST_RANGES, scatter};

/// Fills ascending runs within the file from `packed`. If it returns false, any of them may be unwritten.
pub fn write(file: &File, runs: &[Run], mut packed: &[u8]) -> bool {
    let (Some(first), Some(last)) = (runs.first(), runs.last()) else { return true };
    let within = |offset: u64| (offset - first.offset) as usize;
    let span = within(last.end());
    let Ok(map) = MmapOptions::new().offset(first.offset).len(span).map_raw(file) else { return false };
    runs.chunks(MOST_RANGES).all(|runs| {
        let bytes = take_bytes(&mut packed, runs);
        counters::count(Counter::FileWrites);
        scatter(bytes, &map, runs.iter().map(|run| within(run.offset)..within(run.end())))
    })
}
