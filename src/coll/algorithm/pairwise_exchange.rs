//! All-to-all by pairwise exchange, with a window of partners at a time.
//!
//! - **Source:** Thakur, Rabenseifner and Gropp, "Optimization of Collective Communication Operations in MPICH", 2005.
//!   Here the partners of step `s` are the ranks that sum to `s`, so in place a block has left before it is replaced.
//! - **Chosen** for what `direct_listed` leaves of alltoallv and alltoallw, and for an alltoall that no other algorithm suits.
//! - **Restrictions:** one group.
//! - **Cost:** p − 1 messages from each rank, 32 at a time. A large team adds an allreduce of one word to alltoallv and
//!   alltoallw, and sends no empty block.

use super::direct_listed::{Flow, Remainder, post_short};
use super::knomial_reduce;
use super::prelude::*;
use crate::datatype::{Named, Op};
use crate::runtime::scramble;

/// The ranks that one rank exchanges messages with at a time.
const WINDOW: usize = 32;

/// In place, they are fewer if the copies of their blocks would take more than this.
const COPIES: usize = 4 << 20;

/// Up to so many ranks on one node, and on several, empty messages cost less than a reduction that could spare them.
const SEND_EMPTY: [usize; 2] = [WINDOW, 8];

/// Exchanges blocks of any size. Without `send`, in place.
#[inline(always)]
pub async fn alltoallv(
    guard: &mut TeamGuard<'_>,
    send: Option<&Blocks<'_>>,
    receive: &Blocks<'_>,
) -> Result<()> {
    let (check, me) = (receive.size_check(), guard.team().rank().index());
    let mut left = Remainder::ALL;
    post_short(guard, Flow::All { send: send.unwrap_or(receive), receive }, check, &mut left).await?;
    let skips_empty =
        left.is_all() && Box::pin(agree_on_empty(guard, send.unwrap_or(receive), receive)).await?;
    let messenger = guard.within();
    let outcome = if left.is_empty() {
        send.map_or(Ok(()), |send| check.deliver(&receive.get(me), &send.get(me)))
    } else {
        Box::pin(exchange(messenger, send, receive, (&left, skips_empty))).await
    };
    outcome.and(left.outcome)
}

/// Finds out whether the two ranks of each block agree that it is empty, where that is worth a reduction. Each rank
/// adds a hash for each block that it sends and subtracts one for each that it expects, so then the sum is zero.
async fn agree_on_empty(guard: &mut TeamGuard<'_>, send: &Blocks<'_>, receive: &Blocks<'_>) -> Result<bool> {
    let (me, size) = (guard.team().rank().index(), guard.team().size());
    if size <= SEND_EMPTY[1] || size <= SEND_EMPTY[0] && guard.team().nodes() == 1 {
        return Ok(false);
    }
    let hash =
        |block: Buffer<'_>, from, to| if block.is_empty() { 0 } else { scramble((from * size + to) as u64) };
    let balance = |other| hash(send.get(other), me, other).wrapping_sub(hash(receive.get(other), other, me));
    let mut sum = [(0..size).map(balance).fold(0, u64::wrapping_add)];
    let (word, reducer) = (Buffer::of_mut(&mut sum), Reducer::new(Op::Sum, Named::Uint64.datatype())?);
    knomial_reduce::allreduce(guard, ReduceArgs { mine: &word, out: &word, reducer: &reducer }).await?;
    Ok(sum == [0])
}

/// The blocks that are left, and whether the empty ones among them are skipped.
type Wanted<'a> = (&'a Remainder, bool);

/// An empty block is a message like any other, whose receiver compares the sizes, unless all ranks agree to skip those.
pub(super) async fn exchange(
    messenger: StepMessenger<'_>,
    send: Option<&Blocks<'_>>,
    receive: &Blocks<'_>,
    wanted: Wanted<'_>,
) -> Result<()> {
    let own = send.map(|send| [receive, send].map(|blocks| blocks.get(messenger.me().index())).into());
    receive.size_check().deliver_during(own, with_others(messenger, send, receive, wanted)).await
}

async fn with_others(
    messenger: StepMessenger<'_>,
    send: Option<&Blocks<'_>>,
    receive: &Blocks<'_>,
    (left, skips_empty): Wanted<'_>,
) -> Result<()> {
    let (me, size, check) = (messenger.me().index(), messenger.group.size(), receive.size_check());
    let mut outcome = Ok(());
    let longest_copy = (0..size).filter(|_| send.is_none()).map(|rank| receive.get(rank).len()).max();
    // Windows may differ between ranks: the earliest step that is not over is in those of both partners.
    let window = (COPIES / longest_copy.unwrap_or(0).max(1)).clamp(1, WINDOW);
    for first in (0..size).step_by(window) {
        let steps = first..size.min(first + window);
        let partners =
            Vec::from_iter(steps.map(|step| (step + size - me) % size).filter(|&other| other != me));
        let in_place = partners.iter().filter(|_| send.is_none());
        let copies =
            in_place.map(|&other| TempBuffer::copy_of(&receive.get(other))).collect::<Result<Vec<_>>>()?;
        let (mut sends, mut receives) =
            (Vec::with_capacity(partners.len()), Vec::with_capacity(partners.len()));
        for (index, &other) in partners.iter().enumerate() {
            let outgoing = send.map_or_else(|| copies[index].get().clone(), |send| send.get(other));
            let (rank, is_sent) = (Rank::at(other), left.sends(&outgoing));
            for (list, block, is_left) in
                [(&mut sends, outgoing, is_sent), (&mut receives, receive.get(other), left.receives(rank))]
            {
                list.extend((is_left && (!skips_empty || !block.is_empty())).then_some((rank, block)));
            }
        }
        outcome = outcome.and(messenger.exchange(&sends, &receives, check).await);
    }
    outcome
}
