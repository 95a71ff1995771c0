//! Prefix reductions by recursive doubling, in rank order.
//!
//! - **Source:** Hillis and Steele, "Data Parallel Algorithms", 1986.
//! - **Chosen** unless `single_copy` applies, which combines in the same order. So a result's bits depend only on the rank.
//! - **Restrictions:** one group.
//! - **Cost:** ⌈log₂ p⌉ messages of n bytes one after another, and 2n bytes of memory.

use super::prelude::*;
use super::single_copy::{Reduction, try_reducing};
use crate::coll::group::LeafOrder;

/// Whether a rank's prefix takes in its own contribution.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prefix {
    Inclusive,
    /// Rank 0's result is left untouched.
    Exclusive,
}

/// Sets `out` to the reduction of `mine` over the ranks up to this one.
pub async fn scan(guard: &mut TeamGuard<'_>, prefix: Prefix, args: ReduceArgs<'_>) -> Result<()> {
    let ReduceArgs { mine, out, reducer } = args;
    if guard.team().size() > 1 && guard.team().nodes() == 1 {
        // A short one takes this step too, so that ranks whose sizes differ still count their steps alike.
        let params = CallParams::reducing(Collective::Reduce, mine.len(), reducer);
        let mut op = guard.traverse(CallParams { order: LeafOrder::Rank, ..params });
        op.start().await?;
        let out = Some(out).filter(|_| prefix == Prefix::Inclusive || op.me() != Rank(0));
        let is_done = try_reducing(&mut op, Reduction::Prefix(prefix), (mine, out), reducer).await?;
        op.end().await?;
        if is_done {
            return Ok(());
        }
    }
    let (messenger, me, size) = (guard.within(), guard.team().rank().index(), guard.team().size());
    // The reduction over the `distance` ranks up to this one, and over those before them.
    let (partial, earlier) = (TempBuffer::copy_of(mine)?, TempBuffer::new(mine.len())?);
    let (partial, earlier) = (partial.get(), earlier.get());
    for distance in powers_of_two(size) {
        let to = (me + distance < size).then(|| (Rank::at(me + distance), partial));
        let from = me.checked_sub(distance).map(|from| (Rank::at(from), earlier));
        messenger.sendrecv(to, from).await?;
        if from.is_none() {
            continue;
        }
        match prefix {
            Prefix::Exclusive if distance == 1 => transfer(out, earlier),
            Prefix::Exclusive => reducer.accumulate(earlier, out),
            Prefix::Inclusive => {}
        }
        reducer.accumulate(earlier, partial);
    }
    if prefix == Prefix::Inclusive {
        transfer(out, partial);
    }
    Ok(())
}
