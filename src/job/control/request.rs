//! Requests to a launcher: the rank's own, or that of a job which it connects to.
//!
//! Each takes a connection of its own, so that threads need no lock. It opens as a rank's link does, with
//! [`NO_RANK`] for the rank and the secret of the job that the request is about.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use bytemuck::{Pod, Zeroable};
use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::codec::{Hello, Secret, VersionTag};
use super::ticket::{RankTicket, socket_name};
use super::{codec, packet, socket};
use crate::base::{Result, error};
use crate::job::JobMemory;

/// The rank in a [`Hello`] to which a file with a [`LauncherRequest`] is attached.
pub const NO_RANK: u32 = u32::MAX;

/// All that a process needs to reach a job.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct JobAddress {
    /// Names its launcher's socket.
    pub launcher: u64,
    pub secret: Secret,
    /// What every process calls the job.
    pub seed: u64,
    pub size: usize,
}

/// One side of an intercommunicator in the making.
#[derive(Clone, Serialize, Deserialize)]
pub struct IntercommSide {
    /// The bits of the context that it proposes.
    pub context: u64,
    /// Each member's job, by its seed, and its rank there.
    pub members: Vec<(u64, u32)>,
    /// Those jobs, but for a singleton without a launcher.
    pub jobs: Vec<JobAddress>,
}

/// One program of a job to spawn.
#[derive(Serialize, Deserialize)]
pub struct SpawnCommand {
    pub argv: Vec<OsString>,
    pub ranks: usize,
    pub wdir: OsString,
    pub host: Option<String>,
    pub export: Vec<(OsString, OsString)>,
    /// Its `MPI_APPNUM`.
    pub app: usize,
}

/// A job to spawn.
#[derive(Serialize, Deserialize)]
pub struct SpawnRequest {
    /// The rank that asks. The new ranks get the variables that it was given.
    pub rank: usize,
    pub commands: Vec<SpawnCommand>,
    pub parents: IntercommSide,
}

#[derive(Serialize, Deserialize)]
pub enum LauncherRequest {
    /// Asks for the job's memory. When the job ends, a [`JobEnd`] follows the reply.
    Attach,
    /// The first reply is the new job's address. Once all parents have attached to it, the requester calls
    /// [`LauncherCall::go_on`]. The second reply says that all its ranks have attached to the parents' jobs.
    /// Until then, closing the connection cancels the job.
    Spawn(SpawnRequest),
    /// A service's name and its port.
    Publish(String, String),
    Unpublish(String, String),
    Lookup(String),
}

#[derive(Serialize, Deserialize)]
pub enum LauncherReply {
    Done,
    Job(JobAddress),
    Port(String),
    /// With the reason, which is empty if the requester has cancelled.
    Refused(String),
}

/// How a job has ended. A connection that closes without one means that its launcher died.
#[derive(Serialize, Deserialize)]
pub enum JobEnd {
    /// No other job can be waiting for it.
    Harmless,
    /// With its program's name.
    Failed(String),
}

impl LauncherRequest {
    /// The request in the file that came with a hello.
    pub fn read(file: OwnedFd) -> Option<Self> {
        const LONGEST: u64 = 256 << 20;
        let (file, mut bytes) = (File::from(file), Vec::new());
        // A pipe or a device, which has no length, must not keep the launcher waiting.
        (&file).take(file.metadata().ok()?.len().min(LONGEST)).read_to_end(&mut bytes).ok()?;
        codec::decode(&bytes)
    }
}

impl JobAddress {
    pub fn ticket(&self, rank: usize) -> RankTicket {
        RankTicket { launcher: self.launcher, secret: self.secret, rank: rank as u32 }
    }

    /// Maps the job's memory. Also gives the socket on which its [`JobEnd`] will come.
    pub fn attach(&self) -> Result<(JobMemory, OwnedFd)> {
        let attached = LauncherCall::begin(self, &LauncherRequest::Attach)
            .and_then(|call| Ok((call.receive(None)?.1.ok_or(Errno::EBADMSG)?, call.0)));
        let (file, socket) = attached.map_err(|cause| match cause.raw_os_error().map(Errno::from_raw) {
            Some(Errno::ECONNREFUSED | Errno::ECONNRESET | Errno::EPIPE) => error!(
                ProcAborted,
                "the other job has ended, or runs on another machine or in another network namespace"
            ),
            _ => error!(Other, "cannot reach the other job: {cause}"),
        })?;
        Ok((JobMemory::open(file.into(), self.size)?, socket))
    }

    /// Whether the job's launcher has ended. A launcher that is killed cannot mark its jobs as over.
    pub fn is_orphaned(&self) -> bool {
        matches!(socket::try_dial(&socket_name(self.launcher)), Err(Errno::ECONNREFUSED))
    }
}

/// The rank's end of a request under way.
pub struct LauncherCall(OwnedFd);

impl LauncherCall {
    pub fn begin(job: &JobAddress, request: &LauncherRequest) -> io::Result<Self> {
        let socket = socket::dial(&socket_name(job.launcher))?;
        let hello = Hello { version: VersionTag::ours(), secret: job.secret, rank: NO_RANK };
        // Arguments and lists of ranks can be longer than any packet.
        packet::send_with_contents(socket.as_fd(), bytemuck::bytes_of(&hello), &codec::encode(request))?;
        Ok(Self(socket))
    }

    /// Blocks until the next reply.
    pub fn answer(&self, deadline: Option<Instant>) -> io::Result<LauncherReply> {
        self.receive(deadline).map(|(reply, _)| reply)
    }

    /// Lets a spawned job's ranks run, or cancels the job. A launcher that has hung up has replied why.
    pub fn go_on(&self, go: bool) {
        let _ = packet::send(&self.0, &go, None);
    }

    fn receive(&self, deadline: Option<Instant>) -> io::Result<(LauncherReply, Option<OwnedFd>)> {
        socket::await_readable(&self.0, deadline)?;
        let (packet, file) = match packet::receive(self.0.as_fd()) {
            // The launcher hung up without reading all. What it had sent comes after this error.
            Err(Errno::ECONNRESET) => packet::receive(self.0.as_fd())?,
            received => received?,
        };
        Ok((codec::decode(&packet).ok_or(Errno::ECONNRESET)?, file))
    }
}

/// The launcher's end.
pub struct Requester(pub OwnedFd);

impl Requester {
    /// A requester that has died meanwhile needs no reply.
    pub fn answer(&self, reply: &LauncherReply) {
        let _ = packet::send(&self.0, reply, None);
    }

    pub fn refuse(&self, why: &str) {
        self.answer(&LauncherReply::Refused(packet::shortened(why).into()));
    }
}
