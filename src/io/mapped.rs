//! Writes many small runs of a local file through a mapping of it.
//!
//! The usual way reads the gaps and writes them back, which undoes whatever another process has put there meanwhile unless
//! every writer takes locks. A mapping shares the kernel's cached pages, so only the runs are touched. The kernel does the
//! copying, because a store of this process's own would raise `SIGBUS` on a full disk or a truncated file. Network file
//! systems send mapped pages back whole.

use std::fs::File;
use std::ops::Range;
use std::sync::Mutex;

use memmap2::{MmapOptions, MmapRaw};

use super::runs::{Run, take_bytes};
use crate::base::counters::{self, Counter};
use crate::base::lock;
use crate::shm::kernel_copy::{MOST_RANGES, scatter};

/// A mapping starts and ends at a multiple of this.
const ALIGNMENT: u64 = 4 << 20;

/// Keeps its last mapping and the offsets of that. Page faults cost several times as much as the copy.
#[derive(Default)]
pub struct MappedWriter(Mutex<Option<(Range<u64>, MmapRaw)>>);

impl MappedWriter {
    /// Fills ascending runs within the file. If it returns false, any of them may be unwritten.
    pub fn write(&self, file: &File, runs: &[Run], mut packed: &[u8]) -> bool {
        let (Some(first), Some(last)) = (runs.first(), runs.last()) else { return true };
        let kept = lock(&self.0).take().filter(|(it, _)| it.start <= first.offset && last.end() <= it.end);
        let Some((offsets, map)) = kept.or_else(|| map(file, first.offset..last.end())) else { return false };
        let within = |offset: u64| (offset - offsets.start) as usize;
        let is_written = runs.chunks(MOST_RANGES).all(|runs| {
            let bytes = take_bytes(&mut packed, runs);
            counters::count(Counter::FileWrites);
            scatter(bytes, &map, runs.iter().map(|run| within(run.offset)..within(run.end())))
        });
        *lock(&self.0) = Some((offsets, map));
        is_written
    }
}

fn map(file: &File, offsets: Range<u64>) -> Option<(Range<u64>, MmapRaw)> {
    let (start, end) = (offsets.start - offsets.start % ALIGNMENT, offsets.end.next_multiple_of(ALIGNMENT));
    Some((start..end, MmapOptions::new().offset(start).len((end - start) as usize).map_raw(file).ok()?))
}
