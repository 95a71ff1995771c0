//! Checks the arguments of collectives, and cuts their slices into blocks.
//!
//! This comes before a call is numbered, so one that is refused takes no place in its communicator's order.

use super::communicator::member;
use crate::base::{Result, ensure, error};
use crate::coll::forms::NeighborExchange;
use crate::coll::{Blocks, Role};
use crate::comm::Comm;
use crate::datatype::Buffer;

/// A slice of the program's without its type, so that the functions here are compiled once.
pub struct Slice<'a> {
    pub bytes: Buffer<'a>,
    pub len: usize,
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
    pub fn of_len(self, name: &str, needed: usize) -> Result<Buffer<'a>> {
        require_len(self.len, name, needed).map(|()| self.bytes)
    }

    /// Checks that it consists of so many blocks as long as `part`.
    #[inline(always)]
    pub fn blocks_like(self, name: &str, part: &Self, blocks: usize) -> Result<Blocks<'a>> {
        Ok(Blocks::Even { all: self.of_len(name, part.len.saturating_mul(blocks))?, each: part.bytes.len() })
    }

    /// Cuts it into equal blocks.
    #[inline(always)]
    pub fn split(self, name: &str, parts: usize) -> Result<Blocks<'a>> {
        let len = self.len;
        let divides = len.is_multiple_of(parts);
        ensure!(divides, Count, "{name} has {len} elements, which make no {parts} equal parts");
        Ok(Blocks::Even { each: self.bytes.len().checked_div(parts).unwrap_or(0), all: self.bytes })
    }

    /// Checks that `counts` cuts it into so many blocks, and gives their bounds in bytes.
    pub fn bounds(&self, counts: &[usize], blocks: usize, names: [&str; 2]) -> Result<Vec<usize>> {
        let [name, counts_name] = names;
        require_len(counts.len(), counts_name, blocks)?;
        let (len, sum) = (self.len, counts.iter().map(|&count| count as u128).sum::<u128>());
        ensure!(len as u128 == sum, Count, "{name} has {len} elements, but {counts_name} adds up to {sum}");
        let mut bounds = Vec::with_capacity(blocks + 1);
        bounds.push(0);
        counts.iter().for_each(|count| bounds.push(bounds[bounds.len() - 1] + count * self.element));
        Ok(bounds)
    }

    /// Cuts it into blocks of `counts` elements.
    pub fn cut(self, counts: &[usize], blocks: usize, names: [&str; 2]) -> Result<Blocks<'a>> {
        let bounds = self.bounds(counts, blocks, names)?;
        Ok(Blocks::Listed(bounds.windows(2).map(|at| self.bytes.slice(at[0], at[1] - at[0])).collect()))
    }

    /// [`Self::cut`] for a rank of `comm` whose own block is as long as `part`.
    pub fn cut_by_rank(self, counts: &[usize], comm: &Comm, part: &Self) -> Result<Blocks<'a>> {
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
pub fn role<'a, R>(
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

/// `send` and `receive` get the number of their blocks.
pub fn neighbor_exchange<'a>(
    comm: &Comm,
    send: impl FnOnce(usize) -> Result<Blocks<'a>>,
    receive: impl FnOnce(usize) -> Result<Blocks<'a>>,
) -> Result<NeighborExchange<'a>> {
    let neighbors = comm.neighbors()?.clone();
    let (send, receive) = (send(neighbors.destinations.len())?, receive(neighbors.sources.len())?);
    Ok(NeighborExchange { neighbors, send, receive })
}
