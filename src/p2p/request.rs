//! The calls that send, receive and probe, and the requests that they give.
//!
//! A request goes on when it is dropped or forgotten, so the calls that give one take no borrowed [`Buffer`].

use std::pin::Pin;
use std::task::{self, Poll};

use super::lane::Lane;
use super::lanes::{lane_of, lanes};
use super::progress::Interception;
use super::transfer::{RequestSlot, RequestState};
use super::{Mode, Status, helper, piggyback};
use crate::base::error::error;
use crate::base::lock::Guard;
use crate::base::slab::Id;
use crate::base::{Peer, Result};
use crate::datatype::Buffer;
use crate::job::LANES;
use crate::runtime::{
    Awaited, Context, Envelope, Pattern, activity, awaiting, engine, has_tasks, issue_deferred, poll_for,
    progress, wait_on_lane,
};
use crate::shm::SPINS;
use crate::transport::{AHEAD, direct};

/// Sends a message, and returns when the send is complete.
#[inline(always)]
pub fn send(to: Peer, envelope: Envelope, data: &Buffer<'_>, mode: Mode) {
    // SAFETY: the send is complete before this returns.
    let request = isend(to, envelope, unsafe { data.detach() }, mode);
    if !request.is_inactive() {
        request.wait_outlined();
    }
}

/// [`isend`] for a call after which the program may compute. A long message then goes on meanwhile.
#[inline(always)]
pub fn start_send(to: Peer, envelope: Envelope, data: &Buffer<'static>, mode: Mode) -> Request {
    let request = isend(to, envelope, data, mode);
    if !request.is_inactive() && data.len() > AHEAD {
        helper::stand_by();
    }
    request
}

/// Notes that a buffer is that of a persistent request.
pub fn expect(data: &Buffer<'_>) {
    direct::expect(engine().job(), data);
}

/// Starts a send that the library itself waits for.
#[inline(always)]
pub fn isend(to: Peer, envelope: Envelope, data: &Buffer<'static>, mode: Mode) -> Request {
    if activity::is_on() {
        activity::note_send(to, envelope.context, data.len());
    }
    let mut lane = lane_of(envelope.context);
    if mode == Mode::Standard && lane.try_send(to, envelope, data) {
        return Request(Request::INACTIVE);
    }
    let id = enqueue_send(&mut lane, to, envelope, data.clone(), mode);
    Request::new(&lane, id)
}

#[inline(never)]
fn enqueue_send(lane: &mut Lane, to: Peer, envelope: Envelope, data: Buffer<'static>, mode: Mode) -> Id {
    let piggyback = if lane.has_piggybacks { piggyback::take(to, envelope) } else { None };
    lane.start_send(to, envelope, data, mode, piggyback)
}

#[inline(always)]
pub fn recv(pattern: Pattern, data: &Buffer<'_>) -> Status {
    issue_deferred();
    let (lanes, key) = (lanes(), pattern.into());
    let engine = lanes.engine;
    // A wildcard would always favor this node.
    if pattern.source.is_some() || !engine.spans_nodes() {
        for _ in 0..SPINS {
            match lanes.lock(pattern.context.lane()).intercept(key, data) {
                Interception::Received(status) => return status,
                Interception::Nothing => {}
                Interception::Busy => break,
            }
            // Nothing else advances meanwhile, so this stands in only for the first, spinning part of a wait.
            if engine.spans_nodes() || engine.is_crowded() || has_tasks() || activity::is_on() {
                break;
            }
            std::hint::spin_loop();
        }
    }
    // SAFETY: the receive is complete before this returns.
    post_and_wait(pattern, unsafe { data.detach() })
}

#[inline(never)]
fn post_and_wait(pattern: Pattern, data: &Buffer<'static>) -> Status {
    let mut lane = lane_of(pattern.context);
    let id = match lane.claim(pattern.into()) {
        Some(it) if lane.unexpected.all[it].is_complete() => return lane.receive_complete(it, data),
        Some(it) => lane.receive_unexpected(it, data.clone()),
        None => lane.post_receive(pattern.into(), data),
    };
    let request = Request::new(&lane, id);
    drop(lane);
    request.wait()
}

/// [`irecv`] for a call after which the program may compute. A long message then goes on meanwhile.
#[inline(always)]
pub fn start_receive(pattern: Pattern, data: &Buffer<'static>) -> Request {
    irecv(pattern, data).overlapped(data)
}

/// Starts a receive that the library itself waits for.
#[inline(always)]
pub fn irecv(pattern: Pattern, data: &Buffer<'static>) -> Request {
    let mut lane = lane_of(pattern.context);
    let id = lane.start_receive(pattern.into(), data);
    Request::new(&lane, id)
}

/// The message that a receive would get now. It makes no progress.
pub fn probe(pattern: Pattern) -> Option<Status> {
    awaiting(|| Awaited::Probe(pattern));
    let mut lane = lane_of(pattern.context);
    lane.find(pattern.into()).map(|id| lane.unexpected.all[id].status())
}

/// Like [`probe`], and no other receive gets that message.
pub fn matched_probe(pattern: Pattern) -> Option<Message> {
    awaiting(|| Awaited::Probe(pattern));
    let mut lane = lane_of(pattern.context);
    lane.claim(pattern.into()).map(|id| Message { id, status: lane.unexpected.all[id].status() })
}

/// Runs one of the probes for a call that does not wait. It also sees a message behind any number of others.
#[inline(always)]
pub fn poll_probe<T>(pattern: Pattern, probe: impl Fn(Pattern) -> Option<T>) -> Option<T> {
    /// A flood has this many rounds to end.
    const MOST_ROUNDS: usize = 1 << 16;
    let backlog = || lane_of(pattern.context).unexpected.queue.len();
    let mut seen = backlog();
    let mut found = poll_for(|| probe(pattern));
    for _ in 0..MOST_ROUNDS {
        if found.is_some() || backlog() <= std::mem::replace(&mut seen, backlog()) {
            break;
        }
        progress();
        found = probe(pattern);
    }
    found
}

/// What a matched probe has found.
pub struct Message {
    id: Id,
    status: Status,
}

impl Message {
    pub fn status(&self) -> Status {
        self.status
    }

    pub fn receive(self, data: &Buffer<'static>) -> Request {
        let mut lane = lane_of(self.status.context);
        let id = lane.receive_unexpected(self.id, data.clone());
        Request::new(&lane, id)
    }
}

/// A send or a receive. If it is dropped, it finishes unobserved. Asking for the status of one that has failed ends the
/// job with its error.
///
/// From the lowest bit: its lane, its slot's generation, and its slot.
pub struct Request(u32);

impl Request {
    const LANE_BITS: u32 = LANES.ilog2();
    const GENERATION_BITS: u32 = 5;
    const ID_SHIFT: u32 = Self::LANE_BITS + Self::GENERATION_BITS;
    /// One that has no slot: a send that was complete at once, or one whose status has been taken.
    const INACTIVE: u32 = (1 << 30) - 1;
    /// The most requests that a lane holds at once: over four million.
    const MOST: Id = Self::INACTIVE >> Self::ID_SHIFT;

    #[inline(always)]
    fn new(lane: &Lane, id: Id) -> Self {
        if id >= Self::MOST {
            engine().abort(&error!(NoMem, "more than {} requests are outstanding", Self::MOST));
        }
        let generation = lane.requests.0.get(id).expect("a live id").1 % (1 << Self::GENERATION_BITS);
        Self(id << Self::ID_SHIFT | generation << Self::LANE_BITS | lane.channels.lane as u32)
    }

    /// Readies the receive into a buffer for a program that may now compute.
    #[inline(always)]
    pub fn overlapped(self, data: &Buffer<'_>) -> Self {
        #[cold]
        fn prepare(lane: usize) {
            // If its RTS has come, the sender can then finish alone.
            if lanes().lock(lane).take_arrivals(false) {
                engine().control.wakeup.wake();
            }
            helper::stand_by();
        }
        if data.len() > AHEAD {
            prepare(self.lane());
        }
        self
    }

    /// Whether it was complete at once, or its status has been taken.
    #[inline(always)]
    pub fn is_inactive(&self) -> bool {
        self.0 == Self::INACTIVE
    }

    #[inline(always)]
    fn lane(&self) -> usize {
        self.0 as usize % LANES
    }

    #[inline(always)]
    fn slot(&self) -> Option<(Guard<'static, Lane>, Id)> {
        (!self.is_inactive()).then(|| (lanes().lock(self.lane()), self.0 >> Self::ID_SHIFT))
    }

    /// The lane and the slot of the request with this number, unless it has been taken.
    #[inline(always)]
    pub(super) fn locate(raw: u32) -> Option<(Guard<'static, Lane>, Id)> {
        let (lane, id) = (lanes().lock(raw as usize % LANES), raw >> Self::ID_SHIFT);
        let (_, generation) = lane.requests.0.get(id)?;
        (generation ^ raw >> Self::LANE_BITS).is_multiple_of(1 << Self::GENERATION_BITS).then_some((lane, id))
    }

    #[inline(always)]
    fn status(&self, lane: &Lane, id: Id) -> Option<Status> {
        match &lane.requests.0[id].state {
            RequestState::Done(status) => Some(*status),
            RequestState::Failed(error) => engine().abort(error),
            _ => {
                awaiting(|| Awaited::Request(self.0));
                None
            }
        }
    }

    /// Its status, if it is complete. It makes no progress.
    #[inline]
    pub fn peek(&self) -> Option<Status> {
        let Some((lane, id)) = self.slot() else { return Some(Status::empty(Context::WORLD, false)) };
        self.status(&lane, id)
    }

    /// Like [`Self::peek`], and a complete request becomes inactive: from then on its status is empty.
    #[inline(always)]
    pub fn take(&mut self) -> Option<Status> {
        let Some((mut lane, id)) = self.slot() else { return Some(Status::empty(Context::WORLD, false)) };
        let status = self.status(&lane, id)?;
        // A status has nothing to drop.
        std::mem::forget(lane.requests.0.remove(id));
        self.0 = Self::INACTIVE;
        Some(status)
    }

    /// Takes the request with a number, if that is a live one and complete. It holds the lane only once.
    ///
    /// # Safety
    /// As for [`Self::from_raw`].
    #[inline(always)]
    pub unsafe fn take_raw(raw: u32) -> Option<Status> {
        if raw == Self::INACTIVE {
            return Some(Status::empty(Context::WORLD, false));
        }
        let (mut lane, id) = Self::locate(raw)?;
        let RequestSlot { state: RequestState::Done(status), abandoned: false } = lane.requests.0[id] else {
            return None;
        };
        std::mem::forget(lane.requests.0.remove(id));
        Some(status)
    }

    #[inline(always)]
    pub fn wait(mut self) -> Status {
        wait_on_lane(
            lanes,
            self.lane(),
            #[inline(always)]
            |_| self.take(),
        )
    }

    /// Keeps the waiting loop out of the path of short sends.
    #[inline(never)]
    fn wait_outlined(self) {
        self.wait();
    }

    /// Has a send that is not complete go on from a copy of its data.
    pub(super) fn copy_data(&self) -> Result<()> {
        let Some((mut lane, id)) = self.slot() else { return Ok(()) };
        if lane.requests.outcome(id).is_some() { Ok(()) } else { lane.detach_send(id) }
    }

    /// Asks to cancel it. Its status tells whether that came in time.
    pub fn cancel(&self) {
        // Another thread may be waiting for it, and may even have taken it by now.
        if let Some((mut lane, id)) = Self::locate(self.0) {
            // Without memory a send is left to complete as if it had not been cancelled.
            let _ = lane.cancel(id);
            engine().control.wakeup.wake();
        }
    }

    /// The request as a number below 2^30.
    #[inline(always)]
    pub fn into_raw(self) -> u32 {
        std::mem::ManuallyDrop::new(self).0
    }

    /// The request that [`Self::into_raw`] gave this number for, unless it has been taken or dropped.
    ///
    /// # Safety
    /// No other `Request` with this number exists.
    #[inline(always)]
    pub unsafe fn from_raw(raw: u32) -> Option<Self> {
        if raw != Self::INACTIVE {
            Self::locate(raw).filter(|(lane, id)| !lane.requests.0[*id].abandoned)?;
        }
        Some(Self(raw))
    }

    #[inline(never)]
    fn abandon(&mut self) {
        if let Some((mut lane, id)) = self.slot() {
            lane.requests.abandon(id);
        }
    }
}

impl Drop for Request {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.is_inactive() {
            self.abandon();
        }
    }
}

impl Future for Request {
    type Output = Status;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, _: &mut task::Context<'_>) -> Poll<Status> {
        self.take().map_or(Poll::Pending, Poll::Ready)
    }
}
