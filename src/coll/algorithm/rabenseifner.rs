//! Rabenseifner's algorithm among the nodes' leaders: a reduce-scatter, and then an allgather or a gather.
//!
//! - **Source:** Rabenseifner, "Optimization of Collective Reduction Operations", 2004. Here the reduce-scatter is one
//!   direct exchange, so each slice follows the reduction tree.
//! - **Chosen** from 512 KiB, if each slice has 8 KiB; for a reduce, from 3 nodes on.
//! - **Restrictions:** the buffers are contiguous. They may be one.
//! - **Cost:** 1 + ⌈log₂ K⌉ messages one after another. A leader sends about 2n bytes, and reduces K slices of n / K.

use super::prelude::*;
use super::{binomial_tree, recursive_doubling};

/// Sets `out` to the reduction of the leaders' `mine`: on all of them, or on that of the leaf at `root`.
/// The leaders are [`slicing`](Leaders::slicing).
pub async fn reduce(leaders: Leaders<'_>, args: ReduceArgs<'_>, root: Option<usize>) -> Result<()> {
    count(Counter::SlicedFragments);
    let (ReduceArgs { mine, out, reducer }, nodes, string) =
        (args, leaders.nodes(), ByteString::of(args.out));
    let slice = |all, node: usize| part(all, leaders.span(&string, node..node + 1));
    let reduced = slice(out, leaders.me);
    // One operand can arrive where the result will be, which between two nodes is all.
    let direct = usize::from(mine.as_contiguous() != out.as_contiguous());
    {
        let spare = TempBuffer::new((nodes - 1 - direct) * reduced.len())?;
        let (mut operands, mut sends, mut receives) = (vec![slice(mine, leaders.me); nodes], vec![], vec![]);
        for (index, node) in leaders.others().enumerate() {
            let staged = index.checked_sub(direct).map(|at| block(spare.get(), reduced.len(), at));
            operands[node] = staged.unwrap_or_else(|| reduced.clone());
            sends.push((node, slice(mine, node)));
            receives.push((node, operands[node].clone()));
        }
        leaders.exchange(&sends, &receives).await?;
        ReductionTree::new(&leaders.subgroup.joins).reduce_buffers(reducer, &operands, &reduced)?;
    }
    match root {
        Some(root) => binomial_tree::gather(leaders, &string, root).await,
        None => recursive_doubling::allgather(leaders, &string, None).await,
    }
}
