//! Reduce, allreduce and reduce-scatter within a group.
//!
//! Every path combines operands with the [`crate::coll::hierarchy::reduction_tree::Fold`] of each rung, so a result's bits depend
//! only on the team's tree. The algorithm chooses who computes which bytes.

use crate::base::{Rank, Result};
use crate::coll::TeamGuard;
use crate::coll::bytes::{Staged, digest, part, piece, pieces, transfer, whole};
use crate::coll::crew::Readers;
use crate::coll::team::traversal::{Climb, Level, Work};
use crate::datatype::{Buffer, Reducer};
use crate::job::tuning::{Collective, RADIXES};

impl TeamGuard<'_> {
    /// Sets `result` on all of this rank's own group to the reduction of their `mine`, or of `result` itself.
    #[inline(always)]
    pub async fn local_allreduce(
        &mut self,
        mine: Option<&Buffer<'_>>,
        result: &Buffer<'_>,
        reducer: &Reducer,
    ) -> Result<()> {
        if self.team.size() == 1 {
            mine.inspect(|mine| transfer(result, mine));
            return Ok(());
        }
        let mut climb = self.climb(Work::reducing(Collective::Allreduce, result.len(), reducer));
        climb.start().await?;
        climb.allreduce(mine.unwrap_or(result), result, reducer).await?;
        climb.end().await
    }

    /// Sets `result`, which only the root has, to the reduction of the group's `mine`. They may be one buffer.
    pub async fn local_reduce(
        &mut self,
        mine: &Buffer<'_>,
        result: Option<&Buffer<'_>>,
        reducer: &Reducer,
        root: Rank,
    ) -> Result<()> {
        let len = mine.len();
        let mut climb = self.climb(Work::reducing(Collective::Reduce, len, reducer).rooted(root));
        climb.start().await?;
        let (position, me) = (climb.tree.hierarchy.position(root), climb.me());
        let target = Readers::One(climb.ladder.top().map_or(0, |top| top.rung.toward(position)));
        // The result appears on the top rung, in the root's part of the machine, and is then sent on.
        let holder = climb.ladder.holder(position);
        let held = (holder == me && me != root).then(|| Staged::new(len)).transpose()?;
        let out = held.as_ref().map(Staged::buffer).or(result).filter(|_| holder == me);
        match climb.ladder.leaders() {
            None => climb.ascend_all(mine, out, target, reducer).await?,
            Some(_) => Box::pin(climb.reduce_across(mine, out, Some(position), reducer)).await?,
        }
        match (&held, result) {
            (Some(held), _) => climb.wire.send(root, held.buffer()).await?,
            (None, Some(result)) if holder != me => climb.wire.receive(holder, result).await?,
            _ => {}
        }
        climb.end().await
    }

    /// Reduces the group's `all`, and gives rank `r` the bytes `bounds[r]..bounds[r + 1]` of the result.
    /// `result` does not overlap `all`.
    pub async fn local_reduce_scatter(
        &mut self,
        all: &Buffer<'_>,
        bounds: &[usize],
        result: &Buffer<'_>,
        reducer: &Reducer,
    ) -> Result<()> {
        let work = Work::reducing(Collective::ReduceScatter, all.len(), reducer);
        // A deal holds an element for each reader.
        let indivisible = reducer.unit().saturating_mul(self.team.size().min(*RADIXES.end()));
        let mut climb = self.climb(Work { indivisible, counts: digest(bounds.iter().copied()), ..work });
        climb.start().await?;
        let block = |rank: Rank| bounds[rank.index()]..bounds[rank.index() + 1];
        let Some(level) = climb.ladder.flat() else {
            let reduced = Staged::new(all.len())?;
            climb.allreduce(all, reduced.buffer(), reducer).await?;
            transfer(result, &part(reduced.buffer(), block(climb.me())));
            return climb.end().await;
        };
        let longest = level.rung.members.iter().map(|&rank| block(rank).len()).max().unwrap_or(0);
        let cell = whole(climb.crews[level.crew].cell(climb.choice.fragment).min(longest), reducer.unit());
        let (me, own) = (climb.crews[level.crew].me(), Staged::new(cell)?);
        for index in 0..pieces(longest, cell) {
            let share = |member: usize| {
                let block = part(all, block(level.rung.members[member]));
                part(&block, piece(block.len(), cell, index))
            };
            let mine = own.buffer().slice(0, share(me).len());
            transfer(&mine, &share(me));
            climb.reduce_shares(level, cell, share, &mine, &mine, reducer).await?;
            transfer(&part(result, piece(result.len(), cell, index)), &mine);
        }
        climb.end().await
    }
}

impl Climb<'_> {
    /// Each fragment goes down while the next comes up, so that all levels work at once.
    #[inline(always)]
    async fn allreduce(&mut self, mine: &Buffer<'_>, result: &Buffer<'_>, reducer: &Reducer) -> Result<()> {
        if self.ladder.leaders().is_some() {
            return Box::pin(self.allreduce_across(mine, result, reducer)).await;
        }
        let (len, fragment) = (result.len(), whole(self.choice.fragment, reducer.unit()));
        let (fragments, deep) = (pieces(len, fragment), !self.ladder.lower().is_empty());
        if fragments > 1
            && let Some((level, slice)) = self.overlap(reducer)
        {
            return Box::pin(self.allreduce_overlapped(level, slice, mine, result, reducer)).await;
        }
        for index in 0..fragments + usize::from(deep) {
            if index < fragments {
                let range = piece(len, fragment, index);
                self.ascend(part(mine, range.clone()), Some(part(result, range)), Readers::All, reducer)
                    .await?;
            }
            if deep && index > 0 {
                self.descend(result, piece(len, fragment, index - 1)).await?;
            }
        }
        Ok(())
    }

    async fn allreduce_across(
        &mut self,
        mine: &Buffer<'_>,
        result: &Buffer<'_>,
        reducer: &Reducer,
    ) -> Result<()> {
        self.reduce_across(mine, Some(result), None, reducer).await?;
        self.descend_all(result, result.len()).await
    }

    /// Reduces within each node, and then among their leaders: for all of them, or for that of the leaf at `root`.
    async fn reduce_across(
        &mut self,
        mine: &Buffer<'_>,
        result: Option<&Buffer<'_>>,
        root: Option<usize>,
        reducer: &Reducer,
    ) -> Result<()> {
        let Some(network) = self.network() else {
            return self.ascend_all(mine, None, Readers::One(0), reducer).await;
        };
        let direct = result.filter(|result| result.as_contiguous().is_some());
        let staged = Staged::new(if direct.is_some() { 0 } else { mine.len() })?;
        let out = direct.unwrap_or(staged.buffer());
        let mut ours = out;
        if !self.ladder.levels().is_empty() {
            self.ascend_all(mine, Some(out), Readers::One(0), reducer).await?;
        } else if mine.as_contiguous().is_none() {
            transfer(out, mine);
        } else {
            ours = mine;
        }
        match root {
            Some(root) => network.reduce(ours, out, reducer, root).await?,
            None => network.allreduce(ours, out, reducer).await?,
        }
        result.filter(|_| direct.is_none()).inspect(|result| transfer(result, out));
        Ok(())
    }

    /// [`Self::ascend`] for each fragment.
    #[inline(always)]
    async fn ascend_all(
        &mut self,
        mine: &Buffer<'_>,
        out: Option<&Buffer<'_>>,
        readers: Readers,
        reducer: &Reducer,
    ) -> Result<()> {
        let (len, fragment) = (mine.len(), whole(self.choice.fragment, reducer.unit()));
        for index in 0..pieces(len, fragment) {
            let range = piece(len, fragment, index);
            let out = out.map(|out| part(out, range.clone()));
            self.ascend(part(mine, range), out, readers, reducer).await?;
        }
        Ok(())
    }

    /// Reduces one fragment up to the `readers` of the top rung, who find the result in `out`.
    /// Others may find anything there.
    #[inline(always)]
    async fn ascend(
        &mut self,
        mut mine: Buffer<'_>,
        out: Option<Buffer<'_>>,
        readers: Readers,
        reducer: &Reducer,
    ) -> Result<()> {
        // SAFETY: only this function uses that stage, and for one fragment at a time.
        let mut stage =
            |len| unsafe { self.scratch.fragment.buffer(len).map(|stage| stage.detach().clone()) };
        if mine.as_contiguous().is_none() {
            mine = stage(mine.len()).inspect(|packed| transfer(packed, &mine))?;
        }
        let direct = out.clone().filter(|out| out.as_contiguous().is_some());
        let partial = direct.map_or_else(|| stage(mine.len()), Ok)?;
        let ladder = self.ladder;
        for (index, level) in ladder.levels().iter().enumerate() {
            let readers = if index < ladder.lower().len() { Readers::One(0) } else { readers };
            let operand = if index == 0 { &mine } else { &partial };
            match self.slice(level, operand.len(), reducer) {
                Some(slice) => self.reduce_sliced(level, slice, operand, &partial, readers, reducer).await?,
                None => self.reduce_direct(level, operand, &partial, readers, reducer).await?,
            }
        }
        if let Some(out) = out.filter(|out| out.as_contiguous().is_none() && ladder.top().is_some()) {
            transfer(&out, &partial);
        }
        Ok(())
    }

    /// One round: each reader takes and reduces all.
    #[inline(always)]
    async fn reduce_direct(
        &mut self,
        level: &Level,
        mine: &Buffer<'_>,
        out: &Buffer<'_>,
        readers: Readers,
        reducer: &Reducer,
    ) -> Result<()> {
        let (crew, scratch) = (&mut self.crews[level.crew], &mut *self.scratch);
        if readers != Readers::One(crew.me()) {
            crew.post(readers, mine.len(), |sheet| sheet.put(0, mine)).await?;
        }
        if readers.include(crew.me()) {
            scratch.operands.clear();
            // SAFETY: the operands are used only in this round.
            let mine = unsafe { mine.detach() };
            for member in 0..crew.members().len() {
                let operand =
                    if member == crew.me() { mine.clone() } else { crew.take(member, mine.len()).await? };
                scratch.operands.push(operand);
            }
            level.fold.run(reducer, &scratch.operands, out, &mut scratch.partials)?;
        }
        crew.next_round();
        Ok(())
    }
}
