//! Blocking messages between two ranks, and the envelopes that nonblocking ones share.

use bytemuck::Pod;

use super::{Communicator, Match, Status, note};
use crate::base::{Peer, Result, ensure};
use crate::datatype::Buffer;
use crate::p2p::{self, Mode};
use crate::runtime::{self, Envelope, Pattern};

/// # Messages
///
/// A tag is any number that is not negative. [`Scope`](super::Scope) has the nonblocking forms.
impl Communicator {
    /// Sends `data` to the rank `destination`, and returns once `data` may be changed.
    ///
    /// Up to 8 KiB are buffered while the receiver has room; a longer message may wait for its
    /// receive. Messages from one rank to another that a receive could both match arrive in order.
    ///
    /// # Errors
    /// There is no such rank, or `tag` is negative.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// if world.rank() > 0 {
    ///     world.send(b"ready", 0, 1)?;
    /// } else {
    ///     for rank in 1..world.size() {
    ///         world.receive(&mut [0_u8; 5], rank, 1)?;
    ///     }
    /// }
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Send")]
    #[inline]
    pub fn send<T: Pod>(&self, data: &[T], destination: usize, tag: i32) -> Result<()> {
        let _call = note!(self, MPI_Send);
        self.send_in(Mode::Standard, data, destination, tag)
    }

    /// A [`send`](Self::send) that returns only once its receive has begun.
    #[doc(alias = "MPI_Ssend")]
    pub fn send_synchronous<T: Pod>(&self, data: &[T], destination: usize, tag: i32) -> Result<()> {
        let _call = note!(self, MPI_Ssend);
        self.send_in(Mode::Synchronous, data, destination, tag)
    }

    /// Waits for a message, and puts it at the start of `buffer`.
    ///
    /// # Errors
    /// There is no such rank, or `tag` is negative. Or the message, which is then used up, is longer
    /// than `buffer` or ends within an element.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// world.send(&[4, 5], world.rank(), 0)?;
    /// let mut buffer = [0; 3];
    /// world.receive(&mut buffer, world.rank(), 0)?;
    /// assert_eq!(buffer, [4, 5, 0]);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Recv")]
    #[inline]
    pub fn receive<T: Pod>(
        &self,
        buffer: &mut [T],
        source: impl Into<Match<usize>>,
        tag: impl Into<Match<i32>>,
    ) -> Result<Status> {
        let _call = note!(self, MPI_Recv);
        let pattern = self.pattern(source.into(), tag.into())?;
        Status::received(p2p::recv(pattern, &Buffer::of_mut(buffer)), size_of::<T>())
    }

    /// A [`receive`](Self::receive) of a message of any length.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// world.send(b"of any length", world.rank(), 0)?;
    /// let (text, status) = world.receive_vec::<u8>(rmpi::Match::Any, 0)?;
    /// assert_eq!((&text[..], status.source()), (&b"of any length"[..], world.rank()));
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias("MPI_Mprobe", "MPI_Mrecv"))]
    pub fn receive_vec<T: Pod>(
        &self,
        source: impl Into<Match<usize>>,
        tag: impl Into<Match<i32>>,
    ) -> Result<(Vec<T>, Status)> {
        let _call = note!(self, MPI_Recv);
        let pattern = self.pattern(source.into(), tag.into())?;
        let message = runtime::wait_for(|| p2p::matched_probe(pattern));
        let mut data = vec![T::zeroed(); message.status().sent.div_ceil(size_of::<T>().max(1))];
        // SAFETY: the receive is complete when `wait` returns.
        let status = unsafe { message.receive(Buffer::of_mut(&mut data).detach()) }.wait();
        Ok((data, Status::received(status, size_of::<T>())?))
    }

    /// A [`send`](Self::send) and a [`receive`](Self::receive) at once, so that a ring of them cannot deadlock.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// let (me, size) = (world.rank(), world.size());
    /// let (next, previous) = ((me + 1) % size, (me + size - 1) % size);
    /// let mut heard = [usize::MAX];
    /// world.send_receive(&[me], next, 0, &mut heard, previous, 0)?;
    /// assert_eq!(heard, [previous]);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Sendrecv")]
    #[inline]
    pub fn send_receive<T: Pod, U: Pod>(
        &self,
        data: &[T],
        destination: usize,
        send_tag: i32,
        buffer: &mut [U],
        source: impl Into<Match<usize>>,
        receive_tag: impl Into<Match<i32>>,
    ) -> Result<Status> {
        let _call = note!(self, MPI_Sendrecv);
        let (peer, envelope) = self.address(destination, send_tag)?;
        let pattern = self.pattern(source.into(), receive_tag.into())?;
        // SAFETY: the send only reads, and is waited for below.
        let sending = unsafe { p2p::isend(peer, envelope, Buffer::of(data).detach(), Mode::Standard) };
        let status = p2p::recv(pattern, &Buffer::of_mut(buffer));
        sending.wait();
        Status::received(status, size_of::<U>())
    }

    /// Waits until a receive with these arguments would find a message, and describes that message.
    #[doc(alias = "MPI_Probe")]
    pub fn probe(&self, source: impl Into<Match<usize>>, tag: impl Into<Match<i32>>) -> Result<Status> {
        let _call = note!(self, MPI_Probe);
        let pattern = self.pattern(source.into(), tag.into())?;
        Ok(Status::of(runtime::wait_for(|| p2p::probe(pattern))))
    }

    /// Like [`probe`](Self::probe), but gives `None` where that would wait.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// assert_eq!(world.try_probe(rmpi::Match::Any, 0)?, None);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Iprobe")]
    pub fn try_probe(
        &self,
        source: impl Into<Match<usize>>,
        tag: impl Into<Match<i32>>,
    ) -> Result<Option<Status>> {
        let _call = note!(self, MPI_Iprobe);
        let pattern = self.pattern(source.into(), tag.into())?;
        Ok(p2p::poll_probe(pattern, p2p::probe).map(Status::of))
    }

    #[inline(always)]
    fn send_in<T: Pod>(&self, mode: Mode, data: &[T], destination: usize, tag: i32) -> Result<()> {
        let (peer, envelope) = self.address(destination, tag)?;
        // SAFETY: a send only reads.
        p2p::send(peer, envelope, &unsafe { Buffer::of(data) }, mode);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn address(&self, destination: usize, tag: i32) -> Result<(Peer, Envelope)> {
        let peer = self.comm.peer(self.member(destination, "destination")?);
        let tag = checked_tag(tag)?;
        Ok((peer, Envelope { context: self.comm.context(), source: self.comm.rank(), tag }))
    }

    #[inline(always)]
    pub(super) fn pattern(&self, source: Match<usize>, tag: Match<i32>) -> Result<Pattern> {
        let source = source.checked(|rank| self.member(rank, "source"))?;
        Ok(Pattern { context: self.comm.context(), source, tag: tag.checked(checked_tag)? })
    }
}

#[inline(always)]
fn checked_tag(tag: i32) -> Result<i32> {
    ensure!(tag >= 0, Tag, "the tag is {tag}, but tags are not negative");
    Ok(tag)
}
