//! Prefix reductions, by recursive doubling in rank order.
//!
//! There is one algorithm, so a result's bits depend only on the rank.

use crate::base::{Rank, Result};
use crate::coll::TeamGuard;
use crate::coll::bytes::{Staged, transfer};
use crate::datatype::{Buffer, Reducer};

/// Whether a rank's prefix takes in its own contribution.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prefix {
    Inclusive,
    /// Rank 0's result is left untouched.
    Exclusive,
}

impl TeamGuard<'_> {
    /// Sets `result` to the reduction of `mine` over the ranks up to this one. They may be one buffer.
    pub async fn scan(
        &mut self,
        prefix: Prefix,
        mine: &Buffer<'_>,
        result: &Buffer<'_>,
        reducer: &Reducer,
    ) -> Result<()> {
        let (wire, me, size) = (self.within(), self.team.rank().index(), self.team.size());
        // The reduction over the `distance` ranks up to this one, and over those before them.
        let (partial, earlier) = (Staged::copy_of(mine)?, Staged::new(mine.len())?);
        let (partial, earlier) = (partial.buffer(), earlier.buffer());
        for distance in (0..usize::BITS).map(|bit| 1 << bit).take_while(|&distance| distance < size) {
            let to = (me + distance < size).then(|| (Rank::at(me + distance), partial));
            let from = me.checked_sub(distance).map(|from| (Rank::at(from), earlier));
            wire.swap(to, from).await?;
            if from.is_none() {
                continue;
            }
            match prefix {
                Prefix::Exclusive if distance == 1 => transfer(result, earlier),
                Prefix::Exclusive => reducer.accumulate(earlier, result),
                Prefix::Inclusive => {}
            }
            reducer.accumulate(earlier, partial);
        }
        if prefix == Prefix::Inclusive {
            transfer(result, partial);
        }
        Ok(())
    }
}
