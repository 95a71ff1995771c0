//! Active messages: the one table of handlers, for all higher layers.

use std::sync::OnceLock;

use crate::base::Peer;
use crate::base::slab::Id;

/// Names a handler.
#[derive(Clone, Copy)]
pub enum Am {
    /// Puts, gets and atomic operations.
    Rma,
    /// The epochs and dynamic regions of windows.
    Windows,
    /// A rank's latest collective calls.
    CallLog,
    /// The sender of a rendezvous cancels it, or takes its key back.
    Rendezvous,
    /// From one rank's `--check` to another's.
    Check,
    /// Travels with a message, and runs when a receive matches that.
    Piggyback,
    /// Has the receiver left a collective?
    Inquiry,
    /// It has.
    Left,
}

impl Am {
    pub const COUNT: usize = Self::Left as usize + 1;
}

/// Sends an active message on the lane of a [`Handler::Packet`].
pub type SendAm<'a> = &'a mut dyn FnMut(Peer, Am, &[u8]);

/// What serves an active message. Neither kind may wait.
#[derive(Clone, Copy)]
pub enum Handler {
    /// For a request from another node, which is aligned to eight bytes. It runs on the network's helper thread or on
    /// any thread that makes progress, so it must not make a request, or take a lane or any other `Lock`. The rank is
    /// woken after it.
    Request(fn(ReplyTo, &[u8])),
    /// For a packet on a lane, from any peer. It runs under the lane's lock, so it sends only through its last argument.
    Packet(fn(Peer, &[u8], SendAm<'_>)),
}

/// Who has made a request. It may be kept, and answered later.
#[derive(Clone, Copy)]
pub struct ReplyTo {
    pub peer: Peer,
    /// The number under which that rank waits for the reply, or `NONE`.
    pub(super) id: Id,
    /// The bytes that it expects.
    pub(super) len: usize,
}

static HANDLERS: [OnceLock<Handler>; Am::COUNT] = [const { OnceLock::new() }; Am::COUNT];

/// Names a handler, unless there is one. Until then its packets are dropped, and its requests get empty replies.
pub fn register(am: Am, handler: Handler) {
    HANDLERS[am as usize].get_or_init(|| handler);
}

/// The handler of the [`Am`] with this number.
pub fn handler(number: usize) -> Option<Handler> {
    HANDLERS.get(number)?.get().copied()
}
