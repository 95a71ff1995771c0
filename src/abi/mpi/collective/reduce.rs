//! Collectives that reduce. As in [`super::collective`], each body returns a schedule.

use super::layout::BufferAddress;
use super::{aliased, check_in_place};
use crate::abi::mpi::prelude::*;
use crate::abi::support::array::CountArray;
use crate::abi::support::envelope::RootRole;
use crate::abi::support::handles::op::ReduceOp;
use crate::coll::forms::{Allreduce, Reduce, ReduceScatter, Scan};
use crate::coll::{Prefix, Role};
use crate::datatype::{Named, Op, Reducer};

#[inline(always)]
fn bind(op: ReduceOp, handle: MPI_Datatype) -> Result<(Reducer, &'static Datatype)> {
    Ok((op.reducer(handle)?, datatype::lookup(handle, "datatype")?))
}

/// What this rank contributes beside a `recvbuf` that is significant, unless it is in place.
#[inline(always)]
fn operand(
    sendbuf: BufferAddress,
    recvbuf: BufferAddress,
    count: usize,
    datatype: &'static Datatype,
    comm: &Comm,
) -> Result<Option<Buffer<'static>>> {
    check_in_place(sendbuf.in_place(), comm)?;
    if sendbuf.in_place() {
        Ok(None)
    } else if sendbuf.aliases(recvbuf) && count > 0 {
        Err(aliased())
    } else {
        sendbuf.buffer(count, datatype).map(Some)
    }
}

#[inline(always)]
pub fn allreduce(
    sendbuf: BufferAddress,
    recvbuf: BufferAddress,
    count: usize,
    datatype: MPI_Datatype,
    op: ReduceOp,
    comm: &Comm,
) -> Result<Allreduce<'static>> {
    let (reducer, datatype) = bind(op, datatype)?;
    let (mine, result) =
        (operand(sendbuf, recvbuf, count, datatype, comm)?, recvbuf.buffer(count, datatype)?);
    Ok(Allreduce { mine, result, reducer })
}

pub fn reduce(
    sendbuf: BufferAddress,
    recvbuf: BufferAddress,
    count: usize,
    datatype: MPI_Datatype,
    op: ReduceOp,
    root: i32,
    comm: &Comm,
) -> Result<Reduce<'static>> {
    let part = RootRole::of(root, comm)?;
    // A rank that takes no part need not name a type that its operation is defined for.
    let (reducer, datatype) = match part {
        RootRole::ProcNull => (Reducer::new(Op::Replace, Named::Byte.datatype())?, Named::Byte.datatype()),
        _ => bind(op, datatype)?,
    };
    let role = match part {
        RootRole::Root { member } => {
            let mine = if member { operand(sendbuf, recvbuf, count, datatype, comm)? } else { None };
            Role::Root(recvbuf.buffer(count, datatype)?, mine)
        }
        RootRole::Member(root) => Role::Member(root, sendbuf.buffer(count, datatype)?),
        RootRole::ProcNull => Role::ProcNull,
    };
    Ok(Reduce { role, reducer })
}

/// # Safety
/// `recvcounts` has an element for each rank.
pub unsafe fn reduce_scatter(
    sendbuf: BufferAddress,
    recvbuf: BufferAddress,
    recvcounts: CountArray,
    datatype: MPI_Datatype,
    op: ReduceOp,
    comm: &Comm,
) -> Result<ReduceScatter<'static>> {
    // SAFETY: the caller's promise.
    let counts = unsafe { recvcounts.read(comm.size()) }?;
    let counts = counts.iter().map(|&count| arg::count(count, "an element of recvcounts"));
    scattered(sendbuf, recvbuf, &counts.collect::<Result<Vec<_>>>()?, datatype, op, comm)
}

pub fn reduce_scatter_block(
    sendbuf: BufferAddress,
    recvbuf: BufferAddress,
    recvcount: usize,
    datatype: MPI_Datatype,
    op: ReduceOp,
    comm: &Comm,
) -> Result<ReduceScatter<'static>> {
    scattered(sendbuf, recvbuf, &vec![recvcount; comm.size()], datatype, op, comm)
}

fn scattered(
    sendbuf: BufferAddress,
    recvbuf: BufferAddress,
    counts: &[usize],
    datatype: MPI_Datatype,
    op: ReduceOp,
    comm: &Comm,
) -> Result<ReduceScatter<'static>> {
    let (reducer, datatype) = bind(op, datatype)?;
    let total = counts.iter().try_fold(0_usize, |sum, &count| sum.checked_add(count));
    let total = total.ok_or_else(|| error!(Count, "the sum of the counts overflows"))?;
    let own = counts[comm.rank().index()];
    let (all, result) = match operand(sendbuf, recvbuf, own, datatype, comm)? {
        Some(_) => (sendbuf.buffer(total, datatype)?, Some(recvbuf.buffer(own, datatype)?)),
        None => (recvbuf.buffer(total, datatype)?, None),
    };
    let ends = counts.iter().scan(0, |end, count| {
        *end += count * datatype.size();
        Some(*end)
    });
    let bounds = std::iter::once(0).chain(ends).collect();
    Ok(ReduceScatter { all, bounds, result, reducer })
}

pub fn scan(
    sendbuf: BufferAddress,
    recvbuf: BufferAddress,
    count: usize,
    datatype: MPI_Datatype,
    op: ReduceOp,
    comm: &Comm,
) -> Result<Scan<'static>> {
    comm.require_intra()?;
    let Allreduce { mine, result, reducer } = allreduce(sendbuf, recvbuf, count, datatype, op, comm)?;
    Ok(Scan { prefix: Prefix::Inclusive, mine: mine.unwrap_or_else(|| result.clone()), result, reducer })
}

pub fn exscan(
    sendbuf: BufferAddress,
    recvbuf: BufferAddress,
    count: usize,
    datatype: MPI_Datatype,
    op: ReduceOp,
    comm: &Comm,
) -> Result<Scan<'static>> {
    comm.require_intra()?;
    let (reducer, datatype) = bind(op, datatype)?;
    let mine = operand(sendbuf, recvbuf, count, datatype, comm)?;
    // The first rank gets no result, so it needs no room for one.
    let result = if mine.is_some() && comm.rank().0 == 0 {
        Buffer::empty()
    } else {
        recvbuf.buffer(count, datatype)?
    };
    let mine = mine.unwrap_or_else(|| result.clone());
    Ok(Scan { prefix: Prefix::Exclusive, mine, result, reducer })
}
