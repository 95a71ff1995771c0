//! What a member waits for, so that the others wake it only when it can go on.
//!
//! Waking all for each post would take a number of system calls that is the square of the members. Within an operation,
//! a reason that is out of date has been met, so it errs towards waking. Between two a member waits for nothing, and the next
//! starts a new wait, whose first sleep is short. Only speed rests on any of this, since no sleep is endless. A
//! sleeper whose subgroup is in another collective finds that out when its sleep ends, within seconds.

use std::sync::atomic::Ordering::Relaxed;

use super::layout::{BANKS, BoardMemory, SLOTS};
use super::protocol::{BoardCursor, SyncWords};
use crate::job::tuning::RADIXES;

/// A round's stamp, which may wrap, above a byte: the member whose post is awaited, or one of the three below.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct WaitReason(u64);

const NOTHING: u8 = u8::MAX - 2;
const ALL: u8 = u8::MAX - 1;
const ROOM: u8 = u8::MAX;
const _: () = assert!(*RADIXES.end() <= NOTHING as usize);

impl WaitReason {
    /// A slot or a bank, which any member's leaving may free.
    pub const ROOM: Self = Self(ROOM as u64);

    /// If the member sleeps, it is for something else.
    pub const NOTHING: Self = Self(NOTHING as u64);

    /// The post of one member, or else those of all.
    #[inline(always)]
    pub fn posts(stamp: u64, member: Option<usize>) -> Self {
        Self(stamp << u8::BITS | member.map_or(ALL.into(), |member| member as u64))
    }

    pub fn of(memory: &BoardMemory, member: usize) -> Self {
        Self(memory.outboxes()[member].wait_reason.load(Relaxed))
    }

    #[inline(always)]
    pub fn publish(self, memory: &BoardMemory, me: usize) {
        memory.outboxes()[me].wait_reason.store(self.0, Relaxed);
    }

    pub fn may_be_met(self, memory: &BoardMemory) -> bool {
        let stamp = self.0 >> u8::BITS;
        let has_posted = |member| {
            let posted = memory.stamp(member, BoardCursor::<SLOTS, BANKS>::slot_at(stamp)).load(Relaxed);
            (posted.wrapping_sub(stamp) << u8::BITS).cast_signed() >= 0
        };
        match self.0 as u8 {
            NOTHING => false,
            ROOM => true,
            ALL => (0..memory.outboxes().len()).all(has_posted),
            member => has_posted(member.into()),
        }
    }
}
