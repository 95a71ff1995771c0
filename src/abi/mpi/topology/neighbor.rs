//! Collectives among the neighbors of a virtual topology.

use crate::abi::mpi::collective::layout::{BlockLayout, UniformBuffer};
use crate::abi::mpi::prelude::*;
use crate::coll::Blocks;
use crate::coll::forms::NeighborExchange;

fn exchange(
    send: impl FnOnce(usize) -> Result<Blocks<'static>>,
    recvbuf: &impl BlockLayout,
    comm: &Comm,
) -> Result<NeighborExchange<'static>> {
    let neighbors = comm.neighbors()?.clone();
    let (send, receive) = (send(neighbors.destinations.len())?, recvbuf.blocks(neighbors.sources.len())?);
    Ok(NeighborExchange { neighbors, send, receive })
}

pub fn neighbor_allgather(
    sendbuf: UniformBuffer,
    recvbuf: impl BlockLayout,
    comm: &Comm,
) -> Result<NeighborExchange<'static>> {
    let copies = |count| (0..count).map(|_| sendbuf.buffer()).collect::<Result<_>>().map(Blocks::Listed);
    exchange(copies, &recvbuf, comm)
}

pub fn neighbor_alltoall<L: BlockLayout>(
    sendbuf: L,
    recvbuf: L,
    comm: &Comm,
) -> Result<NeighborExchange<'static>> {
    exchange(|count| sendbuf.blocks(count), &recvbuf, comm)
}
