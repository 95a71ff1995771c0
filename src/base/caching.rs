//! How a file system caches a file, and whether writes have to go past that cache.
//!
//! An NFS client widens a write to its whole cached page, of any size, and so undoes what another client has
//! written to the same page. With `O_DIRECT` it sends just the bytes given, at any alignment. Range locks have the
//! same effect, but cost two more round trips, and do nothing on a mount with `nolock`.

use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;

use nix::fcntl::{FcntlArg, OFlag, PosixFadviseAdvice, fcntl, posix_fadvise};
use nix::sys::statfs::{self, FsType};

/// Who keeps a file's pages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caching {
    /// All who write it share one cache.
    Local,
    /// Each NFS client does.
    Nfs,
    /// SMB, 9P and FUSE: as for NFS under some mount options. They also hold files that no other machine sees.
    Unknown,
    /// The file system keeps its clients' caches coherent, as Lustre, GPFS and Ceph do.
    Coherent,
}

/// Where else a file may be written while it is open.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileWriters {
    /// The program promises that nobody else opens it, and its ranks are on one node.
    ThisNode,
    OtherJobs,
    /// The job has several nodes.
    OtherNodes,
}

impl Caching {
    pub fn of(file: &File) -> Self {
        const CIFS: FsType = FsType(0xff53_4d42);
        const SMB2: FsType = FsType(0xfe53_4d42);
        const PLAN9: FsType = FsType(0x0102_1997);
        match statfs::fstatfs(file).map(|system| system.filesystem_type()) {
            Ok(
                statfs::EXT4_SUPER_MAGIC
                | statfs::XFS_SUPER_MAGIC
                | statfs::BTRFS_SUPER_MAGIC
                | statfs::F2FS_SUPER_MAGIC
                | statfs::TMPFS_MAGIC
                | statfs::OVERLAYFS_SUPER_MAGIC,
            ) => Self::Local,
            Ok(statfs::NFS_SUPER_MAGIC) => Self::Nfs,
            Ok(CIFS | SMB2 | PLAN9 | statfs::FUSE_SUPER_MAGIC) | Err(_) => Self::Unknown,
            Ok(_) => Self::Coherent,
        }
    }

    /// Whether a write through the cache might undo one of these writers'.
    pub fn endangers(self, writers: FileWriters) -> bool {
        match self {
            Self::Local | Self::Coherent => false,
            Self::Nfs => writers != FileWriters::ThisNode,
            Self::Unknown => writers == FileWriters::OtherNodes,
        }
    }
}

/// Has reads and writes go past the cache, or through it again.
pub fn set_direct(file: &File, direct: bool) -> nix::Result<()> {
    let mut flags = OFlag::from_bits_retain(fcntl(file, FcntlArg::F_GETFL)?);
    flags.set(OFlag::O_DIRECT, direct);
    fcntl(file, FcntlArg::F_SETFL(flags)).map(drop)
}

/// Makes this node forget a file's cached attributes and pages. It only advises: if the server is out of reach, the
/// next access says so.
pub fn invalidate(file: &File) {
    let mut found = MaybeUninit::<libc::statx>::uninit();
    let (flags, mask) = (libc::AT_EMPTY_PATH | libc::AT_STATX_FORCE_SYNC, libc::STATX_BASIC_STATS);
    // SAFETY: the path is a string, and `found` has room for the answer.
    unsafe { libc::syscall(libc::SYS_statx, file.as_raw_fd(), c"".as_ptr(), flags, mask, &raw mut found) };
    let _ = posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
}
