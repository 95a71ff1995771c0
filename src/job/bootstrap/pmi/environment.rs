//! The rank that a PMI launcher offers in a process's environment, and whether it is still to be had.
//!
//! The programs that a rank starts inherit that environment. So a rank keeps a *marker* open, an empty file that
//! is named after the offer, and they look for it among their ancestors. Without one, an offer that leads
//! nowhere is an error, and never a singleton.

use std::env::var_os;
use std::hash::Hash;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::time::Duration;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{SockType, getsockopt, sockopt};
use nix::unistd::gethostname;

use super::connection::{Kvs, PmiConnection};
use super::pmix;
use crate::base::{Result, ensure, error};
use crate::job::bootstrap::ancestry;
use crate::job::control::{codec, ticket};

#[derive(Hash)]
pub struct PmiEnvironment {
    pub rank: usize,
    server: ServerAddress,
}

#[derive(Hash)]
enum ServerAddress {
    /// An inherited socket, and the job's size.
    Descriptor(RawFd, usize),
    /// Hydra's `HOST:PORT`, where it tells the size.
    Port(String),
    /// The namespace of a job under PMIx.
    Pmix(String),
}

fn variable(name: &str) -> Option<String> {
    Some(var_os(name)?.to_string_lossy().into_owned()).filter(|text| !text.is_empty())
}

fn number(name: &str) -> Result<usize> {
    let text =
        variable(name).ok_or_else(|| error!(Other, "the launcher offers PMI, but {name} is not set"))?;
    let number = text.parse::<i32>().ok().and_then(|number| number.try_into().ok());
    number.ok_or_else(|| error!(Other, "the launcher offers PMI, but {name} is {text:?}, which is no number"))
}

impl PmiEnvironment {
    /// A job of one rank needs no PMI, and has none.
    pub fn read() -> Result<Option<Self>> {
        if ancestry::is_below_slurms_shell() {
            return Ok(None);
        }
        let offer = match (variable("PMI_FD").filter(|_| !ticket::has_own_pmi()), variable("PMI_PORT")) {
            (Some(_), _) => {
                let (socket, size, rank) = (number("PMI_FD")?, number("PMI_SIZE")?, number("PMI_RANK")?);
                ensure!(rank < size, Other, "the launcher offers PMI, but PMI_RANK is {rank} of {size}");
                (size > 1).then_some(Self { rank, server: ServerAddress::Descriptor(socket as RawFd, size) })
            }
            (None, Some(port)) => Some(Self { rank: number("PMI_ID")?, server: ServerAddress::Port(port) }),
            (None, None) => {
                let size = variable("OMPI_COMM_WORLD_SIZE").or_else(|| variable("SLURM_STEP_NUM_TASKS"));
                let job = variable("PMIX_NAMESPACE").filter(|_| size.is_none_or(|size| size != "1"));
                let Some(job) = job.filter(|_| variable("PMIX_RANK").is_some()) else { return Ok(None) };
                Some(Self { rank: number("PMIX_RANK")?, server: ServerAddress::Pmix(job) })
            }
        };
        ensure!(
            variable("PMI_SPAWNED").is_none_or(|spawned| spawned == "0"),
            Other,
            "another MPI has spawned this program (PMI_SPAWNED is set), and rmpi cannot reach such parents"
        );
        Ok(offer)
    }

    pub fn protocol(&self) -> &'static str {
        if let ServerAddress::Pmix(_) = self.server { "PMIx" } else { "PMI" }
    }

    /// Opens the connection, and gives the job's size. `None` if this process or an ancestor has done so.
    pub fn connect(&self, timeout: Duration) -> Result<Option<(PmiConnection, usize)>> {
        let name = format!("rmpi-pmi-{:016x}", codec::digest(self));
        // A launcher that a rank has started may make the very same offer again.
        let is_open =
            matches!(self.server, ServerAddress::Descriptor(socket, _) if is_inherited_socket(socket));
        if !is_open && ancestry::has_open(&name) {
            return Ok(None);
        }
        let marker = memfd_create(name.as_str(), MFdFlags::MFD_CLOEXEC)
            .map_err(|cause| error!(Other, "cannot open a file: {cause}"))?;
        let (mut connection, size) = match &self.server {
            &ServerAddress::Descriptor(socket, size) => {
                ensure!(
                    is_open,
                    Other,
                    "PMI_FD is {socket}, which is no open socket: a wrapper between the launcher and the \
                     program must pass it on; unset PMI_FD and PMI_SIZE to run alone"
                );
                let socket =
                    replace(socket, &marker).map_err(|cause| error!(Other, "cannot use PMI_FD: {cause}"))?;
                (PmiConnection::new(socket, timeout, Kvs::default()), size)
            }
            ServerAddress::Port(port) => {
                let failed = |cause| error!(Other, "cannot connect to PMI_PORT, which is {port:?}: {cause}");
                let socket = dial(port, timeout).map_err(failed)?;
                let _ = marker.into_raw_fd();
                let mut connection = PmiConnection::new(socket.into(), timeout, Kvs::default());
                let size = self.introduce(&mut connection)?;
                (connection, size)
            }
            ServerAddress::Pmix(_) => {
                let Some((socket, size)) = pmix::start(self.rank, ancestry::setter_of("PMIX_RANK"))? else {
                    return Ok(None);
                };
                // It outlasts an exec, since the launcher gives each rank out once.
                let _ = fcntl(&marker, FcntlArg::F_SETFD(FdFlag::empty()));
                let _ = marker.into_raw_fd();
                (PmiConnection::new(socket, timeout, Kvs::default()), size)
            }
        };
        connection.ask("init", " pmi_version=1 pmi_subversion=1", "response_to_init").map_err(|cause| {
            error!(Other, "{cause}; if this is a script's second MPI program, start the script with rmpirun")
        })?;
        Ok(Some((connection, size)))
    }

    /// Tells a port which rank calls, and learns the job's size.
    fn introduce(&self, connection: &mut PmiConnection) -> Result<usize> {
        connection.ask("initack", &format!(" pmiid={}", self.rank), "initack")?;
        let (size, rank, _debug) =
            (connection.expect("set")?, connection.expect("set")?, connection.expect("set")?);
        let fits = |&size: &usize| self.rank < size && rank.number("rank") == Some(self.rank);
        size.number("size").filter(fits).ok_or_else(|| {
            error!(Other, "the launcher's PMI server answered PMI_ID {} with {size} and {rank}", self.rank)
        })
    }
}

/// A socket that the program has opened for itself would be closed by an exec.
fn is_inherited_socket(number: RawFd) -> bool {
    // SAFETY: both calls only look, and fail if the number is not open.
    let socket = unsafe { BorrowedFd::borrow_raw(number) };
    fcntl(socket, FcntlArg::F_GETFD) == Ok(0)
        && getsockopt(&socket, sockopt::SockType) == Ok(SockType::Stream)
}

/// Takes a socket from its number, and leaves the marker there, so that nothing else is mistaken for it.
fn replace(number: RawFd, marker: &OwnedFd) -> io::Result<OwnedFd> {
    // SAFETY: the number is open, and the launcher has opened it for this library alone.
    unsafe {
        let socket = BorrowedFd::borrow_raw(number).try_clone_to_owned()?;
        if libc::dup2(marker.as_raw_fd(), number) < 0 { Err(io::Error::last_os_error()) } else { Ok(socket) }
    }
}

fn dial(port: &str, timeout: Duration) -> io::Result<TcpStream> {
    let address = port.parse().ok().or_else(|| on_this_machine(port));
    let address =
        address.ok_or_else(|| io::Error::other("it is neither an address nor a port of this machine"))?;
    let stream = match timeout {
        Duration::ZERO => TcpStream::connect(address),
        _ => TcpStream::connect_timeout(&address, timeout),
    };
    stream.inspect(|stream| _ = stream.set_nodelay(true))
}

/// Hydra serves PMI on each node. No resolver is asked, since naming one would make every static link warn.
fn on_this_machine(port: &str) -> Option<SocketAddr> {
    let (host, number) = port.rsplit_once(':')?;
    let is_here = host == "localhost" || gethostname().is_ok_and(|name| name == host);
    is_here.then_some((Ipv4Addr::LOCALHOST, number.parse().ok()?).into())
}
