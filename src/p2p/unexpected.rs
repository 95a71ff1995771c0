//! The messages that have come before their receives.

use std::mem::MaybeUninit;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::matching::UnexpectedQueue;
use super::protocol::{Piggyback, Rts};
use super::status::Status;
use crate::base::copy::copy;
use crate::base::counters::{Counter, event};
use crate::base::slab::{Id, Slab};
use crate::net::RemoteKey;
use crate::runtime::Envelope;
use crate::shm::INLINE;
use crate::transport::{Rx, Token};

/// An idle lane keeps its tables for so many messages.
const FEW: usize = 1024;

pub struct UnexpectedMessage {
    pub envelope: Envelope,
    pub rx: Rx,
    pub rts: Rts,
    pub piggyback: Option<Box<Piggyback>>,
    /// So many of the bytes sent before the CTS have been written to `storage`.
    arrived: usize,
    storage: MessageData,
}

enum MessageData {
    Inline([MaybeUninit<u8>; INLINE]),
    Heap(Box<[MaybeUninit<u8>]>),
    /// No data is sent before the CTS, and this is the key to its sender's buffer.
    Exposed(RemoteKey),
    /// This receive has matched it, while data that the reserve pays for is still addressed to the message.
    Forwarded(Id),
}

impl UnexpectedMessage {
    #[inline(always)]
    pub fn new(envelope: Envelope, rx: Rx, rts: Rts, key: Option<RemoteKey>) -> Self {
        let storage = match (key, rts.ahead) {
            (Some(key), _) => MessageData::Exposed(key),
            (None, ..=INLINE) => MessageData::Inline([MaybeUninit::uninit(); INLINE]),
            (None, len) => MessageData::Heap(Box::new_uninit_slice(len)),
        };
        Self { envelope, rx, rts, piggyback: None, arrived: 0, storage }
    }

    /// The data that has come.
    #[inline(always)]
    pub fn data(&self) -> &[u8] {
        let start = match &self.storage {
            MessageData::Inline(bytes) => bytes.as_ptr(),
            MessageData::Heap(bytes) => bytes.as_ptr(),
            MessageData::Exposed(_) | MessageData::Forwarded(_) => std::ptr::dangling(),
        };
        // SAFETY: `append` has written so many bytes, and they are none without a place for them.
        unsafe { std::slice::from_raw_parts(start.cast(), self.arrived) }
    }

    #[inline(always)]
    pub fn append(&mut self, data: &[u8]) {
        let bytes: &mut [_] = match &mut self.storage {
            MessageData::Inline(bytes) => bytes,
            MessageData::Heap(bytes) => bytes,
            MessageData::Exposed(_) | MessageData::Forwarded(_) => &mut [],
        };
        // SAFETY: the target is indexed to the source's length.
        unsafe { copy(bytes[self.arrived..][..data.len()].as_mut_ptr().cast(), data.as_ptr(), data.len()) };
        self.arrived += data.len();
    }

    pub fn key(&self) -> Option<RemoteKey> {
        if let MessageData::Exposed(key) = self.storage { Some(key) } else { None }
    }

    /// Drops its data, and has the rest go to a receive.
    pub fn forward_to(&mut self, receive: Id) {
        (self.arrived, self.storage) = (0, MessageData::Forwarded(receive));
    }

    pub fn forwarded_to(&self) -> Option<Id> {
        if let MessageData::Forwarded(receive) = self.storage { Some(receive) } else { None }
    }

    /// Whether all of it is here, and nobody needs to hear of its match.
    #[inline(always)]
    pub fn is_complete(&self) -> bool {
        !self.rts.awaits_cts() && self.arrived == self.rts.len && self.piggyback.is_none()
    }

    /// The status of a receive that it fits.
    pub fn status(&self) -> Status {
        Status::of(self.envelope, self.rts.len, self.rts.len)
    }
}

/// Those of one lane.
pub struct UnexpectedMessages {
    pub all: Slab<UnexpectedMessage>,
    /// Those that nothing has matched.
    pub queue: UnexpectedQueue,
    /// The number of all, where any thread can read it. Only the lane's holder writes.
    count: &'static AtomicUsize,
    /// Those in the queue that wait for a CTS, as they were when a cancel last came, and some that have gone.
    by_token: FxHashMap<(Rx, Token), Id>,
    /// How many have come since.
    unindexed: usize,
}

impl UnexpectedMessages {
    pub fn new(count: &'static AtomicUsize) -> Self {
        Self {
            all: Slab::default(),
            queue: UnexpectedQueue::default(),
            count,
            by_token: FxHashMap::default(),
            unindexed: 0,
        }
    }

    #[inline(always)]
    pub fn add(&mut self, envelope: Envelope, rx: Rx, rts: Rts, key: Option<RemoteKey>) -> Id {
        let id = self.all.insert_with(|| UnexpectedMessage::new(envelope, rx, rts, key));
        self.queue.push(envelope, id);
        self.unindexed += 1;
        self.count.store(self.count.load(Relaxed) + 1, Relaxed);
        event(Counter::Unexpected, || [envelope.source.0.into(), envelope.tag.into(), rts.len as i64]);
        id
    }

    #[inline(always)]
    pub fn add_eager(&mut self, envelope: Envelope, rx: Rx, data: &[u8]) {
        let id = self.add(envelope, rx, Rts::eager(data.len()), None);
        self.all[id].append(data);
    }

    /// Removes one that is not in the queue.
    #[inline(always)]
    pub fn remove(&mut self, id: Id) -> UnexpectedMessage {
        self.count.store(self.count.load(Relaxed) - 1, Relaxed);
        self.all.remove(id)
    }

    /// Those that pass a test, in the queue or not.
    pub fn select(&self, test: impl Fn(&UnexpectedMessage) -> bool) -> Vec<Id> {
        self.all.iter().filter(|(_, message)| test(message)).map(|(id, _)| id).collect()
    }

    /// Those in the queue, oldest first.
    pub fn unmatched(&self) -> impl Iterator<Item = (Id, &UnexpectedMessage)> {
        self.queue.iter().map(|id| (id, &self.all[id]))
    }

    /// The one in the queue whose sender has taken a token back.
    pub fn find_cancelled(&mut self, rx: Rx, token: Token) -> Option<Id> {
        if self.by_token.len() > 2 * self.queue.len() + FEW {
            (self.by_token, self.unindexed) = (FxHashMap::default(), usize::MAX);
        }
        let name = |id: Id| (self.all[id].rx, self.all[id].rts.token);
        let mut new = Vec::from_iter(self.queue.newest_first().take(std::mem::take(&mut self.unindexed)));
        new.retain(|&id| self.all[id].rts.awaits_cts());
        self.by_token.extend(new.into_iter().rev().map(|id| (name(id), id)));
        self.by_token.remove(&(rx, token)).filter(|&id| self.queue.contains(id) && name(id) == (rx, token))
    }

    /// Those among them whose senders wait only for lack of credit.
    pub fn lacking_credit(&self) -> impl Iterator<Item = (Id, &UnexpectedMessage)> {
        self.unmatched().filter(|(_, message)| message.rts.payment.is_lacking())
    }

    /// Frees the memory of a deep backlog that has been received.
    pub fn trim(&mut self) {
        if self.all.capacity() > FEW && self.count.load(Relaxed) == 0 {
            *self = Self::new(self.count);
        }
    }
}
