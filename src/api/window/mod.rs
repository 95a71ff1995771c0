//! Windows: arrays that every rank can read and write without their owner taking part.
//!
//! A [`Window`] is accessed through an [`Epoch`], a guard that one of its methods opens and that closes
//! when it is dropped. A [`SharedWindow`] is one array of atomics that all ranks load and store directly.
//!
//! ```
//! let tickets = rmpi::launch(3, |world| {
//!     let mut counter = world.window::<u64>(if world.rank() == 0 { 1 } else { 0 }).unwrap();
//!     let epoch = counter.lock_shared(0).unwrap();
//!     epoch.fetch_and_op(1, rmpi::op::Sum, 0, 0).unwrap()
//! })?;
//! assert_eq!(tickets.iter().sum::<u64>(), 0 + 1 + 2);
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! No program can cause a data race with these. Operations exclude each other wherever they overlap, in any
//! kind of epoch, and the only reference to a window's memory is [`Local`], which shuts all others out.

mod epoch;
mod shared;

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::atomic::AtomicU32;
use std::{fmt, thread};

use bytemuck::Pod;

pub use epoch::{Epoch, Exposure, Local};
pub use shared::{Atomic, SharedWindow};

use super::communicator::{Participation, member, subgroup};
use super::{Communicator, note};
use crate::base::error::{ensure, error};
use crate::base::{Info, Rank, Result};
use crate::coll::Group;
use crate::osc::{self, Flavor, WindowArgs};
use epoch::Kind;

/// What both kinds of window are made of.
struct Core {
    window: osc::Window,
    status: &'static AtomicU32,
    // After `window`, so that the engine is still there when that is dropped.
    _participation: Rc<Participation>,
}

/// A window that has been made, and that the ranks free together when they drop it.
struct Open(ManuallyDrop<Core>);

impl Open {
    fn new<T>(communicator: &Communicator, flavor: Flavor, len: usize) -> Result<Self> {
        const { assert!(size_of::<T>() > 0, "a window's elements cannot have no bytes") };
        let mut hints = Info::default();
        hints.set(osc::ALIGNMENT, &align_of::<T>().to_string());
        // A size that overflows is refused together with the other ranks.
        let size = i64::try_from(len.saturating_mul(size_of::<T>())).unwrap_or(i64::MAX);
        let (base, unit) = (std::ptr::null_mut(), size_of::<T>() as i64);
        let wish = WindowArgs { flavor, base, size, unit, hints: &hints };
        // SAFETY: the window allocates all of its memory.
        let window = unsafe { osc::Window::create(&communicator.comm, wish) }?;
        let (status, _participation) = (communicator.status, Rc::clone(&communicator.participation));
        let open = Self(ManuallyDrop::new(Core { window, status, _participation }));
        let units = (0..communicator.size()).map(|rank| open.0.window.shape(Rank::at(rank)).1);
        if let Some((rank, other)) = units.enumerate().find(|&(_, other)| other != size_of::<T>()) {
            return Err(error!(
                Type,
                "the elements of rank {rank} have {other} bytes, and this rank's have {unit}"
            ));
        }
        Ok(open)
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        let _call = note!(self.0, MPI_Win_free);
        // Others may still use the memory of a rank that panics or has forgotten a guard, so that stays.
        if !thread::panicking() && self.0.window.free().is_ok() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) };
        }
    }
}

impl Core {
    #[inline(always)]
    fn member(&self, rank: usize, name: &str) -> Result<Rank> {
        member(self.window.group(), rank, name)
    }

    fn subgroup(&self, ranks: &[usize]) -> Result<Group> {
        subgroup(self.window.group(), ranks)
    }
}

impl Communicator {
    /// Makes a window in which this rank has `len` elements, all zero. Collective; the lengths may differ.
    ///
    /// # Errors
    /// On all ranks alike: memory runs out on one, or their elements differ in size.
    #[doc(alias = "MPI_Win_allocate")]
    pub fn window<T: Pod>(&self, len: usize) -> Result<Window<T>> {
        let _call = note!(self, MPI_Win_allocate);
        let open = Open::new::<T>(self, Flavor::Allocated, len)?;
        Ok(Window { open, is_entered: Cell::new(false), element: PhantomData })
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
    open: Open,
    /// Set while a guard lives, and for good if one is forgotten.
    is_entered: Cell<bool>,
    element: PhantomData<*mut T>,
}

impl<T: Pod> Window<T> {
    /// The number of elements that a rank has.
    pub fn len_of(&self, rank: usize) -> Result<usize> {
        Ok(self.open.0.window.shape(self.open.0.member(rank, "rank")?).0 / size_of::<T>())
    }

    /// Opens an epoch towards all ranks. Both this and the guard's drop are collective.
    #[doc(alias = "MPI_Win_fence")]
    pub fn fence(&mut self) -> Result<Epoch<'_, T>> {
        let _call = note!(self.open.0, MPI_Win_fence);
        self.enter(|window| window.fence(true))?;
        Ok(Epoch::new(self, Kind::Fence))
    }

    /// Opens an epoch towards one rank, once no other has one. Ranks get their turns in the order of asking.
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
        let _call = note!(self.open.0, MPI_Win_lock_all);
        self.enter(|window| window.lock_all(true))?;
        Ok(Epoch::new(self, Kind::LockAll))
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
        let _call = note!(self.open.0, MPI_Win_post);
        let origins = self.open.0.subgroup(origins)?;
        self.enter(|window| window.post(&origins))?;
        Ok(Exposure::new(self))
    }

    /// Opens an epoch towards the listed ranks, each of which must [`post`](Self::post) to this one.
    #[doc(alias("MPI_Win_start", "MPI_Win_complete"))]
    pub fn start(&mut self, targets: &[usize]) -> Result<Epoch<'_, T>> {
        let _call = note!(self.open.0, MPI_Win_start);
        let targets = self.open.0.subgroup(targets)?;
        self.enter(|window| window.start(&targets))?;
        Ok(Epoch::new(self, Kind::Start { is_exposed: false }))
    }

    /// This rank's own elements, as a slice. It holds their exclusive lock.
    pub fn local(&mut self) -> Result<Local<'_, T>> {
        let rank = self.open.0.window.rank().index();
        self.locked(rank, true).map(Local::new)
    }

    fn locked(&mut self, target: usize, exclusive: bool) -> Result<Epoch<'_, T>> {
        let _call = note!(self.open.0, MPI_Win_lock);
        let target = self.open.0.member(target, "target")?;
        self.enter(|window| window.lock(target, exclusive, true))?;
        Ok(Epoch::new(self, Kind::Lock(target)))
    }

    #[inline(always)]
    fn enter(&self, open: impl FnOnce(&osc::Window) -> Result<()>) -> Result<()> {
        ensure!(
            !self.is_entered.get(),
            RmaSync,
            "a guard of this window was forgotten, so its epoch is still open"
        );
        open(&self.open.0.window).map(|()| self.is_entered.set(true))
    }
}

impl<T> fmt::Debug for Window<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let window = &self.open.0.window;
        let len = window.own_part().size / size_of::<T>();
        f.debug_struct("Window").field("rank", &window.rank().index()).field("len", &len).finish()
    }
}
