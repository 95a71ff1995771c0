//! Checks the arguments of each collective, and makes them a schedule for the engine to run.
//!
//! So a call that is refused takes no place in its communicator's order.
//!
//! # Safety
//! Each function lends its slices and its operation to the schedule. The caller runs that to its end,
//! or not at all, while they are still borrowed. No schedule writes to what was lent to be read.

#![expect(unsafe_op_in_unsafe_fn, reason = "every unsafe call here passes that one contract on")]

use bytemuck::Pod;

use super::op::Reduction;
use super::{Communicator, lend, lend_mut};
use crate::base::Result;
use crate::base::error::{ensure, error};
use crate::coll::forms::*;
use crate::coll::{Blocks, Neighbors, Prefix, Role, SizeCheck};
use crate::datatype::Buffer;

/// Checks that a slice, which the program knows as `name`, has exactly the elements needed.
#[inline(always)]
fn holds<T>(slice: &[T], name: &str, needed: usize) -> Result<()> {
    let len = slice.len();
    ensure!(len == needed, Count, "{name} has {len} elements, but must have {needed}");
    Ok(())
}

/// Checks that a slice can be cut into equal parts.
#[inline(always)]
fn divides<T>(slice: &[T], name: &str, parts: usize) -> Result<()> {
    let len = slice.len();
    ensure!(len.is_multiple_of(parts), Count, "{name} has {len} elements, which make no {parts} equal parts");
    Ok(())
}

/// Checks that `counts` cuts a slice into so many parts, and gives the offset and the length of each in bytes.
fn cuts<T>(
    slice: &[T],
    counts: &[usize],
    parts: usize,
    [name, counts_name]: [&str; 2],
) -> Result<impl Iterator<Item = (usize, usize)>> {
    holds(counts, counts_name, parts)?;
    let (len, sum) = (slice.len(), counts.iter().map(|&count| count as u128).sum::<u128>());
    ensure!(len as u128 == sum, Count, "{name} has {len} elements, but {counts_name} adds up to {sum}");
    let lens = counts.iter().map(|count| count * size_of::<T>());
    Ok(lens.scan(0, |end, len| Some((std::mem::replace(end, *end + len), len))))
}

unsafe fn listed<T: Pod>(
    data: &[T],
    counts: &[usize],
    parts: usize,
    names: [&str; 2],
) -> Result<Blocks<'static>> {
    let all = lend(data);
    Ok(Blocks::Listed(cuts(data, counts, parts, names)?.map(|(at, len)| all.slice(at, len)).collect()))
}

unsafe fn listed_mut<T: Pod>(
    room: &mut [T],
    counts: &[usize],
    parts: usize,
    names: [&str; 2],
) -> Result<Blocks<'static>> {
    let cuts = Vec::from_iter(cuts(room, counts, parts, names)?);
    let all = lend_mut(room);
    Ok(Blocks::Listed(cuts.into_iter().map(|(at, len)| all.slice(at, len)).collect()))
}

/// `whole` is asked only on the root.
#[inline(always)]
fn role<R>(
    comm: &Communicator,
    root: usize,
    mine: Buffer<'static>,
    whole: impl FnOnce() -> Result<R>,
) -> Result<Role<R, Buffer<'static>>> {
    if root == comm.rank() {
        return Ok(Role::Root(whole()?, Some(mine)));
    }
    Ok(Role::Member(comm.member(root, "root").map_err(|cause| error!(Root, "{cause}"))?, mine))
}

#[inline(always)]
pub unsafe fn broadcast<T: Pod>(comm: &Communicator, data: &mut [T], root: usize) -> Result<Bcast<'static>> {
    let data = lend_mut(data);
    Ok(Bcast { role: role(comm, root, data.clone(), || Ok(data))? })
}

pub unsafe fn gather<T: Pod>(
    comm: &Communicator,
    part: &[T],
    all: &mut [T],
    root: usize,
) -> Result<Gather<'static>> {
    let blocks = || {
        holds(all, "all", part.len().saturating_mul(comm.size()))?;
        Ok(Blocks::split(&lend_mut(all), comm.size()))
    };
    Ok(Gather { role: role(comm, root, lend(part), blocks)?, even: true })
}

pub unsafe fn gather_varying<T: Pod>(
    comm: &Communicator,
    part: &[T],
    all: &mut [T],
    counts: &[usize],
    root: usize,
) -> Result<Gather<'static>> {
    let blocks = || {
        let blocks = listed_mut(all, counts, comm.size(), ["all", "counts"])?;
        holds(part, "part", counts[root]).map(|()| blocks)
    };
    Ok(Gather { role: role(comm, root, lend(part), blocks)?, even: false })
}

pub unsafe fn scatter<T: Pod>(
    comm: &Communicator,
    all: &[T],
    part: &mut [T],
    root: usize,
) -> Result<Scatter<'static>> {
    let needed = part.len().saturating_mul(comm.size());
    let blocks = || holds(all, "all", needed).map(|()| Blocks::split(&lend(all), comm.size()));
    Ok(Scatter { role: role(comm, root, lend_mut(part), blocks)?, fit: SizeCheck::Exact })
}

pub unsafe fn scatter_varying<T: Pod>(
    comm: &Communicator,
    all: &[T],
    counts: &[usize],
    part: &mut [T],
    root: usize,
) -> Result<Scatter<'static>> {
    let blocks = (root == comm.rank()).then(|| {
        let blocks = listed(all, counts, comm.size(), ["all", "counts"])?;
        holds(part, "part", counts[root]).map(|()| blocks)
    });
    Ok(Scatter {
        role: role(comm, root, lend_mut(part), || blocks.expect("this is the root"))?,
        fit: SizeCheck::Listed,
    })
}

#[inline(always)]
pub unsafe fn all_gather<T: Pod>(
    comm: &Communicator,
    part: &[T],
    all: &mut [T],
) -> Result<Allgather<'static>> {
    holds(all, "all", part.len().saturating_mul(comm.size()))?;
    Ok(Allgather {
        mine: Some(lend(part)),
        blocks: Blocks::Even { all: lend_mut(all), each: size_of_val(part) },
    })
}

pub unsafe fn all_gather_varying<T: Pod>(
    comm: &Communicator,
    part: &[T],
    all: &mut [T],
    counts: &[usize],
) -> Result<Allgather<'static>> {
    let blocks = listed_mut(all, counts, comm.size(), ["all", "counts"])?;
    holds(part, "part", counts[comm.rank()])?;
    Ok(Allgather { mine: Some(lend(part)), blocks })
}

#[inline(always)]
pub unsafe fn all_to_all<T: Pod>(
    comm: &Communicator,
    data: &[T],
    result: &mut [T],
) -> Result<Alltoall<'static>> {
    divides(data, "data", comm.size())?;
    holds(result, "result", data.len())?;
    let each = size_of_val(data) / comm.size();
    let [send, receive] = [lend(data), lend_mut(result)].map(|all| Blocks::Even { all, each });
    Ok(Alltoall { send: Some(send), receive })
}

pub unsafe fn all_to_all_varying<T: Pod>(
    comm: &Communicator,
    data: &[T],
    counts: &[usize],
    result: &mut [T],
    result_counts: &[usize],
) -> Result<Alltoall<'static>> {
    Ok(Alltoall {
        send: Some(listed(data, counts, comm.size(), ["data", "counts"])?),
        receive: listed_mut(result, result_counts, comm.size(), ["result", "result_counts"])?,
    })
}

pub unsafe fn reduce<T: Pod>(
    comm: &Communicator,
    data: &[T],
    result: &mut [T],
    op: impl Reduction<T>,
    root: usize,
) -> Result<Reduce<'static>> {
    let whole = || holds(result, "result", data.len()).map(|()| lend_mut(result));
    Ok(Reduce { role: role(comm, root, lend(data), whole)?, reducer: op.reducer()? })
}

#[inline(always)]
pub unsafe fn all_reduce<T: Pod>(
    _: &Communicator,
    data: &[T],
    result: &mut [T],
    op: impl Reduction<T>,
) -> Result<Allreduce<'static>> {
    holds(result, "result", data.len())?;
    Ok(Allreduce { reducer: op.reducer()?, mine: Some(lend(data)), result: lend_mut(result) })
}

#[inline(always)]
pub unsafe fn all_reduce_in_place<T: Pod>(
    _: &Communicator,
    data: &mut [T],
    op: impl Reduction<T>,
) -> Result<Allreduce<'static>> {
    Ok(Allreduce { reducer: op.reducer()?, mine: None, result: lend_mut(data) })
}

pub unsafe fn reduce_scatter<T: Pod>(
    comm: &Communicator,
    data: &[T],
    part: &mut [T],
    op: impl Reduction<T>,
) -> Result<ReduceScatter<'static>> {
    holds(data, "data", part.len().saturating_mul(comm.size()))?;
    let bounds = (0..=comm.size()).map(|rank| rank * size_of_val(part)).collect();
    Ok(ReduceScatter { all: lend(data), bounds, result: Some(lend_mut(part)), reducer: op.reducer()? })
}

pub unsafe fn reduce_scatter_varying<T: Pod>(
    comm: &Communicator,
    data: &[T],
    counts: &[usize],
    part: &mut [T],
    op: impl Reduction<T>,
) -> Result<ReduceScatter<'static>> {
    let starts = cuts(data, counts, comm.size(), ["data", "counts"])?.map(|(at, _)| at);
    let bounds = starts.chain([size_of_val(data)]).collect();
    holds(part, "part", counts[comm.rank()])?;
    Ok(ReduceScatter { all: lend(data), bounds, result: Some(lend_mut(part)), reducer: op.reducer()? })
}

pub unsafe fn scan<T: Pod>(
    _: &Communicator,
    data: &[T],
    result: &mut [T],
    op: impl Reduction<T>,
) -> Result<Scan<'static>> {
    holds(result, "result", data.len())?;
    Ok(Scan { prefix: Prefix::Inclusive, mine: lend(data), result: lend_mut(result), reducer: op.reducer()? })
}

pub unsafe fn exclusive_scan<T: Pod>(
    comm: &Communicator,
    data: &[T],
    result: &mut [T],
    op: impl Reduction<T>,
) -> Result<Scan<'static>> {
    Ok(Scan { prefix: Prefix::Exclusive, ..scan(comm, data, result, op)? })
}

/// `send` and `receive` get the number of their blocks.
fn exchange(
    comm: &Communicator,
    send: impl FnOnce(usize) -> Result<Blocks<'static>>,
    receive: impl FnOnce(usize) -> Result<Blocks<'static>>,
) -> Result<NeighbourExchange<'static>> {
    let (sources, destinations) = comm.comm.neighbours()?;
    let (send, receive) = (send(destinations.len())?, receive(sources.len())?);
    let neighbours = Neighbors { sources, destinations, cartesian: comm.comm.is_cartesian() };
    Ok(NeighbourExchange { neighbours, send, receive })
}

pub unsafe fn neighbor_all_gather<T: Pod>(
    comm: &Communicator,
    part: &[T],
    all: &mut [T],
) -> Result<NeighbourExchange<'static>> {
    let receive = |parts| {
        holds(all, "all", part.len().saturating_mul(parts))?;
        Ok(Blocks::split(&lend_mut(all), parts))
    };
    exchange(comm, |parts| Ok(Blocks::Listed(vec![lend(part); parts])), receive)
}

pub unsafe fn neighbor_all_gather_varying<T: Pod>(
    comm: &Communicator,
    part: &[T],
    all: &mut [T],
    counts: &[usize],
) -> Result<NeighbourExchange<'static>> {
    let receive = |parts| listed_mut(all, counts, parts, ["all", "counts"]);
    exchange(comm, |parts| Ok(Blocks::Listed(vec![lend(part); parts])), receive)
}

pub unsafe fn neighbor_all_to_all<T: Pod>(
    comm: &Communicator,
    data: &[T],
    result: &mut [T],
) -> Result<NeighbourExchange<'static>> {
    holds(result, "result", data.len())?;
    let send = |parts| divides(data, "data", parts).map(|()| Blocks::split(&lend(data), parts));
    exchange(comm, send, |parts| Ok(Blocks::split(&lend_mut(result), parts)))
}

pub unsafe fn neighbor_all_to_all_varying<T: Pod>(
    comm: &Communicator,
    data: &[T],
    counts: &[usize],
    result: &mut [T],
    result_counts: &[usize],
) -> Result<NeighbourExchange<'static>> {
    let receive = |parts| listed_mut(result, result_counts, parts, ["result", "result_counts"]);
    exchange(comm, |parts| listed(data, counts, parts, ["data", "counts"]), receive)
}
