//! Chooses a channel's ring: by its traffic and its rank's budget, and larger while its receiver is away, that is, outside MPI.

use std::time::{Duration, Instant};

use super::{ShmTx, Sizing};
use crate::shm::INLINE;
use crate::transport::packet::{HeaderWords, Kind, MAX_PAYLOAD};
use crate::transport::shm::budget::MemoryUse;
use crate::transport::shm::channel::{Moved, RingSegment, RingSize};
use crate::transport::shm::pool::Pool;

/// A channel outgrows its ring when that is full, or has seemed so this often. The page faults of the next take longer
/// than many laps.
const BUSY_LOOKS: u32 = 128;
/// The same for a busy ring. The page faults of a wide one take that many laps to pay back.
const WIDE_LOOKS: u32 = 256;
/// Only payloads longer than this gain by a wide ring.
const LONG_PAYLOAD: usize = 1024;
/// A sender waits so long for a receiver that is outside MPI, and then takes more memory.
const AWAY: Duration = Duration::from_millis(1);
/// A receiver in a call soon reads on, unless it is stopped or the call is a slow one. It gets this long, or
/// [`TURN`] for each rank that shares its CPU. The few channels with busy rings do not wait for that.
const PATIENCE: Duration = Duration::from_secs(1);
const TURN: Duration = Duration::from_millis(16);

impl ShmTx {
    /// Looks how far the receiver has come, and says whether it has moved.
    fn look(&mut self) -> bool {
        let freed = self.ring.look();
        if freed > 0 {
            self.load.add(freed);
            self.sizing.stalled = None;
        }
        freed > 0
    }

    #[inline(never)]
    pub(super) fn make_room(&mut self, len: usize) -> bool {
        // A longer one could reach past the ring's payload area.
        assert!(len <= MAX_PAYLOAD);
        self.load.activate();
        if len > self.longest {
            let is_entitled = self.load.is_entitled_to(RingSize::FIRST.bytes());
            if !self.take_payload_area(if is_entitled { MemoryUse::Ring } else { MemoryUse::PayloadArea }) {
                return false;
            } else if self.ring.fits(len) {
                return true;
            }
        }
        let (flows, usual) = (self.look(), self.sizing.usual);
        // A wide ring is for steady traffic. Ranks that take turns on a CPU share its cache, which it would crowd.
        let counts =
            usual < RingSize::BUSY || (flows && len > LONG_PAYLOAD && !self.engine.is_oversubscribed());
        self.sizing.looks = self.sizing.looks.saturating_add(counts.into());
        if usual < RingSize::BUSY && (self.sizing.looks >= BUSY_LOOKS || !self.ring.fits(len)) {
            self.grow(RingSize::BUSY);
        } else if usual == RingSize::BUSY && self.sizing.looks >= WIDE_LOOKS {
            self.grow(RingSize::WIDE);
        }
        if self.size() < self.sizing.usual || (self.is_enlarged() && self.ring.is_drained()) {
            self.move_to(self.sizing.usual);
        }
        self.ring.fits(len)
    }

    /// Starts to use the payload area of a ring of the first size, if the budget allows it.
    pub(super) fn take_payload_area(&mut self, purpose: MemoryUse) -> bool {
        if self.longest == INLINE && self.sizing.charge.add(RingSize::FIRST.bytes(), purpose) {
            self.longest = MAX_PAYLOAD;
        }
        self.longest > INLINE
    }

    /// Takes the largest size that the channel may have, up to `largest`.
    fn grow(&mut self, largest: RingSize) {
        let Sizing { usual, charge, looks, .. } = &mut self.sizing;
        let mut sizes = usual.above(largest).filter(|size| self.load.is_entitled_to(size.bytes()));
        if let Some(size) = sizes.find(|size| charge.add(size.bytes() - charge.bytes(), MemoryUse::Ring)) {
            (*usual, *looks, self.longest) = (size, 0, MAX_PAYLOAD);
        }
    }

    fn size(&self) -> RingSize {
        self.segment.as_ref().map_or(RingSize::FIRST, RingSegment::size)
    }

    /// Whether its ring is larger than the budget pays for, because the receiver was away.
    pub fn is_enlarged(&self) -> bool {
        self.size() > self.sizing.usual
    }

    /// Called while packets wait for room. If the receiver is away and the ring is full, it moves on to a larger one and
    /// says so: a send with credit must not wait for that rank, nor the rank later for this one.
    pub fn overflow(&mut self) -> bool {
        !self.waits_for_chunk() && self.has_waited_enough(None) && self.move_to(self.size().larger())
    }

    /// Whether it has a free slot, and no payload area.
    pub(super) fn waits_for_chunk(&self) -> bool {
        self.longest == INLINE && self.ring.fits(0)
    }

    /// Called while packets wait for the receiver, or for a chunk of a pool. Says whether to take more memory instead.
    pub(super) fn has_waited_enough(&mut self, pool: Option<&Pool>) -> bool {
        let lent = pool.map(Pool::lent);
        self.sizing.stalled.take_if(|stalled| stalled.1 != lent);
        let waited = self.sizing.stalled.get_or_insert_with(|| (Instant::now(), lent)).0.elapsed();
        waited >= AWAY
            && (self.sizing.usual >= RingSize::BUSY
                || self.to.control.is_away()
                || pool.is_some_and(Pool::is_held_up)
                || waited >= PATIENCE.max(TURN * self.engine.job().locality.ranks_per_cpu() as u32))
    }

    /// Leaves an enlarged ring, if the receiver has caught up. Says whether it is still in one.
    pub fn shrink(&mut self) -> bool {
        self.look();
        if self.is_enlarged() && self.ring.is_drained() {
            self.move_to(self.sizing.usual);
        }
        self.is_enlarged()
    }

    /// Notes whether anything was sent since the last call.
    pub fn age(&mut self) {
        self.sizing.is_idle = std::mem::replace(&mut self.sizing.sent, self.ring.sent()) == self.ring.sent();
        self.load.age(self.sizing.is_idle);
    }

    /// Gives up a ring or its payload area if the channel is idle, or no longer entitled to it and not close to that.
    pub fn trim(&mut self) {
        let Sizing { usual, ref charge, is_idle, sent, .. } = self.sizing;
        let is_idle = is_idle && sent == self.ring.sent();
        let keeps = self.load.is_entitled_to(usual.bytes())
            || self.load.has_earned(usual.bytes() / 4)
            || usual == RingSize::FIRST && !charge.is_excessive();
        if (is_idle || !keeps)
            && (self.longest > INLINE || self.size() > RingSize::FIRST)
            && self.empty_payload_area()
        {
            self.sizing.charge.clear();
            (self.sizing.usual, self.sizing.looks, self.longest) = (RingSize::FIRST, 0, INLINE);
        }
    }

    /// Goes on in a ring of the first size whose payload area has no pages, if that can be done now.
    fn empty_payload_area(&mut self) -> bool {
        if self.size() > RingSize::FIRST {
            return self.move_to(RingSize::FIRST);
        }
        self.look();
        if self.ring.is_drained() {
            self.segment.as_ref().unwrap_or(&self.first).release_payload_area(self.to.memory);
        }
        self.ring.is_drained()
    }

    #[cold]
    fn move_to(&mut self, size: RingSize) -> bool {
        // Without memory for another ring, this one still works.
        let Ok(next) = RingSegment::create(self.to.memory, size) else { return false };
        let moved = Moved { offset: next.extent().offset, size: size.0.into() };
        self.put_inline(Kind::MOVED, HeaderWords::default(), bytemuck::bytes_of(&moved));
        // SAFETY: the ring is new, and its segment stays in `segment` for as long as it is used.
        unsafe { self.ring.move_to(next.ring()) };
        (self.segment, self.sizing.stalled) = (Some(next), None);
        if size > RingSize::FIRST {
            self.take_payload_area(MemoryUse::Progress);
        }
        true
    }
}
