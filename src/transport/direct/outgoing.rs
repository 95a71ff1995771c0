//! The sender's side of a long message with a descriptor.

use bytemuck::Zeroable;

use super::descriptor::{Descriptor, HeldDescriptor, Source};
use super::{DescriptorId, FIRST_PIECE, Offer, PeerBuffer, Pieces, SHARED_FROM, copy_between};
use crate::base::Peer;
use crate::base::copy::StoreTuner;
use crate::base::counters::{Counter, count_by};
use crate::datatype::Buffer;
use crate::shm::claims::{Claims, Side};
use crate::transport::{Channels, ShmTx};

/// The bytes that are claimed at once for packets. A claim waits for all earlier stores, so it is not made for each.
const CLAIM: usize = 256 << 10;

/// What a sender remembers of its pushes to one peer.
pub struct Pusher {
    tuner: StoreTuner,
    /// Whether the last receive could be pushed to. Then no data goes ahead of the next.
    pub is_expected: bool,
    /// Whether the receiver has pulled any of the last message.
    has_pulled: bool,
}

impl Default for Pusher {
    fn default() -> Self {
        Self { tuner: StoreTuner::for_long_copies(), is_expected: false, has_pulled: false }
    }
}

/// What came of [`Outgoing::step`].
pub enum Step {
    /// The bytes up to here are in the receiver's buffer.
    Pushed(usize),
    /// More bytes are to be sent in packets.
    Claimed,
    /// The receiver is copying the rest.
    Waiting,
    Done,
}

pub struct Outgoing {
    /// It is dropped before the offer.
    descriptor: HeldDescriptor,
    _offer: Option<Offer>,
    /// The bytes up to here are the sender's to deliver.
    pub claimed: usize,
    /// The receiver's buffer while that can be pushed to, and whether the receiver copies too.
    sink: Option<(PeerBuffer, bool)>,
    pieces: Pieces,
}

impl Outgoing {
    /// Gives a message a descriptor, if one is free. Its first bytes go `ahead`.
    ///
    /// # Safety
    /// The buffer stays that of this send until the result is dropped or [withdrawn](Self::withdraw).
    pub unsafe fn new(
        Channels { transport, descriptors, is_helped, .. }: &mut Channels,
        (to, tx): (Peer, &ShmTx),
        data: &Buffer<'_>,
        ahead: usize,
    ) -> Option<Box<Self>> {
        let job = Some(transport.engine.job()).filter(|_| data.len() <= Claims::LONGEST)?;
        let (table, offset, id) = descriptors.take(&job.memory, to)?;
        tx.announce_descriptors(offset);
        let descriptor =
            HeldDescriptor { table, id, side: Side::Sender, other: transport.engine.peers.get(to) };
        let Pusher { is_expected, has_pulled, .. } = tx.pusher;
        // An offer takes a system call, so there is none if the message will only be pushed.
        let may_be_pulled =
            !is_expected || has_pulled || data.len() >= SHARED_FROM || transport.engine.is_oversubscribed();
        // SAFETY: the caller's promise.
        let offer =
            may_be_pulled.then(|| unsafe { Offer::new(job, transport.share, data, !*is_helped) }).flatten();
        offer.iter().for_each(|offer| offer.publish(data));
        let Descriptor { claims, source, .. } = descriptor.get();
        claims.begin(ahead..data.len());
        // SAFETY: the descriptor was free, and the RTS has not gone.
        unsafe {
            source.get().write(Source {
                costs: [tx.pusher.tuner.cost(), tx.packet_cost()],
                key: offer.as_ref().map_or(Zeroable::zeroed(), Offer::key),
                address: data.as_contiguous().map_or(0, <*mut u8>::expose_provenance),
                process: transport.process_key(),
            });
        }
        Some(Box::new(Self {
            descriptor,
            _offer: offer,
            claimed: ahead,
            sink: None,
            pieces: Pieces(FIRST_PIECE),
        }))
    }

    pub fn id(&self) -> DescriptorId {
        self.descriptor.id
    }

    /// Reads the receiver's answer, once its CTS has come. Says whether the data will be pushed.
    pub fn on_cts(&mut self, pusher: &mut Pusher) -> bool {
        // SAFETY: the CTS has come, and the buffer is written only under a claim.
        unsafe {
            let sink = self.descriptor.get().sink.get().read();
            let buffer =
                sink.key.is_some().then(|| PeerBuffer::open(self.descriptor.other.memory, &sink.key).ok());
            self.sink = buffer.flatten().map(|buffer| (buffer, sink.is_shared != 0));
        }
        pusher.is_expected = self.sink.is_some();
        pusher.is_expected
    }

    /// Pushes or claims the next piece. All that it has claimed before has been sent.
    pub fn step(&mut self, data: &Buffer<'_>, pusher: &mut Pusher) -> Step {
        let (claims, len) = (&self.descriptor.get().claims, data.len());
        if let Some((sink, is_shared)) = &self.sink {
            let copy = |range| copy_between(sink.get(), data, range, &mut pusher.tuner);
            if let Some(end) = claims.push(len, self.pieces.next(*is_shared), copy) {
                self.descriptor.other.control.wakeup.wake();
                count_by(Counter::PushedBytes, end - std::mem::replace(&mut self.claimed, end));
                return Step::Pushed(end);
            }
        }
        match claims.claim_to_send(len, CLAIM) {
            Some(range) => {
                (self.claimed, self.sink) = (range.end, None);
                Step::Claimed
            }
            None if self.finish(len, pusher) => Step::Done,
            None => Step::Waiting,
        }
    }

    /// Whether the send is complete, given that all it has claimed has been sent.
    pub fn finish(&self, len: usize, pusher: &mut Pusher) -> bool {
        pusher.has_pulled = self.claimed < len;
        self.descriptor.get().claims.is_sent(len)
    }

    /// Takes the buffer back from the receiver. The sender then delivers all that is left, from a copy.
    pub fn withdraw(&mut self) {
        self.descriptor.close();
        self._offer = None;
    }

    /// Ends a send whose token the sender has taken, so that its receiver never uses the descriptor.
    pub fn cancel(self) {
        self.descriptor.get().claims.let_go(Side::Receiver);
    }
}
