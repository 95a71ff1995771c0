//! Unix sockets with abstract names, which leave no file behind. Both ends deal only with their own user.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{
    AddressFamily, Backlog, SockFlag, SockType, UnixAddr, accept4, bind, connect, getsockopt, socket, sockopt,
};
use nix::unistd::{Pid, geteuid};

use super::packet::retry;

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

/// The process at the other end, or zero if this one cannot see it.
pub fn peer_pid(socket: BorrowedFd<'_>) -> libc::pid_t {
    getsockopt(&socket, sockopt::PeerCredentials).map_or(0, |peer| peer.pid())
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

/// Some of the connections that wait: so few that a flood does not keep a server from its other work.
pub fn accept_some(listener: BorrowedFd<'_>) -> impl Iterator<Item = nix::Result<PeerSocket>> {
    const AT_ONCE: usize = 64;
    let attempts = (0..AT_ONCE).map(move |_| accept(listener));
    attempts.take_while(|attempt| !matches!(attempt, Err(Errno::EAGAIN))).filter_map(Result::transpose)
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
    Some(Pid::from_raw(peer_pid(call(name, NONBLOCKING).ok()?.as_fd())))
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

pub fn await_readable(socket: impl AsFd, deadline: Option<Instant>) -> nix::Result<()> {
    await_ready(socket.as_fd(), PollFlags::POLLIN, deadline)
}

/// The indices of the files that are readable or closed, rising. None are if the deadline comes first.
pub fn readable(files: Vec<BorrowedFd<'_>>, deadline: Option<Instant>) -> nix::Result<Vec<usize>> {
    let mut files: Vec<_> = files.into_iter().map(|file| PollFd::new(file, PollFlags::POLLIN)).collect();
    retry(|| poll(&mut files, time_until(deadline)))?;
    Ok((0..files.len()).filter(|&index| files[index].any() != Some(false)).collect())
}

/// Rounded up, so that a wait does not end just before its deadline.
pub fn time_until(deadline: Option<Instant>) -> PollTimeout {
    deadline.map_or(PollTimeout::NONE, |deadline| {
        let millis = deadline.saturating_duration_since(Instant::now()).as_nanos().div_ceil(1_000_000);
        PollTimeout::try_from(millis).unwrap_or(PollTimeout::MAX)
    })
}
