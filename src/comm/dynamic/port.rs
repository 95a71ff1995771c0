//! Ports, and joining over a socket of the program's.
//!
//! A port is a listening socket of the process that opened it, so it ends with that process. Over either
//! kind of socket the two roots only introduce themselves. From there on they have a [`Bridge`].

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::sys::socket::{MsgFlags, Shutdown, recv, send, shutdown};

use super::{deadline, require_one_node, timeout};
use crate::base::error::{ensure, error};
use crate::base::{Error, ErrorClass, Info, Rank, Result};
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

fn ports() -> MutexGuard<'static, BTreeMap<String, Arc<OwnedFd>>> {
    static PORTS: Mutex<BTreeMap<String, Arc<OwnedFd>>> = Mutex::new(BTreeMap::new());
    PORTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Opens a port, and gives its name.
pub fn open() -> Result<String> {
    let name = format!("{PREFIX}{:032x}", ticket::random::<u128>()?);
    let listener =
        socket::listen(&name).map_err(|cause| error!(Port, "cannot open a port: {}", cause.desc()))?;
    ports().insert(name.clone(), Arc::new(listener));
    Ok(name)
}

/// Closes a port. Clients that wait at it fail, and so do threads that accept at it.
pub fn close(name: &str) -> Result<()> {
    let listener = ports().remove(name).ok_or_else(|| not_open(name))?;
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
    greeting: VersionTag,
    job: JobAddress,
    rank: u64,
    context: u64,
}

/// Why an introduction has failed.
enum Failure {
    /// The socket closed, broke or timed out.
    Socket(Errno),
    /// The other process cannot go on. Both have read all that was sent.
    Theirs(Error),
    /// This one cannot reach the other's job. Both have read all that was sent.
    Ours(Error),
}

/// Sends a value and receives one, over a socket of any type. It reads nothing beyond that.
fn swap<T: Pod + Send + Sync>(
    link: BorrowedFd<'_>,
    ours: T,
    deadline: Option<Instant>,
) -> Result<nix::Result<T>> {
    let transfer = |ready, step: &mut dyn FnMut(usize) -> nix::Result<usize>| {
        let mut done = 0;
        while done < size_of::<T>() {
            match step(done) {
                Ok(0) => return Err(Errno::ECONNRESET),
                Ok(len) => done += len,
                Err(Errno::EAGAIN | Errno::EINTR) => socket::await_ready(link, ready, deadline)?,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    };
    run_blocking(|| {
        let (mut theirs, flags) = (T::zeroed(), MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL);
        let link = link.as_raw_fd();
        transfer(PollFlags::POLLOUT, &mut |at| send(link, &bytemuck::bytes_of(&ours)[at..], flags))?;
        transfer(PollFlags::POLLIN, &mut |at| {
            recv(link, &mut bytemuck::bytes_of_mut(&mut theirs)[at..], flags)
        })?;
        Ok(theirs)
    })
}

/// Connects this process and the one at the other end of a socket, which has until `deadline` to speak.
fn handshake(link: BorrowedFd<'_>, deadline: Option<Instant>) -> Result<Result<RemoteGroup, Failure>> {
    let engine = engine();
    let (job, rank) = (engine.job().address()?, engine.job().rank as u64);
    let ours =
        Handshake { greeting: VersionTag::ours(), job, rank, context: bytemuck::cast(engine.new_context()) };
    let theirs = match swap(link, ours, deadline)? {
        Ok(theirs) if theirs.greeting == ours.greeting => theirs,
        Ok(_) => {
            return Ok(Err(Failure::Theirs(error!(
                Port,
                "the other side does not use this release of rmpi"
            ))));
        }
        Err(cause) => return Ok(Err(Failure::Socket(cause))),
    };
    let (context, members) = (ours.context.min(theirs.context), vec![(theirs.job.seed, theirs.rank as u32)]);
    let met = engine.connect(&IntercommSide { context, members, jobs: vec![theirs.job] });
    let failure = match (swap(link, u8::from(met.is_ok()), None)?, &met) {
        (Err(cause), _) => Failure::Socket(cause),
        (Ok(_), Err(error)) => Failure::Ours(error.clone()),
        (Ok(0), Ok(_)) => Failure::Theirs(error!(Port, "the other side cannot reach this job")),
        (Ok(_), Ok(_)) => return met.map(Ok),
    };
    met.into_iter().for_each(|met| met.jobs.disconnect());
    Ok(Err(failure))
}

fn accept(name: &str, hints: &Info) -> Result<Bridge> {
    let deadline = deadline(timeout(hints)?);
    loop {
        let listener = ports().get(name).cloned().ok_or_else(|| not_open(name))?;
        let caller = run_blocking(|| {
            socket::await_ready(listener.as_fd(), PollFlags::POLLIN, deadline)?;
            socket::accept(listener.as_fd())
        });
        let caller = match caller? {
            Ok(Some(caller)) => caller.socket,
            Ok(None) | Err(Errno::EAGAIN | Errno::EINVAL) => continue,
            Err(Errno::ETIMEDOUT) => {
                return Err(error!(Port, "nobody connected to {name} within the timeout"));
            }
            Err(cause) => return Err(error!(Port, "cannot accept at {name}: {}", cause.desc())),
        };
        match handshake(caller.as_fd(), super::deadline(Some(CALLER_TIME)))? {
            Ok(met) => return Ok(Bridge::to(met)),
            Err(Failure::Ours(error)) => return Err(error),
            // A client that has given up, or has an error of its own, must not stop a server.
            Err(Failure::Socket(_) | Failure::Theirs(_)) => {}
        }
    }
}

fn connect(name: &str, hints: &Info) -> Result<Bridge> {
    let time = timeout(hints)?.unwrap_or(CONNECT_TIME);
    let is_number =
        |digits: &str| digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    ensure!(
        name.strip_prefix(PREFIX).is_some_and(is_number),
        Port,
        "{name:?} is not a name from MPI_Open_port"
    );
    let failed = |cause| match cause {
        Errno::ECONNREFUSED => {
            error!(
                Port,
                "{name} is not open: it was closed, or its process has ended or is on another machine"
            )
        }
        Errno::ECONNRESET | Errno::EPIPE => {
            error!(Port, "{name} was closed before this connection was accepted")
        }
        Errno::ETIMEDOUT => {
            error!(Port, "nobody accepted at {name} in {time:?}; the hint `timeout` sets that time")
        }
        Errno::EACCES => error!(Port, "{name} belongs to another user"),
        Errno::EAGAIN => error!(Port, "too many clients wait at {name} (see net.core.somaxconn)"),
        cause => error!(Port, "cannot connect to {name}: {}", cause.desc()),
    };
    // A launcher of its own, if it needs one, must not cost it the server's patience.
    engine().job().address()?;
    match handshake(socket::try_dial(name).map_err(failed)?.as_fd(), deadline(Some(time)))? {
        Ok(met) => Ok(Bridge::to(met)),
        Err(Failure::Socket(cause)) => Err(failed(cause)),
        Err(Failure::Ours(error) | Failure::Theirs(error)) => Err(error),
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
    pub fn over_socket(link: BorrowedFd<'_>) -> Result<Option<Self>> {
        require_one_node(ErrorClass::Port)?;
        match handshake(link, None)? {
            Ok(RemoteGroup { peers, context, jobs: _hold }) => {
                ensure!(peers[0] != engine().me(), Arg, "both ends of fd are in this process");
                let team = Team::inter(vec![engine().me()].into(), peers.into(), context);
                Ok(Some(Self::new(team, Inherited::default())))
            }
            Err(Failure::Socket(Errno::ECONNRESET | Errno::EPIPE)) => {
                Err(error!(Other, "the other end of fd has closed it"))
            }
            Err(Failure::Socket(cause)) => Err(error!(Arg, "fd is not a connected socket: {}", cause.desc())),
            Err(Failure::Ours(_) | Failure::Theirs(_)) => Ok(None),
        }
    }
}
