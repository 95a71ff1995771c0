//! Rabenseifner's algorithm among the nodes' leaders: a reduce-scatter, and then an allgather or a gather.
//!
//! - **Source:** Rabenseifner, "Optimization of Collective Reduction Operations", 2004. Here the reduce-scatter is one
//!   direct exchange, so each slice follows the reduction tree.
//! - **Chosen** from 512 KiB, if each slice has 8 KiB; for a reduce, from 3 nodes on.
//! - **Restrictions:** the buffers are contiguous. They may be one.
//! - **Cost:** 1 + ⌈log₂ K⌉ messages one after another. A leader sends about 2n bytes, and reduces K slices of n / K.

use super::{binomial_tree, recursive_doubling};
use crate::base::Result;
use crate::base::counters::{Counter, count};
use crate::coll::blocks::ByteString;
use crate::coll::bytes::{TempBuffer, block, part, piece};
use crate::coll::exchange::leaders::{Leaders, Partition};
use crate::coll::hierarchy::reduction_tree::ReductionTree;
use crate::datatype::{Buffer, Reducer};

/// Sets `out` to the reduction of the leaders' `mine`: on all of them, or on that of the leaf at `root`.
pub async fn reduce(
    leaders: Leaders<'_>,
    slice: usize,
    mine: &Buffer<'_>,
    out: &Buffer<'_>,
    reducer: &Reducer,
    root: Option<usize>,
) -> Result<()> {
    count(Counter::SlicedFragments);
    let (len, nodes, leaders) = (out.len(), leaders.nodes(), leaders.slicing(out.len()));
    let (own, reduced) =
        (part(mine, piece(len, slice, leaders.me)), part(out, piece(len, slice, leaders.me)));
    // One operand can arrive where the result will be, which between two nodes is all.
    let direct = usize::from(mine.as_contiguous() != out.as_contiguous());
    {
        let spare = TempBuffer::new((nodes - 1 - direct) * reduced.len())?;
        let (mut operands, mut sends, mut receives) = (vec![own; nodes], Vec::new(), Vec::new());
        for (index, node) in leaders.others().enumerate() {
            let staged = index.checked_sub(direct).map(|at| block(spare.get(), reduced.len(), at));
            operands[node] = staged.unwrap_or_else(|| reduced.clone());
            sends.push((node, part(mine, piece(len, slice, node))));
            receives.push((node, operands[node].clone()));
        }
        leaders.exchange(&sends, &receives).await?;
        ReductionTree::new(&leaders.subgroup.joins).reduce_buffers(reducer, &operands, &reduced)?;
    }
    let (out, slices) = (ByteString::of(out), Partition::Slices { len, slice });
    match root {
        Some(root) => binomial_tree::gather(leaders, &out, slices, root).await,
        None => recursive_doubling::allgather(leaders, &out, slices, None).await,
    }
}
