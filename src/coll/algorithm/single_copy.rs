//! Bcast, allgather and alltoall straight between the users' buffers, with the kernel copy.
//!
//! Each rank posts where its data lies, the others read it, and all post whether that worked. If it did not for any,
//! because the kernel refuses or a buffer is not contiguous, all run the usual algorithm instead. A rank that leaves
//! early, after an error, drops its permit first. Readers check that before and after they copy.
//!
//! - **Source:** Linux's cross memory attach, `process_vm_readv(2)`.
//! - **Chosen** by the tuning `"single-copy"`. That is built in where ranks share CPUs, for an alltoall of 2 MiB from
//!   each rank.
//! - **Restrictions:** a team of one subgroup, and contiguous buffers. An alltoall is not in place.
//! - **Cost:** two rounds whatever the size, and three system calls for each block that a rank reads.

use bytemuck::{Pod, Zeroable};

use super::prelude::*;
use crate::base::Error;
use crate::runtime::engine;
use crate::shm::kernel_copy::{CopyDirection, Permit, ProcessKey};

/// For another rank, the offset in its source and the buffer to fill from there, if this rank reads any.
type Wanted<'a, 'b> = &'a (dyn Fn(Rank) -> Option<(usize, Buffer<'b>)> + Sync);

/// Contiguous data in another process.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RemoteSource {
    /// Zeroes if it has none.
    key: ProcessKey,
    address: usize,
    len: usize,
}

impl RemoteSource {
    /// Fills a buffer from byte `at` on, and says whether it could.
    fn read(self, at: usize, into: &Buffer<'_>) -> bool {
        let Some(to) = into.as_contiguous().filter(|_| at + into.len() <= self.len) else { return false };
        engine().job().kernel_copy().and_then(|copy| copy.open(self.key)).is_some_and(|memory| {
            // SAFETY: this process's memory is written only within the buffer.
            let is_read = unsafe { memory.copy(CopyDirection::Read, to, self.address + at, into.len()) };
            is_read && memory.is_permitted()
        })
    }
}

/// Runs an operation by single copies if tuning asks for that, and says whether it is done. The others read `source`.
#[inline(always)]
pub async fn attempt(
    guard: &mut TeamGuard<'_>,
    params: CallParams,
    source: Option<&Buffer<'_>>,
    wanted: Wanted<'_, '_>,
) -> Result<bool> {
    if guard.choice(params).algorithm != Algorithm::SingleCopy || guard.team().size() == 1 {
        return Ok(false);
    }
    Box::pin(copy_all(guard.traverse(params), source, wanted)).await
}

/// [`TeamGuard::fail_step`] for a step that starts with [`attempt`].
#[cold]
pub async fn fail_step(guard: &mut TeamGuard<'_>, params: CallParams, error: Error) -> Result<()> {
    match attempt(guard, params, None, &|_| None).await {
        Ok(false) => guard.fail_step(params, error).await,
        _ => Err(error),
    }
}

async fn copy_all(mut op: Traversal<'_>, data: Option<&Buffer<'_>>, wanted: Wanted<'_, '_>) -> Result<bool> {
    op.start().await?;
    let Some(level) = op.path.flat() else { return op.end().await.map(|()| false) };
    let exchange = &mut op.exchanges[level.exchange];
    let source = data.and_then(|data| Some((data.as_contiguous()?.expose_provenance(), data.len())));
    let permit = source.and(engine().job().kernel_copy()).map(|copy| copy.permit());
    let (key, (address, len)) =
        (permit.as_ref().map_or(Zeroable::zeroed(), Permit::key), source.unwrap_or_default());
    let sources = allgather(exchange, RemoteSource { key, address, len }).await?;
    let has_read = exchange.others().zip(sources).all(|(member, source)| {
        wanted(level.subgroup.members[member]).is_none_or(|(at, into)| source.read(at, &into))
    });
    // This round also keeps each source, and each permit, in place until all have read it.
    let is_done = !allgather(exchange, u8::from(has_read)).await?.contains(&0) && has_read;
    if is_done {
        count(Counter::SingleCopies);
    }
    op.end().await.map(|()| is_done)
}

/// One round in which each member posts a value. Gives those of [`Exchange::others`].
async fn allgather<T: Pod + Send>(exchange: &mut Exchange, mine: T) -> Result<Vec<T>> {
    exchange.post_buffer(Readers::All, &Buffer::of_mut(&mut [mine])).await?;
    let mut values = vec![mine; exchange.members().len() - 1];
    for (index, member) in exchange.others().enumerate() {
        transfer(&Buffer::of_mut(&mut values[index..=index]), &exchange.read(member, size_of::<T>()).await?);
    }
    exchange.next_round();
    Ok(values)
}
