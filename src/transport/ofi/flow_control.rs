//! Counts the frames between this rank and one peer: their order, and how many may be on their way.
//!
//! A receiver keeps a buffer posted for each frame that a peer may send, and tells how many it has dealt with and
//! posted again. So a flood waits at its origin. Providers need keep no order, since frames are numbered.

/// The most frames on their way to one peer. Records that find no room gather in one frame.
pub const MAX_IN_FLIGHT: u32 = 8;
/// The buffers that one peer can fill: its frames, two acknowledgments and a probe.
pub const SHARE: usize = MAX_IN_FLIGHT as usize + 3;

/// All counts wrap.
#[derive(Default)]
pub struct FlowControl {
    sent: u32,
    /// How many of those the peer has dealt with.
    confirmed: u32,
    /// Whether the peer has answered, and so has posted this rank's share. Until then one frame may go.
    pub is_known: bool,
    taken: u32,
    /// `taken` as the peer was last told it.
    told: u32,
    /// Whether the peer waits for an acknowledgment.
    pub is_ack_wanted: bool,
    has_taken_any: bool,
}

impl FlowControl {
    /// Whether another frame may go.
    pub fn is_open(&self) -> bool {
        self.unconfirmed() < if self.is_known { MAX_IN_FLIGHT } else { 1 }
    }

    pub fn unconfirmed(&self) -> u32 {
        self.sent.wrapping_sub(self.confirmed)
    }

    /// The `number` and `taken` of the next frame.
    pub fn numbers(&self) -> (u32, u32) {
        (self.sent, self.taken)
    }

    /// Notes that a frame has gone, with records or without.
    pub fn count_sent(&mut self, has_records: bool) {
        self.sent = self.sent.wrapping_add(has_records.into());
        (self.told, self.is_ack_wanted) = (self.taken, false);
    }

    /// Notes the `taken` of any frame from the peer, which may have been overtaken. Says whether it is news.
    pub fn confirm(&mut self, taken: u32) -> bool {
        let is_news = (1..=self.unconfirmed()).contains(&taken.wrapping_sub(self.confirmed));
        if is_news {
            self.confirmed = taken;
        }
        self.is_known = true;
        is_news
    }

    /// Whether the peer's frame with this number is the next to deal with.
    pub fn is_due(&self, number: u32) -> bool {
        number == self.taken
    }

    /// Whether such a frame can be on its way.
    pub fn is_expected(&self, number: u32) -> bool {
        number.wrapping_sub(self.taken) < MAX_IN_FLIGHT
    }

    /// Notes that the next frame has been dealt with. The first is acknowledged at once.
    pub fn count_taken(&mut self) {
        self.taken = self.taken.wrapping_add(1);
        self.is_ack_wanted |= !std::mem::replace(&mut self.has_taken_any, true);
    }

    /// Whether an acknowledgment must go, even if there are no records to go with it.
    pub fn owes_ack(&self) -> bool {
        self.is_ack_wanted || self.taken.wrapping_sub(self.told) >= MAX_IN_FLIGHT / 2
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        /// The network delivers in any order, and the counts wrap on the way.
        #[test]
        fn a_flood_stays_within_its_share_and_never_stalls(picks in vec(any::<usize>(), 400)) {
            let start = u32::MAX - 20;
            let end = || FlowControl { sent: start, confirmed: start, taken: start, told: start, ..FlowControl::default() };
            let (mut origin, mut target) = (end(), end());
            let (mut frames, mut early, mut acks) = (Vec::new(), Vec::new(), Vec::new());
            for pick in picks {
                while origin.is_open() {
                    frames.push(origin.numbers().0);
                    origin.count_sent(true);
                }
                prop_assert!(frames.len() + early.len() <= MAX_IN_FLIGHT as usize && acks.len() <= 3);
                prop_assert!(frames.len() + acks.len() > 0);
                let pick = pick % (frames.len() + acks.len());
                if pick >= frames.len() {
                    origin.confirm(acks.swap_remove(pick - frames.len()));
                    continue;
                }
                prop_assert!(target.is_expected(frames[pick]));
                early.push(frames.swap_remove(pick));
                while let Some(due) = early.iter().position(|&number| target.is_due(number)) {
                    early.swap_remove(due);
                    target.count_taken();
                }
                if target.owes_ack() {
                    acks.push(target.numbers().1);
                    target.count_sent(false);
                }
            }
            prop_assert!(target.taken.wrapping_sub(start) > 200);
        }
    }
}
