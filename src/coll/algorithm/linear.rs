//! Exchanges with the neighbours of a virtual topology.

use crate::base::{Rank, Result};
use crate::coll::TeamGuard;
use crate::coll::blocks::Blocks;
use crate::coll::bytes::SizeCheck;

/// The ranks that one rank receives from and sends to, in the order of its blocks. `None` is no rank.
pub struct Neighbors {
    pub sources: Vec<Option<Rank>>,
    pub destinations: Vec<Option<Rank>>,
    /// Whether they come in pairs, below and above along each dimension of a grid.
    pub cartesian: bool,
}

impl TeamGuard<'_> {
    /// Sends each destination a block, and fills a block from each source.
    pub async fn neighbour_exchange(
        &mut self,
        neighbours: &Neighbors,
        send: &Blocks<'_>,
        receive: &Blocks<'_>,
    ) -> Result<()> {
        let Neighbors { sources, destinations, cartesian } = neighbours;
        let sends: Vec<_> =
            (0..destinations.len()).filter_map(|to| Some((destinations[to]?, send.get(to)))).collect();
        // Messages between two ranks match in order. Where a short periodic dimension has one rank on
        // both sides, what it sent downwards comes first, and comes from above.
        let order = (0..sources.len()).map(|index| index ^ usize::from(*cartesian));
        let receives: Vec<_> = order.filter_map(|from| Some((sources[from]?, receive.get(from)))).collect();
        self.within().exchange(sends, receives, SizeCheck::Listed).await
    }
}
