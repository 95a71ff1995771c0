//! Graphs that every member knows whole, and the edges of distributed ones.

use crate::base::{Rank, Result, ensure};

/// A graph as lists of neighbors laid end to end. Loops and repeated edges are allowed.
pub struct Graph {
    /// Where each node's list ends in `edges`.
    ends: Vec<usize>,
    edges: Vec<Rank>,
}

impl Graph {
    /// Checks the ends of the lists, and returns the number of edges.
    pub fn count_edges(ends: &[i32]) -> Result<usize> {
        let mut start = 0;
        for (node, &end) in ends.iter().enumerate() {
            ensure!(end >= start, Arg, "index[{node}] is {end}, but must be at least {start}");
            start = end;
        }
        Ok(start as usize)
    }

    pub fn new(ends: &[i32], edges: &[i32]) -> Result<Self> {
        let (nodes, count) = (ends.len(), Self::count_edges(ends)?);
        ensure!(edges.len() == count, Arg, "the index counts {count} edges, but there are {}", edges.len());
        for (at, &node) in edges.iter().enumerate() {
            ensure!((node as usize) < nodes, Rank, "edges[{at}] is {node}, but the graph has {nodes} nodes");
        }
        Ok(Self {
            ends: ends.iter().map(|&end| end as usize).collect(),
            edges: edges.iter().map(|&node| Rank(node as u32)).collect(),
        })
    }

    /// The number of nodes.
    pub fn size(&self) -> usize {
        self.ends.len()
    }

    pub fn ends(&self) -> &[usize] {
        &self.ends
    }

    pub fn edges(&self) -> &[Rank] {
        &self.edges
    }

    pub fn neighbors(&self, node: Rank) -> &[Rank] {
        let start = node.index().checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.edges[start..self.ends[node.index()]]
    }
}

/// An edge as one of its ends sees it.
#[derive(Clone, Copy)]
pub struct Link {
    /// The other end.
    pub rank: Rank,
    /// Means nothing in a graph without weights.
    pub weight: i32,
}

#[derive(Clone, Copy)]
pub struct Edge {
    pub source: Rank,
    pub destination: Link,
}

/// One member's edges.
pub struct Adjacency {
    pub sources: Vec<Link>,
    pub destinations: Vec<Link>,
    pub weighted: bool,
}
