//! A job's memory is one file without a name, and a segment is a mapped range of it.
//!
//! A segment has no header: its base is the page that `mmap` gave, and it maps exactly the pages asked for.
//! The kernel limits a process's mappings, so past [`MOST_MAPPINGS`] segments share *spans*: long mappings of
//! the parts of the file that they lie in.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, FcntlArg, SealFlag, fallocate, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::stat::fstat;
use nix::sys::uio::{pread, pwrite};
use nix::unistd::ftruncate;

use super::layout::{Field, Shared};
use super::mapping_cache::MappingCache;
use super::pages::{HUGE_PAGE, Pages};
use crate::base::Result;
use crate::base::error::{ensure, error};

/// The size of a page of memory.
pub fn page_size() -> usize {
    // No lock guards it, since signal and fork handlers ask too.
    static SIZE: AtomicUsize = AtomicUsize::new(0);
    if SIZE.load(Relaxed) == 0 {
        // SAFETY: `sysconf` only reads a constant.
        SIZE.store(unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize, Relaxed);
    }
    SIZE.load(Relaxed)
}

/// The length that a job's memory starts with. Pages cost nothing until they are touched.
const RESERVED: u64 = 1 << 40;

/// An eighth of the usual `vm.max_map_count`. An aligned segment takes up to three of those.
const MOST_MAPPINGS: usize = 8192;
/// Spans start and end at multiples of this.
const SPAN: usize = 256 << 20;

/// Views start and end at multiples of this, so that those of one buffer's parts are mostly the same.
const VIEW: usize = 16 << 20;
/// So many views stay mapped, with their page tables, of so many bytes in all.
const KEPT_VIEWS: (usize, usize) = (2048, 64 << 30);

/// The segments that have a mapping of their own.
static MAPPINGS: AtomicUsize = AtomicUsize::new(0);

fn lacks_mappings() -> bool {
    MAPPINGS.load(Relaxed) >= MOST_MAPPINGS
}

/// The alignment that a range needs in the file, so that it can now be mapped at a multiple of `alignment`.
pub fn file_alignment(alignment: usize) -> usize {
    if lacks_mappings() && alignment <= SPAN { alignment } else { 1 }
}

/// How long this process may make a file. Past that the kernel would kill it with SIGXFSZ.
pub fn size_limit() -> u64 {
    getrlimit(Resource::RLIMIT_FSIZE).map_or(u64::MAX, |(soft, _)| soft)
}

/// A range of a job's memory, in whole pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct FileExtent {
    /// Bytes from the start of the memory.
    pub offset: u64,
    /// Its length in bytes.
    pub len: usize,
}

impl FileExtent {
    /// The pages that hold `bytes` bytes from `offset` on.
    pub fn new(offset: u64, bytes: usize) -> Self {
        Self { offset, len: bytes.next_multiple_of(page_size()) }
    }

    /// The offset just past it.
    pub fn end(self) -> u64 {
        self.offset + self.len as u64
    }
}

/// A job's memory. It only grows, and the kernel frees it with the last process that holds it.
pub struct MemoryFile {
    file: OwnedFd,
    /// By range and alignment.
    spans: MappingCache<(FileExtent, usize), Segment>,
    /// Those of other ranks' heaps.
    pub(super) heap_segments: MappingCache<FileExtent, Segment>,
    views: MappingCache<FileExtent, Segment>,
}

impl MemoryFile {
    /// Makes a new one, of zeroes.
    pub fn create() -> Result<Self> {
        let create = || {
            let file = memfd_create(c"rmpi", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?;
            // With this seal ranks can grow the file at the same time: the smaller request fails harmlessly.
            fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK))?;
            // Growing it now spares ranks that have, or later set, a lower limit on the size of their files.
            ftruncate(&file, size_limit().min(RESERVED) as i64)?;
            Ok(file.into())
        };
        create().map_err(|cause: Errno| error!(NoMem, "cannot create the job's shared memory: {cause}"))
    }

    /// Makes the memory reach at least to the end of `extent`, and says how far it is known to.
    pub fn grow(&self, extent: FileExtent) -> Result<u64> {
        let end = extent.end();
        let length = fstat(&self.file).map_or(0, |facts| facts.st_size as u64);
        if end <= length {
            return Ok(length);
        }
        let fits = end <= size_limit();
        ensure!(fits, NoMem, "the job's shared memory needs {end} bytes, more than `ulimit -f` allows");
        match ftruncate(&self.file, end as i64) {
            Ok(()) | Err(Errno::EPERM) => Ok(end),
            Err(cause) => Err(error!(NoMem, "cannot grow the job's shared memory to {end} bytes: {cause}")),
        }
    }

    /// The bytes of its pages that have been touched.
    pub fn resident(&self) -> u64 {
        fstat(&self.file).map_or(0, |facts| facts.st_blocks as u64 * 512)
    }

    /// Maps a range that the memory has grown to hold.
    pub fn map(&self, extent: FileExtent) -> Result<Segment> {
        self.map_aligned(extent, 0, 1)
    }

    /// Like [`Self::map`], so that the byte at `at` lies at a multiple of `alignment`, a power of two. Below
    /// the size of a page that is up to `at` alone.
    pub fn map_aligned(&self, extent: FileExtent, at: usize, alignment: usize) -> Result<Segment> {
        let alignment = alignment.max(page_size());
        let is_aligned =
            alignment == page_size() || (extent.offset + at as u64).is_multiple_of(alignment as u64);
        // Under `ulimit -v` there may be room for the range but not for a span.
        if lacks_mappings()
            && is_aligned
            && alignment <= SPAN
            && let Ok(span) = self.span(extent, alignment)
        {
            let start = span.start.wrapping_add((extent.offset - span.extent.offset) as usize);
            return Ok(Segment { start, map: None, _span: Some(span), extent });
        }
        self.map_alone(extent, at, alignment)
    }

    #[cold]
    fn span(&self, inner: FileExtent, alignment: usize) -> Result<Arc<Segment>> {
        let offset = inner.offset - inner.offset % SPAN as u64;
        let extent = FileExtent { offset, len: ((inner.end() - offset) as usize).next_multiple_of(SPAN) };
        let map = || self.map_alone(extent, 0, alignment).inspect(|span| span.set_dumped(false));
        self.spans.get((extent, alignment), None, map)
    }

    fn map_alone(&self, extent: FileExtent, at: usize, alignment: usize) -> Result<Segment> {
        let refused = |cause| error!(NoMem, "cannot map {} bytes of shared memory: {cause}", extent.len);
        if alignment == page_size() {
            let map = MmapOptions::new().offset(extent.offset).len(extent.len).map_raw(&self.file);
            let map = map.map_err(refused)?;
            return Ok(Segment::alone(map.as_mut_ptr(), map, extent));
        }
        let room = MmapOptions::new().len(extent.len.saturating_add(alignment)).no_reserve_swap().map_anon();
        let room = MmapRaw::from(room.map_err(refused)?);
        let start = room.as_mut_ptr().wrapping_add(room.as_ptr().wrapping_add(at).align_offset(alignment));
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: it replaces only pages of `room`, which nothing uses, and which takes it along when dropped.
        let mapped = unsafe {
            libc::mmap(start.cast(), extent.len, access, flags, self.file.as_raw_fd(), extent.offset as i64)
        };
        if mapped == libc::MAP_FAILED {
            return Err(refused(std::io::Error::last_os_error()));
        }
        Ok(Segment::alone(start, room, extent))
    }

    /// Finds or makes a mapping of so many bytes from any offset on. It stays for the next user.
    pub fn view(&self, offset: u64, len: usize) -> Result<View> {
        let at = offset as usize % VIEW;
        let extent = FileExtent { offset: offset - at as u64, len: (at + len.max(1)).next_multiple_of(VIEW) };
        let map = || self.map_aligned(extent, 0, HUGE_PAGE).inspect(|view| view.set_dumped(false));
        Ok(View(self.views.get(extent, Some(extent.len), map)?, at))
    }

    /// Has huge pages hold a range of whole ones that nobody uses yet. Says whether that is worth trying again.
    pub(super) fn make_huge(&self, extent: FileExtent) -> bool {
        const MADV_COLLAPSE: libc::c_int = 25;
        // The kernel collapses only what has a page.
        let has_pages =
            (extent.offset..extent.end()).step_by(HUGE_PAGE).all(|offset| self.write(offset, &[0]));
        self.view(extent.offset, extent.len).is_ok_and(|view| {
            // SAFETY: the advice changes no contents.
            let outcome =
                Errno::result(unsafe { libc::madvise(view.start().cast(), extent.len, MADV_COLLAPSE) });
            has_pages && matches!(outcome, Ok(_) | Err(Errno::EAGAIN))
        })
    }

    /// The pages at an address that map a range, or are to.
    pub fn pages_at(&self, start: usize, FileExtent { offset, len }: FileExtent) -> Pages {
        Pages { start, len, file: self.file.as_raw_fd(), offset }
    }

    /// Writes to a range without mapping it, and says whether that worked.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> bool {
        offset < size_limit() && pwrite(&self.file, bytes, offset as i64) == Ok(bytes.len())
    }

    /// Copies a range without mapping it. It need not be whole pages.
    pub fn read(&self, extent: FileExtent) -> Option<Vec<u8>> {
        let mut bytes = vec![0; extent.len];
        (pread(&self.file, &mut bytes, extent.offset as i64) == Ok(extent.len)).then_some(bytes)
    }

    /// Gives the pages of a range that nobody uses any more back to the system, and says whether it now holds zeroes.
    pub fn punch(&self, extent: FileExtent) -> bool {
        let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        let mut attempts =
            std::iter::repeat_with(|| fallocate(&self.file, punch, extent.offset as i64, extent.len as i64));
        attempts.find(|outcome| *outcome != Err(Errno::EINTR)) == Some(Ok(()))
    }
}

impl From<OwnedFd> for MemoryFile {
    fn from(file: OwnedFd) -> Self {
        let (spans, heap_segments) = Default::default();
        Self { file, spans, heap_segments, views: MappingCache::keeping(KEPT_VIEWS) }
    }
}

impl AsFd for MemoryFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// A byte of a job's memory within a longer mapping.
pub struct View(Arc<Segment>, usize);

impl View {
    pub fn start(&self) -> *mut u8 {
        self.0.start.wrapping_add(self.1)
    }
}

/// A mapped range of a job's memory.
pub struct Segment {
    start: *mut u8,
    /// One of these two holds the pages from `start` on.
    map: Option<MmapRaw>,
    _span: Option<Arc<Segment>>,
    extent: FileExtent,
}

// SAFETY: `start` points into the mapping, which any thread may use and drop.
unsafe impl Send for Segment {}
// SAFETY: as above.
unsafe impl Sync for Segment {}

impl Drop for Segment {
    fn drop(&mut self) {
        MAPPINGS.fetch_sub(self.map.is_some().into(), Relaxed);
    }
}

impl Segment {
    fn alone(start: *mut u8, map: MmapRaw, extent: FileExtent) -> Self {
        MAPPINGS.fetch_add(1, Relaxed);
        Self { start, map: Some(map), _span: None, extent }
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start
    }

    /// Where it lies in the job's memory.
    pub fn extent(&self) -> FileExtent {
        self.extent
    }

    /// Says whether a core dump is to hold it. A dump allocates every page that it holds, also an untouched one.
    /// One in a span is never dumped, since the advice would split that mapping.
    pub fn set_dumped(&self, dumped: bool) {
        let Some(_) = self.map else { return };
        let advice = if dumped { libc::MADV_DODUMP } else { libc::MADV_DONTDUMP };
        // SAFETY: it changes only what a core dump holds.
        unsafe { libc::madvise(self.start.cast(), self.extent.len, advice) };
    }

    /// The array at a place in its layout.
    #[inline]
    pub fn get<T: Shared>(&self, field: Field<T>) -> &[T] {
        assert!(field.offset + field.len * size_of::<T>() <= self.extent.len);
        // SAFETY: the range is mapped while `self` lives, the builder aligned it from a page-aligned
        // base, and `Shared` types are valid in memory that starts as zeroes and that others write.
        unsafe { std::slice::from_raw_parts(self.start.add(field.offset).cast(), field.len) }
    }
}
