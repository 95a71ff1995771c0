//! One rank's descriptor of a file, and all system calls on it.

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{
    AtomicBool,
    Ordering::{AcqRel, Acquire, Release},
};
use std::{slice, thread};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl, posix_fallocate};

use super::background::Backlog;
use super::hints::{DirectionHints, Switch};
use super::mapped::MappedWriter;
use super::runs::{Run, groups, take_bytes, total};
use super::{AccessMode, Direction};
use crate::base::caching::{Caching, FileWriters, invalidate, set_direct};
use crate::base::counters::{self, Counter};
use crate::base::{Error, ErrorClass, Result, ensure, error, lock};
use crate::job::threads;
use crate::shm::size_limit;

/// By these ROMIO is told a file's file system. All of them are reached through the usual calls.
const PREFIXES: [&str; 10] =
    ["ufs", "nfs", "xfs", "lustre", "gpfs", "panfs", "pvfs", "pvfs2", "quobyte", "beegfs"];
/// Copying this much takes about as long as a system call.
const READ_PITCH: usize = 16 << 10;
/// A local file is sieved in pieces that stay in the cache.
const LOCAL_SIEVE: usize = 256 << 10;
/// Mapping a page takes about as long as a system call.
const WRITE_PITCH: usize = 4 << 10;
/// Fewer runs do not pay for a mapping.
const FEWEST_MAPPED: usize = 16;
/// A direct write waits for the server. So many are under way at once, each on a thread that has at least 4 runs.
const DIRECT_WRITERS: usize = 16;
/// A byte that no file has, on which locks are tried out.
const PROBE: Range<u64> = 1 << 62..(1 << 62) + 1;

pub struct PosixFile {
    file: File,
    path: PathBuf,
    /// Whether it has a size and keeps what is written, unlike `/dev/null`.
    stores: bool,
    caching: Caching,
    /// Whether reads and writes go past the cache.
    direct: AtomicBool,
    /// Whether this rank has changed it since the last [`Self::sync`].
    changed: AtomicBool,
    /// The threads of a process share the descriptor, and so its locks.
    locking: Mutex<()>,
    mapped: MappedWriter,
    pub backlog: Backlog,
}

/// The path in a program's name for a file.
pub fn path_of(name: &[u8]) -> &Path {
    let rest = PREFIXES.iter().find_map(|prefix| {
        let (start, rest) = name.split_at_checked(prefix.len())?;
        rest.strip_prefix(b":").filter(|_| start.eq_ignore_ascii_case(prefix.as_bytes()))
    });
    Path::new(OsStr::from_bytes(rest.unwrap_or(name)))
}

pub fn delete(name: &[u8]) -> Result<()> {
    remove(path_of(name))
}

pub fn remove(path: &Path) -> Result<()> {
    fs::remove_file(path).map_err(|cause| failure("delete", path, cause))
}

pub fn failure(verb: &str, path: &Path, cause: impl Into<io::Error>) -> Error {
    let cause = cause.into();
    let class = match cause.raw_os_error().map(Errno::from_raw) {
        Some(Errno::ENOENT) => ErrorClass::NoSuchFile,
        Some(Errno::EEXIST) => ErrorClass::FileExists,
        Some(Errno::EACCES | Errno::EPERM) => ErrorClass::Access,
        Some(Errno::EROFS) => ErrorClass::ReadOnly,
        Some(Errno::ENOSPC) => ErrorClass::NoSpace,
        Some(Errno::EDQUOT) => ErrorClass::Quota,
        Some(Errno::EBUSY | Errno::ETXTBSY | Errno::EAGAIN) => ErrorClass::FileInUse,
        Some(Errno::ENAMETOOLONG | Errno::ENOTDIR | Errno::EISDIR | Errno::ELOOP) => ErrorClass::BadFile,
        Some(Errno::ENOMEM) => ErrorClass::NoMem,
        _ => ErrorClass::Io,
    };
    Error::new(class, format_args!("cannot {verb} {path:?}: {cause}"))
}

impl PosixFile {
    /// Opens a file. With `permissions`, this rank is the one that creates it, if the mode says so.
    pub fn open(
        path: &Path,
        mode: AccessMode,
        permissions: Option<u32>,
        writers: FileWriters,
    ) -> Result<Self> {
        let mut options = OpenOptions::new();
        // Opening a pipe would otherwise wait for its other end.
        options.write(mode.write).custom_flags(libc::O_NONBLOCK);
        if let Some(permissions) = permissions.filter(|_| mode.create) {
            options.create(true).create_new(mode.exclusive).mode(permissions);
        }
        // Only a file that is open for reading can be mapped.
        let file = options.read(true).open(path).or_else(|cause| match cause.kind() {
            ErrorKind::PermissionDenied if !mode.read => options.read(false).open(path),
            // An NFS client remembers that a name was missing, until the folder is opened.
            ErrorKind::NotFound if File::open(path.with_file_name(".")).is_ok() => options.open(path),
            _ => Err(cause),
        });
        let file = file.map_err(|cause| failure("open", path, cause))?;
        let kind = file.metadata().map_err(|cause| failure("open", path, cause))?.file_type();
        ensure!(!kind.is_dir() && !kind.is_fifo(), BadFile, "cannot open {path:?}: it is a folder or a pipe");
        let caching = if kind.is_file() { Caching::of(&file) } else { Caching::Coherent };
        // A file system that has no direct access has no cache of pages either.
        let direct = mode.write && caching.endangers(writers) && set_direct(&file, true).is_ok();
        let (stores, (changed, locking, mapped, backlog)) =
            (kind.is_file() || kind.is_block_device(), Default::default());
        Ok(Self {
            file,
            path: path.to_owned(),
            stores,
            caching,
            direct: direct.into(),
            changed,
            locking,
            mapped,
            backlog,
        })
    }

    fn checked<T>(&self, verb: &str, result: Result<T, impl Into<io::Error>>) -> Result<T> {
        result.map_err(|cause| failure(verb, &self.path, cause))
    }

    pub fn is_local(&self) -> bool {
        self.caching == Caching::Local
    }

    fn is_direct(&self) -> bool {
        self.direct.load(Acquire)
    }

    /// Makes a system call. Some FUSE file systems take direct access only in whole blocks, and then get none.
    fn access<T>(&self, mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let may_be_refused = self.caching == Caching::Unknown && self.is_direct();
        match call() {
            Err(cause) if may_be_refused && cause.raw_os_error() == Some(libc::EINVAL) => {
                set_direct(&self.file, false)?;
                self.direct.store(false, Release);
                call()
            }
            result => result,
        }
    }

    /// Whether reads end where [`Self::size`] says.
    pub fn has_size(&self) -> bool {
        self.stores
    }

    pub fn size(&self) -> Result<u64> {
        self.checked("find the size of", (&self.file).seek(SeekFrom::End(0)))
    }

    /// Comes before every change that reaches up to `end`. Past the limit the kernel would send `SIGXFSZ`.
    fn check_size_limit(&self, end: u64) -> Result<()> {
        let (limit, path, name) = (size_limit(), &self.path, "the file size limit (`ulimit -f`)");
        let fits = end <= limit || !self.stores;
        ensure!(fits, Quota, "cannot write {path:?} up to byte {end}: {name} is {limit} bytes");
        Ok(())
    }

    /// Comes after every change, so that a [`Self::sync`] in another thread cannot clear the mark too early.
    fn mark_changed<T>(&self, result: Result<T>) -> Result<T> {
        self.changed.store(self.stores, Release);
        result
    }

    pub fn set_size(&self, size: u64) -> Result<()> {
        if !self.stores {
            return Ok(());
        }
        if size > self.size()? {
            self.check_size_limit(size)?;
        }
        self.mark_changed(self.checked("resize", self.file.set_len(size)))
    }

    pub fn allocate(&self, size: u64) -> Result<()> {
        if size == 0 || !self.stores {
            return Ok(());
        }
        self.check_size_limit(size)?;
        // Where the server cannot do it, the C library writes a byte to each block: far too many for direct writes.
        self.refresh();
        let direct = |on| if self.is_direct() { set_direct(&self.file, on) } else { Ok(()) };
        let allocated =
            direct(false).and_then(|()| uninterrupted(|| posix_fallocate(&self.file, 0, size.cast_signed())));
        self.mark_changed(self.checked("allocate space for", allocated.and(direct(true))))?;
        // Written back later, those blocks would cover what other nodes have written by then.
        self.flush()
    }

    /// Moves this rank's changes to the storage device.
    pub fn sync(&self) -> Result<()> {
        if !self.changed.swap(false, AcqRel) {
            return Ok(());
        }
        // After a failure, the next call must not succeed for having nothing to do.
        self.checked("write", self.file.sync_data()).or_else(|error| self.mark_changed(Err(error)))
    }

    /// Has a network file system send what it holds back until a descriptor is closed, and report its failures.
    pub fn flush(&self) -> Result<()> {
        if self.is_local() || !self.changed.load(Acquire) {
            return Ok(());
        }
        let close = |duplicate| self.checked("write", nix::unistd::close(duplicate));
        self.file.try_clone().map_or_else(|_| self.sync(), close)
    }

    /// Whether this node may go on reading from its cache what another has changed.
    pub fn may_be_stale(&self) -> bool {
        matches!(self.caching, Caching::Nfs | Caching::Unknown)
    }

    /// Makes this node forget what it has cached of the file, which others may have changed.
    pub fn refresh(&self) {
        if self.stores && !self.is_local() {
            invalidate(&self.file);
        }
    }

    /// Runs `access` while no other that is run this way conflicts with it. It must not wait for a rank.
    pub fn locked<T>(
        &self,
        direction: Direction,
        offsets: &Range<u64>,
        access: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let set = |kind| self.set_lock(kind, offsets);
        let _alone = lock(&self.locking);
        set(if direction == Direction::Read { libc::F_RDLCK } else { libc::F_WRLCK })?;
        let result = access();
        set(libc::F_UNLCK).and(result)
    }

    fn set_lock(&self, kind: i32, offsets: &Range<u64>) -> Result<()> {
        let set = uninterrupted(|| fcntl(&self.file, FcntlArg::F_OFD_SETLKW(&flock(kind, offsets))));
        self.checked("lock", set).map(drop)
    }

    /// Takes or drops a lock that keeps nobody from the data, for [`Self::require_probe`] to find.
    pub fn hold_probe(&self, hold: bool) -> Result<()> {
        self.set_lock(if hold { libc::F_WRLCK } else { libc::F_UNLCK }, &PROBE)
    }

    /// Fails unless this node sees the lock that another rank holds.
    pub fn require_probe(&self) -> Result<()> {
        let (mut found, path) = (flock(libc::F_WRLCK, &PROBE), &self.path);
        self.checked("lock", fcntl(&self.file, FcntlArg::F_OFD_GETLK(&mut found)))?;
        ensure!(
            i32::from(found.l_type) != libc::F_UNLCK,
            UnsupportedOperation,
            "atomic mode needs locks that hold between nodes, and {path:?} has none: mount NFS without \
             `nolock` or `local_lock`, and Lustre with `flock`"
        );
        Ok(())
    }

    /// Fills `bytes` as far as the file goes, and returns how far that is.
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < bytes.len() {
            counters::count(Counter::FileReads);
            match self.access(|| self.file.read_at(&mut bytes[done..], offset + done as u64)) {
                Ok(0) => break,
                Ok(len) => done += len,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => return Err(failure("read", &self.path, cause)),
            }
        }
        Ok(done)
    }

    /// Fills `packed` from the runs, up to the first byte that is beyond the file, and returns how far that is.
    pub fn read_runs(
        &self,
        runs: &[Run],
        packed: &mut [u8],
        hints: DirectionHints,
        sieve: &mut Vec<u8>,
    ) -> Result<usize> {
        let mut done = 0;
        let span = if self.is_local() { hints.buffer.min(LOCAL_SIEVE) } else { hints.buffer };
        for group in groups(runs, pitch(hints, READ_PITCH), span) {
            let (first, end) = (group[0].offset, done + total(group));
            if let [_, .., last] = group {
                let span = (last.end() - first) as usize;
                sieve.resize(span.max(sieve.len()), 0);
                let found = self.read(first, &mut sieve[..span])?;
                for run in group {
                    let start = found.min((run.offset - first) as usize);
                    let piece = &sieve[start..found.min(start + run.len)];
                    packed[done..done + piece.len()].copy_from_slice(piece);
                    done += piece.len();
                }
            } else {
                done += self.read(first, &mut packed[done..end])?;
            }
            if done < end {
                break;
            }
        }
        Ok(done)
    }

    /// Fills the runs from `packed`. If it fails, any of them may be unwritten.
    pub fn write_runs(&self, runs: &[Run], mut packed: &[u8], hints: DirectionHints) -> Result<()> {
        self.check_size_limit(runs.iter().map(|run| run.end()).max().unwrap_or(0))?;
        if self.is_direct() {
            return self.mark_changed(self.write_in_parallel(runs, packed));
        }
        let pitch = if self.is_local() { pitch(hints, WRITE_PITCH) } else { 0 };
        let write = |group| self.write_group(group, take_bytes(&mut packed, group));
        self.mark_changed(groups(runs, pitch, hints.buffer).try_for_each(write))
    }

    fn write_group(&self, mut runs: &[Run], packed: &[u8]) -> Result<()> {
        if runs.len() >= FEWEST_MAPPED {
            // The last run goes first, which makes the file long enough and can never shorten it.
            let last = runs[runs.len() - 1];
            runs = &runs[..runs.len() - 1];
            self.write(last.offset, &packed[packed.len() - last.len..])?;
            if self.mapped.write(&self.file, runs, packed) {
                return Ok(());
            }
        }
        // Also after a mapping has failed, since only this way says why.
        self.write_each(runs, packed)
    }

    fn write_in_parallel(&self, runs: &[Run], mut packed: &[u8]) -> Result<()> {
        thread::scope(|scope| {
            let (mut others, mut outcome) = (Vec::new(), Ok(()));
            for part in runs.chunks(runs.len().div_ceil(DIRECT_WRITERS).max(4)) {
                let bytes = take_bytes(&mut packed, part);
                let write = move || self.write_each(part, bytes);
                let start =
                    || threads::without_signals(|| thread::Builder::new().spawn_scoped(scope, write)).ok();
                // This thread writes the last part, and any that gets no thread.
                match (!packed.is_empty()).then(start).flatten() {
                    Some(other) => others.push(other),
                    None => outcome = outcome.and_then(|()| write()),
                }
            }
            let joined = others.into_iter().map(|other| other.join().expect("a write does not panic"));
            joined.fold(outcome, Result::and)
        })
    }

    fn write_each(&self, runs: &[Run], mut packed: &[u8]) -> Result<()> {
        runs.iter().try_for_each(|run| self.write(run.offset, take_bytes(&mut packed, slice::from_ref(run))))
    }

    /// Goes on after a short write, until all is written or the kernel gives the cause.
    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        counters::count(Counter::FileWrites);
        self.checked("write", self.access(|| self.file.write_all_at(bytes, offset)))
    }

    /// The error for a file that another process has cut short during a read.
    pub fn shrank(&self) -> Error {
        error!(Io, "cannot read {:?}: it became shorter during the read", self.path)
    }
}

fn flock(kind: i32, offsets: &Range<u64>) -> libc::flock {
    let (l_start, l_len) = (offsets.start.cast_signed(), (offsets.end - offsets.start).cast_signed());
    libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start, l_len, l_pid: 0 }
}

/// How far apart runs may be that share a request.
fn pitch(hints: DirectionHints, automatic: usize) -> usize {
    match hints.sieve {
        Switch::Automatic => automatic,
        Switch::Enable => usize::MAX,
        Switch::Disable => 0,
    }
}

fn uninterrupted<T>(mut call: impl FnMut() -> nix::Result<T>) -> nix::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            result => return result,
        }
    }
}
