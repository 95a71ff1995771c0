//! Graphs of which each member knows only its own edges.

use bytemuck::{Pod, Zeroable};

use super::Topology;
use crate::base::{Rank, Result};
use crate::coll::Team;
use crate::comm::Comm;
use crate::comm::create::first_proposal;
use crate::comm::values::{self, Messenger, Purpose};

/// An edge as one of its ends sees it.
#[derive(Clone, Copy)]
pub struct Link {
    /// The other end.
    pub rank: Rank,
    /// Means nothing in a graph without weights.
    pub weight: i32,
}

/// An edge between two ranks of a communicator.
#[derive(Clone, Copy)]
pub struct Edge {
    /// Where it starts.
    pub source: Rank,
    /// Where it ends, and its weight.
    pub destination: Link,
}

/// One member's edges.
pub struct Adjacency {
    /// The edges that end here.
    pub sources: Vec<Link>,
    /// The edges that start here.
    pub destinations: Vec<Link>,
    /// Whether the program gave weights.
    pub weighted: bool,
}

/// An edge on its way to its ends.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PackedEdge {
    source: u32,
    destination: u32,
    weight: i32,
}

impl Comm {
    /// A communicator with the graph of all the edges that the members give, wherever those lie.
    ///
    /// Each edge goes to its two ends only. They list their edges by the rank that gave them and then
    /// in its order, so both ends order repeated edges alike.
    pub async fn with_edges(&self, edges: &[Edge], weighted: bool) -> Result<Self> {
        self.require_intra()?;
        let mut outgoing = vec![Vec::new(); self.size()];
        for &Edge { source, destination: Link { rank, weight } } in edges {
            let notice = PackedEdge { source: source.0, destination: rank.0, weight };
            outgoing[source.index()].push(notice);
            if rank != source {
                outgoing[rank.index()].push(notice);
            }
        }

        let mut turn = self.turn().await;
        let context = first_proposal(&mut turn).await?;
        let counts = values::alltoall(&mut turn, &Vec::from_iter(outgoing.iter().map(Vec::len))).await?;
        let mut incoming: Vec<_> =
            counts.into_iter().map(|count| vec![PackedEdge::zeroed(); count]).collect();
        let sends = self.group().peers().iter().copied().zip(outgoing.iter().map(Vec::as_slice));
        let receives = (0..).map(Rank).zip(incoming.iter_mut().map(Vec::as_mut_slice));
        let sends: Vec<_> = sends.filter(|(_, notices)| !notices.is_empty()).collect();
        let mut receives: Vec<_> = receives.filter(|(_, notices)| !notices.is_empty()).collect();
        let channel = Messenger { context: Purpose::Edges.within(context), tag: 0, me: self.rank() };
        channel.exchange(&sends, &mut receives).await?;

        let mut own = Adjacency { sources: Vec::new(), destinations: Vec::new(), weighted };
        for PackedEdge { source, destination, weight } in incoming.into_iter().flatten() {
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
