//! Collectives between two groups: each works within itself, and the data crosses through its rank 0.
//!
//! - **Source:** as MPICH's algorithms for intercommunicators, such as "remote send, local bcast".
//! - **Chosen** for barrier, bcast, allgather and the reductions on every intercommunicator. The rest are `linear`.
//! - **Restrictions:** nothing is in place.
//! - **Cost:** one message between the groups, or in an allgather one from each rank, and up to two collectives within
//!   each.

use super::prelude::*;
use super::{knomial_bcast, knomial_reduce};

const LEADER: Rank = Rank(0);

fn leads(guard: &TeamGuard<'_>) -> bool {
    guard.team().rank() == LEADER
}

pub async fn barrier(guard: &mut TeamGuard<'_>) -> Result<()> {
    let (across, nothing) = (guard.across(), Buffer::empty());
    knomial_bcast::barrier(guard).await?;
    if leads(guard) {
        across.sendrecv(Some((LEADER, &nothing)), Some((LEADER, &nothing))).await?;
    }
    knomial_bcast::bcast(guard, &nothing, LEADER).await
}

pub async fn bcast(guard: &mut TeamGuard<'_>, role: &Role<Buffer<'_>, Buffer<'_>>) -> Result<()> {
    let across = guard.across();
    match role {
        Role::Root(data, _) => across.send(LEADER, data).await,
        Role::Member(root, data) => {
            let received = if leads(guard) { across.receive(*root, data).await } else { Ok(()) };
            pass_on(guard, received, data).await
        }
        Role::ProcNull => Ok(()),
    }
}

/// Gives this rank's own group what its leader has `received` from the other, or else an error.
async fn pass_on(guard: &mut TeamGuard<'_>, received: Result<()>, data: &Buffer<'_>) -> Result<()> {
    let Err(error) = received else { return knomial_bcast::bcast(guard, data, LEADER).await };
    guard.fail_step(CallParams::new(Collective::Bcast, data.len()), error).await
}

pub async fn reduce(
    guard: &mut TeamGuard<'_>,
    role: &Role<Buffer<'_>, Buffer<'_>>,
    reducer: &Reducer,
) -> Result<()> {
    match role {
        Role::Root(result, _) => guard.across().receive(LEADER, result).await,
        Role::Member(root, mine) => send_reduction(guard, mine, reducer, *root, None).await,
        Role::ProcNull => guard.across().sendrecv(None, None).await,
    }
}

/// Reduces this rank's own group. Its leader sends the result `to` a remote rank, and fills `theirs` from that one.
async fn send_reduction(
    guard: &mut TeamGuard<'_>,
    mine: &Buffer<'_>,
    reducer: &Reducer,
    to: Rank,
    theirs: Option<&Buffer<'_>>,
) -> Result<()> {
    let across = guard.across();
    // No call between two groups is in place, so `theirs` is not `mine`.
    let is_alone = guard.team().size() == 1;
    let reduced = (leads(guard) && !is_alone).then(|| TempBuffer::new(mine.len())).transpose()?;
    let reduced = reduced.as_ref().map(TempBuffer::get);
    if !is_alone {
        knomial_reduce::reduce(guard, mine, reduced, reducer, LEADER).await?;
    }
    let Some(ours) = reduced.or(is_alone.then_some(mine)) else { return Ok(()) };
    across.sendrecv(Some((to, ours)), theirs.map(|theirs| (to, theirs))).await
}

pub async fn allreduce(guard: &mut TeamGuard<'_>, args: ReduceArgs<'_>) -> Result<()> {
    let received = send_reduction(guard, args.mine, args.reducer, LEADER, Some(args.out)).await;
    pass_on(guard, received, args.out).await
}

pub async fn reduce_scatter(guard: &mut TeamGuard<'_>, args: ReduceArgs<'_>, bounds: &[usize]) -> Result<()> {
    let (len, receivers) = if leads(guard) { (args.mine.len(), guard.team().size()) } else { (0, 0) };
    let theirs = TempBuffer::new(len)?;
    send_reduction(guard, args.mine, args.reducer, LEADER, Some(theirs.get())).await?;
    let share = |to: usize| (Rank::at(to), part(theirs.get(), bounds[to]..bounds[to + 1]));
    let sends = Vec::from_iter((0..receivers).map(share));
    guard.within().exchange(&sends, &[(LEADER, args.out.clone())], SizeCheck::Exact).await
}

pub async fn allgather(guard: &mut TeamGuard<'_>, mine: &Buffer<'_>, blocks: &Blocks<'_>) -> Result<()> {
    let senders = guard.team().targets().size();
    let receives = blocks.ranked(if leads(guard) { senders } else { 0 }, None);
    let gathered = guard.across().exchange(&[(LEADER, mine.clone())], &receives, blocks.size_check()).await;
    let order = Vec::from_iter((0..senders).map(Rank::at));
    let params = CallParams { counts: blocks.counts(), ..CallParams::new(Collective::Bcast, blocks.total()) };
    let all = ByteString::of_blocks(blocks, &order, true);
    match gathered {
        Ok(()) => knomial_bcast::bcast_string(guard, &all, None, params).await,
        Err(error) => guard.fail_step(params, error).await,
    }
}
