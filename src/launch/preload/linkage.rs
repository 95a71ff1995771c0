//! What a program's file says about the libraries and the MPI that it uses.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::ptr::null_mut;

use memmap2::Mmap;
use object::elf::{DT_NEEDED, FileHeader64};
use object::read::elf::{Dyn, FileHeader};
use object::{Endianness, Object, ObjectSymbol, ReadCache};

use crate::job::RECOVERY_SOCKET;

/// A program that is no readable, dynamic ELF file has the default.
#[derive(Default)]
pub struct Linkage {
    needed: Vec<Vec<u8>>,
    /// Whether it runs with other rights than its caller's, so that the loader ignores `LD_AUDIT`.
    is_privileged: bool,
}

impl Linkage {
    pub fn of(program: &Path) -> Self {
        let read = || {
            let (native, file) = (Endianness::default(), File::open(program).ok()?);
            // SAFETY: with no buffer the call only reads the name.
            let capabilities =
                unsafe { libc::fgetxattr(file.as_raw_fd(), c"security.capability".as_ptr(), null_mut(), 0) };
            let sets_id = file.metadata().ok()?.mode() & (libc::S_ISUID | libc::S_ISGID) != 0;
            let file = &ReadCache::new(file);
            let sections = FileHeader64::<Endianness>::parse(file).ok()?.sections(native, file).ok()?;
            let (entries, names) = sections.dynamic(native, file).ok()??;
            let names = sections.strings(native, file, names).ok()?;
            let needed = entries.iter().filter(|entry| entry.tag32(native) == Some(DT_NEEDED));
            let needed =
                needed.filter_map(|entry| Some(names.get(entry.d_val(native) as u32).ok()?.to_vec()));
            Some(Self { needed: needed.collect(), is_privileged: sets_id || capabilities > 0 })
        };
        read().unwrap_or_default()
    }

    pub fn needs(&self, such: impl Fn(&[u8]) -> bool) -> bool {
        self.needed.iter().any(|name| such(name))
    }

    /// Whether its loader heeds `LD_AUDIT`.
    pub fn is_auditable(&self) -> bool {
        !self.is_privileged && self.needs(|name| name == b"libc.so.6")
    }
}

/// Maps the file of a program or library that runs, or has just run.
pub fn map_program(path: &Path) -> Option<Mmap> {
    // SAFETY: it is only read, and nobody may change a program that runs.
    unsafe { Mmap::map(&File::open(path).ok()?) }.ok()
}

/// Whether a program itself calls a library's `MPI_Init`, from C or from Fortran.
pub fn calls_init(program: &Path) -> bool {
    let Some(bytes) = map_program(program) else { return false };
    let Ok(file) = object::File::parse(&*bytes) else { return false };
    let mut imports = file.dynamic_symbols().filter(|it| it.is_undefined()).filter_map(|it| it.name().ok());
    imports.any(|name| name.starts_with("MPI_Init") || name.starts_with("mpi_init"))
}

/// The MPI that is implemented in a program or a library.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Implementation {
    /// It finds its launcher whatever its environment.
    Rmpi,
    WithPmi,
    WithoutPmi,
}

impl Implementation {
    /// `None` if the file defines no `MPI_Init`, or has no symbols that tell.
    pub fn in_file(path: &Path) -> Option<Self> {
        let bytes = &*map_program(path)?;
        let file = object::File::parse(bytes).ok()?;
        let mut symbols = file.dynamic_symbols().chain(file.symbols());
        let defines_init =
            symbols.any(|it| !it.is_undefined() && !it.is_local() && it.name() == Ok("MPI_Init"));
        // SAFETY: the call reads the two slices.
        let mentions = |text: &str| unsafe {
            !libc::memmem(bytes.as_ptr().cast(), bytes.len(), text.as_ptr().cast(), text.len()).is_null()
        };
        defines_init.then(|| match () {
            _ if mentions(RECOVERY_SOCKET) => Self::Rmpi,
            _ if mentions("PMI_FD") => Self::WithPmi,
            _ => Self::WithoutPmi,
        })
    }
}
