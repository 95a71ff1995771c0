//! A lane's progress: sends what has waited for room, and hands each packet that has arrived to its protocol.

use bytemuck::pod_read_unaligned as read;

use super::endpoint::Endpoint;
use super::lane::Lane;
use super::matching::MatchKey;
use super::receive::take_eager;
use super::status::Status;
use crate::base::Peer;
use crate::datatype::Buffer;
use crate::net::RemoteKey;
use crate::transport::{
    HeaderWords, Kind, PacketHeader, RemotePacket, Rx, ShmTx, abort_for_malformed, look_ahead,
};

/// The most packets taken from one channel before anything else gets its turn.
const BATCH: usize = 32;

/// What came of [`Lane::intercept`].
pub enum Interception {
    Received(Status),
    /// No packet has come.
    Nothing,
    /// The receive must be posted.
    Busy,
}

impl Lane {
    /// Finishes what is under way, then takes in a bounded number of arrivals from this node. Says whether anything
    /// moved. With `thorough`, the caller has time to spare.
    #[inline(always)]
    pub fn progress(&mut self, thorough: bool) -> bool {
        let mut moved = !self.blocked.is_empty() && self.unblock();
        moved |= self.take_arrivals(thorough);
        if !self.receiving_from.is_empty() {
            moved |= self.advance_descriptors(!moved);
        }
        if thorough && !moved {
            self.use_spare_time();
        }
        moved
    }

    /// Takes in a bounded number of arrivals from this node, and says whether there were any.
    #[inline(always)]
    pub fn take_arrivals(&mut self, thorough: bool) -> bool {
        self.channels.local.answer_doorbell();
        self.channels.local.tick(thorough);
        let (mut at, mut moved) = (0, false);
        while let Some(&index) = self.channels.local.polled.get(at) {
            if self.channels.local.channels[index].has_packet() {
                self.take_in(index);
                moved = true;
            }
            at += 1;
        }
        moved
    }

    /// The same for the helper thread, which stops at a channel's first active message.
    pub fn take_messages(&mut self) -> bool {
        self.channels.local.answer_doorbell();
        let mut moved = false;
        for index in self.channels.local.polled.clone() {
            let is_message = |lane: &mut Self| {
                let packet = lane.channels.local.channels[index].peek();
                packet.is_some_and(|packet| !packet.header().kind.is_am())
            };
            for _ in 0..BATCH {
                if is_message(self) {
                    self.take_other(index);
                    self.channels.local.touch(index);
                    moved = true;
                }
            }
        }
        moved
    }

    /// Sends what waits for peers on this node, for the helper thread. Says whether anything went.
    pub fn flush_local(&mut self) -> bool {
        self.channels.pool.look_again();
        self.blocked.iter().fold(false, |moved, &to| {
            let endpoint = self.endpoints.get(to).expect("an open endpoint");
            (endpoint.shm().is_some() && endpoint.flush(&mut self.requests, &mut self.channels, None)) | moved
        })
    }

    /// Sends what waited for room, and fails what never will go. Says whether anything moved.
    #[inline(never)]
    fn unblock(&mut self) -> bool {
        let (mut moved, mut failed) = (false, None);
        self.channels.pool.look_again();
        self.blocked.retain(|&to| {
            let endpoint = self.endpoints.get(to).expect("an open endpoint");
            moved |= endpoint.flush(&mut self.requests, &mut self.channels, None);
            failed = endpoint.failure.as_ref().map_or(failed, |_| Some(to));
            endpoint.blocked = !endpoint.is_clear() || endpoint.failure.is_some();
            endpoint.direct = !endpoint.blocked && !self.has_piggybacks;
            let is_enlarged = !endpoint.blocked && endpoint.shm().is_some_and(|tx| tx.is_enlarged());
            self.enlarged.extend((is_enlarged && !self.enlarged.contains(&to)).then_some(to));
            endpoint.blocked
        });
        self.stall.take_if(|_| moved);
        failed.inspect(|&peer| self.fail_transfers(peer)).is_some() || moved
    }

    /// Takes in all that some peers have sent.
    pub fn drain(&mut self, such: impl Fn(Peer) -> bool) {
        self.take_held();
        self.channels.local.answer_doorbell();
        for index in 0..self.channels.local.channels.len() {
            while let rx = &self.channels.local.channels[index]
                && such(rx.peer)
                && rx.has_packet()
            {
                self.take_in(index);
            }
        }
    }

    /// Takes in the packets that the network has kept for this lane.
    pub fn take_held(&mut self) {
        if let Some(network) = &self.channels.transport.remote {
            network.fabric.take_held(self.channels.lane, &mut |packet| self.take_remote(packet));
        }
    }

    pub fn take_remote(&mut self, packet @ RemotePacket { from, kind, words, payload }: RemotePacket<'_>) {
        match self.validate(packet) {
            Ok(()) => _ = self.dispatch(Rx::Ofi(from), kind, words, payload),
            Err(fault) => abort_for_malformed(self.channels.transport.engine, from, fault),
        }
    }

    #[inline(never)]
    fn take_in(&mut self, index: usize) {
        for taken in 0..BATCH {
            let rx = &mut self.channels.local.channels[index];
            let Some(packet) = rx.peek() else { break };
            look_ahead(&packet, taken);
            let (PacketHeader { kind, words }, len) = (packet.header(), packet.payload().len());
            let completed = if kind != Kind::EAGER {
                self.take_other(index)
            } else if let Some(id) = self.posted.take(words.into()) {
                self.requests.complete_receive(
                    id,
                    #[inline(always)]
                    |data| take_eager(packet, data),
                );
                rx.refund(len);
                true
            } else {
                self.take_unexpected(index);
                false
            };
            // The caller gets its completion before more is taken in that no receive waits for.
            if completed && self.posted.is_empty() {
                break;
            }
        }
        self.channels.local.touch(index);
    }

    /// Keeps a channel's next packet, which is an eager message for which no receive is posted.
    #[inline(never)]
    fn take_unexpected(&mut self, index: usize) {
        let packet = self.channels.local.channels[index].peek().expect("a packet stays until it is taken");
        self.unexpected.add_eager(packet.header().words.into(), Rx::Shm(index as u32), packet.payload());
        packet.release();
    }

    /// Takes in a channel's next packet, of any kind. Says whether it completed a receive.
    #[inline(never)]
    fn take_other(&mut self, index: usize) -> bool {
        let (kind, header, payload) = self.channels.local.channels[index].resolve();
        // SAFETY: the payload stays until the packet is released, and no handler takes in a local packet.
        let completed = self.dispatch(Rx::Shm(index as u32), kind, header, unsafe { &*payload });
        let rx = &mut self.channels.local.channels[index];
        if rx.release()
            && let Some(endpoint) = self.endpoints.get(rx.peer)
        {
            endpoint.reciprocate(&mut self.requests, &mut self.channels);
        }
        completed
    }

    /// Acts on a packet, and says whether that completed a receive.
    fn dispatch(&mut self, rx: Rx, kind: Kind, header: HeaderWords, payload: &[u8]) -> bool {
        let from = self.channels.peer(rx);
        match kind {
            Kind::EAGER => return self.on_eager(rx, header.into(), payload),
            Kind::RTS => return self.on_rts(rx, header.into(), payload, None),
            Kind::RTS_WITH_KEY => {
                let (key, rts) = payload.split_at(size_of::<RemoteKey>());
                return self.on_rts(rx, header.into(), rts, Some(read(key)));
            }
            Kind::CANCEL => self.on_cancel(rx, read(payload)),
            // The requests that the others name have failed.
            _ if self.endpoints.has_failed(from) => {}
            Kind::DATA => return self.on_data(rx, header, payload),
            Kind::CTS => self.on_cts(from, read(payload)),
            Kind::READ_DONE => self.on_read_done(header.request()),
            Kind::READ_BY_PEER => self.on_read_by_peer(from, header.request()),
            Kind::CREDIT => self.endpoint(from).ofi().into_iter().for_each(|tx| tx.refund(read(payload))),
            _ => self.run_handler(kind, from, payload),
        }
        false
    }

    /// Receives the next packet straight into a buffer, if it is an eager message that a key accepts and
    /// the lane has nothing else to do. Such a receive needs no request and no queue.
    #[inline(always)]
    pub fn intercept(&mut self, key: MatchKey, data: &Buffer<'_>) -> Interception {
        let local = &mut self.channels.local;
        // Among several senders, a wildcard would always favor the first.
        let is_fair = !local.doorbell.has_rung() && (local.polled.len() == 1 || key.names_source());
        if !(is_fair && self.posted.is_empty() && self.unexpected.queue.is_empty() && self.blocked.is_empty())
        {
            return Interception::Busy;
        }
        for &index in &local.polled {
            let rx = &mut local.channels[index];
            let Some(packet) = rx.peek() else { continue };
            let PacketHeader { kind, words } = packet.header();
            if kind != Kind::EAGER || !key.accepts(words.into()) {
                return Interception::Busy;
            }
            let status = take_eager(packet, data);
            rx.refund(status.sent);
            local.touch(index);
            return Interception::Received(status);
        }
        Interception::Nothing
    }

    /// Wakes the helpers that long messages wait for, and gives back the rings that are larger than their channels' due.
    #[inline(never)]
    pub fn use_spare_time(&mut self) {
        self.call_helpers();
        self.enlarged.retain(|&to| self.endpoints.get(to).and_then(Endpoint::shm).is_some_and(ShmTx::shrink));
        self.channels.rebalance(self.endpoints.local());
    }

    /// Gives back the memory that has been idle for long.
    pub fn trim_idle(&mut self) {
        self.channels.trim_idle(self.endpoints.local());
        self.unexpected.trim();
    }
}
