//! Bcast and barrier through the k-nomial tree of a node's subgroups.
//!
//! - **Source:** fan-in and fan-out on shared memory, as in Graham and Shipman, "MPI Support for Multi-core
//!   Architectures: Optimized Shared Memory Collectives", 2008.
//! - **Chosen** unless `one_round` or `single_copy` applies.
//! - **Restrictions:** none.
//! - **Cost:** one round on each level for each fragment; the fragments are pipelined. Data enters each subgroup once,
//!   where one member copies it in and the others out. A barrier goes up and down. Between nodes, the leaders use
//!   `binomial_tree` or `scatter_allgather`, and for a barrier `recursive_doubling`.

use super::prelude::*;
use super::single_copy::{Movement, try_moving};
use super::{binomial_tree, recursive_doubling, scatter_allgather};

/// Waits until all of this rank's own group have come. Leaders wait for their subgroups, meet, and release them.
pub async fn barrier(guard: &mut TeamGuard<'_>) -> Result<()> {
    if guard.team().size() == 1 {
        return Ok(());
    }
    let mut op = guard.traverse(CallParams::new(Collective::Barrier, 0));
    op.start().await?;
    for level in op.path.levels() {
        let exchange = &mut op.exchanges[level.exchange];
        exchange.arrive(level.readers(Readers::All)).await?;
        exchange.next_round();
    }
    let nothing = Buffer::empty();
    if let Some(leaders) = op.leaders() {
        Box::pin(recursive_doubling::allgather(leaders, &ByteString::of(&nothing), None)).await?;
    }
    descend(&mut op, &ByteString::of(&nothing), 0..0).await?;
    op.end().await
}

/// Copies the root's `data` to all of this rank's own group.
pub async fn bcast(guard: &mut TeamGuard<'_>, data: &Buffer<'_>, root: Rank) -> Result<()> {
    let params = CallParams::new(Collective::Bcast, data.len()).rooted(root);
    bcast_string(guard, &ByteString::of(data), Some(data), params).await
}

/// Copies the first bytes of the root's string, fragment by fragment. On all ranks or on none, it is one `buffer`.
pub async fn bcast_string(
    guard: &mut TeamGuard<'_>,
    data: &ByteString<'_>,
    buffer: Option<&Buffer<'_>>,
    call: CallParams,
) -> Result<()> {
    if guard.team().size() == 1 {
        return Ok(());
    }
    let CallParams { bytes: len, root, .. } = call;
    let mut op = guard.traverse(call);
    op.start().await?;
    if let Some(buffer) = buffer
        && try_moving(&mut op, Movement::Bcast { data: buffer, root }).await?
    {
        return op.end().await;
    }
    let (levels, origin) = (op.path.levels(), op.tree.hierarchy.position(root));
    // A leader first gets the data, from the other nodes or from within its own, and then passes it on.
    let (mut leaders, is_root) = (op.leaders(), op.me() == root);
    if let Some(leaders) = leaders.take_if(|it| is_root || it.subgroup.toward(origin) != it.me) {
        Box::pin(among_leaders(leaders, data, len, origin)).await?;
    }
    relay(&mut op, levels, origin, data, 0..len).await?;
    if let Some(leaders) = leaders {
        Box::pin(among_leaders(leaders, data, len, origin)).await?;
    }
    op.end().await
}

async fn among_leaders(leaders: Leaders<'_>, data: &ByteString<'_>, len: usize, root: usize) -> Result<()> {
    match leaders_slice(Collective::Bcast, leaders.nodes(), len, 1) {
        Some(slice) => scatter_allgather::bcast(leaders.slicing(len, slice), data, root).await,
        None => binomial_tree::scatter(leaders.sharing(len), data, root).await,
    }
}

/// Passes a range from the members of the root level to all below them.
#[inline(always)]
pub async fn descend(op: &mut Traversal<'_>, data: &ByteString<'_>, range: Range<usize>) -> Result<()> {
    // Leaders stand for the first leaf wherever anybody does.
    if op.path.lower().is_empty() { Ok(()) } else { relay(op, op.path.lower(), 0, data, range).await }
}

/// Reads each fragment on the level that leads toward the leaf at `origin`, and posts it on the others.
#[inline(always)]
pub(super) async fn relay(
    op: &mut Traversal<'_>,
    levels: &[PathLevel],
    origin: usize,
    data: &ByteString<'_>,
    range: Range<usize>,
) -> Result<()> {
    for index in 0..pieces(range.len(), op.choice.fragment) {
        let range = piece_of(range.clone(), op.choice.fragment, index);
        for level in levels {
            let (exchange, source) = (&mut op.exchanges[level.exchange], level.subgroup.toward(origin));
            if source != exchange.me() {
                data.fill(range.clone(), &exchange.read(source, range.len()).await?);
                exchange.next_round();
            }
        }
        // The highest first, since it has the longest way to go.
        for level in levels.iter().rev() {
            let exchange = &mut op.exchanges[level.exchange];
            if level.subgroup.toward(origin) == exchange.me() {
                exchange.post(Readers::All, range.len(), |post| data.write(range.clone(), post)).await?;
                exchange.next_round();
            }
        }
    }
    Ok(())
}
