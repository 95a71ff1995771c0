//! The table that the launcher writes into the built file, and which libraries it redirects.
//!
//! It is strings that end in NUL. The first is the directory of its descriptors, or empty for an auditor
//! [on disk](super::ON_DISK). The auditor's own file and the file that holds the libraries come next, each as a
//! descriptor's number and an [`identity`](super::identity). Seven strings follow for each library: its names, with
//! `/` between them and its own first; its binary interface, if it is rmpi's; its path under `lib`; its memfd in the
//! same form; and its offset and its length, which for one in LZ4's form is that after expanding. Numbers are
//! decimal. A name that ends in a dot is a prefix.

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

/// A library that is served.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Library<'a> {
    names: &'a [u8],
    pub interface: &'a [u8],
    pub path: &'a [u8],
    /// It is to hold the bytes of the table's source at this offset and of this length.
    pub file: OpenFile,
    pub offset: usize,
    pub len: usize,
}

#[cfg(rmpi_audit)]
impl<'a> Library<'a> {
    pub fn soname(&self) -> &'a [u8] {
        self.names.split(|&byte| byte == b'/').next().unwrap_or_default()
    }
}

/// A loop compiles to plain comparisons, where `starts_with` would call libc's `memcmp`.
pub fn begins(text: &[u8], start: &[u8]) -> bool {
    start.len() <= text.len() && start.iter().zip(text).all(|(ours, theirs)| ours == theirs)
}

pub fn equals(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len() && begins(one, other)
}

pub fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

fn is_among(path: &[u8], names: &[u8]) -> bool {
    let (name, mut names) = (file_name(path), names.split(|&byte| byte == b'/'));
    names.any(|known| if known.last() == Some(&b'.') { begins(name, known) } else { equals(name, known) })
}

impl<'a> Table<'a> {
    /// The libraries that answer to a name or a path. Only `libmpi.so` has several.
    pub fn answering(&self, path: &[u8]) -> impl Iterator<Item = Library<'a>> {
        let mut rows = self.libraries;
        let row = move || {
            let (names, interface, path) =
                (Some(rows.text()).filter(|it| !it.is_empty())?, rows.text(), rows.text());
            Some(Library {
                names,
                interface,
                path,
                file: rows.file(),
                offset: rows.number(),
                len: rows.number(),
            })
        };
        core::iter::from_fn(row).filter(move |library| is_among(path, library.names))
    }
}

/// Whether it is a library of Open MPI's that rmpi cannot stand in for: of a release before 3.0, or for OpenSHMEM.
pub fn is_refused(path: &[u8]) -> bool {
    is_among(path, b"libmpi.so.20/libmpi.so.20./liboshmem.so.40/liboshmem.so.40.")
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &[u8] = b"/proc/7/fd/\x0040\x00123\x0041\x00456\0liba.so.1\0\0\x0042\x007\x000\x001\0\
        libmpi.so.12/libmpi.so.12./libmpi.so/libmpich.so.12\0M\0m\x0043\x0089\x004096\x00987\0\
        libmpi.so.40/libmpi.so\0O\0o\x0044\x0090\x001\x002\0\0\0";

    fn interfaces(name: &str) -> Vec<u8> {
        Table::new(TABLE).answering(name.as_bytes()).flat_map(|library| library.interface.to_vec()).collect()
    }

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
    fn a_library_answers_to_its_names_and_to_paths() {
        for name in ["libmpi.so.12", "libmpich.so.12", "./libmpi.so.12.5.1"] {
            let Library { file, offset, len, .. } =
                Table::new(TABLE).answering(name.as_bytes()).next().unwrap();
            assert_eq!((file, offset, len), (OpenFile { descriptor: 43, identity: 89 }, 4096, 987), "{name}");
        }
        assert_eq!(interfaces("libmpi.so.40"), b"O");
        assert_eq!(interfaces("/a b/libmpi.so"), b"MO");
    }

    #[test]
    fn old_open_mpi_and_its_openshmem_are_refused() {
        assert!(is_refused(b"libmpi.so.20") && is_refused(b"/usr/lib/liboshmem.so.40.30.2"));
    }

    #[test]
    fn other_libraries_are_left_alone() {
        for name in ["", "libc.so.6", "libmpicxx.so.12", "libmpi.so.120", "mylibmpi.so", "libmpi.so/x.so"] {
            assert!(interfaces(name).is_empty() && !is_refused(name.as_bytes()), "{name}");
        }
    }
}
