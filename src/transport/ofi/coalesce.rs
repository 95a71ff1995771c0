//! Tells when short sends follow each other so closely that they should share frames.
//!
//! A network message costs microseconds, whatever its length. The first ones to a peer go at once all the same,
//! since a program that starts a few sends and then computes wants them on their way.

use std::time::{Duration, Instant};

use crate::base::Peer;

/// The longest message that is held back.
pub const SHORT: usize = 16 << 10;
/// So many messages to one peer are not.
const LEADING: usize = 2;
/// A longer pause between two sends ends the coalescing.
const PAUSE: Duration = Duration::from_micros(5);
/// Sends to more peers than this start it anew, which bounds the search.
const WIDEST: usize = 64;

/// The sends since the program last waited, tested or paused.
#[derive(Default)]
pub struct Coalescer {
    /// The peers of those that went at once.
    leaders: Vec<Peer>,
    last: Option<Instant>,
}

impl Coalescer {
    /// Counts a send, and says whether it is to wait for those that follow.
    pub fn holds(&mut self, to: Peer) -> bool {
        if self.last.is_none_or(|last| last.elapsed() > PAUSE) || self.leaders.len() > WIDEST * LEADING {
            self.leaders.clear();
        }
        let holds = self.leaders.iter().filter(|&&peer| peer == to).count() == LEADING;
        self.leaders.extend((!holds).then_some(to));
        holds
    }

    /// Notes that the send has returned. Its own time is no pause.
    pub fn resume(&mut self) {
        self.last = Some(Instant::now());
    }

    pub fn end(&mut self) {
        self.last = None;
    }
}
