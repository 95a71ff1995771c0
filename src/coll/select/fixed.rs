//! The choices that no tuning rule changes: those among the nodes' leaders, and of an all-to-all by messages.

use crate::base::copy::LINE;
use crate::coll::hierarchy::Subgroup;
use crate::job::tuning::Collective;

/// The bytes of the slice that each of `nodes` leaders takes care of, if `len` bytes are worth slicing. Then reductions
/// use Rabenseifner's algorithm, and bcast a scatter and an allgather.
pub fn leaders_slice(collective: Collective, nodes: usize, len: usize, unit: usize) -> Option<usize> {
    const SLICED_FROM: usize = 512 << 10;
    const LEAST_SLICE: usize = 8 << 10;
    // Among fewer, slices gain nothing over a tree.
    let least_nodes = match collective {
        Collective::Bcast => 5,
        Collective::Reduce => 3,
        _ => 2,
    };
    let slice = len.div_ceil(nodes).next_multiple_of(LINE).next_multiple_of(unit);
    (len >= SLICED_FROM && slice >= LEAST_SLICE && nodes >= least_nodes).then_some(slice)
}

/// The algorithms for even blocks in a team of several subgroups.
pub enum AlltoallAlgorithm {
    NodeAggregation,
    Bruck,
    PairwiseExchange,
}

/// The algorithm for blocks of `each` bytes among `size` ranks, whose nodes have these `leaders` if there are several.
pub fn alltoall(leaders: Option<&Subgroup>, size: usize, each: usize) -> AlltoallAlgorithm {
    const BRUCK_UP_TO: usize = 256;
    /// Among so few ranks on several nodes, a second hop costs more than all their messages.
    const FEW: usize = 4;
    const AGGREGATED_UP_TO: usize = 1 << 10;
    /// The most bytes of blocks that a leader holds for its node.
    const LEADERS_ROOM: usize = 16 << 20;
    let suits_leaders = leaders.is_some_and(|leaders| {
        let widest = leaders.bounds.windows(2).map(|node| node[1] - node[0]).max().unwrap_or(0);
        let sends_fewer = each > BRUCK_UP_TO || leaders.members.len() <= widest * size.ilog2() as usize;
        widest > 1 && sends_fewer && each <= AGGREGATED_UP_TO && widest * size * each <= LEADERS_ROOM
    });
    if suits_leaders {
        AlltoallAlgorithm::NodeAggregation
    } else if each <= BRUCK_UP_TO && (leaders.is_none() || size > FEW) {
        AlltoallAlgorithm::Bruck
    } else {
        AlltoallAlgorithm::PairwiseExchange
    }
}
