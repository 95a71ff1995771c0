//! Requests to a launcher: its own, or that of a job which this process connects to.
//!
//! Each takes a connection of its own, so that threads need no lock. It opens as a rank's link does, with
//! [`NO_RANK`] for the rank and the secret of the job that the request is about.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::time::Instant;

use bytemuck::{Pod, Zeroable};
use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::sys::memfd::{MFdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use super::codec::{self, Hello, VersionTag};
use super::socket;
use super::ticket::Secret;
use crate::base::Result;
use crate::base::error::error;
use crate::job::{JobMemory, RankTicket};

/// In a [`Hello`], stands for no rank. A file with the [`LauncherRequest`] is attached.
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
    /// Those jobs, but for one that was started alone and has met no other.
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
    /// Asks for the job's memory. When the job ends, a [`JobEnd`] follows the answer.
    Attach,
    /// The first answer is the new job's address. Once all parents have attached to it, the visitor calls
    /// [`LauncherCall::go_on`]. The second answer says that all its ranks have attached to the parents' jobs.
    /// Until then, closing the connection calls the job off.
    Spawn(SpawnRequest),
    Publish {
        service: String,
        port: String,
    },
    Unpublish {
        service: String,
        port: String,
    },
    Lookup {
        service: String,
    },
}

#[derive(Serialize, Deserialize)]
pub enum LauncherReply {
    Done,
    Job(JobAddress),
    Port(String),
    /// With the reason, which is empty if the visitor called the request off.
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
    /// The request in the file that came with a visitor's hello.
    pub fn read(file: OwnedFd) -> Option<Self> {
        const LONGEST: u64 = 256 << 20;
        let file = File::from(file);
        let mut bytes = vec![0; file.metadata().ok()?.len().min(LONGEST) as usize];
        file.read_exact_at(&mut bytes, 0).ok()?;
        codec::decode(&bytes)
    }
}

impl JobAddress {
    pub fn ticket(&self, rank: u32) -> RankTicket {
        RankTicket { job: self.launcher, secret: self.secret, rank }
    }

    /// Maps the job's memory. Also gives the socket on which its [`JobEnd`] will come.
    pub fn attach(&self) -> Result<(JobMemory, OwnedFd)> {
        let attached = LauncherCall::begin(self, &LauncherRequest::Attach).and_then(|visit| {
            let (_, file) = visit.receive(None)?;
            Ok((file.ok_or(Errno::EBADMSG)?, visit.0))
        });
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
        matches!(socket::try_dial(&self.ticket(NO_RANK).socket()), Err(Errno::ECONNREFUSED))
    }
}

/// A request under way.
pub struct LauncherCall(OwnedFd);

impl LauncherCall {
    pub fn begin(job: &JobAddress, request: &LauncherRequest) -> io::Result<Self> {
        // Arguments and lists of ranks can be longer than any packet.
        let mut file = File::from(memfd_create(c"rmpi-request", MFdFlags::MFD_CLOEXEC)?);
        file.write_all(&codec::encode(request))?;
        let link = socket::dial(&job.ticket(NO_RANK).socket())?;
        let hello = Hello { version: VersionTag::ours(), secret: job.secret, rank: NO_RANK };
        codec::send(link.as_fd(), [bytemuck::bytes_of(&hello), &[]], Some(file.as_fd()))?;
        Ok(Self(link))
    }

    /// Blocks until the next answer.
    pub fn answer(&self, deadline: Option<Instant>) -> io::Result<LauncherReply> {
        self.receive(deadline).map(|(answer, _)| answer)
    }

    /// Lets a spawned job's ranks run, or calls the job off. A launcher that has hung up has answered why.
    pub fn go_on(&self, go: bool) {
        let _ = codec::send(self.0.as_fd(), [&codec::encode(&go), &[]], None);
    }

    fn receive(&self, deadline: Option<Instant>) -> io::Result<(LauncherReply, Option<OwnedFd>)> {
        socket::await_ready(self.0.as_fd(), PollFlags::POLLIN, deadline)?;
        let (packet, file) = match codec::receive(self.0.as_fd()) {
            // The launcher hung up without reading all. What it had sent comes after this error.
            Err(Errno::ECONNRESET) => codec::receive(self.0.as_fd())?,
            heard => heard?,
        };
        Ok((codec::decode(&packet).ok_or(Errno::ECONNRESET)?, file))
    }
}
