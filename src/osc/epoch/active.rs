//! Epochs in which the target takes part: fences, and post, start, complete and wait.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{FENCED, FREED, OPEN, STARTED, noting};
use crate::base::error::{ensure, error};
use crate::base::lock::lock;
use crate::base::{Rank, Result};
use crate::coll::Group;
use crate::osc::protocol::barrier::{Episode, WIDTH, distances};
use crate::osc::remote::{MessageKind, codes};
use crate::osc::window::{Window, or_abort};
use crate::runtime::{self, engine};
use crate::transport::rma::FlushScope;

impl Window {
    /// Completes all ranks' operations. Opens an epoch towards all, unless `another` is denied.
    #[inline(always)]
    pub fn fence(&self, another: bool) -> Result<()> {
        self.barrier(false)?;
        self.epochs.all.store(if another { FENCED } else { 0 }, Relaxed);
        Ok(())
    }

    /// Returns once no rank uses the window any more, so that it can be dropped. It may be called again.
    /// If any rank has operations that no fence has closed, it fails on all and the window stays.
    pub fn free(&self) -> Result<()> {
        if self.epochs.all.load(Relaxed) != FREED {
            if self.barrier(true)?.refused {
                let who = if self.epochs.all.load(Relaxed) == OPEN { "this" } else { "another" };
                let advice = "call MPI_Win_fence first";
                return Err(error!(
                    RmaSync,
                    "{who} rank has issued operations since the last fence: {advice}"
                ));
            }
            self.epochs.all.store(FREED, Relaxed);
        }
        Ok(())
    }

    #[inline(always)]
    fn barrier(&self, last: bool) -> Result<Episode> {
        self.epochs.require_no_access()?;
        self.epochs.require_unexposed()?;
        self.complete_all(FlushScope::End);
        let refused = last && self.epochs.all.load(Relaxed) == OPEN;
        let mut episode = Episode { number: self.epochs.barriers.load(Relaxed) + 1, last, refused };
        self.epochs.barriers.store(episode.number, Relaxed);
        let (me, ranks) = (self.rank.index(), self.targets.len());
        let wrap = |rank| if rank < ranks { rank } else { rank - ranks };
        let (mut ahead_by, mut behind_by) = (distances(ranks), distances(ranks));
        for (round, mine) in self.me().control().mapping().get(self.layout.flags).chunks(WIDTH).enumerate() {
            for (slot, distance) in (round * WIDTH..).zip(ahead_by.by_ref().take(WIDTH)) {
                let ahead = &self.targets[wrap(me + distance)];
                let Some(control) = ahead.local_control() else {
                    let ahead = self.remote_rank(Rank::at(wrap(me + distance)));
                    ahead.notify(MessageKind::Barrier, slot as u8, episode.stamp());
                    continue;
                };
                control.mapping().get(self.layout.flags)[slot].set(episode);
                ahead.wakeup.wake();
            }
            for (flag, distance) in mine.iter().zip(&mut behind_by) {
                let behind = wrap(me + ranks - distance);
                let (what, whom) = (|| format!("rank {behind} of the window"), self.targets.get(behind));
                let theirs =
                    runtime::wait_for_store(|| noting(flag.poll(episode), whom.map(|it| it.peer), what));
                episode.refused |= theirs.refused;
                if theirs.last != last {
                    // One side would go on to use memory that the other has freed.
                    engine().job().abort(1, "some ranks free a window while others call a fence on it");
                }
            }
        }
        Ok(episode)
    }

    /// Lets the members of a group access this rank, until [`Self::wait`].
    pub fn post(&self, origins: &Group) -> Result<()> {
        ensure!(self.epochs.all.load(Relaxed) != FREED, Win, "the window is being freed");
        self.epochs.require_unexposed()?;
        let origins = self.ranks_of(origins)?;
        self.epochs.exposed.store(true, Relaxed);
        self.epochs.due.fetch_add(origins.len() as u64, Relaxed);
        for (rank, origin) in origins.into_iter().map(|rank| (rank, &self.targets[rank.index()])) {
            let Some(control) = origin.local_control() else {
                self.remote_rank(rank).notify(MessageKind::Post, 0, 0);
                continue;
            };
            let (word, bit) = self.layout.post_flag(control, self.rank);
            word.fetch_or(bit, Release);
            origin.wakeup.wake();
        }
        Ok(())
    }

    /// Opens an epoch towards the members of a group. It does not wait for their posts.
    pub fn start(&self, targets: &Group) -> Result<()> {
        self.epochs.require_no_access()?;
        let targets = self.ranks_of(targets)?;
        targets.iter().for_each(|rank| self.targets[rank.index()].epoch.store(STARTED, Relaxed));
        self.epochs.all.store(STARTED, Relaxed);
        *lock(&self.epochs.started) = targets;
        Ok(())
    }

    /// Closes the epoch of [`Self::start`].
    pub fn complete(&self) -> Result<()> {
        ensure!(self.epochs.all.load(Relaxed) == STARTED, RmaSync, "MPI_Win_start has opened no epoch");
        let mut started = std::mem::take(&mut *lock(&self.epochs.started));
        let mut remote = Vec::new();
        // Those that have posted go first, since the others may be waiting for them.
        while !started.is_empty() {
            let at = runtime::wait_for(|| started.iter().rposition(|&rank| self.has_posted(rank)));
            let rank = started.swap_remove(at);
            let (word, bit) = self.layout.post_flag(self.me().control(), rank);
            let target = &self.targets[rank.index()];
            word.fetch_and(!bit, Relaxed);
            target.epoch.store(0, Relaxed);
            let Some(control) = target.local_control() else {
                // The target waits for this message before it goes on.
                self.remote_queue(rank).with(|batcher| batcher.send_with(codes::COMPLETE));
                remote.push(self.remote_queue(rank));
                continue;
            };
            self.complete_at(target, FlushScope::End);
            control.completed.fetch_add(1, Release);
            target.wakeup.wake();
        }
        remote.into_iter().for_each(|queue| or_abort(queue.with(|batcher| batcher.wait())));
        self.epochs.all.store(0, Relaxed);
        Ok(())
    }

    /// Closes the epoch of [`Self::post`] if all origins have completed, and says whether they have.
    pub fn test(&self) -> Result<bool> {
        self.end_exposure(|is_over| runtime::poll_for(|| is_over().then_some(())).is_some())
    }

    /// Closes the epoch of [`Self::post`].
    pub fn wait(&self) -> Result<()> {
        self.end_exposure(|is_over| runtime::wait_for(|| is_over().then_some(true))).map(drop)
    }

    fn end_exposure(&self, ask: impl FnOnce(&dyn Fn() -> bool) -> bool) -> Result<bool> {
        ensure!(self.epochs.exposed.load(Relaxed), RmaSync, "MPI_Win_post has opened no epoch");
        let (completed, due) = (&self.me().control().completed, self.epochs.due.load(Relaxed));
        let is_over = ask(&|| {
            let missing = due - completed.load(Acquire);
            let what = || format!("MPI_Win_complete by {missing} of its origins");
            noting((missing == 0).then_some(()), None, what).is_some()
        });
        self.epochs.exposed.store(!is_over, Relaxed);
        Ok(is_over)
    }

    fn ranks_of(&self, group: &Group) -> Result<Vec<Rank>> {
        let missing = |at| error!(Group, "rank {at} of the group is not in the window");
        let rank = |(at, &peer)| self.group().rank_of(peer).ok_or_else(|| missing(at));
        group.peers().iter().enumerate().map(rank).collect()
    }

    fn has_posted(&self, rank: Rank) -> bool {
        let (word, bit) = self.layout.post_flag(self.me().control(), rank);
        let (what, whom) = (|| format!("MPI_Win_post by rank {rank}"), self.targets[rank.index()].peer);
        noting((word.load(Acquire) & bit != 0).then_some(()), Some(whom), what).is_some()
    }

    #[cold]
    pub(super) fn await_post(&self, rank: Rank) {
        runtime::wait(|| self.has_posted(rank));
    }
}
