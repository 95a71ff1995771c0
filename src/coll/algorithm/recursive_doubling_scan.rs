//! Prefix reductions by recursive doubling, in rank order.
//!
//! - **Source:** Hillis and Steele, "Data Parallel Algorithms", 1986.
//! - **Chosen** unless `direct_scan` or `single_copy` applies, which combine in the same order. So a result's bits depend only on the rank.
//! - **Restrictions:** one group.
//! - **Cost:** ⌈log₂ p⌉ messages of n bytes one after another, and 2n bytes of memory.

use super::direct_scan::Prefix;
use super::prelude::*;

/// Sets `out` to the reduction of `mine` over the ranks up to this one.
pub async fn scan(guard: &mut TeamGuard<'_>, prefix: Prefix, args: ReduceArgs<'_>) -> Result<()> {
    let ReduceArgs { mine, out, reducer } = args;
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
