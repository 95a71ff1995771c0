//! The collectives as MPI defines them, for one group or for two, and the algorithm that each leads to.
//!
//! Rare algorithms are boxed, so that the future of a usual call is small.

use super::algorithm::{
    direct_alltoall, intercomm, knomial_bcast, knomial_gather, knomial_reduce, linear, pairwise_exchange,
    single_copy,
};
use super::blocks::{Blocks, Role};
use super::bytes::{SizeCheck, TempBuffer, transfer};
use super::select::params::CallParams;
use super::team::guard::TeamGuard;
use crate::base::Result;
use crate::datatype::{Buffer, Reducer};
use crate::job::tuning::Collective;

#[inline(always)]
fn is_inter(guard: &TeamGuard<'_>) -> bool {
    guard.team().remote().is_some()
}

/// Returns once all ranks have called it.
pub async fn barrier(guard: &mut TeamGuard<'_>) -> Result<()> {
    if is_inter(guard) {
        Box::pin(intercomm::barrier(guard)).await
    } else {
        knomial_bcast::barrier(guard).await
    }
}

/// Copies the root's buffer to the members'.
pub async fn bcast(guard: &mut TeamGuard<'_>, role: &Role<Buffer<'_>, Buffer<'_>>) -> Result<()> {
    let (data, root) = match role {
        Role::Root(data, _) if !is_inter(guard) => (data, guard.team().rank()),
        Role::Member(root, data) if !is_inter(guard) => (data, *root),
        _ => return Box::pin(intercomm::bcast(guard, role)).await,
    };
    knomial_bcast::bcast(guard, data, root).await
}

/// Sets the root's buffer to the reduction of the members'.
pub async fn reduce(
    guard: &mut TeamGuard<'_>,
    role: &Role<Buffer<'_>, Buffer<'_>>,
    reducer: &Reducer,
) -> Result<()> {
    let (mine, result, root) = match role {
        _ if is_inter(guard) => return Box::pin(intercomm::reduce(guard, role, reducer)).await,
        Role::Root(result, mine) if guard.team().size() == 1 => {
            return mine.iter().try_for_each(|mine| SizeCheck::Exact.deliver(result, mine));
        }
        Role::Root(result, mine) => (mine.as_ref().unwrap_or(result), Some(result), guard.team().rank()),
        Role::Member(root, mine) => (mine, None, *root),
        Role::ProcNull => return Ok(()),
    };
    knomial_reduce::reduce(guard, mine, result, reducer, root).await
}

/// Sets `result` on all ranks to the reduction of `mine`, or without that of `result` itself.
pub async fn allreduce(
    guard: &mut TeamGuard<'_>,
    mine: Option<&Buffer<'_>>,
    result: &Buffer<'_>,
    reducer: &Reducer,
) -> Result<()> {
    if is_inter(guard) {
        Box::pin(intercomm::allreduce(guard, mine.unwrap_or(result), result, reducer)).await
    } else if guard.team().size() == 1 {
        mine.inspect(|mine| transfer(result, mine));
        Ok(())
    } else {
        knomial_reduce::allreduce(guard, mine.unwrap_or(result), result, reducer).await
    }
}

/// Reduces `all`, and gives rank `r` the bytes `bounds[r]..bounds[r + 1]` of that. Without `result`,
/// they go to the start of `all`.
pub async fn reduce_scatter(
    guard: &mut TeamGuard<'_>,
    all: &Buffer<'_>,
    bounds: &[usize],
    result: Option<&Buffer<'_>>,
    reducer: &Reducer,
) -> Result<()> {
    let me = guard.team().rank().index();
    let staged = TempBuffer::new(if result.is_some() { 0 } else { bounds[me + 1] - bounds[me] })?;
    let result = result.unwrap_or(staged.get());
    if is_inter(guard) {
        Box::pin(intercomm::reduce_scatter(guard, all, bounds, result, reducer)).await?;
    } else if guard.team().size() == 1 {
        transfer(result, all);
    } else {
        knomial_reduce::reduce_scatter(guard, all, bounds, result, reducer).await?;
    }
    transfer(all, staged.get());
    Ok(())
}

/// Fills each of the root's blocks from a member. Unless all know the blocks to be `even`, each goes straight to the root.
pub async fn gather(
    guard: &mut TeamGuard<'_>,
    role: &Role<Blocks<'_>, Buffer<'_>>,
    even: bool,
) -> Result<()> {
    let (me, by_tree) = (guard.team().rank(), even && !is_inter(guard) && guard.team().size() > 1);
    match role {
        Role::Root(blocks, mine) => {
            let check = blocks.size_check();
            let own = mine.iter().try_for_each(|mine| check.deliver(&blocks.get(me.index()), mine));
            own.and(if by_tree {
                knomial_gather::gather(guard, &blocks.get(me.index()), Some(blocks), me).await
            } else {
                linear::with_all(guard, None, Some(blocks), check).await
            })
        }
        Role::Member(root, mine) if by_tree => knomial_gather::gather(guard, mine, None, *root).await,
        Role::Member(root, mine) => guard.across().send(*root, mine).await,
        Role::ProcNull => guard.across().sendrecv(None, None).await,
    }
}

/// Fills each member's buffer from one of the root's blocks. Unless all know the blocks to be even, and so
/// `check` them exactly, each comes straight from the root.
pub async fn scatter(
    guard: &mut TeamGuard<'_>,
    role: &Role<Blocks<'_>, Buffer<'_>>,
    check: SizeCheck,
) -> Result<()> {
    let by_tree = check == SizeCheck::Exact && !is_inter(guard) && guard.team().size() > 1;
    let me = guard.team().rank();
    match role {
        Role::Root(blocks, mine) => {
            let sent = if by_tree {
                knomial_gather::scatter(guard, Some(blocks), &blocks.get(me.index()), me).await
            } else {
                linear::with_all(guard, Some(blocks), None, check).await
            };
            sent.and(mine.iter().try_for_each(|mine| check.deliver(mine, &blocks.get(me.index()))))
        }
        Role::Member(root, mine) if by_tree => knomial_gather::scatter(guard, None, mine, *root).await,
        Role::Member(root, mine) => guard.across().exchange(&[], &[(*root, mine.clone())], check).await,
        Role::ProcNull => guard.across().sendrecv(None, None).await,
    }
}

/// Fills each of every rank's blocks from a rank's `mine`. Without that, its own block is in place.
pub async fn allgather(
    guard: &mut TeamGuard<'_>,
    mine: Option<&Buffer<'_>>,
    blocks: &Blocks<'_>,
) -> Result<()> {
    match mine {
        Some(mine) if is_inter(guard) => Box::pin(intercomm::allgather(guard, mine, blocks)).await,
        _ => knomial_gather::allgather(guard, mine, blocks).await,
    }
}

/// Sends each rank a block, and fills a block from each. Without `send`, in place. The blocks are
/// even on all ranks or on none.
pub async fn alltoall(
    guard: &mut TeamGuard<'_>,
    send: Option<&Blocks<'_>>,
    receive: &Blocks<'_>,
) -> Result<()> {
    if is_inter(guard) {
        return Box::pin(linear::with_all(guard, send, Some(receive), receive.size_check())).await;
    }
    let Blocks::Even { all, each } = receive else {
        return Box::pin(pairwise_exchange::alltoallv(guard, send, receive)).await;
    };
    let (send, sent) = match send {
        Some(Blocks::Even { all, each }) => (Some(all), *each),
        _ => (None, *each),
    };
    if let Err(error) = SizeCheck::Exact.check(None, sent, *each) {
        return Box::pin(single_copy::fail_step(guard, CallParams::new(Collective::Alltoall, *each), error))
            .await;
    }
    direct_alltoall::alltoall(guard, send, all, *each).await
}
