//! The endpoint, and the frames and reads that are given to it. One mutex guards all of it.
//!
//! Nothing here waits. What flow control or the provider does not take now stays, for a later [`Links::push_all`].

use std::collections::VecDeque;
use std::ptr::{slice_from_raw_parts_mut, with_exposed_provenance_mut};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::agreement::endpoint_name;
use super::bounce::{BounceBuffer, BouncePool};
use super::coalesce::Coalescer;
use super::fabric::RdmaRead;
use super::flow_control::SHARE;
use super::frame::{FrameHeader, MAX_FRAME, RecordHeader};
use super::link::PeerLink;
use crate::base::counters::{Counter, count};
use crate::base::error::ensure;
use crate::base::slab::{Id, Slab};
use crate::base::{Peer, Result};
use crate::net::OfiOperation::{Read, Receive, Send};
use crate::net::{MemoryRegion, OfiEndpoint};
use crate::runtime::Engine;

/// Receive buffers for the first frames of peers that have no share yet.
const UNSHARED: usize = 16;
/// The most receive buffers. Past that peers share them, and the provider holds back what finds none.
const MOST_POSTED: usize = 512;
/// A link takes no more packets while so many frames wait on it.
const BACKLOG: usize = 4;
/// The longest single read. Each that ends shows that the link works, so a slow one is not taken for a dead one.
const MAX_READ: usize = 4 << 20;

/// What the provider is doing for this rank.
pub enum PostedOperation {
    Send(Peer, BounceBuffer),
    Receive(BounceBuffer),
    Read(Id),
}

pub struct Links {
    pub engine: &'static Engine,
    pub endpoint: OfiEndpoint,
    pub peers: FxHashMap<Peer, PeerLink>,
    /// The peers to which something has yet to go.
    pub held: Vec<Peer>,
    pub posted: PostedOperations,
    pub coalescer: Coalescer,
    pub status: LinksStatus,
    buffers: BouncePool,
}

#[derive(Default)]
pub struct PostedOperations {
    pub all: Slab<PostedOperation>,
    pub receives: usize,
    /// The messages that are being read. The key and the range of each move on past what has been asked for.
    pub reads: Slab<(RdmaRead, MemoryRegion)>,
    /// Those whose next part the provider has not taken yet.
    pub due_reads: VecDeque<Id>,
    /// The buffers of sends that peers may read.
    pub exposed: Slab<MemoryRegion>,
}

#[derive(Default)]
pub struct LinksStatus {
    /// Whether the provider has put something off. No event will tell when to try again.
    pub is_refused: bool,
    /// Whether arrivals are being dealt with, after which all that is held goes.
    pub is_serving: bool,
    /// Whether the helper sleeps until the provider has news.
    pub helper_sleeps: bool,
    /// Whether this rank waits to leave. Others may be gone a moment earlier, so a failure means nothing.
    pub is_leaving: bool,
    /// The provider's last failure that named no operation.
    pub last_failure: Option<String>,
    /// When the completion queue was last read while frames were held.
    pub polled: Option<Instant>,
}

impl Links {
    pub fn new(engine: &'static Engine, endpoint: OfiEndpoint) -> Result<Self> {
        let (provider, least) = (&endpoint.info().provider, size_of::<FrameHeader>());
        let injects = endpoint.info().max_inject >= least;
        ensure!(injects, Other, "the provider {provider} cannot inject {least} bytes");
        let (peers, held, posted, coalescer, status, buffers) = Default::default();
        let mut links = Self { engine, endpoint, peers, held, posted, coalescer, status, buffers };
        links.post_receives().map(|()| links)
    }

    pub fn secret(&self) -> u64 {
        self.engine.job().seed.rotate_left(17) ^ u64::from_le_bytes(*b"rmpi net")
    }

    /// The link to a peer, which appears on first use.
    pub fn link(&mut self, peer: Peer) -> &mut PeerLink {
        if !self.peers.contains_key(&peer) {
            self.open(peer);
        }
        self.peers.get_mut(&peer).expect("an open link")
    }

    #[cold]
    fn open(&mut self, peer: Peer) {
        let name = endpoint_name(self.engine.job(), peer);
        let address = self.engine.or_abort(self.endpoint.insert(&name));
        self.peers.insert(peer, PeerLink { address, ..PeerLink::default() });
        self.engine.or_abort(self.post_receives());
    }

    /// Posts receive buffers until each link has its share.
    pub fn post_receives(&mut self) -> Result<()> {
        let most = MOST_POSTED.min(self.endpoint.info().max_receives);
        while self.posted.receives < most.min(UNSHARED + SHARE * self.peers.len()) {
            let (mut buffer, id) = (self.buffers.take(&mut self.endpoint)?, self.posted.all.next_id());
            buffer.len = MAX_FRAME;
            // SAFETY: the buffer stays among the operations until its completion.
            if !unsafe { self.endpoint.post(Receive, buffer.frame_mut(), &buffer.region, id) }? {
                self.recycle(buffer);
                self.status.is_refused = true;
                break;
            }
            self.posted.all.insert(PostedOperation::Receive(buffer));
            self.posted.receives += 1;
        }
        Ok(())
    }

    pub fn recycle(&mut self, buffer: BounceBuffer) {
        self.buffers.give(&mut self.endpoint, buffer);
    }

    /// Whether a link takes more packets. If not, the rank is woken when that may have changed.
    pub fn has_room(&mut self, to: Peer) -> bool {
        let link = self.link(to);
        link.is_awaited |= link.queue.len() >= BACKLOG;
        link.queue.len() < BACKLOG
    }

    /// Adds a record to what is held for a peer, and gives the place of its payload.
    pub fn write(&mut self, to: Peer, header: RecordHeader) -> &mut [u8] {
        if self.link(to).queue.back().is_none_or(|buffer| buffer.len + header.size() > MAX_FRAME) {
            // The frames before it are full.
            self.push(to);
            let buffer = self.engine.or_abort(self.buffers.take(&mut self.endpoint));
            self.engine.control.transfers.begun.fetch_add(1, SeqCst);
            self.link(to).queue.push_back(buffer);
            self.hold(to);
        }
        self.link(to).queue.back_mut().expect("an open frame").add(header)
    }

    /// Leaves a link to the next [`Self::push_all`].
    pub fn hold(&mut self, to: Peer) {
        if !std::mem::replace(&mut self.link(to).is_held, true) {
            self.held.push(to);
        }
    }

    fn header(&self, to: Peer, kind: u32) -> FrameHeader {
        let (number, taken) = self.peers[&to].flow.numbers();
        FrameHeader { secret: self.secret(), from: self.engine.me().0, kind, number, taken }
    }

    /// Sends a link's frames as far as flow control and the provider allow, and says whether any went.
    pub fn push(&mut self, to: Peer) -> bool {
        let mut moved = false;
        while let link = self.link(to)
            && link.flow.is_open()
            && let Some(mut buffer) = link.queue.pop_front()
        {
            let (address, header) = (link.address, self.header(to, FrameHeader::RECORDS));
            buffer.frame_mut()[..size_of::<FrameHeader>()].copy_from_slice(bytemuck::bytes_of(&header));
            let is_injected = buffer.len <= self.endpoint.info().max_inject;
            let (send, id) = (Send(address), self.posted.all.next_id());
            let taken = match is_injected {
                true => self.endpoint.inject(address, buffer.frame()),
                // SAFETY: the buffer stays among the operations until its completion.
                false => unsafe { self.endpoint.post(send, buffer.frame_mut(), &buffer.region, id) },
            };
            if !self.note(to, taken) {
                self.link(to).queue.push_front(buffer);
                break;
            } else if is_injected {
                self.recycle(buffer);
            } else {
                self.posted.all.insert(PostedOperation::Send(to, buffer));
            }
            count(Counter::FramesSent);
            self.link(to).flow.count_sent(true);
            moved = true;
        }
        if moved && std::mem::take(&mut self.link(to).is_awaited) {
            self.engine.control.wakeup.wake();
        }
        moved
    }

    /// Whether the provider has taken an operation.
    fn note(&mut self, peer: Peer, taken: Result<bool>) -> bool {
        let taken = taken.map_err(|error| self.fail(peer, error.to_string())) == Ok(true);
        if !taken {
            self.link(peer).is_refused = true;
            self.status.is_refused |= !self.link(peer).is_paused();
        }
        taken
    }

    /// Leaves a failure to the helper, which knows when to report it.
    pub fn fail(&mut self, peer: Peer, why: String) {
        self.link(peer).failure.get_or_insert((why, false));
    }

    /// Sends a frame without records.
    pub fn signal(&mut self, to: Peer, kind: u32) {
        let taken = self.endpoint.inject(self.peers[&to].address, bytemuck::bytes_of(&self.header(to, kind)));
        if self.note(to, taken) {
            self.link(to).flow.count_sent(false);
        }
    }

    /// Sends all that is held and can go, and says whether any records or reads went.
    pub fn push_all(&mut self) -> bool {
        self.status.is_refused = false;
        let (mut held, mut moved) = (std::mem::take(&mut self.held), self.post_reads());
        held.retain(|&to| {
            if self.peers[&to].is_paused() {
                return true;
            }
            moved |= self.push(to);
            if self.peers[&to].flow.owes_ack() {
                self.signal(to, FrameHeader::ACK);
            }
            let link = self.link(to);
            link.is_held = !link.queue.is_empty() || link.flow.owes_ack();
            link.is_held
        });
        self.held = held;
        moved
    }

    /// Gives the provider the reads that are due, and says whether it took any. A read's own completion says that the data
    /// is there, so they need no order.
    pub fn post_reads(&mut self) -> bool {
        let mut moved = false;
        while let Some(&id) = self.posted.due_reads.front()
            && let (from, ..) = self.posted.reads[id].0.message
            && !self.link(from).is_paused()
        {
            let (RdmaRead { key, into, .. }, region) = &self.posted.reads[id];
            let len = into.len().min(MAX_READ).min(self.endpoint.info().max_transfer);
            let bytes = slice_from_raw_parts_mut(with_exposed_provenance_mut(into.start), len);
            let read = Read(self.peers[&from].address, *key);
            // SAFETY: the range is within the buffer that `Fabric::read` was promised.
            let taken = unsafe { self.endpoint.post(read, bytes, region, self.posted.all.next_id()) };
            if !self.note(from, taken) {
                break;
            }
            self.posted.all.insert(PostedOperation::Read(id));
            let RdmaRead { key, into, .. } = &mut self.posted.reads[id].0;
            (key.address, into.start) = (key.address.wrapping_add(len as u64), into.start + len);
            self.posted.due_reads.pop_front();
            moved = true;
        }
        moved
    }
}
