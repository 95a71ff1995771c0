//! The files that `rmpirun` carries, and their encoding. `build/carried.rs` lists them, and includes this file.
//!
//! The encoding starts with its own length, as eight little-endian bytes. An index follows: a line with the hash, a
//! line for each file, and an empty line. Then come the files' bytes. The auditor and the self-test's program are
//! the first two. Only the executable that holds an encoding ever reads it.

use std::{io, slice};

/// All that `rmpirun` carries. It is empty in a build that skipped the libraries.
#[derive(Default)]
pub struct Embedded {
    /// The headers and the libraries.
    pub files: &'static [Carried],
    /// The `LD_AUDIT` library.
    pub audit: &'static [u8],
    /// The dynamic program that is a rank of `smoke-test` or `bench` across nodes.
    pub selftest: &'static [u8],
    /// A hash of the files.
    pub hash: u64,
    /// The constant of the running program that all this is in.
    pub encoded: &'static [u8],
    /// The libraries of its program that a packed file holds.
    pub bundle: Vec<Bundled>,
}

impl Embedded {
    /// The bytes that [`decode`](Self::decode) takes.
    pub fn encode(&self) -> Vec<u8> {
        let own = [self.audit, self.selftest].map(|bytes| Carried { path: "", bytes, len: 0, sonames: &[] });
        let (mut index, mut contents) = (format!("{}\n", self.hash), Vec::new());
        for &Carried { path, bytes, len, sonames } in own.iter().chain(self.files) {
            index += &format!("{} {len} {}\n", bytes.len(), [&[path], sonames].concat().join(" "));
            contents.extend_from_slice(bytes);
        }
        let len = (size_of::<u64>() + index.len() + 1 + contents.len()) as u64;
        [&len.to_le_bytes(), index.as_bytes(), b"\n", &contents].concat()
    }

    /// Reads only the index. Its tables are never freed, so a process calls this once.
    ///
    /// # Safety
    /// `start` is that of a constant which [`encode`](Self::encode) has made.
    pub unsafe fn decode(start: *const u8) -> Self {
        // SAFETY: the caller's promise.
        let encoded = unsafe { slice::from_raw_parts(start, u64::from_le_bytes(*start.cast()) as usize) };
        let read = || {
            let rest = encoded.get(size_of::<u64>()..)?;
            let (index, rest) = rest.split_at(rest.windows(2).position(|pair| pair == b"\n\n")?);
            let (mut lines, mut contents) = (str::from_utf8(index).ok()?.lines(), &rest[2..]);
            let hash = lines.next()?.parse().ok()?;
            let files = lines.map(|line| {
                let [stored, len, path, sonames @ ..] = &*Vec::from_iter(line.split(' ')).leak() else {
                    return None;
                };
                let bytes = contents.split_off(..stored.parse().ok()?)?;
                Some(Carried { path, bytes, len: len.parse().ok()?, sonames })
            });
            let ([audit, selftest], files) = files.collect::<Option<Vec<_>>>()?.leak().split_first_chunk()?;
            let (audit, selftest) = (audit.bytes, selftest.bytes);
            Some(Self { files, audit, selftest, hash, encoded, bundle: Vec::new() })
        };
        read().expect("the index is as it was encoded")
    }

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
    /// Its contents, which are constants of the running program. A packed file has them compressed.
    pub bytes: &'static [u8],
    /// Its length when it is not compressed.
    pub len: usize,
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
