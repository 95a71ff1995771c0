//! The origin's side of a key: puts, gets, accumulates and flushes.
//!
//! Bytes are first checked against the key, which gives a [`MappedRange`] or a [`TargetArray`]. The operations are
//! theirs.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use super::accumulate::{AccumulateArgs, first_piece, reduce, swap};
use super::control::{HeldLock, RmaControl};
use super::local::{LocalPath, Neighbor};
use super::queue::{LocalQueue, Queue, RemoteQueue};
use super::remote::{Client, FlushScope, RemotePath};
use super::{Exposure, Key, Memory, Outcome, RegionCache, RegionDirectory, Transfer, map};
use crate::base::error::error;
use crate::base::lock::Lock;
use crate::base::{Peer, Result};
use crate::datatype::{Buffer, Datatype, Named, Op, Reducer};
use crate::runtime::engine;
use crate::shm::heap::{Mapped, MappedAs};
use crate::shm::hot::whole_pages;

/// Scattered operands and results pass through so many bytes at a time.
const STAGE_BYTES: usize = 4096;

/// The way to the memory of a [`Key`].
pub struct OpenKey {
    base: *mut u8,
    /// The bytes that can be loaded and stored at `base`: all of the memory, or none.
    mapped: usize,
    /// If only its whole pages can be, their offsets. `base` is then where its first byte would be.
    pages: Range<usize>,
    address: usize,
    len: usize,
    /// For a target on another node it is this process's own, of which no lock is taken.
    pub control: MappedAs<RmaControl>,
    queue: Option<AnyQueue>,
    regions: Option<Box<Lock<RegionCache>>>,
    _mapping: Option<Mapped>,
}

enum AnyQueue {
    Local(Arc<LocalQueue>),
    Remote(Arc<RemoteQueue>),
}

// SAFETY: `base` points to exposed memory, whose use from several threads the caller orders, or else the spin locks.
unsafe impl Send for OpenKey {}
// SAFETY: as above.
unsafe impl Sync for OpenKey {}

impl Key {
    /// Opens the key of another process on this node. A caller that has its memory mapped already gives that `mapping`.
    pub fn open(&self, owner: Peer, mapping: Option<Mapped>) -> Result<OpenKey> {
        let mut open = OpenKey::new(self, MappedAs::new(map(owner, self.control)?));
        let own_mapping = (mapping.is_none() && self.shared.is_shared()).then(|| map(owner, self.shared));
        open._mapping = mapping.or(own_mapping.transpose()?);
        match &open._mapping {
            Some(mapping) if mapping.has(self.len) => (open.base, open.mapped) = (mapping.start(), self.len),
            Some(mapping) if self.len > 0 => {
                let pages = whole_pages(&(self.address..self.address + self.len));
                assert!(mapping.has(pages.len()), "a key maps all of its memory, or its whole pages");
                open.pages = pages.start - self.address..pages.end - self.address;
                open.base = mapping.start().wrapping_sub(open.pages.start);
                open.queue_locally(owner);
            }
            _ if self.len > 0 => open.queue_locally(owner),
            _ => {}
        }
        Ok(open)
    }

    /// The same for the key of [`Memory::Regions`].
    pub fn open_regions(&self, owner: Peer) -> Result<OpenKey> {
        let mut open = OpenKey::new(self, MappedAs::new(map(owner, self.control)?));
        open.cache_regions(owner, MappedAs::new(map(owner, self.shared)?));
        open.queue_locally(owner);
        Ok(open)
    }

    /// Opens any key of a process on another node.
    pub fn open_remote(&self, owner: Peer, client: Client) -> Result<OpenKey> {
        let queue = Some(AnyQueue::Remote(Queue::new(RemotePath::new(owner, Some(client)))));
        Ok(OpenKey { queue, ..OpenKey::new(self, RmaControl::own()?.clone()) })
    }
}

impl Exposure {
    /// Opens its key in its own process.
    pub fn open(&self) -> Result<OpenKey> {
        let mut open = OpenKey::new(&self.key(), RmaControl::own()?.clone());
        (open.base, open.mapped) = (ptr::with_exposed_provenance_mut(open.address), open.len);
        match &self.memory {
            Memory::Buffer(_) => {}
            Memory::Mapped(mapping, _) => open._mapping = Some(mapping.clone()),
            Memory::Regions(directory) => open.cache_regions(engine().me(), directory.clone()),
        }
        Ok(open)
    }
}

/// `count` items of a type, which have some bytes.
pub struct ArrayShape<'a> {
    count: usize,
    ty: &'a Datatype,
    span: Range<isize>,
}

impl<'a> ArrayShape<'a> {
    /// `None` if they have no bytes.
    #[inline(always)]
    pub fn new(count: usize, ty: &'a Datatype) -> Result<Option<Self>> {
        let span = if ty.is_flat() { 0..ty.size_of(count)? as isize } else { ty.span(count)? };
        Ok((!span.is_empty()).then_some(Self { count, ty, span }))
    }

    /// The offsets within which the bytes lie, if the first item is at `offset`.
    #[inline(always)]
    pub fn span_at(&self, offset: i128) -> Range<i128> {
        offset + self.span.start as i128..offset + self.span.end as i128
    }

    /// Fails unless all bytes are attached, in regions that may touch. `end_of` gives the end of the region with an
    /// address.
    fn check_runs(&self, at: usize, mut end_of: impl FnMut(usize) -> Result<Option<usize>>) -> Result<()> {
        let mut check = |start: usize, len| {
            let mut next = start;
            while next - start < len {
                let stray = || error!(RmaRange, "the target has attached no memory at {next:#x}");
                next = end_of(next)?.ok_or_else(stray)?;
            }
            Ok(())
        };
        let mut checked = Ok(());
        self.ty.for_each_run(0, self.ty.size_of(self.count)?, |offset, len| {
            if checked.is_ok() {
                checked = check(at.wrapping_add_signed(offset), len);
            }
        });
        checked
    }
}

impl OpenKey {
    fn new(&Key { address, len, .. }: &Key, control: MappedAs<RmaControl>) -> Self {
        let (base, mapped, pages, queue, regions, _mapping) = Default::default();
        Self { base, mapped, pages, address, len, control, queue, regions, _mapping }
    }

    fn queue_locally(&mut self, owner: Peer) {
        let target = Neighbor { control: self.control.clone(), peer: owner };
        self.queue = Some(AnyQueue::Local(Queue::new(LocalPath::new(target))));
    }

    fn cache_regions(&mut self, owner: Peer, directory: MappedAs<RegionDirectory>) {
        // SAFETY: the interfaces let two threads in only once threads are allowed.
        self.regions = Some(Box::new(unsafe { Lock::new(RegionCache::new(owner, directory)) }));
    }

    /// Where loads and stores reach the memory, and how much of it: all, or no bytes.
    pub fn mapped(&self) -> (*mut u8, usize) {
        (if self.pages.is_empty() { self.base } else { ptr::null_mut() }, self.mapped)
    }

    /// Whether any operation may still be under way when it returns, until a flush.
    pub fn needs_flush(&self) -> bool {
        self.queue.is_some()
    }

    /// Its operations, if the target is on another node.
    #[inline(always)]
    pub fn remote(&self) -> Option<&Arc<RemoteQueue>> {
        if let Some(AnyQueue::Remote(queue)) = &self.queue { Some(queue) } else { None }
    }

    /// Completes the operations so far. Towards another node it only starts to, and gives the queue to wait for.
    #[inline(always)]
    pub fn flush(&self, scope: FlushScope) -> Outcome<Option<&Arc<RemoteQueue>>> {
        if let Some(AnyQueue::Local(queue)) = &self.queue {
            queue.flush(scope == FlushScope::End)?;
        }
        Ok(self.remote().inspect(|queue| queue.with(|batcher| batcher.start_flush(scope))))
    }

    /// `len` bytes at an offset, if they are mapped.
    #[inline(always)]
    pub fn mapped_range(&self, offset: usize, len: usize) -> Option<MappedRange<'_>> {
        (offset.checked_add(len)? <= self.mapped).then(|| MappedRange {
            start: self.base.wrapping_add(offset),
            len,
            address: self.address.wrapping_add(offset),
            control: &self.control,
        })
    }

    /// The array at an offset, if all of it is within the memory.
    #[inline(always)]
    pub fn array<'a>(&'a self, offset: i128, shape: &ArrayShape<'a>) -> Option<TargetArray<'a>> {
        let (span, offset) = (shape.span_at(offset), offset as usize);
        let is_within =
            |range: &Range<usize>| span.start >= range.start as i128 && span.end <= range.end as i128;
        let mapped = (self.mapped > 0 || is_within(&self.pages)).then(|| self.base.wrapping_add(offset));
        let reaches_pages = span.start < self.pages.end as i128 && span.end > self.pages.start as i128;
        let array = || self.at(self.address.wrapping_add(offset), shape, mapped);
        is_within(&(0..self.len)).then(|| TargetArray { is_partly_mapped: reaches_pages, ..array() })
    }

    /// The array at an address in [`Memory::Regions`]. For a target on another node, `remote_end` gives the end of the
    /// region with an address.
    pub fn attached_array<'a>(
        &'a self,
        address: usize,
        shape: &ArrayShape<'a>,
        mut remote_end: impl FnMut(usize) -> Option<usize>,
    ) -> Result<TargetArray<'a>> {
        let (first, len) = (address.wrapping_add_signed(shape.span.start), shape.span.len());
        let mut array = self.at(address, shape, None);
        let Some(regions) = &self.regions else {
            assert!(self.remote().is_some(), "the key has regions");
            if remote_end(first).is_none_or(|end| len > end - first) {
                shape.check_runs(address, |address| Ok(remote_end(address)))?;
            }
            return Ok(array);
        };
        let mut regions = regions.lock();
        let holder = regions.find(first)?.filter(|(region, _)| len <= region.end - first);
        if let Some((region, mapping)) = holder {
            array.mapped = mapping.map(|it| it.start().wrapping_add(address.wrapping_sub(region.start)));
            array._mapping = mapping.cloned();
        } else {
            shape.check_runs(address, |address| Ok(regions.find(address)?.map(|(region, _)| region.end)))?;
            array.is_partly_mapped = true;
        }
        if self.queue.is_none() {
            // They are this process's own.
            array.mapped = Some(ptr::with_exposed_provenance_mut(address));
        }
        Ok(array)
    }

    #[inline(always)]
    fn at<'a>(&'a self, address: usize, shape: &ArrayShape<'a>, mapped: Option<*mut u8>) -> TargetArray<'a> {
        let (count, ty) = (shape.count, shape.ty);
        TargetArray { key: self, address, count, ty, mapped, _mapping: None, is_partly_mapped: false }
    }
}

/// Contiguous bytes of a target's that are mapped here.
pub struct MappedRange<'a> {
    start: *mut u8,
    len: usize,
    /// That of `start` in the target's process.
    address: usize,
    control: &'a MappedAs<RmaControl>,
}

impl MappedRange<'_> {
    #[inline(always)]
    pub fn start(&self) -> *mut u8 {
        self.start
    }

    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.len
    }

    /// Accumulates into it, and writes what it held to `old` unless that is null.
    ///
    /// # Safety
    /// It holds whole elements of the flat type that `reducer` binds to `op`. `operands` has as many unless
    /// that is [`Op::NoOp`], and so has `old`.
    #[inline(always)]
    pub unsafe fn accumulate(&self, op: Op, reducer: &Reducer, operands: *const u8, old: *mut u8) {
        let mut at = 0;
        while at < self.len {
            let len = first_piece(self.address + at, self.len - at, reducer.unit());
            let old = if old.is_null() { old } else { old.wrapping_add(at) };
            let _held = self.control.lock(self.address + at);
            // SAFETY: the caller's promise, and the piece's lock is held.
            unsafe {
                reduce(reducer, op != Op::NoOp, self.start.add(at), operands.wrapping_add(at), old, len)
            };
            at += len;
        }
    }

    /// [`Self::accumulate`] where it is one element.
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    pub unsafe fn accumulate_one(&self, op: Op, reducer: &Reducer, operand: *const u8, old: *mut u8) {
        let _held = self.control.lock(self.address);
        // SAFETY: the caller's promise, and the element's lock is held.
        unsafe { reduce(reducer, op != Op::NoOp, self.start, operand, old, self.len) }
    }

    /// Replaces it if it is as expected, and writes what it held to `old`.
    ///
    /// # Safety
    /// It is one integer, and so are the three others.
    #[inline(always)]
    pub unsafe fn compare_and_swap(&self, new: *const u8, expected: *const u8, old: *mut u8) {
        let _held = self.control.lock(self.address);
        // SAFETY: the caller's promise, and the element's lock is held.
        unsafe { swap(self.start, new, expected, old, self.len) }
    }
}

/// An array that lies within a key's memory.
pub struct TargetArray<'a> {
    key: &'a OpenKey,
    /// In the target's process.
    address: usize,
    count: usize,
    ty: &'a Datatype,
    /// Its address in this process, if it has one.
    mapped: Option<*mut u8>,
    /// Keeps an attached region mapped.
    _mapping: Option<Mapped>,
    /// Other accumulates may then reach the same memory by loads and stores, and must not overtake this array's.
    is_partly_mapped: bool,
}

impl TargetArray<'_> {
    /// Puts or gets as many packed bytes as both the array and the buffer have.
    #[inline(always)]
    pub fn transfer(&self, transfer: Transfer<'_>) -> Result<()> {
        let Self { address, count, ty, .. } = *self;
        let len = transfer.buffer().len().min(count * ty.size());
        match (self.mapped, &self.key.queue) {
            (Some(start), _) => {
                // SAFETY: the array is within the exposed memory, which is mapped there.
                let array = unsafe { Buffer::new(start, count, ty) }?;
                match transfer {
                    Transfer::Put(buffer) => array.copy_from(buffer),
                    Transfer::Get(buffer) => buffer.copy_from(&array),
                }
            }
            (_, Some(AnyQueue::Local(queue))) if self.is_partly_mapped && !self.key.pages.is_empty() => {
                self.transfer_in_parts(queue, transfer, len);
            }
            (_, Some(AnyQueue::Local(queue))) => queue.issue(|it| it.transfer(transfer, len, address, ty)),
            (_, Some(AnyQueue::Remote(queue))) => queue.issue(|it| it.transfer(transfer, len, address, ty)),
            (None, None) => unreachable!("memory that is not mapped has a queue"),
        }
        Ok(())
    }

    /// The same for an array that reaches beyond the mapped pages of its key. Only those ends go through the queue.
    #[inline(never)]
    fn transfer_in_parts(&self, queue: &Arc<LocalQueue>, transfer: Transfer<'_>, len: usize) {
        let (OpenKey { base, pages, address: first, .. }, mut at) = (self.key, 0);
        self.ty.for_each_run(0, len, |offset, len| {
            let start = self.address.wrapping_add_signed(offset) - first;
            if pages.start <= start && start + len <= pages.end {
                // SAFETY: the run is mapped, and the buffer has as many bytes left.
                unsafe {
                    match transfer {
                        Transfer::Put(own) => own.pack(at, base.wrapping_add(start), len),
                        Transfer::Get(own) => own.unpack(at, base.wrapping_add(start), len),
                    }
                }
                return at += len;
            }
            let [low, high] = [pages.start, pages.end].map(|edge| edge.clamp(start, start + len));
            for part in [start..low, low..high, high..start + len].into_iter().filter(|part| !part.is_empty())
            {
                let (own, len) = (transfer.buffer().slice(at, part.len()), part.len());
                // SAFETY: `mapped` is used only for a part within the pages. The rest is as for the whole transfer.
                let (mapped, own) =
                    unsafe { (Buffer::bytes(base.wrapping_add(part.start), len), own.detach()) };
                let queued = |transfer| {
                    queue.issue(|it| it.transfer(transfer, len, first + part.start, Named::Byte.datatype()))
                };
                match (transfer, pages.contains(&part.start)) {
                    (Transfer::Put(_), true) => mapped.copy_from(own),
                    (Transfer::Get(_), true) => own.copy_from(&mapped),
                    (Transfer::Put(_), false) => queued(Transfer::Put(own)),
                    (Transfer::Get(_), false) => queued(Transfer::Get(own)),
                }
                at += len;
            }
        });
    }

    /// Updates the whole elements in a range of packed bytes, which the buffers of operands and results both cover.
    pub fn accumulate(&self, args: AccumulateArgs, range: Range<usize>) -> Outcome {
        let (&Self { address, count, ty, .. }, (accumulate, operands, result)) = (self, args);
        assert!(accumulate.is_for(ty) && accumulate.takes(range.len(), result.is_some()));
        assert!(range.end <= count * ty.size() && (range.start == 0 || accumulate.takes(range.start, false)));
        assert!(range.end * accumulate.operands() <= operands.len());
        assert!(result.is_none_or(|result| range.end <= result.len()));
        match (self.mapped, &self.key.queue) {
            // SAFETY: the assertions.
            (Some(start), _) => unsafe { self.accumulate_mapped(start, args, range) },
            (_, Some(AnyQueue::Local(queue))) => {
                queue.issue(|it| it.accumulate(args, range, address, ty));
                return if self.is_partly_mapped { queue.flush(false) } else { Ok(()) };
            }
            (_, Some(AnyQueue::Remote(queue))) => queue.issue(|it| it.accumulate(args, range, address, ty)),
            (None, None) => unreachable!("memory that is not mapped has a queue"),
        }
        Ok(())
    }

    /// # Safety
    /// The array is mapped at `start`, and the assertions of [`Self::accumulate`] hold.
    unsafe fn accumulate_mapped(&self, start: *mut u8, args: AccumulateArgs, range: Range<usize>) {
        let (accumulate, operands, result) = args;
        let mut stages = MaybeUninit::<[[u8; STAGE_BYTES]; 2]>::uninit();
        let (stage, times) = (stages.as_mut_ptr().cast::<u8>(), accumulate.operands());
        let (given, wanted) =
            (operands.as_contiguous(), result.map_or(Some(ptr::null_mut()), Buffer::as_contiguous));
        // Programs fetch into their operands, which must not change before they are used.
        let wanted = wanted.filter(|_| wanted != given);
        let is_staged = given.is_none() || wanted.is_none();
        let step = if is_staged { STAGE_BYTES / accumulate.unit() * accumulate.unit() } else { usize::MAX };
        for at in range.clone().step_by(step) {
            let len = step.min(range.end - at);
            // SAFETY: the range is within the array and both buffers, and what is staged fits its stage.
            unsafe {
                let from = given.map_or(stage, |given| given.wrapping_add(at * times));
                let old = wanted.map_or(stage.add(STAGE_BYTES), |wanted| wanted.wrapping_add(at));
                if given.is_none() && times > 0 {
                    operands.pack(at, stage, len * times);
                }
                let (mut lock, mut done) = (HeldLock::new(&self.key.control), 0);
                accumulate.pieces(self.ty, self.address, at..at + len, |offset, len| {
                    lock.cover(self.address.wrapping_add_signed(offset));
                    let (from, old) = (from.wrapping_add(done * times), result.map(|_| old.add(done)));
                    accumulate.apply(start.wrapping_offset(offset), from, old, len);
                    done += len;
                });
                drop(lock);
                if let Some(result) = result.filter(|_| wanted.is_none()) {
                    result.unpack(at, old, len);
                }
            }
        }
    }
}
