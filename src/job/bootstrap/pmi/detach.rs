//! Makes the node proxy's process out of a copy of a rank's.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, pipe2};

use crate::base::{Result, error};
use crate::job::threads::without_signals;
use crate::job::{close_from, retry};

/// Starts a process that runs `work`, with the listener and a pipe that closes when this process ends. It is no child of
/// this one, whose program may wait for all of its own.
pub fn fork(listener: OwnedFd, work: impl FnOnce(OwnedFd, OwnedFd)) -> Result<()> {
    let failed = |cause: Errno| error!(Other, "cannot start a steward for its node: {}", cause.desc());
    let (first, kept) = pipe2(OFlag::O_CLOEXEC).map_err(failed)?;
    // The proxy keeps all signals blocked, so none of the program's handlers runs in it.
    // SAFETY: glibc makes its allocator usable after a fork, and the proxy takes no other lock. Neither
    // process returns to the program. Nothing in the proxy names the descriptors that it closes again.
    let forked = without_signals(|| unsafe {
        let forked = nix::unistd::fork()?;
        if forked.is_child() {
            if libc::fork() == 0 {
                let [listener, first] = close_all_but([&listener, &first]);
                let _ = catch_unwind(AssertUnwindSafe(|| work(listener, first)));
            }
            libc::_exit(0);
        }
        Ok(forked)
    });
    if let ForkResult::Parent { child } = forked.map_err(failed)? {
        // It fails only if the program has reaped the child itself.
        let _ = retry(|| waitpid(child, None));
    }
    std::mem::forget(kept);
    Ok(())
}

/// Lets go of all the program's files but its stderr and these two, which move to 0 and 1.
///
/// # Safety
/// No descriptor that was open before is used or dropped afterwards.
unsafe fn close_all_but(kept: [&OwnedFd; 2]) -> [OwnedFd; 2] {
    let _ = nix::sys::prctl::set_name(c"rmpi-steward");
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((1024, 1024));
    let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    // SAFETY: the caller has promised that nothing misses what is closed.
    unsafe {
        // In a program without stdin or stdout, the two may have each other's places.
        let copies = kept.map(|file| libc::fcntl(file.as_raw_fd(), libc::F_DUPFD, 3));
        (0..).zip(copies).for_each(|(number, copy)| _ = libc::dup2(copy, number));
        if close_from(3, 0).is_err() {
            (3..soft.min(1 << 20) as i32).for_each(|file| _ = libc::close(file));
        }
        [0, 1].map(|number| OwnedFd::from_raw_fd(number))
    }
}

/// Prints a line without the lock, which another thread may have held at the fork.
pub fn say(text: &str) {
    let _ = nix::unistd::write(std::io::stderr(), format!("rmpi: {text}\n").as_bytes());
}

/// Whether the launcher has passed a user's wish to end the job on to its processes.
pub fn is_told_to_end() -> bool {
    // SAFETY: zeroes are a valid set, and the calls use nothing else.
    unsafe {
        let mut pending = std::mem::zeroed();
        libc::sigpending(&mut pending);
        let pending = SigSet::from_sigset_t_unchecked(pending);
        [Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM].into_iter().any(|signal| pending.contains(signal))
    }
}
