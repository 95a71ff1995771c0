//! Windows that ranks load and store directly.

use std::ops::Deref;
use std::sync::atomic;
use std::{fmt, slice};

use super::handle::WindowHandle;
use crate::api::{Communicator, note};
use crate::base::{Rank, Result};
use crate::osc::Flavor;

/// The atomic integers of [`std::sync::atomic`].
pub trait Atomic: sealed::Sealed {}

mod sealed {
    pub trait Sealed {}
}

macro_rules! atomics {
    ($($name:ident)*) => {$(
        impl Atomic for atomic::$name {}
        impl sealed::Sealed for atomic::$name {}
    )*};
}

atomics!(AtomicU8 AtomicU16 AtomicU32 AtomicU64 AtomicUsize AtomicI8 AtomicI16 AtomicI32 AtomicI64 AtomicIsize);

impl Communicator {
    /// Makes one array of zeroes to which this rank adds `len` elements. Collective; the lengths may differ.
    ///
    /// # Errors
    /// On all ranks alike: memory runs out, their elements differ in size, or they are on several nodes.
    #[doc(alias = "MPI_Win_allocate_shared")]
    pub fn shared_window<T: Atomic>(&self, len: usize) -> Result<SharedWindow<T>> {
        let _call = note!(self, MPI_Win_allocate_shared);
        let handle = WindowHandle::new::<T>(self, Flavor::Shared, len)?;
        let part = |rank| handle.window().part(Rank::at(rank));
        let (first, last) = (part(0)?, part(self.size() - 1)?);
        let (start, bytes) = (first.base, last.base.addr() - first.base.addr() + last.size);
        Ok(SharedWindow { handle, start: start.cast(), len: bytes / size_of::<T>() })
    }
}

/// One array of atomics in the memory of all ranks of a communicator. Dropping it is collective.
///
/// It dereferences to the whole array: the ranks' parts in order, with no gaps, from the start of a page.
/// Memory orderings work between ranks as they do between threads, and so do messages and collectives.
///
/// ```
/// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
///
/// let seen = rmpi::launch(3, |world| {
///     let array = world.shared_window::<AtomicU32>(2).unwrap();
///     array.part(world.rank()).unwrap()[1].store(10 + world.rank() as u32, Relaxed);
///     array[0].fetch_add(1, Relaxed);
///     world.barrier().unwrap();
///     Vec::from_iter(array.iter().map(|element| element.load(Relaxed)))
/// })?;
/// assert_eq!(seen[2], [3, 10, 0, 11, 0, 12]);
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// Plain numbers would let two ranks race:
///
/// ```compile_fail,E0277
/// rmpi::init().unwrap().shared_window::<u32>(2);
/// ```
pub struct SharedWindow<T> {
    handle: WindowHandle,
    start: *const T,
    len: usize,
}

impl<T: Atomic> SharedWindow<T> {
    /// The elements that a rank added.
    #[doc(alias = "MPI_Win_shared_query")]
    pub fn part(&self, rank: usize) -> Result<&[T]> {
        let part = self.handle.window().part(self.handle.member(rank, "rank")?)?;
        Ok(&self[(part.base.addr() - self.start.addr()) / size_of::<T>()..][..part.size / size_of::<T>()])
    }
}

impl<T: Atomic> Deref for SharedWindow<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the window keeps so many mapped from a page on, and all ranks use them as atomics of this size.
        unsafe { slice::from_raw_parts(self.start, self.len) }
    }
}

impl<T> fmt::Debug for SharedWindow<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedWindow").field("len", &self.len).finish()
    }
}
