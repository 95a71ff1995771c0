//! Virtual topologies: who neighbors whom in a communicator.
//!
//! Ranks are never reordered: the first ranks of the parent fill a topology, in their order.

mod comm;
mod dims;
mod graph;
mod grid;

pub(super) use comm::Neighborhood;
pub use dims::fill_extents;
pub use graph::{Adjacency, Edge, Graph, Link};
pub use grid::{Axis, Grid};

pub enum Topology {
    Grid(Grid),
    Graph(Graph),
    Distributed(Adjacency),
}
