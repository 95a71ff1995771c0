//! Operations under way. Their scope owns them and the program holds only their numbers, so forgetting
//! a [`Request`] cannot keep the scope from waiting.

use std::cell::RefCell;
use std::ptr::NonNull;
use std::{fmt, mem, thread};

use bytemuck::Pod;

use super::slot::ScopeSlot;
use super::{Communicator, PANICKED, Status, note};
use crate::base::Result;
use crate::runtime::Task;
use crate::{p2p, runtime};

/// An operation that a [`Scope`](super::Scope) has started, and that ends with a `T`.
///
/// If it is dropped or forgotten, the scope waits for it.
pub struct Request<'scope, T = ()> {
    pending: &'scope Pending<'scope>,
    /// No other request has this one. [`NONE`] for a send that was complete at once.
    slot: usize,
    /// The slice that the engine fills, without its type. Not a reference, because the engine writes there.
    slice: NonNull<[()]>,
    /// Makes the `T` of the slice, once the engine is done with that.
    output: unsafe fn(NonNull<[()]>, Status) -> T,
}

impl<T> Request<'_, T> {
    /// Whether [`wait`](Self::wait) would return at once. Asking again and again completes it.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// let mut buffer = [0];
    /// world.scope(|scope| {
    ///     let receiving = scope.receive(&mut buffer, world.rank(), 0)?;
    ///     assert!(!receiving.is_complete());
    ///     world.send(&[1], world.rank(), 0)?;
    ///     while !receiving.is_complete() {}
    ///     Ok(())
    /// })?;
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Test")]
    pub fn is_complete(&self) -> bool {
        let _call = note!(self.pending.communicator, MPI_Test);
        runtime::poll_for(|| self.is_done().then_some(())).is_some()
    }

    /// Waits until it is complete.
    ///
    /// # Errors
    /// Those of the blocking form, as for a message that is longer than its buffer.
    #[doc(alias = "MPI_Wait")]
    #[inline]
    pub fn wait(self) -> Result<T> {
        let _call = note!(self.pending.communicator, MPI_Wait);
        let status = self.pending.take(self.slot).wait()?;
        // SAFETY: the operation has ended well, and this was the only right to its slice.
        Ok(unsafe { (self.output)(self.slice, status.unwrap_or(Status::EMPTY)) })
    }

    /// Waits until one of `requests` is complete, and returns its index. `None` if there are none.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// let (me, mut first, mut second) = (world.rank(), [0], [0]);
    /// world.scope(|scope| {
    ///     let mut requests = vec![scope.receive(&mut first, me, 1)?, scope.receive(&mut second, me, 2)?];
    ///     world.send(&[20], me, 2)?;
    ///     let index = rmpi::Request::wait_any(&requests).unwrap();
    ///     assert_eq!(requests.swap_remove(index).wait()?.0, [20]);
    ///     assert!(requests.remove(0).cancel()?.is_none());
    ///     Ok(())
    /// })?;
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Waitany")]
    pub fn wait_any(requests: &[Self]) -> Option<usize> {
        let _call = note!(requests.first()?.pending.communicator, MPI_Waitany);
        Some(runtime::wait_for(|| requests.iter().position(Self::is_done)))
    }

    /// Withdraws a send or a receive that is not matched yet, and returns `None`.
    ///
    /// For one that is, and for a collective, this is a [`wait`](Self::wait).
    #[doc(alias = "MPI_Cancel")]
    pub fn cancel(self) -> Result<Option<T>> {
        let _call = note!(self.pending.communicator, MPI_Wait);
        let slot = self.pending.take(self.slot);
        slot.cancel();
        // SAFETY: as in `wait`.
        Ok(slot.wait()?.map(|status| unsafe { (self.output)(self.slice, status) }))
    }

    fn is_done(&self) -> bool {
        self.pending.slots.borrow().all.get(self.slot).is_none_or(ScopeSlot::is_done)
    }
}

impl<T> fmt::Debug for Request<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}

/// Stands for no slot.
const NONE: usize = usize::MAX;

/// The operations of a scope that nobody has waited for. None outlives it.
pub(super) struct Pending<'a> {
    pub communicator: &'a Communicator,
    slots: RefCell<ScopeSlots>,
}

struct ScopeSlots {
    all: Vec<ScopeSlot>,
    /// The first that is free.
    free: usize,
}

impl<'a> Pending<'a> {
    #[inline]
    pub fn new(communicator: &'a Communicator) -> Self {
        Self {
            communicator,
            slots: RefCell::new(ScopeSlots { all: communicator.spare_slots.take(), free: NONE }),
        }
    }

    #[inline(always)]
    pub fn send(&self, request: p2p::Request, bytes: Vec<u8>) -> Request<'_> {
        self.without_output(if request.is_inactive() {
            NONE
        } else {
            self.add(ScopeSlot::Send(request, bytes))
        })
    }

    pub fn barrier(&self, task: Task<Result<()>>) -> Request<'_> {
        self.without_output(self.add(ScopeSlot::Collective(task)))
    }

    /// # Safety
    /// The request fills `slice`, which nothing else uses for `'s`.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the slice is no part of `self`")]
    pub unsafe fn receive<'s, T: Pod>(
        &'s self,
        request: p2p::Request,
        slice: NonNull<[T]>,
    ) -> Request<'s, (&'s mut [T], Status)> {
        let output = |slice: NonNull<[()]>, status: Status| {
            let count = status.count::<T>().unwrap_or(0);
            // SAFETY: the caller's promise, and a message that arrived well has fitted.
            (unsafe { NonNull::slice_from_raw_parts(slice.cast(), count).as_mut() }, status)
        };
        let slot = self.add(ScopeSlot::Receive(request, size_of::<T>()));
        Request { pending: self, slot, slice: retype(slice), output }
    }

    /// # Safety
    /// The task fills `slice`, which nothing else uses for `'s`.
    #[expect(clippy::mut_from_ref, reason = "the slice is no part of `self`")]
    pub unsafe fn collective<'s, T>(
        &'s self,
        task: Task<Result<()>>,
        slice: NonNull<[T]>,
    ) -> Request<'s, &'s mut [T]> {
        // SAFETY: the caller's promise.
        let output = |slice, _| unsafe { retype(slice).as_mut() };
        Request { pending: self, slot: self.add(ScopeSlot::Collective(task)), slice: retype(slice), output }
    }

    /// Waits for all, and returns the first error.
    #[inline]
    pub fn finish(&self) -> Result<()> {
        let _call = note!(self.communicator, MPI_Waitall);
        let mut result = Ok(());
        for slot in self.slots.borrow_mut().all.drain(..) {
            if let Err(error) = slot.wait() {
                result = result.and(Err(error));
            }
        }
        result
    }

    #[inline(always)]
    fn without_output(&self, slot: usize) -> Request<'_> {
        Request { pending: self, slot, slice: NonNull::from(&[][..]), output: |_, _| () }
    }

    #[inline(always)]
    fn add(&self, slot: ScopeSlot) -> usize {
        let ScopeSlots { all, free } = &mut *self.slots.borrow_mut();
        let Some(&ScopeSlot::Free(next)) = all.get(*free) else {
            all.push(slot);
            return all.len() - 1;
        };
        all[*free] = slot;
        mem::replace(free, next)
    }

    #[inline(always)]
    fn take(&self, slot: usize) -> ScopeSlot {
        let ScopeSlots { all, free } = &mut *self.slots.borrow_mut();
        let Some(taken) = all.get_mut(slot) else { return ScopeSlot::Free(NONE) };
        mem::replace(taken, ScopeSlot::Free(mem::replace(free, slot)))
    }

    /// Ends the operations of work that has failed, whose partners may never come.
    #[cold]
    fn cancel_all(&self) {
        for slot in &self.slots.borrow().all {
            if thread::panicking() && matches!(slot, ScopeSlot::Collective(task) if !task.is_done()) {
                self.communicator.abort(PANICKED.into(), "it panicked while a collective was under way");
            }
            slot.cancel();
        }
        // The caller is about to get the failure of the work itself.
        let _ = self.finish();
    }
}

impl Drop for Pending<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.slots.get_mut().all.is_empty() {
            self.cancel_all();
        }
        self.communicator.spare_slots.set(mem::take(&mut self.slots.get_mut().all));
    }
}

/// The same address and number of elements.
#[inline(always)]
fn retype<T, U>(slice: NonNull<[T]>) -> NonNull<[U]> {
    NonNull::slice_from_raw_parts(slice.cast(), slice.len())
}
