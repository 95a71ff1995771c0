//! Broadcast, allgather and all-to-all straight between the users' buffers, with the kernel's single copy.
//!
//! Each rank says where its data lies, the others read it, and all tell whether that worked. If it did not
//! for any, because the kernel refuses or a buffer is not contiguous, all run the usual schedule instead.
//!
//! A rank that leaves early, after an error, drops its permit first. Readers check that before and after they copy.

use bytemuck::{Pod, Zeroable};

use crate::base::counters::{Counter, count};
use crate::base::{Error, Rank, Result};
use crate::coll::TeamGuard;
use crate::coll::bytes::transfer;
use crate::coll::crew::{Crew, Readers};
use crate::coll::team::traversal::Work;
use crate::datatype::Buffer;
use crate::job::tuning::Algorithm;
use crate::runtime::engine;
use crate::shm::kernel_copy::{CopyDirection, Permit, ProcessKey};

/// Contiguous data in another process.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Exposure {
    /// Zeroes if it offers none.
    key: ProcessKey,
    address: usize,
    len: usize,
}

impl Exposure {
    /// Fills a buffer from byte `at` on, and says whether it could.
    fn read(self, at: usize, into: &Buffer<'_>) -> bool {
        let Some(to) = into.as_contiguous().filter(|_| at + into.len() <= self.len) else { return false };
        engine().job().kernel_copy().and_then(|copy| copy.open(self.key)).is_some_and(|memory| {
            // SAFETY: the buffer's maker vouched for it.
            let is_read = unsafe { memory.copy(CopyDirection::Read, to, self.address + at, into.len()) };
            is_read && memory.is_permitted()
        })
    }
}

/// One round in which each member posts a value. Gives the others' values, each with its member.
async fn swap<T: Pod + Send>(crew: &mut Crew, mut value: T) -> Result<Vec<(usize, T)>> {
    // SAFETY: `value` outlives the buffer, and is only read between its uses.
    let bytes = unsafe { Buffer::bytes((&raw mut value).cast(), size_of::<T>()) };
    crew.post(Readers::All, bytes.len(), |sheet| sheet.put(0, &bytes)).await?;
    let mut values = Vec::new();
    for member in crew.others() {
        transfer(&bytes, &crew.take(member, bytes.len()).await?);
        values.push((member, value));
    }
    crew.next_round();
    Ok(values)
}

impl TeamGuard<'_> {
    /// Runs an operation by single copies if tuning asks for that, and says whether it is done. This rank
    /// offers `source`. For each other rank, `wanted` gives an offset in its source and the buffer to fill.
    #[inline(always)]
    pub async fn pulled<'b>(
        &mut self,
        work: Work,
        source: Option<&Buffer<'_>>,
        wanted: impl Fn(Rank) -> Option<(usize, Buffer<'b>)> + Send + Sync,
    ) -> Result<bool> {
        if self.choice(work).algorithm != Algorithm::SingleCopy || self.team.size() == 1 {
            return Ok(false);
        }
        Box::pin(self.pull(work, source, &wanted)).await
    }

    /// [`Self::fail_step`] for a step that starts with [`Self::pulled`].
    #[cold]
    pub async fn fail_pulled(&mut self, work: Work, error: Error) -> Result<()> {
        match self.pulled(work, None, |_| None).await {
            Ok(false) => self.fail_step(work, error).await,
            _ => Err(error),
        }
    }

    async fn pull<'b>(
        &mut self,
        work: Work,
        source: Option<&Buffer<'_>>,
        wanted: &(dyn Fn(Rank) -> Option<(usize, Buffer<'b>)> + Sync),
    ) -> Result<bool> {
        let mut climb = self.climb(work);
        climb.start().await?;
        let Some(level) = climb.ladder.flat() else { return climb.end().await.map(|()| false) };
        let crew = &mut climb.crews[level.crew];
        let source = source.and_then(|data| Some((data.as_contiguous()?.expose_provenance(), data.len())));
        let permit = source.and(engine().job().kernel_copy()).map(|copy| copy.permit());
        let (key, (address, len)) =
            (permit.as_ref().map_or(Zeroable::zeroed(), Permit::key), source.unwrap_or_default());
        let exposures = swap(crew, Exposure { key, address, len }).await?;
        let mine = exposures.into_iter().all(|(member, exposure)| {
            wanted(level.rung.members[member]).is_none_or(|(at, into)| exposure.read(at, &into))
        });
        // This round also keeps each source, and each permit, in place until all have read it.
        let theirs = swap(crew, u8::from(mine)).await?;
        let done = mine && theirs.iter().all(|&(_, worked)| worked != 0);
        if done {
            count(Counter::SingleCopies);
        }
        climb.end().await.map(|()| done)
    }
}
