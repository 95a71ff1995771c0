//! One message for each block, all at once.
//!
//! - **Source:** the MPI standard's own definition of these collectives.
//! - **Chosen** where only two ranks know a block's size, as in gatherv, scatterv and the neighborhood collectives,
//!   and for gather, scatter and alltoall between two groups.
//! - **Restrictions:** none.
//! - **Cost:** a root sends or receives p messages, and each rank of a topology one for each neighbor.

use super::prelude::*;

/// The ranks that one rank receives from and sends to, in the order of its blocks. `None` is no rank.
pub struct Neighbors {
    pub sources: Vec<Option<Rank>>,
    pub destinations: Vec<Option<Rank>>,
    /// Whether they come in pairs, below and above along each dimension of a grid.
    pub cartesian: bool,
}

/// Sends a block to each rank that the team's destinations name, and fills a block from each, as far as they are
/// given. Within one group it leaves out this rank.
pub async fn with_all(
    guard: &mut TeamGuard<'_>,
    send: Option<&Blocks<'_>>,
    receive: Option<&Blocks<'_>>,
    check: SizeCheck,
) -> Result<()> {
    let team = guard.team();
    let (count, me) = (team.targets().size(), team.remote().is_none().then(|| team.rank()));
    let [sends, receives] =
        [send, receive].map(|blocks| blocks.map_or(Vec::new(), |it| it.ranked(count, me)));
    guard.across().exchange(&sends, &receives, check).await
}

/// Sends each destination a block, and fills a block from each source.
pub async fn with_neighbors(
    guard: &mut TeamGuard<'_>,
    neighbors: &Neighbors,
    send: &Blocks<'_>,
    receive: &Blocks<'_>,
) -> Result<()> {
    let Neighbors { sources, destinations, cartesian } = neighbors;
    let sends: Vec<_> =
        (0..destinations.len()).filter_map(|to| Some((destinations[to]?, send.get(to)))).collect();
    // Messages between two ranks match in order. Where a short periodic dimension has one rank on
    // both sides, what it sent downwards comes first, and comes from above.
    let order = (0..sources.len()).map(|index| index ^ usize::from(*cartesian));
    let receives: Vec<_> = order.filter_map(|from| Some((sources[from]?, receive.get(from)))).collect();
    guard.within().exchange(&sends, &receives, SizeCheck::Listed).await
}
