//! Memory that is exposed region by region, under one key.
//!
//! Its owner keeps a [tree](super::region_tree) of them in shared memory. An origin looks a region up there once, so that it can
//! refuse a stray address and map what can be mapped, and looks again only after something has been detached.

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::execute::{Registration, address_of};
use super::region_tree::{Node, Region, RegionTree, first_after};
use super::server::Server;
use crate::base::error::{ensure, error};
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
    /// Where it is, and the number of its nodes.
    table: UnsafeCell<(SharedAddress, usize)>,
    detached: AtomicU64,
}

// SAFETY: only atomics, and a cell of integers.
unsafe impl Shared for RegionDirectory {}
// SAFETY: the cell is used under the lock.
unsafe impl Sync for RegionDirectory {}

/// The owner's side.
pub struct Attached {
    directory: MappedAs<RegionDirectory>,
    registrations: BTreeMap<usize, Registration>,
    /// With the number of its nodes.
    table: Option<(HeapBlock, usize)>,
    /// How many regions of no bytes start at each address.
    empty: BTreeMap<usize, usize>,
    server: Option<Server>,
}

impl Attached {
    pub(super) fn new(directory: MappedAs<RegionDirectory>) -> Self {
        let (registrations, table, empty, server) = Default::default();
        Self { directory, registrations, table, empty, server }
    }

    /// Adds a contiguous buffer.
    pub fn attach(&mut self, buffer: &Buffer<'static>) -> Result<()> {
        let (start, len, heap) = (address_of(buffer), buffer.len(), engine().job().heap());
        if len == 0 {
            *self.empty.entry(start).or_default() += 1;
            return Ok(());
        }
        let end = start.checked_add(len).filter(|_| start != 0);
        let end = end.ok_or_else(|| error!(RmaAttach, "{len} bytes at {start:#x} cannot be memory"))?;
        if let Some(other) = self.with_tree(|tree| first_after(tree.0, start)).filter(|next| next.start < end)
        {
            let (attached, other) = (other.end - other.start, other.start);
            let why = format_args!("overlap the {attached} attached at {other:#x}");
            return Err(error!(RmaAttach, "{len} bytes at {start:#x} {why}"));
        }
        // Also for shared memory, since one operation may span several regions.
        if self.server.is_none() {
            self.server = Some(Server::of_private_memory()?);
        }
        let count = self.registrations.len();
        if self.table.as_ref().is_none_or(|&(_, nodes)| nodes < count + 2) {
            self.grow((2 * count).max(16))?;
        }
        self.registrations.insert(start, Registration::new(buffer));
        let region = Region { start, end, shared: heap.find_shared(start, len) };
        self.with_tree(|mut tree| tree.insert(count, region));
        Ok(())
    }

    pub fn detach(&mut self, start: usize) -> Result<()> {
        if let Entry::Occupied(mut empty) = self.empty.entry(start) {
            if *empty.get() > 1 {
                *empty.get_mut() -= 1
            } else {
                _ = empty.remove()
            }
            return Ok(());
        }
        let is_attached =
            self.registrations.contains_key(&start) && self.with_tree(|mut tree| tree.remove(start));
        ensure!(is_attached, Base, "no memory is attached to the window at {start:#x}");
        self.directory.detached.fetch_add(1, Relaxed);
        self.registrations.remove(&start);
        Ok(())
    }

    /// Moves the tree to a table of so many nodes.
    fn grow(&mut self, nodes: usize) -> Result<()> {
        let table = engine().job().heap().zeroed(nodes * size_of::<Node>(), LINE_PAIR)?;
        let (view, directory) = (table.view(), self.directory.clone());
        // SAFETY: the new table is larger, and the lock keeps readers out.
        self.with_tree(|RegionTree(old)| unsafe {
            view.start().cast::<Node>().copy_from_nonoverlapping(old.as_ptr(), old.len());
            directory.table.get().write((view.shared_address(), nodes));
        });
        self.table = Some((table, nodes));
        Ok(())
    }

    /// Runs `work` under the lock.
    fn with_tree<T>(&mut self, work: impl FnOnce(RegionTree<'_>) -> T) -> T {
        let _held = self.directory.lock.lock();
        // SAFETY: the table has so many nodes, which are integers, and the lock keeps readers out.
        let nodes = |(table, nodes): &(HeapBlock, _)| unsafe {
            from_raw_parts_mut(table.view().start().cast(), *nodes)
        };
        work(RegionTree(self.table.as_ref().map_or(&mut [], nodes)))
    }
}

/// What a process knows of the regions under one key of its node.
pub struct RegionCache {
    owner: Peer,
    directory: MappedAs<RegionDirectory>,
    /// By their starts.
    regions: BTreeMap<usize, CachedRegion>,
    /// The reads of the table before all are checked again, so that none stays mapped for long after it is detached.
    reads_left: usize,
    table: Option<Mapped>,
}

struct CachedRegion {
    region: Region,
    mapping: Option<Mapped>,
    /// The count of detachments at which it was last seen.
    detached: u64,
}

impl RegionCache {
    pub fn new(owner: Peer, directory: MappedAs<RegionDirectory>) -> Self {
        Self { owner, directory, regions: BTreeMap::new(), reads_left: 0, table: None }
    }

    /// The region that holds an address, and its mapping. The program orders its attaching and detaching before this.
    pub fn find(&mut self, address: usize) -> Result<Option<(Range<usize>, Option<&Mapped>)>> {
        let detached = self.directory.detached.load(Relaxed);
        let is_current = self.cached(address).is_some_and(|it| it.detached == detached);
        let is_attached = is_current || self.read_table(address, detached)?;
        let found = self.cached(address).filter(|_| is_attached);
        Ok(found.map(|it| (it.region.start..it.region.end, it.mapping.as_ref())))
    }

    fn cached(&self, address: usize) -> Option<&CachedRegion> {
        self.regions.range(..=address).next_back().map(|(_, it)| it).filter(|it| address < it.region.end)
    }

    /// Says whether a region holds the address.
    #[cold]
    fn read_table(&mut self, address: usize, detached: u64) -> Result<bool> {
        let (file, held) = (engine().memory_of(self.owner).memory(), self.directory.lock.lock());
        // SAFETY: the lock is held.
        let (shared, len) = unsafe { self.directory.table.get().read() };
        if shared.is_shared() && self.table.as_ref().is_none_or(|table| table.shared_address() != shared) {
            self.table = Some(Mapped::open(file, shared)?);
        }
        // SAFETY: the table has so many nodes, and the lock is held while they are used.
        let nodes = |table: &Mapped| unsafe { from_raw_parts(table.start().cast::<Node>(), len) };
        let table = self.table.as_ref().map_or(&[][..], nodes);
        let holding = |address| first_after(table, address).filter(|region| region.start <= address);
        if self.reads_left == 0 {
            self.regions.retain(|&start, it| holding(start) == Some(it.region));
            self.reads_left = self.regions.len() + 1;
        }
        self.reads_left -= 1;
        let Some(region) = holding(address) else { return Ok(false) };
        drop(held);
        // What starts within it is this region, or has been detached.
        let within = self.regions.extract_if(region.start..region.end, |_, _| true);
        let mapping = match within.filter(|(_, it)| it.region == region).last() {
            Some((_, known)) => known.mapping,
            None => {
                let is_mappable = region.shared.is_shared() && self.owner != engine().me();
                is_mappable.then(|| Mapped::open(file, region.shared)).transpose()?
            }
        };
        self.regions.insert(region.start, CachedRegion { region, mapping, detached });
        Ok(true)
    }
}
