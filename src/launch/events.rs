//! The launcher's one place of waiting: an epoll set, and what each of its events stands for.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use bytemuck::Contiguous;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use crate::job::control::socket::time_until;

/// What a descriptor is to the launcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Contiguous)]
#[repr(u8)]
pub enum Source {
    /// A process that ended, by job and rank.
    Process,
    /// A joined rank's socket, its socket for PMI or the end of the process that uses that, by job and rank.
    Link,
    /// The socket of those who wait for a spawned job to start, by job.
    Parent,
    /// A socket that tells another job's end, by job and descriptor.
    Connected,
    /// A socket on which a job's end is to be told, by job and descriptor.
    Attached,
    /// The socket of a published name, by order of publication.
    Name,
    /// The listening socket.
    Listener,
    /// The listening socket for those who have lost their ticket.
    Tickets,
    /// A connection that has not said hello yet, by order of arrival.
    Caller,
    /// A pipe of a rank's output.
    Stream,
    /// The launcher's stdout or stderr.
    Sink,
    /// The terminal, or the pipe from it to a rank.
    Input,
    /// The input that all ranks read, or a pipe from it.
    Fanout,
    Signals,
    /// Any descriptor of the channel between the head and an agent, by node.
    Channel,
}

const BITS_WITHIN: u32 = 24;

/// The index of an event that belongs to one job.
pub fn within(job: usize, index: usize) -> usize {
    job << BITS_WITHIN | index
}

/// Undoes [`within`].
pub fn apart(index: usize) -> (usize, usize) {
    (index >> BITS_WITHIN, index % (1 << BITS_WITHIN))
}

/// An event for as long as there is something to read.
pub const READABLE: EpollFlags = EpollFlags::EPOLLIN;
/// An event when more has arrived.
pub const ARRIVAL: EpollFlags = EpollFlags::EPOLLIN.union(EpollFlags::EPOLLET);
/// An event when room to write has been made.
pub const ROOM: EpollFlags = EpollFlags::EPOLLOUT.union(EpollFlags::EPOLLET);
/// One event, when there is something to read.
pub const READABLE_ONCE: EpollFlags = EpollFlags::EPOLLIN.union(EpollFlags::EPOLLONESHOT);
/// One event, when there is room to write.
pub const WRITABLE_ONCE: EpollFlags = EpollFlags::EPOLLOUT.union(EpollFlags::EPOLLONESHOT);

/// A descriptor leaves the set when its last copy closes, so a handler must bear an event for one that it closed.
pub struct Events(Epoll);

impl Events {
    pub fn new() -> nix::Result<Self> {
        Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).map(Self)
    }

    /// Starts to watch a descriptor, or changes how it is watched.
    pub fn watch(&self, file: impl AsFd, when: EpollFlags, source: Source, index: usize) -> nix::Result<()> {
        let mut event = EpollEvent::new(when, (index as u64) << 8 | source as u64);
        match self.0.add(&file, event) {
            Err(Errno::EEXIST) => self.0.modify(&file, &mut event),
            result => result,
        }
    }

    pub fn wait(&self, deadline: Option<Instant>) -> nix::Result<Vec<(Source, usize)>> {
        let mut events = [EpollEvent::empty(); 256];
        let count = match self.0.wait(&mut events, time_until(deadline)) {
            Err(Errno::EINTR) => 0,
            result => result?,
        };
        let source = |data: u64| Source::from_integer(data as u8).expect("`watch` has stored it");
        Ok(events[..count].iter().map(|event| (source(event.data()), (event.data() >> 8) as usize)).collect())
    }
}

pub fn unblock(file: &OwnedFd) -> nix::Result<()> {
    fcntl(file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map(drop)
}

/// A pipe: its end to read, then its end to write.
pub fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(nix::unistd::pipe2(OFlag::O_CLOEXEC)?)
}
