//! The state of each send and receive, and a lane's table of them.

use std::mem::MaybeUninit;

use super::matching::MatchKey;
use super::protocol::{Piggyback, Rts};
use super::status::{Mode, Status};
use crate::base::error::error;
use crate::base::slab::{Id, NONE, Slab};
use crate::base::{Error, Peer, Result};
use crate::datatype::Buffer;
use crate::runtime::Envelope;
use crate::transport::Token;
use crate::transport::direct::Outgoing;

/// A packed copy of a message.
pub struct Packed(Vec<MaybeUninit<u8>>);

impl Packed {
    pub fn of(data: &Buffer<'_>) -> Result<Self> {
        let (mut bytes, len) = (Vec::<MaybeUninit<u8>>::new(), data.len());
        bytes.try_reserve_exact(len).map_err(|_| error!(NoMem, "cannot copy a message of {len} bytes"))?;
        // SAFETY: so many bytes were reserved, and they need no value.
        unsafe {
            bytes.set_len(len);
            data.pack(0, bytes.as_mut_ptr().cast(), len);
        }
        Ok(Self(bytes))
    }

    /// # Safety
    /// It is not used after the copy is dropped.
    pub unsafe fn buffer(&mut self) -> Buffer<'static> {
        // SAFETY: the caller's promise, and the bytes do not move with `self`.
        unsafe { Buffer::bytes(self.0.as_mut_ptr().cast(), self.0.len()) }
    }
}

/// A send under way.
pub struct Sending {
    pub to: Peer,
    pub envelope: Envelope,
    pub data: Buffer<'static>,
    pub mode: Mode,
    pub piggyback: Option<Box<Piggyback>>,
    /// Set once it has gone, so that the receiver can know of the message.
    pub rts: Option<Rts>,
    pub sent: usize,
    /// The receive that its CTS has named, or `NONE`.
    pub receive: Id,
    /// Set with the RTS, if that names a descriptor. It is dropped before `copy`.
    pub descriptor: Option<Box<Outgoing>>,
    /// Holds `data`, if the send goes on without the caller's buffer.
    pub copy: Option<Box<Packed>>,
}

impl Sending {
    #[inline]
    pub fn status(&self, cancelled: bool) -> Status {
        Status::empty(self.envelope.context, cancelled)
    }

    /// Its token, while it waits for a CTS.
    pub fn token(&self) -> Option<Token> {
        self.rts.filter(|rts| rts.awaits_cts() && self.receive == NONE).map(|rts| rts.token)
    }
}

/// A receive under way.
pub struct Receiving {
    pub data: Buffer<'static>,
    pub stage: ReceiveStage,
}

pub enum ReceiveStage {
    Posted(MatchKey),
    Matched(Matched),
}

/// The message of `len` bytes that a receive has matched.
#[derive(Clone, Copy)]
pub struct Matched {
    pub from: Peer,
    pub envelope: Envelope,
    pub len: usize,
    /// The bytes that have come in packets.
    pub arrived: usize,
    /// Whether its sender's endpoint has its descriptor. Then that completes it.
    pub has_descriptor: bool,
    /// Whether an RDMA read brings its data, so that no packet may.
    pub is_read: bool,
}

impl Matched {
    #[inline(always)]
    pub fn new(from: Peer, envelope: Envelope, len: usize, arrived: usize) -> Self {
        Self { from, envelope, len, arrived, has_descriptor: false, is_read: false }
    }
}

#[repr(u8)]
pub enum RequestState {
    Send(Sending),
    Receive(Receiving),
    Done(Status),
    /// It will never be done, and no rank uses its buffer any more.
    Failed(Error),
}

pub struct RequestSlot {
    pub state: RequestState,
    /// Nobody will ask for its status.
    pub abandoned: bool,
}

/// The requests of a lane.
#[derive(Default)]
pub struct RequestTable(pub Slab<RequestSlot>);

impl RequestTable {
    #[inline(always)]
    pub fn start(&mut self, state: impl FnOnce() -> RequestState) -> Id {
        self.0.insert_with(|| RequestSlot { state: state(), abandoned: false })
    }

    /// Ends a request, as done or as failed.
    #[inline(always)]
    pub fn end(&mut self, id: Id, state: RequestState) {
        let slot = &mut self.0[id];
        slot.state = state;
        if slot.abandoned {
            self.0.remove(id);
        }
    }

    #[inline]
    pub fn complete_send(&mut self, id: Id, cancelled: bool) {
        let status = self.sending(id).status(cancelled);
        self.end(id, RequestState::Done(status));
    }

    /// Completes a receive with the status that `fill` gives for its buffer.
    #[inline(always)]
    pub fn complete_receive(&mut self, id: Id, fill: impl FnOnce(&Buffer<'_>) -> Status) {
        let slot = &mut self.0[id];
        let RequestState::Receive(receiving) = &mut slot.state else { unreachable!("not a receive") };
        let status = fill(&std::mem::replace(&mut receiving.data, Buffer::empty()));
        // Without its buffer it has nothing to drop.
        std::mem::forget(std::mem::replace(&mut slot.state, RequestState::Done(status)));
        if slot.abandoned {
            self.0.remove(id);
        }
    }

    /// A request's status or its error, once it has ended.
    #[inline(always)]
    pub fn outcome(&self, id: Id) -> Option<Result<Status, &Error>> {
        match &self.0[id].state {
            RequestState::Done(status) => Some(Ok(*status)),
            RequestState::Failed(error) => Some(Err(error)),
            _ => None,
        }
    }

    /// Has a request leave the table as soon as it has ended.
    pub fn abandon(&mut self, id: Id) {
        self.0[id].abandoned = true;
        if self.outcome(id).is_some() {
            self.0.remove(id);
        }
    }

    #[inline(always)]
    pub fn sending(&mut self, id: Id) -> &mut Sending {
        let RequestState::Send(sending) = &mut self.0[id].state else { unreachable!("not a send") };
        sending
    }

    #[inline(always)]
    pub fn receiving(&mut self, id: Id) -> &mut Receiving {
        let RequestState::Receive(receiving) = &mut self.0[id].state else { unreachable!("not a receive") };
        receiving
    }

    /// The buffer and the message of a receive that has one.
    #[inline]
    pub fn matched(&mut self, id: Id) -> (&Buffer<'static>, &mut Matched) {
        let Receiving { data, stage } = self.receiving(id);
        let ReceiveStage::Matched(matched) = stage else { unreachable!("not a matched receive") };
        (data, matched)
    }

    pub fn sends(&self) -> impl Iterator<Item = &Sending> {
        self.0.iter().filter_map(|(_, slot)| match &slot.state {
            RequestState::Send(sending) => Some(sending),
            _ => None,
        })
    }
}
