//! The table that the launcher writes into the built file, and which libraries it redirects.
//!
//! It is strings that end in NUL. The first is the directory of its
//! descriptors. The auditor's own file and the file that holds the libraries come next, each as a descriptor's
//! number and an [`identity`](super::identity). Five strings follow for each library: its names, with `/` between them; its memfd
//! in the same form; and its offset and its length, which for one in LZ4's form is that after
//! expanding. Numbers are decimal. A name that ends in a dot is a prefix.

/// One of the launcher's open files.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OpenFile {
    pub descriptor: usize,
    pub identity: u64,
}

pub struct Table<'a> {
    pub folder: &'a [u8],
    pub auditor: OpenFile,
    pub source: OpenFile,
    libraries: Strings<'a>,
}

impl<'a> Table<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut rest = Strings(bytes);
        Self { folder: rest.text(), auditor: rest.file(), source: rest.file(), libraries: rest }
    }
}

#[cfg(rmpi_audit)]
pub fn table() -> Table<'static> {
    use super::{MARK, TABLE_BYTES};
    #[repr(C)]
    struct Room([u8; MARK.len()], [u8; TABLE_BYTES - MARK.len()]);
    static TABLE: Room = Room(MARK, [0; _]);
    // SAFETY: the table is that many bytes. Its address is read in a way that the compiler cannot see
    // through, so it assumes nothing about bytes that the launcher has replaced.
    Table::new(unsafe { &*core::ptr::read_volatile(&(&raw const TABLE)).cast::<[u8; TABLE_BYTES]>() })
}

/// What has not been read of the table.
#[derive(Clone, Copy)]
struct Strings<'a>(&'a [u8]);

impl<'a> Strings<'a> {
    fn text(&mut self) -> &'a [u8] {
        let text = self.0.split(|&byte| byte == 0).next().unwrap_or_default();
        self.0 = self.0.get(text.len() + 1..).unwrap_or_default();
        text
    }

    fn number(&mut self) -> usize {
        self.text().iter().fold(0, |sum, digit| sum * 10 + usize::from(digit & 15))
    }

    fn file(&mut self) -> OpenFile {
        OpenFile { descriptor: self.number(), identity: self.number() as u64 }
    }
}

/// What to do about a library that a program asks for.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Leave,
    /// Load the file, which is to hold the bytes of the table's source at this offset and of this length.
    Redirect(OpenFile, usize, usize),
    RefuseOpenMpi,
}

/// A loop compiles to plain comparisons, where `starts_with` would call libc's `memcmp`.
pub fn begins(text: &[u8], start: &[u8]) -> bool {
    start.len() <= text.len() && start.iter().zip(text).all(|(ours, theirs)| ours == theirs)
}

pub fn equals(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len() && begins(one, other)
}

pub fn judge(path: &[u8], table: &Table<'_>) -> Verdict {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
    let is_among = |names: &[u8]| {
        let mut names = names.split(|&byte| byte == b'/');
        names.any(|known| if known.last() == Some(&b'.') { begins(name, known) } else { equals(name, known) })
    };
    let mut rows = table.libraries;
    while let names @ [_, ..] = rows.text() {
        let (file, offset, len) = (rows.file(), rows.number(), rows.number());
        if is_among(names) {
            return Verdict::Redirect(file, offset, len);
        }
    }
    if is_among(b"libmpi.so.20/libmpi.so.20./libmpi.so.40/libmpi.so.40.") {
        return Verdict::RefuseOpenMpi;
    }
    Verdict::Leave
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &[u8] = b"/proc/7/fd/\x0040\x00123\x0041\x00456\0liba.so.1\x0042\x007\x000\x001\0\
        libmpi.so.12/libmpi.so.12./libmpi.so/libmpich.so.12\x0043\x0089\x004096\x00987\0\0\0";

    #[test]
    fn the_entry_that_stops_open_mpi_is_the_launchers() {
        let launchers = crate::job::control::ticket::STOP_OPEN_MPI.join("=");
        assert_eq!(super::super::STOP_OPEN_MPI, launchers.as_bytes());
    }

    #[test]
    fn the_table_starts_with_the_launchers_own_files() {
        let Table { folder, auditor, source, .. } = Table::new(TABLE);
        assert_eq!(folder, b"/proc/7/fd/");
        assert_eq!(auditor, OpenFile { descriptor: 40, identity: 123 });
        assert_eq!(source, OpenFile { descriptor: 41, identity: 456 });
    }

    #[test]
    fn mpich_is_redirected_by_name_and_by_path() {
        let ours = Verdict::Redirect(OpenFile { descriptor: 43, identity: 89 }, 4096, 987);
        for name in ["libmpi.so.12", "libmpich.so.12", "libmpi.so", "/a b/libmpi.so", "./libmpi.so.12.5.1"] {
            assert_eq!(judge(name.as_bytes(), &Table::new(TABLE)), ours, "{name}");
        }
    }

    #[test]
    fn open_mpi_is_refused() {
        for name in ["libmpi.so.40", "libmpi.so.20", "/usr/lib/libmpi.so.40.30.4"] {
            assert_eq!(judge(name.as_bytes(), &Table::new(TABLE)), Verdict::RefuseOpenMpi, "{name}");
        }
    }

    #[test]
    fn other_libraries_are_left_alone() {
        for name in ["", "libc.so.6", "libmpicxx.so.12", "libmpi.so.120", "mylibmpi.so", "libmpi.so/x.so"] {
            assert_eq!(judge(name.as_bytes(), &Table::new(TABLE)), Verdict::Leave, "{name}");
        }
    }
}
