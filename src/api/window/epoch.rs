//! A window, and the guards of its epochs.
//!
//! Another rank reaches this one's elements only under their lock, or while this one is in a fence or exposed.
//! [`Local`] rules out all three.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::{fmt, ptr, thread};

use bytemuck::Pod;

use super::handle::WindowHandle;
use crate::api::{Communicator, note};
use crate::base::{Rank, Result, ensure};
use crate::osc::{self, Flavor};

impl Communicator {
    /// Makes a window in which this rank has `len` elements, all zero. Collective; the lengths may differ.
    ///
    /// # Errors
    /// On all ranks alike: memory runs out on one, or their elements differ in size.
    #[doc(alias = "MPI_Win_allocate")]
    pub fn window<T: Pod>(&self, len: usize) -> Result<Window<T>> {
        let _call = note!(self, MPI_Win_allocate);
        let handle = WindowHandle::new::<T>(self, Flavor::Allocated, len)?;
        Ok(Window { handle, is_entered: Cell::new(false), element: PhantomData })
    }
}

/// An array of `T` on each rank of a communicator, which all of them can access. Dropping it is collective.
///
/// ```
/// let received = rmpi::launch(3, |world| {
///     let mut window = world.window::<f64>(1).unwrap();
///     let epoch = window.fence().unwrap();
///     epoch.put(&[world.rank() as f64], (world.rank() + 1) % world.size(), 0).unwrap();
///     drop(epoch);
///     window.local().unwrap()[0]
/// })?;
/// assert_eq!(received, [2.0, 0.0, 1.0]);
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// A guard borrows the window, so no second epoch can be opened by mistake:
///
/// ```compile_fail,E0499
/// let world = rmpi::init().unwrap();
/// let mut window = world.window::<u8>(1).unwrap();
/// let epoch = window.fence().unwrap();
/// window.local().unwrap()[0] = 1;
/// epoch.put(&[2], 0, 0).unwrap();
/// ```
///
/// Nor can the window go before its guard:
///
/// ```compile_fail,E0505
/// let world = rmpi::init().unwrap();
/// let mut window = world.window::<u8>(1).unwrap();
/// let epoch = window.lock_all().unwrap();
/// drop(window);
/// epoch.put(&[2], 0, 0).unwrap();
/// ```
///
/// It stays on its communicator's thread:
///
/// ```compile_fail,E0277
/// let window = rmpi::init().unwrap().window::<u8>(1).unwrap();
/// std::thread::spawn(move || drop(window));
/// ```
///
/// After a guard has been forgotten, the window opens no other. If that guard held a lock or a post, or the
/// window itself is forgotten, the rank never leaves its job and counts as failed.
pub struct Window<T> {
    handle: WindowHandle,
    /// Set while a guard lives, and for good if one is forgotten.
    is_entered: Cell<bool>,
    element: PhantomData<*mut T>,
}

impl<T: Pod> Window<T> {
    /// The number of elements that a rank has.
    pub fn len_of(&self, rank: usize) -> Result<usize> {
        Ok(self.handle.window().shape(self.handle.member(rank, "rank")?).0 / size_of::<T>())
    }

    /// Opens an epoch towards all ranks. Both this and the guard's drop are collective.
    #[doc(alias = "MPI_Win_fence")]
    pub fn fence(&mut self) -> Result<Epoch<'_, T>> {
        let _call = note!(self.handle, MPI_Win_fence);
        self.enter(|window| window.fence(true))?;
        Ok(Epoch { window: self, kind: EpochKind::Fence })
    }

    /// Opens an epoch towards one rank, once no other has one. Ranks get it in the order of asking.
    ///
    /// ```
    /// let totals = rmpi::launch(4, |world| {
    ///     let mut window = world.window::<u32>(1).unwrap();
    ///     let (epoch, mut value) = (window.lock(0).unwrap(), [0]);
    ///     epoch.get(&mut value, 0, 0).unwrap();
    ///     epoch.put(&[2 * value[0] + 1], 0, 0).unwrap();
    ///     drop(epoch);
    ///     world.barrier().unwrap();
    ///     window.local().unwrap()[0]
    /// })?;
    /// assert_eq!(totals[0], 15);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Win_lock")]
    pub fn lock(&mut self, target: usize) -> Result<Epoch<'_, T>> {
        self.locked(target, true)
    }

    /// Like [`Self::lock`], but any number of ranks may hold it together.
    pub fn lock_shared(&mut self, target: usize) -> Result<Epoch<'_, T>> {
        self.locked(target, false)
    }

    /// Takes the shared lock of every rank; on another node, with the first operation there. It is not collective.
    #[doc(alias = "MPI_Win_lock_all")]
    pub fn lock_all(&mut self) -> Result<Epoch<'_, T>> {
        let _call = note!(self.handle, MPI_Win_lock_all);
        self.enter(|window| window.lock_all(true))?;
        Ok(Epoch { window: self, kind: EpochKind::LockAll })
    }

    /// Lets the listed ranks [`start`](Self::start) epochs towards this one. The guard's drop waits until
    /// each has closed one.
    ///
    /// ```
    /// let halos = rmpi::launch(3, |world| {
    ///     let (left, right) = ((world.rank() + 2) % 3, (world.rank() + 1) % 3);
    ///     let mut window = world.window::<usize>(1).unwrap();
    ///     let mut exposure = window.post(&[left]).unwrap();
    ///     exposure.start(&[right]).unwrap().put(&[world.rank()], right, 0).unwrap();
    ///     drop(exposure);
    ///     window.local().unwrap()[0]
    /// })?;
    /// assert_eq!(halos, [2, 0, 1]);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias("MPI_Win_post", "MPI_Win_wait"))]
    pub fn post(&mut self, origins: &[usize]) -> Result<Exposure<'_, T>> {
        let _call = note!(self.handle, MPI_Win_post);
        let origins = self.handle.subgroup(origins)?;
        self.enter(|window| window.post(&origins))?;
        Ok(Exposure(self))
    }

    /// Opens an epoch towards the listed ranks, each of which must [`post`](Self::post) to this one.
    #[doc(alias("MPI_Win_start", "MPI_Win_complete"))]
    pub fn start(&mut self, targets: &[usize]) -> Result<Epoch<'_, T>> {
        let _call = note!(self.handle, MPI_Win_start);
        let targets = self.handle.subgroup(targets)?;
        self.enter(|window| window.start(&targets))?;
        Ok(Epoch { window: self, kind: EpochKind::Start { is_exposed: false } })
    }

    /// This rank's own elements, as a slice. It holds their exclusive lock.
    pub fn local(&mut self) -> Result<Local<'_, T>> {
        let (rank, part) = (self.handle.window().rank().index(), self.handle.window().own_part());
        let elements = ptr::slice_from_raw_parts_mut(part.base.cast(), part.size / size_of::<T>());
        Ok(Local { elements, _lock: self.locked(rank, true)? })
    }

    fn locked(&mut self, target: usize, exclusive: bool) -> Result<Epoch<'_, T>> {
        let _call = note!(self.handle, MPI_Win_lock);
        let target = self.handle.member(target, "target")?;
        self.enter(|window| window.lock(target, exclusive, true))?;
        Ok(Epoch { window: self, kind: EpochKind::Lock(target) })
    }

    #[inline(always)]
    fn enter(&self, open: impl FnOnce(&osc::Window) -> Result<()>) -> Result<()> {
        let forgotten = self.is_entered.get();
        ensure!(!forgotten, RmaSync, "a guard of this window was forgotten, so its epoch is still open");
        open(self.handle.window()).map(|()| self.is_entered.set(true))
    }
}

impl<T> fmt::Debug for Window<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let window = self.handle.window();
        let len = window.own_part().size / size_of::<T>();
        f.debug_struct("Window").field("rank", &window.rank().index()).field("len", &len).finish()
    }
}

#[derive(Clone, Copy, Debug)]
enum EpochKind {
    Fence,
    Lock(Rank),
    LockAll,
    Start { is_exposed: bool },
}

/// The right to access other ranks' elements, until it is dropped.
///
/// An operation is complete when it returns. It names its `target`, and an `offset` in elements. It fails,
/// and touches nothing, if the epoch is not towards that rank or the elements are not all within its part.
///
/// A put or get that overlaps another rank's put may see or leave a mixture of both.
#[must_use = "the epoch closes when this is dropped"]
pub struct Epoch<'w, T> {
    window: &'w Window<T>,
    kind: EpochKind,
}

impl<'w, T> Epoch<'w, T> {
    #[inline(always)]
    pub(super) fn handle(&self) -> &'w WindowHandle {
        &self.window.handle
    }
}

impl<T> Drop for Epoch<'_, T> {
    fn drop(&mut self) {
        let (handle, window) = (&self.window.handle, self.window.handle.window());
        let (_call, closed) = match self.kind {
            EpochKind::Lock(target) => (note!(handle, MPI_Win_unlock), window.unlock(target)),
            EpochKind::LockAll => (note!(handle, MPI_Win_unlock_all), window.unlock_all()),
            // These wait for other ranks, which must not keep a panic from ending the job.
            _ if thread::panicking() => return,
            EpochKind::Fence => (note!(handle, MPI_Win_fence), window.fence(false)),
            EpochKind::Start { .. } => (note!(handle, MPI_Win_complete), window.complete()),
        };
        let is_exposed = matches!(self.kind, EpochKind::Start { is_exposed: true });
        self.window.is_entered.set(closed.is_err() || is_exposed);
    }
}

/// Keeps this rank's elements open to the ranks that [`Window::post`] named. Its drop waits for them.
#[must_use = "dropping it waits for the origins"]
pub struct Exposure<'w, T>(&'w Window<T>);

impl<T: Pod> Exposure<'_, T> {
    /// [`Window::start`], while this rank is exposed itself.
    pub fn start(&mut self, targets: &[usize]) -> Result<Epoch<'_, T>> {
        let handle = &self.0.handle;
        let _call = note!(handle, MPI_Win_start);
        handle.window().start(&handle.subgroup(targets)?)?;
        Ok(Epoch { window: self.0, kind: EpochKind::Start { is_exposed: true } })
    }
}

impl<T> Drop for Exposure<'_, T> {
    fn drop(&mut self) {
        let _call = note!(self.0.handle, MPI_Win_wait);
        // An access epoch that was forgotten is still open, and makes the window refuse any other.
        self.0.is_entered.set(thread::panicking() || self.0.handle.window().wait().is_err());
    }
}

/// This rank's own elements, which no other rank can access until it is dropped.
///
/// The slice cannot outlive it:
///
/// ```compile_fail,E0505
/// let mut window = rmpi::init().unwrap().window::<u8>(1).unwrap();
/// let local = window.local().unwrap();
/// let slice: &[u8] = &local;
/// drop(local);
/// assert_eq!(slice, [0]);
/// ```
pub struct Local<'w, T> {
    elements: *mut [T],
    _lock: Epoch<'w, T>,
}

impl<T: Pod> Deref for Local<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the part is aligned for `T` and initialised, and nobody else reaches it: see the top.
        unsafe { &*self.elements }
    }
}

impl<T: Pod> DerefMut for Local<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above.
        unsafe { &mut *self.elements }
    }
}

impl<T> fmt::Debug for Epoch<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Epoch").field("window", self.window).field("kind", &self.kind).finish()
    }
}

impl<T> fmt::Debug for Exposure<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Exposure").field(self.0).finish()
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for Local<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
