//! Names for shared memory that hold in every process, and this process's mappings of it.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::freed::LARGEST_KEPT;
use crate::base::Result;
use crate::base::counters::{Counter, count};
use crate::shm::{Field, FileExtent, LayoutBuilder, MemoryFile, Segment, Shared};

/// A byte of a segment in its owner's job's memory. All zeroes stands for private memory.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SharedAddress {
    segment: u64,
    len: usize,
    at: usize,
}

impl SharedAddress {
    /// The first byte of whole pages that have been moved into the file.
    pub fn of_moved(offset: u64, len: usize) -> Self {
        Self { segment: offset, len, at: 0 }
    }

    pub fn is_shared(self) -> bool {
        self.len != 0
    }

    /// A number that no other byte of its job's memory has.
    pub fn id(self) -> u64 {
        self.segment + self.at as u64
    }

    fn extent(self) -> FileExtent {
        FileExtent { offset: self.segment, len: self.len }
    }

    fn map(self, file: &MemoryFile, alignment: usize) -> Result<Segment> {
        count(Counter::WindowSegments);
        file.map_aligned(self.extent(), self.at, alignment).inspect(|segment| segment.set_dumped(false))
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

impl Mapped {
    pub(super) fn new(segment: Arc<Segment>, at: usize) -> Self {
        assert!(at <= segment.extent().len);
        Self { start: segment.start().wrapping_add(at), segment }
    }

    /// Maps a peer's address in the memory of that peer's job, unless its segment is mapped already.
    pub fn open(file: &MemoryFile, address: SharedAddress) -> Result<Self> {
        // A segment that its owner may use again stays mapped.
        let keeps = (address.len <= LARGEST_KEPT).then_some(address.len);
        Ok(Self::new(file.heap_segments.get(address.extent(), keeps, || address.map(file, 1))?, address.at))
    }

    /// Maps it anew, at a multiple of `alignment` if its owner has it at one.
    pub fn open_aligned(file: &MemoryFile, address: SharedAddress, alignment: usize) -> Result<Self> {
        Ok(Self::new(Arc::new(address.map(file, alignment)?), address.at))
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

    /// Whether so many bytes from here on are mapped.
    pub fn has(&self, len: usize) -> bool {
        len <= self.segment.extent().len - self.at()
    }

    /// A later byte in the same segment.
    pub fn after(&self, bytes: usize) -> Self {
        Self::new(Arc::clone(&self.segment), self.at() + bytes)
    }

    /// A field of a layout that starts here.
    #[inline(always)]
    pub fn get<T: Shared>(&self, field: Field<T>) -> &[T] {
        self.segment.get(field.within(self.at()))
    }
}

/// A mapping that starts with a `T`. It is checked once, and costs nothing to use.
pub struct MappedAs<T>(Mapped, PhantomData<fn() -> T>);

impl<T: Shared> MappedAs<T> {
    /// # Panics
    /// If the mapping is too short or not aligned.
    pub fn new(mapping: Mapped) -> Self {
        mapping.get(LayoutBuilder::default().array::<T>(1));
        Self(mapping, PhantomData)
    }

    #[inline(always)]
    pub fn mapping(&self) -> &Mapped {
        &self.0
    }
}

impl<T> Clone for MappedAs<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T: Shared> Deref for MappedAs<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: as for `Segment::get`, whose checks `new` has passed.
        unsafe { &*self.0.start.cast() }
    }
}
