//! Virtual topologies: who neighbors whom in a communicator.
//!
//! Ranks are never reordered: the first ranks of the parent fill a topology, in their order.

mod dims;
mod distributed;
mod graph;
mod grid;

use std::sync::Arc;

pub use dims::fill_extents;
pub use distributed::{Adjacency, Edge, Link};
pub use graph::Graph;
pub use grid::{Axis, Grid};

use super::Comm;
use crate::base::error::{ensure, error};
use crate::base::{Error, Rank, Result};

/// The shape of a communicator.
pub enum Topology {
    /// A Cartesian grid.
    Grid(Grid),
    /// A graph that every member knows whole.
    Graph(Graph),
    /// A graph of which each member knows its own edges.
    Distributed(Adjacency),
}

/// A member's neighbors, in the order of a neighborhood collective. `None` is beyond a grid's edge.
pub type Neighbors = Vec<Option<Rank>>;

impl Comm {
    /// Its topology, if it has one.
    pub fn topology(&self) -> Option<&Topology> {
        self.topology.as_deref()
    }

    /// Whether its topology is a grid.
    pub fn is_cartesian(&self) -> bool {
        matches!(self.topology(), Some(Topology::Grid(_)))
    }

    /// Its grid; fails if it has none.
    pub fn grid(&self) -> Result<&Grid> {
        let Some(Topology::Grid(grid)) = self.topology() else { return Err(lacks("Cartesian")) };
        Ok(grid)
    }

    /// Its graph; fails if it has none.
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

    /// This member's sources, then its destinations.
    pub fn neighbors(&self) -> Result<(Neighbors, Neighbors)> {
        let both = |neighbors: Neighbors| (neighbors.clone(), neighbors);
        let ranks = |links: &[Link]| links.iter().map(|link| Some(link.rank)).collect();
        Ok(match self.topology().ok_or_else(|| lacks("virtual"))? {
            Topology::Grid(grid) => both(grid.neighbors(self.rank())),
            Topology::Graph(graph) => both(graph.neighbors(self.rank()).iter().copied().map(Some).collect()),
            Topology::Distributed(own) => (ranks(&own.sources), ranks(&own.destinations)),
        })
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
        self.topology = Some(Arc::new(topology));
        self
    }
}

fn lacks(kind: &str) -> Error {
    error!(Topology, "the communicator has no {kind} topology")
}
