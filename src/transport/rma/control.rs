//! What a process that exposes memory shares with its node: the spin locks of that memory, and its mailboxes.
//!
//! Every accumulate, of any length and by any path, holds the lock that the address of its elements in their owner's
//! process selects. So a location has one lock, even if it is exposed twice.

use std::cell::UnsafeCell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use bytemuck::{cast_slice, cast_slice_mut};

use super::mailbox_state::{Claim, MailboxState};
use super::request::WORD;
use crate::base::Result;
use crate::base::copy::copy;
use crate::runtime::{ProcessName, engine};
use crate::shm::heap::{HeapBlock, MappedAs};
use crate::shm::kernel_copy::ProcessKey;
use crate::shm::{LINE_PAIR, Padded, Shared, SpinGuard, SpinLock, Wakeup};

/// The elements that start within so many bytes share a lock.
pub const GRANULE: usize = 16 << 10;
const LOCKS: usize = 64;
/// They bound what a target holds, however many origins flood it.
const MAILBOXES: usize = 8;
/// The bytes of requests and replies that a mailbox holds.
pub const CAPACITY: usize = 64 << 10;

static OWN: OnceLock<(MappedAs<RmaControl>, HeapBlock)> = OnceLock::new();

#[repr(C)]
pub struct RmaControl {
    locks: [Padded<SpinLock>; LOCKS],
    /// The owner's [`ProcessKey`], which it writes before it gives out a key to private memory.
    process: Padded<[AtomicU64; 3]>,
    /// The owner's helper thread sleeps on this.
    pub helper: Padded<Wakeup>,
    /// A bit for each mailbox that has ever been used. The owner polls only those.
    used: Padded<AtomicU32>,
    mailboxes: [Mailbox; MAILBOXES],
}

// SAFETY: only atomics, and cells of integers.
unsafe impl Shared for RmaControl {}
// SAFETY: a mailbox's state admits one thread at a time to its cells.
unsafe impl Sync for RmaControl {}

/// A short batch shares the cache line of the state, which then crosses once in each direction.
#[repr(C, align(128))]
struct Mailbox {
    /// Says who may use the rest.
    state: MailboxState,
    /// Who posted, the words of its requests, and the bytes of their replies.
    header: UnsafeCell<(ProcessName, u16, u16)>,
    /// The requests, and after them the replies.
    words: UnsafeCell<[u64; CAPACITY / WORD]>,
}

const _: () = assert!(std::mem::offset_of!(Mailbox, words) == 24 && align_of::<RmaControl>() == LINE_PAIR);

impl RmaControl {
    /// This process's, which the first call makes.
    pub fn own() -> Result<&'static MappedAs<Self>> {
        if let Some(own) = Self::own_if_any() {
            return Ok(own);
        }
        let block = engine().job().heap().zeroed(size_of::<Self>(), LINE_PAIR)?;
        Ok(&OWN.get_or_init(|| (MappedAs::new(block.view().clone()), block)).0)
    }

    #[inline]
    pub fn own_if_any() -> Option<&'static MappedAs<Self>> {
        OWN.get().map(|(own, _)| own)
    }

    /// One in private memory.
    #[cfg(any(test, fuzzing, clippy))]
    pub fn boxed() -> Box<Self> {
        // SAFETY: all zeroes is a valid value of a `Shared` type.
        unsafe { Box::new_zeroed().assume_init() }
    }

    pub fn process(&self) -> ProcessKey {
        bytemuck::cast(self.process.each_ref().map(|word| word.load(Relaxed)))
    }

    pub fn set_process(&self, key: ProcessKey) {
        let words: [u64; 3] = bytemuck::cast(key);
        self.process.iter().zip(words).for_each(|(word, value)| word.store(value, Relaxed));
    }

    /// The helper's sleep has no limit, so this side pays for the fence.
    pub fn wake_helper(&self) {
        fence(SeqCst);
        self.helper.wake();
    }

    /// Takes the lock for the element at an address of the owner's.
    #[inline(always)]
    pub fn lock(&self, address: usize) -> SpinGuard<'_> {
        self.locks[address / GRANULE % LOCKS].lock()
    }

    /// Offers whole words of requests to the owner, if a mailbox is free.
    #[inline]
    pub fn post(&self, origin: ProcessName, requests: &[u8], reply_len: usize) -> Option<Posted<'_>> {
        let len = requests.len();
        assert!(len >= WORD && len.is_multiple_of(WORD) && len + reply_len <= CAPACITY);
        let mut numbers = (0..MAILBOXES).map(|step| (origin.rank as usize + step) % MAILBOXES);
        let (number, claim) =
            numbers.find_map(|number| Some((number, self.mailboxes[number].state.claim()?)))?;
        let mailbox = &self.mailboxes[number];
        // SAFETY: the claim makes the cells this thread's, and the requests fit.
        unsafe {
            mailbox.header.get().write((origin, (len / WORD) as u16, reply_len as u16));
            copy(mailbox.words.get().cast(), requests.as_ptr(), len);
        }
        mailbox.state.post(claim);
        if self.used.load(Relaxed) & 1 << number == 0 {
            self.used.fetch_or(1 << number, Relaxed);
        }
        Some(Posted { mailbox, claim, reply: len..len + reply_len })
    }

    /// Has `execute` carry out each batch that is on offer, and then tells `served` of it. Says whether there was any.
    #[inline]
    pub fn serve(&self, execute: impl Fn(ProcessName, &[u8], &mut [u8]), served: fn(ProcessName)) -> bool {
        let (mut used, mut any) = (self.used.load(Relaxed), false);
        while used != 0 {
            let mailbox = &self.mailboxes[used.trailing_zeros() as usize];
            if let Some(claim) = mailbox.state.take() {
                // SAFETY: the claim makes the cells this thread's.
                let ((origin, len, reply_len), words) =
                    unsafe { (*mailbox.header.get(), &mut *mailbox.words.get()) };
                let (requests, rest) = words.split_at_mut(len.into());
                execute(origin, cast_slice(requests), &mut cast_slice_mut(rest)[..reply_len.into()]);
                mailbox.state.finish(claim, reply_len > 0);
                served(origin);
                any = true;
            }
            used &= used - 1;
        }
        any
    }
}

/// A batch in a mailbox.
pub struct Posted<'a> {
    mailbox: &'a Mailbox,
    claim: Claim,
    reply: std::ops::Range<usize>,
}

impl Posted<'_> {
    #[inline]
    pub fn is_served(&self) -> bool {
        self.mailbox.state.is_served(self.claim)
    }

    /// Takes the batch back, unless the target has begun to serve it.
    pub fn withdraw(self) -> std::result::Result<(), Self> {
        if self.mailbox.state.withdraw(self.claim) { Ok(()) } else { Err(self) }
    }

    /// Shows `read` the reply of a batch that has been served, if it has one, and frees the mailbox.
    #[inline]
    pub fn collect(self, read: impl FnOnce(&[u8])) {
        if !self.reply.is_empty() {
            assert!(self.is_served());
            // SAFETY: a mailbox with a reply stays its origin's until that vacates it.
            read(&cast_slice(unsafe { &*self.mailbox.words.get() })[self.reply]);
            self.mailbox.state.vacate(self.claim);
        }
    }
}

/// Keeps a lock from one short run of elements to the next.
pub struct HeldLock<'a> {
    control: &'a RmaControl,
    held: Option<(usize, SpinGuard<'a>)>,
}

impl<'a> HeldLock<'a> {
    pub fn new(control: &'a RmaControl) -> Self {
        Self { control, held: None }
    }

    /// Holds the lock for the element at an address, and no other.
    #[inline]
    pub fn cover(&mut self, address: usize) {
        if self.held.as_ref().is_none_or(|(granule, _)| *granule != address / GRANULE) {
            self.held = None;
            self.held = Some((address / GRANULE, self.control.lock(address)));
        }
    }
}
