//! What ranks on different nodes say to each other about a window: a [`Letter`], and after it any records.
//!
//! Those of one origin are served in their order. Records follow each other with no padding and no room for
//! answers, which come back side by side.

use bytemuck::{Pod, Zeroable};

use crate::base::{Peer, Rank};
use crate::osc::epoch::noting;
use crate::transport::ofi::{self, Completion, Pace, Service};

/// The most bytes of records in one letter, and of their answers.
pub const ROOM: usize = ofi::MAX_REQUEST - size_of::<Letter>();

/// The first byte of the reply to records: they were carried out, and their answers follow.
pub const DONE: u8 = 1;
/// The lock is held, but there was no room to keep the records while it was not.
pub const AGAIN: u8 = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    /// Records. The lock is taken before them, if one is named.
    Work { lock: Option<Mode>, then: Then },
    /// A rank has come to a meeting.
    Signal { slot: u8, stamp: u64 },
    /// The sender has posted.
    Post,
    /// Asks for the start and end of the attached region with an address. Both are zero if there is none.
    Find(usize),
    /// The sender has detached the region that starts there.
    Forget(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Shared,
    Exclusive,
    /// Shared, as part of a lock on all ranks.
    Late,
}

/// What follows a letter's records.
#[derive(Clone, Copy, PartialEq)]
pub enum Then {
    Stay,
    Unlock {
        exclusive: bool,
    },
    /// The end of an epoch that `start` opened.
    Complete,
}

const LOCKS: [Option<Mode>; 4] = [None, Some(Mode::Shared), Some(Mode::Exclusive), Some(Mode::Late)];
const THENS: [Then; 4] =
    [Then::Stay, Then::Unlock { exclusive: false }, Then::Unlock { exclusive: true }, Then::Complete];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Letter {
    /// The receiver's name for the window.
    pub window: u64,
    word: u64,
    /// The sender's rank in it.
    sender: u32,
    /// The kind of [`Subject`], and its small parts.
    parts: [u8; 4],
}

impl Letter {
    pub fn sender(&self) -> Rank {
        Rank::at(self.sender as usize)
    }

    pub fn subject(&self) -> Subject {
        match self.parts.map(usize::from) {
            [0, lock, then, _] => Subject::Work { lock: LOCKS[lock], then: THENS[then] },
            [1, slot, ..] => Subject::Signal { slot: slot as u8, stamp: self.word },
            [2, ..] => Subject::Post,
            [3, ..] => Subject::Find(self.word as usize),
            _ => Subject::Forget(self.word as usize),
        }
    }
}

/// A rank of a window on another node, as this one writes to it.
#[derive(Clone, Copy)]
pub struct Address {
    pub peer: Peer,
    pub rank: Rank,
    /// Its name for the window.
    pub window: u64,
    pub sender: Rank,
}

impl Address {
    fn letter(&self, subject: Subject) -> Letter {
        fn number<T: PartialEq>(all: &[T], one: T) -> u8 {
            all.iter().position(|it| *it == one).expect("the list is complete") as u8
        }
        let (parts, word) = match subject {
            Subject::Work { lock, then } => ([0, number(&LOCKS, lock), number(&THENS, then), 0], 0),
            Subject::Signal { slot, stamp } => ([1, slot, 0, 0], stamp),
            Subject::Post => ([2, 0, 0, 0], 0),
            Subject::Find(address) => ([3, 0, 0, 0], address as u64),
            Subject::Forget(start) => ([4, 0, 0, 0], start as u64),
        };
        Letter { window: self.window, word, sender: self.sender.index() as u32, parts }
    }

    /// Sends a letter that gets no reply.
    pub fn tell(&self, subject: Subject, pace: Pace, records: &[u8]) {
        ofi::send_am(self.peer, Service::Windows, pace, bytemuck::bytes_of(&self.letter(subject)), records);
    }

    /// Sends a letter that gets one.
    ///
    /// # Safety
    /// `reply` stays, and is not touched, until the tally is clear.
    pub unsafe fn ask(
        &self,
        subject: Subject,
        pace: Pace,
        records: &[u8],
        reply: *mut [u8],
        tally: &Completion,
    ) {
        let letter = self.letter(subject);
        let head = bytemuck::bytes_of(&letter);
        // SAFETY: the caller's promise.
        unsafe {
            ofi::request_am(
                self.peer,
                Service::Windows,
                pace,
                head,
                records,
                reply.cast(),
                reply.len(),
                tally,
            )
        }
    }

    /// Whether the replies of a tally have come. If not, a deadlock report learns of that.
    pub fn has_replied(&self, tally: &Completion) -> bool {
        let words = || format!("a reply from rank {} of a window", self.rank);
        noting(tally.is_done().then_some(()), Some(self.peer), words).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_subject_reads_as_it_was_written() {
        let address = Address { peer: Peer(1), rank: Rank(1), window: 7, sender: Rank(99_999) };
        let work = LOCKS.into_iter().flat_map(|lock| THENS.map(|then| Subject::Work { lock, then }));
        let signal = Subject::Signal { slot: 26, stamp: u64::MAX };
        for subject in work.chain([signal, Subject::Post, Subject::Find(usize::MAX), Subject::Forget(8)]) {
            let letter = address.letter(subject);
            assert!(letter.subject() == subject && letter.sender() == address.sender && letter.window == 7);
        }
    }
}
