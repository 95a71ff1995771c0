//! The collectives as MPI defines them, for one group or for two.
//!
//! Between two groups, rank 0 of each speaks for its side, and the rest happens within the groups.

use super::TeamGuard;
use super::algorithm::direct_alltoall::pairwise;
use super::blocks::{Blocks, Leaves};
use super::bytes::{SizeCheck, Staged, part, transfer};
use super::team::traversal::Work;
use crate::base::{Rank, Result};
use crate::datatype::{Buffer, Reducer};
use crate::job::tuning::Collective;

const LEADER: Rank = Rank(0);

/// What a rank does in a collective with a root. `R` is what only the root has, and `M` what members have.
#[derive(Clone)]
pub enum Role<R, M> {
    /// It is the root. Its own part is `None` if that is in place, or if the members are another group.
    Root(R, Option<M>),
    /// It is a member, and the root has this rank.
    Member(Rank, M),
    /// It is in the root's group of an intercommunicator, and takes no part.
    ProcNull,
}

/// The blocks of `count` ranks, each with its rank.
fn ranked<'a>(blocks: &Blocks<'a>, count: usize) -> impl Iterator<Item = (Rank, Buffer<'a>)> {
    (0..count).map(|index| (Rank::at(index), blocks.get(index)))
}

impl TeamGuard<'_> {
    #[inline(always)]
    fn inter(&self) -> bool {
        self.team.remote().is_some()
    }

    fn leads(&self) -> bool {
        self.team.rank() == LEADER
    }

    /// The number of ranks that blocks are exchanged with.
    fn partners(&self) -> usize {
        self.team.remote().unwrap_or(self.team.group()).size()
    }

    /// Returns once all ranks have called it.
    #[inline(always)]
    pub async fn barrier(&mut self) -> Result<()> {
        if self.inter() { Box::pin(self.inter_barrier()).await } else { self.local_barrier().await }
    }

    async fn inter_barrier(&mut self) -> Result<()> {
        let (wire, nothing) = (self.across(), Buffer::empty());
        self.local_barrier().await?;
        if self.leads() {
            wire.swap(Some((LEADER, &nothing)), Some((LEADER, &nothing))).await?;
        }
        self.intra_bcast(&nothing, LEADER).await
    }

    /// Copies the root's buffer to the members'.
    #[inline(always)]
    pub async fn broadcast(&mut self, role: &Role<Buffer<'_>, Buffer<'_>>) -> Result<()> {
        let (data, root) = match role {
            Role::Root(data, _) if !self.inter() => (data, self.team.rank()),
            Role::Member(root, data) if !self.inter() => (data, *root),
            _ => return Box::pin(self.inter_broadcast(role)).await,
        };
        self.intra_bcast(data, root).await
    }

    async fn inter_broadcast(&mut self, role: &Role<Buffer<'_>, Buffer<'_>>) -> Result<()> {
        let wire = self.across();
        match role {
            Role::Root(data, _) => wire.send(LEADER, data).await,
            Role::Member(root, data) => {
                let received = if self.leads() { wire.receive(*root, data).await } else { Ok(()) };
                self.pass_on(received, data).await
            }
            Role::ProcNull => Ok(()),
        }
    }

    /// Gives this rank's own group what its leader has `received` from the other, or else an error.
    async fn pass_on(&mut self, received: Result<()>, data: &Buffer<'_>) -> Result<()> {
        match received {
            Ok(()) => self.intra_bcast(data, LEADER).await,
            Err(error) => self.fail_pulled(Work::moving(Collective::Bcast, data.len()), error).await,
        }
    }

    /// Sets the root's buffer to the reduction of the members'.
    pub async fn reduce(&mut self, role: &Role<Buffer<'_>, Buffer<'_>>, reducer: &Reducer) -> Result<()> {
        if self.inter() {
            return Box::pin(self.inter_reduce(role, reducer)).await;
        }
        match role {
            Role::Root(result, mine) if self.team.size() == 1 => {
                mine.iter().try_for_each(|mine| SizeCheck::Exact.deliver(result, mine))
            }
            Role::Root(result, mine) => {
                self.local_reduce(mine.as_ref().unwrap_or(result), Some(result), reducer, self.team.rank())
                    .await
            }
            Role::Member(root, mine) => self.local_reduce(mine, None, reducer, *root).await,
            Role::ProcNull => Ok(()),
        }
    }

    async fn inter_reduce(&mut self, role: &Role<Buffer<'_>, Buffer<'_>>, reducer: &Reducer) -> Result<()> {
        let wire = self.across();
        match role {
            Role::Root(result, _) => wire.receive(LEADER, result).await?,
            Role::Member(root, mine) => {
                if let Some(ours) = self.reduce_to_leader(mine, reducer).await? {
                    wire.send(*root, ours.buffer()).await?;
                }
            }
            Role::ProcNull => {}
        }
        Ok(())
    }

    /// The reduction over this rank's own group, on its leader.
    async fn reduce_to_leader(&mut self, mine: &Buffer<'_>, reducer: &Reducer) -> Result<Option<Staged>> {
        let ours = self.leads().then(|| Staged::copy_of(mine)).transpose()?;
        if self.team.size() > 1 {
            self.local_reduce(mine, ours.as_ref().map(Staged::buffer), reducer, LEADER).await?;
        }
        Ok(ours)
    }

    /// Gives the leader's `theirs` the reduction of the remote group's `mine`.
    async fn swap_reductions(
        &mut self,
        mine: &Buffer<'_>,
        theirs: &Buffer<'_>,
        reducer: &Reducer,
    ) -> Result<()> {
        let wire = self.across();
        match self.reduce_to_leader(mine, reducer).await? {
            Some(ours) => wire.swap(Some((LEADER, ours.buffer())), Some((LEADER, theirs))).await,
            None => Ok(()),
        }
    }

    /// Sets `result` on all ranks to the reduction of `mine`, or without that of `result` itself.
    #[inline(always)]
    pub async fn allreduce(
        &mut self,
        mine: Option<&Buffer<'_>>,
        result: &Buffer<'_>,
        reducer: &Reducer,
    ) -> Result<()> {
        if !self.inter() {
            return self.local_allreduce(mine, result, reducer).await;
        }
        Box::pin(async {
            let swapped = self.swap_reductions(mine.unwrap_or(result), result, reducer).await;
            self.pass_on(swapped, result).await
        })
        .await
    }

    /// Reduces `all`, and gives rank `r` the bytes `bounds[r]..bounds[r + 1]` of that. Without `result`,
    /// they go to the start of `all`.
    pub async fn reduce_scatter(
        &mut self,
        all: &Buffer<'_>,
        bounds: &[usize],
        result: Option<&Buffer<'_>>,
        reducer: &Reducer,
    ) -> Result<()> {
        let block = |all, rank: usize| part(all, bounds[rank]..bounds[rank + 1]);
        let staged =
            result.is_none().then(|| Staged::new(block(all, self.team.rank().index()).len())).transpose()?;
        let Some(result) = result.or(staged.as_ref().map(Staged::buffer)) else { return Ok(()) };
        if self.inter() {
            let (theirs, leads) = (Staged::new(if self.leads() { all.len() } else { 0 })?, self.leads());
            self.swap_reductions(all, theirs.buffer(), reducer).await?;
            let receivers = (0..self.team.size()).filter(|_| leads);
            let sends: Vec<_> =
                receivers.map(|rank| (Rank::at(rank), block(theirs.buffer(), rank))).collect();
            self.within().exchange(sends, [(LEADER, result.clone())], SizeCheck::Exact).await?;
        } else if self.team.size() == 1 {
            transfer(result, all);
        } else {
            self.local_reduce_scatter(all, bounds, result, reducer).await?;
        }
        staged.as_ref().inspect(|staged| transfer(all, staged.buffer()));
        Ok(())
    }

    /// Fills each of the root's blocks from a member. Unless all know the blocks to be `even`, each
    /// goes straight to the root.
    pub async fn gather(&mut self, role: &Role<Blocks<'_>, Buffer<'_>>, even: bool) -> Result<()> {
        let (me, partners) = (self.team.rank(), self.partners());
        let (inter, climbs) = (self.inter(), even && !self.inter() && partners > 1);
        match role {
            Role::Root(blocks, mine) => {
                let own =
                    mine.iter().try_for_each(|mine| blocks.fit().deliver(&blocks.get(me.index()), mine));
                if climbs {
                    return own.and(self.local_gather(&blocks.get(me.index()), Some(blocks), me).await);
                }
                let receives: Vec<_> =
                    ranked(blocks, partners).filter(|(from, _)| inter || *from != me).collect();
                own.and(self.across().exchange([], receives, blocks.fit()).await)
            }
            Role::Member(root, mine) if climbs => self.local_gather(mine, None, *root).await,
            Role::Member(root, mine) => self.across().send(*root, mine).await,
            Role::ProcNull => self.across().swap(None, None).await,
        }
    }

    /// Fills each member's buffer from one of the root's blocks. Unless all know the blocks to be even, and so
    /// to `fit` exactly, each comes straight from the root.
    pub async fn scatter(&mut self, role: &Role<Blocks<'_>, Buffer<'_>>, fit: SizeCheck) -> Result<()> {
        let (me, partners) = (self.team.rank(), self.partners());
        let (inter, climbs) = (self.inter(), fit == SizeCheck::Exact && !self.inter() && partners > 1);
        match role {
            Role::Root(blocks, mine) => {
                let sent = if climbs {
                    self.local_scatter(Some(blocks), &blocks.get(me.index()), me).await
                } else {
                    let sends: Vec<_> =
                        ranked(blocks, partners).filter(|(to, _)| inter || *to != me).collect();
                    self.across().exchange(sends, [], fit).await
                };
                sent.and(mine.iter().try_for_each(|mine| fit.deliver(mine, &blocks.get(me.index()))))
            }
            Role::Member(root, mine) if climbs => self.local_scatter(None, mine, *root).await,
            Role::Member(root, mine) => self.across().exchange([], [(*root, mine.clone())], fit).await,
            Role::ProcNull => self.across().swap(None, None).await,
        }
    }

    /// Fills each of every rank's blocks from a rank's `mine`. Without that, its own block is in place.
    #[inline(always)]
    pub async fn allgather_blocks(&mut self, mine: Option<&Buffer<'_>>, blocks: &Blocks<'_>) -> Result<()> {
        match mine {
            Some(mine) if self.inter() => Box::pin(self.inter_allgather(mine, blocks)).await,
            _ => self.share(mine, blocks).await,
        }
    }

    async fn inter_allgather(&mut self, mine: &Buffer<'_>, blocks: &Blocks<'_>) -> Result<()> {
        let receives: Vec<_> = ranked(blocks, if self.leads() { self.partners() } else { 0 }).collect();
        let gathered = self.across().exchange([(LEADER, mine.clone())], receives, blocks.fit()).await;
        let order: Vec<_> = (0..self.partners()).map(Rank::at).collect();
        let work = Work { counts: blocks.counts(), ..Work::moving(Collective::Bcast, blocks.total()) };
        match gathered {
            Ok(()) => self.spread(&Leaves::of(blocks, &order, true), work).await,
            Err(error) => self.fail_step(work, error).await,
        }
    }

    /// [`Self::allgather_blocks`] into equal parts of one buffer.
    pub async fn allgather(&mut self, mine: Option<&Buffer<'_>>, all: &Buffer<'_>) -> Result<()> {
        self.allgather_blocks(mine, &Blocks::split(all, self.partners())).await
    }

    /// [`Self::allgather`] within this rank's own group.
    pub async fn intra_allgather(&mut self, mine: Option<&Buffer<'_>>, all: &Buffer<'_>) -> Result<()> {
        self.share(mine, &Blocks::split(all, self.team.size())).await
    }

    /// Sends each rank one of the equal parts of `send`, and fills those of `receive`. Without `send`, in place.
    pub async fn alltoall(&mut self, send: Option<&Buffer<'_>>, receive: &Buffer<'_>) -> Result<()> {
        let split = |all| Blocks::split(all, self.partners());
        let (send, receive) = (send.map(split), split(receive));
        self.alltoall_blocks(send.as_ref(), &receive).await
    }

    /// Sends each rank a block, and fills a block from each. Without `send`, in place. The blocks are
    /// even on all ranks or on none.
    #[inline(always)]
    pub async fn alltoall_blocks(&mut self, send: Option<&Blocks<'_>>, receive: &Blocks<'_>) -> Result<()> {
        let (Blocks::Even { all, each }, false) = (receive, self.inter()) else {
            return Box::pin(self.alltoall_by_messages(send, receive)).await;
        };
        let (send, sent) = match send {
            Some(Blocks::Even { all, each }) => (Some(all), *each),
            _ => (None, *each),
        };
        if let Err(error) = SizeCheck::Exact.check(None, sent, *each) {
            return Box::pin(self.fail_pulled(Work::moving(Collective::Alltoall, *each), error)).await;
        }
        self.local_alltoall(send, all, *each).await
    }

    async fn alltoall_by_messages(&mut self, send: Option<&Blocks<'_>>, receive: &Blocks<'_>) -> Result<()> {
        let partners = self.partners();
        if let Some(send) = send.filter(|_| self.inter()) {
            let (sends, receives) =
                (Vec::from_iter(ranked(send, partners)), Vec::from_iter(ranked(receive, partners)));
            return self.across().exchange(sends, receives, receive.fit()).await;
        }
        let empty = self.empty_blocks(send.unwrap_or(receive), receive).await?;
        pairwise(self.across(), send, receive, empty).await
    }
}
