//! The sending end of the channel to a peer: a ring in this node's memory, or the network. What its methods promise
//! holds for those of the same name in [`ShmTx`] and [`OfiTx`].

use std::ops::Range;

use super::ofi::{self, OfiTx};
use super::{HeaderWords, Kind, MAX_PAYLOAD, Pool, ShmTx, Token};
use crate::base::Error;
use crate::base::slab::Id;
use crate::datatype::Buffer;

/// The most bytes of a message that go ahead of its receive on a ring. Copying them hides the wait for the CTS.
pub const AHEAD: usize = 64 << 10;

#[expect(clippy::large_enum_variant, reason = "a pointer would slow the common case, a ring")]
pub enum Tx {
    Shm(ShmTx),
    Ofi(OfiTx),
}

impl Tx {
    #[inline(always)]
    pub fn shm(&mut self) -> Option<&mut ShmTx> {
        if let Self::Shm(tx) = self { Some(tx) } else { None }
    }

    /// Only the network exposes buffers, holds packets back, and gets credit in packets.
    #[inline(always)]
    pub fn ofi(&mut self) -> Option<&mut OfiTx> {
        if let Self::Ofi(tx) = self { Some(tx) } else { None }
    }

    /// The longest message that is one packet.
    #[inline]
    pub fn eager_limit(&self) -> usize {
        match self {
            Self::Shm(_) => MAX_PAYLOAD,
            Self::Ofi(_) => ofi::EAGER_LIMIT,
        }
    }

    /// The bytes of a longer one that go ahead of its receive, given credit. `None` if it does not even ask for that.
    #[inline]
    pub fn ahead(&self, len: usize) -> Option<usize> {
        match self {
            Self::Shm(_) => Some(len.min(AHEAD)),
            Self::Ofi(_) => (len <= ofi::AHEAD).then_some(len),
        }
    }

    /// Whether a packet with a payload of `len` bytes can be written now.
    #[inline]
    pub fn has_room(&mut self, len: usize) -> bool {
        match self {
            Self::Shm(tx) => tx.has_room(len),
            Self::Ofi(tx) => tx.has_room(),
        }
    }

    /// Called while packets wait for room. Says whether it has made some.
    pub fn overflow(&mut self) -> bool {
        self.shm().is_some_and(ShmTx::overflow)
    }

    /// Why it will never have room for what it has refused. The network's failures end the job instead.
    #[inline]
    pub fn take_failure(&mut self) -> Option<Error> {
        self.shm()?.failure.take()
    }

    /// Pays for a message of which `bytes` go ahead of its receive, if there is credit for it.
    #[inline]
    pub fn spend(&mut self, bytes: usize) -> bool {
        match self {
            Self::Shm(tx) => tx.spend(bytes),
            Self::Ofi(tx) => tx.spend(bytes),
        }
    }

    /// Sends a message as one packet, and says whether there was credit for that. `None` if there is no room.
    #[inline]
    pub fn send_eager(&mut self, pool: &mut Pool, words: HeaderWords, data: &Buffer<'_>) -> Option<bool> {
        match self {
            Self::Shm(tx) => tx.send_eager(pool, words, data),
            Self::Ofi(tx) => tx.send_eager(words, data),
        }
    }

    /// Writes a packet for which there is room.
    #[inline]
    pub fn put(&mut self, kind: Kind, words: HeaderWords, payload: &[u8]) {
        // SAFETY: the buffer is only read.
        let data = &unsafe { Buffer::of(payload) };
        match self {
            Self::Shm(tx) => tx.write(kind, words, data, 0..data.len()),
            Self::Ofi(tx) => tx.write(kind, words, data, 0..data.len()),
        }
    }

    /// Writes the start of a range of a message, for the receive `target`. Gives the bytes that found room.
    #[inline]
    pub fn send_part(
        &mut self,
        pool: &mut Pool,
        target: Id,
        data: &Buffer<'_>,
        range: Range<usize>,
    ) -> Option<usize> {
        match self {
            Self::Shm(tx) => tx.send_part(pool, target, data, range),
            Self::Ofi(tx) => tx.send_part(target, data, range),
        }
    }

    /// Sends what has been written. `started` is the length of a message that the program has just started.
    #[inline]
    pub fn flush(&mut self, started: Option<usize>) {
        if let Some(tx) = self.ofi() {
            tx.flush(started);
        }
    }

    /// Readies a new token, before it travels. False if that has failed.
    #[inline]
    pub fn prepare_token(&mut self, token: Token) -> bool {
        self.shm().is_none_or(|tx| tx.word(token).is_some())
    }

    /// Takes a token that has traveled, and says whether that came before a match.
    pub fn take_token(&mut self, token: Token) -> bool {
        match self {
            Self::Shm(tx) => token.take(tx.word(token).expect("the token was prepared")),
            Self::Ofi(tx) => tx.take_token(token),
        }
    }
}
