//! The shared memory through which one rank sends to another on one lane.
//!
//! The sender makes it, in the receiver's job's memory, when it first has something to say. It is
//! a [`ChannelControl`] block and a small ring, and only its first page is touched unless the sender's budget pays for the
//! ring's payload area. A channel moves to another ring, in a segment of its own, as its traffic changes or when its
//! receiver is outside MPI. The payload area holds the payloads that do not fit a slot.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, AtomicU64};

use bytemuck::{Pod, Zeroable};

use super::budget::Budget;
use super::token::TokenPage;
use super::traded::TradedChunks;
use crate::base::Result;
use crate::job::JobMemory;
use crate::runtime::ProcessName;
use crate::shm::{
    Bytes, DoorbellEntry, Field, FileExtent, LINE_PAIR, LayoutBuilder, Padded, PairSide, PayloadArea,
    ReplySlot, Ring, Segment, Shared, Slot,
};
use crate::transport::packet::{MAX_PAYLOAD, PacketHeader};

#[repr(C)]
pub struct ChannelControl {
    /// The sender reads this for each packet, and it seldom changes.
    pub sender: Padded<SenderId>,
    /// Written by the sender: bytes of credit taken from the receiver's budget so far.
    pub borrowed: Padded<AtomicU64>,
    /// Written by the receiver.
    pub returns: Padded<Returns>,
    /// Written by both in turn. Of the two channels between two ranks, that of the lower name has it.
    pub reply_slot: Padded<Slot<PacketHeader>>,
}

#[repr(C)]
pub struct SenderId {
    pub link: DoorbellEntry,
    /// The sender's `ProcessName`, set before it first rings.
    pub job: AtomicU64,
    pub rank: AtomicU32,
    /// Where the descriptors of its lane's long messages lie, set before the first RTS that names one.
    pub descriptors: AtomicU64,
}

#[repr(C)]
pub struct Returns {
    /// Bytes of credit given back so far.
    pub credit: AtomicU64,
    /// Chunks of the sender's pool read so far.
    pub chunks: AtomicU64,
}

// SAFETY: only atomics and a slot.
unsafe impl Shared for ChannelControl {}

const _: () =
    assert!(align_of::<ChannelControl>() == LINE_PAIR && size_of::<ChannelControl>() == 4 * LINE_PAIR);

/// What one lane holds of the things that pass to and fro between it and a peer. Its two ends for that peer share it.
#[derive(Clone)]
pub struct Pair(Rc<PairState>);

struct PairState {
    /// It is attached once the channel that has the slot is mapped.
    reply_slot: ReplySlot<'static, PacketHeader>,
    traded: RefCell<TradedChunks>,
}

// SAFETY: all clones stay in one lane, and move between threads together with it.
unsafe impl Send for Pair {}

impl Pair {
    pub(super) fn new(budget: &'static Budget) -> Self {
        let traded = TradedChunks::new(budget).into();
        Self(Rc::new(PairState { reply_slot: ReplySlot::default(), traded }))
    }

    /// The reply slot, for one end of the channel from `sender` to `receiver`. If that is the channel which has the
    /// slot, it is attached now.
    ///
    /// # Safety
    /// Each end of a channel calls this once. The result is used only while the pair and both its channels exist.
    pub(super) unsafe fn reply_slot(
        &self,
        control: &'static ChannelControl,
        [sender, receiver]: [ProcessName; 2],
        side: PairSide,
    ) -> &'static ReplySlot<'static, PacketHeader> {
        // SAFETY: the channel began as zeroes, and the rest is the caller's promise.
        unsafe {
            if sender < receiver {
                self.0.reply_slot.attach(&control.reply_slot, side);
            }
            &*std::ptr::from_ref(&self.0.reply_slot)
        }
    }

    #[inline(always)]
    pub fn traded(&self) -> RefMut<'_, TradedChunks> {
        self.0.traded.borrow_mut()
    }
}

/// The payload of a `Kind::MOVED` packet.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Moved {
    pub offset: u64,
    pub size: u64,
}

/// The size of a ring.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RingSize(pub u32);

impl RingSize {
    /// 2 KiB of slots and 16 KiB of payload area. Each further size has four times as much.
    pub const FIRST: Self = Self(0);
    /// 32 KiB of slots and 256 KiB of payload area.
    pub const BUSY: Self = Self(2);
    /// 128 KiB of slots and 1 MiB of payload area. A lap outlasts the reader's own cache, so the writer need not take
    /// its lines back from there.
    pub const WIDE: Self = Self(3);
    const LARGEST: Self = Self(5);

    pub fn larger(self) -> Self {
        Self(self.0 + 1).min(Self::LARGEST)
    }

    /// The sizes from `largest` down to the one after this.
    pub fn above(self, largest: Self) -> impl Iterator<Item = Self> {
        (self.0 + 1..=largest.0).rev().map(Self)
    }

    /// What a ring costs beyond the one page that every channel has.
    pub fn bytes(self) -> usize {
        let (slots, area) = self.slots_and_area();
        area + if self == Self::FIRST { 0 } else { slots * size_of::<Slot<PacketHeader>>() }
    }

    fn slots_and_area(self) -> (usize, usize) {
        (32 << (2 * self.0), (2 * MAX_PAYLOAD) << (2 * self.0))
    }
}

struct RingLayout {
    /// Only a channel's first segment uses these two.
    control: Field<ChannelControl>,
    tokens: Field<TokenPage>,
    consumed: Field<Padded<AtomicU64>>,
    slots: Field<Slot<PacketHeader>>,
    area: Field<Bytes>,
    bytes: usize,
}

impl RingLayout {
    fn new(size: RingSize) -> Self {
        let (slots, area) = size.slots_and_area();
        let mut layout = LayoutBuilder::default();
        let (control, consumed, slots) = (layout.array(1), layout.array(1), layout.array(slots));
        let tokens = layout.array((size == RingSize::FIRST).into());
        let area = layout.array(area / LINE_PAIR);
        Self { control, tokens, consumed, slots, area, bytes: layout.size() }
    }
}

/// One mapped segment of a channel.
pub struct RingSegment {
    segment: Segment,
    size: RingSize,
}

impl RingSegment {
    pub fn create(memory: &JobMemory, size: RingSize) -> Result<Self> {
        Ok(Self { segment: memory.allocate(RingLayout::new(size).bytes)?, size })
    }

    pub fn open(memory: &JobMemory, offset: u64, size: RingSize) -> Result<Self> {
        Ok(Self { segment: memory.memory().map(FileExtent::new(offset, RingLayout::new(size).bytes))?, size })
    }

    pub fn extent(&self) -> FileExtent {
        self.segment.extent()
    }

    pub fn size(&self) -> RingSize {
        self.size
    }

    /// The control block of a channel's first segment.
    ///
    /// # Safety
    /// It is not used after the segment is dropped.
    pub unsafe fn control(&self) -> &'static ChannelControl {
        let control = &self.segment.get(RingLayout::new(self.size).control)[0];
        // SAFETY: only the lifetime changes, and the mapping does not move with `self`.
        unsafe { &*std::ptr::from_ref(control) }
    }

    /// The tokens of a channel's first segment.
    pub fn tokens(&self) -> &TokenPage {
        &self.segment.get(RingLayout::new(self.size).tokens)[0]
    }

    /// Gives the pages of the ring's payload area back to the system. No unread packet may have its payload there.
    pub fn release_payload_area(&self, memory: &JobMemory) {
        let area = self.segment.get(RingLayout::new(self.size).area);
        let offset = self.extent().offset + (area.as_ptr().addr() - self.segment.start().addr()) as u64;
        memory.memory().punch(FileExtent { offset, len: size_of_val(area) });
    }

    /// Keeps a channel's first segment for good.
    #[cfg(test)]
    pub fn into_control(self) -> &'static ChannelControl {
        // SAFETY: the segment is never dropped.
        unsafe { std::mem::ManuallyDrop::new(self).control() }
    }

    /// # Safety
    /// It is not used after the segment is dropped.
    pub unsafe fn ring(&self) -> Ring<'static, PacketHeader> {
        let layout = RingLayout::new(self.size);
        // SAFETY: only the lifetime changes, and the mapping does not move with `self`.
        let segment = unsafe { &*std::ptr::from_ref(&self.segment) };
        let (slots, area) = (segment.get(layout.slots), PayloadArea::new(segment.get(layout.area)));
        Ring { slots, area, consumed: &segment.get(layout.consumed)[0] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_writer_has_its_own_cache_lines() {
        let memory = JobMemory::create(1).unwrap();
        for size in (0..=RingSize::LARGEST.0).map(RingSize) {
            let segment = RingSegment::create(&memory, size).unwrap();
            // SAFETY: `into_control` keeps the segment.
            let ring = unsafe { segment.ring() };
            let area = ring.area.address(0);
            let control = segment.into_control();
            let starts = [
                (&raw const control.sender).addr(),
                (&raw const control.borrowed).addr(),
                (&raw const control.returns).addr(),
                (&raw const control.reply_slot).addr(),
                ring.consumed.as_ptr().addr(),
                ring.slots.as_ptr().addr(),
                area.addr(),
            ];
            assert_eq!(starts[0] % 4096, 0);
            assert!(starts.iter().all(|start| start % LINE_PAIR == 0) && starts.is_sorted_by(|a, b| a < b));
            assert!(ring.slots.len().is_power_of_two() && ring.area.size().is_power_of_two());
            assert!(ring.area.size() as usize >= 2 * MAX_PAYLOAD);
            assert!(
                size != RingSize::FIRST || area.addr() - starts[0] == 4096,
                "one page, and the payload area"
            );
        }
    }
}
