//! The receiving end of a channel.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::channel::{ChannelControl, Pair, RingSegment, RingSize};
use super::credit::Refunds;
use super::pool::{Chunk, Chunks};
use super::token::{Token, TokenTables};
use super::tx::Moved;
use crate::base::copy::prefetch;
use crate::base::{Peer, Result};
use crate::job::ControlBlock;
use crate::p2p::receive::Sink;
use crate::runtime::engine;
use crate::runtime::peers::{LocalPeer, ProcessName};
use crate::shm::{Consumer, DoorbellEntry, Incoming, PairSide};
use crate::transport::packet::{Arrival, PacketHeader};

/// How far ahead the slots of a burst are fetched.
const BURST_AHEAD: u32 = 6;

/// A packet that has arrived, until it is released.
pub type Packet<'a> = Incoming<'a, 'static, PacketHeader>;

/// Starts to fetch the packets that follow one, while that is dealt with. After `taken` in a row there are likely more,
/// and their transfers overlap.
#[inline(always)]
pub fn look_ahead(packet: &Packet<'_>, taken: usize) {
    match taken {
        0 => prefetch(packet.upcoming(1)),
        1 => (1..=BURST_AHEAD).for_each(|ahead| prefetch(packet.upcoming(ahead))),
        _ => [1, BURST_AHEAD].into_iter().for_each(|ahead| prefetch(packet.upcoming(ahead))),
    }
}

pub struct ShmRx {
    ring: Consumer<'static, PacketHeader>,
    pub pair: Pair,
    control: &'static ChannelControl,
    refunds: Refunds,
    home: &'static ControlBlock,
    from: LocalPeer,
    pub peer: Peer,
    /// Where the data goes that follows the last offer unasked.
    pub sink: Sink,
    /// Holds the ring, unless that is in the first segment.
    segment: Option<RingSegment>,
    pool: Option<Chunks>,
    tokens: TokenTables,
    first: Box<RingSegment>,
}

// SAFETY: the ring lies in a mapping that moves with it, and the pair stays in the same lane.
unsafe impl Send for ShmRx {}

impl ShmRx {
    /// Maps a channel that has rung for the first time.
    pub fn open(name: u64, hand: impl FnOnce(Peer) -> Pair) -> Result<Self> {
        let engine = engine();
        let first = RingSegment::open(&engine.job().memory, name, RingSize::FIRST)?;
        // SAFETY: the inlet keeps the segment, and the hand is freed when that closes.
        let (ring, control) = unsafe { (first.ring(), first.control()) };
        let label = &control.sender;
        let peer =
            engine.peers.find(ProcessName { job: label.job.load(Relaxed), rank: label.rank.load(Relaxed) });
        let (from, hand) = (engine.peers.get(peer), hand(peer));
        hand.adopt_reply_slot(control, from.name, engine.peers.get(engine.me()).name, PairSide::Second);
        Ok(Self {
            // SAFETY: the lane opens each channel once.
            ring: unsafe { Consumer::new(ring, hand.reply_slot()) },
            pair: hand,
            control,
            refunds: Refunds::default(),
            home: engine.control,
            from,
            peer,
            sink: Sink::Nowhere,
            segment: None,
            pool: None,
            tokens: TokenTables::default(),
            first: Box::new(first),
        })
    }

    /// Frees the channel of a sender that has ended, and what that had borrowed.
    pub fn close(self) {
        self.refunds.write_off(self.control, &self.home.lent);
        let memory = &engine().job().memory;
        let tables: Vec<_> = self.first.tokens().tables().collect();
        for extent in self.segment.iter().chain([&*self.first]).map(RingSegment::extent).chain(tables) {
            // SAFETY: the sender is gone, and so is this end.
            unsafe { memory.free(extent) };
        }
    }

    /// The word of a token of this channel.
    #[inline]
    pub fn word(&mut self, token: Token) -> &AtomicU32 {
        engine().or_abort(self.tokens.word(self.first.tokens(), &engine().job().memory, token))
    }

    pub fn tag(&self) -> &'static DoorbellEntry {
        &self.control.sender.link
    }

    #[inline(always)]
    pub fn has_packet(&self) -> bool {
        self.ring.has_packet()
    }

    /// The next packet.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<Packet<'_>> {
        self.ring.peek()
    }

    /// The next packet without its borrow, for a handler that needs the whole lane.
    #[inline(always)]
    pub fn arrival(&mut self) -> Option<Arrival> {
        let packet = self.peek()?;
        let (PacketHeader { kind, envelope }, payload) = (packet.header(), packet.payload());
        Some(Arrival { kind, envelope, payload: payload.as_ptr(), len: payload.len() })
    }

    /// Gives the next packet's place back to the sender.
    #[inline(always)]
    pub fn advance(&mut self) {
        self.peek().expect("a packet stays until it is released").release();
    }

    /// Wakes the sender, which may be waiting for room.
    #[inline(always)]
    pub fn wake_sender(&self) {
        self.from.control.wakeup.wake();
    }

    /// Goes on in the ring that the last packet of this one names.
    #[cold]
    pub fn follow(&mut self, moved: Moved) -> Result<()> {
        let memory = &engine().job().memory;
        let next = RingSegment::open(memory, moved.offset, RingSize(moved.size as u32))?;
        // SAFETY: the ring is unread, and its segment stays in `conduit` for as long as it is used.
        unsafe { self.ring.move_to(next.ring()) };
        match self.segment.replace(next) {
            // SAFETY: the sender has left that ring, and its last packet has been read.
            Some(old) => unsafe { memory.free(old.extent()) },
            None => self.first.release_space(memory),
        }
        Ok(())
    }

    /// Where a chunk of the sender's pool lies. It stays there until [`Self::return_chunk`].
    #[inline]
    pub fn chunk(&mut self, chunk: Chunk) -> Result<*const u8> {
        let pool = match &mut self.pool {
            Some(pool) => pool,
            none => none.insert(Chunks::open(self.from.memory, chunk.pool)?),
        };
        Ok(pool.data(chunk))
    }

    /// Gives the oldest chunk back to the sender.
    #[inline]
    pub fn return_chunk(&self) {
        let chunks = &self.control.returns.chunks;
        chunks.store(chunks.load(Relaxed) + 1, Release);
    }

    /// Lends the sender credit from the reserve.
    pub fn lend(&mut self) {
        self.refunds.lend(self.control);
    }

    /// Frees the credit of a matched message of which `bytes` came ahead.
    #[inline(always)]
    pub fn refund(&mut self, bytes: usize) {
        self.refunds.free(self.control, &self.home.lent, bytes);
    }
}
