//! The point-to-point messages of one step of a team.
//!
//! Each step has a tag of its own, so what an erroneous step leaves unreceived never reaches a later one.

use std::task::Poll;
use std::time::Duration;

use nix::time::ClockId;

use crate::base::error::error;
use crate::base::{Rank, Result};
use crate::coll::Group;
use crate::coll::bytes::SizeCheck;
use crate::coll::team::registry;
use crate::datatype::Buffer;
use crate::p2p::inquiry::{Inquiry, Step};
use crate::p2p::{self, Mode, Request};
use crate::runtime::{Envelope, Pattern, Status};

/// A rank that has waited so long for its partner asks whether that has left.
const PATIENCE: Duration = Duration::from_millis(100);

/// Sends to and receives from the ranks of a group, within one step.
#[derive(Clone, Copy)]
pub struct Wire<'a> {
    pub envelope: Envelope,
    pub step: Step,
    pub group: &'a Group,
}

/// When a wait for some transfers runs out of [`PATIENCE`]. It starts with the first look that finds one unfinished.
#[derive(Default)]
pub struct Deadline(Option<Duration>);

impl Deadline {
    #[inline(never)]
    fn has_passed(&mut self) -> bool {
        let now = ClockId::CLOCK_MONOTONIC_COARSE.now().map_or(Duration::ZERO, Duration::from);
        now >= *self.0.get_or_insert(now + PATIENCE)
    }
}

impl<'a> Wire<'a> {
    #[inline(always)]
    pub fn new(me: Rank, step: Step, group: &'a Group) -> Self {
        Self {
            envelope: Envelope { context: step.operation.context, source: me, tag: step.tag },
            step,
            group,
        }
    }

    /// The same step, for messages whose lengths do not show that their ranks agree. They match only if the keys do.
    #[inline(always)]
    pub fn keyed(mut self, key: u32) -> Self {
        self.envelope.tag = (self.envelope.tag ^ (key as i32) << 1) & i32::MAX;
        self
    }

    pub fn isend(&self, to: Rank, data: &Buffer<'static>) -> Request {
        p2p::isend(self.group.peer(to), self.envelope, data, Mode::Standard)
    }

    pub fn irecv(&self, from: Rank, data: &Buffer<'static>) -> Request {
        let Envelope { context, tag, .. } = self.envelope;
        p2p::irecv(Pattern { context, source: Some(from), tag: Some(tag) }, data)
    }

    /// Waits for a transfer with `partner`. If that rank has left the operation without it, this is an error.
    pub async fn complete(
        &self,
        request: &mut Request,
        partner: Rank,
        deadline: &mut Deadline,
    ) -> Result<Status> {
        let (mut inquiry, mut is_cancelled) = (None::<Inquiry>, false);
        let status = std::future::poll_fn(|context| {
            if let Some(status) = request.take() {
                return Poll::Ready(status);
            }
            match &inquiry {
                None if deadline.has_passed() => {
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
        if status.cancelled {
            let error = error!(
                NotSame,
                "rank {partner} has other sizes in this collective, or has left it after an error"
            );
            return Err(registry::explain(self.envelope.context, error));
        }
        Ok(status)
    }

    pub async fn send(&self, to: Rank, data: &Buffer<'_>) -> Result<()> {
        self.swap(Some((to, data)), None).await
    }

    /// Receives exactly as many bytes as `data` has.
    pub async fn receive(&self, from: Rank, data: &Buffer<'_>) -> Result<()> {
        self.swap(None, Some((from, data))).await
    }

    /// Sends and receives at once.
    pub async fn swap(
        &self,
        send: Option<(Rank, &Buffer<'_>)>,
        receive: Option<(Rank, &Buffer<'_>)>,
    ) -> Result<()> {
        // SAFETY: `complete_all` waits for the transfer.
        let sending = send.map(|(to, data)| (to, self.isend(to, unsafe { data.detach() })));
        // SAFETY: likewise.
        let receiving =
            receive.map(|(from, data)| (from, data.len(), self.irecv(from, unsafe { data.detach() })));
        self.complete_all(sending, receiving, SizeCheck::Exact).await
    }

    /// Starts all these transfers, and waits for all.
    pub async fn exchange<'b>(
        &self,
        sends: impl IntoIterator<Item = (Rank, Buffer<'b>)>,
        receives: impl IntoIterator<Item = (Rank, Buffer<'b>)>,
        fit: SizeCheck,
    ) -> Result<()> {
        // SAFETY: `complete_all` waits for each transfer.
        let receive =
            |(from, data): (Rank, Buffer<'_>)| (from, data.len(), self.irecv(from, unsafe { data.detach() }));
        // SAFETY: likewise.
        let send = |(to, data): (Rank, Buffer<'_>)| (to, self.isend(to, unsafe { data.detach() }));
        let receiving: Vec<_> = receives.into_iter().map(receive).collect();
        let sending: Vec<_> = sends.into_iter().map(send).collect();
        self.complete_all(sending, receiving, fit).await
    }

    /// It goes on after an error, so that no transfer outlasts its buffer. Each receive comes with its room.
    async fn complete_all(
        &self,
        sending: impl IntoIterator<Item = (Rank, Request)>,
        receiving: impl IntoIterator<Item = (Rank, usize, Request)>,
        fit: SizeCheck,
    ) -> Result<()> {
        let (mut outcome, mut deadline) = (Ok(()), Deadline::default());
        for (from, room, mut request) in receiving {
            let status = self.complete(&mut request, from, &mut deadline).await;
            outcome = outcome.and_then(|()| fit.check(Some(from), status?.sent, room));
        }
        for (to, mut request) in sending {
            outcome = outcome.and(self.complete(&mut request, to, &mut deadline).await.map(drop));
        }
        outcome
    }
}
