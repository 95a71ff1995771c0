//! Writes many small runs of a local file at once, through a mapping of it.
//!
//! The usual way reads the gaps and writes them back, which undoes whatever another process has put
//! there meanwhile unless every writer takes locks. A mapping shares the kernel's cached pages, so only
//! the runs are touched. The kernel does the copying, because a store of this process's own would raise
//! `SIGBUS` on a full disk or a truncated file. Network file systems send mapped pages back whole.

use std::fs::File;

use memmap2::MmapOptions;

use super::runs::{Run, total};
use crate::base::counters::{self, Counter};
use crate::shm::kernel_copy::{CopyDirection, Process, range};

/// Fills ascending runs within the file from `packed`. If it returns false, any of them may be unwritten.
pub fn write(file: &File, runs: &[Run], mut packed: &[u8]) -> bool {
    let (Some(first), Some(last)) = (runs.first(), runs.last()) else { return true };
    let span = (last.end() - first.offset) as usize;
    let Ok(map) = MmapOptions::new().offset(first.offset).len(span).map_raw(file) else { return false };
    let (me, base) = (Process(std::process::id().cast_signed()), map.as_mut_ptr().expose_provenance());
    let mut pieces = Vec::new();
    runs.chunks(Process::MOST_RANGES).all(|runs| {
        pieces.clear();
        pieces.extend(runs.iter().map(|run| {
            let start = run.offset.checked_sub(first.offset).filter(|_| run.end() <= last.end());
            range(base + start.expect("the runs ascend") as usize, run.len)
        }));
        let bytes = packed.split_off(..total(runs)).expect("there are bytes for all runs");
        let source = range(bytes.as_ptr().expose_provenance(), bytes.len());
        counters::count(Counter::FileWrites);
        // SAFETY: the kernel reads `bytes` and writes within the mapping, to which Rust has no reference.
        unsafe { me.copy_ranges(CopyDirection::Read, &pieces, &[source]) == bytes.len() }
    })
}
