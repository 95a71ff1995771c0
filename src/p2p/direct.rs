//! The receives of long messages that have a descriptor, which the transport copies straight between the two buffers.
//!
//! A sender serves its messages in the order of their CTSs, so only the oldest from each peer is looked at.

use super::lane::Lane;
use super::protocol::Rts;
use super::status::Status;
use super::transfer::{Matched, RequestState};
use crate::base::Peer;
use crate::base::slab::Id;
use crate::transport::direct::Incoming;

impl Lane {
    /// Takes up the descriptor of an RTS from a channel, which a receive has just matched. The CTS must follow.
    #[inline(never)]
    pub fn accept_descriptor(&mut self, channel: usize, rts: Rts, receive: Id) {
        let (rx, transport) = (&self.channels.local.channels[channel], self.channels.transport);
        let (from, table, may_move) = (rx.peer, rx.descriptors(), !self.channels.is_helped);
        self.endpoint(from);
        let endpoint = self.endpoints.get(from).expect("it has just been opened");
        if endpoint.incoming.is_empty() {
            self.receiving_from.push(from);
        }
        let (data, matched) = self.requests.matched(receive);
        let (pair, rest) = ((transport, &mut endpoint.puller), rts.ahead..rts.len);
        // SAFETY: what ends a receive, or takes its buffer, first drops or withdraws this.
        let incoming = unsafe { Incoming::new(pair, (from, table, rts.descriptor), data, rest, may_move) };
        matched.has_descriptor = true;
        endpoint.incoming.push_back((receive, transport.engine.or_abort(incoming)));
    }

    /// Completes those that are whole, and pulls what is due. Says whether anything moved. `is_idle` says that nothing
    /// else has in this round.
    #[inline(never)]
    pub fn advance_descriptors(&mut self, is_idle: bool) -> bool {
        let (mut moved, transport) = (false, self.channels.transport);
        self.receiving_from.retain(|&from| {
            let endpoint = self.endpoints.get(from).expect("an open endpoint");
            while let Some(&mut (id, ref mut incoming)) = endpoint.incoming.front_mut() {
                let (data, &mut Matched { envelope, len, arrived, .. }) = self.requests.matched(id);
                if !incoming.finish(data, arrived) {
                    let has_pulled = incoming.pull((transport, &mut endpoint.puller), data, arrived, is_idle);
                    moved |= has_pulled;
                    if !(has_pulled && incoming.finish(data, arrived)) {
                        break;
                    }
                }
                let status = Status::of(envelope, len, data.len());
                endpoint.incoming.pop_front();
                self.requests.end(id, RequestState::Done(status));
                moved = true;
            }
            !endpoint.incoming.is_empty()
        });
        self.stall.take_if(|_| moved);
        moved
    }

    /// Takes the buffer of a receive back from its sender, if that has its key.
    pub fn withdraw_descriptor(&mut self, from: Peer, receive: Id) {
        let incoming = self.endpoints.get(from).into_iter().flat_map(|endpoint| &mut endpoint.incoming);
        incoming.filter(|(id, _)| *id == receive).for_each(|(_, incoming)| incoming.withdraw());
    }
}
