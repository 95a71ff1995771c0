//! The sending end of a channel: writes packets, with their data in the ring's payload area or in chunks.

mod sizing;

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::budget::{Budget, ChannelLoad, Charge, MemoryUse};
use super::channel::{ChannelControl, Pair, RingSegment, RingSize};
use super::credit::Credit;
use super::pool::{Borrower, CHUNK, Chunk, Pool, PoolPolicy};
use super::token::{Token, TokenTables};
use crate::base::copy::{LINE, StoreTuner, Stores, copy, prefetch_for_write};
use crate::base::counters::{Counter, count};
use crate::base::slab::NONE;
use crate::base::{Error, Peer, Result};
use crate::datatype::Buffer;
use crate::runtime::{Engine, LocalPeer};
use crate::shm::{Doorbell, INLINE, PairSide, Producer};
use crate::transport::direct::Pusher;
use crate::transport::packet::{HeaderWords, Kind, MAX_PAYLOAD, PacketHeader};

/// After a payload of up to this length, the lines for another like it are fetched while there is time. A longer message
/// does better in a traded chunk.
const MOST_PREPARED: usize = 2048;

/// A message of this length evicts all else from the reader's cache, and gains nothing by a large pool.
const CACHE_FILLING_LEN: usize = 512 << 10;

/// From this length on, most of a message's chunks are full.
const FILLING: usize = 4 * CHUNK;

const FIRST_PART: usize = 8 << 10;
/// Packing and unpacking are slow, so scattered data goes in short parts, which lets them overlap.
const PACKED_PART: usize = 4096;

pub struct ShmTx {
    ring: Producer<'static, PacketHeader>,
    /// The longest payload it may write: [`INLINE`] until the budget pays for the payload area, then [`MAX_PAYLOAD`].
    longest: usize,
    pair: Pair,
    control: &'static ChannelControl,
    doorbell: &'static Doorbell,
    /// The channel's name on the doorbell: the offset of its first segment.
    name: u64,
    to: LocalPeer,
    credit: Credit,
    tuner: StoreTuner,
    borrower: Option<Borrower>,
    /// Holds the ring, unless that is in the first segment.
    segment: Option<RingSegment>,
    load: ChannelLoad,
    sizing: Sizing,
    tokens: TokenTables,
    first: Box<RingSegment>,
    engine: &'static Engine,
    /// Why it has refused a packet that will never go: there is no memory for a pool, or for a token.
    pub failure: Option<Error>,
    pub pusher: Pusher,
}

/// What a sending end remembers to choose its ring.
struct Sizing {
    /// The size to come back to after the receiver was outside MPI.
    usual: RingSize,
    /// For a ring of that size.
    charge: Charge,
    looks: u32,
    /// Since when packets have waited with nothing moving, and [`Pool::lent`] then if they wait for a chunk.
    stalled: Option<(Instant, Option<usize>)>,
    /// The packets that had been sent at the last [`ShmTx::age`].
    sent: u32,
    is_idle: bool,
}

// SAFETY: the ring lies in a mapping that moves with it, and the pair stays in the same lane.
unsafe impl Send for ShmTx {}

impl ShmTx {
    pub fn open(
        engine: &'static Engine,
        budget: &'static Budget,
        to: Peer,
        lane: usize,
        pair: Pair,
    ) -> Result<Self> {
        let (job, me, to) = (engine.job(), engine.name_of(engine.me()), engine.peers.get(to));
        let first = RingSegment::create(to.memory, RingSize::FIRST)?;
        let name = first.extent().offset;
        // SAFETY: this end keeps the segment, and the pool lets go of it when that closes.
        let (ring, control) = unsafe { (first.ring(), first.control()) };
        control.sender.job.store(me.job, Relaxed);
        control.sender.rank.store(me.rank, Relaxed);
        let (charge, (looks, stalled, sent, is_idle)) = (Charge::new(budget), Default::default());
        to.control.rx.open(lane);
        Ok(Self {
            // SAFETY: the ring is new, and only this end writes it. It keeps the pair, whose channels are closed together.
            ring: unsafe { Producer::new(ring, pair.reply_slot(control, [me, to.name], PairSide::First)) },
            longest: INLINE,
            pair,
            control,
            doorbell: &to.control.rx.doorbells[lane],
            name,
            to,
            credit: Credit::new(job.settings.current().buffer_budget.bytes, job.size, &to.control.lent),
            tuner: StoreTuner::default(),
            borrower: None,
            segment: None,
            load: ChannelLoad::new(budget, lane),
            sizing: Sizing { usual: RingSize::FIRST, charge, looks, stalled, sent, is_idle },
            tokens: TokenTables::default(),
            first: Box::new(first),
            engine,
            failure: None,
            pusher: Pusher::default(),
        })
    }

    /// Takes back what a receiver that has ended still had of this rank.
    pub fn close(self, pool: &mut Pool) {
        self.borrower.into_iter().for_each(|borrower| pool.remove(borrower));
    }

    /// Tells the receiver where the lane's descriptors lie.
    pub fn announce_descriptors(&self, offset: u64) {
        if self.control.sender.descriptors.load(Relaxed) != offset {
            self.control.sender.descriptors.store(offset, Relaxed);
        }
    }

    /// What writing chunks has cost lately, in picoseconds a byte. Zero if that is not known.
    pub fn packet_cost(&self) -> u32 {
        self.tuner.cost()
    }

    #[inline(always)]
    pub fn spend(&mut self, bytes: usize) -> bool {
        self.credit.spend(self.control, bytes)
    }

    /// Whether the ring has room for a packet with a payload of `len` bytes, or can be given some.
    #[inline(always)]
    pub fn finds_room(&mut self, len: usize) -> bool {
        len <= self.longest && self.ring.fits(len) || self.make_room(len)
    }

    /// Whether there is room for a packet whose payload cannot go in a chunk instead.
    #[inline]
    pub fn has_room(&mut self, len: usize) -> bool {
        if len > self.longest {
            self.take_payload_area(MemoryUse::Progress);
        }
        self.finds_room(len)
    }

    /// The word of a token of this channel, unless there is no memory for it.
    #[inline]
    pub fn word(&mut self, token: Token) -> Option<&AtomicU32> {
        let word = self.tokens.word(self.first.tokens(), self.to.memory, token.word);
        word.map_err(|error| self.failure = Some(error)).ok()
    }

    /// Sends a message of up to [`MAX_PAYLOAD`] bytes as one packet, if there is room in the ring, and credit.
    #[inline(always)]
    pub fn try_send(&mut self, words: HeaderWords, data: &Buffer<'_>) -> bool {
        self.send_contiguous(words, data, INLINE).unwrap_or_else(|| self.try_send_any(words, data))
    }

    /// Sends contiguous data of at most `longest` bytes, and says whether there was credit. `None` if the ring has no
    /// room at once, or the data is not such.
    #[inline(always)]
    fn send_contiguous(&mut self, words: HeaderWords, data: &Buffer<'_>, longest: usize) -> Option<bool> {
        let (len, header) = (data.len(), PacketHeader { kind: Kind::EAGER, words });
        let from = data.as_contiguous().filter(|_| len <= longest)?;
        let slot = self.ring.reserve(len)?;
        if !self.credit.spend(self.control, len) {
            return Some(false);
        }
        // SAFETY: the buffer's maker vouched for it, and the place is as long.
        slot.publish(
            header,
            #[inline(always)]
            |to| unsafe { copy(to.as_mut_ptr(), from, len) },
        );
        self.notify();
        self.prepare_next(len);
        Some(true)
    }

    /// Fetches the lines for another payload like the last, while there is time.
    #[inline(always)]
    fn prepare_next(&self, len: usize) {
        if INLINE < len && len <= MOST_PREPARED {
            let next = self.ring.upcoming_payload(len);
            (0..len).step_by(LINE).for_each(|at| prefetch_for_write(next.wrapping_add(at)));
        }
    }

    #[inline(never)]
    fn try_send_any(&mut self, words: HeaderWords, data: &Buffer<'_>) -> bool {
        if let Some(is_sent) = self.send_contiguous(words, data, MOST_PREPARED.min(self.longest)) {
            return is_sent;
        }
        let is_sent = self.finds_room(data.len()) && self.spend(data.len());
        if is_sent {
            self.write(Kind::EAGER, words, data, 0..data.len());
        }
        is_sent
    }

    pub fn send_eager(&mut self, pool: &mut Pool, words: HeaderWords, data: &Buffer<'_>) -> Option<bool> {
        let len = data.len();
        if !(self.finds_room(len) || self.finds_room(0) && self.waits_for_chunk()) {
            return None;
        }
        if !self.spend(len) {
            return Some(false);
        }
        if len > self.longest {
            let borrower = self.borrow_from(pool)?;
            // At the start of its chunk the data touches the fewest pages.
            if let Some((chunk, to)) = pool.lend(borrower, 0..len, PoolPolicy::OVERSUBSCRIBED) {
                // SAFETY: the chunk is this rank's to write, and holds `len` bytes.
                unsafe { pack(&mut self.tuner, data, 0, to, len) };
                self.send_chunk(Kind::EAGER.with(Kind::POOLED), words, chunk);
                return Some(true);
            }
            self.fall_back_on_payload_area(pool);
        }
        if !self.finds_room(len) {
            self.credit.unspend(len);
            return None;
        }
        self.write(Kind::EAGER, words, data, 0..len);
        Some(true)
    }

    #[inline]
    pub fn send_part(
        &mut self,
        pool: &mut Pool,
        target: u32,
        data: &Buffer<'_>,
        range: Range<usize>,
    ) -> Option<usize> {
        self.finds_room(0).then_some(())?;
        let (at, len, words) =
            (range.start, part_len(data, &range), HeaderWords::of_data(target, range.start));
        // A short synchronous message.
        if data.len() <= MOST_PREPARED && self.finds_room(len) {
            self.write(Kind::DATA, words, data, at..at + len);
            return Some(len);
        }
        if self.trade(Kind::DATA, words, data, at..at + len) {
            return Some(len);
        }
        let (borrower, policy) = (self.borrow_from(pool)?, self.pool_policy(data.len()));
        if let Some((chunk, to)) = pool.lend(borrower, addresses(data, at..at + len), policy) {
            // SAFETY: the chunk is this rank's to write, and holds `len` bytes.
            unsafe { pack(&mut self.tuner, data, at, to, len) };
            self.send_chunk(Kind::DATA.with(Kind::POOLED), words, chunk);
            return Some(len);
        }
        // Data sent before the CTS must not wait for its receiver. Later data waits for a chunk to come back,
        // since more memory in use would only cost cache misses.
        if target != NONE && pool.is_owed_by(borrower) {
            return None;
        }
        self.fall_back_on_payload_area(pool);
        let len = len.min(MAX_PAYLOAD);
        self.finds_room(len).then(|| self.write(Kind::DATA, words, data, at..at + len)).map(|()| len)
    }

    #[inline]
    fn borrow_from(&mut self, pool: &mut Pool) -> Option<Borrower> {
        if self.borrower.is_none() {
            let added = pool.add(&self.engine.job().memory, self.to.control, &self.control.returns.chunks);
            self.borrower = added.map_err(|error| self.failure = Some(error)).ok();
        }
        self.borrower
    }

    /// Sends a chunk that has been filled. A slot is free.
    #[inline(always)]
    fn send_chunk(&mut self, kind: Kind, words: HeaderWords, chunk: Chunk) {
        self.load.add(chunk.len as usize);
        self.put_inline(kind, words, bytemuck::bytes_of(&chunk));
    }

    /// Takes the ring's payload area beyond the budget, if no chunk is about to come back.
    fn fall_back_on_payload_area(&mut self, pool: &Pool) {
        if self.waits_for_chunk() && self.has_waited_enough(Some(pool)) {
            self.take_payload_area(MemoryUse::Progress);
        }
    }

    /// Sends a range of a buffer in a traded chunk, if there is one. The ring has room for a packet.
    #[inline]
    fn trade(&mut self, kind: Kind, words: HeaderWords, data: &Buffer<'_>, range: Range<usize>) -> bool {
        // The memory of another job may go before this one's.
        let memory = Some(self.to.memory).filter(|&memory| std::ptr::eq(memory, &self.engine.job().memory));
        let spent = memory
            .and_then(|memory| self.pair.traded().spend(memory, &self.load, addresses(data, range.clone())));
        let Some((chunk, to)) = spent else { return false };
        count(Counter::TradedChunks);
        assert!(range.end <= data.len());
        // SAFETY: the range is within the buffer. The chunk is this rank's to write, and holds so many bytes.
        unsafe { data.pack(range.start, to, range.len()) };
        self.send_chunk(kind.with(Kind::TRADED), words, chunk);
        true
    }

    /// Sends a packet whose payload is a range of a buffer. [`Self::finds_room`] has said yes.
    #[inline]
    pub fn write(&mut self, kind: Kind, words: HeaderWords, data: &Buffer<'_>, range: Range<usize>) {
        let (at, len) = (range.start, range.len());
        if len <= INLINE {
            // The receiver polls the slot, so that is written in one go.
            let mut payload = [0; INLINE];
            // SAFETY: it has room.
            unsafe { pack(&mut self.tuner, data, at, payload.as_mut_ptr(), len) };
            return self.put_inline(kind, words, &payload[..len]);
        }
        if kind == Kind::EAGER && len > MOST_PREPARED && self.trade(kind, words, data, range) {
            return;
        }
        // SAFETY: the place has `len` bytes.
        self.ring.reserve(len).expect("room was found").publish(
            PacketHeader { kind, words },
            #[inline(always)]
            |to| unsafe { pack(&mut self.tuner, data, at, to.as_mut_ptr(), len) },
        );
        self.notify();
        self.prepare_next(len);
    }

    /// Sends a packet that needs only its slot. One is free.
    #[inline(always)]
    fn put_inline(&mut self, kind: Kind, words: HeaderWords, payload: &[u8]) {
        let slot = self.ring.reserve_last(payload.len()).expect("a slot is free");
        // SAFETY: the place is as long as the payload.
        let fill = |to: &mut [u8]| unsafe { copy(to.as_mut_ptr(), payload.as_ptr(), to.len()) };
        slot.publish(PacketHeader { kind, words }, fill);
        self.notify();
    }

    /// Makes sure that the receiver sees the packet that has just been published.
    #[inline(always)]
    fn notify(&self) {
        self.doorbell.ring(&self.control.sender.link, self.name);
        self.to.control.wakeup.wake();
    }

    #[inline(always)]
    fn pool_policy(&self, message_len: usize) -> PoolPolicy {
        let policy = if self.engine.is_oversubscribed() {
            PoolPolicy::OVERSUBSCRIBED
        } else if message_len >= CACHE_FILLING_LEN || self.tuner.choice() == Stores::String {
            PoolPolicy::SPARING
        } else {
            PoolPolicy::USUAL
        };
        if message_len >= FILLING { policy.with_full_chunks() } else { policy }
    }
}

/// Where a range of a buffer lies. Only its length matters if it is scattered.
#[inline(always)]
fn addresses(data: &Buffer<'_>, range: Range<usize>) -> Range<usize> {
    let start = data.as_contiguous().map_or(0, |start| start.addr() + range.start);
    start..start + range.len()
}

/// How much of a range of a buffer goes next. Parts start short, so that the receiver starts soon, and grow, since
/// each costs it a cache line's crossing. The last two are even, so that none is tiny.
#[inline(always)]
fn part_len(data: &Buffer<'_>, range: &Range<usize>) -> usize {
    let (left, contiguous) = (range.len(), (FIRST_PART + range.start).min(CHUNK));
    let most = if data.as_contiguous().is_some() { contiguous } else { PACKED_PART };
    if left <= most { left } else { (left / 2).next_multiple_of(LINE).min(most) }
}

/// Packs `len` bytes of a buffer, from `at` on.
///
/// # Safety
/// `to` has room for them.
#[inline(always)]
unsafe fn pack(tuner: &mut StoreTuner, data: &Buffer<'_>, at: usize, to: *mut u8, len: usize) {
    assert!(at + len <= data.len());
    // SAFETY: the range is within the buffer, whose maker vouched for it.
    unsafe {
        match data.as_contiguous() {
            Some(from) => tuner.copy(to, from.wrapping_add(at), len),
            None if len > MAX_PAYLOAD || tuner.admits_in_place(len) => data.pack(at, to, len),
            None => {
                let mut stage = MaybeUninit::<[u8; MAX_PAYLOAD]>::uninit();
                data.pack(at, stage.as_mut_ptr().cast(), len);
                tuner.copy(to, stage.as_ptr().cast(), len);
            }
        }
    }
}
