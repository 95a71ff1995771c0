//! Looks into the transfers that have not finished, for reports and for a disconnect, and gives them up after an error.

use super::lane::Lane;
use super::lanes::{lane_of, lanes};
use super::transfer::{ReceiveStage, Receiving, RequestState, Sending};
use super::{Mode, Request, Status};
use crate::base::slab::Id;
use crate::base::{Peer, Result};
use crate::runtime::{Context, Envelope, Pattern, engine};
use crate::transport::{Completion, ofi};

/// An unfinished transfer.
#[derive(Clone, Copy)]
pub enum Pending {
    /// A receive or a probe that no message has matched.
    Receive(Pattern),
    /// A receive whose sender has more to send.
    Rest(Envelope),
    Send(PendingSend),
}

#[derive(Clone, Copy)]
pub struct PendingSend {
    pub to: Peer,
    pub envelope: Envelope,
    pub bytes: usize,
    pub mode: Mode,
    /// Whether it would be complete if its receiver's budget had had room.
    pub over_budget: bool,
}

impl Pending {
    pub fn context(self) -> Context {
        match self {
            Self::Receive(pattern) => pattern.context,
            Self::Rest(envelope) | Self::Send(PendingSend { envelope, .. }) => envelope.context,
        }
    }

    /// What the request with this number waits for, if it still does.
    pub fn of(request: u32) -> Option<Self> {
        let (lane, id) = Request::locate(request)?;
        Self::in_state(&lane.requests.0[id].state)
    }

    fn in_state(state: &RequestState) -> Option<Self> {
        Some(match *state {
            RequestState::Send(Sending { to, envelope, ref data, mode, rts, .. }) => {
                let over_budget = rts.is_some_and(|rts| rts.payment.is_lacking());
                Self::Send(PendingSend { to, envelope, bytes: data.len(), mode, over_budget })
            }
            RequestState::Receive(Receiving { ref stage, .. }) => match *stage {
                ReceiveStage::Posted(key) => Self::Receive(key.pattern()),
                ReceiveStage::Matched(matched) => Self::Rest(matched.envelope),
            },
            RequestState::Done(_) | RequestState::Failed(_) => return None,
        })
    }
}

fn pending(lane: &Lane) -> impl Iterator<Item = (Id, Pending)> {
    lane.requests.0.iter().filter_map(|(id, slot)| Some((id, Pending::in_state(&slot.state)?)))
}

/// Calls `visit` with each unfinished send, under its lane's lock.
pub fn for_each_send(mut visit: impl FnMut(Pending)) {
    for lane in lanes().each() {
        pending(&lane).map(|it| it.1).filter(|it| matches!(it, Pending::Send(_))).for_each(&mut visit);
    }
}

/// Calls `visit` with each message that no receive has matched, under its lane's lock.
pub fn for_each_unmatched(mut visit: impl FnMut(Status)) {
    lanes().each().for_each(|lane| lane.unexpected.unmatched().for_each(|(_, it)| visit(it.status())));
}

/// Whether the receivers of all sends in a context can know of them.
pub fn all_announced(context: Context) -> bool {
    lane_of(context).requests.sends().all(|send| send.rts.is_some() || send.envelope.context != context)
}

/// Is done once all that a context's lane has sent to other nodes has arrived there.
pub fn confirm_remote(context: Context) -> Completion {
    let (lane, completion) = (lane_of(context), Completion::default());
    let open = (0..).map(Peer).zip(&lane.endpoints.0).filter(|(_, endpoint)| endpoint.is_some());
    let peers = Vec::from_iter(open.map(|(peer, _)| peer).filter(|&peer| engine().is_remote(peer)));
    drop(lane);
    peers.into_iter().for_each(|peer| ofi::confirm(peer, &completion));
    completion
}

/// Takes in all that some peers have sent on a context's lane, so that it has met the posted receives.
pub fn match_arrivals(context: Context, from: impl Fn(Peer) -> bool) {
    lane_of(context).drain(from);
    // That may have completed what another thread sleeps for.
    engine().control.wakeup.wake();
}

/// Whether all receives in a context that have been matched are complete.
pub fn all_delivered(context: Context) -> bool {
    !pending(&lane_of(context)).any(|(_, it)| matches!(it, Pending::Rest(_)) && it.context() == context)
}

/// Makes the sends in a context let go of their buffers at once. They go on from copies.
pub fn detach_sends(context: Context) {
    give_up(context, |pending| matches!(pending, Pending::Send(_)), Lane::detach_send);
}

/// Makes the transfers in a context let go of their buffers at once, whatever their peers do.
pub fn withdraw_buffers(context: Context) {
    give_up(context, |_| true, Lane::withdraw_buffer);
}

#[cold]
fn give_up(context: Context, such: fn(Pending) -> bool, let_go: fn(&mut Lane, Id) -> Result<()>) {
    let mut lane = lane_of(context);
    for (id, _) in Vec::from_iter(pending(&lane).filter(|&(_, it)| it.context() == context && such(it))) {
        engine().or_abort(let_go(&mut lane, id));
    }
}
