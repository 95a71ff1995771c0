//! The calls that make communicators.

use std::sync::OnceLock;

use super::attribute;
use crate::abi::mpi;
use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::comm::{COMMS, fill, lookup};
use crate::comm::Bridge;
use crate::comm::group::member;
use crate::comm::hardware::{RESOURCE_KEY, Shared};
use crate::topo::Level;

pub fn comm_dup_with_info(original: MPI_Comm, hints: Arc<Info>) -> Result<MPI_Comm> {
    let (handle, copied, creation) = start_dup(original, hints)?;
    // The others are not left waiting for a rank whose callback failed.
    if let Err(error) = copied.and(block_on(creation)) {
        attribute::discard(handle);
        abandon(handle);
        return Err(error);
    }
    Ok(handle)
}

pub fn comm_idup_with_info(original: MPI_Comm, hints: Arc<Info>) -> Result<(MPI_Comm, Operation)> {
    let (handle, copied, creation) = start_dup(original, hints)?;
    if let Err(error) = copied {
        attribute::discard(handle);
        Task::spawn(async move {
            creation.await.ok();
            abandon(handle);
        });
        return Err(error);
    }
    let comm = lookup(original, "comm")?;
    Ok((handle, Operation::task(Task::spawn_on(creation, comm.team().queue_for_latest()), comm)))
}

/// Returns the duplicate's handle, how copying its attributes went, and the work that fills the handle.
fn start_dup(
    original: MPI_Comm,
    hints: Arc<Info>,
) -> Result<(MPI_Comm, Result<()>, impl Future<Output = Result<()>> + Send)> {
    let comm = lookup(original, "comm")?;
    let handle = COMMS.insert(OnceLock::new())?;
    // Callbacks may run collectives on the original, so they come before the duplicate takes its place.
    let copied = attribute::copy(original, handle);
    let duplicate = comm.dup();
    Ok((handle, copied, async move {
        let duplicate = duplicate.await?;
        duplicate.set_hints(&hints);
        fill(handle, duplicate);
        Ok(())
    }))
}

/// Frees a handle that the program was never given.
fn abandon(handle: MPI_Comm) {
    // SAFETY: only callbacks have seen it, and they have returned.
    unsafe { COMMS.remove(handle, "newcomm") }.ok();
}

pub fn comm_split(comm: &Comm, color: i32, key: i32) -> Result<OrNull> {
    ensure!(color >= 0 || color == MPI_UNDEFINED, Arg, "color is {color}: negative, and not MPI_UNDEFINED");
    block_on(comm.split(color.try_into().ok(), key)).map(OrNull)
}

pub fn comm_split_type(comm: &Comm, kind: i32, key: i32, info: MPI_Info) -> Result<OrNull> {
    let hints = info::hints(info, "info")?;
    let shared = match kind {
        MPI_UNDEFINED => None,
        MPI_COMM_TYPE_SHARED => Some(Shared::Hardware(Level::Node)),
        MPI_COMM_TYPE_HW_GUIDED => Shared::guided(&hints),
        MPI_COMM_TYPE_HW_UNGUIDED => Shared::unguided(comm),
        MPI_COMM_TYPE_RESOURCE_GUIDED => Shared::resource_guided(comm, &hints),
        _ => return Err(error!(Arg, "split_type is {kind}, which is none of the MPI_COMM_TYPE constants")),
    };
    let OrNull(Some(part)) = split_by(comm, shared, key, &hints)? else { return Ok(OrNull(None)) };
    if let (MPI_COMM_TYPE_HW_UNGUIDED, Some(resource)) = (kind, shared.and_then(Shared::resource))
        && ![MPI_INFO_NULL, MPI_INFO_ENV].contains(&info)
    {
        mpi::info::info_set(info::lookup(info, "info")?, RESOURCE_KEY.as_bytes(), resource.as_bytes())?;
    }
    Ok(OrNull(Some(part)))
}

pub fn split_by(comm: &Comm, shared: Option<Shared>, key: i32, hints: &Arc<Info>) -> Result<OrNull> {
    Ok(OrNull(block_on(comm.split_by(shared, key))?.inspect(|part| part.set_hints(hints))))
}

pub fn comm_create_from_group(
    group: &GroupObject,
    stringtag: &[u8],
    hints: Arc<Info>,
    handler: ErrorHandler,
) -> Result<OrNull> {
    let comm = from_group(group, stringtag, handler)?;
    Ok(OrNull(comm.inspect(|comm| comm.set_hints(&hints))))
}

fn from_group(group: &GroupObject, stringtag: &[u8], handler: ErrorHandler) -> Result<Option<Comm>> {
    // The larger of the two binary interfaces' `MPI_MAX_STRINGTAG_LEN`.
    let (len, most) = (stringtag.len(), 1024);
    ensure!(len <= most, Arg, "stringtag has {len} characters, but may have at most {most}");
    errhandler::check(&handler, HandlerKind::Comm)?;
    let comm = block_on(Comm::from_group(&group.members, stringtag, group.session))?;
    Ok(comm.inspect(|comm| comm.errhandler().set(handler)))
}

pub fn intercomm_create(
    local: &Comm,
    leader: i32,
    peer: MPI_Comm,
    remote_leader: i32,
    tag: i32,
) -> Result<Comm> {
    let leader = member(local.group(), leader, "local_leader")?;
    block_on(local.join(leader, || {
        let tag = envelope::tag(tag, "tag")?;
        let peer = lookup(peer, "peer_comm")?;
        Ok(Bridge::through(peer, peer.target(remote_leader, "remote_leader")?, tag))
    }))
}

pub fn intercomm_create_from_groups(
    local: &GroupObject,
    leader: i32,
    remote: &GroupObject,
    remote_leader: i32,
    stringtag: &[u8],
    hints: Arc<Info>,
    handler: ErrorHandler,
) -> Result<OrNull> {
    let remote = &remote.members;
    if local.members.rank_of(engine().me()).is_none() || remote.size() == 0 {
        return Ok(OrNull(None));
    }
    let leader = member(&local.members, leader, "local_leader")?;
    let bridge = || Bridge::labelled(remote.peer(member(remote, remote_leader, "remote_leader")?), stringtag);
    let comm =
        from_group(local, stringtag, handler)?.map(|side| block_on(side.join(leader, bridge))).transpose()?;
    Ok(OrNull(comm.inspect(|comm| comm.set_hints(&hints))))
}
