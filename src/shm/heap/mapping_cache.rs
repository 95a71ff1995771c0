//! Names for shared memory that hold in every process, and this process's mappings of it.

use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use super::blocks::LARGEST_POOL;
use crate::base::counters::{Counter, count};
use crate::base::{Peer, Result};
use crate::runtime::engine;
use crate::shm::{Field, FileExtent, Segment, Shared};

/// So many pools of other ranks stay mapped without a window in them, since the next will likely be.
const KEPT: usize = 256;

/// A byte of a segment in its owner's job's memory. All zeroes is nowhere.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SharedAddress {
    segment: u64,
    len: usize,
    at: usize,
}

impl SharedAddress {
    pub fn is_shared(self) -> bool {
        self.len != 0
    }

    /// A number that no other place in its job's memory has.
    pub fn id(self) -> u64 {
        self.segment + self.at as u64
    }

    fn extent(self) -> FileExtent {
        FileExtent { offset: self.segment, len: self.len }
    }
}

/// A [`SharedAddress`] in this process. It keeps its segment mapped.
#[derive(Clone)]
pub struct Mapped {
    start: *mut u8,
    segment: Arc<Segment>,
}

// SAFETY: `start` points into the segment, which any thread may use.
unsafe impl Send for Mapped {}
// SAFETY: as above.
unsafe impl Sync for Mapped {}

/// The mappings, by job and range. That of a freed range is still right for a segment that takes the same range.
#[derive(Default)]
struct MappingCache {
    mapped: FxHashMap<(u64, FileExtent), Weak<Segment>>,
    /// The size of `mapped` at which the entries that are gone are removed.
    limit: usize,
    kept: Vec<Arc<Segment>>,
}

static CACHE: LazyLock<Mutex<MappingCache>> = LazyLock::new(Mutex::default);

impl Mapped {
    pub(super) fn new(segment: Arc<Segment>, at: usize) -> Self {
        assert!(at <= segment.extent().len);
        Self { start: segment.start().wrapping_add(at), segment }
    }

    /// Maps a place of a peer's, unless its segment is mapped already.
    pub fn open(owner: Peer, place: SharedAddress) -> Result<Self> {
        let (engine, mut atlas) = (engine(), CACHE.lock().unwrap_or_else(PoisonError::into_inner));
        let key = (engine.name_of(owner).job, place.extent());
        if let Some(segment) = atlas.mapped.get(&key).and_then(Weak::upgrade) {
            return Ok(Self::new(segment, place.at));
        }
        let view = Self::open_aligned(owner, place, 1)?;
        if atlas.mapped.len() >= atlas.limit {
            atlas.mapped.retain(|_, segment| segment.strong_count() > 0);
            atlas.limit = 2 * atlas.mapped.len() + KEPT;
        }
        atlas.mapped.insert(key, Arc::downgrade(&view.segment));
        // A mapping would keep all of another job's memory alive after its end.
        if place.len <= LARGEST_POOL && key.0 == engine.job().seed {
            if atlas.kept.len() == KEPT {
                atlas.kept.drain(..KEPT / 2);
            }
            atlas.kept.push(Arc::clone(&view.segment));
        }
        Ok(view)
    }

    /// Maps a place of a peer's anew, at a multiple of `alignment` if its owner has it at one.
    pub fn open_aligned(owner: Peer, place: SharedAddress, alignment: usize) -> Result<Self> {
        count(Counter::WindowSegments);
        let segment = engine().memory_of(owner).memory().map_aligned(place.extent(), place.at, alignment)?;
        segment.set_dumped(false);
        Ok(Self::new(Arc::new(segment), place.at))
    }

    /// Has a core dump hold it though it is a peer's, since the program itself points into it.
    pub fn keep_in_dumps(&self) {
        self.segment.set_dumped(true);
    }

    #[inline(always)]
    pub fn start(&self) -> *mut u8 {
        self.start
    }

    #[inline(always)]
    fn at(&self) -> usize {
        self.start.addr() - self.segment.start().addr()
    }

    pub fn shared_address(&self) -> SharedAddress {
        let FileExtent { offset, len } = self.segment.extent();
        SharedAddress { segment: offset, len, at: self.at() }
    }

    /// The view of a later byte in the same segment.
    pub fn after(&self, bytes: usize) -> Self {
        Self::new(Arc::clone(&self.segment), self.at() + bytes)
    }

    /// A field of a layout that starts here.
    #[inline(always)]
    pub fn get<T: Shared>(&self, field: Field<T>) -> &[T] {
        self.segment.get(field.within(self.at()))
    }
}
