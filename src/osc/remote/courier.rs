//! The origin's side on one node: collects operations towards one target, and chooses how they get there.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::batch::{Batch, Piece, in_turn};
use super::deputy::Deputy;
use super::record::{Header, records};
use super::server::{serve, summon};
use super::timer::{self, Age, Batcher, Found};
use crate::base::Peer;
use crate::base::copy::copy;
use crate::base::lock::Lock;
use crate::datatype::{Buffer, Datatype};
use crate::osc::desk::{CAPACITY, Desk, MAILBOXES, Mailbox};
use crate::osc::protocol::Claim;
use crate::osc::update::Update;
use crate::runtime;
use crate::runtime::{ExternalWork, ProcessName, engine};
use crate::shm::SPINS;
use crate::shm::kernel_copy::{CopyDirection, WriteGate};

/// From this length on, a run is worth a system call of its own.
const LONG_RUN: usize = 2048;
/// The most data in one record of a put or a get.
const LONGEST_RECORD: usize = CAPACITY - size_of::<Header>();
/// A target that keeps missing offers is asked only once in so many batches, as a power of two.
const MOST_MISSES: u32 = 8;
/// The kernel pins a page for each range, so from this many on, waking the helper costs less.
const SCATTERED: u32 = 256;
/// For each of those, the helper has a few times as long to begin as the kernel would take.
const GRACE_A_RANGE: Duration = Duration::from_micros(2);

pub struct Courier {
    this: Weak<Self>,
    desk: Desk,
    /// Set while any operation is incomplete.
    pending: AtomicBool,
    /// Set while a flush has left it with more memory than it keeps between epochs.
    swollen: AtomicBool,
    /// Held for a whole delivery, so that a flush also waits for what another thread has sent off.
    pouch: Lock<Pouch>,
}

struct Pouch {
    batch: Batch,
    age: Age,
    /// The separate ranges that the records have at the target, and where the last ends.
    ranges: u32,
    end: usize,
    caller: ProcessName,
    writers: &'static WriteGate,
    /// `None` until the kernel has been asked.
    deputy: Option<Option<Deputy>>,
    /// The offers in a row that the target did not take in time.
    misses: u32,
    /// The batches to go before the next offer.
    skips: u32,
}

impl Courier {
    pub fn new(desk: Desk, target: Peer) -> Arc<Self> {
        let (batch, caller) = (Batch::default(), engine().name_of(engine().me()));
        let (pending, swollen, age) = Default::default();
        let writers = engine().memory_of(target).writers(engine().name_of(target).rank as usize);
        let pouch =
            Pouch { batch, age, ranges: 0, end: 0, caller, writers, deputy: None, misses: 0, skips: 0 };
        // SAFETY: it is only taken atomically.
        let pouch = unsafe { Lock::new(pouch) };
        Arc::new_cyclic(|this| Self { this: this.clone(), desk, pending, swollen, pouch })
    }

    /// Moves the first `len` packed bytes between a buffer and an array at an address of the target's.
    ///
    /// # Safety
    /// The array is in a window, and a buffer that is filled stays until the next flush.
    pub unsafe fn transfer(
        &self,
        way: CopyDirection,
        buffer: &Buffer<'_>,
        address: usize,
        ty: &Datatype,
        len: usize,
    ) {
        in_turn(&self.pouch, |pouch| {
            let mut at = 0;
            ty.for_each_run(0, len, |offset, run| {
                let address = address.wrapping_add_signed(offset);
                if run >= LONG_RUN
                    && let Some(start) = buffer.as_contiguous()
                    && let Some(deputy) = pouch.deputy(&self.desk)
                {
                    // SAFETY: the run is within both.
                    if unsafe { deputy.copy(way, start.add(at), address, run) } {
                        at += run;
                        return;
                    }
                    pouch.deputy = Some(None);
                }
                for done in (0..run).step_by(LONGEST_RECORD) {
                    let len = LONGEST_RECORD.min(run - done);
                    self.add(pouch, Piece::transfer(way, (buffer, at + done), address + done, len));
                }
                at += run;
            });
        });
    }

    /// Updates packed bytes `range` of an array at an address of the target's.
    ///
    /// # Safety
    /// The array is in a window, and `result` stays until the next flush.
    pub unsafe fn update(
        &self,
        update: &Update,
        buffers: (&Buffer<'_>, Option<&Buffer<'_>>),
        address: usize,
        ty: &Datatype,
        range: std::ops::Range<usize>,
    ) {
        in_turn(&self.pouch, |pouch| {
            Piece::of_update(update, buffers, address, ty, range, |piece| self.add(pouch, piece));
        });
    }

    /// Completes all operations so far. After the `last` of an epoch it gives its memory back.
    #[inline]
    pub fn flush(&self, last: bool) {
        // Acquires another thread's delivery.
        if self.pending.load(Acquire) || (last && self.swollen.load(Relaxed)) {
            in_turn(&self.pouch, |pouch| {
                self.deliver(pouch);
                self.pending.store(false, Release);
                let is_swollen = pouch.batch.is_swollen();
                self.swollen.store(is_swollen && !last, Relaxed);
                if is_swollen && last {
                    pouch.rest();
                }
            });
        }
    }

    #[inline(always)]
    fn add(&self, pouch: &mut Pouch, piece: Piece<'_>) {
        let (header, size) = (piece.header, piece.header.size());
        if pouch.batch.records.len() + size > CAPACITY {
            self.deliver(pouch);
        }
        pouch.ranges += u32::from(header.address != pouch.end);
        pouch.end = header.address + header.len as usize;
        pouch.batch.add(piece, size, pouch.batch.records.len() + size_of::<Header>() + header.sent());
        self.pending.store(true, Relaxed);
        pouch.age.list(&self.this);
    }

    fn deliver(&self, pouch: &mut Pouch) {
        if pouch.batch.records.is_empty() {
            return;
        }
        // A target that waits for a CPU will not answer in time.
        let hopeful = pouch.skips == 0 && !engine().is_oversubscribed();
        pouch.skips = pouch.skips.saturating_sub(1);
        let may_offer = (hopeful || pouch.ranges >= SCATTERED) && pouch.deputy(&self.desk).is_some();
        if !(may_offer && self.offer(pouch, hopeful))
            && let Some(from) = pouch.deputize(&self.desk)
        {
            self.insist(pouch, from, hopeful);
        }
        pouch.clear();
    }

    /// Has the target serve the batch if that is quicker than the kernel's copy, and says whether it did.
    fn offer(&self, pouch: &mut Pouch, hopeful: bool) -> bool {
        let Some((mailbox, claim)) = self.post(pouch, 0) else { return false };
        if !(hopeful && pouch.lingers(mailbox, claim)) {
            let _live = ExternalWork::begin();
            if pouch.ranges >= SCATTERED {
                summon(&self.desk);
                let limit = Instant::now() + GRACE_A_RANGE * pouch.ranges;
                runtime::wait_for_memory(|| {
                    (mailbox.turn.is_served(claim) || Instant::now() >= limit).then_some(())
                });
            }
            if mailbox.turn.withdraw(claim) {
                return false;
            }
            runtime::wait(|| mailbox.turn.is_served(claim));
        }
        pouch.collect(mailbox, claim, 0);
        true
    }

    /// Has the target or its helper serve the records from an offset on.
    fn insist(&self, pouch: &mut Pouch, from: usize, hopeful: bool) {
        let (mailbox, claim) = self.post(pouch, from).unwrap_or_else(|| {
            let _live = ExternalWork::begin();
            runtime::wait_for_memory(|| self.post(pouch, from))
        });
        if !(hopeful && pouch.lingers(mailbox, claim)) {
            summon(&self.desk);
            let _live = ExternalWork::begin();
            runtime::wait(|| mailbox.turn.is_served(claim));
        }
        pouch.collect(mailbox, claim, from);
    }

    /// Posts the records from an offset on, if a mailbox is free.
    #[inline]
    fn post(&self, pouch: &mut Pouch, from: usize) -> Option<(&Mailbox, Claim)> {
        let (lines, caller, answered) = (self.desk.lines(), pouch.caller, !pouch.batch.answers.is_empty());
        let mut numbers = (0..MAILBOXES).map(|step| (caller.rank as usize + step) % MAILBOXES);
        let (number, claim) =
            numbers.find_map(|number| Some((number, lines.mailboxes[number].turn.claim()?)))?;
        let (mailbox, batch) = (&lines.mailboxes[number], &mut pouch.batch.records[from..]);
        let to = mailbox.records.get().cast::<u8>();
        // SAFETY: the turn is this thread's, and `add` keeps the records whole and within the capacity.
        unsafe {
            mailbox.label.get().write((caller, batch.len() as u32));
            if answered {
                // The room for answers need not cross.
                for record in records(batch) {
                    let start = record.sent.sub(size_of::<Header>());
                    copy(to.add(record.at), start, size_of::<Header>() + record.header.sent());
                }
            } else {
                copy(to, batch.as_ptr().cast(), batch.len());
            }
        }
        mailbox.turn.post(claim);
        if lines.used.load(Relaxed) & 1 << number == 0 {
            lines.used.fetch_or(1 << number, Relaxed);
        }
        Some((mailbox, claim))
    }
}

impl Batcher for Courier {
    fn look(&self) -> Found {
        let Some(mut pouch) = self.pouch.try_lock_atomically() else { return Found::Blocked };
        let len = pouch.batch.records.len();
        if len == 0 {
            return pouch.age.unlist();
        }
        if !pouch.age.is_due(len) {
            return Found::Young;
        }
        if let Some(from) = pouch.deputize(&self.desk)
            && let Some((mailbox, claim)) = timer::wait_for(|| self.post(&mut pouch, from))
        {
            summon(&self.desk);
            if timer::wait_for(|| mailbox.turn.is_served(claim).then_some(())).is_some() {
                pouch.collect(mailbox, claim, from);
            }
        }
        // It stays pending, so the next flush acquires all this.
        pouch.clear();
        Found::Moved
    }
}

impl Pouch {
    /// Carries out the batch with the kernel's copy. Gives the offset of what is left if that is refused.
    fn deputize(&mut self, desk: &Desk) -> Option<usize> {
        let Some(deputy) = self.deputy.get_or_insert_with(|| Deputy::of(desk, self.writers)) else {
            return Some(0);
        };
        // SAFETY: `add` wrote whole records, on memory for which its callers vouched.
        let done = unsafe { deputy.carry_out(desk, &mut self.batch.records) };
        for answer in self.batch.answers.iter().take_while(|answer| answer.from < done) {
            // SAFETY: the answer is there now.
            unsafe { answer.take(self.batch.records.as_ptr().add(answer.from).cast()) };
        }
        (done < self.batch.records.len()).then_some(done).inspect(|_| self.deputy = Some(None))
    }

    #[inline(always)]
    fn clear(&mut self) {
        self.batch.records.clear();
        self.batch.answers.clear();
        self.ranges = 0;
        self.age.reset();
    }

    fn rest(&mut self) {
        self.batch.rest();
        self.deputy.iter_mut().flatten().for_each(Deputy::rest);
    }

    #[inline]
    fn deputy(&mut self, desk: &Desk) -> Option<&Deputy> {
        self.deputy.get_or_insert_with(|| Deputy::of(desk, self.writers)).as_ref()
    }

    /// Spins for about as long as the other ways would take, and says whether the batch was served.
    #[inline]
    fn lingers(&mut self, mailbox: &Mailbox, claim: Claim) -> bool {
        for _ in 0..SPINS as usize + self.batch.records.len() / 64 {
            if mailbox.turn.is_served(claim) {
                self.misses = 0;
                return true;
            }
            // The target may be doing just the same.
            serve();
            std::hint::spin_loop();
        }
        (self.skips, self.misses) = ((1 << self.misses) - 1, MOST_MISSES.min(self.misses + 1));
        false
    }

    /// Takes the answers to the records from an offset on out of a mailbox that has been served.
    #[inline]
    fn collect(&self, mailbox: &Mailbox, claim: Claim, from: usize) {
        let answers = &self.batch.answers[self.batch.answers.partition_point(|answer| answer.from < from)..];
        for answer in answers {
            let start = mailbox.records.get().cast::<u8>().wrapping_add(answer.from - from);
            // SAFETY: a mailbox with answers stays this thread's.
            unsafe { answer.take(start) };
        }
        if !answers.is_empty() {
            mailbox.turn.vacate(claim);
        }
    }
}
