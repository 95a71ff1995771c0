//! When a member of a board may write where, and when it may read.
//!
//! All members pass through the same rounds, each named by a *stamp*. In a round a member may post
//! once, into the slot of its outbox that the stamp selects, and may read what others post in that round.
//!
//! - A post is published by a release store of its stamp, which [`BoardCursor::arrived`] acquires.
//! - A member's `left` word says that it reads nothing older any more. A slot or an own bank is
//!   written again only after every other member's `left` has been acquired, and is past its post.
//! - Between two members, a *traded* bank belongs to whoever read it last. Its lines have just moved
//!   into that member's cache, so writing them there crosses between the cores once, not twice.
//!
//! Every operation starts at a multiple of [`ROUNDS`], however many rounds the last one had. So members
//! that disagreed on an operation's length are in step again for the next.

use std::sync::atomic::Ordering::{Acquire, Release};

use crate::shm::sync::AtomicU64;

/// The stamps that one operation takes at least.
const ROUNDS: u64 = 1 << 12;

/// The slots between the first rounds of two operations. Shorter operations never wait for the one before.
const SPACING: u64 = 4;

/// The words of a board.
pub trait SyncWords {
    /// The stamp of the post in a slot.
    fn stamp(&self, member: usize, slot: usize) -> &AtomicU64;
    /// The member has left all rounds before this stamp.
    fn left(&self, member: usize) -> &AtomicU64;
}

/// Where a post's data lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PostLocation {
    /// In its slot.
    Inline,
    /// In one of its writer's own banks.
    Own(u8),
    /// In a bank that passes to its reader.
    Traded(u8),
}

/// One member's progress on a board with `SLOTS` slots and `BANKS` own banks for each member.
pub struct BoardCursor<const SLOTS: usize, const BANKS: usize> {
    me: usize,
    now: u64,
    /// The slot that `now` selects.
    slot: usize,
    /// The least of `known`, when it was last needed.
    floor: u64,
    /// For each member, a stamp before which it has left all rounds.
    known: Vec<u64>,
    /// For each slot and own bank, the floor from which it is free.
    slots: [u64; SLOTS],
    banks: [u64; BANKS],
    next_bank: usize,
    /// See [`Self::first_fit`].
    is_first_fit: bool,
    /// The traded banks that it holds, the most recently read last.
    held: Vec<u8>,
    /// The traded bank that it is reading in this round.
    gained: Option<u8>,
}

impl<const SLOTS: usize, const BANKS: usize> BoardCursor<SLOTS, BANKS> {
    /// The cursor of member `me` on a board of zeroes. `held` must be empty unless there are two members.
    pub fn new(me: usize, members: usize, held: Vec<u8>) -> Self {
        let mut known = vec![0; members];
        known[me] = u64::MAX;
        let (slots, banks) = ([0; SLOTS], [0; BANKS]);
        let (now, slot) = (ROUNDS, Self::slot_at(ROUNDS));
        Self {
            me,
            now,
            slot,
            floor: 0,
            known,
            slots,
            banks,
            next_bank: 0,
            is_first_fit: false,
            held,
            gained: None,
        }
    }

    /// Whether it takes the first own bank that it knows to be free, rather than each in turn. Where ranks share a
    /// CPU's cache, that spares them its lines, and a page fault for each pair and bank.
    pub fn first_fit(self, is_first_fit: bool) -> Self {
        Self { is_first_fit, ..self }
    }

    /// The slot of this round's posts.
    #[inline(always)]
    pub fn slot(&self) -> usize {
        self.slot % SLOTS
    }

    #[inline(always)]
    pub fn slot_at(stamp: u64) -> usize {
        ((stamp / ROUNDS * SPACING + stamp % ROUNDS) % SLOTS as u64) as usize
    }

    /// The stamp of this round.
    #[inline(always)]
    pub fn now(&self) -> u64 {
        self.now
    }

    /// The stamp at which the next operation starts.
    #[inline(always)]
    pub fn next_operation(&self) -> u64 {
        (self.now / ROUNDS + 1) * ROUNDS
    }

    /// Takes this round's slot, and a bank unless the data goes `inline`, if nobody reads them any more.
    #[inline(always)]
    pub fn claim(&mut self, words: &impl SyncWords, inline: bool) -> Option<PostLocation> {
        let (slot, own) = (self.slot(), !inline && self.held.is_empty());
        if own && self.is_first_fit {
            self.next_bank = self.first_free_bank();
        }
        let needed = self.slots[slot].max(if own { self.banks[self.next_bank] } else { 0 });
        if needed > self.floor && !self.raise_floor(words, needed) {
            return None;
        }
        self.slots[slot] = self.now + 1;
        if !own {
            return if inline {
                Some(PostLocation::Inline)
            } else {
                self.held.pop().map(PostLocation::Traded)
            };
        }
        let bank = self.next_bank;
        (self.banks[bank], self.next_bank) = (self.now + 1, (bank + 1) % BANKS);
        Some(PostLocation::Own(bank as u8))
    }

    /// By what the others' posts have shown. If none is free, the one that will be soonest.
    #[inline(never)]
    fn first_free_bank(&self) -> usize {
        let floor = self.known.iter().copied().min().unwrap_or(0);
        (0..BANKS).min_by_key(|&bank| self.banks[bank].max(floor)).unwrap_or(0)
    }

    /// Reads the `left` words only of members whose posts have not shown enough.
    #[inline(never)]
    fn raise_floor(&mut self, words: &impl SyncWords, needed: u64) -> bool {
        self.floor = u64::MAX;
        for (member, known) in self.known.iter_mut().enumerate() {
            if *known < needed {
                *known = words.left(member).load(Acquire).max(*known);
            }
            self.floor = self.floor.min(*known);
        }
        self.floor >= needed
    }

    /// Whether nobody reads any of this member's own banks any more.
    pub fn has_free_banks(&mut self, words: &impl SyncWords) -> bool {
        self.raise_floor(words, self.banks.into_iter().max().unwrap_or(0))
    }

    /// The traded banks that only this member may touch.
    pub fn held(&self) -> &[u8] {
        &self.held
    }

    /// Publishes what was written since [`Self::claim`].
    #[inline(always)]
    pub fn publish(&self, words: &impl SyncWords) {
        words.stamp(self.me, self.slot()).store(self.now, Release);
    }

    /// Whether this member has posted in this round.
    #[inline(always)]
    pub fn has_posted(&self) -> bool {
        self.slots[self.slot()] == self.now + 1
    }

    /// Whether another member has posted in this round.
    #[inline(always)]
    pub fn arrived(&mut self, words: &impl SyncWords, member: usize) -> bool {
        let arrived = words.stamp(member, self.slot()).load(Acquire) == self.now;
        if arrived {
            // It left the earlier rounds before it posted.
            self.known[member] = self.known[member].max(self.now);
        }
        arrived
    }

    /// Notes where a post that has arrived lies.
    #[inline(always)]
    pub fn reading(&mut self, place: PostLocation) {
        if let PostLocation::Traded(bank) = place {
            self.gained = Some(bank);
        }
    }

    /// Leaves every round before `stamp`, and goes on there.
    #[inline(always)]
    pub fn advance(&mut self, words: &impl SyncWords, stamp: u64) {
        debug_assert!(stamp > self.now);
        if let Some(bank) = self.gained.take() {
            self.held.push(bank);
        }
        (self.now, self.slot) = (stamp, Self::slot_at(stamp));
        words.left(self.me).store(stamp, Release);
    }
}
