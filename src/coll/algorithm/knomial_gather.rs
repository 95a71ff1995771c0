//! Gather, scatter and allgather through the k-nomial tree of a node's subgroups.
//!
//! - **Source:** as for `knomial_bcast`. In leaf order the blocks below each member of a subgroup are one range of
//!   bytes, so a leader moves its whole subtree at once, however the ranks are numbered.
//! - **Chosen** for gather, scatter, allgather and allgatherv unless `one_round` or `single_copy` applies.
//! - **Restrictions:** all ranks know the size of every block.
//! - **Cost:** on each level, one round for each fragment of the longest subtree. An allgather of several levels then
//!   bcasts all pn bytes. Between nodes, the leaders use `binomial_tree` or `recursive_doubling`.

use super::knomial_bcast::descend;
use super::prelude::*;
use super::single_copy::{Movement, try_moving};
use super::{binomial_tree, recursive_doubling};

/// Fills all `blocks` on all of this rank's own group. Without `mine`, its own block is in place.
pub async fn allgather(
    guard: &mut TeamGuard<'_>,
    mine: Option<&Buffer<'_>>,
    blocks: &Blocks<'_>,
) -> Result<()> {
    let (size, total) = (guard.team().size(), blocks.total());
    let block = blocks.get(guard.team().rank().index());
    // Its own block is best put in place piece by piece, as each is posted.
    let mut unplaced =
        mine.filter(|mine| size > 1 && mine.len() == block.len() && mine.as_contiguous().is_some());
    let own =
        mine.filter(|_| unplaced.is_none()).map_or(Ok(()), |mine| blocks.size_check().deliver(&block, mine));
    if size == 1 {
        return own;
    }
    let params = CallParams::of_blocks(Collective::Allgather, blocks, size);
    if let Err(error) = own {
        return Box::pin(guard.fail_step(params, error)).await;
    }
    let mut op = guard.traverse(params);
    op.start().await?;
    if try_moving(&mut op, Movement::Allgather { mine: unplaced.unwrap_or(&block), blocks }).await? {
        return op.end().await;
    }
    if let Some(level) = op.path.flat().filter(|_| total <= op.choice.fragment) {
        // One round, with the same posts as below.
        let (exchange, members) = (&mut op.exchanges[level.exchange], &level.subgroup.members);
        exchange.post_buffer(Readers::All, unplaced.unwrap_or(&block)).await?;
        unplaced.inspect(|mine| transfer(&block, mine));
        for member in exchange.others() {
            let block = blocks.get(members[member].index());
            transfer(&block, &exchange.read(member, block.len()).await?);
        }
        exchange.next_round();
        return op.end().await;
    }
    let data = op.tree.in_leaf_order(blocks);
    for level in op.path.levels() {
        gather_level(&mut op, level, &data, level.readers(Readers::All), unplaced.take()).await?;
    }
    unplaced.inspect(|mine| transfer(&block, mine));
    if let Some(leaders) = op.leaders() {
        Box::pin(recursive_doubling::allgather(leaders, &data, None)).await?;
    }
    descend(&mut op, &data, 0..total).await?;
    op.end().await
}

/// Fills the even `blocks`, which only the root has, from the group's `mine`. The root's may be its block.
pub async fn gather(
    guard: &mut TeamGuard<'_>,
    mine: &Buffer<'_>,
    blocks: Option<&Blocks<'_>>,
    root: Rank,
) -> Result<()> {
    let mut op = guard.traverse(CallParams::new(Collective::Gather, mine.len()).rooted(root));
    op.start().await?;
    if try_moving(&mut op, Movement::Gather { mine, blocks, root }).await? {
        return op.end().await;
    }
    blocks.inspect(|blocks| transfer_unless_same(&blocks.get(root.index()), mine));
    let leaders = op.leaders();
    let route = Route::new(&op, leaders, root, mine.len())?;
    let data = blocks.map_or_else(|| route.string(mine), |blocks| op.tree.in_leaf_order(blocks));
    if route.staged.is_some() {
        data.fill(route.own.clone(), mine);
    }
    for level in op.path.levels() {
        gather_level(&mut op, level, &data, Readers::One(level.hub(route.position)), None).await?;
    }
    if let Some(leaders) = leaders {
        Box::pin(binomial_tree::gather(leaders, &data, route.position)).await?;
    }
    match (blocks, &route.staged) {
        (None, Some(all)) if route.holder == op.me() => op.messenger.send(root, all.get()).await?,
        (Some(blocks), _) if route.holder != root => {
            let all = TempBuffer::new(blocks.total())?;
            op.messenger.receive(route.holder, all.get()).await?;
            data.fill(0..blocks.total(), all.get());
        }
        _ => {}
    }
    op.end().await
}

/// Fills the group's `mine` from the even `blocks`, which only the root has. The root's `mine` may be its block.
pub async fn scatter(
    guard: &mut TeamGuard<'_>,
    blocks: Option<&Blocks<'_>>,
    mine: &Buffer<'_>,
    root: Rank,
) -> Result<()> {
    let mut op = guard.traverse(CallParams::new(Collective::Scatter, mine.len()).rooted(root));
    op.start().await?;
    if try_moving(&mut op, Movement::Scatter { mine, blocks, root }).await? {
        return op.end().await;
    }
    let leaders = op.leaders();
    let route = Route::new(&op, leaders, root, mine.len())?;
    let data = blocks.map_or_else(|| route.string(mine), |blocks| op.tree.in_leaf_order(blocks));
    match (blocks, &route.staged) {
        (None, Some(all)) if route.holder == op.me() => op.messenger.receive(root, all.get()).await?,
        (Some(blocks), _) if route.holder != root => {
            let all = TempBuffer::new(blocks.total())?;
            data.copy_to(0..blocks.total(), all.get());
            op.messenger.send(route.holder, all.get()).await?;
        }
        _ => {}
    }
    if let Some(leaders) = leaders {
        Box::pin(binomial_tree::scatter(leaders, &data, route.position)).await?;
    }
    for level in op.path.levels().iter().rev() {
        // The root has all already, and its buffer may be read-only.
        scatter_level(&mut op, level, &data, level.hub(route.position), blocks.is_none()).await?;
    }
    if route.staged.is_some() {
        data.copy_to(route.own.clone(), mine);
    }
    blocks.inspect(|blocks| transfer_unless_same(mine, &blocks.get(root.index())));
    op.end().await
}

/// This rank's part in a gather or a scatter.
struct Route {
    /// The root's position.
    position: usize,
    /// The member of the root level that stands for the root, through which all blocks pass.
    holder: Rank,
    /// The offset of the first block that passes through this rank.
    start: usize,
    /// The bytes of this rank's own block.
    own: Range<usize>,
    /// The blocks that pass through this rank, unless it is the root or they are just its own.
    staged: Option<TempBuffer>,
}

impl Route {
    fn new(op: &Traversal<'_>, leaders: Option<Leaders<'_>>, root: Rank, each: usize) -> Result<Self> {
        let (hierarchy, me) = (&op.tree.hierarchy, op.me());
        let (position, own) = (hierarchy.position(root), hierarchy.position(me) * each);
        let holder = op.path.representative(position);
        let passing = match leaders {
            Some(leaders) => binomial_tree::subtree(leaders, position),
            None if holder != me => op.subtree(),
            None => 0..hierarchy.leaf_order().len(),
        };
        let staged =
            (me != root && passing.len() > 1).then(|| TempBuffer::new(passing.len() * each)).transpose()?;
        Ok(Self { position, holder, start: passing.start * each, own: own..own + each, staged })
    }

    /// The blocks that pass through a rank other than the root.
    fn string<'a>(&'a self, mine: &'a Buffer<'a>) -> ByteString<'a> {
        let buffer = self.staged.as_ref().map_or(mine, TempBuffer::get);
        ByteString::InOrder { buffer, start: self.start, each: mine.len() }
    }
}

/// The most bytes that a member stands for.
#[inline(always)]
fn longest(level: &PathLevel, data: &ByteString<'_>) -> usize {
    (0..level.subgroup.members.len()).map(|member| data.span(level.subtree(member)).len()).max().unwrap_or(0)
}

/// Gives the `readers` the blocks of all members of a level. On its lowest, a rank's own may still be `unplaced`.
pub(super) async fn gather_level(
    op: &mut Traversal<'_>,
    level: &PathLevel,
    data: &ByteString<'_>,
    readers: Readers,
    unplaced: Option<&Buffer<'_>>,
) -> Result<()> {
    let (exchange, fragment) = (&mut op.exchanges[level.exchange], op.choice.fragment);
    for index in 0..pieces(longest(level, data), fragment) {
        let share = |member| piece_of(data.span(level.subtree(member)), fragment, index);
        let range = share(exchange.me());
        let unplaced = unplaced.map(|own| part(own, piece(own.len(), fragment, index)));
        let write = |post: &mut PostWriter| match &unplaced {
            Some(own) => post.put(0, own),
            None => data.write(range.clone(), post),
        };
        exchange.post(readers, range.len(), write).await?;
        unplaced.inspect(|own| data.fill(range, own));
        if readers.include(exchange.me()) {
            for member in exchange.others() {
                let range = share(member);
                data.fill(range.clone(), &exchange.read(member, range.len()).await?);
            }
        }
        exchange.next_round();
    }
    Ok(())
}

/// Gives each member of a level its blocks from the `source`. It drops them unless they are `wanted`.
pub(super) async fn scatter_level(
    op: &mut Traversal<'_>,
    level: &PathLevel,
    data: &ByteString<'_>,
    source: usize,
    wanted: bool,
) -> Result<()> {
    let (exchange, longest) = (&mut op.exchanges[level.exchange], longest(level, data));
    let (me, cell) = (exchange.me(), exchange.cell(op.choice.fragment).min(longest));
    for index in 0..pieces(longest, cell) {
        let share = |member| piece_of(data.span(level.subtree(member)), cell, index);
        if me == source {
            exchange.post_cells(cell, |member, post| data.write(share(member), post)).await?;
        } else {
            let blocks = exchange.read_cell(source, cell).await?;
            if wanted {
                data.fill(share(me), &blocks);
            }
        }
        exchange.next_round();
    }
    Ok(())
}
