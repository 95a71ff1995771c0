//! One message for each block, all at once.
//!
//! - **Source:** the MPI standard's own definition of these collectives.
//! - **Chosen** where only two ranks know a block's size, as in the neighborhood collectives and for what `direct_listed`
//!   leaves of gatherv and scatterv, and for gather, scatter and alltoall between two groups.
//! - **Restrictions:** none.
//! - **Cost:** a root sends or receives p messages, and each rank of a topology one for each neighbor.

use super::direct_listed::{Flow, Remainder, post_short};
use super::prelude::*;

/// The ranks that one rank receives from and sends to, in the order of its blocks. `None` is no rank.
pub struct Neighbors {
    pub sources: Vec<Option<Rank>>,
    pub destinations: Vec<Option<Rank>>,
    /// Whether they come in pairs, below and above along each dimension of a grid.
    pub cartesian: bool,
}

/// Sends a block to each rank that the team's destinations name, and fills a block from each, as far as they are
/// given and are left. Within one group it leaves out this rank.
pub async fn with_all(
    guard: &mut TeamGuard<'_>,
    (send, receive): (Option<&Blocks<'_>>, Option<&Blocks<'_>>),
    check: SizeCheck,
    left: &Remainder,
) -> Result<()> {
    let team = guard.team();
    let (count, me) = (team.targets().size(), team.remote().is_none().then(|| team.rank()));
    let [mut sends, mut receives] =
        [send, receive].map(|blocks| blocks.map_or(Vec::new(), |it| it.ranked(count, me)));
    sends.retain(|(_, block)| left.sends(block));
    receives.retain(|&(from, _)| left.receives(from));
    guard.across().exchange(&sends, &receives, check).await
}

/// A gather or a scatter whose blocks go straight between the members and the root. `own` is the root's, and its source.
#[inline(always)]
pub async fn with_root(
    guard: &mut TeamGuard<'_>,
    flow: Flow<'_>,
    mut own: Option<(Buffer<'_>, Buffer<'_>)>,
    check: SizeCheck,
) -> Result<()> {
    const SHORT: usize = 32 << 10;
    let mut left = Remainder::ALL;
    // A root that gathers has time for a short block while it waits.
    let early = own.take_if(|(_, from)| matches!(flow, Flow::AtRootOfGather(_)) && from.len() < SHORT);
    let fits = early.map_or(Ok(()), |(to, from)| check.deliver(&to, &from));
    post_short(guard, flow, check, &mut left).await?;
    let outcome = if left.is_empty() {
        guard.across();
        own.map_or(Ok(()), |(to, from)| check.deliver(&to, &from))
    } else {
        Box::pin(check.deliver_during(own, by_messages(guard, flow, check, &left))).await
    };
    fits.and(outcome).and(left.outcome)
}

async fn by_messages(
    guard: &mut TeamGuard<'_>,
    flow: Flow<'_>,
    check: SizeCheck,
    left: &Remainder,
) -> Result<()> {
    match flow {
        Flow::ToRoot(root, block) => guard.across().send(root, block).await,
        Flow::FromRoot(root, block) => guard.across().exchange(&[], &[(root, block.clone())], check).await,
        Flow::AtRootOfGather(blocks) => with_all(guard, (None, Some(blocks)), check, left).await,
        Flow::AtRootOfScatter(blocks) => with_all(guard, (Some(blocks), None), check, left).await,
        Flow::All { .. } => unreachable!("it has no root"),
    }
}

/// Sends each destination a block, and fills a block from each source. Messages are faster than a board, which all
/// members would have to read.
pub async fn with_neighbors(
    guard: &mut TeamGuard<'_>,
    neighbors: &Neighbors,
    send: &Blocks<'_>,
    receive: &Blocks<'_>,
) -> Result<()> {
    let Neighbors { sources, destinations, cartesian } = neighbors;
    let sends = (0..destinations.len()).filter_map(|to| Some((destinations[to]?, send.get(to))));
    // Messages between two ranks match in order. Where a short periodic dimension has one rank on
    // both sides, what it sent downwards comes first, and comes from above.
    let order = (0..sources.len()).map(|index| index ^ usize::from(*cartesian));
    let receives = order.filter_map(|from| Some((sources[from]?, receive.get(from))));
    guard.within().exchange_each(sends, receives, SizeCheck::Listed).await
}
