//! Where the running program keeps its global variables, as its ELF headers tell.

use std::ffi::{c_int, c_void};
use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;

use libc::{Elf64_Phdr, PF_W, PT_GNU_RELRO, PT_LOAD, PT_NOTE, dl_phdr_info};

use crate::shm::page_size;

/// The executable's data. That of shared libraries is not symmetric.
#[derive(Default)]
pub struct Image {
    pub variables: Vec<Variables>,
    /// What no process can write, so that each has the same already.
    pub constants: Vec<Range<usize>>,
    /// The same in processes that run the same executable.
    pub fingerprint: u64,
}

/// Writable pages.
pub struct Variables {
    pub pages: Range<usize>,
    /// The address from which they started as zeroes and not from the file.
    pub zeroes: usize,
}

// `rmpirun cc -static` gathers the data of libc and rmpi below this symbol. Elsewhere it is null.
std::arch::global_asm!(
    ".weak __rmpi_private_end",
    ".hidden __rmpi_private_end",
    ".pushsection .data.rel.ro.rmpi_private_end, \"aw\"",
    ".balign 8",
    ".globl rmpi_private_end_address",
    ".hidden rmpi_private_end_address",
    "rmpi_private_end_address: .quad __rmpi_private_end",
    ".popsection",
);

unsafe extern "C" {
    safe static rmpi_private_end_address: usize;
}

impl Image {
    /// That of this process.
    pub fn find() -> Self {
        unsafe extern "C" fn first(object: *mut dl_phdr_info, _size: usize, image: *mut c_void) -> c_int {
            // SAFETY: the loader describes the executable first, and `image` is what `find` passed.
            unsafe {
                let dl_phdr_info { dlpi_addr, dlpi_phdr, dlpi_phnum, .. } = *object;
                let headers = std::slice::from_raw_parts(dlpi_phdr, dlpi_phnum.into());
                *image.cast() = Image::of(dlpi_addr as usize, headers);
            }
            1
        }
        let mut image = Self::default();
        // SAFETY: the callback runs before this returns.
        unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut image).cast()) };
        image
    }

    /// # Safety
    /// The headers describe an executable that is loaded at `base`.
    unsafe fn of(base: usize, headers: &[Elf64_Phdr]) -> Self {
        static OWN_DATA: std::sync::atomic::AtomicU8 = std::sync::atomic::AtomicU8::new(0);
        let span = |header: &Elf64_Phdr| {
            base + header.p_vaddr as usize..base + (header.p_vaddr + header.p_memsz) as usize
        };
        let of_type = |kind| headers.iter().filter(move |header| header.p_type == kind);
        let (mut image, mut hasher, page) = (Self::default(), DefaultHasher::new(), page_size());
        image.constants.extend(of_type(PT_GNU_RELRO).map(span));
        let fixed_ends: Vec<_> =
            image.constants.iter().map(|relro| relro.end).chain([rmpi_private_end_address]).collect();
        for header in of_type(PT_LOAD) {
            [header.p_vaddr, header.p_filesz, header.p_memsz].into_iter().for_each(|n| hasher.write_u64(n));
            let Range { start, end } = span(header);
            if header.p_flags & PF_W == 0 {
                image.constants.push(start..end);
                continue;
            }
            let within = fixed_ends.iter().copied().filter(|&fixed| start < fixed && fixed <= end + page);
            let first = within.max().unwrap_or(start);
            let pages = first / page * page..end.next_multiple_of(page);
            // In a program that was linked statically by other means, a fork would write to shared libc data.
            if first < end && !pages.contains(&OWN_DATA.as_ptr().addr()) {
                let zeroes = (start + header.p_filesz as usize).next_multiple_of(page);
                image.variables.push(Variables { pages, zeroes });
            }
        }
        for note in of_type(PT_NOTE).map(span) {
            if image.constants.iter().any(|loaded| loaded.start <= note.start && note.end <= loaded.end) {
                let bytes = std::ptr::with_exposed_provenance(note.start);
                // SAFETY: the note, which holds the build's id, lies in a loaded segment.
                hasher.write(unsafe { std::slice::from_raw_parts(bytes, note.len()) });
            }
        }
        image.fingerprint = hasher.finish();
        image
    }

    /// The bytes of all its variables.
    pub fn size(&self) -> usize {
        self.variables.iter().map(|variables| variables.pages.len()).sum()
    }

    /// Each run of variables, with its offset if they are laid end to end.
    pub fn runs(&self) -> impl Iterator<Item = (usize, &Variables)> {
        let runs = self.variables.iter();
        runs.scan(0, |next, run| Some((std::mem::replace(next, *next + run.pages.len()), run)))
    }
}
