//! Prefix reductions within one subgroup: each member posts its operand, and reduces those of the members before it.
//!
//! - **Source:** the definition, in the order of `recursive_doubling_scan`. So every bit is the same.
//! - **Chosen** unless `one_round` or `single_copy` applies. For other teams this file passes on to
//!   `recursive_doubling_scan`.
//! - **Restrictions:** a team of one subgroup with a board, and either few members or short operands.
//! - **Cost:** one round for each fragment, in which rank r reads r posts.

use super::prelude::*;
use super::recursive_doubling_scan;
use super::single_copy::{Reduction, try_reducing};
use crate::coll::exchange::reduction_tree::Operands;
use crate::coll::group::LeafOrder;

/// Up to so many members, or so many bytes, reading all earlier operands costs less than messages do.
const FEW: usize = 8;
const SHORT: usize = 1024;

/// Whether a rank's prefix takes in its own contribution.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prefix {
    Inclusive,
    /// Rank 0's result is left untouched.
    Exclusive,
}

#[inline(always)]
pub fn applies(ranks: usize, bytes: usize) -> bool {
    ranks <= FEW || bytes <= SHORT
}

#[inline(always)]
pub fn params(ReduceArgs { mine, reducer, .. }: ReduceArgs<'_>) -> CallParams {
    CallParams { order: LeafOrder::Rank, ..CallParams::reducing(Collective::Reduce, mine.len(), reducer) }
}

/// Sets `out` to the reduction of `mine` over the ranks up to this one.
pub async fn scan(guard: &mut TeamGuard<'_>, prefix: Prefix, args: ReduceArgs<'_>) -> Result<()> {
    let (ReduceArgs { mine, out, reducer }, size) = (args, guard.team().size());
    if size > 1 && guard.team().nodes() == 1 {
        let mut op = guard.traverse(params(args));
        op.start().await?;
        let out = Some(out).filter(|_| prefix == Prefix::Inclusive || op.me() != Rank(0));
        if try_reducing(&mut op, Reduction::Prefix(prefix), (mine, out), reducer).await? {
            return op.end().await;
        }
        if let Some(level) = op.level_on_board().filter(|_| applies(size, mine.len())) {
            in_rounds(&mut op, level, prefix, (mine, out), reducer).await?;
            return op.end().await;
        }
        op.end().await?;
    }
    Box::pin(recursive_doubling_scan::scan(guard, prefix, args)).await
}

async fn in_rounds(
    op: &mut Traversal<'_>,
    level: &PathLevel,
    prefix: Prefix,
    (mine, out): (&Buffer<'_>, Option<&Buffer<'_>>),
    reducer: &Reducer,
) -> Result<()> {
    let (exchange, fragment) =
        (&mut op.exchanges[level.exchange], whole_units(op.choice.fragment, reducer.unit()));
    let (me, is_last) = (exchange.me(), exchange.me() + 1 == exchange.members().len());
    for index in 0..pieces(mine.len(), fragment) {
        let range = piece(mine.len(), fragment, index);
        let (len, mine) = (range.len(), part(mine, range.clone()));
        exchange.post_buffer(Readers::All, &mine.slice(0, if is_last { 0 } else { len })).await?;
        for member in 0..me {
            let address = Operands::address(&exchange.read(member, len).await?, len);
            exchange.operands.set(member, address);
        }
        if let Some(out) = out.map(|out| part(out, range)) {
            let is_packed = mine.as_contiguous().and(out.as_contiguous()).is_some();
            let staged = op.scratch.buffer(if is_packed { 0 } else { len })?;
            let (operand, result) = if is_packed { (&mine, &out) } else { (&staged, &staged) };
            transfer_unless_same(operand, &mine);
            exchange.operands.set(me, Operands::address(operand, len));
            // SAFETY: the operands have just been set, and the round has not ended.
            unsafe { combine_prefix(level, exchange, prefix, reducer, result) }?;
            transfer_unless_same(&out, result);
        }
        exchange.next_round();
    }
    Ok(())
}

/// Sets the contiguous `out` to this member's prefix, unless that is empty.
///
/// # Safety
/// The operands up to this member's may be read for as many bytes as `out` has. Each is `out`, or does not overlap it.
#[inline(always)]
pub(super) unsafe fn combine_prefix(
    level: &PathLevel,
    exchange: &mut Exchange,
    prefix: Prefix,
    reducer: &Reducer,
    out: &Buffer<'_>,
) -> Result<()> {
    let me = exchange.me();
    // SAFETY: the caller's promise.
    unsafe {
        match me + usize::from(prefix == Prefix::Inclusive) {
            0 => {}
            1 => transfer_unless_same(out, &Buffer::bytes(exchange.operands.get(0), out.len())),
            operands => {
                // Recursive doubling joins two neighbors the later, the more often two divides their distance from here.
                let heights = || Vec::from_iter((0..operands - 1).map(|left| (me - left).trailing_zeros()));
                let tree = level.prefix_trees[prefix as usize].get_or_init(|| ReductionTree::new(&heights()));
                tree.reduce(reducer, &mut exchange.operands, out)?;
            }
        }
    }
    Ok(())
}
