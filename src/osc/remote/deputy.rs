//! Carries out a batch in its target's place, with the kernel's copy.
//!
//! Neighbouring records of one kind share their system calls.

use std::mem::MaybeUninit;

use libc::iovec;

use super::record::{Decoder, Record, Verb, records};
use crate::base::counters::{Counter, count};
use crate::job;
use crate::osc::desk::{Desk, GRANULE};
use crate::osc::update::WIDEST;
use crate::runtime::engine;
use crate::shm::kernel_copy::{CopyDirection, MOST_RANGES, PeerMemory, WriteGate, range};

pub struct Deputy {
    process: PeerMemory,
    writers: &'static WriteGate,
    group: Vec<Record>,
    here: Ranges,
    there: Ranges,
    decoder: Decoder,
}

// SAFETY: the pointers in its lists are left over from the last batch, and are not used again.
unsafe impl Send for Deputy {}

/// A list of ranges in which neighbours merge.
#[derive(Default)]
struct Ranges(Vec<iovec>);

impl Ranges {
    fn push(&mut self, address: usize, len: usize) {
        match self.0.last_mut() {
            Some(last) if last.iov_base.addr() + last.iov_len == address => last.iov_len += len,
            _ => self.0.push(range(address, len)),
        }
    }
}

impl Deputy {
    /// The deputy of a desk's owner, if the user and the kernel allow one.
    pub fn of(desk: &Desk, writers: &'static WriteGate) -> Option<Self> {
        let process = engine().job().kernel_copy()?.open(desk.key())?;
        let (group, here, there, decoder) = Default::default();
        Some(Self { process, writers, group, here, there, decoder })
    }

    /// Frees the lists that batches have grown.
    pub fn rest(&mut self) {
        (self.group, self.here, self.there) = Default::default();
    }

    /// Copies one long run, and says whether it could.
    ///
    /// # Safety
    /// The bytes on both sides may be used for that.
    pub unsafe fn copy(&self, way: CopyDirection, here: *mut u8, there: usize, len: usize) -> bool {
        count(Counter::KernelCopies);
        // SAFETY: the caller's promise.
        let copy = || unsafe { self.process.copy(way, here, there, len) };
        if way == CopyDirection::Write { self.writers.admit(copy) } else { copy() }
    }

    /// Gives the offset of the first record that the kernel refused, or else the batch's length.
    ///
    /// # Safety
    /// The batch consists of whole records, on memory of the desk's owner that is in a window.
    pub unsafe fn carry_out(&mut self, desk: &Desk, batch: &mut [MaybeUninit<u8>]) -> usize {
        count(Counter::KernelCopies);
        let writers = self.writers;
        let kind = |record: &Record| match record.header.verb {
            Verb::Update | Verb::Fetch => (Verb::Update, record.header.address / GRANULE),
            verb => (verb, 0),
        };
        // SAFETY: the caller's promise.
        let mut records = unsafe { records(batch) }.peekable();
        while let Some(&first) = records.peek() {
            self.group.clear();
            self.here.0.clear();
            self.there.0.clear();
            // An update may write two ranges.
            let alike = std::iter::from_fn(|| records.next_if(|next| kind(next) == kind(&first)));
            self.group.extend(alike.take(MOST_RANGES / 2));
            // SAFETY: the caller's promise.
            let done = unsafe {
                match first.header.verb {
                    Verb::Put => writers.admit(|| self.transfer(CopyDirection::Write)),
                    Verb::Get => self.transfer(CopyDirection::Read),
                    Verb::Update | Verb::Fetch => writers.admit(|| self.update(desk)),
                }
            };
            if !done {
                return first.at;
            }
        }
        batch.len()
    }

    /// What is done of a group that fails does no harm when it is done again.
    unsafe fn transfer(&mut self, way: CopyDirection) -> bool {
        let mut bytes = 0;
        for record in &self.group {
            let len = record.header.len as usize;
            // The answer to a get lies where the data of a put does.
            self.here.push(record.sent.expose_provenance(), len);
            self.there.push(record.header.address, len);
            bytes += len;
        }
        // SAFETY: the promise to `carry_out`.
        unsafe { self.process.copy_ranges(way, &self.here.0, &self.there.0) == bytes }
    }

    /// Under the group's latch: reads all that it spans, updates that copy, and writes back what changed.
    unsafe fn update(&mut self, desk: &Desk) -> bool {
        let mut stage = MaybeUninit::<[u8; GRANULE + WIDEST]>::uninit();
        let stage = stage.as_mut_ptr().cast::<u8>();
        let (mut low, mut high, mut bytes) = (usize::MAX, 0, 0);
        for Record { header, .. } in &self.group {
            let [_, (at, len)] = self.decoder.update(header.code).extents(header.len as usize);
            (low, high) = (low.min(header.address), high.max(header.address + at + len));
        }
        assert!(high - low <= GRANULE + WIDEST);
        let _held = desk.latch(low);
        // SAFETY: the promise to `carry_out`, and every piece lies within the stage.
        let written = unsafe {
            if !self.process.copy(CopyDirection::Read, stage, low, high - low) {
                return false;
            }
            for record in &self.group {
                let (update, address) = (self.decoder.update(record.header.code), record.header.address);
                let (piece, len) = (stage.add(address - low), record.header.len as usize);
                update.apply(piece, record.sent, record.answer(), len);
                for (at, len) in update.extents(len) {
                    let repeats = |last: &iovec| (last.iov_base.addr(), last.iov_len) == (address + at, len);
                    if update.operands() > 0 && len > 0 && !self.there.0.last().is_some_and(repeats) {
                        self.here.push(piece.expose_provenance() + at, len);
                        self.there.push(address + at, len);
                        bytes += len;
                    }
                }
            }
            if bytes == 0 {
                0
            } else {
                self.process.copy_ranges(CopyDirection::Write, &self.here.0, &self.there.0)
            }
        };
        if 0 < written && written < bytes {
            let pid = self.process.pid();
            job::abort(
                1,
                &format!("an accumulate could write only part of a window's memory in process {pid}"),
            );
        }
        written == bytes
    }
}
