//! Making communicators with a topology, and asking one about it.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::{Adjacency, Edge, Graph, Grid, Link, Topology};
use crate::base::{Error, Rank, Result, ensure, error};
use crate::coll::{Neighbors, Team};
use crate::comm::Comm;
use crate::comm::create::first_proposal;
use crate::comm::values::{Messenger, Purpose};

/// An edge on its way to its ends.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PackedEdge {
    source: u32,
    destination: u32,
    weight: i32,
}

/// A topology, and this member's neighbors in it.
pub struct Neighborhood {
    topology: Topology,
    neighbors: Arc<Neighbors>,
}

impl Comm {
    pub fn topology(&self) -> Option<&Topology> {
        self.topology.as_deref().map(|own| &own.topology)
    }

    pub fn grid(&self) -> Result<&Grid> {
        let Some(Topology::Grid(grid)) = self.topology() else { return Err(lacks("Cartesian")) };
        Ok(grid)
    }

    pub fn graph(&self) -> Result<&Graph> {
        let Some(Topology::Graph(graph)) = self.topology() else { return Err(lacks("graph")) };
        Ok(graph)
    }

    /// This member's part of its distributed graph; fails if it has none.
    pub fn adjacency(&self) -> Result<&Adjacency> {
        let Some(Topology::Distributed(own)) = self.topology() else {
            return Err(lacks("distributed graph"));
        };
        Ok(own)
    }

    pub fn neighbors(&self) -> Result<&Arc<Neighbors>> {
        self.topology.as_deref().map(|own| &own.neighbors).ok_or_else(|| lacks("virtual"))
    }

    /// This member's rank in a topology of `size` nodes, unless it is left out.
    pub fn rank_in_topology(&self, size: usize) -> Result<Option<Rank>> {
        self.require_intra()?;
        let ranks = self.size();
        ensure!(size <= ranks, Arg, "the topology needs {size} ranks, but the communicator has {ranks}");
        Ok(Some(self.rank()).filter(|rank| rank.index() < size))
    }

    /// A communicator with a topology, for as many members as that has nodes.
    pub async fn with_topology(&self, topology: Topology) -> Result<Option<Self>> {
        let size = match &topology {
            Topology::Grid(grid) => grid.size(),
            Topology::Graph(graph) => graph.size(),
            Topology::Distributed(_) => self.size(),
        };
        self.rank_in_topology(size)?;
        Ok(self.prefix(size).await?.map(|comm| comm.shaped(topology)))
    }

    /// Cuts its grid into grids along the axes to keep, and gives this member's.
    pub async fn subgrid(&self, keep: &[bool]) -> Result<Self> {
        let (grid, index) = self.grid()?.slice(keep, self.rank());
        let comm = self.split(Some(index), 0).await?.filter(|comm| comm.size() == grid.size());
        let comm = comm.ok_or_else(|| error!(NotSame, "the ranks do not all keep the same dimensions"))?;
        Ok(comm.shaped(Topology::Grid(grid)))
    }

    fn shaped(mut self, topology: Topology) -> Self {
        let both = |neighbors: Vec<_>| (neighbors.clone(), neighbors);
        let ranks = |links: &[Link]| links.iter().map(|link| Some(link.rank)).collect();
        let (sources, destinations) = match &topology {
            Topology::Grid(grid) => both(grid.neighbors(self.rank())),
            Topology::Graph(graph) => both(graph.neighbors(self.rank()).iter().copied().map(Some).collect()),
            Topology::Distributed(own) => (ranks(&own.sources), ranks(&own.destinations)),
        };
        let cartesian = matches!(topology, Topology::Grid(_));
        let neighbors = Arc::new(Neighbors { sources, destinations, cartesian });
        self.topology = Some(Arc::new(Neighborhood { topology, neighbors }));
        self
    }

    /// A communicator with the graph of all the edges that the members give, wherever those lie.
    ///
    /// Each edge goes to its two ends only. They list their edges by the rank that gave them and then
    /// in its order, so both ends order repeated edges alike.
    pub async fn with_edges(&self, edges: &[Edge], weighted: bool) -> Result<Self> {
        self.require_intra()?;
        let mut outgoing = vec![Vec::new(); self.size()];
        for &Edge { source, destination: Link { rank, weight } } in edges {
            let packed = PackedEdge { source: source.0, destination: rank.0, weight };
            outgoing[source.index()].push(packed);
            if rank != source {
                outgoing[rank.index()].push(packed);
            }
        }

        let mut guard = self.enter().await;
        let context = first_proposal(&mut guard).await?;
        let counts = guard.alltoall_values(&Vec::from_iter(outgoing.iter().map(Vec::len))).await?;
        let sends = self.group().peers().iter().copied().zip(outgoing.iter().map(Vec::as_slice));
        let sends = Vec::from_iter(sends.filter(|(_, edges)| !edges.is_empty()));
        let receives = Vec::from_iter((0..).map(Rank).zip(counts).filter(|&(_, count)| count > 0));
        let channel = Messenger { context: Purpose::Edges.within(context), tag: 0, me: self.rank() };
        let incoming = channel.exchange(&sends, &receives).await?;

        let mut own = Adjacency { sources: Vec::new(), destinations: Vec::new(), weighted };
        for PackedEdge { source, destination, weight } in incoming {
            if Rank(destination) == self.rank() {
                own.sources.push(Link { rank: Rank(source), weight });
            }
            if Rank(source) == self.rank() {
                own.destinations.push(Link { rank: Rank(destination), weight });
            }
        }
        Ok(self.child(Team::new(self.group().clone(), context)).shaped(Topology::Distributed(own)))
    }
}

fn lacks(kind: &str) -> Error {
    error!(Topology, "the communicator has no {kind} topology")
}
