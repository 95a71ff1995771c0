//! The two rounds around a single copy: the exchange of keys, and the meeting after which buffers are their owners' again.
//!
//! No rank gets all keys unless all are in the same call with the same sizes. From then on none may leave before the
//! meeting, so what can still fail, a lack of memory, ends the job.

use bytemuck::{Pod, Zeroable};

use crate::base::ErrorClass;
use crate::coll::algorithm::knomial_bcast::{descend, relay};
use crate::coll::algorithm::knomial_gather::gather_level;
use crate::coll::algorithm::prelude::*;
use crate::datatype::StridedLayout;
use crate::job::Membership;
use crate::runtime::engine;
use crate::shm::kernel_copy::ProcessKey;
use crate::transport::direct::{self, MappedKey, Offer, PeerBuffer};

/// Stand for an offset in the job's memory.
pub const UNMAPPED: u64 = 0;
pub const UNNEEDED: u64 = 1;

/// What a rank tells the others.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Keys {
    /// Where they can read its input, and write its output.
    pub source: u64,
    pub sink: u64,
    /// Nonzero if its output has just been moved.
    pub is_new: u64,
    /// A digest of where its output's blocks lie, if they are listed.
    pub layout: u64,
    /// Its input for the kernel's copy, or zeroes.
    pub address: usize,
    pub process: ProcessKey,
}

impl Keys {
    /// A byte of its input, for [`open`]. Reads map many pages at a time by themselves.
    pub fn source_at(&self, at: usize) -> (u64, u64) {
        (self.source + at as u64, 0)
    }

    pub fn sink_at(&self, at: usize) -> (u64, u64) {
        (self.sink + at as u64, self.is_new)
    }
}

/// Offers a contiguous buffer of this operation.
///
/// # Safety
/// The result does not outlive the operation.
pub unsafe fn offer(op: &Traversal<'_>, data: &Buffer<'_>) -> Option<Offer> {
    data.as_contiguous()?;
    if op.is_persistent {
        direct::expect(engine().job(), data);
    }
    // SAFETY: the caller's promise.
    unsafe { Offer::new(engine().job(), Membership::share, data, true) }
}

pub fn offset(offer: Option<&Offer>) -> u64 {
    offer.map_or(UNMAPPED, |offer| offer.key().offset)
}

/// Maps so many bytes of a rank's, at an offset in its job's memory. `is_new` is as in a [`MappedKey`].
///
/// # Safety
/// They lie in a buffer whose key that rank has given, and are used only as the algorithm says, before the meeting.
pub unsafe fn open(op: &Traversal<'_>, rank: Rank, (offset, is_new): (u64, u64), len: usize) -> PeerBuffer {
    let (memory, layout) =
        (engine().memory_of(op.messenger.group.peer(rank)), StridedLayout::contiguous(len));
    // SAFETY: the caller's promise.
    engine().or_abort(unsafe { PeerBuffer::open(memory, &MappedKey { offset, is_new, layout }) })
}

/// Gives all ranks' keys, in leaf order.
pub async fn exchange(op: &mut Traversal<'_>, mine: Keys) -> Result<Vec<Keys>> {
    match allgather(op, mine).await {
        Err(error) if error.class() == ErrorClass::NoMem => engine().abort(&error),
        outcome => outcome,
    }
}

/// Waits until all ranks have done their shares, and says whether all could.
pub async fn meet(op: &mut Traversal<'_>, could: bool) -> bool {
    let could = !engine().or_abort(allgather(op, u8::from(could)).await).contains(&0);
    if could {
        count(Counter::SingleCopies);
    }
    could
}

/// Gives all ranks the root's `key`. Nobody waits for any other rank.
pub async fn from_root(op: &mut Traversal<'_>, root: Rank, mut key: u64) -> Result<u64> {
    let (word, levels, origin) =
        (Buffer::of_mut(std::slice::from_mut(&mut key)), op.path.levels(), op.tree.hierarchy.position(root));
    relay(op, levels, origin, &ByteString::of(&word), 0..word.len()).await?;
    Ok(key)
}

/// Keeps the root until all ranks have read its buffer, or have failed. In one subgroup nobody else waits.
pub async fn release_root(op: &mut Traversal<'_>, root: Rank) -> Result<()> {
    count(Counter::SingleCopies);
    let Some(level) = op.path.flat() else { return allgather(op, 0_u8).await.map(drop) };
    let (exchange, root) = (&mut op.exchanges[level.exchange], op.tree.hierarchy.position(root));
    let mut outcome = exchange.post(Readers::One(root), 0, |_| {}).await;
    if exchange.me() == root {
        for member in exchange.others() {
            outcome = outcome.and(exchange.read(member, 0).await.map(drop));
        }
    }
    outcome.map(|()| exchange.next_round())
}

async fn allgather<T: Pod + Send>(op: &mut Traversal<'_>, mine: T) -> Result<Vec<T>> {
    let mut all = vec![mine; op.messenger.group.size()];
    let buffer = Buffer::of_mut(&mut all);
    let data = ByteString::InOrder { buffer: &buffer, start: 0, each: size_of::<T>() };
    for level in op.path.levels() {
        gather_level(op, level, &data, level.readers(Readers::All), None).await?;
    }
    descend(op, &data, 0..buffer.len()).await?;
    Ok(all)
}
