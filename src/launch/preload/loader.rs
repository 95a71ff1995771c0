//! Makes the programs of a job load this launcher's libraries, without writing a file.
//!
//! Each library has a memfd, which stays empty until a program asks for it: then the auditor
//! ([`super::audit`]) fills it from the launcher's own file and seals it. So a job pays only for the
//! libraries that it uses, and its ranks share one copy. Ranks open the memfds as `/proc/<launcher>/fd/N`,
//! which works behind wrappers that close inherited descriptors. For containers, where it does not, a program
//! that may be a wrapper inherits them as well.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::slice;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::audit::{MARK, ON_DISK, SEALS, TABLE_BYTES, identity};
use super::embedded::{Bundled, Carried, Embedded, link_name};
use super::linkage::Linkage;
use crate::job::{CONTAINER_PREFIXES, procfs};

/// Serves the libraries for as long as it lives.
pub struct Loader(Option<LoaderFiles>);

struct LoaderFiles {
    audit_path: String,
    /// Whether ranks may open it.
    is_readable: bool,
    carried: &'static [Carried],
    /// The auditor first.
    files: Vec<File>,
}

impl Loader {
    /// Where there is no library or no `/proc`, programs load whatever they were linked against.
    pub fn new(embedded: &Embedded) -> io::Result<Self> {
        let (Ok(folder), false) = (descriptors(), embedded.audit.is_empty()) else { return Ok(Self(None)) };
        let (mut table, mut files) = (format!("{folder}/\0").into_bytes(), Vec::new());
        let mut list = |table: &mut Vec<u8>, file: File| {
            let (found, file) = (file.metadata()?, File::from(renumbered(file.into())));
            write!(table, "{}\0{}\0", file.as_raw_fd(), identity(found.dev(), found.ino()))?;
            files.push(file);
            io::Result::Ok(())
        };
        list(&mut table, memory_file(b"rmpi-audit", MFdFlags::empty())?)?;
        // Only to be named, so it need not be readable.
        list(&mut table, File::options().read(true).custom_flags(libc::O_PATH).open("/proc/self/exe")?)?;
        let mut add = |name: &[u8], heading: &[u8], offset: u64, len: usize| {
            table.extend(heading);
            list(&mut table, memory_file(name, MFdFlags::empty())?)?;
            write!(table, "{offset}\0{len}\0")
        };
        for library in embedded.libraries() {
            add(
                library.sonames[0].as_bytes(),
                library.heading().as_bytes(),
                file_offset(library.bytes),
                library.len,
            )?;
        }
        for Bundled { name, offset, len } in &embedded.bundle {
            add(name, &[name, &b"\0\0\0"[..]].concat(), *offset, *len)?;
        }
        seal(&files[0], &with_table(embedded.audit, &table)?)?;
        Ok(Self(Some(LoaderFiles {
            audit_path: format!("{folder}/{}", files[0].as_raw_fd()),
            is_readable: nix::sys::prctl::get_dumpable()?,
            carried: embedded.files,
            files,
        })))
    }

    /// Adds to the environment that `program` will start with, and keeps what the user has set.
    ///
    /// Gives `None` if the program is sure to load rmpi. Any other may be a wrapper, or run on another MPI, and is to
    /// inherit the descriptors that it gives.
    pub fn serve(&self, program: &Path, environment: &mut Environment) -> Option<Vec<RawFd>> {
        let Some(served) = &self.0 else { return Some(Vec::new()) };
        let program = Linkage::of(program);
        // The first auditor wins, so that of a launcher which started this one does not.
        remove_auditor_on_disk(environment);
        prepend(environment, "LD_AUDIT", &served.audit_path);
        tune(&program, environment);
        let mut sonames = served.carried.iter().flat_map(|file| file.sonames);
        let asks_for_mpi = sonames.any(|soname| program.needs(|name| name == soname.as_bytes()));
        if asks_for_mpi && program.is_auditable() && served.is_readable {
            return None;
        }
        let inherited = format!("/proc/self/fd/{}", served.files[0].as_raw_fd());
        for (name, ours) in [("LD_AUDIT", inherited), ("GLIBC_TUNABLES", tunable(&program))] {
            for prefix in CONTAINER_PREFIXES {
                prepend(environment, &[prefix, name].concat(), &ours);
            }
        }
        Some(served.files.iter().map(File::as_raw_fd).collect())
    }

    /// The same for a `program` that is to replace this process, as a rank of another launcher's job. It inherits
    /// the descriptors, and takes from here only the libraries that that launcher does not have.
    pub fn serve_successor(&self, program: &Path, environment: &mut Environment) -> io::Result<()> {
        let Some(served) = &self.0 else { return Ok(()) };
        for file in &served.files {
            fcntl(file, FcntlArg::F_SETFD(FdFlag::empty()))?;
        }
        let auditors = environment.entry("LD_AUDIT".into()).or_default();
        auditors.push(format!("{}{}", if auditors.is_empty() { "" } else { ":" }, served.audit_path));
        tune(&Linkage::of(program), environment);
        Ok(())
    }
}

/// Makes up for what auditing changes in glibc.
fn tune(program: &Linkage, environment: &mut Environment) {
    // The last tunable wins, so the user's does. One that `rmpirun env` or an outer launcher has set is not the user's.
    let usual = tunable(&Linkage::default());
    remove(environment, "GLIBC_TUNABLES", |entry| entry == usual.as_bytes());
    prepend(environment, "GLIBC_TUNABLES", tunable(program));
    // Asked to clean up at exit, an audited glibc frees blocks that `malloc` never gave. The last option wins.
    let mut options = OsString::from("--run-libc-freeres=no");
    if let Some(own) = environment.get(OsStr::new("VALGRIND_OPTS")) {
        options.extend([OsStr::new(" "), own]);
    }
    environment.insert("VALGRIND_OPTS".into(), options);
    if auditing_slows_lazy_calls() {
        environment.entry("LD_BIND_NOW".into()).or_insert("1".into());
    }
}

/// Has all programs of an environment load the libraries of the tree at `prefix`.
pub fn serve_from_disk(prefix: &Path, environment: &mut Environment) {
    if !remove_auditor_on_disk(environment) {
        tune(&Linkage::default(), environment);
    }
    prepend(environment, "LD_AUDIT", prefix.join("lib").join(ON_DISK));
}

/// Says whether there was one.
fn remove_auditor_on_disk(environment: &mut Environment) -> bool {
    remove(environment, "LD_AUDIT", |path| path.ends_with(ON_DISK.as_bytes()))
}

/// Takes entries out of a variable that is a list with colons, and says whether there were any.
fn remove(environment: &mut Environment, name: &str, is_ours: impl Fn(&[u8]) -> bool) -> bool {
    let Some(list) = environment.get_mut(OsStr::new(name)) else { return false };
    let (ours, others): (Vec<_>, Vec<_>) =
        list.as_bytes().split(|&byte| byte == b':').partition(|entry| is_ours(entry));
    let had_one = !ours.is_empty();
    *list = OsString::from_vec(others.join(&b':'));
    had_one
}

/// A process's variables, by name.
pub type Environment = BTreeMap<OsString, OsString>;

/// Puts an entry first in a variable that is a list with colons.
pub fn prepend(environment: &mut Environment, name: &str, entry: impl AsRef<OsStr>) {
    let list = environment.entry(name.into()).or_default();
    *list = OsString::from_iter([entry.as_ref(), OsStr::new(if list.is_empty() { "" } else { ":" }), list]);
}

impl Embedded {
    /// The shared libraries.
    pub fn libraries(&self) -> impl Iterator<Item = &Carried> {
        self.files.iter().filter(|file| !file.sonames.is_empty())
    }

    /// The auditor that serves the libraries of a tree on disk, and its path in that.
    pub fn auditor_on_disk(&self) -> io::Result<(String, Vec<u8>)> {
        // It has no directory of descriptors, and zero for each number.
        let rows = self.libraries().map(|library| library.heading() + "\0\0\0\0");
        let table = "\0\0\0\0\0".to_owned() + &String::from_iter(rows);
        Ok((format!("lib/{ON_DISK}"), with_table(self.audit, table.as_bytes())?))
    }

    /// The encoding of just what a [`Loader`] serves, compressed. This is what a packed file carries.
    #[cfg(feature = "cli")]
    pub fn encode_for_loader(&self, with_open_mpi: bool) -> Vec<u8> {
        let needed = self.libraries().filter(|library| with_open_mpi || library.interface() != OPEN_MPI);
        let compressed =
            needed.map(|it| Carried { bytes: super::audit::lz4::compress(it.bytes).leak(), ..*it });
        Self { files: Vec::from_iter(compressed).leak(), audit: self.audit, ..Self::default() }.encode()
    }
}

/// What messages call that interface.
const OPEN_MPI: &str = "Open MPI's interface";

impl Carried {
    /// The binary interface of a shared library.
    pub fn interface(&self) -> &'static str {
        match self.path {
            path if path.starts_with("lib/openmpi/") => OPEN_MPI,
            path if path.starts_with("lib/libmpi_abi") => "the standard ABI",
            _ => "MPICH's interface",
        }
    }

    /// The strings with which its row in the auditor's table opens.
    fn heading(&self) -> String {
        let names =
            Vec::from_iter(self.sonames.iter().map(|name| format!("{name}/{name}./{}", link_name(name))));
        format!("{}\0{}\0{}\0", names.join("/"), self.interface(), self.path.trim_start_matches("lib/"))
    }
}

impl Bundled {
    /// Whether the auditor's table has room for libraries of these names, which it has for about 400.
    pub fn fit<'a>(names: impl Iterator<Item = &'a [u8]>) -> bool {
        /// Four numbers at their longest, and two empty strings.
        const ROW_BYTES: usize = 54;
        const FOR_CARRIED: usize = 2 << 10;
        names.map(|name| name.len() + ROW_BYTES).sum::<usize>() < TABLE_BYTES - FOR_CARRIED
    }
}

/// With any auditor, glibc sizes each thread's fixed storage before it has seen the program's libraries,
/// so theirs must fit in the spare bytes. Those come out of every thread's stack: most programs get
/// enough for an allocator such as jemalloc, and only two sanitizers get what they need.
fn tunable(program: &Linkage) -> String {
    let is_greedy = |library: &[u8]| library.starts_with(b"libtsan.so") || library.starts_with(b"liblsan.so");
    format!("glibc.rtld.optional_static_tls={}", if program.needs(is_greedy) { 1 << 20 } else { 4096 })
}

/// With any auditor, an old glibc sends every lazily bound call through a slow trampoline. Its
/// loader's file has the version in its name, which spares reading it.
fn auditing_slows_lazy_calls() -> bool {
    let is_arm = cfg!(target_arch = "aarch64");
    let file =
        fs::read_link(if is_arm { "/lib/ld-linux-aarch64.so.1" } else { "/lib64/ld-linux-x86-64.so.2" });
    file.is_ok_and(|file| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld-2.")))
}

/// Where constant bytes of this program are in its file. Reads none of them.
pub fn file_offset(bytes: &'static [u8]) -> u64 {
    unsafe extern "C" {
        /// The linker's name for the program's ELF header, at the start of its first segment.
        safe static __ehdr_start: libc::Elf64_Ehdr;
    }
    // SAFETY: the kernel says where it has mapped the program's headers, which nothing changes.
    let segments: &[libc::Elf64_Phdr] = unsafe {
        slice::from_raw_parts(libc::getauxval(libc::AT_PHDR) as _, libc::getauxval(libc::AT_PHNUM) as _)
    };
    let mut loaded = segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD).peekable();
    let first = loaded.peek().map_or(0, |segment| segment.p_vaddr);
    let address = (bytes.as_ptr().addr() - (&raw const __ehdr_start).addr()) as u64 + first;
    let segment = loaded.rfind(|segment| segment.p_vaddr <= address).expect("the program has a segment");
    address - segment.p_vaddr + segment.p_offset
}

/// The auditor's image with its table filled in. Having no libc, it could not read a variable.
fn with_table(audit: &[u8], table: &[u8]) -> io::Result<Vec<u8>> {
    if table.len() >= TABLE_BYTES {
        return Err(io::Error::other("it has too many libraries"));
    }
    let at = audit.windows(MARK.len()).position(|bytes| bytes == MARK).expect("the auditor has a table");
    let mut image = audit.to_vec();
    image[at..][..MARK.len()].fill(0);
    image[at..][..table.len()].copy_from_slice(table);
    Ok(image)
}

/// The directory in which other processes find this one's descriptors.
fn descriptors() -> io::Result<String> {
    Ok(format!("/proc/{}/fd", procfs::own_pid().ok_or(Errno::ENOENT)?))
}

/// The path by which other processes open a file that this one has open.
pub fn shared_path(file: &File) -> io::Result<String> {
    Ok(format!("{}/{}", descriptors()?, file.as_raw_fd()))
}

/// Moves a descriptor that ranks may inherit above those that scripts open by number, if the limit allows.
pub fn renumbered(file: OwnedFd) -> OwnedFd {
    /// Below 64, a process's first table of descriptors has room.
    const LOWEST: RawFd = 40;
    // SAFETY: the kernel has just opened it for this process.
    fcntl(&file, FcntlArg::F_DUPFD_CLOEXEC(LOWEST))
        .map_or(file, |moved| unsafe { OwnedFd::from_raw_fd(moved) })
}

/// A file in memory that can be executed.
pub fn program_file(name: &[u8], contents: &[u8]) -> io::Result<File> {
    // Linux 6.3 brought the flag, and can be set to demand it. Earlier kernels refuse it.
    let file = memory_file(name, MFdFlags::from_bits_retain(libc::MFD_EXEC));
    let file = file.or_else(|_| memory_file(name, MFdFlags::empty()))?;
    seal(&file, contents).map(|()| file)
}

fn memory_file(name: &[u8], flags: MFdFlags) -> nix::Result<File> {
    const LONGEST_NAME: usize = 249;
    let flags = flags | MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    memfd_create(&name[..name.len().min(LONGEST_NAME)], flags).map(File::from)
}

fn seal(mut file: &File, contents: &[u8]) -> io::Result<()> {
    if contents.len() as u64 > crate::shm::size_limit() {
        return Err(io::Error::other("`ulimit -f` is too low for the files that it keeps in memory"));
    }
    file.write_all(contents)?;
    fcntl(file, FcntlArg::F_ADD_SEALS(SealFlag::from_bits_retain(SEALS)))?;
    Ok(())
}
