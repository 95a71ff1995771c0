//! Parent-death pipes: when one end closes, the kernel sends SIGKILL for the other. No thread watches.
//!
//! Unlike `PR_SET_PDEATHSIG` that works behind a wrapper. Nothing is ever written, since that would send the signal too.

use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;

/// Not in the libc crate. It is the same on x86-64 and AArch64.
const F_SETSIG: libc::c_int = 10;

/// Kills `target` (a process, or minus a process group) if the pipe's other end closes while `end` is open.
pub fn arm(end: BorrowedFd<'_>, target: i32) -> nix::Result<()> {
    control(end, libc::F_SETOWN, target)?;
    control(end, F_SETSIG, libc::SIGKILL)?;
    control(end, libc::F_SETFL, libc::O_ASYNC)
}

/// Makes it an ordinary pipe again.
pub fn disarm(end: BorrowedFd<'_>) -> nix::Result<()> {
    control(end, libc::F_SETFL, 0)
}

fn control(end: BorrowedFd<'_>, command: libc::c_int, value: libc::c_int) -> nix::Result<()> {
    // SAFETY: each command used here takes an integer.
    Errno::result(unsafe { libc::fcntl(end.as_raw_fd(), command, value) }).map(drop)
}
