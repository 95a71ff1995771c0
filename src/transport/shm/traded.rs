//! The chunks that two ranks trade: each belongs to whichever read it last.
//!
//! Reading has moved a chunk's lines into that rank's caches. So its reply is written locally, and each line crosses
//! between the cores once, not twice. The packet that names a chunk hands it over, and nothing else is shared.
//!
//! A sender makes one chunk, and makes more only as chunks come back. So traffic in one direction costs just one.

use std::ops::Range;

use super::budget::{Budget, ChannelLoad, Charge, MemoryUse};
use super::pool::{CHUNK_STRIDE, Chunk, Chunks};
use crate::base::Result;
use crate::job::JobMemory;

/// The most chunks that a lane makes for one peer.
const MOST: u16 = 16;
/// The first use of a chunk costs page faults. The first one is made after so many transfers without.
const PRICE: u32 = 16;
/// What a chunk that comes from the peer pays towards another.
const YIELD: u32 = PRICE / 2;

/// One lane's side of the trade with a peer of its job.
pub struct TradedChunks {
    /// The most recently read last.
    held: Vec<Chunk>,
    /// Those that it holds, and whose pages it has given back. Using one again costs as much as making one.
    blank: Vec<Chunk>,
    /// Where the chunks of this rank's making lie, and those of the peer's.
    ours: Option<Chunks<MOST>>,
    theirs: Option<Chunks<MOST>>,
    made: u16,
    savings: u32,
    /// For the chunks that it has brought into the trade since that was last idle.
    charge: Charge,
    /// Whether a chunk has come since the last [`Self::trim`].
    active: bool,
}

impl TradedChunks {
    pub fn new(budget: &'static Budget) -> Self {
        let (held, blank, ours, theirs, made, savings, active) = Default::default();
        Self { held, blank, ours, theirs, made, savings, charge: Charge::new(budget), active }
    }

    /// Gives up a chunk for the bytes at a range of addresses, and says where to write them. It must then be sent.
    #[inline]
    pub fn spend(
        &mut self,
        memory: &JobMemory,
        load: &ChannelLoad,
        from: Range<usize>,
    ) -> Option<(Chunk, *mut u8)> {
        let held = self.held.pop().or_else(|| self.make(memory, load))?;
        Some(self.mapped(held)?.place(held.index, from))
    }

    /// Where the data of a chunk from the peer lies. [`Self::gain`] must follow its reading.
    #[inline]
    pub fn data(&mut self, memory: &JobMemory, chunk: Chunk) -> Result<*const u8> {
        match self.mapped(chunk) {
            Some(chunks) => Ok(chunks.data(chunk)),
            None => Ok(self.theirs.insert(Chunks::open(memory, chunk.pool)?).data(chunk)),
        }
    }

    #[inline]
    pub fn gain(&mut self, chunk: Chunk) {
        self.held.push(chunk);
        (self.savings, self.active) = (self.savings.saturating_add(YIELD), true);
    }

    /// Gives the pages of the chunks that it holds back to the system, if none has come since the last call. The peer
    /// does the same with the others.
    pub fn trim(&mut self, memory: &JobMemory) {
        if !std::mem::take(&mut self.active) {
            for &chunk in &self.held {
                self.mapped(chunk).expect("a chunk that was read").release(memory, chunk.index);
            }
            self.blank.append(&mut self.held);
            self.charge.clear();
            self.savings = 0;
        }
    }

    #[inline]
    fn mapped(&self, chunk: Chunk) -> Option<&Chunks<MOST>> {
        self.ours.iter().chain(&self.theirs).find(|chunks| chunks.offset() == chunk.pool)
    }

    #[inline]
    fn make(&mut self, memory: &JobMemory, load: &ChannelLoad) -> Option<Chunk> {
        self.savings = self.savings.saturating_add((self.charge.bytes() == 0).into());
        self.savings =
            self.savings.checked_sub(PRICE).filter(|_| self.made < MOST || !self.blank.is_empty())?;
        if !(load.may_trade() && self.charge.add(CHUNK_STRIDE, MemoryUse::Chunks)) {
            return None;
        }
        self.blank.pop().or_else(|| {
            let index = self.made;
            if index == 0 && memory.has_spare_room() {
                self.ours = Chunks::create(memory).ok();
            }
            // Without memory it does not try again, and the data takes its other ways.
            self.made = if self.ours.is_some() { index + 1 } else { MOST };
            Some(self.ours.as_ref()?.place(index, 0..0).0)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::transport::shm::budget;

    fn sides() -> [TradedChunks; 2] {
        [(); 2].map(|()| TradedChunks::new(budget::of_ranks(2)))
    }

    /// Sends as many of `wanted` chunks as there are, checks that they are distinct and arrive, and counts them.
    fn send(memory: &JobMemory, from: &mut TradedChunks, to: &mut TradedChunks, wanted: u8) -> usize {
        let traffic = ChannelLoad::new(budget::of_ranks(2), 0);
        let spend = |mark| {
            let (chunk, data) = from.spend(memory, &traffic, 100..101)?;
            // SAFETY: the chunk holds a byte.
            unsafe { data.write(mark) };
            Some((chunk, mark))
        };
        let sent: Vec<_> = (0..wanted).filter_map(spend).collect();
        for &(chunk, mark) in &sent {
            // SAFETY: as above.
            assert_eq!(unsafe { to.data(memory, chunk).unwrap().read() }, mark);
            to.gain(chunk);
        }
        assert_eq!(BTreeSet::from_iter(sent.iter().map(|(it, _)| (it.pool, it.index))).len(), sent.len());
        sent.len()
    }

    #[test]
    fn traffic_in_one_direction_makes_one_chunk() {
        let (memory, [mut left, mut right]) = (JobMemory::create(2).unwrap(), sides());
        assert_eq!(send(&memory, &mut left, &mut right, PRICE as u8 - 1), 0);
        assert_eq!(send(&memory, &mut left, &mut right, 200), 1);
    }

    #[test]
    fn replies_make_as_many_chunks_as_they_need_up_to_the_limit() {
        let (memory, [mut left, mut right]) = (JobMemory::create(2).unwrap(), sides());
        for (wanted, got) in [(5, 5), (200, 2 * MOST)] {
            let round_trip = |_| {
                [send(&memory, &mut left, &mut right, wanted), send(&memory, &mut right, &mut left, wanted)]
            };
            assert_eq!((0..20).map(round_trip).last(), Some([got.into(); 2]));
            assert_eq!(left.made + right.made, got);
            for side in [&mut left, &mut right] {
                (0..2).for_each(|_| side.trim(&memory));
                assert_eq!((side.held.len(), side.charge.bytes()), (0, 0));
            }
        }
    }
}
