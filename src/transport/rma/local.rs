//! Delivers batches to private memory on this node, in the first of three ways that works.
//!
//! 1. The batch goes into one of the target's mailboxes, and a target that is waiting in MPI serves it at once.
//! 2. The origin takes it back, and carries it out with the [`kernel`]'s copy.
//! 3. It posts what the kernel refused, and wakes the target's helper thread.

use std::ops::Range;
use std::time::{Duration, Instant};

use libc::iovec;

use super::batch::{Batch, Batcher, Path, Transfer};
use super::control::{CAPACITY, Posted, RmaControl};
use super::kernel::{self, PrivateMemory};
use super::request::{HEADER, Outcome, Requests};
use super::server::serve_mailboxes;
use super::timer::{self, Found};
use crate::base::Peer;
use crate::runtime::{self, ExternalWork, ProcessName, engine};
use crate::shm::SPINS;
use crate::shm::heap::MappedAs;
use crate::shm::kernel_copy::{CopyDirection, PeerMemory, WriteGate};
use crate::transport::completion::{AmFailure, ReplyRange};

/// From this length on, a run is worth a system call of its own. The two ends of a moved window share one.
const LONG_RUN: usize = 4096;
/// A target that keeps missing offers is asked only once in so many batches, as a power of two.
const MOST_MISSES: u32 = 8;
/// The kernel pins a page for each range, so from this many on, waking the helper costs less.
const SCATTERED: usize = 256;
/// For each of those, the helper has a few times as long to begin as the kernel would take.
const TIME_A_RANGE: Duration = Duration::from_micros(2);

/// How a thread waits for a target.
#[derive(Clone, Copy, PartialEq)]
pub enum Waiting {
    /// For a mailbox to be served, after which it is woken.
    Woken,
    /// For something that wakes nobody.
    Polling,
    /// In a look of the timer's, for either.
    InLook,
}

/// A target on this node, and what its origin needs of the job to reach it. Tests have another.
pub trait LocalTarget: Send + 'static {
    type Memory: PrivateMemory + Send;

    fn control(&self) -> &RmaControl;
    /// The name of the origin.
    fn origin(&self) -> ProcessName;
    /// `None` if the user or the kernel does not allow the copy.
    fn open_memory(&self) -> Option<Self::Memory>;
    /// Whether the target may be waiting for a CPU.
    fn is_oversubscribed(&self) -> bool;
    fn wait(&self, how: Waiting, ready: &mut dyn FnMut() -> bool) -> Outcome;
}

pub struct Neighbor {
    pub control: MappedAs<RmaControl>,
    pub peer: Peer,
}

impl PrivateMemory for (PeerMemory, &'static WriteGate) {
    unsafe fn copy(&self, direction: CopyDirection, here: &[iovec], there: &[iovec]) -> usize {
        // SAFETY: the caller's promise.
        unsafe { self.0.copy_ranges(direction, here, there) }
    }

    fn writing<T>(&self, write: impl FnOnce() -> T) -> T {
        self.1.admit(write)
    }
}

impl LocalTarget for Neighbor {
    type Memory = (PeerMemory, &'static WriteGate);

    #[inline(always)]
    fn control(&self) -> &RmaControl {
        &self.control
    }

    fn origin(&self) -> ProcessName {
        engine().name_of(engine().me())
    }

    fn open_memory(&self) -> Option<Self::Memory> {
        let gate = engine().memory_of(self.peer).writers(engine().name_of(self.peer).rank as usize);
        Some((engine().job().kernel_copy()?.open(self.control.process())?, gate))
    }

    fn is_oversubscribed(&self) -> bool {
        engine().is_crowded()
    }

    fn wait(&self, how: Waiting, ready: &mut dyn FnMut() -> bool) -> Outcome {
        let _work = ExternalWork::begin();
        match how {
            Waiting::Woken => runtime::wait(ready),
            Waiting::Polling => runtime::wait_for_memory(|| ready().then_some(())),
            Waiting::InLook => return timer::wait(ready).then_some(()).ok_or(AmFailure::Lost),
        }
        Ok(())
    }
}

pub struct LocalPath<T: LocalTarget> {
    target: T,
    origin: ProcessName,
    /// `None` until the kernel has been asked.
    memory: Option<Option<T::Memory>>,
    offers: Offers,
    /// The first failure since the last flush.
    outcome: Outcome,
}

/// How well the target has served offers.
#[derive(Default)]
struct Offers {
    /// Those in a row that it did not take in time.
    misses: u32,
    /// The batches to go before the next.
    skips: u32,
}

impl Offers {
    /// Spins for about as long as the other ways would take, and says whether the batch was served.
    #[inline]
    fn spin(&mut self, posted: &Posted<'_>, batch: &Batch) -> bool {
        for _ in 0..SPINS as usize + (batch.requests().len() + batch.reply_len) / 64 {
            if posted.is_served() {
                self.misses = 0;
                return true;
            }
            // The target may be doing just the same.
            serve_mailboxes();
            std::hint::spin_loop();
        }
        (self.skips, self.misses) = ((1 << self.misses) - 1, MOST_MISSES.min(self.misses + 1));
        false
    }
}

impl<T: LocalTarget> LocalPath<T> {
    pub fn new(target: T) -> Self {
        Self { origin: target.origin(), target, memory: None, offers: Offers::default(), outcome: Ok(()) }
    }

    #[inline]
    fn may_copy(&mut self) -> bool {
        self.memory.get_or_insert_with(|| self.target.open_memory()).is_some()
    }

    /// Delivers a batch that is not empty, and clears it.
    fn deliver(&mut self, batch: &mut Batch, in_look: bool) {
        // A target that waits for a CPU will not answer in time.
        let spins = !in_look && self.offers.skips == 0 && !self.target.is_oversubscribed();
        self.offers.skips = self.offers.skips.saturating_sub(1);
        if !spins && !in_look {
            // Two ranks that both use the kernel's copy would otherwise miss all of each other's offers.
            serve_mailboxes();
        }
        let ranges = if in_look { 0 } else { scattered_ranges(batch) };
        let mut carry_out = || {
            let is_served = (spins || ranges > 0) && self.may_copy() && self.offer(batch, spins, ranges)?;
            if is_served || self.copy_batch(batch)? { Ok(()) } else { self.demand(batch, spins, in_look) }
        };
        let outcome = carry_out();
        self.outcome = self.outcome.and(outcome);
        batch.clear();
    }

    /// Has the target serve the batch if that is quicker than the kernel's copy, and says whether it did.
    fn offer(&mut self, batch: &Batch, spins: bool, ranges: usize) -> Outcome<bool> {
        let (target, control) = (&self.target, self.target.control());
        let Some(mut posted) = control.post(self.origin, batch.requests(), batch.reply_len) else {
            return Ok(false);
        };
        if !(spins && self.offers.spin(&posted, batch)) {
            if ranges > 0 {
                control.wake_helper();
                let limit = Instant::now() + TIME_A_RANGE * ranges as u32;
                target.wait(Waiting::Polling, &mut || posted.is_served() || Instant::now() >= limit)?;
            }
            let Err(taken) = posted.withdraw() else { return Ok(false) };
            posted = taken;
            target.wait(Waiting::Woken, &mut || posted.is_served())?;
        }
        posted.collect(|reply| _ = ReplyRange::scatter(&batch.results, reply));
        Ok(true)
    }

    /// Carries out as much of the batch as the kernel allows, and says whether that was all.
    fn copy_batch(&mut self, batch: &mut Batch) -> Outcome<bool> {
        self.may_copy();
        let Some(Some(memory)) = &self.memory else { return Ok(false) };
        kernel::execute(memory, self.target.control(), batch)?;
        if !batch.is_empty() {
            self.memory = Some(None);
        }
        Ok(batch.is_empty())
    }

    /// Has the target or its helper thread serve the batch.
    fn demand(&mut self, batch: &Batch, spins: bool, in_look: bool) -> Outcome {
        let (target, control) = (&self.target, self.target.control());
        let how = |usual| if in_look { Waiting::InLook } else { usual };
        let post = || control.post(self.origin, batch.requests(), batch.reply_len);
        let mut posted = post();
        if posted.is_none() {
            target.wait(how(Waiting::Polling), &mut || post().map(|it| posted = Some(it)).is_some())?;
        }
        let posted = posted.expect("the wait ends with a mailbox");
        if !(spins && self.offers.spin(&posted, batch)) {
            control.wake_helper();
            target.wait(how(Waiting::Woken), &mut || posted.is_served())?;
        }
        posted.collect(|reply| _ = ReplyRange::scatter(&batch.results, reply));
        Ok(())
    }
}

/// The separate ranges that a batch has at its target, if they are [`SCATTERED`], and else zero.
fn scattered_ranges(batch: &Batch) -> usize {
    if batch.requests().len() < SCATTERED * HEADER {
        return 0;
    }
    let mut end = 0;
    let gaps = Requests(batch.requests())
        .filter(|(it, _)| std::mem::replace(&mut end, it.address + it.len) != it.address);
    Some(gaps.count()).filter(|&ranges| ranges >= SCATTERED).unwrap_or(0)
}

impl<T: LocalTarget> Path for LocalPath<T> {
    const LONGEST: usize = CAPACITY - HEADER;

    #[inline(always)]
    fn fits(requests: usize, replies: usize) -> bool {
        requests + replies <= CAPACITY
    }

    fn make_room(&mut self, batch: &mut Batch) {
        self.deliver(batch, false);
    }

    #[inline(always)]
    fn copy_run(&mut self, _: &mut Batch, transfer: Transfer<'_>, run: Range<usize>, address: usize) -> bool {
        if run.len() < LONG_RUN || transfer.buffer().as_contiguous().is_none() || !self.may_copy() {
            return false;
        }
        self.memory =
            self.memory.take().map(|it| it.filter(|memory| kernel::copy_run(memory, transfer, run, address)));
        self.may_copy()
    }

    fn look(&mut self, batch: &mut Batch) -> Found {
        match batch.requests().len() {
            0 => Found::Nothing,
            len if !batch.age.is_due(len) => Found::Young,
            _ => {
                self.deliver(batch, true);
                Found::Moved
            }
        }
    }
}

impl<T: LocalTarget> Batcher<LocalPath<T>> {
    /// Completes all operations so far.
    pub(super) fn flush(&mut self) -> Outcome {
        if !self.batch.is_empty() {
            self.path.deliver(&mut self.batch, false);
        }
        std::mem::replace(&mut self.path.outcome, Ok(()))
    }
}
