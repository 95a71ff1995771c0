//! All-to-all in which each node's leader exchanges for all its ranks.
//!
//! - **Source:** the hierarchical all-to-all of the literature: a gather, an all-to-all among the leaders, a scatter.
//! - **Chosen** across nodes up to 1 KiB a block, unless `bruck` sends fewer messages.
//! - **Restrictions:** even blocks, of at most 16 MiB for a node.
//! - **Cost:** one message from each leader to each other, all at once. A leader holds three copies of its node's blocks.

use super::knomial_gather::{gather_level, scatter_level};
use super::prelude::*;

pub async fn alltoall(op: &mut Traversal<'_>, args: AlltoallArgs<'_>) -> Result<()> {
    let AlltoallArgs { send, receive, each, .. } = args;
    let (hierarchy, levels, leaders) = (&op.tree.hierarchy, op.path.levels(), op.leaders());
    let passing = leaders.map_or_else(|| op.subtree(), |leaders| leaders.leaves(leaders.me..leaders.me + 1));
    let row = each * hierarchy.leaf_order().len();
    let rows = TempBuffer::new(passing.len() * row)?;
    let data = ByteString::InOrder { buffer: rows.get(), start: passing.start * row, each: row };
    let own = block(rows.get(), row, hierarchy.position(op.me()) - passing.start);
    transfer(&own, send);
    for level in levels {
        gather_level(op, level, &data, Readers::One(0), None).await?;
    }
    if let Some(leaders) = leaders {
        transpose(leaders, rows.get(), hierarchy.leaf_order(), each).await?;
    }
    for level in levels.iter().rev() {
        scatter_level(op, level, &data, 0, true).await?;
    }
    transfer(receive, &own);
    Ok(())
}

/// `rows` has, for each rank of this node, a block of `each` bytes for every rank of the team. Replaces
/// them with the blocks from those ranks. `order` is the leaf order.
async fn transpose(leaders: Leaders<'_>, rows: &Buffer<'_>, order: &[Rank], each: usize) -> Result<()> {
    let ours = leaders.leaves(leaders.me..leaders.me + 1).len();
    let cell = |row: usize, position: usize| block(rows, each, row * order.len() + order[position].index());
    let (outgoing, incoming) = (TempBuffer::new(rows.len())?, TempBuffer::new(rows.len())?);
    // A node's message is sorted by receiver, and then by sender.
    let message = |is_outgoing: bool, node: usize| {
        let (all, theirs) = (if is_outgoing { &outgoing } else { &incoming }, leaders.leaves(node..node + 1));
        all.get().slice(theirs.start * ours * each, theirs.len() * ours * each)
    };
    for index in 0..order.len() * ours {
        transfer(&block(outgoing.get(), each, index), &cell(index % ours, index / ours));
    }
    let [sends, receives] = [true, false]
        .map(|is_outgoing| Vec::from_iter(leaders.others().map(|node| (node, message(is_outgoing, node)))));
    leaders.exchange(&sends, &receives).await?;
    for node in 0..leaders.nodes() {
        let (theirs, arrived) = (leaders.leaves(node..node + 1), message(node == leaders.me, node));
        for index in 0..ours * theirs.len() {
            let to = cell(index / theirs.len(), theirs.start + index % theirs.len());
            transfer(&to, &block(&arrived, each, index));
        }
    }
    Ok(())
}
