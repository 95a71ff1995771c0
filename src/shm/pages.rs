//! Copies and replaces pages of the job's memory that the program has pointers into.
//!
//! A page that nobody has touched is a *hole* in the file. Reading it through a mapping would allocate it, which
//! nothing here does. The calls are raw ones, because sanitizers watch libc's and take locks in them, and reading
//! between variables makes them report an error.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, c_long, syscall};

use super::page_size;

/// The size of a huge page, where the usual ones have 4 KiB.
pub const HUGE_PAGE: usize = 2 << 20;

pub const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;
const PRIVATE: i32 = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

/// Whole pages of this process, and where the job's memory holds them.
#[derive(Clone, Copy)]
pub struct Pages {
    pub start: usize,
    pub len: usize,
    pub file: RawFd,
    pub offset: u64,
}

/// Whether a descriptor is still the job's. A program that has finalized may close all that it has.
pub(super) fn is_open(file: RawFd) -> bool {
    // SAFETY: the call only asks.
    let seals = unsafe { libc::fcntl(file, libc::F_GET_SEALS) };
    seals >= 0 && seals & libc::F_SEAL_SHRINK != 0
}

/// Finds what is no hole. The kernel's search for a hole does not stop with the pages asked about, so this keeps the
/// last answer, and pages are best given in the order of the file.
#[derive(Default)]
pub struct Scan {
    /// The last file, and whether it [`is_open`].
    file: Option<(RawFd, bool)>,
    /// A hole from the first offset to the second, and data from there to the third.
    known: [u64; 3],
}

impl Scan {
    /// The runs that are no holes, in bytes from the start, unless the file has been closed.
    fn touched(&mut self, pages: Pages) -> Option<impl Iterator<Item = Range<usize>>> {
        if self.file.is_none_or(|(file, _)| file != pages.file) {
            *self = Self { file: Some((pages.file, is_open(pages.file))), known: [0; 3] };
        }
        let (mut at, end) = (pages.offset, pages.offset + pages.len as u64);
        let seek = move |from: u64, what| {
            // SAFETY: nothing else uses the file's position.
            u64::try_from(unsafe { libc::lseek(pages.file, from as i64, what) }).unwrap_or(u64::MAX)
        };
        self.file.filter(|&(_, is_open)| is_open)?;
        Some(std::iter::from_fn(move || {
            if at < end && !(self.known[0]..self.known[2]).contains(&at) {
                let data = seek(at, libc::SEEK_DATA);
                let hole = if data < end { seek(data, libc::SEEK_HOLE).max(data + 1) } else { data };
                self.known = [at, data, hole];
            }
            let start = at.max(self.known[1]);
            (start < end).then(|| {
                at = end.min(self.known[2]);
                (start - pages.offset) as usize..(at - pages.offset) as usize
            })
        }))
    }
}

impl Pages {
    /// The bytes that a [copy](Self::copy_to) takes.
    pub fn touched_bytes(self, scan: &mut Scan) -> usize {
        scan.touched(self).map_or(self.len, |runs| runs.map(|run| run.len()).sum())
    }

    /// Copies them to an address.
    ///
    /// # Safety
    /// They are mapped, and as many pages of zeroes at `start` may be written.
    pub unsafe fn copy_to(self, start: usize, scan: &mut Scan) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(mut runs) = scan.touched(self) {
                return runs.try_for_each(|run| Self { start, ..self }.transfer(libc::SYS_pread64, run));
            }
            let word = with_exposed_provenance_mut::<u64>;
            let words = (0..self.len).step_by(8).map(|at| (at, word(self.start + at).read_volatile()));
            words.filter(|&(_, value)| value != 0).for_each(|(at, value)| *word(start + at) = value);
            Ok(())
        }
    }

    /// Copies a part, in bytes from the start, into the file.
    ///
    /// # Safety
    /// That part is mapped, and nobody else uses its place in the file.
    pub unsafe fn write(self, part: Range<usize>) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(libc::SYS_pwrite64, part) }
    }

    /// Copies into the file those that hold anything but zeroes. From the address `zeroes` on they began as such, so
    /// those that nobody has touched are not even read. It allocates nothing.
    ///
    /// # Safety
    /// They are mapped, nothing writes to them meanwhile, and their place in the file is an unused hole.
    pub unsafe fn write_touched(self, zeroes: usize, pagemap: &PageMap) -> io::Result<()> {
        let (page, mut first) = (page_size(), 0);
        // SAFETY: the caller's promise.
        unsafe {
            let is_zero = |word| with_exposed_provenance_mut::<u64>(word).read_volatile() == 0;
            for (at, is_touched) in pagemap.touched(self.start..self.start + self.len) {
                if (at >= zeroes && !is_touched) || (at..at + page).step_by(8).all(is_zero) {
                    self.write(std::mem::replace(&mut first, at + page - self.start)..at - self.start)?;
                }
            }
            self.write(first..self.len)
        }
    }

    /// Runs `pread` or `pwrite` until all of a valid part is done.
    unsafe fn transfer(self, call: c_long, mut part: Range<usize>) -> io::Result<()> {
        while !part.is_empty() {
            let (address, offset) = (self.start + part.start, self.offset + part.start as u64);
            // SAFETY: the caller's promise.
            match unsafe { syscall(call, self.file, address, part.len(), offset) } {
                done @ 1.. => part.start += done as usize,
                _ => return Err(io::Error::last_os_error()),
            }
        }
        Ok(())
    }

    /// Maps the file in their place.
    ///
    /// # Safety
    /// The file has the same contents.
    pub unsafe fn share(self) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { map(self.start, self.len, MAP_SHARED | MAP_FIXED, self.file, self.offset) }.map(drop)
    }

    /// Makes them private with no store of another thread lost: the file is mapped to be copied on write, and then each
    /// page is written. Their place in the file can be punched out afterwards, and must then hold only zeroes.
    ///
    /// # Safety
    /// They map that range of the file and can be written, and no other process writes to them.
    pub unsafe fn unshare(self) -> io::Result<()> {
        let mut scan = Scan::default();
        // The search begins with the first step, and so after the last store to the file.
        let touched = scan.touched(self).ok_or(io::ErrorKind::NotFound)?;
        // SAFETY: the caller's promise, and neither step changes the contents.
        unsafe {
            map(self.start, self.len, MAP_PRIVATE | MAP_FIXED, self.file, self.offset)?;
            for at in touched.flat_map(|run| run.step_by(page_size())) {
                let byte = AtomicU8::from_ptr(with_exposed_provenance_mut(self.start + at));
                let _ = byte.fetch_update(Relaxed, Relaxed, Some);
            }
        }
        Ok(())
    }

    /// Maps private zeroes in the place of each hole of at least `least` bytes. Reading those costs no memory.
    ///
    /// # Safety
    /// The pages are mapped, and what is stored into the holes from now on need not be shared.
    pub unsafe fn unshare_holes(self, least: usize, scan: &mut Scan) {
        let Some(touched) = scan.touched(self) else { return };
        let mut start = 0;
        for run in touched.chain(std::iter::once(self.len..self.len)) {
            if run.start - start >= least {
                // SAFETY: the caller's promise, and the contents stay the same. After a failure the hole is shared.
                let _ = unsafe { map(self.start + start, run.start - start, PRIVATE | MAP_FIXED, -1, 0) };
            }
            start = run.end;
        }
    }
}

/// Says which of this process's pages are in memory or in swap. Without `/proc`, all are.
pub struct PageMap(Option<File>);

impl PageMap {
    pub fn open() -> Self {
        Self(File::open("/proc/self/pagemap").ok())
    }

    /// The address of each of some pages, and whether it is.
    fn touched(&self, pages: Range<usize>) -> impl Iterator<Item = (usize, bool)> {
        const TOUCHED: u64 = 3 << 62;
        const BATCH: usize = 512;
        let (file, page, end) = (self.0.as_ref().map_or(-1, File::as_raw_fd), page_size(), pages.end);
        pages.step_by(BATCH * page).flat_map(move |first| {
            let mut entries = [TOUCHED; BATCH];
            // SAFETY: the call writes only `entries`.
            unsafe { syscall(libc::SYS_pread64, file, entries.as_mut_ptr(), 8 * BATCH, first / page * 8) };
            (first..end).step_by(page).zip(entries.map(|entry| entry & TOUCHED != 0))
        })
    }

    pub fn has_all(&self, pages: Range<usize>) -> bool {
        self.touched(pages).all(|(_, is_touched)| is_touched)
    }
}

/// Maps the pages of a range of shared memory now, which is several times as fast as a fault for each. It fills holes.
pub fn populate(range: Range<usize>) {
    const MADV_POPULATE_READ: c_long = 22;
    let start = range.start - range.start % page_size();
    // SAFETY: the advice changes no contents. Without it the pages are mapped as they are used.
    unsafe { syscall(libc::SYS_madvise, start, range.end - start, MADV_POPULATE_READ) };
}

/// Maps private zeroes in the place of some pages.
///
/// # Safety
/// Nothing needs what they hold.
pub unsafe fn discard(pages: Range<usize>) -> io::Result<()> {
    // SAFETY: the caller's promise. With the flags that an allocator uses, the kernel can join them to their neighbors.
    unsafe { map(pages.start, pages.len(), MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) }.map(drop)
}

/// Private memory for a copy of adjacent [`Pages`].
pub struct Snapshot {
    start: usize,
    len: usize,
}

impl Snapshot {
    /// Maps zeroes.
    pub fn new(len: usize) -> io::Result<Self> {
        // SAFETY: both calls are about a new mapping.
        unsafe {
            let start = map(0, len, PRIVATE, -1, 0)?;
            // Huge pages would fill the holes.
            syscall(libc::SYS_madvise, start, len, libc::MADV_NOHUGEPAGE);
            Ok(Self { start, len })
        }
    }

    pub fn start(&self) -> usize {
        self.start
    }

    /// Moves it to an address.
    ///
    /// # Safety
    /// The pages there are those that it is a copy of, and may be replaced.
    pub unsafe fn restore(self, address: usize) -> io::Result<()> {
        let flags = c_long::from(libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
        // SAFETY: the caller's promise.
        checked(unsafe { syscall(libc::SYS_mremap, self.start, self.len, self.len, flags, address) })?;
        std::mem::forget(self);
        Ok(())
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        unsafe { syscall(libc::SYS_munmap, self.start, self.len) };
    }
}

/// Allows or forbids all access to whole pages.
///
/// # Safety
/// Nothing that relies on access loses it.
pub unsafe fn set_accessible(start: usize, len: usize, accessible: bool) -> io::Result<()> {
    // SAFETY: the caller's promise.
    unsafe { protect(start..start + len, if accessible { READ_WRITE } else { libc::PROT_NONE }) }
}

/// # Safety
/// As for [`set_accessible`].
pub unsafe fn protect(pages: Range<usize>, access: i32) -> io::Result<()> {
    // SAFETY: the caller's promise.
    checked(unsafe { syscall(libc::SYS_mprotect, pages.start, pages.len(), c_long::from(access)) }).map(drop)
}

/// As for `mmap`.
unsafe fn map(start: usize, len: usize, flags: i32, file: RawFd, offset: u64) -> io::Result<usize> {
    let [access, flags, file] = [READ_WRITE, flags, file].map(c_long::from);
    // SAFETY: the caller's promise.
    checked(unsafe { syscall(libc::SYS_mmap, start, len, access, flags, file, offset) })
}

fn checked(result: c_long) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}
