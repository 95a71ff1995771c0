//! One mapping with an *area* for each process of a node, equally far apart. It is never unmapped.
//!
//! Only the parts in use are accessible, since a leak checker or `mlockall` would allocate all that it can read. The
//! memory is lent out only as raw pointers, so no reference can see what changes here.

use std::io;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr::null_mut;

use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_NONE};

use super::image::{Image, Variables};
use crate::base::Result;
use crate::shm::kernel_copy::WriteGate;
use crate::shm::pages::{PageMap, Pages, set_accessible};
use crate::shm::pause::with_others_paused;
use crate::shm::{FileExtent, LINE_PAIR, MemoryFile, Segment, fork, hot, page_size};

/// So many bytes are zeroed by giving their pages back, rather than by touching them.
const ZEROED_BY_KERNEL: usize = 1 << 20;

pub struct Areas {
    mapping: ManuallyDrop<Segment>,
    file: &'static MemoryFile,
    stride: usize,
    count: usize,
    /// The offset of this process's own.
    own: usize,
}

impl Areas {
    /// Maps a range of `count` areas and then a line pair for each. This process has the area with the number `own`.
    pub fn map(
        file: &'static MemoryFile,
        extent: FileExtent,
        alignment: usize,
        [stride, count, own]: [usize; 3],
    ) -> Result<Self> {
        let mapping = file.map_aligned(extent, 0, alignment)?;
        assert!(
            own < count && stride.is_multiple_of(page_size()) && stride + LINE_PAIR <= extent.len / count
        );
        mapping.set_dumped(false);
        Ok(Self { mapping: ManuallyDrop::new(mapping), file, stride, count, own: own * stride })
    }

    pub fn start(&self) -> *mut u8 {
        self.mapping.start()
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// The bytes from one to the next.
    pub fn stride(&self) -> usize {
        self.stride
    }

    /// The start of a range of this process's own.
    pub fn own(&self, range: Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.stride);
        self.start().wrapping_add(self.own + range.start)
    }

    /// The pages at an address that hold, or are to hold, a range of this process's own.
    fn own_pages(&self, start: usize, range: Range<usize>) -> Pages {
        let offset =
            self.mapping.extent().offset + (self.own(range.clone()).addr() - self.start().addr()) as u64;
        self.file.pages_at(start, FileExtent { offset, len: range.len() })
    }

    /// Lets this process reach a range of every area.
    pub fn make_accessible(&self, range: Range<usize>) -> io::Result<()> {
        let starts = (self.own(range.clone()).addr() - self.own..).step_by(self.stride).take(self.count);
        let mut starts = starts.filter(|_| !range.is_empty());
        // SAFETY: the ranges are in the mapping, and nothing loses access.
        starts.try_for_each(|start| unsafe { set_accessible(start, range.len(), true) })
    }

    /// Takes that back for all. After a failure more stays accessible.
    pub fn make_inaccessible(&self) {
        // SAFETY: the range is in the mapping, and a later access can only fault.
        let _ = unsafe { set_accessible(self.start().addr(), self.count * self.stride, false) };
    }

    /// Has core dumps and forked children get so many accessible bytes at the start of this process's own.
    pub fn set_in_use(&self, len: usize) {
        let start = self.own(0..len);
        if len == 0 {
            fork::regions().remove(start.addr());
            return self.mapping.set_dumped(false);
        }
        // SAFETY: the first changes only what a core dump holds. The pages stay mapped.
        unsafe {
            libc::madvise(start.cast(), len, libc::MADV_DODUMP);
            fork::regions().insert(self.own_pages(start.expose_provenance(), 0..len), false);
        }
    }

    /// Zeroes a range of this process's own.
    pub fn zero(&self, range: Range<usize>) {
        let pages = range.start.next_multiple_of(page_size())..range.end / page_size() * page_size();
        // SAFETY: `own` checks each range.
        unsafe {
            let fill = |range: Range<usize>| self.own(range.clone()).write_bytes(0, range.len());
            if pages.len() >= ZEROED_BY_KERNEL
                && libc::madvise(self.own(pages.clone()).cast(), pages.len(), libc::MADV_REMOVE) == 0
            {
                fill(range.start..pages.start);
                fill(pages.end..range.end);
            } else {
                fill(range);
            }
        }
    }

    /// Copies a range of this process's own to another offset there.
    pub fn copy_within(&self, from: Range<usize>, to: usize) {
        // SAFETY: `own` checks both ranges.
        unsafe { self.own(to..to + from.len()).copy_from(self.own(from.clone()), from.len()) }
    }

    /// Moves the program's global variables into this process's area, from an offset on.
    ///
    /// A store between the copy and the new mapping would be lost, so all other threads are paused meanwhile, and other
    /// processes hold back the kernel's copy at the `gate`.
    ///
    /// # Safety
    /// The image is as [`Image::find`] gave it, and that part of the area is used for nothing else, ever.
    pub unsafe fn share_variables(&self, image: &Image, offset: usize, gate: &WriteGate) -> io::Result<()> {
        if image.variables.is_empty() {
            return Ok(());
        }
        if !image.variables.iter().all(|run| hot::keep_private(run.pages.clone())) {
            return Err(io::Error::other("a window or a transfer is using them; run with --hot-buffers 0"));
        }
        let pagemap = PageMap::open();
        let pages = |(at, run): (usize, &Variables)| {
            (self.own_pages(run.pages.start, offset + at..offset + at + run.pages.len()), run.zeroes)
        };
        let mut regions = fork::regions();
        // SAFETY: the pages are the program's writable data, and that range of the file is theirs for good.
        unsafe {
            let share = |(pages, zeroes): (Pages, _)| {
                pages.write_touched(zeroes, &pagemap).and_then(|()| pages.share())
            };
            let share_all = || image.runs().map(pages).try_for_each(share);
            gate.exclude(|| with_others_paused(share_all)).flatten()?;
            image.runs().map(pages).for_each(|(pages, _)| regions.insert(pages, true));
        }
        Ok(())
    }
}

/// Whether this process could map so many bytes more.
pub fn is_free(len: usize) -> bool {
    // SAFETY: it makes a mapping with no memory behind it, and takes that away again.
    unsafe {
        let start = libc::mmap(null_mut(), len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        start != MAP_FAILED && libc::munmap(start, len) == 0
    }
}
