//! Divides one long transfer between its two processes, so that both can work on it and either can finish alone.
//!
//! The sender claims bytes from the front, and pushes them into the receiver's buffer or sends them in packets. The
//! receiver claims bytes from the back, and pulls them from the sender's buffer. Each side can close its own buffer,
//! and then learns when the other's last copy is over. Positions are bytes of the message.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::shm::sync::AtomicU64;

/// Claims start at multiples of this.
const UNIT: usize = 64;
/// The state has the first unit that is unclaimed, and above that the first that the receiver has claimed.
const BITS: u32 = 29;
const MASK: u64 = (1 << BITS) - 1;

/// One of the two processes. Each has three flags in the state.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Sender,
    Receiver,
}

impl Side {
    /// It still uses the claims.
    fn holds(self) -> u64 {
        1 << (2 * BITS + self as u32)
    }

    /// The other side is copying to or from its buffer.
    fn is_accessed(self) -> u64 {
        self.holds() << 2
    }

    /// The other side may not start to.
    fn is_closed(self) -> u64 {
        self.holds() << 4
    }
}

#[derive(Default)]
#[repr(C)]
pub struct Claims {
    state: AtomicU64,
    /// Where the last push has ended, or else where the claims began. All pushes come before any packet.
    pushed: AtomicU64,
}

fn unclaimed(state: u64, len: usize) -> Range<usize> {
    let [front, back] = [state, state >> BITS].map(|units| ((units & MASK) as usize * UNIT).min(len));
    front..back
}

fn units(bytes: usize) -> u64 {
    bytes.div_ceil(UNIT) as u64
}

impl Claims {
    /// The longest message.
    pub const LONGEST: usize = MASK as usize * UNIT;

    /// Whether both sides have let go, and done all that they did with what is kept beside the claims.
    pub fn is_free(&self) -> bool {
        self.state.load(Acquire) & (Side::Sender.holds() | Side::Receiver.holds()) == 0
    }

    /// Has both sides hold claims that were free, for the rest of a message. A packet publishes this.
    pub fn begin(&self, rest: Range<usize>) {
        assert!(rest.start.is_multiple_of(UNIT) && rest.start <= rest.end && rest.end <= Self::LONGEST);
        self.pushed.store(rest.start as u64, Relaxed);
        let holders = Side::Sender.holds() | Side::Receiver.holds();
        self.state.store(holders | units(rest.end) << BITS | units(rest.start), Relaxed);
    }

    pub fn let_go(&self, side: Side) {
        self.state.fetch_and(!side.holds(), Release);
    }

    /// The bytes that nobody has claimed of a message of `len`, and whether a push is under way.
    pub fn look(&self, len: usize) -> (Range<usize>, bool) {
        let state = self.state.load(Relaxed);
        (unclaimed(state, len), state & Side::Receiver.is_accessed() != 0)
    }

    /// Whether all is claimed, and the receiver has done with the sender's buffer.
    pub fn is_sent(&self, len: usize) -> bool {
        let state = self.state.load(Acquire);
        unclaimed(state, len).is_empty() && state & Side::Sender.is_accessed() == 0
    }

    /// Claims about as many bytes as `most` gives for those that are left. With `accessed`, they are to be copied to or
    /// from the buffer of that side, which must not be closed.
    fn claim(
        &self,
        by: Side,
        accessed: Option<Side>,
        len: usize,
        most: impl Fn(usize) -> usize,
    ) -> Option<Range<usize>> {
        let mut claimed = 0..0;
        let change = |state| {
            let left = unclaimed(state, len);
            if left.is_empty() || accessed.is_some_and(|side| state & side.is_closed() != 0) {
                return None;
            }
            let taken = units(most(left.len()).clamp(1, left.len()));
            let state = match by {
                Side::Sender => state + taken,
                Side::Receiver => state - (taken << BITS),
            };
            let rest = unclaimed(state, len);
            claimed = if by == Side::Sender { left.start..rest.start } else { rest.end..left.end };
            Some(state | accessed.map_or(0, Side::is_accessed))
        };
        self.state.fetch_update(Relaxed, Relaxed, change).ok().map(|_| claimed)
    }

    /// Claims bytes to send in packets.
    pub fn claim_to_send(&self, len: usize, most: usize) -> Option<Range<usize>> {
        self.claim(Side::Sender, None, len, |_| most)
    }

    /// Claims bytes and has `copy` push them. Gives where they end, unless there are none or the buffer is closed.
    pub fn push(
        &self,
        len: usize,
        most: impl Fn(usize) -> usize,
        copy: impl FnOnce(Range<usize>),
    ) -> Option<usize> {
        let range = self.claim(Side::Sender, Some(Side::Receiver), len, most)?;
        copy(range.clone());
        self.pushed.store(range.end as u64, Release);
        self.state.fetch_and(!Side::Receiver.is_accessed(), Release);
        Some(range.end)
    }

    /// The end of the bytes that have been pushed.
    pub fn pushed(&self) -> usize {
        self.pushed.load(Acquire) as usize
    }

    /// Claims bytes and has `copy` pull them. Gives their number, which is zero if that has failed and left them
    /// unclaimed. `None` if there are none, or the buffer is closed.
    pub fn pull(
        &self,
        len: usize,
        most: impl Fn(usize) -> usize,
        copy: impl FnOnce(Range<usize>) -> bool,
    ) -> Option<usize> {
        let range = self.claim(Side::Receiver, Some(Side::Sender), len, most)?;
        let pulled = if copy(range.clone()) { range.len() } else { 0 };
        self.state.fetch_sub(Side::Sender.is_accessed() - (units(range.len() - pulled) << BITS), Release);
        Some(pulled)
    }

    /// Closes a side's buffer, and says whether the other side has done with it. If not, it is to be called again.
    pub fn close(&self, side: Side) -> bool {
        self.state.fetch_or(side.is_closed(), Acquire) & side.is_accessed() == 0
    }
}
