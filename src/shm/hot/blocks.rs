//! Finds the blocks and heaps of glibc's allocator by their headers. The kernel makes each read, so none can fault.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::shm::kernel_copy::{MOST_RANGES, range};
use crate::shm::page_size;

/// How far before a buffer the start of its block is looked for.
const LONGEST_SEARCH: usize = 1 << 30;
/// glibc's heaps for threads have at most this size, and start at multiples of it.
const THREAD_HEAP: usize = 64 << 20;
/// A walk through a heap reads so many words at a time, at most so many times.
const WALK_WORDS: usize = 2048;
const LONGEST_WALK: usize = 4096;

/// The first words at some addresses, up to the first that cannot be read.
fn read_words<const N: usize>(addresses: impl Iterator<Item = usize>) -> Option<Vec<[usize; N]>> {
    let sources = Vec::from_iter(addresses.take(MOST_RANGES).map(|address| range(address, 8 * N)));
    let file = File::from(memfd_create(c"words", MFdFlags::MFD_CLOEXEC).ok()?);
    // SAFETY: the kernel reads the ranges, and stops where a load would fault.
    let len = unsafe { libc::writev(file.as_raw_fd(), sources.as_ptr(), sources.len() as i32) };
    let mut words = vec![[0; N]; usize::try_from(len).ok()? / (8 * N)];
    file.read_exact_at(bytemuck::cast_slice_mut(words.as_flattened_mut()), 0).ok().map(|()| words)
}

pub fn words_at<const N: usize>(address: usize) -> Option<[usize; N]> {
    read_words(std::iter::once(address))?.pop()
}

/// Whether some pages lie in one chunk of the heap that starts at an address. A chunk's second word is its size, with
/// flags. No other thread allocates there.
pub fn is_in_one_chunk(heap: usize, pages: &Range<usize>) -> bool {
    let mut chunk = heap.next_multiple_of(16);
    for _ in 0..LONGEST_WALK {
        let (first, Some(words)) = (chunk, words_at::<WALK_WORDS>(chunk)) else { break };
        while let Some(size) = words.get((chunk - first) / 8 + 1).map(|size| size & !15) {
            chunk = chunk.saturating_add(size);
            if size == 0 || chunk > pages.start {
                // A chunk's last bytes are the first word of the next.
                return chunk.saturating_add(8) >= pages.end;
            }
        }
    }
    false
}

/// The heap for threads around an address in a region. It starts with its arena, the heap before it, and two sizes.
pub fn thread_heap(address: usize, region: &Range<usize>) -> Option<Range<usize>> {
    let start = Some(address - address % THREAD_HEAP).filter(|start| region.contains(start))?;
    let [arena, previous, size, accessible] = words_at(start)?;
    let has_arena = (32..=64).contains(&(arena % THREAD_HEAP))
        && previous.is_multiple_of(THREAD_HEAP)
        && (previous == 0) == (arena - arena % THREAD_HEAP == start);
    let has_sizes = (size | accessible).is_multiple_of(page_size()) && size <= accessible;
    (has_arena && has_sizes && accessible <= THREAD_HEAP).then_some(start..start + size)
}

/// Remembers the last search that failed, so that a program's own mapping is read once.
#[derive(Default)]
pub struct BlockSearch {
    region: Range<usize>,
    /// No block starts in the region before this.
    searched: usize,
}

impl BlockSearch {
    /// The block around some pages of a region that glibc has mapped by itself. Its first word is zero, and its second
    /// is its size with one flag.
    pub fn mapped_block(&mut self, pages: &Range<usize>, region: Range<usize>) -> Option<Range<usize>> {
        const IS_MAPPED: usize = 2;
        let (page, searched) = (page_size(), if self.region == region { self.searched } else { 0 });
        let lowest = searched.min(pages.start - page).max(pages.start.saturating_sub(LONGEST_SEARCH));
        let mut starts = (lowest.max(region.start)..pages.start).step_by(page).rev();
        // Most buffers start their blocks.
        for batch in std::iter::once(1).chain(std::iter::repeat(MOST_RANGES)) {
            let headers = read_words(starts.clone().take(batch))?;
            for (&[before, size], start) in headers.iter().zip(starts.by_ref()) {
                let end = start.saturating_add(size.wrapping_sub(IS_MAPPED));
                let ends_well = || end >= pages.end && words_at::<1>(end - 8).is_some();
                if before == 0 && size % page == IS_MAPPED && ends_well() {
                    return Some(start..end);
                }
            }
            if headers.len() < batch {
                break;
            }
        }
        *self = Self { region, searched: searched.max(pages.start) };
        None
    }
}
