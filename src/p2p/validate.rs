//! Checks a packet from the network before a lane acts on it. Those from this node are trusted, as its memory is.

use bytemuck::{Pod, try_pod_read_unaligned};

use super::endpoint::Endpoint;
use super::lane::{DataTarget, Lane};
use super::protocol::{CollectiveId, Cts, Payment, Rts, Step};
use super::transfer::{ReceiveStage, Receiving, RequestState};
use crate::base::Peer;
use crate::base::slab::NONE;
use crate::net::RemoteKey;
use crate::transport::direct::DescriptorId;
use crate::transport::{Am, Credits, Kind, RemotePacket, Rx, Token, ofi};

fn read<T: Pod>(bytes: &[u8]) -> Result<T, &'static str> {
    try_pod_read_unaligned(bytes).or(Err("a packet has the wrong length"))
}

impl Lane {
    /// Says what is wrong with a packet, if no correct peer would send it now.
    pub fn validate(&mut self, packet: RemotePacket<'_>) -> Result<(), &'static str> {
        let (RemotePacket { from, kind, payload, .. }, id) = (packet, packet.words.request());
        let is_valid = match kind {
            Kind::EAGER => true,
            Kind::RTS | Kind::RTS_WITH_KEY => {
                let key_len = if kind == Kind::RTS { 0 } else { size_of::<RemoteKey>() };
                let bytes = payload.get(key_len..key_len + size_of::<Rts>()).unwrap_or_default();
                let rts @ Rts { len, ahead, payment, descriptor, .. } = read(bytes)?;
                let is_paid = payment == Payment::CREDIT && key_len == 0 && ahead == len && len <= ofi::AHEAD;
                let is_unpaid = (payment == Payment::NONE || payment.is_lacking()) && ahead == 0;
                let fits = (key_len..=isize::MAX as usize).contains(&len);
                descriptor == DescriptorId::NONE && (is_paid || is_unpaid && rts.awaits_cts() && fits)
            }
            Kind::CANCEL => read::<Token>(payload)?.word != NONE,
            _ if self.endpoints.has_failed(from) => true,
            Kind::DATA => self.data_target(from, id).is_none_or(|it| self.takes(from, it, payload.len())),
            Kind::CTS => {
                let Cts { send, receive } = read(payload)?;
                receive != NONE && self.endpoint(from).awaiting_cts.get(send).is_some()
            }
            Kind::READ_BY_PEER => {
                let Endpoint { awaiting_cts, messages, .. } = self.endpoint(from);
                awaiting_cts.get(id).is_some_and(|(send, _)| messages.front() != Some(send))
            }
            Kind::CREDIT => payload.len() == size_of::<Credits>(),
            _ if kind == Am::Inquiry.into() => payload.len() == size_of::<Step>(),
            _ if kind == Am::Left.into() => payload.len() == size_of::<CollectiveId>(),
            // The first comes only from this rank's own network.
            _ => kind == Kind::READ_DONE || kind == Am::Check.into(),
        };
        is_valid.then_some(()).ok_or("a packet does not fit the protocol")
    }

    /// Whether a target lacks so many bytes from a peer.
    fn takes(&self, peer: Peer, target: DataTarget, bytes: usize) -> bool {
        match target {
            DataTarget::Receive(id) => match self.requests.0.get(id).map(|(slot, _)| &slot.state) {
                Some(RequestState::Receive(Receiving { stage: ReceiveStage::Matched(it), .. })) => {
                    it.from == peer && !it.is_read && bytes <= it.len - it.arrived
                }
                _ => false,
            },
            DataTarget::Unexpected(id) => {
                self.unexpected.all.get(id).is_some_and(|(it, _)| match it.forwarded_to() {
                    Some(receive) => self.takes(peer, DataTarget::Receive(receive), bytes),
                    None => it.rx == Rx::Ofi(peer) && bytes <= it.rts.ahead - it.data().len(),
                })
            }
        }
    }
}
