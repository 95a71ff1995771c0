//! Reduce, allreduce and reduce-scatter through the k-nomial tree of a node's subgroups.
//!
//! - **Source:** as for `knomial_bcast`. Each level combines its operands by its part of the team's reduction tree,
//!   so the choices here say only who computes which bytes, and never change a result's bits.
//! - **Chosen** unless `one_round` applies. With the tuning `"sliced"`, a level uses `sliced_reduce`.
//! - **Restrictions:** a fragment holds whole elements.
//! - **Cost:** one round on each level for each fragment, in which a reader reduces k of them. In an allreduce each
//!   fragment comes down while the next goes up. Between nodes, the leaders use `recursive_doubling`, `binomial_tree`
//!   or `rabenseifner`. A reduce-scatter of several levels costs an allreduce.

use super::knomial_bcast::descend;
use super::{binomial_tree, rabenseifner, recursive_doubling, sliced_reduce};
use crate::base::{Rank, Result};
use crate::coll::blocks::ByteString;
use crate::coll::bytes::{TempBuffer, digest, part, piece, pieces, transfer, whole_units};
use crate::coll::exchange::rounds::{Operand, Readers};
use crate::coll::select::fixed::leaders_slice;
use crate::coll::select::params::CallParams;
use crate::coll::team::guard::TeamGuard;
use crate::coll::team::traversal::Traversal;
use crate::datatype::{Buffer, Reducer};
use crate::job::tuning::{Collective, RADIXES};

/// Sets `result` on all of this rank's own group to the reduction of their `mine`. They may be one buffer.
pub async fn allreduce(
    guard: &mut TeamGuard<'_>,
    mine: &Buffer<'_>,
    result: &Buffer<'_>,
    reducer: &Reducer,
) -> Result<()> {
    let mut op = guard.traverse(CallParams::reducing(Collective::Allreduce, result.len(), reducer));
    op.start().await?;
    up_and_down(&mut op, mine, result, reducer).await?;
    op.end().await
}

/// Sets `result`, which only the root has, to the reduction of the group's `mine`. They may be one buffer.
pub async fn reduce(
    guard: &mut TeamGuard<'_>,
    mine: &Buffer<'_>,
    result: Option<&Buffer<'_>>,
    reducer: &Reducer,
    root: Rank,
) -> Result<()> {
    let mut op = guard.traverse(CallParams::reducing(Collective::Reduce, mine.len(), reducer).rooted(root));
    op.start().await?;
    let (position, me) = (op.tree.hierarchy.position(root), op.me());
    // The result appears on the root level, in the root's part of the machine, and is then sent on.
    let holder = op.path.representative(position);
    let held = (holder == me && me != root).then(|| TempBuffer::new(mine.len())).transpose()?;
    let out = held.as_ref().map(TempBuffer::get).or(result).filter(|_| holder == me);
    if op.path.spans_nodes {
        Box::pin(across_nodes(&mut op, mine, out, Some(position), reducer)).await?;
    } else {
        let reader = Readers::One(op.path.top().map_or(0, |top| top.hub(position)));
        ascend_all(&mut op, mine, out, reader, reducer).await?;
    }
    match (&held, result) {
        (Some(held), _) => op.messenger.send(root, held.get()).await?,
        (None, Some(result)) if holder != me => op.messenger.receive(holder, result).await?,
        _ => {}
    }
    op.end().await
}

/// Reduces the group's `all`, and gives rank `r` the bytes `bounds[r]..bounds[r + 1]` of the result.
/// `result` does not overlap `all`.
pub async fn reduce_scatter(
    guard: &mut TeamGuard<'_>,
    all: &Buffer<'_>,
    bounds: &[usize],
    result: &Buffer<'_>,
    reducer: &Reducer,
) -> Result<()> {
    let params = CallParams::reducing(Collective::ReduceScatter, all.len(), reducer);
    // A post of cells holds an element for each reader.
    let indivisible = reducer.unit().saturating_mul(guard.team().size().min(*RADIXES.end()));
    let mut op = guard.traverse(CallParams { indivisible, counts: digest(bounds.iter().copied()), ..params });
    op.start().await?;
    if let Some(level) = op.path.flat() {
        sliced_reduce::reduce_scatter(&mut op, level, all, bounds, result, reducer).await?;
    } else {
        let (reduced, me) = (TempBuffer::new(all.len())?, op.me().index());
        up_and_down(&mut op, all, reduced.get(), reducer).await?;
        transfer(result, &part(reduced.get(), bounds[me]..bounds[me + 1]));
    }
    op.end().await
}

/// An allreduce. Each fragment goes down while the next comes up, so that all levels work at once.
#[inline(always)]
async fn up_and_down(
    op: &mut Traversal<'_>,
    mine: &Buffer<'_>,
    result: &Buffer<'_>,
    reducer: &Reducer,
) -> Result<()> {
    let (len, string) = (result.len(), ByteString::of(result));
    if op.path.spans_nodes {
        Box::pin(across_nodes(op, mine, Some(result), None, reducer)).await?;
        return descend(op, &string, 0..len, op.choice.fragment).await;
    }
    let fragment = whole_units(op.choice.fragment, reducer.unit());
    let fragments = pieces(len, fragment);
    if fragments > 1
        && let Some((level, slice)) = sliced_reduce::pipelined_slice(op, reducer)
    {
        let exchange = &mut op.exchanges[level.exchange];
        return Box::pin(sliced_reduce::pipelined_allreduce(exchange, level, slice, mine, result, reducer))
            .await;
    }
    for index in 0..fragments + usize::from(!op.path.lower().is_empty()) {
        if index < fragments {
            let range = piece(len, fragment, index);
            ascend(op, part(mine, range.clone()), Some(part(result, range)), Readers::All, reducer).await?;
        }
        if index > 0 {
            descend(op, &string, piece(len, fragment, index - 1), fragment).await?;
        }
    }
    Ok(())
}

/// Reduces within each node, and then among their leaders: for all of them, or for that of the leaf at `root`.
async fn across_nodes(
    op: &mut Traversal<'_>,
    mine: &Buffer<'_>,
    result: Option<&Buffer<'_>>,
    root: Option<usize>,
    reducer: &Reducer,
) -> Result<()> {
    let Some(leaders) = op.leaders() else {
        return ascend_all(op, mine, None, Readers::One(0), reducer).await;
    };
    let direct = result.filter(|result| result.as_contiguous().is_some());
    let staged = TempBuffer::new(if direct.is_some() { 0 } else { mine.len() })?;
    let out = direct.unwrap_or(staged.get());
    let mut ours = out;
    if !op.path.levels().is_empty() {
        ascend_all(op, mine, Some(out), Readers::One(0), reducer).await?;
    } else if mine.as_contiguous().is_none() {
        transfer(out, mine);
    } else {
        ours = mine;
    }
    let collective = if root.is_some() { Collective::Reduce } else { Collective::Allreduce };
    match (leaders_slice(collective, leaders.nodes(), out.len(), reducer.unit()), root) {
        (Some(slice), _) => rabenseifner::reduce(leaders, slice, ours, out, reducer, root).await?,
        (None, Some(root)) => binomial_tree::reduce(leaders, ours, out, reducer, root).await?,
        (None, None) => recursive_doubling::allreduce(leaders, ours, out, reducer).await?,
    }
    result.filter(|_| direct.is_none()).inspect(|result| transfer(result, out));
    Ok(())
}

/// [`ascend`] for each fragment.
#[inline(always)]
async fn ascend_all(
    op: &mut Traversal<'_>,
    mine: &Buffer<'_>,
    out: Option<&Buffer<'_>>,
    readers: Readers,
    reducer: &Reducer,
) -> Result<()> {
    let (len, fragment) = (mine.len(), whole_units(op.choice.fragment, reducer.unit()));
    for index in 0..pieces(len, fragment) {
        let range = piece(len, fragment, index);
        let out = out.map(|out| part(out, range.clone()));
        ascend(op, part(mine, range), out, readers, reducer).await?;
    }
    Ok(())
}

/// Reduces one fragment up to the `readers` of the root level, who find the result in `out`.
/// Others may find anything there.
async fn ascend(
    op: &mut Traversal<'_>,
    mine: Buffer<'_>,
    out: Option<Buffer<'_>>,
    readers: Readers,
    reducer: &Reducer,
) -> Result<()> {
    let (len, is_packed) = (mine.len(), mine.as_contiguous().is_some());
    let direct = out.as_ref().filter(|out| out.as_contiguous().is_some());
    let staged = if is_packed && direct.is_some() { Buffer::empty() } else { op.scratch.buffer(len)? };
    let (mut operand, partial) = (&mine, direct.unwrap_or(&staged));
    if !is_packed {
        transfer(&staged, &mine);
        operand = &staged;
    }
    for level in op.path.levels() {
        let (exchange, readers) = (&mut op.exchanges[level.exchange], level.readers(readers));
        if let Some(slice) = sliced_reduce::slice(op.choice, level, len, reducer) {
            sliced_reduce::reduce(exchange, (&level.tree, reducer), slice, operand, partial, readers).await?;
        } else {
            exchange.post_buffer(readers, operand).await?;
            if readers.include(exchange.me()) {
                exchange
                    .reduce((&level.tree, reducer), Operand::Range { len, at: 0 }, operand, partial, None)
                    .await?;
            }
            exchange.next_round();
        }
        operand = partial;
    }
    if let Some(out) = out.as_ref().filter(|_| direct.is_none() && op.path.top().is_some()) {
        transfer(out, partial);
    }
    Ok(())
}
