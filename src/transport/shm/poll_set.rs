//! The channels to one lane, and which of them it polls.
//!
//! A channel that rings the doorbell becomes *hot*, and is polled directly. When many are hot, those that
//! have gone quiet *cool*: they are asked to ring again, polled until the next sweep, and then dropped.
//! So the cost of polling follows the peers that talk now, not those that ever did.

use std::time::Instant;

use rustc_hash::FxHashMap;

use super::budget::Budget;
use super::channel::Pair;
use super::rx::ShmRx;
use crate::base::Peer;
use crate::runtime::Engine;
use crate::shm::{Announced, Doorbell, STORE_DELAY, Silenced};
use crate::transport::reserve::Reserve;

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

pub struct PollSet {
    engine: &'static Engine,
    budget: &'static Budget,
    reserve: &'static Reserve,
    pub doorbell: &'static Doorbell,
    pub channels: Vec<ShmRx>,
    heat: Vec<Heat>,
    /// For each peer with a channel in either direction.
    pub pairs: FxHashMap<Peer, Pair>,
    by_name: FxHashMap<u64, usize>,
    /// The channels that are not cold.
    pub polled: Vec<usize>,
    sweeps: Sweeps,
}

#[derive(Default)]
struct Sweeps {
    /// For the channels that have rung, and have not been asked to ring again.
    silenced: Vec<Option<Silenced<'static>>>,
    polls: usize,
    last: Option<Instant>,
    audited: usize,
}

impl PollSet {
    pub fn new(
        engine: &'static Engine,
        budget: &'static Budget,
        reserve: &'static Reserve,
        lane: usize,
    ) -> Self {
        let (channels, heat, pairs, by_name, polled, sweeps) = Default::default();
        let doorbell = &engine.control.rx.doorbells[lane];
        Self { engine, budget, reserve, doorbell, channels, heat, pairs, by_name, polled, sweeps }
    }

    pub fn pair(&mut self, peer: Peer) -> Pair {
        self.pairs.entry(peer).or_insert_with(|| Pair::new(self.budget)).clone()
    }

    /// Starts to poll the channels that have rung the doorbell.
    #[inline(always)]
    pub fn answer_doorbell(&mut self) {
        if let Some(top) = self.doorbell.take() {
            self.add_stack(top);
        }
    }

    #[cold]
    fn add_stack(&mut self, top: Announced) {
        let (engine, mut next) = (self.engine, Some(top));
        while let Some(announced) = next {
            let name = announced.name();
            let index = *self.by_name.entry(name).or_insert(self.channels.len());
            if index == self.channels.len() {
                // SAFETY: the name came from this lane's doorbell, and it is new.
                let rx = unsafe { ShmRx::open(engine, self.reserve, name, |peer| self.pair(peer)) };
                self.channels.push(engine.or_abort(rx));
                self.heat.push(Heat::Cold);
                self.sweeps.silenced.push(None);
            }
            if std::mem::replace(&mut self.heat[index], Heat::Hot) == Heat::Cold {
                self.polled.push(index);
            }
            let (silenced, rest) = announced.pop(self.channels[index].doorbell_entry());
            (self.sweeps.silenced[index], next) = (Some(silenced), rest);
        }
    }

    /// Frees the channel from a peer, and gives its index if there was one. The last channel gets that index.
    ///
    /// # Safety
    /// The peer has ended, and this lane's sending end to it is gone.
    pub unsafe fn close(&mut self, peer: Peer) -> Option<usize> {
        self.pairs.remove(&peer);
        let index = self.channels.iter().position(|rx| rx.peer == peer)?;
        let last = self.channels.len() - 1;
        let stays = |number: &mut usize| {
            let stays = *number != index;
            *number = if *number == last { index } else { *number };
            stays
        };
        self.polled.retain_mut(stays);
        self.by_name.retain(|_, number| stays(number));
        self.heat.swap_remove(index);
        self.sweeps.silenced.swap_remove(index);
        // SAFETY: the caller's promise.
        unsafe { self.channels.swap_remove(index).close() };
        Some(index)
    }

    /// Notes that packets were taken from a channel, which has made room for its sender.
    #[inline(always)]
    pub fn touch(&mut self, index: usize) {
        self.channels[index].wake_sender();
        // A cooling channel gets hot only by the doorbell, since it may be on that stack.
        if self.heat[index] == Heat::Quiet {
            self.heat[index] = Heat::Hot;
        }
    }

    /// Counts a round of polling, and now and then cools what is quiet.
    #[inline(always)]
    pub fn tick(&mut self, thorough: bool) {
        if self.channels.len() > ALWAYS_HOT {
            self.sweeps.polls += self.polled.len() + 1;
            if thorough || self.sweeps.polls >= POLLS_A_SWEEP {
                self.sweep();
            }
        }
    }

    #[inline(never)]
    fn sweep(&mut self) {
        self.sweeps.polls = 0;
        if self.sweeps.last.is_some_and(|last| last.elapsed() < 4 * STORE_DELAY) {
            return;
        }
        let mut spare = self.polled.iter().filter(|&&index| self.heat[index] != Heat::Cooling).count();
        self.polled.retain(|&index| {
            let (rx, heat) = (&self.channels[index], &mut self.heat[index]);
            match *heat {
                Heat::Hot => *heat = Heat::Quiet,
                Heat::Quiet if spare > ALWAYS_HOT => {
                    self.sweeps.silenced[index].take().expect("a quiet channel has rung").rearm();
                    (*heat, spare) = (Heat::Cooling, spare - 1);
                }
                Heat::Cooling if !rx.has_packet() => *heat = Heat::Cold,
                _ => {}
            }
            *heat != Heat::Cold
        });
        // Finds a packet that neither rang nor showed within that time, should there ever be one.
        let audited = (self.sweeps.audited + 1) % self.channels.len();
        if self.heat[audited] == Heat::Cold && self.channels[audited].has_packet() {
            self.heat[audited] = Heat::Cooling;
            self.polled.push(audited);
        }
        (self.sweeps.audited, self.sweeps.last) = (audited, Some(Instant::now()));
    }
}
