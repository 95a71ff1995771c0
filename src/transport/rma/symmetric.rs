//! Loads, stores and atomics on the symmetric memory of this node's processes, and waking those that wait for it.
//!
//! An address becomes a [`SymmetricRange`]: an offset that means the same in each of the [`Areas`]. With the number of
//! an area that becomes an [`AreaRange`], which has the operations.
//!
//! A process that has spun in vain publishes the offsets that it waits for. Only a write to those wakes it, so a stream
//! of puts to a sleeping process makes no system calls. A plain store wakes nobody, and is seen when the short sleep
//! ends. So is a write that races with the publishing: only speed rests on those offsets. A write from another node
//! does not look at them, since the network wakes the process for every request that it serves.

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use super::bytes::{RawBytes, Strides};
use super::word::{Atomic, Word, WordOp, copy_bytes, put_bytes};
use crate::base::Peer;
use crate::runtime::engine;
use crate::shm::Padded;
use crate::shm::symmetric::Areas;
use crate::shm::sync::light_fence;

/// All that an access reads, in one cache line. It changes only in collective calls, which the program orders before
/// any use of what they made.
// SAFETY: it has only atomic integers.
static MAP: Padded<Map> = unsafe { std::mem::zeroed() };
/// The process of each area.
static OWNERS: OnceLock<Vec<Peer>> = OnceLock::new();

struct Map {
    /// As much of the heap as has been handed out. An area starts with it.
    heap: PageRun,
    /// The first run of variables, if all processes have it.
    globals: PageRun,
    globals_offset: AtomicUsize,
    mapping: AtomicUsize,
    stride: AtomicUsize,
    wait_ranges: AtomicUsize,
}

/// Whole pages of this process's, which fit in an area.
struct PageRun {
    start: AtomicUsize,
    len: AtomicUsize,
}

impl PageRun {
    /// The offset of an address, if `more` bytes beyond its own are within too.
    #[inline(always)]
    fn offset(&self, address: *const u8, more: usize) -> Option<usize> {
        let (offset, len) = (address.addr().wrapping_sub(self.start.load(Relaxed)), self.len.load(Relaxed));
        (offset < len && more < len - offset).then_some(offset)
    }
}

/// Notes the areas and their processes, once. The variables at `globals` lie at `offset` in each.
pub fn describe(areas: &Areas, owners: Vec<Peer>, globals: usize, offset: usize) {
    assert!((globals | offset).is_multiple_of(size_of::<u64>()) && owners.len() == areas.count());
    OWNERS.set(owners).expect("a process has one symmetric memory");
    let mapping = areas.start().expose_provenance();
    MAP.heap.start.store(areas.own(0..0).addr(), Relaxed);
    MAP.globals.start.store(globals, Relaxed);
    MAP.globals_offset.store(offset, Relaxed);
    MAP.mapping.store(mapping, Relaxed);
    MAP.stride.store(areas.stride(), Relaxed);
    MAP.wait_ranges.store(mapping + areas.count() * areas.stride(), Relaxed);
}

/// The end of the last page of the heap that was ever handed out. Beyond it all is zero.
pub fn heap_top() -> usize {
    MAP.heap.len.load(Relaxed)
}

/// Lets [`SymmetricRange::find`] know so many bytes of the heap.
pub fn set_heap_top(top: usize) {
    MAP.heap.len.store(SymmetricRange::<u8>::at(0, top).count, Relaxed);
}

/// The same for the variables.
pub fn set_globals_len(len: usize) {
    MAP.globals.len.store(SymmetricRange::<u8>::at(MAP.globals_offset.load(Relaxed), len).count, Relaxed);
}

/// An address that stands for an object on every PE. Whether it is symmetric is checked where it is used.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct SymmetricAddress(*const u8);

impl SymmetricAddress {
    /// # Safety
    /// Symmetric memory includes the executable's statics. So on each PE, the bytes that operations reach from this
    /// address, at any length or [offset](Self::offset), must be set aside for such access, with no reference to them.
    #[inline(always)]
    pub unsafe fn new(address: *const u8) -> Self {
        Self(address)
    }

    #[inline(always)]
    pub fn as_ptr(self) -> *const u8 {
        self.0
    }

    /// Another part of the same object.
    #[inline(always)]
    pub fn offset(self, bytes: isize) -> Self {
        Self(self.0.wrapping_offset(bytes))
    }
}

/// Aligned words that lie within an area.
#[derive(Clone, Copy)]
pub struct SymmetricRange<W> {
    offset: usize,
    count: usize,
    word: PhantomData<W>,
}

impl<W: Word> SymmetricRange<W> {
    /// The words at an address in the heap or in the first run of variables. There must be some.
    #[inline(always)]
    pub fn find(address: *const u8, count: usize) -> Option<Self> {
        // An aligned word cannot lie across the end of a run of pages.
        let more = count.wrapping_sub(1).checked_mul(size_of::<W>())?;
        let address = address.cast::<W>().is_aligned().then_some(address)?;
        let in_globals = || Some(MAP.globals.offset(address, more)? + MAP.globals_offset.load(Relaxed));
        Some(Self { offset: MAP.heap.offset(address, more).or_else(in_globals)?, count, word: PhantomData })
    }

    /// # Panics
    /// Unless the offset is aligned and the words fit.
    #[inline(always)]
    pub fn at(offset: usize, count: usize) -> Self {
        let room = MAP.stride.load(Relaxed).checked_sub(offset).map(|bytes| bytes / size_of::<W>());
        assert!(offset.is_multiple_of(size_of::<W>()) && room >= Some(count));
        Self { offset, count, word: PhantomData }
    }

    #[inline(always)]
    pub fn offset(self) -> usize {
        self.offset
    }

    /// # Safety
    /// There is an area with this number, and the range is not empty and is that of a [`SymmetricAddress`].
    #[inline(always)]
    pub unsafe fn in_area(self, area: u32) -> AreaRange<W> {
        AreaRange { area, range: self }
    }
}

/// One or more words of a process of this node. Each write wakes that process if it waits for them.
#[derive(Clone, Copy)]
pub struct AreaRange<W> {
    area: u32,
    range: SymmetricRange<W>,
}

impl<W: Word> AreaRange<W> {
    /// The number of its area, its offset there, and its bytes.
    #[inline(always)]
    pub(super) fn parts(self) -> (u32, usize, usize) {
        (self.area, self.range.offset, self.range.count * size_of::<W>())
    }

    #[inline(always)]
    pub(super) fn address(self) -> *mut u8 {
        area_start(self.area).wrapping_add(self.range.offset)
    }

    #[inline(always)]
    fn wake(self) {
        // SAFETY: the area exists.
        unsafe { wake_waiters(self.parts()) }
    }

    /// Each of its words.
    #[inline(always)]
    pub fn words(self) -> impl Iterator<Item = Self> {
        let Self { area, range } = self;
        let word = move |n| SymmetricRange { offset: range.offset + n * size_of::<W>(), count: 1, ..range };
        (0..range.count).map(move |n| Self { area, range: word(n) })
    }

    /// Updates its first word.
    #[inline(always)]
    pub fn update(self, op: WordOp, value: W) {
        // SAFETY: the word is mapped and aligned.
        unsafe { W::update(self.address(), op, value) };
        self.wake();
    }

    /// Runs an atomic on its first word, and gives what that held.
    #[inline(always)]
    pub fn fetch(self, atomic: Atomic<W>) -> W {
        // SAFETY: the word is mapped and aligned.
        let old = unsafe { W::fetch(self.address(), atomic) };
        if !matches!(atomic, Atomic::Load) {
            self.wake();
        }
        old
    }

    /// Stores words, each atomically.
    pub fn store_words(self, values: &[W]) {
        let start = self.address();
        for (n, &value) in (0..self.range.count).zip(values) {
            // SAFETY: the word is mapped and aligned.
            unsafe { W::update(start.add(n * size_of::<W>()), WordOp::Set, value) };
        }
        self.wake();
    }

    /// Loads words, each atomically.
    pub fn load_words(self, values: &mut [W]) {
        self.words().zip(values).for_each(|(word, value)| *value = word.fetch(Atomic::Load));
    }
}

/// Each of these moves no more bytes than both sides have.
impl AreaRange<u8> {
    #[inline(always)]
    pub fn put(self, source: RawBytes<'_>) {
        // SAFETY: the bytes are mapped, and the maker of `source` vouches for those.
        unsafe { put_bytes(self.address(), source.start(), self.range.count.min(source.size())) };
        self.wake();
    }

    #[inline(always)]
    pub fn get(self, dest: RawBytes<'_>) {
        // SAFETY: the bytes are mapped, and the maker of `dest` vouches for those.
        unsafe { copy_bytes(dest.start(), self.address(), self.range.count.min(dest.size())) };
    }

    pub fn put_blocks(self, source: RawBytes<'_>, strides: Strides) {
        // SAFETY: the bytes are mapped.
        strides.copy(unsafe { RawBytes::new(self.address(), self.range.count) }, source);
        self.wake();
    }

    pub fn get_blocks(self, dest: RawBytes<'_>, strides: Strides) {
        // SAFETY: the bytes are mapped.
        strides.copy(dest, unsafe { RawBytes::new(self.address(), self.range.count) });
    }
}

#[inline(always)]
pub(super) fn area_start(area: u32) -> *mut u8 {
    with_exposed_provenance_mut(MAP.mapping.load(Relaxed) + area as usize * MAP.stride.load(Relaxed))
}

/// Read by all that write to an area, and written only when its process waits for long.
#[repr(C)]
struct WaitRange {
    /// Its threads that wait.
    waiters: AtomicU32,
    /// The offsets that they wait for.
    start: AtomicUsize,
    end: AtomicUsize,
}

/// # Safety
/// There is such an area.
#[inline(always)]
unsafe fn wait_range(area: u32) -> &'static WaitRange {
    let wait_ranges = with_exposed_provenance_mut::<Padded<WaitRange>>(MAP.wait_ranges.load(Relaxed));
    // SAFETY: the mapping ends with one for each area, is never unmapped, and started as zeroes.
    unsafe { &*wait_ranges.add(area as usize) }
}

/// Follows each write of `len` bytes at an offset.
///
/// # Safety
/// There is such an area.
#[inline(always)]
pub(super) unsafe fn wake_waiters((area, offset, len): (u32, usize, usize)) {
    #[cold]
    #[inline(never)]
    unsafe fn wake(area: u32, offset: usize, len: usize) {
        // SAFETY: the caller's promise.
        let range = unsafe { wait_range(area) };
        if offset < range.end.load(Relaxed) && range.start.load(Relaxed) < offset + len {
            OWNERS.get().inspect(|owners| engine().wakeup(owners[area as usize]).wake());
        }
    }
    light_fence();
    // SAFETY: the caller's promise.
    unsafe {
        if wait_range(area).waiters.load(Relaxed) != 0 {
            wake(area, offset, len);
        }
    }
}

/// Has writes to some offsets of an area wake its process, while that runs `wait`.
pub fn while_waiting(area: u32, offsets: Range<usize>, wait: impl FnOnce()) {
    assert!((area as usize) < OWNERS.get().map_or(0, Vec::len));
    // SAFETY: the assertion.
    let range = unsafe { wait_range(area) };
    if range.waiters.fetch_add(1, SeqCst) == 0 {
        range.start.store(offsets.start, Relaxed);
        range.end.store(offsets.end, Relaxed);
    } else {
        range.start.fetch_min(offsets.start, Relaxed);
        range.end.fetch_max(offsets.end, Relaxed);
    }
    wait();
    range.waiters.fetch_sub(1, Relaxed);
}
