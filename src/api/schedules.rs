//! Checks the arguments of each collective, and makes them a schedule for the engine to run.
//!
//! So a call that is refused takes no place in its communicator's order. No schedule writes to an argument that
//! the table in `collectives` calls `Input`.

use super::communicator::member;
use crate::base::{Result, ensure, error};
use crate::coll::forms::*;
use crate::coll::{Blocks, Neighbors, Prefix, Role, SizeCheck};
use crate::comm::Comm;
use crate::datatype::{Buffer, Reducer};

/// A slice of the program's without its type, so that the functions here are compiled once.
pub struct Slice<'a> {
    bytes: Buffer<'a>,
    len: usize,
    /// The bytes of one element.
    element: usize,
}

impl<'a> Slice<'a> {
    #[inline(always)]
    pub fn new<T>(len: usize, bytes: Buffer<'a>) -> Self {
        Self { bytes, len, element: size_of::<T>() }
    }

    /// Checks that it has exactly the elements needed. The program knows it as `name`.
    #[inline(always)]
    fn of_len(self, name: &str, needed: usize) -> Result<Buffer<'a>> {
        require_len(self.len, name, needed).map(|()| self.bytes)
    }

    /// Checks that it consists of so many blocks as long as `part`.
    #[inline(always)]
    fn blocks_like(self, name: &str, part: &Self, blocks: usize) -> Result<Blocks<'a>> {
        Ok(Blocks::Even { all: self.of_len(name, part.len.saturating_mul(blocks))?, each: part.bytes.len() })
    }

    /// Cuts it into equal blocks.
    #[inline(always)]
    fn split(self, name: &str, parts: usize) -> Result<Blocks<'a>> {
        let len = self.len;
        ensure!(
            len.is_multiple_of(parts),
            Count,
            "{name} has {len} elements, which make no {parts} equal parts"
        );
        Ok(Blocks::Even { each: self.bytes.len().checked_div(parts).unwrap_or(0), all: self.bytes })
    }

    /// Checks that `counts` cuts it into so many blocks, and gives their bounds in bytes.
    fn bounds(&self, counts: &[usize], blocks: usize, [name, counts_name]: [&str; 2]) -> Result<Vec<usize>> {
        require_len(counts.len(), counts_name, blocks)?;
        let (len, sum) = (self.len, counts.iter().map(|&count| count as u128).sum::<u128>());
        ensure!(len as u128 == sum, Count, "{name} has {len} elements, but {counts_name} adds up to {sum}");
        let mut bounds = Vec::with_capacity(blocks + 1);
        bounds.push(0);
        counts.iter().for_each(|count| bounds.push(bounds[bounds.len() - 1] + count * self.element));
        Ok(bounds)
    }

    /// Cuts it into blocks of `counts` elements.
    fn cut(self, counts: &[usize], blocks: usize, names: [&str; 2]) -> Result<Blocks<'a>> {
        let bounds = self.bounds(counts, blocks, names)?;
        Ok(Blocks::Listed(bounds.windows(2).map(|at| self.bytes.slice(at[0], at[1] - at[0])).collect()))
    }

    /// [`Self::cut`] for a rank of `comm` whose own block is as long as `part`.
    fn cut_by_rank(self, counts: &[usize], comm: &Comm, part: &Self) -> Result<Blocks<'a>> {
        let blocks = self.cut(counts, comm.size(), ["all", "counts"])?;
        require_len(part.len, "part", counts[comm.rank().index()]).map(|()| blocks)
    }
}

#[inline(always)]
fn require_len(len: usize, name: &str, needed: usize) -> Result<()> {
    ensure!(len == needed, Count, "{name} has {len} elements, but must have {needed}");
    Ok(())
}

/// Only the root calls `whole`.
#[inline(always)]
fn role<'a, R>(
    comm: &Comm,
    root: usize,
    mine: &Slice<'a>,
    whole: impl FnOnce() -> Result<R>,
) -> Result<Role<R, Buffer<'a>>> {
    if root == comm.rank().index() {
        return Ok(Role::Root(whole()?, Some(mine.bytes.clone())));
    }
    let root = member(comm.targets(), root, "root").map_err(|cause| error!(Root, "{cause}"))?;
    Ok(Role::Member(root, mine.bytes.clone()))
}

#[inline(always)]
pub fn broadcast<'a>(comm: &Comm, data: Slice<'a>, root: usize) -> Result<Bcast<'a>> {
    Ok(Bcast { role: role(comm, root, &data, || Ok(data.bytes.clone()))? })
}

pub fn gather<'a>(comm: &Comm, part: Slice<'a>, all: Slice<'a>, root: usize) -> Result<Gather<'a>> {
    Ok(Gather { role: role(comm, root, &part, || all.blocks_like("all", &part, comm.size()))?, even: true })
}

pub fn gather_varying<'a>(
    comm: &Comm,
    part: Slice<'a>,
    all: Slice<'a>,
    counts: &[usize],
    root: usize,
) -> Result<Gather<'a>> {
    Ok(Gather { role: role(comm, root, &part, || all.cut_by_rank(counts, comm, &part))?, even: false })
}

pub fn scatter<'a>(comm: &Comm, all: Slice<'a>, part: Slice<'a>, root: usize) -> Result<Scatter<'a>> {
    let role = role(comm, root, &part, || all.blocks_like("all", &part, comm.size()))?;
    Ok(Scatter { role, check: SizeCheck::Exact })
}

pub fn scatter_varying<'a>(
    comm: &Comm,
    all: Slice<'a>,
    counts: &[usize],
    part: Slice<'a>,
    root: usize,
) -> Result<Scatter<'a>> {
    let role = role(comm, root, &part, || all.cut_by_rank(counts, comm, &part))?;
    Ok(Scatter { role, check: SizeCheck::Listed })
}

#[inline(always)]
pub fn all_gather<'a>(comm: &Comm, part: Slice<'a>, all: Slice<'a>) -> Result<Allgather<'a>> {
    Ok(Allgather { blocks: all.blocks_like("all", &part, comm.size())?, mine: Some(part.bytes) })
}

pub fn all_gather_varying<'a>(
    comm: &Comm,
    part: Slice<'a>,
    all: Slice<'a>,
    counts: &[usize],
) -> Result<Allgather<'a>> {
    Ok(Allgather { blocks: all.cut_by_rank(counts, comm, &part)?, mine: Some(part.bytes) })
}

#[inline(always)]
pub fn all_to_all<'a>(comm: &Comm, data: Slice<'a>, result: Slice<'a>) -> Result<Alltoall<'a>> {
    let (len, send) = (data.len, data.split("data", comm.size())?);
    let receive = Blocks::Even { all: result.of_len("result", len)?, each: send.each().unwrap_or(0) };
    Ok(Alltoall { send: Some(send), receive })
}

pub fn all_to_all_varying<'a>(
    comm: &Comm,
    data: Slice<'a>,
    counts: &[usize],
    result: Slice<'a>,
    result_counts: &[usize],
) -> Result<Alltoall<'a>> {
    let send = Some(data.cut(counts, comm.size(), ["data", "counts"])?);
    Ok(Alltoall { send, receive: result.cut(result_counts, comm.size(), ["result", "result_counts"])? })
}

pub fn reduce<'a>(
    comm: &Comm,
    data: Slice<'a>,
    result: Slice<'a>,
    reducer: Reducer,
    root: usize,
) -> Result<Reduce<'a>> {
    Ok(Reduce { role: role(comm, root, &data, || result.of_len("result", data.len))?, reducer })
}

#[inline(always)]
pub fn all_reduce<'a>(_: &Comm, data: Slice<'a>, result: Slice<'a>, op: Reducer) -> Result<Allreduce<'a>> {
    Ok(Allreduce { result: result.of_len("result", data.len)?, mine: Some(data.bytes), reducer: op })
}

#[inline(always)]
pub fn all_reduce_in_place<'a>(_: &Comm, data: Slice<'a>, reducer: Reducer) -> Result<Allreduce<'a>> {
    Ok(Allreduce { mine: None, result: data.bytes, reducer })
}

pub fn reduce_scatter<'a>(
    comm: &Comm,
    data: Slice<'a>,
    part: Slice<'a>,
    reducer: Reducer,
) -> Result<ReduceScatter<'a>> {
    let all = data.of_len("data", part.len.saturating_mul(comm.size()))?;
    let bounds = (0..=comm.size()).map(|rank| rank * part.bytes.len()).collect();
    Ok(ReduceScatter { all, bounds, result: Some(part.bytes), reducer })
}

pub fn reduce_scatter_varying<'a>(
    comm: &Comm,
    data: Slice<'a>,
    counts: &[usize],
    part: Slice<'a>,
    reducer: Reducer,
) -> Result<ReduceScatter<'a>> {
    let bounds = data.bounds(counts, comm.size(), ["data", "counts"])?;
    let result = Some(part.of_len("part", counts[comm.rank().index()])?);
    Ok(ReduceScatter { all: data.bytes, bounds, result, reducer })
}

pub fn scan<'a>(_: &Comm, data: Slice<'a>, result: Slice<'a>, reducer: Reducer) -> Result<Scan<'a>> {
    let result = result.of_len("result", data.len)?;
    Ok(Scan { prefix: Prefix::Inclusive, mine: data.bytes, result, reducer })
}

pub fn exclusive_scan<'a>(comm: &Comm, data: Slice<'a>, result: Slice<'a>, op: Reducer) -> Result<Scan<'a>> {
    Ok(Scan { prefix: Prefix::Exclusive, ..scan(comm, data, result, op)? })
}

/// `send` and `receive` get the number of their blocks.
fn exchange<'a>(
    comm: &Comm,
    send: impl FnOnce(usize) -> Result<Blocks<'a>>,
    receive: impl FnOnce(usize) -> Result<Blocks<'a>>,
) -> Result<NeighborExchange<'a>> {
    let (sources, destinations) = comm.neighbors()?;
    let (send, receive) = (send(destinations.len())?, receive(sources.len())?);
    let neighbors = Neighbors { sources, destinations, cartesian: comm.is_cartesian() };
    Ok(NeighborExchange { neighbors, send, receive })
}

pub fn neighbor_all_gather<'a>(comm: &Comm, part: Slice<'a>, all: Slice<'a>) -> Result<NeighborExchange<'a>> {
    let send = |blocks| Ok(Blocks::Listed(vec![part.bytes.clone(); blocks]));
    exchange(comm, send, |blocks| all.blocks_like("all", &part, blocks))
}

pub fn neighbor_all_gather_varying<'a>(
    comm: &Comm,
    part: Slice<'a>,
    all: Slice<'a>,
    counts: &[usize],
) -> Result<NeighborExchange<'a>> {
    let send = |blocks| Ok(Blocks::Listed(vec![part.bytes; blocks]));
    exchange(comm, send, |blocks| all.cut(counts, blocks, ["all", "counts"]))
}

pub fn neighbor_all_to_all<'a>(
    comm: &Comm,
    data: Slice<'a>,
    result: Slice<'a>,
) -> Result<NeighborExchange<'a>> {
    let result = result.of_len("result", data.len)?;
    exchange(comm, |blocks| data.split("data", blocks), |blocks| Ok(Blocks::split(&result, blocks)))
}

pub fn neighbor_all_to_all_varying<'a>(
    comm: &Comm,
    data: Slice<'a>,
    counts: &[usize],
    result: Slice<'a>,
    result_counts: &[usize],
) -> Result<NeighborExchange<'a>> {
    let receive = |blocks| result.cut(result_counts, blocks, ["result", "result_counts"]);
    exchange(comm, |blocks| data.cut(counts, blocks, ["data", "counts"]), receive)
}
