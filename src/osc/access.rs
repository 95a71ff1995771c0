//! The operations. Each checks all that it can refuse before it touches any memory.
//!
//! Contiguous data towards a mapped target in an open epoch has a short cut, which only says whether it
//! applies. All else, and every error, takes the general way.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use super::desk::{Desk, GRANULE, Grip};
use super::regions;
use super::remote::{Courier, Envoy};
use super::update::{self, Update, WIDEST};
use super::window::{Flavor, Link, Target, Window};
use crate::base::error::{ensure, error};
use crate::base::{Rank, Result};
use crate::datatype::{Buffer, Datatype, Named, Op, Reducer};
use crate::shm::heap::Mapped;
use crate::shm::kernel_copy::CopyDirection;

/// Scattered operands and results pass through so many bytes at a time.
const STAGE_BYTES: usize = 4096;

/// The data at the target of an operation.
#[derive(Clone, Copy)]
pub struct TargetBuffer<'a> {
    /// A rank of the window.
    pub rank: Rank,
    /// In that rank's units; in a dynamic window, an address.
    pub disp: i64,
    pub count: usize,
    pub ty: &'a Datatype,
}

/// Contiguous bytes of a mapped target.
pub struct MappedRange<'a> {
    start: *mut u8,
    len: usize,
    /// That of `start` in the target's process.
    address: usize,
    desk: &'a Desk,
}

impl MappedRange<'_> {
    /// Its first byte.
    #[inline(always)]
    pub fn start(&self) -> *mut u8 {
        self.start
    }

    /// Its length.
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
            let (left, room) = (self.len - at, GRANULE - (self.address + at) % GRANULE);
            let len = if left <= room { left } else { room.next_multiple_of(reducer.unit()) };
            let old = if old.is_null() { old } else { old.wrapping_add(at) };
            let _held = self.desk.latch(self.address + at);
            // SAFETY: the caller's promise, and the piece's latch is held.
            unsafe {
                update::reduce(
                    reducer,
                    op != Op::NoOp,
                    self.start.add(at),
                    operands.wrapping_add(at),
                    old,
                    len,
                )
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
        let _held = self.desk.latch(self.address);
        // SAFETY: the caller's promise, and the element's latch is held.
        unsafe { update::reduce(reducer, op != Op::NoOp, self.start, operand, old, self.len) }
    }

    /// Replaces it if it is as expected, and writes what it held to `old`.
    ///
    /// # Safety
    /// It is one integer, and so are the three others.
    #[inline(always)]
    pub unsafe fn compare_and_swap(&self, new: *const u8, expected: *const u8, old: *mut u8) {
        let _held = self.desk.latch(self.address);
        // SAFETY: the caller's promise, and the element's latch is held.
        unsafe { update::swap(self.start, new, expected, old, self.len) }
    }
}

/// Where the array of an [`TargetBuffer`] starts.
struct Site<'a> {
    /// In the target's process.
    address: usize,
    route: Route<'a>,
    desk: &'a Desk,
}

enum Route<'a> {
    /// In this process. The view keeps a region of a dynamic window mapped.
    Mapped { start: *mut u8, _view: Option<Mapped> },
    /// With `at_once`, other operations may reach the same memory by the mapped way, and must not overtake.
    Private { courier: &'a Courier, at_once: bool },
    /// On another node.
    Far(&'a Envoy),
}

impl Window {
    /// The short cut: `len` bytes at a displacement, if they are mapped and may be accessed at once.
    #[inline(always)]
    pub fn mapped_range(&self, rank: usize, disp: i64, len: usize) -> Option<MappedRange<'_>> {
        let target = self.targets.get(rank)?;
        let (link, offset) = (target.link.get()?, (disp as usize).checked_mul(target.part.unit)?);
        (offset.checked_add(len)? <= link.reach && self.admit(target)).then(|| MappedRange {
            start: link.base.wrapping_add(offset),
            len,
            address: target.part.address.wrapping_add(offset),
            desk: &link.desk,
        })
    }

    /// [`Self::mapped_range`] in a window that has allocated its memory, or else why the access is refused. `None` if the
    /// bytes are on another node.
    #[inline(always)]
    pub fn require_mapped_range(&self, rank: Rank, disp: i64, len: usize) -> Result<Option<MappedRange<'_>>> {
        #[cold]
        fn prepare(window: &Window, rank: Rank, disp: i64, len: usize) -> Result<Option<MappedRange<'_>>> {
            window.locate(TargetBuffer { rank, disp, count: len, ty: Named::Byte.datatype() })?;
            window.link(rank)?;
            Ok(window.mapped_range(rank.index(), if len == 0 { 0 } else { disp }, len))
        }
        self.mapped_range(rank.index(), disp, len)
            .map_or_else(|| prepare(self, rank, disp, len), |spot| Ok(Some(spot)))
    }

    /// Writes a buffer to the start of the aim. The buffer may be reused at once.
    pub fn put(&self, origin: &Buffer<'_>, aim: TargetBuffer<'_>) -> Result<()> {
        let (len, room) = (origin.len(), aim.ty.size_of(aim.count)?);
        ensure!(len <= room, Truncate, "the origin has {len} bytes, but the target only {room}");
        self.transfer(CopyDirection::Write, origin, aim, len)
    }

    /// Fills the start of a buffer, by the next flush or the end of the epoch.
    pub fn get(&self, origin: &Buffer<'_>, aim: TargetBuffer<'_>) -> Result<()> {
        let (len, room) = (aim.ty.size_of(aim.count)?, origin.len());
        ensure!(len <= room, Truncate, "the target has {len} bytes, but the origin only {room}");
        self.transfer(CopyDirection::Read, origin, aim, len)
    }

    #[inline(always)]
    fn transfer(
        &self,
        way: CopyDirection,
        origin: &Buffer<'_>,
        aim: TargetBuffer<'_>,
        len: usize,
    ) -> Result<()> {
        let Some(site) = self.locate(aim)? else { return Ok(()) };
        // SAFETY: the array is within the window. The maker of `origin` vouched for it until it is complete.
        unsafe {
            match site.route {
                Route::Mapped { start, .. } => match (way, Buffer::new(start, aim.count, aim.ty)?) {
                    (CopyDirection::Write, target) => target.copy_from(origin),
                    (CopyDirection::Read, target) => origin.copy_from(&target),
                },
                Route::Private { courier, .. } => courier.transfer(way, origin, site.address, aim.ty, len),
                Route::Far(envoy) => envoy.transfer(way, origin, site.address, aim.ty, len),
            }
        }
        Ok(())
    }

    /// Combines `origin` into the aim, element by element. `result` gets what was there, as from a get.
    pub fn accumulate(
        &self,
        op: Op,
        origin: &Buffer<'_>,
        result: Option<&Buffer<'_>>,
        aim: TargetBuffer<'_>,
    ) -> Result<()> {
        let (update, len) = (Update::new(op, aim.ty)?, aim.ty.size_of(aim.count)?);
        let (given, unit) = (if op == Op::NoOp { 0 } else { origin.len() }, update.unit());
        ensure!(given <= len, Truncate, "the origin has {given} bytes, but the target only {len}");
        ensure!(
            given % unit == 0,
            Type,
            "the origin has {given} bytes, but the target's elements have {unit}"
        );
        let room = result.map_or(len, Buffer::len);
        ensure!(len <= room, Truncate, "the target has {len} bytes, but the result only {room}");
        let Some(site) = self.locate(aim)? else { return Ok(()) };
        if result.is_some() && given < len {
            site.update(&Update::new(Op::NoOp, aim.ty)?, (origin, result), aim.ty, given..len);
        }
        site.update(&update, (origin, result), aim.ty, 0..given);
        Ok(())
    }

    /// Replaces the one element of the aim if it is as expected. `result` gets what was there, as from a get.
    pub fn compare_and_swap(
        &self,
        new: &Buffer<'_>,
        expected: &Buffer<'_>,
        result: &Buffer<'_>,
        aim: TargetBuffer<'_>,
    ) -> Result<()> {
        let (update, len) = (Update::swap(aim.ty)?, aim.ty.size());
        assert!(aim.count == 1 && [new, expected, result].iter().all(|buffer| buffer.len() == len));
        let Some(site) = self.locate(aim)? else { return Ok(()) };
        let mut both = [0; WIDEST];
        // SAFETY: two integers fit, and operands are copied before the call returns.
        let both = unsafe { Buffer::bytes(both.as_mut_ptr(), 2 * len) };
        both.copy_from(new);
        both.slice(len, len).copy_from(expected);
        site.update(&update, (&both, Some(result)), aim.ty, 0..len);
        Ok(())
    }

    /// Checks the epoch and the range, and counts the operation as issued. `None` if the aim has no bytes.
    #[inline]
    fn locate(&self, aim: TargetBuffer<'_>) -> Result<Option<Site<'_>>> {
        let site = self.check(aim)?;
        self.admit(&self.targets[aim.rank.index()]);
        Ok(site)
    }

    #[inline(always)]
    fn check(&self, aim: TargetBuffer<'_>) -> Result<Option<Site<'_>>> {
        let TargetBuffer { rank, disp, count, ty } = aim;
        ty.check_committed()?;
        self.enter(rank)?;
        let span = if ty.is_flat() { 0..ty.size_of(count)? as isize } else { ty.span(count)? };
        if span.is_empty() {
            return Ok(None);
        }
        let (target, link) = (&self.targets[rank.index()], self.link(rank)?);
        if link.known.is_some() {
            return locate_attached(target, link, aim, span).map(Some);
        }
        if self.flavor == Flavor::Dynamic {
            return self.locate_attached_far(link, aim, span).map(Some);
        }
        ensure!(disp >= 0, Disp, "target_disp is {disp}, but must not be negative");
        let (offset, size) = (i128::from(disp) * target.part.unit as i128, target.part.size);
        let (start, end) = (offset + span.start as i128, offset + span.end as i128);
        if start < 0 || end > size as i128 {
            return Err(error!(
                RmaRange,
                "the access is to bytes {start} to {}, but rank {rank} has {size}",
                end - 1
            ));
        }
        let route = match (&link.courier, &link.envoy) {
            (None, None) => Route::Mapped { start: link.base.wrapping_add(offset as usize), _view: None },
            (Some(courier), _) => Route::Private { courier, at_once: false },
            (_, Some(envoy)) => self.far(envoy),
        };
        Ok(Some(Site { address: target.part.address.wrapping_add(offset as usize), route, desk: &link.desk }))
    }

    #[inline(never)]
    fn locate_attached_far<'a>(
        &'a self,
        link: &'a Link,
        aim: TargetBuffer<'_>,
        span: Range<isize>,
    ) -> Result<Site<'a>> {
        let (porter, owner) =
            (self.porter.as_ref().expect("the window spans nodes"), self.address_of(aim.rank));
        let (address, first) = (aim.disp as usize, (aim.disp as usize).wrapping_add_signed(span.start));
        if porter.end_of_region(&owner, first).is_none_or(|end| span.len() > end - first) {
            check_runs(aim, |address| Ok(porter.end_of_region(&owner, address)))?;
        }
        Ok(Site { address, route: self.far(self.envoy(aim.rank)), desk: &link.desk })
    }

    fn far<'a>(&self, envoy: &'a Envoy) -> Route<'a> {
        self.extend_lock_all(envoy);
        Route::Far(envoy)
    }
}

/// [`regions::check`] for each run of an aim in a dynamic window.
fn check_runs(aim: TargetBuffer<'_>, mut end_of: impl FnMut(usize) -> Result<Option<usize>>) -> Result<()> {
    let mut checked = Ok(());
    aim.ty.for_each_run(0, aim.ty.size_of(aim.count)?, |offset, len| {
        if checked.is_ok() {
            checked = regions::check((aim.disp as usize).wrapping_add_signed(offset), len, &mut end_of);
        }
    });
    checked
}

fn locate_attached<'a>(
    target: &Target,
    link: &'a Link,
    aim: TargetBuffer<'_>,
    span: Range<isize>,
) -> Result<Site<'a>> {
    let (address, shelf) = (aim.disp as usize, &target.control().header().regions);
    let mut known = link.known.as_ref().expect("the window is dynamic").lock();
    let first = address.wrapping_add_signed(span.start);
    let holder = known.find(target.peer, shelf, first)?.filter(|found| span.len() <= found.end - first);
    let mapped = holder.map(|found| found.view.map(|view| (view.clone(), address.wrapping_sub(found.start))));
    if mapped.is_none() {
        check_runs(aim, |address| Ok(known.find(target.peer, shelf, address)?.map(|found| found.end)))?;
    }
    let route = match (&link.courier, mapped) {
        (None, _) => Route::Mapped { start: ptr::with_exposed_provenance_mut(address), _view: None },
        (_, Some(Some((view, offset)))) => {
            Route::Mapped { start: view.start().wrapping_add(offset), _view: Some(view) }
        }
        (Some(courier), mapped) => Route::Private { courier, at_once: mapped.is_none() },
    };
    Ok(Site { address, route, desk: &link.desk })
}

impl Site<'_> {
    /// Updates a range of packed bytes, which the buffers of operands and results both cover.
    fn update(
        &self,
        update: &Update,
        buffers: (&Buffer<'_>, Option<&Buffer<'_>>),
        ty: &Datatype,
        range: Range<usize>,
    ) {
        match self.route {
            Route::Mapped { start, .. } => self.update_mapped(start, update, buffers, ty, range),
            Route::Private { courier, at_once } => {
                // SAFETY: the array is within the window, and the makers of the buffers vouched for them.
                unsafe { courier.update(update, buffers, self.address, ty, range) };
                if at_once {
                    courier.flush(false);
                }
            }
            // SAFETY: as above.
            Route::Far(envoy) => unsafe { envoy.update(update, buffers, self.address, ty, range) },
        }
    }

    fn update_mapped(
        &self,
        start: *mut u8,
        update: &Update,
        (operands, result): (&Buffer<'_>, Option<&Buffer<'_>>),
        ty: &Datatype,
        range: Range<usize>,
    ) {
        let mut stages = MaybeUninit::<[[u8; STAGE_BYTES]; 2]>::uninit();
        let (stage, times) = (stages.as_mut_ptr().cast::<u8>(), update.operands());
        let (given, wanted) =
            (operands.as_contiguous(), result.map_or(Some(ptr::null_mut()), Buffer::as_contiguous));
        // Programs fetch into their operands, which must not change before they are used.
        let wanted = wanted.filter(|_| wanted != given);
        let is_staged = given.is_none() || wanted.is_none();
        let step = if is_staged { STAGE_BYTES / update.unit() * update.unit() } else { usize::MAX };
        for at in range.clone().step_by(step) {
            let len = step.min(range.end - at);
            // SAFETY: the range is within the window and both buffers, and what is staged fits its stage.
            unsafe {
                let from = given.map_or(stage, |given| given.wrapping_add(at * times));
                let old = wanted.map_or(stage.add(STAGE_BYTES), |wanted| wanted.wrapping_add(at));
                if given.is_none() && times > 0 {
                    operands.pack(at, stage, len);
                }
                let (mut grip, mut done) = (Grip::new(self.desk), 0);
                update.pieces(ty, self.address, at, len, |offset, len| {
                    let old = if result.is_some() { old.add(done) } else { ptr::null_mut() };
                    grip.cover(self.address.wrapping_add_signed(offset));
                    update.apply(start.wrapping_offset(offset), from.wrapping_add(done * times), old, len);
                    done += len;
                });
                drop(grip);
                if let Some(result) = result.filter(|_| wanted.is_none()) {
                    result.unpack(at, old, len);
                }
            }
        }
    }
}
