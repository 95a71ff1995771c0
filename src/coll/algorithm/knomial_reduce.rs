//! Reduce, allreduce and reduce-scatter through the k-nomial tree of a node's subgroups.
//!
//! - **Source:** as for `knomial_bcast`. Each level combines its operands by its part of the team's reduction tree,
//!   so the choices here say only who computes which bytes, and never change a result's bits.
//! - **Chosen** unless `one_round` or `single_copy` applies. With the tuning `"sliced"`, a level uses `sliced_reduce`.
//! - **Restrictions:** a fragment holds whole elements.
//! - **Cost:** one round on each level for each fragment, in which a reader reduces k of them. In an allreduce each
//!   fragment comes down while the next goes up. Between nodes, the leaders use `recursive_doubling`, `binomial_tree`
//!   or `rabenseifner`. A reduce-scatter of several levels costs an allreduce.

use super::knomial_bcast::descend;
use super::prelude::*;
use super::single_copy::{Reduction, try_reducing};
use super::{binomial_tree, rabenseifner, recursive_doubling, sliced_reduce};
use crate::job::tuning::RADIXES;

/// Sets `out` on all of this rank's own group to the reduction of their `mine`.
pub async fn allreduce(guard: &mut TeamGuard<'_>, args: ReduceArgs<'_>) -> Result<()> {
    let mut op = guard.traverse(CallParams::reducing(Collective::Allreduce, args.out.len(), args.reducer));
    op.start().await?;
    if !try_reducing(&mut op, Reduction::Whole, (args.mine, Some(args.out)), args.reducer).await? {
        up_and_down(&mut op, args).await?;
    }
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
    if try_reducing(&mut op, Reduction::Whole, (mine, result), reducer).await? {
        return op.end().await;
    }
    let (position, me) = (op.tree.hierarchy.position(root), op.me());
    // The result appears on the root level, in the root's part of the machine, and is then sent on.
    let holder = op.path.representative(position);
    let held = (holder == me && me != root).then(|| TempBuffer::new(mine.len())).transpose()?;
    let out = held.as_ref().map(TempBuffer::get).or(result).filter(|_| holder == me);
    if op.path.spans_nodes {
        Box::pin(across_nodes(&mut op, mine, out, Some(position), reducer)).await?;
    } else {
        let reader = Readers::One(op.path.top().map_or(0, |top| top.hub(position)));
        ascend(&mut op, mine, out, reader, reducer).await?;
    }
    match (&held, result) {
        (Some(held), _) => op.messenger.send(root, held.get()).await?,
        (None, Some(result)) if holder != me => op.messenger.receive(holder, result).await?,
        _ => {}
    }
    op.end().await
}

/// Reduces the group's `mine`, and gives rank `r` the bytes `bounds[r]..bounds[r + 1]` of the result.
/// `out` does not overlap `mine`.
pub async fn reduce_scatter(guard: &mut TeamGuard<'_>, args: ReduceArgs<'_>, bounds: &[usize]) -> Result<()> {
    let params = CallParams::reducing(Collective::ReduceScatter, args.mine.len(), args.reducer);
    // A post of cells holds an element for each reader.
    let indivisible = args.reducer.unit().saturating_mul(guard.team().size().min(*RADIXES.end()));
    let mut op = guard.traverse(CallParams { indivisible, counts: digest(bounds.iter().copied()), ..params });
    op.start().await?;
    if try_reducing(&mut op, Reduction::Scattered(bounds), (args.mine, Some(args.out)), args.reducer).await? {
        return op.end().await;
    }
    if let Some(level) = op.path.flat() {
        sliced_reduce::reduce_scatter(&mut op, level, args, bounds).await?;
    } else {
        let (reduced, me) = (TempBuffer::new(args.mine.len())?, op.me().index());
        up_and_down(&mut op, ReduceArgs { out: reduced.get(), ..args }).await?;
        transfer(args.out, &part(reduced.get(), bounds[me]..bounds[me + 1]));
    }
    op.end().await
}

/// An allreduce. Each fragment goes down while the next comes up, so that all levels work at once.
#[inline(always)]
async fn up_and_down(op: &mut Traversal<'_>, args: ReduceArgs<'_>) -> Result<()> {
    let ReduceArgs { mine, out, reducer } = args;
    let (len, string) = (out.len(), ByteString::of(out));
    if op.path.spans_nodes {
        Box::pin(across_nodes(op, mine, Some(out), None, reducer)).await?;
        return descend(op, &string, 0..len).await;
    }
    let fragment = whole_units(op.choice.fragment, reducer.unit());
    let fragments = pieces(len, fragment);
    if fragments > 1
        && let Some((level, slice)) = sliced_reduce::pipelined_slice(op, reducer)
    {
        return Box::pin(sliced_reduce::pipelined_allreduce(op, level, args, slice)).await;
    }
    for index in 0..fragments + usize::from(!op.path.lower().is_empty()) {
        if index < fragments {
            let [mine, out] = [mine, out].map(|all| part(all, piece(len, fragment, index)));
            ascend(op, &mine, Some(&out), Readers::All, reducer).await?;
        }
        if index > 0 {
            descend(op, &string, piece(len, fragment, index - 1)).await?;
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
        return ascend(op, mine, None, Readers::One(0), reducer).await;
    };
    let direct = result.filter(|result| result.as_contiguous().is_some());
    let staged = TempBuffer::new(if direct.is_some() { 0 } else { mine.len() })?;
    let out = direct.unwrap_or(staged.get());
    let mut ours = out;
    if !op.path.levels().is_empty() {
        ascend(op, mine, Some(out), Readers::One(0), reducer).await?;
    } else if mine.as_contiguous().is_none() {
        transfer(out, mine);
    } else {
        ours = mine;
    }
    let collective = if root.is_some() { Collective::Reduce } else { Collective::Allreduce };
    let args = ReduceArgs { mine: ours, out, reducer };
    match (leaders_slice(collective, leaders.nodes(), out.len(), reducer.unit()), root) {
        (Some(slice), _) => rabenseifner::reduce(leaders.slicing(out.len(), slice), args, root).await?,
        (None, Some(root)) => binomial_tree::reduce(leaders, args, root).await?,
        (None, None) => recursive_doubling::allreduce(leaders, args).await?,
    }
    result.filter(|_| direct.is_none()).inspect(|result| transfer(result, out));
    Ok(())
}

/// Reduces fragment by fragment up to the `readers` of the root level, who find the result in `out`.
/// Others may find anything there.
async fn ascend(
    op: &mut Traversal<'_>,
    mine: &Buffer<'_>,
    out: Option<&Buffer<'_>>,
    readers: Readers,
    reducer: &Reducer,
) -> Result<()> {
    let fragment = whole_units(op.choice.fragment, reducer.unit());
    for index in 0..pieces(mine.len(), fragment) {
        let range = piece(mine.len(), fragment, index);
        let (len, out, mine) = (range.len(), out.map(|out| part(out, range.clone())), part(mine, range));
        let is_packed = mine.as_contiguous().is_some();
        let direct = out.as_ref().filter(|out| out.as_contiguous().is_some());
        let staged = if is_packed && direct.is_some() { Buffer::empty() } else { op.scratch.buffer(len)? };
        let mut args = ReduceArgs { mine: &mine, out: direct.unwrap_or(&staged), reducer };
        if !is_packed {
            transfer(&staged, &mine);
            args.mine = &staged;
        }
        for level in op.path.levels() {
            let (exchange, readers) = (&mut op.exchanges[level.exchange], level.readers(readers));
            if let Some(slice) = sliced_reduce::slice(op.choice, level, len, reducer) {
                sliced_reduce::reduce(exchange, &level.tree, args, slice, readers).await?;
            } else {
                exchange.post_buffer(readers, args.mine).await?;
                if readers.include(exchange.me()) {
                    exchange.reduce(&level.tree, args, Operand::Range { len, at: 0 }, None).await?;
                }
                exchange.next_round();
            }
            args.mine = args.out;
        }
        if let Some(out) = out.as_ref().filter(|_| direct.is_none() && op.path.top().is_some()) {
            transfer(out, args.out);
        }
    }
    Ok(())
}
