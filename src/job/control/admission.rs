//! The server's side of joining, for `rmpirun` and for a node proxy alike. Nothing here waits.
//!
//! The [`Listener`] admits only its own user, with the secret of a running job, and drops whatever else connects. The
//! server keeps a [`RankLink`] for each rank. No rank gets its [`welcome`] until all have come, because that tells every
//! rank's CPUs.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;

use super::codec::{Hello, HelloReply, VersionTag};
use super::message::{JobInfo, Notice, RankInfo};
use super::packet::Datagram;
use super::request::{JobAddress, LauncherRequest, NO_RANK, Requester};
use super::socket::PeerSocket;
use super::{codec, packet, socket};
use crate::job::JobMemory;
use crate::topo::CpuSet;

/// A process that asks for a rank.
pub struct JoinRequest {
    pub peer: PeerSocket,
    pub rank: usize,
    /// Its CPUs, or its version if it is of another release.
    pub cpus: Result<CpuSet, VersionTag>,
    /// For a node proxy, the rank's connection to the PMI server.
    pub file: Option<OwnedFd>,
}

impl JoinRequest {
    /// Refuses it. If the rank `is_taken`, the process becomes a singleton. Otherwise it fails.
    pub fn refuse(&self, is_taken: bool) -> nix::Result<()> {
        reply(&self.peer.socket, is_taken, &[], None)
    }
}

fn reply(socket: &OwnedFd, is_taken: bool, rest: &[u8], file: Option<BorrowedFd<'_>>) -> nix::Result<()> {
    let reply = HelloReply { version: VersionTag::ours(), taken: is_taken.into() };
    match packet::send_bytes(socket, &[bytemuck::bytes_of(&reply), rest].concat(), file) {
        // The process has died meanwhile, which its own events will tell.
        Err(Errno::EPIPE | Errno::ECONNRESET) => Ok(()),
        result => result,
    }
}

/// What a process that knows a job's secret wants.
pub enum CallerIntent {
    Join(JoinRequest),
    Request(Requester, LauncherRequest),
}

pub struct Listener {
    pub socket: OwnedFd,
    /// The running jobs, by number.
    pub jobs: BTreeMap<usize, JobAddress>,
    /// Connections that have said nothing yet, numbered from one as they come.
    pub callers: BTreeMap<usize, PeerSocket>,
    arrivals: usize,
}

impl Listener {
    pub fn new(socket: OwnedFd) -> Self {
        Self { socket, jobs: BTreeMap::new(), callers: BTreeMap::new(), arrivals: 0 }
    }

    /// Takes new connections, and shows each to `watch` with its number.
    pub fn accept(&mut self, watch: impl Fn(&OwnedFd, usize) -> nix::Result<()>) -> nix::Result<()> {
        for caller in socket::accept_some(self.socket.as_fd()) {
            let caller = caller?;
            self.arrivals += 1;
            watch(&caller.socket, self.arrivals)?;
            self.callers.insert(self.arrivals, caller);
        }
        Ok(())
    }

    /// Reads a caller's hello, and gives the number of the job that it is about. It fails only for want of descriptors.
    pub fn read_hello(&mut self, caller: usize) -> nix::Result<Option<(usize, CallerIntent)>> {
        let received = match self.callers.get(&caller).map(|peer| packet::receive(peer.socket.as_fd())) {
            None | Some(Err(Errno::EAGAIN)) => return Ok(None),
            Some(received) => received,
        };
        match (self.callers.remove(&caller), received) {
            (Some(peer), Ok(packet)) => Ok(self.authenticate(peer, packet)),
            (_, Err(Errno::EMFILE)) => Err(Errno::EMFILE),
            _ => Ok(None),
        }
    }

    fn authenticate(&self, peer: PeerSocket, (packet, file): Datagram) -> Option<(usize, CallerIntent)> {
        let (hello, rest) = codec::split::<Hello>(&packet)?;
        // As one number, so that the time taken tells nothing of the first bytes.
        let secret = u128::from_ne_bytes(hello.secret);
        let (&job, address) = self.jobs.iter().find(|(_, job)| u128::from_ne_bytes(job.secret) == secret)?;
        let is_ours = hello.version == VersionTag::ours();
        if hello.rank == NO_RANK && is_ours {
            return Some((job, CallerIntent::Request(Requester(peer.socket), LauncherRequest::read(file?)?)));
        }
        let rank = Some(hello.rank as usize).filter(|&rank| rank < address.size)?;
        let cpus = if is_ours { codec::decode(rest) } else { None }.ok_or(hello.version);
        Some((job, CallerIntent::Join(JoinRequest { peer, rank, cpus, file })))
    }
}

/// Where a rank stands with MPI.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum MpiStage {
    #[default]
    Outside,
    Inside,
    Finalized,
}

/// The server's end of a rank's link, and what the rank has said on it.
#[derive(Default)]
pub struct RankLink {
    pub stage: MpiStage,
    pub cpus: CpuSet,
    pub in_fence: bool,
    /// Whether its latest fence carries addresses.
    pub has_address: bool,
    /// Whether it has sent [`Notice::Exit`].
    pub is_exiting: bool,
    /// `None` unless the process that holds the rank lives.
    pub socket: Option<OwnedFd>,
    parent_death: Option<OwnedFd>,
}

impl RankLink {
    pub fn new(socket: OwnedFd, cpus: CpuSet) -> Self {
        Self { stage: MpiStage::Inside, cpus, socket: Some(socket), ..Self::default() }
    }

    /// The next notice, whose effect on this record is applied. `None` if there is no more for now, or for ever.
    pub fn receive(&mut self) -> nix::Result<Option<(Notice, Option<OwnedFd>)>> {
        let (packet, mut file) = match self.socket.as_ref().map(|socket| packet::receive(socket.as_fd())) {
            None | Some(Err(Errno::EAGAIN)) => return Ok(None),
            Some(Err(Errno::ECONNRESET)) => Default::default(),
            Some(received) => received?,
        };
        let notice = codec::decode(&packet);
        match notice {
            Some(Notice::ParentDeathPipe) => self.parent_death = file.take(),
            Some(Notice::Leave) => self.stage = MpiStage::Finalized,
            Some(Notice::Rejoin) => self.stage = MpiStage::Inside,
            Some(Notice::Fence(has_address)) => (self.in_fence, self.has_address) = (true, has_address),
            Some(Notice::Exit) => self.is_exiting = true,
            Some(_) => {}
            None => self.socket = None,
        }
        Ok(notice.map(|notice| (notice, file)))
    }

    /// Answers the rank's hello, or later wakes it from [`notify_and_wait`](super::link::notify_and_wait).
    pub fn reply(&self, rest: &[u8], file: Option<BorrowedFd<'_>>) -> nix::Result<()> {
        self.socket.iter().try_for_each(|socket| reply(socket, false, rest, file))
    }

    /// Stops listening, and gives the notices that were unread. A rank with a parent-death pipe dies of it.
    pub fn close(&mut self) -> Vec<Notice> {
        let next = || codec::decode(&packet::receive(self.socket.as_ref()?.as_fd()).ok()?.0);
        let unread = std::iter::from_fn(next).collect();
        (self.socket, self.parent_death) = (None, None);
        unread
    }
}

/// Lets a node's ranks go on, each with its `MPI_APPNUM`. `group` is the process group that dies with the server.
pub fn welcome<'a>(
    links: impl IntoIterator<Item = (&'a RankLink, usize)>,
    info: &JobInfo,
    memory: &JobMemory,
    group: Option<i32>,
) -> io::Result<()> {
    let info = codec::encode(info);
    let job_offset = memory.reserve(info.len()).map_err(io::Error::other)?.offset;
    if !memory.memory().write(job_offset, &info) {
        return Err(io::Error::other("cannot write to the job's shared memory"));
    }
    for (link, app) in links {
        let own = RankInfo { app, group, job_offset, job_len: info.len() };
        link.reply(&codec::encode(&own), Some(memory.memory().as_fd()))?;
    }
    Ok(())
}
