//! Barrier and broadcast within a group.

use std::ops::Range;

use crate::base::{Rank, Result};
use crate::coll::TeamGuard;
use crate::coll::blocks::Store;
use crate::coll::bytes::{piece, pieces};
use crate::coll::crew::Readers;
use crate::coll::team::traversal::{Climb, Level, Work};
use crate::datatype::Buffer;
use crate::job::tuning::Collective;

impl TeamGuard<'_> {
    /// Waits until all of this rank's own group have come. Leaders wait for their crews, meet, and tell them.
    #[inline(always)]
    pub async fn local_barrier(&mut self) -> Result<()> {
        if self.team.size() == 1 {
            return Ok(());
        }
        let mut climb = self.climb(Work::moving(Collective::Barrier, 0));
        climb.start().await?;
        let ladder = climb.ladder;
        for (index, level) in ladder.levels().iter().enumerate() {
            let readers = if index < ladder.lower().len() { Readers::One(0) } else { Readers::All };
            let crew = &mut climb.crews[level.crew];
            crew.report_to(readers).await?;
            crew.next_round();
        }
        if let Some(network) = climb.network() {
            Box::pin(network.barrier()).await?;
        }
        if !ladder.lower().is_empty() {
            climb.descend(&Buffer::empty(), 0..0).await?;
        }
        climb.end().await
    }

    /// Copies the root's `data` to all of this rank's own group.
    #[inline(always)]
    pub async fn intra_bcast(&mut self, data: &Buffer<'_>, root: Rank) -> Result<()> {
        let work = Work::moving(Collective::Bcast, data.len()).rooted(root);
        if self.pulled(work, Some(data), |rank| (rank == root).then(|| (0, data.clone()))).await? {
            return Ok(());
        }
        self.spread(data, work).await
    }

    /// Copies the first bytes of the root's store, fragment by fragment.
    #[inline(always)]
    pub async fn spread(&mut self, store: &impl Store, work: Work) -> Result<()> {
        if self.team.size() == 1 {
            return Ok(());
        }
        let Work { bytes: len, root, .. } = work;
        let mut climb = self.climb(work);
        climb.start().await?;
        let (levels, fragment) = (climb.ladder.levels(), climb.choice.fragment);
        let origin = climb.tree.hierarchy.position(root);
        // A leader first gets the data, from the other nodes or from within its own, and then passes it on.
        let mut network = climb.network();
        if let Some(network) = network.take_if(|network| {
            network.rung.toward(origin) != network.me || network.rung.members[network.me] == root
        }) {
            Box::pin(network.broadcast(store, len, origin)).await?;
        }
        for index in 0..pieces(len, fragment) {
            climb.relay(levels, origin, store, piece(len, fragment, index)).await?;
        }
        if let Some(network) = network {
            Box::pin(network.broadcast(store, len, origin)).await?;
        }
        climb.end().await
    }
}

impl Climb<'_> {
    /// Passes one fragment from the members of the top rung to all below them.
    #[inline(always)]
    pub async fn descend(&mut self, store: &impl Store, range: Range<usize>) -> Result<()> {
        // Leaders stand for the first leaf wherever anybody does.
        self.relay(self.ladder.lower(), 0, store, range).await
    }

    /// [`Self::descend`] for each fragment of the first `len` bytes.
    #[inline(always)]
    pub async fn descend_all(&mut self, store: &impl Store, len: usize) -> Result<()> {
        if !self.ladder.lower().is_empty() {
            for index in 0..pieces(len, self.choice.fragment) {
                self.descend(store, piece(len, self.choice.fragment, index)).await?;
            }
        }
        Ok(())
    }

    /// Takes one fragment on the level that leads toward the leaf at `origin`, and posts it on the others.
    #[inline(always)]
    async fn relay(
        &mut self,
        levels: &[Level],
        origin: usize,
        store: &impl Store,
        range: Range<usize>,
    ) -> Result<()> {
        for level in levels {
            let (crew, source) = (&mut self.crews[level.crew], level.rung.toward(origin));
            if source != crew.me() {
                store.fill(range.clone(), &crew.take(source, range.len()).await?);
                crew.next_round();
            }
        }
        // The highest first, since it has the longest way to go.
        for level in levels.iter().rev() {
            let crew = &mut self.crews[level.crew];
            if level.rung.toward(origin) == crew.me() {
                crew.post(Readers::All, range.len(), |sheet| store.write(range.clone(), sheet)).await?;
                crew.next_round();
            }
        }
        Ok(())
    }
}
