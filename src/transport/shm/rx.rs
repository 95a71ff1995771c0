//! The receiving end of a channel.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::channel::{ChannelControl, Moved, Pair, RingSegment, RingSize};
use super::credit::Refunds;
use super::pool::{Chunk, Chunks};
use super::token::{Token, TokenTables};
use crate::base::copy::prefetch;
use crate::base::{Peer, Result};
use crate::job::ControlBlock;
use crate::runtime::{Engine, LocalPeer, ProcessName};
use crate::shm::{Consumer, DoorbellEntry, Incoming, PairSide};
use crate::transport::reserve::Reserve;
use crate::transport::{HeaderWords, Kind, PacketHeader};

/// How many slots ahead are prefetched when packets come in a row.
const PREFETCHED: u32 = 6;

/// A packet that has arrived, until it is released.
pub type Packet<'a> = Incoming<'a, 'static, PacketHeader>;

/// Prefetches the packets that follow one, while that is dealt with. After `taken` in a row there are likely more,
/// and their transfers overlap.
#[inline(always)]
pub fn look_ahead(packet: &Packet<'_>, taken: usize) {
    match taken {
        0 => prefetch(packet.upcoming(1)),
        1 => (1..=PREFETCHED).for_each(|ahead| prefetch(packet.upcoming(ahead))),
        _ => [1, PREFETCHED].into_iter().for_each(|ahead| prefetch(packet.upcoming(ahead))),
    }
}

pub struct ShmRx {
    ring: Consumer<'static, PacketHeader>,
    pair: Pair,
    control: &'static ChannelControl,
    refunds: Refunds,
    /// This rank's.
    own: &'static ControlBlock,
    engine: &'static Engine,
    from: LocalPeer,
    pub peer: Peer,
    /// Holds the ring, unless that is in the first segment.
    segment: Option<RingSegment>,
    pool: Option<Chunks>,
    tokens: TokenTables,
    first: Box<RingSegment>,
}

// SAFETY: the ring lies in a mapping that moves with it, and the pair stays in the same lane.
unsafe impl Send for ShmRx {}

impl ShmRx {
    /// Maps a channel that has rung the doorbell for the first time.
    ///
    /// # Safety
    /// The name is that of a channel to this rank, and it is opened once.
    pub(super) unsafe fn open(
        engine: &'static Engine,
        reserve: &'static Reserve,
        name: u64,
        pair: impl FnOnce(Peer) -> Pair,
    ) -> Result<Self> {
        let first = RingSegment::open(&engine.job().memory, name, RingSize::FIRST)?;
        // SAFETY: this end keeps the segment.
        let (ring, control) = unsafe { (first.ring(), first.control()) };
        let sender =
            ProcessName { job: control.sender.job.load(Relaxed), rank: control.sender.rank.load(Relaxed) };
        let peer = engine.peer_named(sender);
        let pair = pair(peer);
        let ends = [sender, engine.name_of(engine.me())];
        // SAFETY: this is the channel's only receiving end. It keeps the pair, whose channels are closed together.
        let ring = unsafe { Consumer::new(ring, pair.reply_slot(control, ends, PairSide::Second)) };
        Ok(Self {
            ring,
            pair,
            control,
            refunds: Refunds::new(reserve),
            own: engine.control,
            engine,
            from: engine.peers.get(peer),
            peer,
            segment: None,
            pool: None,
            tokens: TokenTables::default(),
            first: Box::new(first),
        })
    }

    /// Frees the channel, and what its sender had borrowed.
    ///
    /// # Safety
    /// The sender has ended, and this lane's sending end to it is gone.
    pub(super) unsafe fn close(self) {
        self.refunds.write_off(self.control, &self.own.lent);
        let tables: Vec<_> = self.first.tokens().tables().collect();
        for extent in self.segment.iter().chain([&*self.first]).map(RingSegment::extent).chain(tables) {
            // SAFETY: the sender is gone, and so is this end.
            unsafe { self.engine.job().memory.free(extent) };
        }
    }

    /// The word of a token of this channel.
    #[inline]
    pub fn word(&mut self, token: Token) -> &AtomicU32 {
        self.engine.or_abort(self.tokens.word(self.first.tokens(), &self.engine.job().memory, token.word))
    }

    /// Where the sender's descriptors lie in its job's memory, once an RTS has named one.
    pub fn descriptors(&self) -> u64 {
        self.control.sender.descriptors.load(Relaxed)
    }

    pub(super) fn doorbell_entry(&self) -> &'static DoorbellEntry {
        &self.control.sender.link
    }

    #[inline(always)]
    pub fn has_packet(&self) -> bool {
        self.ring.has_packet()
    }

    /// The next packet. Only one of `Kind::EAGER` may be released directly.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<Packet<'_>> {
        self.ring.peek()
    }

    /// The next packet, of any kind, with its payload wherever that lies. That stays until [`Self::release`].
    #[inline(always)]
    pub fn resolve(&mut self) -> (Kind, HeaderWords, *const [u8]) {
        let packet = self.peek().expect("a packet has come");
        let ((kind, flag), words) = (packet.header().kind.split(), packet.header().words);
        if flag == 0 {
            return (kind, words, std::ptr::from_ref(packet.payload()));
        }
        let chunk: Chunk = bytemuck::pod_read_unaligned(packet.payload());
        let data = self.engine.or_abort(self.chunk_data(chunk, flag == Kind::TRADED));
        (kind, words, std::ptr::slice_from_raw_parts(data, chunk.len as usize))
    }

    /// Releases the next packet, of any kind. Says whether it had a chunk.
    #[inline(always)]
    pub fn release(&mut self) -> bool {
        let packet = self.ring.peek().expect("a packet has come");
        let (kind, flag) = packet.header().kind.split();
        if flag == Kind::TRADED {
            self.pair.traded().gain(bytemuck::pod_read_unaligned(packet.payload()));
        } else if flag == Kind::POOLED {
            let chunks = &self.control.returns.chunks;
            chunks.store(chunks.load(Relaxed) + 1, Release);
        }
        let moved = (kind == Kind::MOVED).then(|| bytemuck::pod_read_unaligned(packet.payload()));
        packet.release();
        if let Some(moved) = moved {
            self.engine.or_abort(self.follow(moved));
        }
        flag != 0
    }

    /// Wakes the sender, which may be waiting for room.
    #[inline(always)]
    pub fn wake_sender(&self) {
        self.from.control.wakeup.wake();
    }

    /// Goes on in the ring that the last packet of this one names.
    #[cold]
    fn follow(&mut self, moved: Moved) -> Result<()> {
        let memory = &self.engine.job().memory;
        let next = RingSegment::open(memory, moved.offset, RingSize(moved.size as u32))?;
        // SAFETY: the ring is unread, and its segment stays in `segment` for as long as it is used.
        unsafe { self.ring.move_to(next.ring()) };
        match self.segment.replace(next) {
            // SAFETY: the sender has left that ring, and its last packet has been read.
            Some(old) => unsafe { memory.free(old.extent()) },
            None => self.first.release_payload_area(memory),
        }
        Ok(())
    }

    /// Where the data of a chunk lies.
    #[inline]
    fn chunk_data(&mut self, chunk: Chunk, is_traded: bool) -> Result<*const u8> {
        match &mut self.pool {
            _ if is_traded => self.pair.traded().data(&self.engine.job().memory, chunk),
            Some(pool) => Ok(pool.data(chunk)),
            none => Ok(none.insert(Chunks::open(self.from.memory, chunk.pool)?).data(chunk)),
        }
    }

    pub fn lend(&mut self) {
        self.refunds.lend(self.control);
    }

    #[inline(always)]
    pub fn refund(&mut self, bytes: usize) {
        self.refunds.free(self.control, &self.own.lent, bytes);
    }
}
