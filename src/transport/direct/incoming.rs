//! The receiver's side of a long message with a descriptor, and its choice of when to pull.
//!
//! Between distant cores a push is twice as fast as a pull, and the kernel's copy beats packets only on some
//! processors. So the receiver keeps timing its pulls against what the sender says of its own copies. It pulls if that
//! pays, and whatever it costs once the sender has stood still for a moment.

use std::ops::Range;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;

use super::descriptor::{DescriptorTable, HeldDescriptor, Sink, Source};
use super::{DescriptorId, FIRST_PIECE, Offer, PeerBuffer, Pieces, SHARED_FROM};
use crate::base::counters::{Counter, count_by};
use crate::base::{Peer, Result};
use crate::datatype::Buffer;
use crate::shm::claims::Side;
use crate::shm::kernel_copy::{CopyDirection, PeerMemory};
use crate::transport::Transport;

/// A sender that has done nothing for so long is outside MPI, or busy with others.
const GRACE: Duration = Duration::from_micros(5);
/// One that is in MPI may spend so long in the page faults of a new chunk.
const FAULTS: Duration = Duration::from_micros(50);
/// Where ranks take turns on a CPU, each one before it may need so long.
const TURN: Duration = Duration::from_micros(250);
/// Pulling pays while it costs at most so many halves of the sender's copy: by the kernel, and from a mapped buffer.
const HALVES: [u32; 2] = [2, 3];
/// While it does not, one piece is pulled for so many bytes, to see whether that has changed.
const PROBE_PERIOD: usize = 16 << 20;
const MOST_DOUBLINGS: u32 = 8;
const SAMPLES: usize = 3;
/// A piece of this length says more than any probe, which finds the end of a message in the cache.
const TELLING: usize = 512 << 10;

/// The last costs of one way to pull, in picoseconds a byte. An interrupt or a page fault only ever adds to one.
#[derive(Default)]
struct PullCosts {
    samples: [u32; SAMPLES],
    taken: usize,
    /// The bytes of messages since the last sample.
    untimed: usize,
    /// The cost up to which pulling pays, and how often in a row a probe has wrongly said that it does.
    most: u32,
    doublings: u32,
}

impl PullCosts {
    fn least(&self) -> u32 {
        self.samples.into_iter().min().unwrap_or(0)
    }

    fn add(&mut self, time: Duration, bytes: usize) {
        let cost = (time.as_nanos() * 1000 / bytes as u128).min(u32::MAX.into()) as u32;
        if bytes >= TELLING && self.least() != 0 {
            let was_misled = self.least() <= self.most && cost > self.most;
            self.doublings = if cost <= self.most {
                0
            } else {
                MOST_DOUBLINGS.min(self.doublings + u32::from(was_misled))
            };
            self.samples.fill(cost);
        }
        self.samples[self.taken % SAMPLES] = cost;
        (self.taken, self.untimed) = (self.taken.wrapping_add(1), 0);
    }

    /// Pulling pays up to the cost `most`, which is zero while that is not known.
    fn policy(&mut self, most: u32, len: usize) -> Policy {
        (self.most, self.untimed) = (most, self.untimed.saturating_add(len));
        match self.least() {
            _ if most == 0 => Policy::Wait,
            0 => Policy::Probe,
            least if least <= most => Policy::Pull,
            _ if self.untimed >= PROBE_PERIOD << self.doublings => Policy::Probe,
            _ => Policy::Wait,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Policy {
    Pull,
    /// It pulls one piece, and then waits.
    Probe,
    /// It pulls only while the sender stands still.
    Wait,
}

/// What a receiver remembers of one sender.
#[derive(Default)]
pub struct Puller {
    table: Option<DescriptorTable>,
    /// `None` until the kernel has been asked.
    memory: Option<Option<PeerMemory>>,
    /// Of the kernel's copy, and of mapped buffers.
    costs: [PullCosts; 2],
}

pub struct Incoming {
    /// It is dropped before the offer.
    descriptor: HeldDescriptor,
    offer: Option<Offer>,
    source: Source,
    mapped: Option<PeerBuffer>,
    /// The bytes that do not go ahead.
    rest: Range<usize>,
    pulled: usize,
    /// `None` if it cannot pull.
    policy: Option<Policy>,
    pieces: Pieces,
    grace: Duration,
    /// How far the sender had come when that last changed, and since when it has been seen to stand still.
    seen: (usize, usize),
    still_since: Option<Instant>,
}

impl Incoming {
    /// Takes up the descriptor of a message that a receive has just matched, in a table at an offset. The CTS must follow.
    ///
    /// # Safety
    /// The buffer stays that of this receive until the result is dropped or [withdrawn](Self::withdraw).
    pub unsafe fn new(
        (transport, puller): (&Transport, &mut Puller),
        (from, table, id): (Peer, u64, DescriptorId),
        data: &Buffer<'_>,
        rest: Range<usize>,
        may_move: bool,
    ) -> Result<Self> {
        let (engine, other, len) = (transport.engine, transport.engine.peers.get(from), rest.end);
        let table = puller.table.clone().map_or_else(|| DescriptorTable::open(other.memory, table), Ok)?;
        let descriptor =
            HeldDescriptor { table: puller.table.insert(table).clone(), id, side: Side::Receiver, other };
        // SAFETY: the RTS has come.
        let (source, fits) = (unsafe { descriptor.get().source.get().read() }, data.len() >= len);
        // SAFETY: the caller's promise.
        let offer =
            fits.then(|| unsafe { Offer::new(engine.job(), transport.share, &data.slice(0, len), may_move) });
        let (offer, is_crowded) = (offer.flatten(), engine.is_oversubscribed());
        let is_mapped = source.key.is_some();
        let can_pull = fits && (is_mapped || source.address != 0 && data.as_contiguous().is_some());
        let policy = can_pull.then(|| match offer {
            Some(_) if !is_mapped || len < SHARED_FROM && !is_crowded => Policy::Wait,
            _ => {
                let (way, senders_cost) =
                    (usize::from(is_mapped), source.costs[usize::from(offer.is_none())]);
                puller.costs[way].policy(senders_cost.saturating_mul(HALVES[way]) / 2, len)
            }
        });
        let key = offer.as_ref().map_or(Zeroable::zeroed(), Offer::key);
        // SAFETY: the CTS has not gone.
        unsafe {
            descriptor.get().sink.get().write(Sink { key, is_shared: (policy == Some(Policy::Pull)).into() })
        };
        // Packets would cost the receiver a copy too, so it leaves the sender as little as it can.
        let takes_all = policy == Some(Policy::Pull) && (offer.is_none() || is_crowded);
        let pieces = Pieces(if takes_all { TELLING } else { FIRST_PIECE });
        let grace = if is_crowded { TURN * engine.job().locality.ranks_per_cpu() as u32 } else { GRACE };
        let (mapped, pulled, seen, still_since) = Default::default();
        Ok(Self { descriptor, offer, source, mapped, rest, pulled, policy, pieces, grace, seen, still_since })
    }

    /// Whether the buffer has the whole message, of which so many bytes have `arrived` in packets.
    pub fn finish(&mut self, data: &Buffer<'_>, arrived: usize) -> bool {
        let Range { start, end } = self.rest;
        // While packets stream, the sender keeps the descriptor's cache line.
        let may_be_pushed = self.offer.is_some() || data.is_empty();
        let pushed = start..if may_be_pushed { self.descriptor.get().claims.pushed() } else { start };
        let is_whole = arrived + pushed.len() + self.pulled == end;
        self.offer.iter().filter(|_| is_whole).for_each(|offer| offer.collect(data, pushed.clone()));
        is_whole
    }

    /// Pulls a piece if that is due, and says whether it did. `is_idle` says that the lane has nothing else to do.
    pub fn pull(
        &mut self,
        (transport, puller): (&Transport, &mut Puller),
        data: &Buffer<'_>,
        arrived: usize,
        is_idle: bool,
    ) -> bool {
        let is_due = match self.policy {
            None => false,
            Some(Policy::Pull | Policy::Probe) => is_idle || self.offer.is_none(),
            Some(Policy::Wait) => is_idle && self.has_stood_still(arrived),
        };
        if !is_due {
            return false;
        }
        let Self { descriptor, source, mapped, .. } = self;
        if source.key.is_some() && mapped.is_none() {
            // SAFETY: the buffer is read only under a claim.
            *mapped = unsafe { PeerBuffer::open(descriptor.other.memory, &source.key) }.ok();
        }
        let open = || transport.engine.job().kernel_copy()?.open(source.process);
        let memory = if source.key.is_some() { &None } else { &*puller.memory.get_or_insert_with(open) };
        if mapped.is_none() && memory.is_none() {
            self.policy = None;
            return false;
        }
        let mut time = Duration::ZERO;
        let copy = |range: Range<usize>| {
            let start = Instant::now();
            let is_copied = match (&*mapped, memory, data.as_contiguous()) {
                (Some(mapped), ..) => (data.copy_range_from(mapped.get(), range), true).1,
                // SAFETY: the range is within the message, which fits this receive's buffer.
                (None, Some(memory), Some(to)) => unsafe {
                    memory.copy(
                        CopyDirection::Read,
                        to.add(range.start),
                        source.address + range.start,
                        range.len(),
                    )
                },
                _ => false,
            };
            time = start.elapsed();
            is_copied
        };
        let is_shared = self.policy == Some(Policy::Pull) && self.offer.is_some() && self.grace == GRACE;
        let Some(pulled) = descriptor.get().claims.pull(self.rest.end, self.pieces.next(is_shared), copy)
        else {
            self.policy = None;
            return false;
        };
        descriptor.other.control.wakeup.wake();
        self.pulled += pulled;
        count_by(if mapped.is_some() { Counter::PulledBytes } else { Counter::KernelBytes }, pulled);
        let costs = &mut puller.costs[usize::from(mapped.is_some())];
        if pulled >= FIRST_PIECE {
            costs.add(time, pulled);
        }
        // The rest of a long message is not left to a kernel that has proved slow.
        let is_slow = mapped.is_none() && costs.least() > costs.most;
        if pulled == 0 {
            // The kernel is asked again for the next message, unless it has refused for good.
            (self.policy, puller.memory) = (None, None);
        } else if self.policy == Some(Policy::Probe) || is_slow {
            self.policy = Some(Policy::Wait);
        }
        true
    }

    /// Whether the sender has neither sent nor claimed anything for a while, and is not copying.
    fn has_stood_still(&mut self, arrived: usize) -> bool {
        if std::mem::replace(&mut self.seen.0, arrived) != arrived {
            (self.still_since, self.pieces) = (None, Pieces(FIRST_PIECE));
            return false;
        }
        let time = self.still_since.get_or_insert_with(Instant::now).elapsed();
        if time < self.grace || time < FAULTS && !self.descriptor.other.control.is_away() {
            return false;
        }
        let (unclaimed, is_pushing) = self.descriptor.get().claims.look(self.rest.end);
        let before = std::mem::replace(&mut self.seen.1, unclaimed.start).max(self.rest.start);
        let is_still = !is_pushing && before == unclaimed.start;
        self.still_since.take_if(|_| !is_still);
        is_still
    }

    /// Takes the buffer back from the sender, and leaves it empty. The rest of the message comes in packets.
    pub fn withdraw(&mut self) {
        self.descriptor.close();
        (self.offer, self.policy) = (None, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receiver_pulls_while_that_is_about_as_fast_as_the_senders_copy_and_else_probes_now_and_then() {
        let (mut costs, len) = (PullCosts::default(), 1 << 20);
        let mut run = |cost: u64, messages| {
            Vec::from_iter((0..messages).map(|_| {
                let policy = costs.policy(30, len);
                if policy != Policy::Wait {
                    costs.add(Duration::from_nanos(cost), 1000);
                }
                policy
            }))
        };
        assert_eq!(run(25, 5), [Policy::Probe, Policy::Probe, Policy::Probe, Policy::Pull, Policy::Pull]);
        let far = run(60, 3 + 32);
        assert_eq!(far[..4], [Policy::Pull, Policy::Pull, Policy::Pull, Policy::Wait]);
        assert_eq!(far.iter().filter(|&&policy| policy == Policy::Probe).count(), 2);
        assert_eq!(run(25, 17)[14..], [Policy::Wait, Policy::Probe, Policy::Pull]);
    }

    #[test]
    fn probes_that_mislead_become_rare() {
        let (mut costs, mut pulls) = (PullCosts::default(), 0);
        for _ in 0..1000 {
            match costs.policy(30, PROBE_PERIOD) {
                Policy::Probe => costs.add(Duration::from_nanos(20), 1000),
                Policy::Pull => {
                    costs.add(Duration::from_micros(50), 1_000_000);
                    pulls += 1;
                }
                Policy::Wait => {}
            }
        }
        assert!((5..15).contains(&pulls), "{pulls}");
    }
}
