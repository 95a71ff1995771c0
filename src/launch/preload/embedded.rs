//! The files that `rmpirun` carries. `build/carried.rs` lists them, and only the binary includes them.

use std::io;

/// All that `rmpirun` carries. It is empty in a build that skipped the libraries.
pub struct Embedded {
    /// The headers and the libraries.
    pub files: &'static [Carried],
    /// The `LD_AUDIT` library.
    pub audit: &'static [u8],
    /// The dynamic program that is a rank of `smoke-test` or `bench` across nodes.
    pub selftest: &'static [u8],
    /// A hash of the files.
    pub hash: u64,
    /// The libraries of its program that a packed file holds.
    pub bundle: Vec<Bundled>,
}

impl Embedded {
    /// Fails in a build that skipped the libraries.
    pub fn require(&self) -> io::Result<()> {
        match self.files {
            [] => Err(io::Error::other("this rmpirun has no C library: build it without RMPI_SKIP_LIBRARY")),
            _ => Ok(()),
        }
    }
}

/// One carried file.
pub struct Carried {
    /// Where it is in an installed tree.
    pub path: &'static str,
    /// Its contents, which are constants of the running program.
    pub bytes: &'static [u8],
    /// For a shared library, every soname that it answers to, its own first.
    pub sonames: &'static [&'static str],
}

/// A library that lies behind the running program, in its file.
pub struct Bundled {
    /// What it is asked for by.
    pub name: Vec<u8>,
    /// Where it starts.
    pub offset: u64,
    /// Its length.
    pub len: usize,
}

/// The name under which `-l` looks for a library: `libmpi.so` for `libmpi.so.12`.
pub fn link_name(soname: &str) -> &str {
    soname.find(".so.").map_or(soname, |at| &soname[..at + ".so".len()])
}
