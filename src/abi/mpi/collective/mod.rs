//! Collectives that move data.
//!
//! A body checks the arguments that are significant on this rank, and returns them as a schedule for
//! [`form`] to run. So a refused call takes no place in the communicator's order.

pub mod form;
pub mod layout;
pub mod op;
pub mod reduce;

use self::layout::{BlockLayout, UniformBuffer};
use crate::abi::mpi::prelude::*;
use crate::abi::support::envelope::RootRole;
use crate::coll::forms::{Allgather, Alltoall, Barrier, Bcast, Gather, Scatter};
use crate::coll::{Blocks, Role, SizeCheck};

#[cold]
fn aliased() -> Error {
    error!(Buffer, "sendbuf and recvbuf are the same memory; to work in place, pass MPI_IN_PLACE")
}

/// Fails unless one buffer that is given twice may stand for `MPI_IN_PLACE`.
#[cold]
fn take_as_in_place(comm: &Comm) -> Result<()> {
    if comm.remote().is_none() && crate::abi::support::leniency::is_lenient() {
        Ok(())
    } else {
        Err(aliased())
    }
}

/// Refuses `MPI_IN_PLACE` between two groups.
#[inline(always)]
pub(super) fn check_in_place(in_place: bool, comm: &Comm) -> Result<()> {
    ensure!(!in_place || comm.remote().is_none(), Buffer, "an intercommunicator does not take MPI_IN_PLACE");
    Ok(())
}

/// Whether a buffer is the same memory as this rank's own block.
#[inline(always)]
fn is_own_block(mine: &Buffer<'_>, blocks: &Blocks<'_>, comm: &Comm) -> bool {
    comm.remote().is_none() && !mine.is_empty() && mine.as_contiguous().is_some() && {
        let own = blocks.get(comm.rank().index());
        own.as_contiguous() == mine.as_contiguous() && !own.is_empty()
    }
}

/// This rank's own buffer beside the blocks of all, unless it is in place.
#[inline(always)]
fn own(mine: &UniformBuffer, blocks: &Blocks<'_>, comm: &Comm) -> Result<Option<Buffer<'static>>> {
    check_in_place(mine.in_place(), comm)?;
    match mine.unless_in_place()? {
        Some(mine) if is_own_block(&mine, blocks, comm) => take_as_in_place(comm).map(|()| None),
        mine => Ok(mine),
    }
}

#[inline(always)]
fn role(
    all: &impl BlockLayout,
    mine: &UniformBuffer,
    root: i32,
    comm: &Comm,
) -> Result<Role<Blocks<'static>, Buffer<'static>>> {
    Ok(match RootRole::of(root, comm)? {
        RootRole::Root { member } => {
            let blocks = all.blocks(comm.targets().size())?;
            let mine = if member { own(mine, &blocks, comm)? } else { None };
            Role::Root(blocks, mine)
        }
        RootRole::Member(root) => Role::Member(root, mine.buffer()?),
        RootRole::ProcNull => Role::ProcNull,
    })
}

#[inline(always)]
pub fn barrier(_comm: &Comm) -> Result<Barrier> {
    Ok(Barrier {})
}

#[inline(always)]
pub fn bcast(buffer: UniformBuffer, root: i32, comm: &Comm) -> Result<Bcast<'static>> {
    let role = match RootRole::of(root, comm)? {
        RootRole::Root { .. } => Role::Root(buffer.buffer()?, None),
        RootRole::Member(root) => Role::Member(root, buffer.buffer()?),
        RootRole::ProcNull => Role::ProcNull,
    };
    Ok(Bcast { role })
}

#[inline(always)]
pub fn gather<L: BlockLayout>(
    sendbuf: UniformBuffer,
    recvbuf: L,
    root: i32,
    comm: &Comm,
) -> Result<Gather<'static>> {
    Ok(Gather { role: role(&recvbuf, &sendbuf, root, comm)?, even: L::EVEN })
}

#[inline(always)]
pub fn scatter<L: BlockLayout>(
    sendbuf: L,
    recvbuf: UniformBuffer,
    root: i32,
    comm: &Comm,
) -> Result<Scatter<'static>> {
    let check = if L::EVEN { SizeCheck::Exact } else { SizeCheck::Capacity };
    Ok(Scatter { role: role(&sendbuf, &recvbuf, root, comm)?, check })
}

#[inline(always)]
pub fn allgather(
    sendbuf: UniformBuffer,
    recvbuf: impl BlockLayout,
    comm: &Comm,
) -> Result<Allgather<'static>> {
    let blocks = recvbuf.blocks(comm.targets().size())?;
    Ok(Allgather { mine: own(&sendbuf, &blocks, comm)?, blocks })
}

#[inline(always)]
pub fn alltoall<L: BlockLayout>(sendbuf: L, recvbuf: L, comm: &Comm) -> Result<Alltoall<'static>> {
    check_in_place(sendbuf.in_place(), comm)?;
    let ranks = comm.targets().size();
    let receive = recvbuf.blocks(ranks)?;
    let send = if sendbuf.in_place() { None } else { Some(sendbuf.blocks(ranks)?) };
    if let (Some(send), None) = (&send, comm.remote())
        && is_own_block(&send.get(comm.rank().index()), &receive, comm)
    {
        return Err(aliased());
    }
    Ok(Alltoall { send, receive })
}
