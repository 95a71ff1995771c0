//! Collectives that reduce. As in [`super::collective`], each body returns a schedule.

use super::layout::BufferAddress;
use super::{check_in_place, take_as_in_place};
use crate::abi::mpi::prelude::*;
use crate::abi::support::array::CountArray;
use crate::abi::support::envelope::RootRole;
use crate::abi::support::handles::op::ReduceOp;
use crate::coll::forms::{Allreduce, Reduce, ReduceScatter, Scan};
use crate::coll::{Prefix, Role};
use crate::datatype::{Named, Op, Reducer};

/// The arguments that all reductions have.
pub struct RawReduction {
    sendbuf: BufferAddress,
    recvbuf: BufferAddress,
    datatype: MPI_Datatype,
    op: ReduceOp,
}

/// # Safety
/// As for [`BufferAddress::new`].
#[inline(always)]
pub unsafe fn operands(
    sendbuf: *mut c_void,
    recvbuf: *mut c_void,
    datatype: MPI_Datatype,
    op: ReduceOp,
    name: &'static str,
) -> Result<RawReduction> {
    // SAFETY: the caller's promise.
    let (sendbuf, recvbuf) =
        unsafe { (BufferAddress::new(sendbuf, name), BufferAddress::new(recvbuf, "recvbuf")) };
    Ok(RawReduction { sendbuf, recvbuf, datatype, op })
}

impl RawReduction {
    #[inline(always)]
    fn bind(&self) -> Result<(Reducer, &'static Datatype)> {
        Ok((self.op.reducer(self.datatype)?, datatype::lookup(self.datatype, "datatype")?))
    }

    /// What this rank contributes beside a `recvbuf` that is significant, unless it is in place.
    #[inline(always)]
    fn mine(
        &self,
        count: usize,
        datatype: &'static Datatype,
        comm: &Comm,
    ) -> Result<Option<Buffer<'static>>> {
        check_in_place(self.sendbuf.in_place(), comm)?;
        if self.sendbuf.in_place() {
            Ok(None)
        } else if self.sendbuf.aliases(self.recvbuf) && count > 0 {
            take_as_in_place(comm).map(|()| None)
        } else {
            self.sendbuf.buffer(count, datatype).map(Some)
        }
    }
}

#[inline(always)]
pub fn allreduce(args: RawReduction, count: usize, comm: &Comm) -> Result<Allreduce<'static>> {
    let (reducer, datatype) = args.bind()?;
    let (mine, result) = (args.mine(count, datatype, comm)?, args.recvbuf.buffer(count, datatype)?);
    Ok(Allreduce { mine, result, reducer })
}

pub fn reduce(args: RawReduction, count: usize, root: i32, comm: &Comm) -> Result<Reduce<'static>> {
    let part = RootRole::of(root, comm)?;
    // A rank that takes no part need not name a type that its operation is defined for.
    let (reducer, datatype) = match part {
        RootRole::ProcNull => (Reducer::new(Op::Replace, Named::Byte.datatype())?, Named::Byte.datatype()),
        _ => args.bind()?,
    };
    let role = match part {
        RootRole::Root { member } => {
            let mine = if member { args.mine(count, datatype, comm)? } else { None };
            Role::Root(args.recvbuf.buffer(count, datatype)?, mine)
        }
        RootRole::Member(root) => Role::Member(root, args.sendbuf.buffer(count, datatype)?),
        RootRole::ProcNull => Role::ProcNull,
    };
    Ok(Reduce { role, reducer })
}

/// # Safety
/// `counts` has an element for each rank.
pub unsafe fn reduce_scatter(
    args: RawReduction,
    counts: CountArray,
    comm: &Comm,
) -> Result<ReduceScatter<'static>> {
    // SAFETY: the caller's promise.
    scattered(args, |rank| arg::count(unsafe { counts.get(rank) }?, "an element of recvcounts"), comm)
}

pub fn reduce_scatter_block(args: RawReduction, count: usize, comm: &Comm) -> Result<ReduceScatter<'static>> {
    scattered(args, |_| Ok(count), comm)
}

#[inline(always)]
fn scattered(
    args: RawReduction,
    count_of: impl Fn(usize) -> Result<usize>,
    comm: &Comm,
) -> Result<ReduceScatter<'static>> {
    let (mut bounds, mut total) = (Vec::with_capacity(comm.size() + 1), 0_usize);
    bounds.push(0);
    for rank in 0..comm.size() {
        let sum = total.checked_add(count_of(rank)?);
        total = sum.ok_or_else(|| error!(Count, "the sum of the counts overflows"))?;
        bounds.push(total);
    }
    let ((reducer, datatype), own) = (args.bind()?, count_of(comm.rank().index())?);
    let (all, result) = match args.mine(own, datatype, comm)? {
        Some(_) => (args.sendbuf.buffer(total, datatype)?, Some(args.recvbuf.buffer(own, datatype)?)),
        None => (args.recvbuf.buffer(total, datatype)?, None),
    };
    bounds.iter_mut().for_each(|bound| *bound *= datatype.size());
    Ok(ReduceScatter { all, bounds, result, reducer })
}

pub fn scan(args: RawReduction, count: usize, comm: &Comm) -> Result<Scan<'static>> {
    comm.require_intra()?;
    let Allreduce { mine, result, reducer } = allreduce(args, count, comm)?;
    Ok(Scan { prefix: Prefix::Inclusive, mine: mine.unwrap_or_else(|| result.clone()), result, reducer })
}

pub fn exscan(args: RawReduction, count: usize, comm: &Comm) -> Result<Scan<'static>> {
    comm.require_intra()?;
    let (reducer, datatype) = args.bind()?;
    let mine = args.mine(count, datatype, comm)?;
    // The first rank gets no result, so it needs no room for one.
    let is_unused = mine.is_some() && comm.rank().0 == 0;
    let result = if is_unused { Buffer::empty() } else { args.recvbuf.buffer(count, datatype)? };
    let mine = mine.unwrap_or_else(|| result.clone());
    Ok(Scan { prefix: Prefix::Exclusive, mine, result, reducer })
}
