//! Ports, and joining over a socket of the program's.
//!
//! A port is a listening socket of the process that opened it, so it ends with that process. Over either
//! kind of socket the two roots only introduce themselves. From there on they have a [`Bridge`].

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut, cast};
use nix::errno::Errno::{self, EACCES, EAGAIN, ECONNREFUSED, ECONNRESET, EINTR, EINVAL, EPIPE, ETIMEDOUT};
use nix::poll::PollFlags;
use nix::sys::socket::{MsgFlags, Shutdown, recv, send, shutdown};

use super::{deadline, require_one_node, timeout};
use crate::base::{Error, ErrorClass, Info, Rank, Result, ensure, error, lock};
use crate::coll::Team;
use crate::comm::communicator::Inherited;
use crate::comm::{Bridge, Comm};
use crate::job::control::codec::VersionTag;
use crate::job::control::request::{IntercommSide, JobAddress};
use crate::job::control::{socket, ticket};
use crate::p2p::RemoteGroup;
use crate::runtime::{block_on, engine, run_blocking};

const PREFIX: &str = "rmpi-port-";
/// How long a client waits for its server to accept, unless a hint says otherwise.
const CONNECT_TIME: Duration = Duration::from_secs(180);
/// How long a server waits for a caller's first words, which a client sends as it connects.
const CALLER_TIME: Duration = Duration::from_secs(10);

static PORTS: Mutex<BTreeMap<String, Arc<OwnedFd>>> = Mutex::new(BTreeMap::new());

/// Opens a port, and gives its name.
pub fn open() -> Result<String> {
    let name = format!("{PREFIX}{:032x}", ticket::random::<u128>()?);
    let listener =
        socket::listen(&name).map_err(|cause| error!(Port, "cannot open a port: {}", cause.desc()))?;
    lock(&PORTS).insert(name.clone(), Arc::new(listener));
    Ok(name)
}

/// Closes a port. Clients that wait at it fail, and so do threads that accept at it.
pub fn close(name: &str) -> Result<()> {
    let listener = lock(&PORTS).remove(name).ok_or_else(|| not_open(name))?;
    let _ = shutdown(listener.as_raw_fd(), Shutdown::Both);
    Ok(())
}

fn not_open(name: &str) -> Error {
    error!(Port, "{name:?} is not a port that this process has open")
}

/// What two processes first tell each other. Its length and its start stay in every release.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Handshake {
    version: VersionTag,
    job: JobAddress,
    rank: u64,
    context: u64,
}

enum Refusal {
    /// The socket closed, broke or timed out.
    Socket(Errno),
    /// The other process cannot go on. Both have read all that was sent.
    Theirs(Error),
    /// This one cannot reach the other's job. Both have read all that was sent.
    Ours(Error),
}

/// Sends a value and receives one, over a socket of any type. It reads nothing beyond that.
fn swap<T: Pod + Send + Sync>(fd: BorrowedFd<'_>, ours: T, until: Option<Instant>) -> Result<nix::Result<T>> {
    let transfer = |ready, step: &mut dyn FnMut(usize) -> nix::Result<usize>| {
        let mut done = 0;
        while done < size_of::<T>() {
            match step(done) {
                Ok(0) => return Err(ECONNRESET),
                Ok(len) => done += len,
                Err(EAGAIN | EINTR) => socket::await_ready(fd, ready, until)?,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    };
    run_blocking(|| {
        let (mut theirs, flags) = (T::zeroed(), MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL);
        let fd = fd.as_raw_fd();
        transfer(PollFlags::POLLOUT, &mut |at| send(fd, &bytes_of(&ours)[at..], flags))?;
        transfer(PollFlags::POLLIN, &mut |at| recv(fd, &mut bytes_of_mut(&mut theirs)[at..], flags))?;
        Ok(theirs)
    })
}

/// Connects this process and the one at the other end of a socket, which has until `deadline` to speak.
fn handshake(fd: BorrowedFd<'_>, deadline: Option<Instant>) -> Result<Result<RemoteGroup, Refusal>> {
    let engine = engine();
    let (job, rank) = (engine.job().address()?, engine.job().rank as u64);
    let ours = Handshake { version: VersionTag::ours(), job, rank, context: cast(engine.new_context()) };
    let theirs = match swap(fd, ours, deadline)? {
        Ok(theirs) => theirs,
        Err(cause) => return Ok(Err(Refusal::Socket(cause))),
    };
    if theirs.version != ours.version {
        return Ok(Err(Refusal::Theirs(error!(Port, "the other side does not use this release of rmpi"))));
    }
    let (context, members) = (ours.context.min(theirs.context), vec![(theirs.job.seed, theirs.rank as u32)]);
    let connected = engine.connect(&IntercommSide { context, members, jobs: vec![theirs.job] });
    let failure = match (swap(fd, u8::from(connected.is_ok()), None)?, &connected) {
        (Err(cause), _) => Refusal::Socket(cause),
        (Ok(_), Err(error)) => Refusal::Ours(error.clone()),
        (Ok(0), Ok(_)) => Refusal::Theirs(error!(Port, "the other side cannot reach this job")),
        (Ok(_), Ok(_)) => return connected.map(Ok),
    };
    connected.into_iter().for_each(|connected| connected.jobs.disconnect());
    Ok(Err(failure))
}

fn accept(name: &str, hints: &Info) -> Result<Bridge> {
    let deadline = deadline(timeout(hints)?);
    loop {
        let listener = lock(&PORTS).get(name).cloned().ok_or_else(|| not_open(name))?;
        let caller = run_blocking(|| {
            socket::await_ready(listener.as_fd(), PollFlags::POLLIN, deadline)?;
            socket::accept(listener.as_fd())
        });
        let caller = match caller? {
            Ok(Some(caller)) => caller.socket,
            Ok(None) | Err(EAGAIN | EINVAL) => continue,
            Err(ETIMEDOUT) => {
                return Err(error!(Port, "nobody connected to {name} within the timeout"));
            }
            Err(cause) => return Err(error!(Port, "cannot accept at {name}: {}", cause.desc())),
        };
        match handshake(caller.as_fd(), super::deadline(Some(CALLER_TIME)))? {
            Ok(connected) => return Ok(Bridge::to(connected)),
            Err(Refusal::Ours(error)) => return Err(error),
            // A client that has given up, or has an error of its own, must not stop a server.
            Err(Refusal::Socket(_) | Refusal::Theirs(_)) => {}
        }
    }
}

fn connect(name: &str, hints: &Info) -> Result<Bridge> {
    let time = timeout(hints)?.unwrap_or(CONNECT_TIME);
    let digits = name.strip_prefix(PREFIX).unwrap_or_default();
    let is_port = digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    ensure!(is_port, Port, "{name:?} is not a name from MPI_Open_port");
    let failed = |cause| match cause {
        ECONNREFUSED => error!(
            Port,
            "{name} is not open: it was closed, or its process has ended or is on another machine"
        ),
        ECONNRESET | EPIPE => error!(Port, "{name} was closed before this connection was accepted"),
        ETIMEDOUT => {
            error!(Port, "nobody accepted at {name} in {time:?}; the hint `timeout` sets that time")
        }
        EACCES => error!(Port, "{name} belongs to another user"),
        EAGAIN => error!(Port, "too many clients wait at {name} (see net.core.somaxconn)"),
        cause => error!(Port, "cannot connect to {name}: {}", cause.desc()),
    };
    // A process that needs a launcher starts it now, and not while the server's timeout runs.
    engine().job().address()?;
    match handshake(socket::try_dial(name).map_err(failed)?.as_fd(), deadline(Some(time)))? {
        Ok(connected) => Ok(Bridge::to(connected)),
        Err(Refusal::Socket(cause)) => Err(failed(cause)),
        Err(Refusal::Ours(error) | Refusal::Theirs(error)) => Err(error),
    }
}

impl Comm {
    /// An intercommunicator with the next group that connects to a port. Only the root calls `port`.
    pub fn accept(&self, root: Rank, port: impl FnOnce() -> Result<(String, Arc<Info>)>) -> Result<Self> {
        self.join_at(root, || port().and_then(|(name, hints)| accept(&name, &hints)))
    }

    /// An intercommunicator with the group that accepts at a port. Only the root calls `port`.
    pub fn connect(&self, root: Rank, port: impl FnOnce() -> Result<(String, Arc<Info>)>) -> Result<Self> {
        self.join_at(root, || port().and_then(|(name, hints)| connect(&name, &hints)))
    }

    fn join_at(&self, root: Rank, bridge: impl FnOnce() -> Result<Bridge>) -> Result<Self> {
        self.require_intra()?;
        require_one_node(ErrorClass::Port)?;
        let bridge = (self.rank() == root).then(bridge);
        block_on(self.join_over(root, bridge))
    }

    /// An intercommunicator between this process and the one at the other end of a connected socket.
    ///
    /// `None` if they cannot reach each other's jobs. Either way nothing is left in the socket.
    pub fn over_socket(fd: BorrowedFd<'_>) -> Result<Option<Self>> {
        require_one_node(ErrorClass::Port)?;
        match handshake(fd, None)? {
            Ok(RemoteGroup { peers, context, jobs: _hold }) => {
                ensure!(peers[0] != engine().me(), Arg, "both ends of fd are in this process");
                let team = Team::inter(vec![engine().me()].into(), peers.into(), context);
                Ok(Some(Self::new(team, Inherited::default())))
            }
            Err(Refusal::Socket(ECONNRESET | EPIPE)) => {
                Err(error!(Other, "the other end of fd has closed it"))
            }
            Err(Refusal::Socket(cause)) => Err(error!(Arg, "fd is not a connected socket: {}", cause.desc())),
            Err(Refusal::Ours(_) | Refusal::Theirs(_)) => Ok(None),
        }
    }
}
