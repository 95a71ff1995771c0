//! Which channels a lane polls.
//!
//! A channel that rings the bell becomes *hot*, and is polled directly. When many are hot, those that
//! have gone quiet *cool*: they are asked to ring again, polled until the next sweep, and then dropped.
//! So the cost of polling follows the peers that talk now, not those that ever did.

use std::time::Instant;

use rustc_hash::FxHashMap;

use super::channel::Pair;
use super::rx::ShmRx;
use crate::base::Peer;
use crate::runtime::engine;
use crate::shm::{Announced, STORE_DELAY, Silenced};

/// So many channels are polled for good.
const ALWAYS_HOT: usize = 4;
/// Channels polled between two looks at the clock.
const POLLS_A_SWEEP: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Heat {
    /// A packet came since the last sweep.
    Hot,
    Quiet,
    /// Polled still, but its sender will ring.
    Cooling,
    Cold,
}

#[derive(Default)]
pub struct PollSet {
    pub channels: Vec<ShmRx>,
    heat: Vec<Heat>,
    /// For each hot or quiet channel, the right to have it ring again.
    silenced: Vec<Option<Silenced<'static>>>,
    pub pairs: FxHashMap<Peer, Pair>,
    by_name: FxHashMap<u64, usize>,
    /// The inlets that are not cold.
    pub polled: Vec<usize>,
    polls: usize,
    swept: Option<Instant>,
    audited: usize,
}

impl PollSet {
    /// Starts to poll the channels on a stack taken from the bell.
    #[cold]
    pub fn answer(&mut self, top: Announced) {
        let mut next = Some(top);
        while let Some(announced) = next {
            let name = announced.name();
            let index = *self.by_name.entry(name).or_insert_with(|| {
                let hand = |peer| *self.pairs.entry(peer).or_insert_with(Pair::new);
                self.channels.push(engine().or_abort(ShmRx::open(name, hand)));
                self.heat.push(Heat::Cold);
                self.silenced.push(None);
                self.channels.len() - 1
            });
            if std::mem::replace(&mut self.heat[index], Heat::Hot) == Heat::Cold {
                self.polled.push(index);
            }
            let (silenced, rest) = announced.pop(self.channels[index].tag());
            (self.silenced[index], next) = (Some(silenced), rest);
        }
    }

    /// Takes out an inlet that will not ring again. The last one gets its number.
    pub fn remove(&mut self, index: usize) -> ShmRx {
        let last = self.channels.len() - 1;
        let stays = |number: &mut usize| {
            let stays = *number != index;
            *number = if *number == last { index } else { *number };
            stays
        };
        self.polled.retain_mut(stays);
        self.by_name.retain(|_, number| stays(number));
        self.heat.swap_remove(index);
        self.silenced.swap_remove(index);
        self.channels.swap_remove(index)
    }

    /// Notes that packets were taken from an inlet, which has made room for its sender.
    #[inline(always)]
    pub fn touch(&mut self, index: usize) {
        self.channels[index].wake_sender();
        // A cooling channel gets hot only by the bell, since it may be on the stack.
        if self.heat[index] == Heat::Quiet {
            self.heat[index] = Heat::Hot;
        }
    }

    /// Counts a round of polling, and now and then cools what is quiet.
    #[inline(always)]
    pub fn tick(&mut self, thorough: bool) {
        if self.channels.len() > ALWAYS_HOT {
            self.polls += self.polled.len() + 1;
            if thorough || self.polls >= POLLS_A_SWEEP {
                self.sweep();
            }
        }
    }

    #[inline(never)]
    fn sweep(&mut self) {
        self.polls = 0;
        if self.swept.is_some_and(|swept| swept.elapsed() < 4 * STORE_DELAY) {
            return;
        }
        let mut spare = self.polled.iter().filter(|&&index| self.heat[index] != Heat::Cooling).count();
        self.polled.retain(|&index| {
            let (inlet, heat) = (&self.channels[index], &mut self.heat[index]);
            match *heat {
                Heat::Hot => *heat = Heat::Quiet,
                Heat::Quiet if spare > ALWAYS_HOT => {
                    self.silenced[index].take().expect("a channel has rung before it is quiet").rearm();
                    (*heat, spare) = (Heat::Cooling, spare - 1);
                }
                Heat::Cooling if !inlet.has_packet() => *heat = Heat::Cold,
                _ => {}
            }
            *heat != Heat::Cold
        });
        // Finds a packet that neither rang nor showed within the grace time, should there ever be one.
        self.audited = (self.audited + 1) % self.channels.len();
        if self.heat[self.audited] == Heat::Cold && self.channels[self.audited].has_packet() {
            self.heat[self.audited] = Heat::Cooling;
            self.polled.push(self.audited);
        }
        self.swept = Some(Instant::now());
    }
}
