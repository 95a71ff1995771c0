//! A board: the shared memory on which the members of a crew post data for each other.
//!
//! Nothing here waits. [`protocol`] says when memory may be used, and [`layout`] where it is.

mod layout;
mod protocol;
mod usage;
mod wait_reason;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

use self::layout::{BANKS, INLINE, SLOTS, TRADED};
use self::protocol::{BoardCursor, PostLocation};
use self::usage::Usage;
use self::wait_reason::Want;
pub use layout::{CAPACITY, Mapping};
use nix::sched::sched_getcpu;
pub use usage::bank_bytes;

use super::header::Call;
use crate::base::copy::{LINE, StoreTuner, prefetch, prefetch_for_write};
use crate::coll::bytes::Sheet;
use crate::datatype::Buffer;
use crate::shm::Wakeup;

/// About as many lines as a core fetches at once.
const LOOKS_AHEAD: usize = 16;

/// A post that has arrived.
pub struct Post {
    pub call: Call,
    /// Valid until the round is left. It is shorter than asked for only if the calls differ.
    pub data: Buffer<'static>,
}

/// One member's side of a board.
pub struct Board {
    mapping: Mapping,
    cursor: BoardCursor<SLOTS, BANKS>,
    gauge: StoreTuner,
    usage: Usage,
    me: usize,
}

impl Board {
    pub fn new(mapping: Mapping, me: usize, crowded: bool) -> Self {
        mapping.touch(me);
        let members = mapping.outboxes().len();
        let held =
            if members == 2 { (me * TRADED..).take(TRADED).map(|n| n as u8).collect() } else { vec![] };
        Self {
            mapping,
            cursor: BoardCursor::new(me, members, held).thrifty(crowded),
            gauge: StoreTuner::default(),
            usage: Usage::new(),
            me,
        }
    }

    /// Posts `len` bytes that `fill` writes, if there is room. At most one post a round may succeed.
    #[inline(always)]
    pub fn try_post(&mut self, call: Call, len: usize, fill: impl FnOnce(&mut Sheet<'_>)) -> bool {
        assert!(len <= CAPACITY);
        let Some(place) = self.cursor.claim(&self.mapping, len <= INLINE) else {
            Want::ROOM.tell(&self.mapping, self.me);
            return false;
        };
        let slot = self.cursor.slot();
        let (data, _) = self.mapping.data(self.me, slot, place);
        let gauge = (place != PostLocation::Inline).then_some(&mut self.gauge);
        // SAFETY: the claim makes the place, which holds `len` bytes, this member's until it publishes.
        fill(&mut unsafe { Sheet::new(data, len, gauge) });
        let header = self.mapping.outboxes()[self.me].slots[slot].header.get();
        // SAFETY: so it does the slot.
        unsafe { header.write(call.words(encode(place))) };
        self.cursor.publish(&self.mapping);
        self.usage.note(place, len);
        true
    }

    /// The first `len` bytes of what another member posts in this round, once they are there.
    #[inline(always)]
    pub fn try_read(&mut self, member: usize, len: usize) -> Option<Post> {
        let slot = self.cursor.slot();
        let outbox = &self.mapping.outboxes()[member];
        if (LINE - 24..=INLINE).contains(&len.wrapping_sub(1)) {
            // Lets the slot's second line cross together with the first.
            prefetch(outbox.slots[slot].data.get().cast::<u8>().wrapping_add(INLINE - 1));
        }
        if !self.cursor.arrived(&self.mapping, member) {
            let gave_up = outbox.abandoned.load(Acquire) > self.cursor.now();
            if !gave_up {
                // No algorithm has a member both post and read in a round, unless all do.
                let awaited = (!self.cursor.has_posted()).then_some(member);
                Want::posts(self.cursor.now(), awaited).tell(&self.mapping, self.me);
                return None;
            } else if !self.cursor.arrived(&self.mapping, member) {
                return Some(Post { call: Call::ABANDONED, data: Buffer::empty() });
            }
        }
        // SAFETY: the post has arrived, and its writer keeps off it until this member leaves the round.
        let (call, place) = Call::from_words(unsafe { outbox.slots[slot].header.get().read() });
        let place = decode(place);
        self.cursor.reading(place);
        if let PostLocation::Traded(_) = place {
            self.usage.note(place, len.min(CAPACITY));
        }
        let (data, capacity) = self.mapping.data(member, slot, place);
        // SAFETY: as above, and the length is within the place.
        Some(Post { call, data: unsafe { Buffer::bytes(data, len.min(capacity)) } })
    }

    /// Starts to fetch the posts of some members, so that their lines cross together.
    #[inline(always)]
    pub fn look_ahead(&self, first: usize) {
        let (slot, outboxes) = (self.cursor.slot(), self.mapping.outboxes());
        outboxes
            .iter()
            .skip(first)
            .take(LOOKS_AHEAD)
            .for_each(|outbox| prefetch(&raw const outbox.slots[slot]));
    }

    /// Whether all members that share this one's CPU have posted, in a round in which all do. Then none has a use for it.
    pub fn is_last_on_cpu(&mut self) -> bool {
        let Ok(cpu) = sched_getcpu().map(|cpu| cpu as u32) else { return false };
        let outboxes = self.mapping.outboxes();
        if outboxes[self.me].cpu.load(Relaxed) != cpu {
            outboxes[self.me].cpu.store(cpu, Relaxed);
        }
        let mut here = (0..outboxes.len()).filter(|&member| outboxes[member].cpu.load(Relaxed) == cpu);
        self.cursor.has_posted() && here.all(|member| self.cursor.arrived(&self.mapping, member))
    }

    /// Leaves this round for the next.
    #[inline(always)]
    pub fn next_round(&mut self) {
        self.cursor.advance(&self.mapping, self.cursor.now() + 1);
    }

    /// Leaves this operation for the next.
    #[inline(always)]
    pub fn finish(&mut self) {
        self.cursor.advance(&self.mapping, self.cursor.next_operation());
        Want::NOTHING.tell(&self.mapping, self.me);
        // Members leave together, so nobody polls the next slot yet, and taking it now costs no time.
        let slot = &raw const self.mapping.outboxes()[self.me].slots[self.cursor.slot()];
        prefetch_for_write(slot);
        prefetch_for_write(slot.wrapping_byte_add(LINE));
    }

    /// Rings the `alarms` of those of the other members that sleep, and can now go on.
    #[cold]
    pub fn wake(&self, alarms: &[&Wakeup]) {
        // Of two that post at once, one sees both.
        fence(SeqCst);
        let mut last = None;
        for (index, alarm) in alarms.iter().enumerate().filter(|(_, alarm)| alarm.is_armed()) {
            let want = Want::of(&self.mapping, index + usize::from(index >= self.me));
            last.take_if(|(known, _)| *known != want);
            if last.get_or_insert_with(|| (want, want.may_be_met(&self.mapping))).1 {
                alarm.wake();
            }
        }
    }

    /// Gives back the pages of this member's banks, unless they are still read. It is between two operations.
    pub fn trim(&mut self) {
        if self.cursor.has_free_banks(&self.mapping) && self.usage.clear_own() {
            self.mapping.punch(self.me, PostLocation::Own(0), BANKS);
        }
        if self.usage.clear_traded() {
            let mut held = self.cursor.held().to_vec();
            held.sort_unstable();
            for run in held.chunk_by(|&one, &next| one + 1 == next) {
                self.mapping.punch(self.me, PostLocation::Traded(run[0]), run.len());
            }
        }
    }

    /// Tells the others that this member posts nothing more in this operation.
    pub fn abandon(&self) {
        self.mapping.outboxes()[self.me].abandoned.store(self.cursor.next_operation(), Release);
    }
}

#[inline(always)]
fn encode(place: PostLocation) -> u8 {
    match place {
        PostLocation::Inline => 0,
        PostLocation::Own(bank) => 1 + bank,
        PostLocation::Traded(bank) => 1 + BANKS as u8 + bank,
    }
}

#[inline(always)]
fn decode(place: u8) -> PostLocation {
    match place.checked_sub(1) {
        None => PostLocation::Inline,
        Some(bank) if bank < BANKS as u8 => PostLocation::Own(bank),
        Some(bank) => PostLocation::Traded(bank - BANKS as u8),
    }
}
