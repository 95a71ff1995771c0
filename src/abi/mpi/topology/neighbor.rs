//! Collectives among the neighbours of a virtual topology.

use crate::abi::mpi::collective::layout::{BlockLayout, UniformBuffer};
use crate::base::Result;
use crate::coll::forms::NeighbourExchange;
use crate::coll::{Blocks, Neighbors};
use crate::comm::Comm;

fn exchange(
    send: impl FnOnce(usize) -> Result<Blocks<'static>>,
    recvbuf: &impl BlockLayout,
    comm: &Comm,
) -> Result<NeighbourExchange<'static>> {
    let (sources, destinations) = comm.neighbours()?;
    let (send, receive) = (send(destinations.len())?, recvbuf.blocks(sources.len())?);
    let neighbours = Neighbors { sources, destinations, cartesian: comm.is_cartesian() };
    Ok(NeighbourExchange { neighbours, send, receive })
}

pub fn neighbor_allgather(
    sendbuf: UniformBuffer,
    recvbuf: impl BlockLayout,
    comm: &Comm,
) -> Result<NeighbourExchange<'static>> {
    let copies = |count| (0..count).map(|_| sendbuf.buffer()).collect::<Result<_>>().map(Blocks::Listed);
    exchange(copies, &recvbuf, comm)
}

pub fn neighbor_alltoall<L: BlockLayout>(
    sendbuf: L,
    recvbuf: L,
    comm: &Comm,
) -> Result<NeighbourExchange<'static>> {
    exchange(|count| sendbuf.blocks(count), &recvbuf, comm)
}
