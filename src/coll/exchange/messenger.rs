//! The point-to-point messages of one step of a team.
//!
//! Each step has a tag of its own, so what an erroneous step leaves unreceived never reaches a later one.

use std::task::Poll;
use std::time::Duration;

use nix::time::ClockId;

use super::header::explained;
use crate::base::error::error;
use crate::base::{Rank, Result};
use crate::coll::bytes::SizeCheck;
use crate::coll::group::Group;
use crate::datatype::Buffer;
use crate::p2p::inquiry::{Inquiry, Step};
use crate::p2p::{self, Mode, Request, Status, pending};
use crate::runtime::{Context, Envelope, Pattern};

/// A rank that has waited so long for its partner asks whether that has left the operation.
const INQUIRY_DELAY: Duration = Duration::from_millis(100);

/// A partner, and what goes to it or comes from it.
pub type PartnerBuffer<'a> = (Rank, Buffer<'a>);

/// Sends to and receives from the ranks of a group, within one step.
#[derive(Clone, Copy)]
pub struct StepMessenger<'a> {
    pub envelope: Envelope,
    pub step: Step,
    pub group: &'a Group,
}

/// When a wait for some transfers begins to inquire. Its time starts with the first poll that finds one unfinished.
#[derive(Default)]
pub struct InquiryTimer(Option<Duration>);

impl InquiryTimer {
    pub const NEVER: Self = Self(Some(Duration::MAX));

    #[inline(never)]
    fn has_expired(&mut self) -> bool {
        let now = ClockId::CLOCK_MONOTONIC_COARSE.now().map_or(Duration::ZERO, Duration::from);
        now >= *self.0.get_or_insert(now + INQUIRY_DELAY)
    }
}

/// Takes a context's buffers back from its transfers, if a wait for them is dropped before its end.
struct CancelOnDrop(Context);

impl Drop for CancelOnDrop {
    #[cold]
    fn drop(&mut self) {
        pending::withdraw_buffers(self.0);
    }
}

impl<'a> StepMessenger<'a> {
    #[inline(always)]
    pub fn new(me: Rank, step: Step, group: &'a Group) -> Self {
        let envelope = Envelope { context: step.operation.context, source: me, tag: step.tag };
        Self { envelope, step, group }
    }

    #[inline(always)]
    pub fn me(&self) -> Rank {
        self.envelope.source
    }

    /// The same step, for messages whose lengths do not show that their ranks agree. They match only if the keys do.
    #[inline(always)]
    pub fn keyed(mut self, key: u32) -> Self {
        self.envelope.tag = (self.envelope.tag ^ (key as i32) << 1) & i32::MAX;
        self
    }

    /// # Safety
    /// `data` stays valid until the request is complete, or has been made to let go of it.
    pub(super) unsafe fn isend(&self, to: Rank, data: &Buffer<'_>) -> Request {
        // SAFETY: the caller's promise.
        p2p::isend(self.group.peer(to), self.envelope, unsafe { data.detach() }, Mode::Standard)
    }

    /// # Safety
    /// As for [`Self::isend`].
    pub(super) unsafe fn irecv(&self, from: Rank, data: &Buffer<'_>) -> Request {
        let Envelope { context, tag, .. } = self.envelope;
        // SAFETY: the caller's promise.
        p2p::irecv(Pattern { context, source: Some(from), tag: Some(tag) }, unsafe { data.detach() })
    }

    /// Waits for a transfer with `partner`. If that rank has left the operation without it, this is an error.
    /// If the future is dropped while it waits, all transfers of the team's collectives let go of their buffers.
    pub(super) async fn complete(
        &self,
        request: &mut Request,
        partner: Rank,
        timer: &mut InquiryTimer,
    ) -> Result<Status> {
        let (mut inquiry, mut is_cancelled) = (None::<Inquiry>, false);
        let on_drop = CancelOnDrop(self.envelope.context);
        let status = std::future::poll_fn(|context| {
            if let Some(status) = request.take() {
                return Poll::Ready(status);
            }
            match &inquiry {
                None if timer.has_expired() => {
                    inquiry = Some(Inquiry::send(self.group.peer(partner), self.step))
                }
                Some(inquiry) if inquiry.is_answered() && !is_cancelled => {
                    request.cancel();
                    is_cancelled = true;
                    context.waker().wake_by_ref();
                }
                _ => {}
            }
            Poll::Pending
        })
        .await;
        std::mem::forget(on_drop);
        if status.cancelled {
            let cause = "has other sizes in this collective, or has left it after an error";
            return Err(explained(self.envelope.context, error!(NotSame, "rank {partner} {cause}")));
        }
        Ok(status)
    }

    pub(in crate::coll) async fn send(&self, to: Rank, data: &Buffer<'_>) -> Result<()> {
        self.sendrecv(Some((to, data)), None).await
    }

    /// Receives exactly as many bytes as `data` has.
    pub(in crate::coll) async fn receive(&self, from: Rank, data: &Buffer<'_>) -> Result<()> {
        self.sendrecv(None, Some((from, data))).await
    }

    pub(in crate::coll) async fn sendrecv(
        &self,
        send: Option<(Rank, &Buffer<'_>)>,
        receive: Option<(Rank, &Buffer<'_>)>,
    ) -> Result<()> {
        // SAFETY: the buffers stay borrowed until each transfer is complete, or this future is dropped, which takes
        // them back. No future of a collective on borrowed memory is leaked: see the module `coll`.
        let (sending, receiving) = unsafe {
            let sending = send.map(|(to, data)| (to, self.isend(to, data)));
            (sending, receive.map(|(from, data)| (from, data.len(), self.irecv(from, data))))
        };
        self.complete_all(sending, receiving, SizeCheck::Exact).await
    }

    /// Starts all these transfers, and waits for all.
    pub(in crate::coll) async fn exchange(
        &self,
        sends: &[PartnerBuffer<'_>],
        receives: &[PartnerBuffer<'_>],
        check: SizeCheck,
    ) -> Result<()> {
        self.exchange_each(sends.iter().cloned(), receives.iter().cloned(), check).await
    }

    /// The same for transfers that are not listed yet. The sends start first, since peers wait for those.
    pub(in crate::coll) async fn exchange_each<'b>(
        &self,
        sends: impl Iterator<Item = PartnerBuffer<'b>>,
        receives: impl Iterator<Item = PartnerBuffer<'b>>,
        check: SizeCheck,
    ) -> Result<()> {
        // SAFETY: as in `sendrecv`.
        let (sending, receiving) = unsafe {
            let sending = sends.map(|(to, data)| (to, self.isend(to, &data)));
            let sending = Vec::from_iter(sending.filter(|(_, request)| !request.is_inactive()));
            (
                sending,
                Vec::from_iter(receives.map(|(from, data)| (from, data.len(), self.irecv(from, &data)))),
            )
        };
        self.complete_all(sending, receiving, check).await
    }

    /// It goes on after an error, so that no transfer outlasts its buffer. Each receive comes with its buffer's length.
    async fn complete_all(
        &self,
        sending: impl IntoIterator<Item = (Rank, Request)>,
        receiving: impl IntoIterator<Item = (Rank, usize, Request)>,
        check: SizeCheck,
    ) -> Result<()> {
        let (mut outcome, mut timer) = (Ok(()), InquiryTimer::default());
        for (from, room, mut request) in receiving {
            let status = self.complete(&mut request, from, &mut timer).await;
            outcome = outcome.and_then(|()| check.check(Some(from), status?.sent, room));
        }
        for (to, mut request) in sending {
            outcome = outcome.and(self.complete(&mut request, to, &mut timer).await.map(drop));
        }
        outcome
    }
}
