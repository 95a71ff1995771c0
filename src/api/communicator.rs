//! Joining the job, and the communicators that derive from its world.

use std::cell::Cell;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::rc::Rc;
use std::sync::atomic::{
    AtomicBool, AtomicU32,
    Ordering::{Acquire, Relaxed, Release},
};
use std::{fmt, thread};

use super::note;
use super::slot::ScopeSlot;
use crate::base::{Rank, Result, ensure, error};
use crate::coll::Group;
use crate::comm::{Comm, group, hardware::Shared};
use crate::runtime::{self, block_on};
use crate::shm::fork;
use crate::topo::Level;

/// Joins the job, and returns the communicator of all its ranks.
///
/// A program that `rmpirun` did not start is a job of one rank. The process leaves the job when its
/// last communicator is dropped. If it ends before that, by a panic or by [`std::process::exit`], the
/// launcher takes it for failed and stops the other ranks.
///
/// # Errors
/// It has been called before in this process, this is a rank of [`launch`](super::launch()), or the
/// launcher cannot be reached.
///
/// ```
/// let world = rmpi::init()?;
/// println!("rank {} of {}", world.rank(), world.size());
/// assert!(rmpi::init().is_err());
/// # Ok::<(), rmpi::Error>(())
/// ```
#[doc(alias = "MPI_Init")]
pub fn init() -> Result<Communicator> {
    static CALLED: AtomicBool = AtomicBool::new(false);
    ensure!(!CALLED.swap(true, Relaxed), Other, "rmpi::init has been called before in this process");
    let taken = || error!(Other, "rmpi::launch has joined the job already");
    let joined = Participation::begin()?.ok_or_else(taken)?;
    Ok(Communicator::new(Comm::world(runtime::engine()), joined))
}

/// One thread's use of the engine.
pub(super) struct Participation {
    /// Where the rank notes its call.
    pub status: &'static AtomicU32,
    /// Only [`Self::begin`] makes one.
    _private: (),
}

/// Whether a [`Participation`] exists. Its end releases the engine to the thread that begins the next.
static TAKEN: AtomicBool = AtomicBool::new(false);

impl Participation {
    /// Joins the job. `None` while there is another.
    pub fn begin() -> Result<Option<Rc<Self>>> {
        if TAKEN.swap(true, Acquire) {
            return Ok(None);
        }
        let job = crate::diag::acquire().inspect_err(|_| TAKEN.store(false, Release))?.job();
        Ok(Some(Rc::new(Self { status: &job.memory.status(job.rank).call, _private: () })))
    }
}

impl Drop for Participation {
    fn drop(&mut self) {
        // A rank that panics has not finished, and to leave would tell the launcher that it had.
        if !thread::panicking() && !fork::is_child() {
            let call = note!(self, MPI_Finalize);
            crate::p2p::release();
            drop(call);
            TAKEN.store(false, Release);
        }
    }
}

/// A group of ranks, with a space for messages that no other communicator shares.
///
/// Its data are slices of [`Pod`](bytemuck::Pod) types: numbers, arrays of them, and plain structs
/// with bytemuck's derive. They travel as bytes, so both ends should name the same type. Anything else
/// travels as a [value](#values):
///
/// ```compile_fail,E0277
/// rmpi::init().unwrap().send(&[String::new()], 0, 0);
/// ```
///
/// A *collective* method must be called by all its ranks, in the same order. Dropping it is local.
///
/// ```
/// let world = rmpi::init()?;
/// let mut ranks = [0];
/// world.all_reduce(&[1], &mut ranks, rmpi::op::Sum)?;
/// assert_eq!(ranks, [world.size()]);
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// It stays on the thread that got it, which spares every call a lock:
///
/// ```compile_fail,E0277
/// let world = rmpi::init().unwrap();
/// std::thread::spawn(move || world.barrier());
/// ```
///
/// ```compile_fail,E0277
/// let world = rmpi::init().unwrap();
/// std::thread::scope(|threads| drop(threads.spawn(|| world.barrier())));
/// ```
pub struct Communicator {
    pub(super) comm: Comm,
    /// Repeats the participation's, so that a call follows no pointer for it.
    pub(super) status: &'static AtomicU32,
    /// The memory of the last scope, so that the next allocates nothing.
    pub(super) spare_slots: Cell<Vec<ScopeSlot>>,
    // After `comm`, so that the engine is still there when that is dropped.
    pub(super) participation: Rc<Participation>,
}

impl Communicator {
    /// This process's number in it, from 0.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// assert!(world.rank() < world.size());
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[inline]
    pub fn rank(&self) -> usize {
        self.comm.rank().index()
    }

    /// The number of its ranks.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// let next = (world.rank() + 1) % world.size();
    /// # assert_eq!(next, 0);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[inline]
    pub fn size(&self) -> usize {
        self.comm.size()
    }

    /// The same ranks with a new space for messages, such as a library should use. Collective.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// let private = world.duplicate()?;
    /// assert_eq!(private.rank(), world.rank());
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Comm_dup")]
    pub fn duplicate(&self) -> Result<Self> {
        let _call = note!(self, MPI_Comm_dup);
        Ok(self.child(block_on(self.comm.dup())?))
    }

    /// The ranks that give the same `color`, in the order of `key` and then of their ranks here. Collective.
    ///
    /// # Errors
    /// `color` or `key` is above `i32::MAX`.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// let row = world.split(world.rank() / 4, 0)?;
    /// assert_eq!(row.rank(), world.rank() % 4);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Comm_split")]
    pub fn split(&self, color: usize, key: usize) -> Result<Self> {
        let _call = note!(self, MPI_Comm_split);
        let too_large = |name, value| error!(Arg, "{name} is {value}, but the largest is {}", i32::MAX);
        let small = |value: usize, name| i32::try_from(value).map_err(|_| too_large(name, value));
        let comm = block_on(self.comm.split(Some(small(color, "color")? as u32), small(key, "key")?))?;
        Ok(self.child(comm.expect("a rank with a color gets a communicator")))
    }

    /// The ranks that are bound within the same object of a level as this one, in their order here. Collective.
    ///
    /// A rank that may run on several such objects gets `None`.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// if let Some(neighbors) = world.split_by(rmpi::Level::L3)? {
    ///     println!("{} ranks share my cache", neighbors.size());
    /// }
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Comm_split_type")]
    pub fn split_by(&self, level: Level) -> Result<Option<Self>> {
        let _call = note!(self, MPI_Comm_split_type);
        Ok(block_on(self.comm.split_by(Some(Shared::Hardware(level)), 0))?.map(|comm| self.child(comm)))
    }

    /// The ranks that are listed, in that order. Collective among those alone: any other gets `None` at once.
    ///
    /// # Errors
    /// A rank does not exist, or is listed twice.
    ///
    /// ```
    /// let ranks = rmpi::launch(3, |world| world.subset(&[2, 0]).unwrap().map(|pair| pair.rank()))?;
    /// assert_eq!(ranks, [Some(1), None, Some(0)]);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias("MPI_Comm_create_group", "MPI_Group_incl"))]
    pub fn subset(&self, ranks: &[usize]) -> Result<Option<Self>> {
        let _call = note!(self, MPI_Comm_create_group);
        let group = subgroup(self.comm.group(), ranks)?;
        Ok(block_on(self.comm.create_group(&group, 0))?.map(|comm| self.child(comm)))
    }

    /// The number that one of its ranks has in `other`, if that process is in both.
    ///
    /// # Errors
    /// There is no such rank here.
    #[doc(alias = "MPI_Group_translate_ranks")]
    pub fn translate(&self, rank: usize, other: &Self) -> Result<Option<usize>> {
        Ok(other.comm.group().rank_of(self.comm.peer(self.member(rank, "rank")?)).map(Rank::index))
    }

    /// The deepest kind of object that holds all the CPUs which two ranks are bound to.
    /// For ranks on different nodes it is [`Level::Network`].
    ///
    /// # Errors
    /// There is no such rank.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// println!("rank 0 and I share one {}", world.locality(0, world.rank())?);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn locality(&self, first: usize, second: usize) -> Result<Level> {
        let peer = |rank, name| self.member(rank, name).map(|rank| self.comm.peer(rank));
        Ok(runtime::engine().job().locality.between(peer(first, "first")?, peer(second, "second")?))
    }

    /// Ends the whole job at once. `code` becomes the launcher's exit status, and it prints `why`.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// if world.size() > 100 {
    ///     world.abort(2, "the grid has only 100 rows");
    /// }
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Abort")]
    pub fn abort(&self, code: i32, why: &str) -> ! {
        // The engine flushes only C's streams. With the job ending, a failure has nowhere to go.
        let _ = std::io::Write::flush(&mut std::io::stdout());
        runtime::engine().job().abort(code, why)
    }

    pub(super) fn new(comm: Comm, participation: Rc<Participation>) -> Self {
        Self { comm, status: participation.status, spare_slots: Cell::default(), participation }
    }

    pub(super) fn child(&self, comm: Comm) -> Self {
        Self::new(comm, self.participation.clone())
    }

    #[inline(always)]
    pub(super) fn member(&self, rank: usize, name: &str) -> Result<Rank> {
        member(self.comm.targets(), rank, name)
    }
}

/// Checks a rank that the program knows as `name`.
#[inline(always)]
pub(super) fn member(group: &Group, rank: usize, name: &str) -> Result<Rank> {
    let size = group.size();
    ensure!(rank < size, Rank, "{name} is {rank}, but the ranks are 0 to {}", size - 1);
    Ok(Rank::at(rank))
}

/// The members with these ranks, in this order.
pub(super) fn subgroup(whole: &Group, ranks: &[usize]) -> Result<Group> {
    ranks.iter().try_for_each(|&rank| member(whole, rank, "a listed rank").map(drop))?;
    group::include(whole, ranks.iter().map(|&rank| rank as i32))
}

// A scope that unwinds ends all that it has started, so no broken state is left to see.
impl UnwindSafe for Communicator {}
impl RefUnwindSafe for Communicator {}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
