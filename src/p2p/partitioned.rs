//! Messages whose parts become ready one by one.
//!
//! There is no handshake. Both sides count what they have set up for each partner and tag, and derive a
//! private context from that count. There each of the sender's partitions is one message. Its tag holds
//! the partition's index, so its length gives its place, and whether it ends the round. Messages keep
//! their order, so the sender may be rounds ahead.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};

use super::{Mode, Request, Status, isend, matched_probe};
use crate::base::error::{ensure, error};
use crate::base::lock::{Lock, lock};
use crate::base::{Peer, Rank, Result};
use crate::datatype::Buffer;
use crate::runtime::{Awaited, Context, Envelope, Pattern, Task, awaiting, engine, until};

/// The most partitions of a message. Each may need a request, and a lane holds twice as many of those.
pub const MOST_PARTITIONS: usize = 1 << 21;

/// The other end of a partitioned message.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Partner {
    Receiver(Rank),
    Sender(Rank),
}

/// How many partitioned messages a communicator has set up, for each partner and tag.
#[derive(Default)]
pub struct Pairings(Mutex<BTreeMap<(Partner, i32), u64>>);

impl Pairings {
    /// The next one, on a communicator with the context `base`.
    pub fn next(&self, base: Context, partner: Partner, tag: i32) -> Pairing {
        let mut counts = lock(&self.0);
        let count = counts.entry((partner, tag)).or_default();
        *count += 1;
        let (Partner::Receiver(source) | Partner::Sender(source)) = partner;
        let known = Envelope { context: base, source, tag };
        Pairing { private: base.part(2).derive(tag as u64).derive(*count), known }
    }
}

/// One end of a partitioned message.
#[derive(Clone, Copy)]
pub struct Pairing {
    private: Context,
    /// What the program has named, with the partner as the source.
    known: Envelope,
}

impl Pairing {
    fn awaiting(self, words: &'static str) {
        awaiting(|| Awaited::Private(self.private, words, self.known));
    }
}

fn check_index(index: i32, partitions: usize) -> Result<usize> {
    ensure!((0..partitions as i32).contains(&index), Arg, "there is no partition {index} among {partitions}");
    Ok(index as usize)
}

/// The sending end.
pub struct Sender {
    /// `None` if the data goes nowhere. The rank is the sender's own.
    to: Option<(Peer, Rank, Pairing)>,
    data: Buffer<'static>,
    round: Lock<Round>,
}

struct Round {
    ready: Vec<bool>,
    /// How many of `ready` are false.
    unready: usize,
    sends: VecDeque<Request>,
}

impl Sender {
    /// Cuts `data` into equal partitions.
    pub fn new(to: Option<(Peer, Rank, Pairing)>, data: Buffer<'static>, partitions: usize) -> Self {
        let round = Round { ready: vec![true; partitions], unready: 0, sends: VecDeque::new() };
        // SAFETY: the engine is entered by two threads only once they are allowed.
        Self { to, data, round: unsafe { Lock::new(round) } }
    }

    /// Begins a round.
    pub fn start(&self) {
        let mut round = self.round.lock();
        round.ready.fill(false);
        round.unready = round.ready.len();
        if round.unready == 0 {
            self.send(&mut round, 0, &Buffer::empty());
        }
    }

    /// Sends partitions. It sends none if one of them does not exist, was ready before or is listed twice.
    pub fn ready(&self, indices: impl Iterator<Item = i32> + Clone) -> Result<()> {
        let mut round = self.round.lock();
        let partitions = round.ready.len();
        indices.clone().try_for_each(|index| check_index(index, partitions).map(drop))?;
        let indices = indices.map(|index| index as usize);
        for (marked, index) in indices.clone().enumerate() {
            if std::mem::replace(&mut round.ready[index], true) {
                indices.take(marked).for_each(|index| round.ready[index] = false);
                return Err(error!(Arg, "partition {index} is ready already"));
            }
        }
        for index in indices {
            round.unready -= 1;
            let len = self.data.len() / partitions;
            self.send(&mut round, index, &self.data.slice(index * len, len));
        }
        if round.unready == 0 {
            // Another thread may be waiting for the round.
            engine().control.wakeup.wake();
        }
        Ok(())
    }

    fn send(&self, round: &mut Round, index: usize, data: &Buffer<'static>) {
        let Some((to, source, pairing)) = self.to else { return };
        let tag = (index << 1 | usize::from(round.unready == 0)) as i32;
        let mut send = isend(to, Envelope { context: pairing.private, source, tag }, data, Mode::Standard);
        if send.take().is_none() {
            round.sends.push_back(send);
        }
    }

    /// Whether the round is complete. It makes no progress.
    pub fn is_done(&self) -> bool {
        let mut round = self.round.lock();
        while round.sends.pop_front_if(|send| send.take().is_some()).is_some() {}
        let is_done = round.unready == 0 && round.sends.is_empty();
        if let Some((.., pairing)) = self.to.filter(|_| !is_done) {
            let words = ["the receipt of partitions by", "MPI_Pready on partitions to"];
            pairing.awaiting(words[usize::from(round.unready > 0)]);
        }
        is_done
    }
}

/// The receiving end.
pub struct Receiver {
    /// `None` if the data comes from nowhere.
    from: Option<Pairing>,
    data: Buffer<'static>,
    /// The bytes that each partition lacks. Only the round's task writes them while it runs.
    missing: Box<[AtomicUsize]>,
}

impl Receiver {
    /// Cuts `data` into equal partitions.
    pub fn new(from: Option<Pairing>, data: Buffer<'static>, partitions: usize) -> Self {
        Self { from, data, missing: (0..partitions).map(|_| AtomicUsize::new(0)).collect() }
    }

    /// Begins a round, unless there is no sender.
    pub fn start(self: &Arc<Self>) -> Option<Task<Status>> {
        let from = self.from?;
        // Empty partitions arrive when the round ends, and not before the sender has begun it.
        self.missing.iter().for_each(|missing| missing.store(self.partition_len().max(1), Relaxed));
        Some(Task::spawn(Arc::clone(self).receive(from)))
    }

    /// Whether a partition has all that it will get in this round. It makes no progress.
    pub fn has_arrived(&self, index: i32) -> Result<bool> {
        Ok(self.missing[check_index(index, self.missing.len())?].load(Acquire) == 0)
    }

    fn partition_len(&self) -> usize {
        self.data.len() / self.missing.len().max(1)
    }

    async fn receive(self: Arc<Self>, pairing: Pairing) -> Status {
        let from = Envelope { context: pairing.private, ..pairing.known };
        let pattern = Pattern { context: from.context, source: Some(from.source), tag: None };
        let mut receives = VecDeque::<(Request, Range<usize>)>::new();
        let (mut sent, mut all_claimed) = (0, false);
        let mut step = |finished: &mut bool| {
            let mut moved = false;
            while !all_claimed && let Some(message) = matched_probe(pattern) {
                let Status { tag, sent: len, .. } = message.status();
                let start = (tag as usize >> 1) * len;
                let range = start.min(self.data.len())..(start + len).min(self.data.len());
                receives.push_back((message.receive(&self.data.slice(range.start, range.len())), range));
                (sent, all_claimed, moved) = (sent + len, tag & 1 == 1, true);
            }
            while let Some((_, range)) = receives.pop_front_if(|(receive, _)| receive.take().is_some()) {
                self.count_in(range);
                moved = true;
            }
            *finished = all_claimed && receives.is_empty();
            if !*finished {
                pairing.awaiting("partitions from");
            }
            moved
        };
        let mut finished = false;
        while !finished {
            until(|| step(&mut finished)).await;
        }
        // The sender may have had less than there is room for.
        self.missing.iter().for_each(|missing| missing.store(0, Release));
        Status::of(from, sent, self.data.len())
    }

    fn count_in(&self, mut range: Range<usize>) {
        while !range.is_empty() {
            let index = range.start / self.partition_len();
            let end = range.end.min((index + 1) * self.partition_len());
            self.missing[index].fetch_sub(end - range.start, Release);
            range.start = end;
        }
    }
}
