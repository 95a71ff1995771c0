//! A board: the shared memory on which the members of a subgroup post data for each other.
//!
//! Nothing here waits. `protocol` says when memory may be used, and `layout` where it is. `usage` counts the pages of
//! banks, and `wait_reason` says whom to wake.

mod layout;
mod protocol;
mod usage;
mod wait_reason;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

use self::layout::{BANKS, INLINE, SLOTS, TRADED};
use self::protocol::{BoardCursor, PostLocation};
use self::usage::{BankUsage, OWN_BANKS, TRADED_BANKS};
use self::wait_reason::WaitReason;
pub use layout::{BoardMemory, CAPACITY};
use nix::sched::sched_getcpu;
pub use usage::{BANK_BUDGET, bank_bytes};

use super::header::{CallHeader, Post};
use crate::base::copy::{LINE, StoreTuner, prefetch, prefetch_for_write};
use crate::coll::bytes::PostWriter;
use crate::job::Membership;
use crate::shm::Wakeup;

/// About as many lines as a core fetches at once.
const PREFETCHED_POSTS: usize = 16;

/// One member's side of a board.
pub struct Board {
    memory: BoardMemory,
    cursor: BoardCursor<SLOTS, BANKS>,
    tuner: StoreTuner,
    usage: BankUsage,
    me: usize,
}

impl Board {
    pub fn new(job: &Membership, memory: BoardMemory) -> Box<Self> {
        let (me, members) = (memory.me(), memory.outboxes().len());
        let held =
            if members == 2 { (me * TRADED..).take(TRADED).map(|n| n as u8).collect() } else { vec![] };
        let cursor = BoardCursor::new(me, members, held).first_fit(job.locality.is_oversubscribed());
        Box::new(Self { memory, cursor, tuner: StoreTuner::default(), usage: BankUsage::new(), me })
    }

    /// Posts `len` bytes that `fill` writes, if there is room. At most one post a round may succeed.
    #[inline(always)]
    pub fn try_post(
        &mut self,
        header: CallHeader,
        len: usize,
        fill: impl FnOnce(&mut PostWriter<'_>),
    ) -> bool {
        assert!(len <= CAPACITY);
        let Some(location) = self.cursor.claim(&self.memory, len <= INLINE) else {
            WaitReason::ROOM.publish(&self.memory, self.me);
            return false;
        };
        let slot = self.cursor.slot();
        let (data, _) = self.memory.data(self.me, slot, location);
        let tuner = (location != PostLocation::Inline).then_some(&mut self.tuner);
        // SAFETY: the claim makes the location, which holds `len` bytes, this member's until it publishes.
        fill(&mut unsafe { PostWriter::new(data, len, tuner) });
        let words = self.memory.outboxes()[self.me].slots[slot].header.get();
        // SAFETY: the claim also makes the slot this member's until it publishes.
        unsafe { words.write(header.words(encode(location))) };
        self.cursor.publish(&self.memory);
        self.usage.note(location, len);
        true
    }

    /// The first `len` bytes of what another member posts in this round, once they are there.
    #[inline(always)]
    pub fn try_read(&mut self, member: usize, len: usize) -> Option<Post> {
        let slot = self.cursor.slot();
        let outbox = &self.memory.outboxes()[member];
        if (LINE - 24..=INLINE).contains(&len.wrapping_sub(1)) {
            // Lets the slot's second line cross together with the first.
            prefetch(outbox.slots[slot].data.get().cast::<u8>().wrapping_add(INLINE - 1));
        }
        if !self.cursor.arrived(&self.memory, member) {
            let gave_up = outbox.abandoned.load(Acquire) > self.cursor.now();
            if !gave_up {
                // No algorithm has a member both post and read in a round, unless all do.
                let awaited = (!self.cursor.has_posted()).then_some(member);
                WaitReason::posts(self.cursor.now(), awaited).publish(&self.memory, self.me);
                return None;
            } else if !self.cursor.arrived(&self.memory, member) {
                return Some(Post::empty(CallHeader::ABANDONED));
            }
        }
        // SAFETY: the post has arrived, and its writer keeps off it until this member leaves the round.
        let (header, location) = CallHeader::from_words(unsafe { outbox.slots[slot].header.get().read() });
        let location = decode(location);
        self.cursor.reading(location);
        if let PostLocation::Traded(_) = location {
            self.usage.note(location, len.min(CAPACITY));
        }
        let (data, capacity) = self.memory.data(member, slot, location);
        Some(Post { header, data, len: len.min(capacity) })
    }

    /// Starts to fetch the posts of some members, so that their lines cross together.
    #[inline(always)]
    pub fn prefetch_posts(&self, first: usize) {
        let (slot, outboxes) = (self.cursor.slot(), self.memory.outboxes());
        let next = outboxes.iter().skip(first).take(PREFETCHED_POSTS);
        next.for_each(|outbox| prefetch(&raw const outbox.slots[slot]));
    }

    /// Whether all members that share this one's CPU have posted, in a round in which all do. Then none has a use for it.
    pub fn is_last_on_cpu(&mut self) -> bool {
        let Ok(cpu) = sched_getcpu().map(|cpu| cpu as u32) else { return false };
        let outboxes = self.memory.outboxes();
        if outboxes[self.me].cpu.load(Relaxed) != cpu {
            outboxes[self.me].cpu.store(cpu, Relaxed);
        }
        let mut here = (0..outboxes.len()).filter(|&member| outboxes[member].cpu.load(Relaxed) == cpu);
        self.cursor.has_posted() && here.all(|member| self.cursor.arrived(&self.memory, member))
    }

    /// Leaves this round for the next.
    #[inline(always)]
    pub fn next_round(&mut self) {
        self.cursor.advance(&self.memory, self.cursor.now() + 1);
    }

    /// Leaves this operation for the next.
    #[inline(always)]
    pub fn finish(&mut self) {
        self.cursor.advance(&self.memory, self.cursor.next_operation());
        WaitReason::NOTHING.publish(&self.memory, self.me);
        // Members leave together, so nobody polls the next slot yet, and taking it now costs no time.
        let slot = &raw const self.memory.outboxes()[self.me].slots[self.cursor.slot()];
        prefetch_for_write(slot);
        prefetch_for_write(slot.wrapping_byte_add(LINE));
    }

    /// Wakes those of the other members that sleep, and can now go on.
    #[cold]
    pub fn wake(&self, wakeups: &[&Wakeup]) {
        // Of two that post at once, one sees both.
        fence(SeqCst);
        let mut last = None;
        for (index, wakeup) in wakeups.iter().enumerate().filter(|(_, wakeup)| wakeup.is_armed()) {
            let reason = WaitReason::of(&self.memory, index + usize::from(index >= self.me));
            last.take_if(|(known, _)| *known != reason);
            if last.get_or_insert_with(|| (reason, reason.may_be_met(&self.memory))).1 {
                wakeup.wake();
            }
        }
    }

    /// Gives back the pages of this member's banks, unless they are still read. It is between two operations.
    pub fn trim(&mut self) {
        if self.cursor.has_free_banks(&self.memory) && self.usage.clear(OWN_BANKS) {
            // SAFETY: nobody reads them.
            unsafe { self.memory.punch(self.me, PostLocation::Own(0), BANKS) };
        }
        if self.usage.clear(TRADED_BANKS) {
            let mut held = self.cursor.held().to_vec();
            held.sort_unstable();
            for run in held.chunk_by(|&one, &next| one + 1 == next) {
                // SAFETY: only this member may touch them.
                unsafe { self.memory.punch(self.me, PostLocation::Traded(run[0]), run.len()) };
            }
        }
    }

    /// Tells the others that this member posts nothing more in this operation.
    pub fn abandon(&self) {
        self.memory.outboxes()[self.me].abandoned.store(self.cursor.next_operation(), Release);
    }
}

#[inline(always)]
fn encode(location: PostLocation) -> u8 {
    match location {
        PostLocation::Inline => 0,
        PostLocation::Own(bank) => 1 + bank,
        PostLocation::Traded(bank) => 1 + BANKS as u8 + bank,
    }
}

#[inline(always)]
fn decode(location: u8) -> PostLocation {
    match location.checked_sub(1) {
        None => PostLocation::Inline,
        Some(bank) if bank < BANKS as u8 => PostLocation::Own(bank),
        Some(bank) => PostLocation::Traded(bank - BANKS as u8),
    }
}
