//! Memory that is exposed region by region, under one key.
//!
//! Its owner keeps a sorted table in shared memory. An origin looks a region up there once, so that it can
//! refuse a stray address and map what can be mapped, and remembers it until anything is detached.

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::execute::{Registration, address_of};
use super::server::Server;
use crate::base::error::error;
use crate::base::{Peer, Result};
use crate::datatype::Buffer;
use crate::runtime::engine;
use crate::shm::heap::{HeapBlock, Mapped, MappedAs, SharedAddress};
use crate::shm::{LINE_PAIR, Shared, SpinLock};

/// Says where a table of regions is.
#[repr(C)]
pub struct RegionDirectory {
    /// Guards `table` and the table itself.
    lock: SpinLock,
    /// Where it is, and the number of regions in it.
    table: UnsafeCell<(SharedAddress, usize)>,
    detached: AtomicU64,
}

// SAFETY: only atomics, and a cell of integers.
unsafe impl Shared for RegionDirectory {}
// SAFETY: the cell is used under the lock.
unsafe impl Sync for RegionDirectory {}

#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
struct Region {
    start: usize,
    end: usize,
    shared: SharedAddress,
}

/// The owner's side.
pub struct Attached {
    directory: MappedAs<RegionDirectory>,
    /// In the order of their addresses. The table is a copy.
    regions: Vec<Region>,
    registrations: BTreeMap<usize, Registration>,
    /// With the number of regions that it has room for.
    table: Option<(HeapBlock, usize)>,
    /// Where regions of no bytes start. Several may share an address.
    empty: Vec<usize>,
    server: Option<Server>,
}

impl Attached {
    pub(super) fn new(directory: MappedAs<RegionDirectory>) -> Self {
        let (regions, registrations, table, empty, server) = Default::default();
        Self { directory, regions, registrations, table, empty, server }
    }

    /// Adds a contiguous buffer.
    pub fn attach(&mut self, buffer: &Buffer<'static>) -> Result<()> {
        let (start, len, heap) = (address_of(buffer), buffer.len(), engine().job().heap());
        if len == 0 {
            self.empty.push(start);
            return Ok(());
        }
        let end = start.checked_add(len).filter(|_| start != 0);
        let end = end.ok_or_else(|| error!(RmaAttach, "{len} bytes at {start:#x} cannot be memory"))?;
        let at = self.regions.partition_point(|region| region.end <= start);
        if let Some(other) = self.regions.get(at).filter(|next| next.start < end) {
            let (attached, other) = (other.end - other.start, other.start);
            let why = format_args!("overlap the {attached} attached at {other:#x}");
            return Err(error!(RmaAttach, "{len} bytes at {start:#x} {why}"));
        }
        // Also for shared memory, since one operation may span several regions.
        if self.server.is_none() {
            self.server = Some(Server::of_private_memory()?);
        }
        let mut outgrown = None;
        if self.table.as_ref().is_none_or(|&(_, room)| room == self.regions.len()) {
            let room = (2 * self.regions.len()).max(16);
            outgrown = self.table.replace((heap.zeroed(room * size_of::<Region>(), LINE_PAIR)?, room));
        }
        self.registrations.insert(start, Registration::new(buffer));
        self.regions.insert(at, Region { start, end, shared: heap.find_shared(start, len) });
        self.publish(if outgrown.is_some() { 0 } else { at }, 0);
        Ok(())
    }

    pub fn detach(&mut self, start: usize) -> Result<()> {
        if let Some(at) = self.empty.iter().position(|&empty| empty == start) {
            self.empty.swap_remove(at);
            return Ok(());
        }
        let at = self.regions.binary_search_by_key(&start, |region| region.start);
        let at = at.map_err(|_| error!(Base, "no memory is attached to the window at {start:#x}"))?;
        self.regions.remove(at);
        self.publish(at, 1);
        self.registrations.remove(&start);
        Ok(())
    }

    /// Copies the regions from an index on into the table.
    fn publish(&self, from: usize, detached: u64) {
        let Self { directory, regions, table, .. } = self;
        let table = table.as_ref().filter(|it| regions.len() <= it.1).expect("the table has room").0.view();
        let (start, changed, _held) =
            (table.start().cast::<Region>(), &regions[from..], directory.lock.lock());
        // SAFETY: the lock keeps readers out, and the table has room.
        unsafe {
            start.add(from).copy_from_nonoverlapping(changed.as_ptr(), changed.len());
            directory.table.get().write((table.shared_address(), regions.len()));
        }
        directory.detached.fetch_add(detached, Relaxed);
    }
}

/// What a process knows of the regions under one key of its node.
pub struct RegionCache {
    owner: Peer,
    directory: MappedAs<RegionDirectory>,
    /// By their starts, with the mappings of those that have one.
    regions: BTreeMap<usize, (Region, Option<Mapped>)>,
    /// The count of detachments at which they were all there.
    detached: u64,
    table: Option<Mapped>,
}

impl RegionCache {
    pub fn new(owner: Peer, directory: MappedAs<RegionDirectory>) -> Self {
        Self { owner, directory, regions: BTreeMap::new(), detached: 0, table: None }
    }

    /// The region that holds an address, and its mapping. The program orders its attaching and detaching before this.
    pub fn find(&mut self, address: usize) -> Result<Option<(Range<usize>, Option<&Mapped>)>> {
        if self.directory.detached.load(Relaxed) != self.detached || self.cached(address).is_none() {
            self.read_table(address)?;
        }
        Ok(self.cached(address))
    }

    fn cached(&self, address: usize) -> Option<(Range<usize>, Option<&Mapped>)> {
        let (_, (region, mapping)) = self.regions.range(..=address).next_back()?;
        (address < region.end).then_some((region.start..region.end, mapping.as_ref()))
    }

    #[cold]
    fn read_table(&mut self, address: usize) -> Result<()> {
        let (file, held) = (engine().memory_of(self.owner).memory(), self.directory.lock.lock());
        // SAFETY: the lock is held.
        let (shared, len) = unsafe { self.directory.table.get().read() };
        if shared.is_shared() && self.table.as_ref().is_none_or(|table| table.shared_address() != shared) {
            self.table = Some(Mapped::open(file, shared)?);
        }
        // SAFETY: the table has so many regions, and the lock is held while they are used.
        let regions =
            |table: &Mapped| unsafe { std::slice::from_raw_parts(table.start().cast::<Region>(), len) };
        let table = self.table.as_ref().map_or(&[][..], regions);
        let holding = |address| {
            let region = table.get(table.partition_point(|region| region.end <= address));
            region.filter(|region| region.start <= address).copied()
        };
        let detached = self.directory.detached.load(Relaxed);
        if std::mem::replace(&mut self.detached, detached) != detached {
            self.regions.retain(|&start, (region, _)| holding(start) == Some(*region));
        }
        let region = holding(address).filter(|region| !self.regions.contains_key(&region.start));
        drop(held);
        if let Some(region) = region {
            let is_mappable = region.shared.is_shared() && self.owner != engine().me();
            let mapping = is_mappable.then(|| Mapped::open(file, region.shared)).transpose()?;
            self.regions.insert(region.start, (region, mapping));
        }
        Ok(())
    }
}
