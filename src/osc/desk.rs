//! What a process with windows shares for all of them: the latches of its memory, and its mailboxes.
//!
//! Every accumulate, of any length and by any route, holds the latch that the address of its elements in
//! their owner's process selects. So a location has one discipline, even where windows overlap.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::protocol::MailboxState;
use crate::base::{Peer, Result};
use crate::runtime::{ProcessName, engine};
use crate::shm::heap::{HeapBlock, Mapped, SharedAddress};
use crate::shm::{LINE_PAIR, Padded, SpinGuard, SpinLock, Wakeup};

/// The elements that start within so many bytes share a latch.
pub const GRANULE: usize = 16 << 10;
const LATCHES: usize = 64;
pub const MAILBOXES: usize = 8;
/// The bytes of records that a mailbox holds.
pub const CAPACITY: usize = 64 << 10;

#[repr(C)]
pub struct Lines {
    latches: [Padded<SpinLock>; LATCHES],
    /// Written once by the owner.
    pub plate: Padded<Plate>,
    /// The helper thread sleeps on this.
    pub alarm: Padded<Wakeup>,
    /// A bit for each mailbox that has ever been used. The owner polls only those.
    pub used: Padded<AtomicU32>,
    pub mailboxes: [Mailbox; MAILBOXES],
}

/// Lets a peer check that a process id names the owner, which in another pid namespace it does not.
#[repr(C)]
pub struct Plate {
    pub pid: AtomicU32,
    /// Where the owner has `mark`.
    pub address: AtomicU64,
    pub mark: AtomicU64,
}

/// A short batch shares the cache line of its turn, which then crosses once in each direction.
#[repr(C, align(128))]
pub struct Mailbox {
    /// Says who may use the rest.
    pub turn: MailboxState,
    /// Who posted, and how many bytes.
    pub label: UnsafeCell<(ProcessName, u32)>,
    pub records: UnsafeCell<[MaybeUninit<u8>; CAPACITY]>,
}

const _: () = assert!(std::mem::offset_of!(Mailbox, records) == 24 && align_of::<Lines>() == LINE_PAIR);

/// A process's [`Lines`], mapped.
#[derive(Clone)]
pub struct Desk(Mapped);

impl Desk {
    /// This process's, which the first window makes.
    pub fn own() -> Result<&'static Self> {
        static OWN: OnceLock<(Desk, HeapBlock)> = OnceLock::new();
        if let Some((desk, _)) = OWN.get() {
            return Ok(desk);
        }
        let block = HeapBlock::zeroed(size_of::<Lines>(), LINE_PAIR)?;
        let desk = Self(block.view().clone());
        let (plate, job) = (&desk.lines().plate, engine().job());
        plate.pid.store(std::process::id(), Relaxed);
        plate.address.store(plate.mark.as_ptr().expose_provenance() as u64, Relaxed);
        plate.mark.store(job.seed ^ job.rank as u64, Relaxed);
        Ok(&OWN.get_or_init(|| (desk, block)).0)
    }

    pub fn open(owner: Peer, place: SharedAddress) -> Result<Self> {
        Mapped::open(owner, place).map(Self)
    }

    pub fn place(&self) -> SharedAddress {
        self.0.shared_address()
    }

    #[inline(always)]
    pub fn lines(&self) -> &Lines {
        // SAFETY: the view is of a block that began as zeroes and holds them, and they are atomics and cells.
        unsafe { &*self.0.start().cast() }
    }

    /// Takes the latch for the element at an address of the owner's.
    #[inline(always)]
    pub fn latch(&self, address: usize) -> SpinGuard<'_> {
        SpinGuard::new(&self.lines().latches[address / GRANULE % LATCHES])
    }
}

/// Keeps a latch from one short run of elements to the next.
pub struct Grip<'a> {
    desk: &'a Desk,
    held: Option<(usize, SpinGuard<'a>)>,
}

impl<'a> Grip<'a> {
    pub fn new(desk: &'a Desk) -> Self {
        Self { desk, held: None }
    }

    /// Holds the latch for the element at an address, and no other.
    #[inline]
    pub fn cover(&mut self, address: usize) {
        if self.held.as_ref().is_none_or(|(granule, _)| *granule != address / GRANULE) {
            self.held = None;
            self.held = Some((address / GRANULE, self.desk.latch(address)));
        }
    }
}
