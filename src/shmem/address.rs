//! Turns a symmetric address and a PE into the way there.
//!
//! An address becomes an offset in a PE's area, which means the same on every PE. The PEs of this node are also
//! numbered among themselves, and a `local_pe` is such a number. In a job on one node it is the PE's own.

use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::wait::WaitRange;
use super::{Call, World, runtime, world};
use crate::base::error::{ensure, error};
use crate::base::{Peer, Result};
use crate::shm::Padded;

/// All that an access reads, in one cache line. It changes only in collective calls, which the program
/// orders before any use of what they made.
static MAP: Padded<Map> = Padded(Map {
    heap: Span::empty(),
    globals: Span::empty(),
    globals_offset: AtomicUsize::new(0),
    mapping: AtomicUsize::new(0),
    stride: AtomicUsize::new(0),
    wait_ranges: AtomicUsize::new(0),
});

struct Map {
    /// As much of the heap as has been handed out.
    heap: Span,
    /// The first run of variables, if all PEs have it.
    globals: Span,
    globals_offset: AtomicUsize,
    mapping: AtomicUsize,
    stride: AtomicUsize,
    wait_ranges: AtomicUsize,
}

/// Local addresses. There are none while OpenSHMEM is not running.
struct Span {
    start: AtomicUsize,
    len: AtomicUsize,
}

impl Span {
    const fn empty() -> Self {
        Self { start: AtomicUsize::new(0), len: AtomicUsize::new(0) }
    }

    /// The offset of an address, if `more` bytes beyond its own are within too.
    #[inline(always)]
    fn offset(&self, address: *const u8, more: usize) -> Option<usize> {
        let (offset, len) = (address.addr().wrapping_sub(self.start.load(Relaxed)), self.len.load(Relaxed));
        (offset < len && more < len - offset).then_some(offset)
    }
}

/// An offset on a PE of this node.
#[derive(Clone, Copy)]
pub struct LocalOffset {
    pub(super) local_pe: u32,
    pub(super) offset: usize,
}

impl LocalOffset {
    /// Where loads, stores and the processor's atomics reach it.
    #[inline(always)]
    pub(super) fn address(self) -> *mut u8 {
        let area = MAP.mapping.load(Relaxed) + self.local_pe as usize * MAP.stride.load(Relaxed);
        with_exposed_provenance_mut(area + self.offset)
    }
}

/// An address in the process of a PE on another node.
#[derive(Clone, Copy)]
pub struct RemoteAddress {
    pub(super) pe: Peer,
    pub(super) address: usize,
}

impl RemoteAddress {
    pub(super) fn moved(self, bytes: isize) -> Self {
        Self { address: self.address.wrapping_add_signed(bytes), ..self }
    }
}

/// The way to an offset on some PE.
pub enum Location {
    Local(LocalOffset),
    Remote(RemoteAddress),
}

impl Location {
    /// That for a PE of the world.
    #[inline(always)]
    pub(super) fn to(pe: u32, offset: usize) -> Self {
        #[inline(never)]
        fn home(pe: u32) -> (Option<u32>, usize) {
            world().home_of(pe)
        }
        match home(pe) {
            (Some(local_pe), _) => Self::Local(LocalOffset { local_pe, offset }),
            (None, area) => Self::Remote(RemoteAddress { pe: Peer(pe), address: area + offset }),
        }
    }
}

/// What a PE of this node waits for, in a world that has been joined.
///
/// # Safety
/// There is such a PE.
#[inline(always)]
pub(super) unsafe fn wait_range(local_pe: u32) -> &'static WaitRange {
    let wait_ranges = with_exposed_provenance_mut::<Padded<WaitRange>>(MAP.wait_ranges.load(Relaxed));
    // SAFETY: the mapping ends with one for each such PE, is never unmapped, and started as zeroes.
    unsafe { &*wait_ranges.add(local_pe as usize) }
}

/// The offset of `len` bytes, which is not zero, in the usual cases. [`find`] knows all.
#[inline(always)]
pub(super) fn offset_of(address: *const u8, len: usize) -> Option<usize> {
    let in_globals = || Some(MAP.globals.offset(address, len - 1)? + MAP.globals_offset.load(Relaxed));
    MAP.heap.offset(address, len - 1).or_else(in_globals)
}

/// The same for an aligned word, which cannot lie across the end of a span.
#[inline(always)]
pub(super) fn offset_of_word<W>(address: *const u8) -> Option<usize> {
    if address.cast::<W>().is_aligned() { offset_of(address, 1) } else { None }
}

/// The offset of `len` bytes, which is not zero, that are symmetric with a PE of the world.
pub fn find(address: *const u8, len: usize, pe: u32) -> Option<usize> {
    offset_of(address, len).or_else(|| {
        let world = runtime::running().ok().filter(|world| world.is_alike(pe))?;
        let (offset, run) = world.image.runs().find(|(_, run)| holds(&run.pages, address, len))?;
        Some(world.heap_size + offset + (address.addr() - run.pages.start))
    })
}

/// Whether they are constants of the executable, which a PE of the world has too.
pub fn is_constant(address: *const u8, len: usize, pe: u32) -> bool {
    let world = runtime::running().ok().filter(|world| world.is_alike(pe));
    world.is_some_and(|world| world.image.constants.iter().any(|range| holds(range, address, len)))
}

fn holds(range: &Range<usize>, address: *const u8, len: usize) -> bool {
    range.contains(&address.addr()) && len <= range.end - address.addr()
}

/// Like [`find`], and says what is wrong. `shown` is the PE as the program named it.
pub(super) fn explain(address: *const u8, len: usize, align: usize, pe: u32, shown: i32) -> Result<usize> {
    let world = runtime::running()?;
    let Some(offset) = find(address, len, pe) else {
        let why = if find(address, 1, pe).is_some() {
            "they reach past the end of symmetric memory"
        } else if is_constant(address, 1, pe) {
            "they are read-only"
        } else if find(address, 1, world.me()).is_some() {
            "that PE runs another executable, so only the heap is symmetric with it"
        } else if world.image.variables.is_empty() {
            "use shmem_malloc; a static program has symmetric globals only from `rmpirun cc -static`"
        } else {
            "use shmem_malloc, or a global or static variable of the executable"
        };
        return Err(error!(Buffer, "the {len} bytes at {address:p} are not symmetric on PE {shown}: {why}"));
    };
    ensure!(
        address.addr().is_multiple_of(align),
        Buffer,
        "the address {address:p} on PE {shown} is not aligned to {align} bytes"
    );
    Ok(offset)
}

/// The offset of this PE's own bytes.
#[inline(always)]
pub fn own_offset(address: *const u8, len: usize, align: usize, call: Call) -> usize {
    #[cold]
    fn otherwise(address: *const u8, len: usize, align: usize, call: Call) -> usize {
        let me = call.check(runtime::running()).me();
        call.check(explain(address, len, align, me, me as i32))
    }
    let usual = offset_of(address, len).filter(|_| address.addr().is_multiple_of(align));
    usual.unwrap_or_else(|| otherwise(address, len, align, call))
}

/// The address at which loads and stores reach a symmetric object on a PE of the world, if any does.
pub fn pointer(address: *const u8, pe: u32) -> Option<*mut u8> {
    let local_pe = world().home_of(pe).0?;
    let Some(offset) = find(address, 1, pe) else {
        return is_constant(address, 1, pe).then_some(address.cast_mut());
    };
    // This PE's own variables are mapped twice.
    Some(if pe == world().me() { address.cast_mut() } else { LocalOffset { local_pe, offset }.address() })
}

/// Notes the layout of a world that is being joined.
pub(super) fn describe(world: &World) {
    let first = world.image.variables.first().map_or(0, |run| run.pages.start);
    MAP.heap.start.store(world.heap().addr(), Relaxed);
    MAP.globals.start.store(first, Relaxed);
    MAP.globals_offset.store(world.heap_size, Relaxed);
    let mapping = world.areas.start().expose_provenance();
    MAP.mapping.store(mapping, Relaxed);
    MAP.stride.store(world.areas.stride(), Relaxed);
    MAP.wait_ranges.store(mapping + world.shared.members.size as usize * world.areas.stride(), Relaxed);
}

/// Lets addresses become offsets.
pub(super) fn open(world: &World) {
    let first =
        world.image.variables.first().filter(|_| world.team.members.iter().all(|pe| world.is_alike(pe)));
    MAP.globals.len.store(first.map_or(0, |run| run.pages.len()), Relaxed);
}

/// From now on no address is symmetric.
pub(super) fn close() {
    MAP.heap.len.store(0, Relaxed);
    MAP.globals.len.store(0, Relaxed);
}

/// The end of the last page of the heap that was ever handed out. Beyond it all is zero.
pub(super) fn heap_top() -> usize {
    MAP.heap.len.load(Relaxed)
}

pub(super) fn set_heap_top(top: usize) {
    MAP.heap.len.store(top, Relaxed);
}
