//! Writes to the launcher's stdout or stderr without ever waiting for a reader.
//!
//! The descriptor is shared with the shell, so it must not be made nonblocking itself.

use std::fs::File;
use std::io::IsTerminal;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, send};
use nix::unistd::write;

enum WriteMode {
    /// A write does not wait: to a file, or through a nonblocking descriptor of our own.
    Plain,
    Socket,
    /// Ask for room first, and write no more than is then sure to fit.
    Careful,
}

pub struct Sink {
    pub file: OwnedFd,
    mode: WriteMode,
    /// Equal for two sinks that are the same file, pipe or terminal.
    pub identity: (u64, u64),
}

/// Opens a pipe or a terminal a second time, nonblocking.
pub fn reopen(file: BorrowedFd<'_>, write: bool) -> Option<OwnedFd> {
    let mut options = File::options();
    options.read(!write).write(write).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    options.open(format!("/proc/self/fd/{}", file.as_raw_fd())).ok().map(OwnedFd::from)
}

impl Sink {
    pub fn new(shared: BorrowedFd<'_>) -> std::io::Result<Self> {
        let file = File::from(shared.try_clone_to_owned()?);
        let found = file.metadata()?;
        let (file, mode) = if found.file_type().is_fifo() || file.is_terminal() {
            reopen(shared, true).map_or((file.into(), WriteMode::Careful), |own| (own, WriteMode::Plain))
        } else {
            (file.into(), if found.file_type().is_socket() { WriteMode::Socket } else { WriteMode::Plain })
        };
        Ok(Self { file, mode, identity: (found.dev(), found.ino()) })
    }

    /// Writes some of `bytes`, or fails with `EAGAIN`.
    pub fn write(&self, bytes: &[u8]) -> nix::Result<usize> {
        match self.mode {
            WriteMode::Plain => write(&self.file, bytes),
            WriteMode::Socket => {
                send(self.file.as_raw_fd(), bytes, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL)
            }
            WriteMode::Careful => {
                match poll(&mut [PollFd::new(self.file.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO)? {
                    0 => Err(Errno::EAGAIN),
                    _ => write(&self.file, &bytes[..bytes.len().min(libc::PIPE_BUF)]),
                }
            }
        }
    }
}
