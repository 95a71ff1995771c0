//! Looks into the transfers that have not finished, for reports and for a disconnect, and gives them up after an error.

use super::lane::{Lane, RequestState};
use super::{Mode, Request};
use crate::base::Peer;
use crate::base::slab::Id;
use crate::job::LANES;
use crate::runtime::{Context, Envelope, Pattern, Status, engine};
use crate::transport::ofi;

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
        lane.requests.0[id].state.pending()
    }
}

impl RequestState {
    fn pending(&self) -> Option<Pending> {
        match self {
            Self::Send(sending) => Some(Pending::Send(sending.pending())),
            Self::Receive(receiving) => Some(receiving.pending()),
            Self::Done(_) => None,
        }
    }
}

impl Lane {
    fn pending(&self) -> impl Iterator<Item = (Id, Pending)> {
        self.requests.0.iter().filter_map(|(id, entry)| Some((id, entry.state.pending()?)))
    }
}

/// Calls `visit` with each unfinished send, under its lane's lock.
pub fn for_each_send(mut visit: impl FnMut(Pending)) {
    for lane in (0..LANES).map(|lane| engine().lane(lane)) {
        lane.pending()
            .filter(|(_, pending)| matches!(pending, Pending::Send(_)))
            .for_each(|(_, send)| visit(send));
    }
}

/// Calls `visit` with each message that no receive has matched, under its lane's lock.
pub fn for_each_unmatched(mut visit: impl FnMut(Status)) {
    for lane in (0..LANES).map(|lane| engine().lane(lane)) {
        lane.unexpected.iter().for_each(|parcel| visit(lane.messages[parcel].status()));
    }
}

/// Whether the receivers of all sends in a context can know of them.
pub fn all_announced(context: Context) -> bool {
    engine().lane(context.lane()).requests.0.iter().all(|(_, entry)| match &entry.state {
        RequestState::Send(sending) => {
            sending.is_announced() || sending.pending().envelope.context != context
        }
        _ => true,
    })
}

/// A tally that is clear once all that a context's lane has sent to other nodes has arrived there.
pub fn confirm_remote(context: Context) -> ofi::Completion {
    let (engine, tally) = (engine(), ofi::Completion::default());
    let lane = engine.lane(context.lane());
    let open =
        (0..).map(Peer).zip(&lane.endpoints).filter(|(peer, port)| port.is_some() && engine.is_remote(*peer));
    let peers: Vec<_> = open.map(|(peer, _)| peer).collect();
    drop(lane);
    peers.into_iter().for_each(|peer| ofi::confirm(peer, &tally));
    tally
}

/// Takes in all that some peers have sent on a context's lane, so that it has met the posted receives.
pub fn match_arrivals(context: Context, from: impl Fn(Peer) -> bool) {
    let engine = engine();
    engine.lane(context.lane()).drain(from);
    // That may have completed what another thread sleeps for.
    engine.control.wakeup.wake();
}

/// Whether all receives in a context that have been matched are complete.
pub fn all_delivered(context: Context) -> bool {
    let lacks_data = |pending| matches!(pending, Pending::Rest(envelope) if envelope.context == context);
    !engine().lane(context.lane()).pending().any(|(_, pending)| lacks_data(pending))
}

/// Makes the sends in a context let go of their buffers at once. They go on from copies.
#[cold]
pub fn detach_sends(context: Context) {
    let mut lane = engine().lane(context.lane());
    let is_ours = |pending| matches!(pending, Pending::Send(send) if send.envelope.context == context);
    for (id, _) in Vec::from_iter(lane.pending().filter(|&(_, pending)| is_ours(pending))) {
        engine().or_abort(lane.detach_send(id));
    }
}

/// Makes the transfers in a context let go of their buffers at once, whatever their peers do.
pub fn withdraw_buffers(context: Context) {
    let mut lane = engine().lane(context.lane());
    let doomed: Vec<_> = lane.pending().filter(|(_, pending)| pending.context() == context).collect();
    for (id, pending) in doomed {
        match pending {
            Pending::Send(_) => engine().or_abort(lane.cancel_send(id)),
            Pending::Receive(_) | Pending::Rest(_) => lane.sever_receive(id),
        }
    }
    drop(lane);
    if engine().spans_nodes() {
        ofi::finish_fetches();
    }
}
