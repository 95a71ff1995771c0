//! The chunks through which one lane of a sender pipelines long messages to all its receivers. Short ones take a chunk
//! where their channel has no payload area of its own.
//!
//! A receiver reads its chunks in order and counts them in the channel, which is how they come
//! back. No receiver holds more than a quarter, and data that cannot wait for a chunk goes through the ring.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;

use bytemuck::{Pod, Zeroable};

use super::budget::{Budget, Charge, MemoryUse};
use crate::base::Result;
use crate::base::copy::ALIASING;
use crate::base::slab::{Id, Slab};
use crate::job::{ControlBlock, JobMemory};
use crate::shm::{Bytes, Field, FileExtent, LINE_PAIR, LayoutBuilder, Segment};

/// The most bytes in a chunk.
pub const CHUNK: usize = 32 << 10;
/// The memory that it takes.
pub const CHUNK_STRIDE: usize = CHUNK + ALIASING;
const CHUNKS: usize = 128;
/// A pool may use so many whatever else its rank's budget goes to.
const FEWEST: usize = 16;
/// The first use of a chunk costs page faults, so a lap gains only one for so many that are lent.
const RAMP: usize = 64;

/// How much of a pool a sender uses.
#[derive(Clone, Copy)]
pub struct PoolPolicy {
    /// The chunks that it goes round, unless more are out at once.
    lap: usize,
    /// The most that one receiver holds.
    quota: usize,
}

impl PoolPolicy {
    /// A chunk is cheaper to write once the reader's private caches have let go of it.
    pub const USUAL: Self = Self { lap: CHUNKS, quota: CHUNKS / 4 };
    /// For a message that sweeps those caches by itself, or for stores that do not fetch their lines.
    pub const SPARING: Self = Self { lap: CHUNKS / 2, ..Self::USUAL };
    /// For ranks that take turns on a CPU, and so share its caches.
    pub const OVERSUBSCRIBED: Self = Self { lap: 1, quota: CHUNKS / 8 };

    /// Those are for chunks that are at most half full. This uses as much memory with full ones.
    pub fn with_full_chunks(self) -> Self {
        Self { lap: self.lap.div_ceil(2), quota: self.quota / 2 }
    }
}

/// The payload of a packet whose data lies in a chunk.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Chunk {
    /// The pool's offset in the sender's job's memory.
    pub pool: u64,
    pub index: u16,
    /// Where in its place the data starts, so that it lies within a page as its source does.
    pub page_offset: u16,
    pub len: u32,
}

/// A mapped segment of `COUNT` chunks.
pub struct Chunks<const COUNT: u16 = { CHUNKS as u16 }> {
    segment: Segment,
    bytes: Field<Bytes>,
}

impl<const COUNT: u16> Chunks<COUNT> {
    fn with(map: impl FnOnce(usize) -> Result<Segment>) -> Result<Self> {
        let mut layout = LayoutBuilder::default();
        let bytes = layout.array(COUNT as usize * CHUNK_STRIDE / LINE_PAIR);
        Ok(Self { segment: map(layout.size())?, bytes })
    }

    pub fn create(memory: &JobMemory) -> Result<Self> {
        Self::with(|bytes| memory.allocate(bytes))
    }

    /// Maps those of another rank.
    pub fn open(memory: &JobMemory, offset: u64) -> Result<Self> {
        Self::with(|bytes| memory.memory().map(FileExtent::new(offset, bytes)))
    }

    #[inline]
    pub fn offset(&self) -> u64 {
        self.segment.extent().offset
    }

    /// Gives a chunk's pages back to the system. Nobody else may be using it.
    pub fn release(&self, memory: &JobMemory, index: u16) {
        assert!(index < COUNT);
        let offset = self.offset() + index as u64 * CHUNK_STRIDE as u64;
        memory.memory().punch(FileExtent { offset, len: CHUNK_STRIDE });
    }

    /// A chunk for the bytes at a range of addresses, and where to write them.
    #[inline]
    pub fn place(&self, index: u16, source: Range<usize>) -> (Chunk, *mut u8) {
        let (page_offset, len) = ((source.start % ALIASING) as u16, source.len() as u32);
        let chunk = Chunk { pool: self.offset(), index, page_offset, len };
        (chunk, self.data(chunk))
    }

    /// Where a chunk's data lies.
    #[inline]
    pub fn data(&self, chunk: Chunk) -> *mut u8 {
        assert!(chunk.index < COUNT && chunk.page_offset as usize + chunk.len as usize <= CHUNK_STRIDE);
        let start = Bytes::start(self.segment.get(self.bytes));
        start.wrapping_add(chunk.index as usize * CHUNK_STRIDE + chunk.page_offset as usize)
    }
}

/// The chunks that one receiver holds, oldest first.
struct Loan {
    /// The channel's `Returns::chunks`.
    returns: &'static AtomicU64,
    receiver: &'static ControlBlock,
    held: VecDeque<u16>,
    /// The value of `returns` at the last look.
    returned: u64,
    /// Whether it is among the pool's `debtors`.
    listed: bool,
}

impl Loan {
    fn collect(&mut self, free: &mut VecDeque<u16>) {
        if !self.held.is_empty() {
            // Acquires `ShmRx::release`: the receiver has done with them.
            let returned = self.returns.load(Acquire);
            free.extend(self.held.drain(..(returned - self.returned) as usize));
            self.returned = returned;
        }
    }
}

/// A receiver's number with a [`Pool`].
#[derive(Clone, Copy, PartialEq)]
pub struct Borrower(Id);

/// The owner's side of a pool.
pub struct Pool {
    /// They are made for its first receiver.
    chunks: Option<Chunks>,
    /// Those that have no pages. All others are in `charge`.
    blank: Vec<u16>,
    /// Longest free first.
    free: VecDeque<u16>,
    charge: Charge,
    /// The chunks lent since the pool was last idle, and that count at the last [`Self::trim`].
    lent: usize,
    trimmed: usize,
    loans: Slab<Loan>,
    /// Includes all that hold chunks.
    debtors: Vec<Borrower>,
    /// Whether it has found no chunk since [`Self::look_again`]. Then each of many waiting endpoints is refused at once.
    is_empty: bool,
}

impl Pool {
    pub fn new(budget: &'static Budget) -> Self {
        let (chunks, blank, free, lent, trimmed, loans, debtors, is_empty) = Default::default();
        Self { chunks, blank, free, charge: Charge::new(budget), lent, trimmed, loans, debtors, is_empty }
    }

    /// Adds the receiver of a channel, which counts the chunks that it has read in `returns`.
    pub fn add(
        &mut self,
        memory: &JobMemory,
        to: &'static ControlBlock,
        returns: &'static AtomicU64,
    ) -> Result<Borrower> {
        if self.chunks.is_none() {
            (self.chunks, self.blank) = (Some(Chunks::create(memory)?), (0..CHUNKS as u16).collect());
        }
        let loan = Loan { returns, receiver: to, held: VecDeque::new(), returned: 0, listed: false };
        Ok(Borrower(self.loans.insert(loan)))
    }

    /// Takes back the chunks of a receiver that has ended, and lets go of its channel.
    pub fn remove(&mut self, borrower: Borrower) {
        self.free.extend(self.loans.remove(borrower.0).held);
        self.debtors.retain(|&debtor| debtor != borrower);
    }

    /// Lends a chunk for the bytes at a range of addresses, and says where to write them. It must then be sent.
    #[inline]
    pub fn lend(&mut self, to: Borrower, from: Range<usize>, policy: PoolPolicy) -> Option<(Chunk, *mut u8)> {
        if self.is_empty {
            return None;
        }
        let lap = policy.lap.min(1 + self.lent / RAMP);
        if self.loans[to.0].held.len() >= policy.quota {
            self.loans[to.0].collect(&mut self.free);
        } else if self.out() >= lap || self.free.is_empty() {
            self.collect();
        }
        if self.loans[to.0].held.len() >= policy.quota {
            return None;
        }
        // The one that came back a lap ago, less those that are still out.
        let index = match self.free.len().checked_sub(lap.saturating_sub(self.out()).max(1)) {
            Some(at) => self.free.remove(at),
            None => self.take_blank().or_else(|| self.free.pop_front()),
        };
        self.is_empty = index.is_none();
        let index = index?;
        let loan = &mut self.loans[to.0];
        loan.held.push_back(index);
        if !std::mem::replace(&mut loan.listed, true) {
            self.debtors.push(to);
        }
        self.lent = self.lent.wrapping_add(1);
        self.chunks.as_ref().map(|chunks| chunks.place(index, from))
    }

    /// Makes the next [`Self::lend`] look for chunks that have come back.
    #[inline]
    pub fn look_again(&mut self) {
        self.is_empty = false;
    }

    /// How many receivers hold, as of the last look.
    #[inline]
    fn out(&self) -> usize {
        CHUNKS - self.blank.len() - self.free.len()
    }

    fn collect(&mut self) {
        self.debtors.retain(|debtor| {
            let loan = &mut self.loans[debtor.0];
            loan.collect(&mut self.free);
            loan.listed = !loan.held.is_empty();
            loan.listed
        });
    }

    fn take_blank(&mut self) -> Option<u16> {
        let purpose =
            if CHUNKS - self.blank.len() < FEWEST { MemoryUse::Progress } else { MemoryUse::Chunks };
        self.blank.pop_if(|_| self.charge.add(CHUNK_STRIDE, purpose))
    }

    /// Whether a receiver has chunks to give back.
    pub fn is_owed_by(&self, borrower: Borrower) -> bool {
        !self.loans[borrower.0].held.is_empty()
    }

    /// A number that changes whenever a chunk is lent.
    pub fn lent(&self) -> usize {
        self.lent
    }

    /// Whether only receivers that are outside MPI have chunks to give back.
    pub fn is_held_up(&self) -> bool {
        let mut loans = self.debtors.iter().map(|debtor| &self.loans[debtor.0]);
        loans.all(|loan| loan.held.is_empty() || loan.receiver.is_away())
    }

    /// Gives the free chunks' pages back to the system, if none has been lent since the last call.
    pub fn trim(&mut self, memory: &JobMemory) {
        if std::mem::replace(&mut self.trimmed, self.lent) != self.lent || self.chunks.is_none() {
            return;
        }
        self.collect();
        self.chunks.iter().for_each(|chunks| self.free.iter().for_each(|&it| chunks.release(memory, it)));
        self.blank.extend(self.free.drain(..));
        self.charge.clear();
        self.charge.add(self.out() * CHUNK_STRIDE, MemoryUse::Progress);
        (self.lent, self.trimmed) = (0, 0);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::atomic::Ordering::Release;

    use super::*;
    use crate::transport::shm::budget;
    use crate::transport::shm::channel::{ChannelControl, RingSegment, RingSize};

    type Receiver = (Borrower, &'static ChannelControl);

    /// That of one of `ranks` on a node.
    fn pool<const RECEIVERS: usize>(ranks: usize) -> (Pool, [Receiver; RECEIVERS], &'static JobMemory) {
        let memory = &*Box::leak(Box::new(JobMemory::create(1).unwrap()));
        let mut pool = Pool::new(budget::of_ranks(ranks));
        let receivers = std::array::from_fn(|_| {
            let control = RingSegment::create(memory, RingSize::FIRST).unwrap().into_control();
            (pool.add(memory, &memory.control_blocks()[0], &control.returns.chunks).unwrap(), control)
        });
        (pool, receivers, memory)
    }

    #[test]
    fn a_pool_keeps_within_the_budget_and_an_idle_one_keeps_only_what_is_lent() {
        let (mut pool, receivers, memory) = pool::<6>(256);
        let mut lent = Vec::new();
        for (to, _) in receivers {
            lent.extend(std::iter::from_fn(|| pool.lend(to, 0..1, PoolPolicy::USUAL)).map(|(_, data)| data));
        }
        assert_eq!(lent.len(), (3 << 20) / CHUNK_STRIDE);
        // SAFETY: each chunk holds a byte.
        lent.iter().for_each(|data| unsafe { data.write(1) });
        receivers[0].1.returns.chunks.store(20, Release);
        // SAFETY: as above.
        let written = || lent.iter().filter(|data| unsafe { data.read_volatile() } == 1).count();
        let kept = [(); 2].map(|()| (pool.trim(memory), written(), pool.charge.bytes() / CHUNK_STRIDE));
        assert_eq!(kept, [lent.len(), lent.len() - 20].map(|count| ((), count, count)));
    }

    #[test]
    fn a_lap_grows_with_the_traffic_up_to_that_of_the_policy() {
        let (mut pool, [(to, control)], _) = pool(2);
        let mut distinct = |policy, lends| {
            let lend = |_| {
                let (chunk, _) = pool.lend(to, 0..CHUNK, policy).unwrap();
                control.returns.chunks.fetch_add(1, Release);
                chunk.index
            };
            (0..lends).map(lend).collect::<BTreeSet<_>>().len()
        };
        assert_eq!(distinct(PoolPolicy::USUAL, 4 * RAMP), 4);
        assert_eq!(distinct(PoolPolicy::USUAL, CHUNKS * RAMP), CHUNKS);
        let usual = PoolPolicy::USUAL;
        for policy in [PoolPolicy::SPARING, usual, usual.with_full_chunks(), PoolPolicy::OVERSUBSCRIBED] {
            distinct(policy, CHUNKS);
            assert_eq!(distinct(policy, 4 * CHUNKS), policy.lap);
        }
    }

    #[test]
    fn no_chunk_is_lent_twice_or_beyond_a_quota() {
        let (mut pool, receivers, _) = pool::<6>(2);
        let mut lent = BTreeSet::new();
        let mut exhaust = |receiver: usize, policy| {
            let chunks = std::iter::from_fn(|| pool.lend(receivers[receiver].0, 0..CHUNK, policy));
            chunks.inspect(|(chunk, _)| assert!(lent.insert(chunk.index))).count()
        };
        assert_eq!([0, 1, 1].map(|receiver| exhaust(receiver, PoolPolicy::OVERSUBSCRIBED)), [16, 16, 0]);
        assert_eq!([1, 2, 3, 4, 5].map(|receiver| exhaust(receiver, PoolPolicy::USUAL)), [16, 32, 32, 16, 0]);
        assert_eq!(receivers.map(|(to, _)| pool.is_owed_by(to)), [true, true, true, true, true, false]);
    }
}
