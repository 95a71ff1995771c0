//! The rank's side of [admission](crate::job::control::admission).

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::unistd::{getpgrp, getpid, pipe2};

use super::method::Joined;
use crate::base::{Error, Result, error};
use crate::job::control::{codec, packet, parent_death};
use crate::job::{Datagram, Hello, JobInfo, JobMemory, Notice, RankInfo, RankTicket, VersionTag};
use crate::shm::{FileExtent, MemoryFile};
use crate::topo::affinity;

/// Asks for the ticket's rank, and waits for the reply.
pub fn hello(socket: &OwnedFd, ticket: RankTicket, file: Option<BorrowedFd<'_>>) -> nix::Result<Datagram> {
    let hello = Hello { version: VersionTag::ours(), secret: ticket.secret, rank: ticket.rank };
    let cpus = codec::encode(&affinity::at_exec().unwrap_or_default());
    packet::send_bytes(socket, &[bytemuck::bytes_of(&hello), &cpus].concat(), file)?;
    packet::receive(socket.as_fd())
}

pub fn lost(rank: usize, cause: Errno) -> Error {
    error!(Other, "rank {rank} lost its launcher while joining: {cause}")
}

/// Takes the rank that a reply has granted. `granted` holds a [`RankInfo`], and the file is the job's memory.
pub fn accept(socket: &OwnedFd, rank: usize, granted: &[u8], file: Option<OwnedFd>) -> Result<Joined> {
    let read = || {
        let (own, file): (RankInfo, _) = (codec::decode(granted)?, MemoryFile::from(file?));
        let info: JobInfo =
            codec::decode(&file.read(FileExtent { offset: own.job_offset, len: own.job_len })?)?;
        Some((own, info, file))
    };
    let (own, info, file) = read().ok_or_else(|| {
        error!(Other, "rank {rank} cannot read what its launcher sent: rebuild it with this `rmpirun cc`")
    })?;
    let memory = JobMemory::open(file, info.size)?;
    // A wrapper such as `timeout` moves a rank out of the group that dies with the launcher.
    if own.group != Some(getpgrp().as_raw()) {
        std::mem::forget(die_with_server(socket).map_err(|cause| lost(rank, cause))?);
    }
    Ok(Joined { info, rank, app: own.app, memory, address: None })
}

/// Makes this process die when the server does. Gives its end of the parent-death pipe, which must stay open.
fn die_with_server(socket: &OwnedFd) -> nix::Result<OwnedFd> {
    let (own, servers) = pipe2(OFlag::O_CLOEXEC)?;
    parent_death::arm(own.as_fd(), getpid().as_raw())?;
    match packet::send(socket, &Notice::ParentDeathPipe, Some(servers.as_fd())) {
        Ok(()) => Ok(own),
        Err(cause) => parent_death::disarm(own.as_fd()).and(Err(cause)),
    }
}
