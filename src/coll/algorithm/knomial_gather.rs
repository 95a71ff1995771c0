//! Gather, scatter and allgather within a group.
//!
//! In leaf order the blocks below each member of a rung are one range of bytes, so a leader moves its
//! whole subtree at once, however the ranks are numbered.

use std::ops::Range;

use crate::base::{Rank, Result};
use crate::coll::TeamGuard;
use crate::coll::blocks::{Blocks, Leaves, Store};
use crate::coll::bytes::{Staged, part, piece, pieces, transfer};
use crate::coll::crew::Readers;
use crate::coll::network::{Network, Spans};
use crate::coll::team::traversal::{Climb, Level, Work};
use crate::datatype::Buffer;
use crate::job::tuning::Collective;

impl TeamGuard<'_> {
    /// Fills all `blocks` on all of this rank's own group. Without `mine`, its own block is in place.
    #[inline(always)]
    pub async fn share(&mut self, mine: Option<&Buffer<'_>>, blocks: &Blocks<'_>) -> Result<()> {
        let (size, total) = (self.team.size(), blocks.total());
        let block = blocks.get(self.team.rank().index());
        // Its own block is best put in place piece by piece, as each is posted.
        let mut unplaced =
            mine.filter(|mine| size > 1 && mine.len() == block.len() && mine.as_contiguous().is_some());
        let own =
            mine.filter(|_| unplaced.is_none()).map_or(Ok(()), |mine| blocks.fit().deliver(&block, mine));
        if size == 1 {
            return own;
        }
        let mean = if let Blocks::Even { each, .. } = blocks { *each } else { total.div_ceil(size) };
        let work = Work { counts: blocks.counts(), ..Work::moving(Collective::Allgather, mean) };
        if let Err(error) = own {
            return Box::pin(self.fail_pulled(work, error)).await;
        }
        if self.pulled(work, unplaced.or(Some(&block)), |rank| Some((0, blocks.get(rank.index())))).await? {
            unplaced.inspect(|mine| transfer(&block, mine));
            return Ok(());
        }
        let mut climb = self.climb(work);
        climb.start().await?;
        let (ladder, leaves) = (climb.ladder, climb.all_leaves(blocks));
        for (index, level) in ladder.levels().iter().enumerate() {
            let readers = if index < ladder.lower().len() { Readers::One(0) } else { Readers::All };
            climb.collect(level, &leaves, readers, unplaced.take()).await?;
        }
        unplaced.inspect(|mine| transfer(&block, mine));
        if let Some(network) = climb.network() {
            Box::pin(network.allgather(&leaves, &spans(network, &leaves), None)).await?;
        }
        climb.descend_all(&leaves, total).await?;
        climb.end().await
    }

    /// Fills the even `blocks`, which only the root has, from the group's `mine`. The root's is in place.
    pub async fn local_gather(
        &mut self,
        mine: &Buffer<'_>,
        blocks: Option<&Blocks<'_>>,
        root: Rank,
    ) -> Result<()> {
        let mut climb = self.climb(Work::moving(Collective::Gather, mine.len()).rooted(root));
        climb.start().await?;
        let (ladder, network) = (climb.ladder, climb.network());
        let route = Route::new(&climb, network, root, mine.len())?;
        let leaves = route.leaves(&climb, mine, blocks);
        if route.staged.is_some() {
            leaves.fill(route.own.clone(), mine);
        }
        for (index, level) in ladder.levels().iter().enumerate() {
            let reader = if index < ladder.lower().len() { 0 } else { level.rung.toward(route.position) };
            climb.collect(level, &leaves, Readers::One(reader), None).await?;
        }
        if let Some(network) = network {
            Box::pin(network.gather(&leaves, &spans(network, &leaves), route.position)).await?;
        }
        match (blocks, &route.staged) {
            (None, Some(all)) if route.holder == climb.me() => climb.wire.send(root, all.buffer()).await?,
            (Some(blocks), _) if route.holder != root => {
                let staged = Staged::new(blocks.total())?;
                let all = staged.buffer();
                climb.wire.receive(route.holder, all).await?;
                leaves.fill(0..all.len(), all);
            }
            _ => {}
        }
        climb.end().await
    }

    /// Fills the group's `mine` from the even `blocks`, which only the root has. The root's stays in place.
    pub async fn local_scatter(
        &mut self,
        blocks: Option<&Blocks<'_>>,
        mine: &Buffer<'_>,
        root: Rank,
    ) -> Result<()> {
        let mut climb = self.climb(Work::moving(Collective::Scatter, mine.len()).rooted(root));
        climb.start().await?;
        let (ladder, network) = (climb.ladder, climb.network());
        let route = Route::new(&climb, network, root, mine.len())?;
        let leaves = route.leaves(&climb, mine, blocks);
        match (blocks, &route.staged) {
            (None, Some(all)) if route.holder == climb.me() => climb.wire.receive(root, all.buffer()).await?,
            (Some(blocks), _) if route.holder != root => {
                let staged = Staged::new(blocks.total())?;
                let all = staged.buffer();
                leaves.visit(0..all.len(), |at, block| transfer(&all.slice(at, block.len()), block));
                climb.wire.send(route.holder, all).await?;
            }
            _ => {}
        }
        if let Some(network) = network {
            Box::pin(network.scatter(&leaves, &spans(network, &leaves), route.position)).await?;
        }
        for (index, level) in ladder.levels().iter().enumerate().rev() {
            let dealer = if index < ladder.lower().len() { 0 } else { level.rung.toward(route.position) };
            // The root has all already, and its buffer may be read-only.
            climb.distribute(level, &leaves, dealer, blocks.is_none()).await?;
        }
        if route.staged.is_some() {
            leaves.visit(route.own.clone(), |_, block| transfer(mine, block));
        }
        climb.end().await
    }
}

/// This rank's part in a gather or a scatter.
struct Route {
    /// The root's position.
    position: usize,
    /// The member of the top rung that stands for the root, through which all blocks pass.
    holder: Rank,
    /// The position of the first block that passes through this rank.
    first: usize,
    /// The bytes of this rank's own block.
    own: Range<usize>,
    /// The blocks that pass through this rank, unless it is the root or they are just its own.
    staged: Option<Staged>,
}

impl Route {
    fn new(climb: &Climb<'_>, network: Option<Network<'_>>, root: Rank, each: usize) -> Result<Self> {
        let (hierarchy, me) = (&climb.tree.hierarchy, climb.me());
        let (position, own) = (hierarchy.position(root), hierarchy.position(me));
        let holder = climb.ladder.holder(position);
        let passing = match network {
            Some(network) => network.passing(position),
            None if holder != me => climb.subtree(),
            None => 0..hierarchy.leaf_order().len(),
        };
        let staged =
            (me != root && passing.len() > 1).then(|| Staged::new(passing.len() * each)).transpose()?;
        Ok(Self { position, holder, first: passing.start, own: own * each..own * each + each, staged })
    }

    fn leaves<'a, 'c: 'a>(
        &'a self,
        climb: &Climb<'c>,
        mine: &'a Buffer<'a>,
        blocks: Option<&'a Blocks<'a>>,
    ) -> Leaves<'a> {
        match blocks {
            Some(blocks) => climb.all_leaves(blocks),
            None => Leaves::Run {
                run: self.staged.as_ref().map_or(mine, Staged::buffer),
                first: self.first,
                each: mine.len(),
            },
        }
    }
}

/// The positions of the leaves that a member stands for.
#[inline(always)]
fn subtree(level: &Level, member: usize) -> Range<usize> {
    level.rung.bounds[member]..level.rung.bounds[member + 1]
}

fn spans(network: Network<'_>, leaves: &Leaves<'_>) -> impl Spans {
    move |nodes| leaves.span(network.leaves(nodes))
}

/// Piece `index` of the bytes that a member stands for.
#[inline(always)]
fn share(level: &Level, leaves: &Leaves<'_>, member: usize, step: usize, index: usize) -> Range<usize> {
    let span = leaves.span(subtree(level, member));
    let piece = piece(span.len(), step, index);
    span.start + piece.start..span.start + piece.end
}

/// The most bytes that a member stands for.
#[inline(always)]
fn longest(level: &Level, leaves: &Leaves<'_>) -> usize {
    (0..level.rung.members.len()).map(|member| leaves.span(subtree(level, member)).len()).max().unwrap_or(0)
}

impl<'c> Climb<'c> {
    #[inline(always)]
    fn all_leaves<'a>(&self, blocks: &'a Blocks<'a>) -> Leaves<'a>
    where
        'c: 'a,
    {
        Leaves::of(blocks, self.tree.hierarchy.leaf_order(), self.tree.by_rank)
    }

    /// The leaves that a rank stands for, if it does not lead its highest level.
    fn subtree(&self) -> Range<usize> {
        self.ladder.levels().last().map_or(0..0, |level| subtree(level, self.crews[level.crew].me()))
    }

    /// An all-to-all of `each` bytes in which the nodes' leaders exchange for all.
    pub async fn exchange_through_leaders(
        &mut self,
        send: &Buffer<'_>,
        receive: &Buffer<'_>,
        each: usize,
    ) -> Result<()> {
        let (hierarchy, levels, network) = (&self.tree.hierarchy, self.ladder.levels(), self.network());
        let passing =
            network.map_or_else(|| self.subtree(), |network| network.leaves(network.me..network.me + 1));
        let (row, position) = (each * hierarchy.leaf_order().len(), hierarchy.position(self.me()));
        let staged = Staged::new(passing.len() * row)?;
        let rows = staged.buffer();
        let (leaves, own) =
            (Leaves::Run { run: rows, first: passing.start, each: row }, (position - passing.start) * row);
        transfer(&rows.slice(own, row), send);
        for level in levels {
            self.collect(level, &leaves, Readers::One(0), None).await?;
        }
        if let Some(network) = network {
            network.transpose(rows, hierarchy.leaf_order(), each).await?;
        }
        for level in levels.iter().rev() {
            self.distribute(level, &leaves, 0, true).await?;
        }
        transfer(receive, &rows.slice(own, row));
        Ok(())
    }

    /// Gives the `readers` the blocks of all members of a level. On its lowest, a rank's own may still be `unplaced`.
    #[inline(always)]
    async fn collect(
        &mut self,
        level: &Level,
        leaves: &Leaves<'_>,
        readers: Readers,
        unplaced: Option<&Buffer<'_>>,
    ) -> Result<()> {
        let (crew, fragment) = (&mut self.crews[level.crew], self.choice.fragment);
        for index in 0..pieces(longest(level, leaves), fragment) {
            let range = share(level, leaves, crew.me(), fragment, index);
            let unplaced = unplaced.map(|own| part(own, piece(own.len(), fragment, index)));
            if readers != Readers::One(crew.me()) {
                crew.post(readers, range.len(), |sheet| match &unplaced {
                    Some(own) => sheet.put(0, own),
                    None => leaves.write(range.clone(), sheet),
                })
                .await?;
            }
            unplaced.inspect(|own| leaves.fill(range, own));
            if readers.include(crew.me()) {
                for member in crew.others() {
                    let range = share(level, leaves, member, fragment, index);
                    leaves.fill(range.clone(), &crew.take(member, range.len()).await?);
                }
            }
            crew.next_round();
        }
        Ok(())
    }

    /// Gives each member of a level its blocks from the `dealer`. It drops them unless they are `wanted`.
    async fn distribute(
        &mut self,
        level: &Level,
        leaves: &Leaves<'_>,
        dealer: usize,
        wanted: bool,
    ) -> Result<()> {
        let (crew, longest) = (&mut self.crews[level.crew], longest(level, leaves));
        let cell = crew.cell(self.choice.fragment).min(longest);
        for index in 0..pieces(longest, cell) {
            let share = |member| share(level, leaves, member, cell, index);
            if crew.me() == dealer {
                crew.deal(cell, |member, sheet| leaves.write(share(member), sheet)).await?;
            } else {
                let dealt = crew.take_cell(dealer, cell).await?;
                if wanted {
                    leaves.fill(share(crew.me()), &dealt);
                }
            }
            crew.next_round();
        }
        Ok(())
    }
}
