//! A symmetric array, and the one-sided operations on it.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Mutex;

use bytemuck::{cast, cast_slice, cast_slice_mut};

use super::{Element, Integer, Shmem};
use crate::api::communicator::member;
use crate::base::{Result, ensure, error, lock};
use crate::shmem::heap::BlockSpec;
use crate::shmem::{Atomic, Call, Main, SymmetricAddress, WordOp, access, address, wait};

/// Every method checks its arguments itself, so the layer below has no reason to name one.
const CHECKED: Call = Call::UNNAMED;

/// Whether each block's array is still in use here, by address. All ranks have the same blocks in the same order.
static BLOCKS: Mutex<BTreeMap<usize, bool>> = Mutex::new(BTreeMap::new());

/// An array that every rank has. Methods take the data, then the target, then the offset.
///
/// A write may arrive at any time up to the next [`quiet`](Shmem::quiet) or [`barrier`](Shmem::barrier).
/// Methods fail if there is no such rank or no such element.
///
/// Dropping it is local. The next [`Shmem::array`] reuses the memory of arrays that all ranks have dropped.
///
/// ```
/// let world = rmpi::init()?;
/// let shmem = world.shmem()?;
/// let ranks = shmem.array::<usize>(world.size())?;
/// for target in 0..world.size() {
///     ranks.store(world.rank(), target, world.rank())?;
/// }
/// shmem.barrier()?;
/// assert!(ranks.to_vec().into_iter().eq(0..world.size()));
/// assert!(ranks.load(0, world.size()).is_err());
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// Other ranks may write to it at any time, so it lends out no reference:
///
/// ```compile_fail,E0608
/// let world = rmpi::init().unwrap();
/// let first: &u64 = &world.shmem().unwrap().array::<u64>(1).unwrap()[0];
/// ```
///
/// And it cannot outlive the job:
///
/// ```compile_fail,E0505
/// let world = rmpi::init().unwrap();
/// let shmem = world.shmem().unwrap();
/// let array = shmem.array::<u64>(1).unwrap();
/// drop(world);
/// array.load(0, 0);
/// ```
pub struct Array<'a, T> {
    shmem: &'a Shmem<'a>,
    start: SymmetricAddress,
    len: usize,
    element: PhantomData<T>,
}

impl<'a, T: Element> Array<'a, T> {
    pub(super) fn new(shmem: &'a Shmem<'a>, len: usize) -> Result<Self> {
        let world = shmem.world;
        let (starts, in_use): (Vec<_>, Vec<_>) =
            lock(&BLOCKS).iter().map(|(&at, &used)| (at, usize::from(used))).unzip();
        for (start, _) in starts.into_iter().zip(world.team.all_max(in_use)?).filter(|&(_, used)| used == 0) {
            world.free(std::ptr::with_exposed_provenance_mut(start))?;
            lock(&BLOCKS).remove(&start);
        }
        let size = len.saturating_mul(size_of::<T>());
        let start = world.allocate(BlockSpec { size: size.max(1), align: align_of::<T>(), zeroed: true })?;
        let full =
            || error!(NoMem, "the symmetric heap has no room for {size} bytes; see SHMEM_SYMMETRIC_SIZE");
        let start = start.ok_or_else(full)?;
        lock(&BLOCKS).insert(start.expose_provenance(), true);
        // SAFETY: on every rank the block is this array's, which lends out no reference and checks each range.
        let start = unsafe { SymmetricAddress::new(start) };
        Ok(Self { shmem, start, len, element: PhantomData })
    }

    /// The number of its elements on each rank.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of `count` elements that a rank has.
    #[inline(always)]
    fn at(&self, target: usize, offset: usize, count: usize) -> Result<SymmetricAddress> {
        let len = self.len;
        member(self.shmem.communicator.comm.group(), target, "target")?;
        let fits = offset <= len && count <= len - offset;
        ensure!(fits, RmaRange, "{count} elements from offset {offset} do not fit in an array of {len}");
        Ok(self.start.offset((offset * size_of::<T>()) as isize))
    }

    /// Writes `data` to a rank's elements from `offset` on.
    ///
    /// ```
    /// # let world = rmpi::init()?;
    /// # let shmem = world.shmem()?;
    /// let (array, mut found) = (shmem.array::<i32>(4)?, [0; 3]);
    /// array.put(&[7, 8], world.rank(), 2)?;
    /// shmem.quiet();
    /// array.get(&mut found, world.rank(), 1)?;
    /// assert_eq!(found, [0, 7, 8]);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "shmem_put")]
    pub fn put(&self, data: &[T], target: usize, offset: usize) -> Result<()> {
        let dest = self.at(target, offset, data.len())?;
        access::put_words::<T::Word>(Main, dest, cast_slice(data), target as i32, CHECKED);
        Ok(())
    }

    /// Fills `buffer` from a rank's elements from `offset` on.
    #[doc(alias = "shmem_get")]
    pub fn get(&self, buffer: &mut [T], target: usize, offset: usize) -> Result<()> {
        let source = self.at(target, offset, buffer.len())?;
        access::get_words::<T::Word>(Main, cast_slice_mut(buffer), source, target as i32, CHECKED);
        Ok(())
    }

    /// A copy of this rank's own elements.
    pub fn to_vec(&self) -> Vec<T> {
        let (mut data, me) = (vec![T::zeroed(); self.len], self.shmem.world.me() as i32);
        access::get_words::<T::Word>(Main, cast_slice_mut(&mut data), self.start, me, CHECKED);
        data
    }

    /// Reads one element.
    #[inline]
    #[doc(alias = "shmem_g")]
    pub fn load(&self, target: usize, offset: usize) -> Result<T> {
        self.fetch(Atomic::Load, target, offset)
    }

    /// Writes one element.
    #[inline]
    #[doc(alias = "shmem_p")]
    pub fn store(&self, value: T, target: usize, offset: usize) -> Result<()> {
        self.update(WordOp::Set, value, target, offset)
    }

    /// Writes one element, and gives what it was.
    #[inline]
    #[doc(alias = "shmem_atomic_swap")]
    pub fn swap(&self, value: T, target: usize, offset: usize) -> Result<T> {
        self.fetch(Atomic::Update(WordOp::Set, value), target, offset)
    }

    /// Waits until one of this rank's own elements meets a condition, and gives it. A long wait frees the core.
    #[doc(alias = "shmem_wait_until")]
    pub fn wait_until(&self, offset: usize, mut condition: impl FnMut(T) -> bool) -> Result<T> {
        let me = self.shmem.world.me();
        let word = self.at(me as usize, offset, 1)?;
        let place = address::own_offset(word.as_ptr(), size_of::<T>(), size_of::<T>(), CHECKED);
        let call = Call(const { crate::base::calls::number("shmem_wait_until") });
        let about = || format!("element {offset} of a symmetric array");
        Ok(wait::wait(place..place + size_of::<T>(), call, about, || {
            let value = cast(access::fetch::<T::Word>(Main, word, Atomic::Load, me as i32, CHECKED));
            condition(value).then_some(value)
        }))
    }

    #[inline(always)]
    fn update(&self, op: WordOp, value: T, target: usize, offset: usize) -> Result<()> {
        access::update::<T::Word>(Main, self.at(target, offset, 1)?, op, cast(value), target as i32, CHECKED);
        Ok(())
    }

    #[inline(always)]
    fn fetch(&self, atomic: Atomic<T>, target: usize, offset: usize) -> Result<T> {
        let word = self.at(target, offset, 1)?;
        Ok(cast(access::fetch::<T::Word>(Main, word, atomic.map(cast), target as i32, CHECKED)))
    }
}

macro_rules! arithmetic {
    ($($name:ident $fetching:ident $op:ident $alias:literal $fetching_alias:literal $about:literal,)*) => {$(
        #[doc = concat!($about, ".")]
        #[inline]
        #[doc(alias = $alias)]
        pub fn $name(&self, value: T, target: usize, offset: usize) -> Result<()> {
            self.update(WordOp::$op, value, target, offset)
        }

        #[doc = concat!($about, ", and gives what it was.")]
        #[inline]
        #[doc(alias = $fetching_alias)]
        pub fn $fetching(&self, value: T, target: usize, offset: usize) -> Result<T> {
            self.fetch(Atomic::Update(WordOp::$op, value), target, offset)
        }
    )*};
}

/// # Atomic arithmetic
///
/// ```
/// # let world = rmpi::init()?;
/// # let shmem = world.shmem()?;
/// let (counter, me) = (shmem.array::<u32>(1)?, world.rank());
/// assert_eq!(counter.fetch_add(6, me, 0)?, 0);
/// assert_eq!(counter.fetch_xor(3, me, 0)?, 6);
/// assert_eq!(counter.compare_and_swap(5, 9, me, 0)?, 5);
/// assert_eq!(counter.load(me, 0)?, 9);
/// # Ok::<(), rmpi::Error>(())
/// ```
impl<T: Integer> Array<'_, T> {
    arithmetic! {
        add fetch_add Add "shmem_atomic_add" "shmem_atomic_fetch_add"
            "Adds to one element, wrapping round",
        and fetch_and And "shmem_atomic_and" "shmem_atomic_fetch_and"
            "Clears the bits of one element that `value` lacks",
        or fetch_or Or "shmem_atomic_or" "shmem_atomic_fetch_or"
            "Sets the bits of one element that `value` has",
        xor fetch_xor Xor "shmem_atomic_xor" "shmem_atomic_fetch_xor"
            "Flips the bits of one element that `value` has",
    }

    /// Writes `value` to one element if that is `expected`, and gives what it was.
    #[inline]
    #[doc(alias = "shmem_atomic_compare_swap")]
    pub fn compare_and_swap(&self, expected: T, value: T, target: usize, offset: usize) -> Result<T> {
        self.fetch(Atomic::CompareSwap(expected, value), target, offset)
    }
}

impl<T> Drop for Array<'_, T> {
    fn drop(&mut self) {
        lock(&BLOCKS).insert(self.start.as_ptr().addr(), false);
    }
}

impl<T> fmt::Debug for Array<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Array").field("len", &self.len).finish_non_exhaustive()
    }
}
