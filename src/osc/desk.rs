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
use crate::shm::kernel_copy::{Permit, ProcessKey};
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
    /// The owner's [`ProcessKey`], written before anybody learns of its private memory.
    key: Padded<[AtomicU64; 3]>,
    /// The helper thread sleeps on this.
    pub alarm: Padded<Wakeup>,
    /// A bit for each mailbox that has ever been used. The owner polls only those.
    pub used: Padded<AtomicU32>,
    pub mailboxes: [Mailbox; MAILBOXES],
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
        let block = engine().job().heap().zeroed(size_of::<Lines>(), LINE_PAIR)?;
        let desk = Self(block.view().clone());
        Ok(&OWN.get_or_init(|| (desk, block)).0)
    }

    /// Lets the job's other ranks use the kernel's copy on this process from now on. It is called on the own desk.
    pub fn permit_kernel_copy(&self) {
        static PERMIT: OnceLock<Permit> = OnceLock::new();
        if let Some(copy) = engine().job().kernel_copy() {
            let key: [u64; 3] = bytemuck::cast(PERMIT.get_or_init(|| copy.permit()).key());
            self.lines().key.iter().zip(key).for_each(|(word, value)| word.store(value, Relaxed));
        }
    }

    pub fn key(&self) -> ProcessKey {
        bytemuck::cast(self.lines().key.each_ref().map(|word| word.load(Relaxed)))
    }

    pub fn open(owner: Peer, place: SharedAddress) -> Result<Self> {
        Mapped::open(engine().memory_of(owner).memory(), place).map(Self)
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
        self.lines().latches[address / GRANULE % LATCHES].lock()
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
