//! A lane: endpoints, match queues and requests under one lock.
//!
//! Both ends choose the lane from the context, so threads on different lanes share nothing. A lane uses no global but
//! the table of handlers, so one process can hold those of several ranks.

use std::sync::atomic::AtomicUsize;

use rustc_hash::FxHashMap;

use super::endpoint::Endpoint;
use super::helper::Stall;
use super::matching::PostedQueue;
use super::transfer::RequestTable;
use super::unexpected::UnexpectedMessages;
use crate::base::slab::Id;
use crate::base::{Peer, Result};
use crate::transport::{Channels, ShmTx, Transport, Tx};

/// Where data goes.
#[derive(Clone, Copy)]
pub enum DataTarget {
    Receive(Id),
    Unexpected(Id),
}

pub struct Lane {
    pub channels: Channels,
    pub endpoints: Endpoints,
    /// The peers whose endpoints hold packets that found no room, or have a failure to act on.
    pub blocked: Vec<Peer>,
    /// The peers whose endpoints hold the descriptors of receives.
    pub receiving_from: Vec<Peer>,
    pub stall: Option<Stall>,
    /// The peers whose rings grew while they were outside MPI.
    pub enlarged: Vec<Peer>,
    pub requests: RequestTable,
    pub posted: PostedQueue,
    pub unexpected: UnexpectedMessages,
    /// Where the data goes that follows each peer's last RTS unasked. Without an entry it is dropped.
    pub ahead_targets: FxHashMap<Peer, DataTarget>,
    /// Whether messages may get piggybacks.
    pub has_piggybacks: bool,
    /// Whether a failure of this rank's own ends the job at once. Otherwise only the requests carry it.
    pub errors_are_fatal: bool,
}

/// By peer.
#[derive(Default)]
pub struct Endpoints(pub Vec<Option<Box<Endpoint>>>);

impl Endpoints {
    #[inline(always)]
    pub fn get(&mut self, peer: Peer) -> Option<&mut Endpoint> {
        self.0.get_mut(peer.index())?.as_deref_mut()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Endpoint> {
        self.0.iter_mut().flatten().map(|endpoint| &mut **endpoint)
    }

    /// The sending ends on this node.
    pub fn local(&mut self) -> impl Iterator<Item = &mut ShmTx> {
        self.iter_mut().filter_map(Endpoint::shm)
    }

    #[inline]
    pub fn has_failed(&mut self, peer: Peer) -> bool {
        self.get(peer).is_some_and(|endpoint| endpoint.failure.is_some())
    }
}

impl Lane {
    /// Makes a lane, which allocates nothing before it is used. It counts its unexpected messages in `unreceived`.
    pub fn new(transport: &'static Transport, number: usize, unreceived: &'static AtomicUsize) -> Self {
        let (endpoints, blocked, enlarged, requests, posted, ahead_targets) = Default::default();
        Self {
            channels: Channels::new(transport, number),
            endpoints,
            blocked,
            receiving_from: Vec::new(),
            stall: None,
            enlarged,
            requests,
            posted,
            unexpected: UnexpectedMessages::new(unreceived),
            ahead_targets,
            has_piggybacks: false,
            errors_are_fatal: true,
        }
    }

    /// The endpoint for a peer, which is opened on first use.
    #[inline]
    pub fn endpoint(&mut self, to: Peer) -> &mut Endpoint {
        self.endpoint_or(to, |channels| channels.open(to))
    }

    #[inline]
    pub fn endpoint_or(&mut self, to: Peer, open: impl FnOnce(&mut Channels) -> Result<Tx>) -> &mut Endpoint {
        if self.endpoints.0.len() <= to.index() {
            self.endpoints.0.resize_with(to.index() + 1, || None);
        }
        self.endpoints.0[to.index()].get_or_insert_with(|| {
            self.channels.transport.engine.control.rx.open(self.channels.lane);
            Box::new(Endpoint::new(open(&mut self.channels), !self.has_piggybacks))
        })
    }

    /// Leaves what waits at an endpoint to later progress.
    pub fn block(&mut self, to: Peer) {
        let endpoint = self.endpoint(to);
        endpoint.direct = false;
        if !std::mem::replace(&mut endpoint.blocked, true) {
            self.blocked.push(to);
        }
    }
}
