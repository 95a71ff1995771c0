//! OpenSHMEM: arrays that every rank has, and that any rank reads and writes without the owner's help.
//!
//! The ranks of the job are OpenSHMEM's PEs. Every access is atomic for each element, and no reference into an
//! [`Array`] exists, so a program that races gets old or new values and never undefined behavior.
//!
//! ```
//! let world = rmpi::init()?;
//! let shmem = world.shmem()?;
//! let visits = shmem.array::<u64>(1)?;
//! visits.add(1, 0, 0)?;
//! shmem.barrier()?;
//! assert_eq!(visits.load(0, 0)?, world.size() as u64);
//! # Ok::<(), rmpi::Error>(())
//! ```

mod array;
mod element;

use std::cell::Cell;
use std::fmt;

pub use array::Array;
pub use element::{Element, Integer};

use super::{Communicator, note};
use crate::base::{Result, calls, ensure};
use crate::coll::Group;
use crate::runtime::engine;
use crate::shmem::runtime::{self, Needs};
use crate::shmem::{Call, Context, World};

impl Communicator {
    /// Starts OpenSHMEM. Collective.
    ///
    /// # Errors
    /// This communicator does not have all ranks of the job in their order, or the symmetric heap cannot
    /// be mapped.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// world.shmem()?.barrier()?;
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "shmem_init")]
    pub fn shmem(&self) -> Result<Shmem<'_>> {
        let _call = note!(self, shmem_init);
        let is_world = *self.comm.group() == Group::range(engine().job().size);
        ensure!(is_world, Comm, "OpenSHMEM needs a communicator with all ranks of the job, in their order");
        let world = runtime::open(engine(), Needs { globals: false, threads: false })?;
        Ok(Shmem { communicator: self, world, sessions: Cell::new(0) })
    }
}

/// Makes symmetric arrays, and orders and completes the operations on them.
///
/// Like its communicator it stays on one thread:
///
/// ```compile_fail,E0277
/// let world = rmpi::init().unwrap();
/// let shmem = world.shmem().unwrap();
/// std::thread::scope(|threads| drop(threads.spawn(|| shmem.quiet())));
/// ```
pub struct Shmem<'a> {
    communicator: &'a Communicator,
    world: &'static World,
    /// The live [`Session`]s.
    sessions: Cell<usize>,
}

impl Shmem<'_> {
    /// Makes an array of `len` zeroes on every rank. Collective.
    ///
    /// # Errors
    /// The ranks ask for different sizes, or the symmetric heap is full.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// let shmem = world.shmem()?;
    /// assert_eq!(shmem.array::<f64>(2)?.to_vec(), [0.0, 0.0]);
    /// assert!(shmem.array::<f64>(1 << 50).is_err());
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "shmem_calloc")]
    pub fn array<T: Element>(&self, len: usize) -> Result<Array<'_, T>> {
        let _call = note!(self.communicator, shmem_calloc);
        Array::new(self, len)
    }

    /// Returns once all ranks have called it, and all their earlier operations are complete.
    #[doc(alias = "shmem_barrier_all")]
    pub fn barrier(&self) -> Result<()> {
        let _call = note!(self.communicator, shmem_barrier_all);
        self.world.barrier()
    }

    /// Makes this rank's earlier operations arrive at each rank before its later ones.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// let shmem = world.shmem()?;
    /// let (data, ready) = (shmem.array::<f32>(2)?, shmem.array::<u32>(1)?);
    /// let next = (world.rank() + 1) % world.size();
    /// data.put(&[1.5, 2.5], next, 0)?;
    /// shmem.fence();
    /// ready.store(1, next, 0)?;
    /// ready.wait_until(0, |flag| flag == 1)?;
    /// assert_eq!(data.to_vec(), [1.5, 2.5]);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[inline]
    #[doc(alias = "shmem_fence")]
    pub fn fence(&self) {
        Context::main().fence();
    }

    /// Completes this rank's earlier operations.
    #[inline]
    #[doc(alias = "shmem_quiet")]
    pub fn quiet(&self) {
        Context::main().quiet(Call(const { calls::number("shmem_quiet") }));
    }

    /// Chains updates of all arrays until the guard is dropped, which makes scattered arithmetic faster.
    /// Those for a rank on another node travel as one message.
    ///
    /// No result depends on it: any call that reads, waits or synchronizes first issues the chain.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// let shmem = world.shmem()?;
    /// let bins = shmem.array::<u32>(4)?;
    /// let session = shmem.session();
    /// for value in 0..100 {
    ///     bins.add(1, world.rank(), value % 4)?;
    /// }
    /// drop(session);
    /// shmem.barrier()?;
    /// assert_eq!(bins.to_vec(), [25; 4]);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "shmem_ctx_session_start")]
    pub fn session(&self) -> Session<'_> {
        self.sessions.update(|sessions| sessions + 1);
        Context::main().start_session();
        Session(&self.sessions)
    }
}

impl fmt::Debug for Shmem<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shmem").field("communicator", self.communicator).finish_non_exhaustive()
    }
}

/// While one lives, updates are queued and issued in batches. See [`Shmem::session`].
///
/// It cannot outlive what it came from:
///
/// ```compile_fail,E0505
/// let world = rmpi::init().unwrap();
/// let shmem = world.shmem().unwrap();
/// let session = shmem.session();
/// drop(shmem);
/// drop(session);
/// ```
#[derive(Debug)]
#[must_use = "the session ends when this is dropped"]
pub struct Session<'a>(&'a Cell<usize>);

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.0.update(|sessions| sessions - 1);
        if self.0.get() == 0 {
            Context::main().stop_session();
        }
    }
}
