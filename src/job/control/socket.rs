//! Unix sockets with abstract names, which leave no file behind. Both ends deal only with their own user.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{
    AddressFamily, Backlog, SockFlag, SockType, UnixAddr, accept4, bind, connect, getsockopt, socket, sockopt,
};
use nix::unistd::{Pid, geteuid};

use super::codec::retry;

const NONBLOCKING: SockFlag = SockFlag::SOCK_CLOEXEC.union(SockFlag::SOCK_NONBLOCK);

/// A connection, and the process at its other end. Its number is 0 if this process cannot see it.
pub struct PeerSocket {
    pub socket: OwnedFd,
    pub pid: Pid,
}

impl PeerSocket {
    fn with_own_user(socket: OwnedFd) -> Option<Self> {
        let peer = getsockopt(&socket, sockopt::PeerCredentials).ok()?;
        (peer.uid() == geteuid().as_raw()).then(|| Self { socket, pid: Pid::from_raw(peer.pid()) })
    }
}

/// Opens a socket that does not block.
pub fn listen(name: &str) -> nix::Result<OwnedFd> {
    let listener = socket(AddressFamily::Unix, SockType::SeqPacket, NONBLOCKING, None)?;
    bind(listener.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes())?)?;
    nix::sys::socket::listen(&listener, Backlog::MAXALLOWABLE)?;
    Ok(listener)
}

/// The next connection, which does not block. `None` if it was another user's; `EAGAIN` if there is none.
pub fn accept(listener: BorrowedFd<'_>) -> nix::Result<Option<PeerSocket>> {
    match accept4(listener.as_raw_fd(), NONBLOCKING) {
        // SAFETY: the kernel has just opened it for this process.
        Ok(socket) => Ok(PeerSocket::with_own_user(unsafe { OwnedFd::from_raw_fd(socket) })),
        Err(Errno::EINTR | Errno::ECONNABORTED) => Err(Errno::EAGAIN),
        Err(error) => Err(error),
    }
}

/// Connects, and waits if thousands of others are in the queue.
pub fn dial(name: &str) -> nix::Result<OwnedFd> {
    open(name, SockFlag::SOCK_CLOEXEC)
}

/// Connects or fails at once, and gives a socket that does not block.
pub fn try_dial(name: &str) -> nix::Result<OwnedFd> {
    open(name, NONBLOCKING)
}

/// The process that listens under a name, whatever its user.
pub fn listener(name: &str) -> Option<Pid> {
    let link = call(name, NONBLOCKING).ok()?;
    Some(Pid::from_raw(getsockopt(&link, sockopt::PeerCredentials).ok()?.pid()))
}

fn open(name: &str, flags: SockFlag) -> nix::Result<OwnedFd> {
    PeerSocket::with_own_user(call(name, flags)?).map(|link| link.socket).ok_or(Errno::EACCES)
}

fn call(name: &str, flags: SockFlag) -> nix::Result<OwnedFd> {
    let link = socket(AddressFamily::Unix, SockType::SeqPacket, flags, None)?;
    let address = UnixAddr::new_abstract(name.as_bytes())?;
    retry(|| connect(link.as_raw_fd(), &address)).map(|()| link)
}

/// Blocks until a socket is ready or closed. Past the deadline it fails with `ETIMEDOUT`.
pub fn await_ready(socket: BorrowedFd<'_>, ready: PollFlags, deadline: Option<Instant>) -> nix::Result<()> {
    while retry(|| poll(&mut [PollFd::new(socket, ready)], time_until(deadline)))? == 0 {
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Err(Errno::ETIMEDOUT);
        }
    }
    Ok(())
}

/// Rounded up, so that a wait does not end just before its deadline.
pub fn time_until(deadline: Option<Instant>) -> PollTimeout {
    deadline.map_or(PollTimeout::NONE, |deadline| {
        let millis = deadline.saturating_duration_since(Instant::now()).as_nanos().div_ceil(1_000_000);
        PollTimeout::try_from(millis).unwrap_or(PollTimeout::MAX)
    })
}
