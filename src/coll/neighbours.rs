//! Exchanges with the neighbours of a virtual topology.

use super::Turn;
use super::blocks::Blocks;
use super::bytes::Fit;
use crate::base::{Rank, Result};

/// The ranks that one rank receives from and sends to, in the order of its blocks. `None` is no rank.
pub struct Neighbours {
    pub sources: Vec<Option<Rank>>,
    pub destinations: Vec<Option<Rank>>,
    /// Whether they come in pairs, below and above along each dimension of a grid.
    pub cartesian: bool,
}

impl Turn<'_> {
    /// Sends each destination a block, and fills a block from each source.
    pub async fn neighbour_exchange(
        &mut self,
        neighbours: &Neighbours,
        send: &Blocks<'_>,
        receive: &Blocks<'_>,
    ) -> Result<()> {
        let Neighbours { sources, destinations, cartesian } = neighbours;
        let sends: Vec<_> =
            (0..destinations.len()).filter_map(|to| Some((destinations[to]?, send.get(to)))).collect();
        // Messages between two ranks match in order. Where a short periodic dimension has one rank on
        // both sides, what it sent downwards comes first, and comes from above.
        let order = (0..sources.len()).map(|index| index ^ usize::from(*cartesian));
        let receives: Vec<_> = order.filter_map(|from| Some((sources[from]?, receive.get(from)))).collect();
        self.within().exchange(sends, receives, Fit::Listed).await
    }
}
