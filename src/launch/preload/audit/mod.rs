//! The `LD_AUDIT` library, which tells the system's loader to take the launcher's libraries.
//!
//! This folder is a crate of its own, built by `build/freestanding.rs`; the main crate includes this file for its
//! tests and its constants. It is loaded into every process of a job, so it uses no libc. It defines no hook
//! for calls, and changes the binding of no function but those that start a program (`exec`).
//!
//! The launcher writes a table into the built file: strings that end in NUL. The first is the folder of its
//! descriptors. The auditor's own file and the file that holds the libraries come next, each as a descriptor's
//! number and an [`identity`]. Five strings follow for each library: its names, with `/` between them; its memfd
//! in the same form; and its offset and its length, which for one in [`lz4`]'s form is that after
//! expanding. Numbers are decimal. A name that ends in a dot is a prefix.
#![cfg_attr(rmpi_audit, no_std, no_builtins)]

#[cfg(rmpi_audit)]
mod environment;
#[cfg(rmpi_audit)]
mod exec;
#[cfg(rmpi_audit)]
mod hooks;
#[cfg(any(rmpi_audit, feature = "cli"))]
pub mod lz4;
#[cfg(rmpi_audit)]
mod reach;
#[cfg(rmpi_audit)]
mod symbols;
#[cfg(rmpi_audit)]
mod system;

/// The room for the table.
pub const TABLE_BYTES: usize = 32 << 10;

/// What the table starts with in the built file. The rest is zeroes.
pub const MARK: [u8; 32] = *b"<the launcher writes its table.>";

/// `F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE`, which a memfd has once it is whole.
pub const SEALS: i32 = 2 | 4 | 8;

/// The variables with which a program joins its job, the ticket first. They outlast a wrapper that cleans the
/// environment.
pub const JOINING: [&str; 9] = [
    "RMPI_TICKET",
    "LD_AUDIT",
    "GLIBC_TUNABLES",
    "RMPI_PMI_FD",
    "PMI_FD",
    "PMI_RANK",
    "PMI_SIZE",
    "OMPI_MCA_pml",
    "RMPI_HOLDER",
];

/// The entry with which the launcher stops Open MPI.
#[cfg(any(rmpi_audit, test))]
const STOP_OPEN_MPI: &[u8] = b"OMPI_MCA_pml=rebuild_this_Open_MPI_program_with_rmpirun_cc";

/// Tells a file from another that has come to have its path.
pub const fn identity(device: u64, inode: u64) -> u64 {
    device.rotate_left(32) ^ inode
}

/// One of the launcher's open files.
#[cfg(any(rmpi_audit, test))]
#[derive(Clone, Copy, Debug, PartialEq)]
struct Served {
    descriptor: usize,
    identity: u64,
}

#[cfg(any(rmpi_audit, test))]
struct Table<'a> {
    folder: &'a [u8],
    auditor: Served,
    source: Served,
    libraries: Strings<'a>,
}

#[cfg(any(rmpi_audit, test))]
impl<'a> Table<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        let mut rest = Strings(bytes);
        Self { folder: rest.text(), auditor: rest.file(), source: rest.file(), libraries: rest }
    }
}

/// What has not been read of the table.
#[cfg(any(rmpi_audit, test))]
#[derive(Clone, Copy)]
struct Strings<'a>(&'a [u8]);

#[cfg(any(rmpi_audit, test))]
impl<'a> Strings<'a> {
    fn text(&mut self) -> &'a [u8] {
        let text = self.0.split(|&byte| byte == 0).next().unwrap_or_default();
        self.0 = self.0.get(text.len() + 1..).unwrap_or_default();
        text
    }

    fn number(&mut self) -> usize {
        self.text().iter().fold(0, |sum, digit| sum * 10 + usize::from(digit & 15))
    }

    fn file(&mut self) -> Served {
        Served { descriptor: self.number(), identity: self.number() as u64 }
    }
}

/// What to do about a library that a program asks for.
#[cfg(any(rmpi_audit, test))]
#[derive(Debug, PartialEq)]
enum Verdict {
    Leave,
    /// Load `file`, which is to hold these bytes of the table's source.
    Redirect {
        file: Served,
        offset: usize,
        len: usize,
    },
    RefuseOpenMpi,
}

/// A loop compiles to plain comparisons, where `starts_with` would call libc's `memcmp`.
#[cfg(any(rmpi_audit, test))]
fn begins(text: &[u8], start: &[u8]) -> bool {
    start.len() <= text.len() && start.iter().zip(text).all(|(ours, theirs)| ours == theirs)
}

#[cfg(any(rmpi_audit, test))]
fn equals(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len() && begins(one, other)
}

#[cfg(any(rmpi_audit, test))]
fn judge(path: &[u8], table: &Table<'_>) -> Verdict {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
    let is_among = |names: &[u8]| {
        let mut names = names.split(|&byte| byte == b'/');
        names.any(|known| if known.last() == Some(&b'.') { begins(name, known) } else { equals(name, known) })
    };
    let mut rows = table.libraries;
    while let names @ [_, ..] = rows.text() {
        let (file, offset, len) = (rows.file(), rows.number(), rows.number());
        if is_among(names) {
            return Verdict::Redirect { file, offset, len };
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
        assert_eq!(STOP_OPEN_MPI, crate::job::control::ticket::STOP_OPEN_MPI.join("=").as_bytes());
    }

    #[test]
    fn the_table_starts_with_the_launchers_own_files() {
        let Table { folder, auditor, source, .. } = Table::new(TABLE);
        assert_eq!(folder, b"/proc/7/fd/");
        assert_eq!(auditor, Served { descriptor: 40, identity: 123 });
        assert_eq!(source, Served { descriptor: 41, identity: 456 });
    }

    #[test]
    fn mpich_is_redirected_by_name_and_by_path() {
        let ours =
            Verdict::Redirect { file: Served { descriptor: 43, identity: 89 }, offset: 4096, len: 987 };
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
