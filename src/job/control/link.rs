//! The rank's end of its link. A forked child has no link, so nothing that it does reaches the job.

use std::os::fd::{BorrowedFd, IntoRawFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};

use super::message::Notice;
use super::{packet, socket};

/// The socket, or -1. Once set it is closed only in a forked child.
static LINK: AtomicI32 = AtomicI32::new(-1);
/// The process of another launcher that has started this rank, or zero if this one cannot see it.
static OTHER_LAUNCHER: OnceLock<libc::pid_t> = OnceLock::new();
static IS_FINALIZED: AtomicBool = AtomicBool::new(false);

/// Makes a socket this process's link. It leads to `rmpirun`, or under an `other_launcher` to a node proxy.
pub fn keep(socket: OwnedFd, other_launcher: Option<libc::pid_t>) {
    extern "C" fn close_in_child() {
        if let link @ 0.. = LINK.swap(-1, Relaxed) {
            // SAFETY: the child has one thread, and nothing else names its copy of the descriptor.
            unsafe { libc::close(link) };
        }
    }
    other_launcher.map(|pid| OTHER_LAUNCHER.set(pid));
    LINK.store(socket.into_raw_fd(), Relaxed);
    // SAFETY: the handler makes only a call that is allowed after a fork.
    unsafe { libc::pthread_atfork(None, None, Some(close_in_child)) };
}

fn link() -> Option<BorrowedFd<'static>> {
    let link = LINK.load(Relaxed);
    // SAFETY: a descriptor in `LINK` stays open.
    (link >= 0).then(|| unsafe { BorrowedFd::borrow_raw(link) })
}

/// Whether this process has a server. A singleton has none at first.
pub fn is_linked() -> bool {
    link().is_some()
}

/// Whether that server is `rmpirun`, which monitors all ranks.
pub fn has_launcher() -> bool {
    is_linked() && OTHER_LAUNCHER.get().is_none()
}

/// The launcher's process id, if there is one that this process can see.
pub fn launcher_pid() -> Option<libc::pid_t> {
    let link = link()?;
    Some(OTHER_LAUNCHER.get().copied().unwrap_or_else(|| socket::peer_pid(link))).filter(|&pid| pid > 0)
}

/// Tells the server. False if there is none to hear it.
pub fn notify(notice: &Notice, file: Option<BorrowedFd<'_>>) -> bool {
    link().is_some_and(|link| packet::send(&link, notice, file).is_ok())
}

/// Tells the server, and waits until it answers or ends.
pub fn notify_and_wait(notice: &Notice) {
    if notify(notice, None) {
        let _ = link().map(packet::receive);
    }
}

/// Tells the server whether this process may exit without ending the job.
pub fn set_finalized(is_finalized: bool) {
    IS_FINALIZED.store(is_finalized, Relaxed);
    notify(if is_finalized { &Notice::Leave } else { &Notice::Rejoin }, None);
}

pub fn is_finalized() -> bool {
    IS_FINALIZED.load(Relaxed)
}
