//! The way to a peer: a ring in this node's memory, or the network.

use std::ops::Range;

use super::ofi::channel as far;
use super::packet::{Kind, MAX_PAYLOAD};
use super::shm::pool::Pool;
use super::shm::token::Token;
use super::shm::tx::ShmTx;
use crate::base::slab::Id;
use crate::datatype::Buffer;
use crate::net::RemoteKey;
use crate::runtime::Envelope;

/// The most bytes of a message that go ahead of its receive on a ring. Copying them hides the wait for the grant.
pub const AHEAD: usize = 64 << 10;

#[expect(
    clippy::large_enum_variant,
    reason = "a ring is the common case, and its path has no pointer to spare"
)]
pub enum Tx {
    Shm(ShmTx),
    Ofi(far::OfiTx),
}

impl Tx {
    /// The longest message that is one packet.
    #[inline]
    pub fn eager_limit(&self) -> usize {
        match self {
            Self::Shm(_) => MAX_PAYLOAD,
            Self::Ofi(_) => far::EAGER_LIMIT,
        }
    }

    /// The bytes of a longer one that go ahead of its receive, given credit. `None` if it does not even ask for that.
    #[inline]
    pub fn ahead(&self, len: usize) -> Option<usize> {
        match self {
            Self::Shm(_) => Some(len.min(AHEAD)),
            Self::Ofi(_) => (len <= far::AHEAD).then_some(len),
        }
    }

    /// Whether a packet with a payload of `len` bytes can be written now.
    #[inline]
    pub fn has_room(&mut self, len: usize) -> bool {
        match self {
            Self::Shm(outlet) => outlet.has_room(len),
            Self::Ofi(outlet) => outlet.has_room(),
        }
    }

    /// Called while packets wait for room. Says whether it has made some.
    pub fn overflow(&mut self) -> bool {
        match self {
            Self::Shm(outlet) => outlet.overflow(),
            Self::Ofi(_) => false,
        }
    }

    /// Pays for a message of which `bytes` go ahead of its receive, if there is credit for it.
    #[inline]
    pub fn spend(&mut self, bytes: usize) -> bool {
        match self {
            Self::Shm(outlet) => outlet.spend(bytes),
            Self::Ofi(outlet) => outlet.spend(bytes),
        }
    }

    /// Sends a message as one packet, and says whether there was credit for that. `None` if there is no room.
    #[inline]
    pub fn send_eager(
        &mut self,
        pool: &mut Option<Pool>,
        envelope: Envelope,
        data: &Buffer<'_>,
    ) -> Option<bool> {
        match self {
            Self::Shm(outlet) => outlet.send_eager(pool, envelope, data),
            Self::Ofi(outlet) => {
                let paid = outlet.has_room().then(|| outlet.spend(data.len()))?;
                if paid {
                    outlet.write(Kind::EAGER, envelope, data, 0..data.len());
                }
                Some(paid)
            }
        }
    }

    /// Writes a packet for which there is room.
    #[inline]
    pub fn put(&mut self, kind: Kind, envelope: Envelope, payload: &[u8]) {
        // SAFETY: the buffer is only read, and only during this call.
        let data = &unsafe { Buffer::bytes(payload.as_ptr().cast_mut(), payload.len()) };
        match self {
            Self::Shm(outlet) => {
                assert!(outlet.finds_room(data.len()));
                outlet.write(kind, envelope, data, 0..data.len());
            }
            Self::Ofi(outlet) => outlet.write(kind, envelope, data, 0..data.len()),
        }
    }

    /// Writes the start of a range of a message, for the receive `target`. Gives the bytes that found room.
    #[inline]
    pub fn send_part(
        &mut self,
        pool: &mut Option<Pool>,
        target: Id,
        data: &Buffer<'_>,
        range: Range<usize>,
    ) -> Option<usize> {
        match self {
            Self::Shm(outlet) => outlet.send_part(pool, target, data, range),
            Self::Ofi(outlet) => outlet.send_part(target, data, range),
        }
    }

    /// Lets the peer read a send's data for itself, if this route has a use for that.
    #[inline]
    pub fn expose(&mut self, send: Id, data: &Buffer<'_>) -> Option<RemoteKey> {
        match self {
            Self::Shm(_) => None,
            Self::Ofi(outlet) => outlet.expose(send, data),
        }
    }

    /// Takes an offer's token, and says whether that came before a match.
    pub fn take_token(&mut self, token: Token) -> bool {
        match self {
            Self::Shm(outlet) => token.take(outlet.word(token)),
            Self::Ofi(outlet) => outlet.retract(token),
        }
    }

    /// Takes [`Self::expose`] back.
    #[inline]
    pub fn withdraw(&mut self, send: Id) {
        if let Self::Ofi(outlet) = self {
            outlet.withdraw(send);
        }
    }

    /// See [`far::ShmTx::flush`]. On a ring, what has been written has gone.
    #[inline]
    pub fn flush(&mut self, started: Option<usize>) {
        if let Self::Ofi(outlet) = self {
            outlet.flush(started);
        }
    }
}
