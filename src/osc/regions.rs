//! The memory that is attached to a dynamic window.
//!
//! Its owner keeps a sorted table in shared memory. An origin looks a region up there once, so that it can
//! refuse a stray address and map what can be mapped, and remembers it until anything is detached.

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::remote::Exposure;
use crate::base::error::error;
use crate::base::{Peer, Result};
use crate::runtime::engine;
use crate::shm::heap::{HeapBlock, Mapped, SharedAddress};
use crate::shm::{LINE_PAIR, SpinLock};

/// Says where a rank's table is.
#[repr(C)]
pub struct RegionDirectory {
    /// Guards `table` and the table itself.
    latch: SpinLock,
    /// Its place, and the number of regions in it.
    table: UnsafeCell<(SharedAddress, usize)>,
    detached: AtomicU64,
}

#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
struct Region {
    start: usize,
    end: usize,
    place: SharedAddress,
}

/// The owner's side.
#[derive(Default)]
pub struct Attached {
    table: Option<HeapBlock>,
    len: usize,
    capacity: usize,
    /// Where regions of no bytes start. Several may share an address.
    empty: Vec<usize>,
    exposure: Option<Exposure>,
}

impl Attached {
    fn regions(&self) -> &[Region] {
        // SAFETY: the block starts with so many, and only this process writes them, through `&mut self`.
        self.table.as_ref().map_or(&[], |table| unsafe { regions(table.view(), self.len) })
    }

    pub fn attach(&mut self, shelf: &RegionDirectory, start: usize, len: usize) -> Result<()> {
        if len == 0 {
            self.empty.push(start);
            return Ok(());
        }
        let end = start.checked_add(len).filter(|_| start != 0);
        let end = end.ok_or_else(|| error!(RmaAttach, "{len} bytes at {start:#x} cannot be memory"))?;
        let at = self.regions().partition_point(|region| region.end <= start);
        if let Some(Region { start: other, end: until, .. }) =
            self.regions().get(at).filter(|next| next.start < end)
        {
            let attached = until - other;
            return Err(error!(
                RmaAttach,
                "{len} bytes at {start:#x} overlap the {attached} attached at {other:#x}"
            ));
        }
        // Also for shared memory, since one operation may span several regions.
        if self.exposure.is_none() {
            self.exposure = Some(Exposure::new()?);
        }
        let capacity = if self.len < self.capacity { self.capacity } else { (2 * self.len).max(16) };
        let larger = (capacity > self.capacity)
            .then(|| engine().job().heap().block(capacity * size_of::<Region>(), LINE_PAIR));
        let (larger, region) = (
            larger.transpose()?,
            Region { start, end, place: engine().job().heap().find_shared(start, len) },
        );
        let old = self.regions().as_ptr();
        let _held = shelf.latch.lock();
        let _outgrown = larger.and_then(|larger| self.table.replace(larger));
        let table = self.table.as_ref().expect("there is room").view();
        // SAFETY: the latch keeps readers out, and the table has room for one more.
        unsafe {
            let new = table.start().cast::<Region>();
            new.add(at + 1).copy_from(old.add(at), self.len - at);
            if capacity > self.capacity {
                new.copy_from(old, at);
            }
            new.add(at).write(region);
            shelf.table.get().write((table.shared_address(), self.len + 1));
        }
        (self.len, self.capacity) = (self.len + 1, capacity);
        Ok(())
    }

    pub fn detach(&mut self, shelf: &RegionDirectory, start: usize) -> Result<()> {
        if let Some(at) = self.empty.iter().position(|&empty| empty == start) {
            self.empty.swap_remove(at);
            return Ok(());
        }
        let at = self.regions().binary_search_by_key(&start, |region| region.start);
        let (Ok(at), Some(table)) = (at, &self.table) else {
            return Err(error!(Base, "no memory is attached to the window at {start:#x}"));
        };
        self.len -= 1;
        let _held = shelf.latch.lock();
        // SAFETY: the latch keeps readers out, and the regions that move are in the table.
        unsafe {
            let gone = table.view().start().cast::<Region>().add(at);
            gone.copy_from(gone.add(1), self.len - at);
            (*shelf.table.get()).1 = self.len;
        }
        shelf.detached.fetch_add(1, Relaxed);
        Ok(())
    }
}

/// # Safety
/// The view is of a table with so many regions, which do not change while the result is used.
unsafe fn regions(table: &Mapped, len: usize) -> &[Region] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(table.start().cast(), len) }
}

/// What an origin knows of one target's regions.
#[derive(Default)]
pub struct RegionCache {
    /// By their starts, with the mappings of those that have one.
    regions: BTreeMap<usize, (Region, Option<Mapped>)>,
    /// The count of detachments at which they were all there.
    detached: u64,
    table: Option<Mapped>,
}

/// An attached region.
pub struct Found<'a> {
    pub start: usize,
    pub end: usize,
    pub view: Option<&'a Mapped>,
}

/// Fails unless all of a range is attached, in one region or in several that touch. `end_of` gives the end of
/// the region with an address.
pub fn check(start: usize, len: usize, mut end_of: impl FnMut(usize) -> Result<Option<usize>>) -> Result<()> {
    let mut next = start;
    while next - start < len {
        next = end_of(next)?
            .ok_or_else(|| error!(RmaRange, "the target has attached no memory at {next:#x}"))?;
    }
    Ok(())
}

impl RegionCache {
    /// The region that holds an address. The program orders its attaching and detaching before this.
    pub fn find(
        &mut self,
        owner: Peer,
        shelf: &RegionDirectory,
        address: usize,
    ) -> Result<Option<Found<'_>>> {
        if shelf.detached.load(Relaxed) != self.detached || self.remembered(address).is_none() {
            self.consult(owner, shelf, address)?;
        }
        Ok(self.remembered(address))
    }

    fn remembered(&self, address: usize) -> Option<Found<'_>> {
        let (_, (Region { start, end, .. }, view)) = self.regions.range(..=address).next_back()?;
        (address < *end).then_some(Found { start: *start, end: *end, view: view.as_ref() })
    }

    #[cold]
    fn consult(&mut self, owner: Peer, shelf: &RegionDirectory, address: usize) -> Result<()> {
        let held = shelf.latch.lock();
        // SAFETY: the latch is held.
        let (place, len) = unsafe { shelf.table.get().read() };
        if place.is_shared() && self.table.as_ref().is_none_or(|table| table.shared_address() != place) {
            self.table = Some(Mapped::open(engine().memory_of(owner).memory(), place)?);
        }
        // SAFETY: the latch is held while this is used.
        let table = self.table.as_ref().map_or(&[][..], |table| unsafe { regions(table, len) });
        let holding = |address| {
            let region = table.get(table.partition_point(|region| region.end <= address));
            region.filter(|region| region.start <= address).copied()
        };
        let detached = shelf.detached.load(Relaxed);
        if std::mem::replace(&mut self.detached, detached) != detached {
            self.regions.retain(|&start, (region, _)| holding(start) == Some(*region));
        }
        let region = holding(address).filter(|region| !self.regions.contains_key(&region.start));
        drop(held);
        if let Some(region) = region {
            let mappable = region.place.is_shared() && owner != engine().me();
            let view = mappable
                .then(|| Mapped::open(engine().memory_of(owner).memory(), region.place))
                .transpose()?;
            self.regions.insert(region.start, (region, view));
        }
        Ok(())
    }
}
