//! Scopes, within which operations go on while the program does other things.

use std::marker::PhantomData;
use std::{fmt, ptr::NonNull};

use bytemuck::Pod;
use serde::Serialize;

use super::request::Pending;
use super::{Communicator, Match, Request, Status, values};
use crate::base::Result;
use crate::datatype::Buffer;
use crate::p2p::{self, Mode};

impl Communicator {
    /// Runs `work`, which may start messages and collectives, and returns when all of them are complete.
    ///
    /// If `work` fails or panics, messages that are not matched yet are cancelled. Collectives
    /// cannot be: after a failure the scope waits for them, and a panic with one under way ends the job.
    ///
    /// # Errors
    /// That of `work`, or else of a request that it did not wait for.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// let (me, size) = (world.rank(), world.size());
    /// let (edge, mut halo) = ([1.0; 100], [0.0; 100]);
    /// world.scope(|scope| {
    ///     scope.receive(&mut halo, (me + size - 1) % size, 0)?;
    ///     scope.send(&edge, (me + 1) % size, 0)?;
    ///     // Work on the interior here, while the edges travel.
    ///     Ok(())
    /// })?;
    /// assert_eq!(halo, edge);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[inline]
    pub fn scope<'env, R>(
        &'env self,
        work: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        // Apart from the scope, whose own borrow lasts too long for it to have a destructor.
        let pending = Pending::new(self);
        let result = work(&Scope { pending: &pending, lifetimes: PhantomData })?;
        pending.finish().map(|()| result)
    }
}

/// Starts operations whose buffers stay borrowed until [`Communicator::scope`] returns.
///
/// A buffer must outlive the scope:
///
/// ```compile_fail,E0597
/// rmpi::init().unwrap().scope(|scope| {
///     let mut local = [0];
///     scope.receive(&mut local, 0, 0).map(drop)
/// });
/// ```
///
/// And to forget a request does not give its buffer back:
///
/// ```compile_fail,E0506
/// let mut data = [0];
/// rmpi::init().unwrap().scope(|scope| {
///     std::mem::forget(scope.send(&data, 0, 0));
///     data[0] = 1;
///     Ok(())
/// });
/// ```
///
/// What a reduction borrows must outlive the scope too:
///
/// ```compile_fail,E0597
/// let mut data = [0];
/// rmpi::init().unwrap().scope(|scope| {
///     let local = 7;
///     let modulus = &local;
///     scope.all_reduce_in_place(&mut data, move |a: i32, b: i32| (a + b) % modulus).map(drop)
/// });
/// ```
pub struct Scope<'scope, 'env: 'scope> {
    pub(super) pending: &'scope Pending<'scope>,
    /// Invariant, or a shorter borrow could pass for one that lasts as long as the scope.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl<'scope> Scope<'scope, '_> {
    /// Starts a [`Communicator::send`].
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// let (data, mut copy) = (vec![7_u8; 1 << 20], vec![0_u8; 1 << 20]);
    /// world.scope(|scope| {
    ///     let sending = scope.send(&data, world.rank(), 0)?;
    ///     world.receive(&mut copy, world.rank(), 0)?;
    ///     sending.wait()
    /// })?;
    /// assert_eq!(copy, data);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Isend")]
    #[inline]
    pub fn send<T: Pod>(
        &'scope self,
        data: &'scope [T],
        destination: usize,
        tag: i32,
    ) -> Result<Request<'scope>> {
        self.send_in(Mode::Standard, data, destination, tag)
    }

    /// Starts a [`Communicator::send_synchronous`].
    #[doc(alias = "MPI_Issend")]
    pub fn send_synchronous<T: Pod>(
        &'scope self,
        data: &'scope [T],
        destination: usize,
        tag: i32,
    ) -> Result<Request<'scope>> {
        self.send_in(Mode::Synchronous, data, destination, tag)
    }

    /// Starts a [`Communicator::send_value`]. The value is encoded at once, so it is not borrowed.
    pub fn send_value<T: Serialize + ?Sized>(
        &'scope self,
        value: &T,
        destination: usize,
        tag: i32,
    ) -> Result<Request<'scope>> {
        let (peer, envelope) = self.communicator().address(destination, tag)?;
        let bytes = values::encode(value)?;
        // SAFETY: a send only reads, and `pending` keeps the bytes until it is complete.
        let request = unsafe { p2p::start_send(peer, envelope, Buffer::of(&bytes).detach(), Mode::Standard) };
        Ok(self.pending.send(request, bytes))
    }

    /// Starts a [`Communicator::receive`]. Its request gives the part of `buffer` that holds the message.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// let mut buffer = [0; 8];
    /// world.scope(|scope| {
    ///     let receiving = scope.receive(&mut buffer, rmpi::Match::Any, 0)?;
    ///     world.send(&[1, 2], world.rank(), 0)?;
    ///     let (message, status) = receiving.wait()?;
    ///     assert_eq!((&*message, status.source()), (&[1, 2][..], world.rank()));
    ///     Ok(())
    /// })?;
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Irecv")]
    #[inline]
    pub fn receive<T: Pod>(
        &'scope self,
        buffer: &'scope mut [T],
        source: impl Into<Match<usize>>,
        tag: impl Into<Match<i32>>,
    ) -> Result<Request<'scope, (&'scope mut [T], Status)>> {
        let pattern = self.communicator().pattern(source.into(), tag.into())?;
        let mut buffer = NonNull::from(buffer);
        // SAFETY: the slice is borrowed for `'scope`, and `pending` completes the receive before that ends.
        Ok(unsafe {
            self.pending
                .receive(p2p::start_receive(pattern, Buffer::of_mut(buffer.as_mut()).detach()), buffer)
        })
    }

    #[inline(always)]
    fn send_in<T: Pod>(
        &'scope self,
        mode: Mode,
        data: &'scope [T],
        destination: usize,
        tag: i32,
    ) -> Result<Request<'scope>> {
        let (peer, envelope) = self.communicator().address(destination, tag)?;
        // SAFETY: a send only reads, and `pending` completes it before `'scope` ends.
        let request = unsafe { p2p::start_send(peer, envelope, Buffer::of(data).detach(), mode) };
        Ok(self.pending.send(request, Vec::new()))
    }

    #[inline(always)]
    pub(super) fn communicator(&self) -> &'scope Communicator {
        self.pending.communicator
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").field("communicator", self.communicator()).finish_non_exhaustive()
    }
}
