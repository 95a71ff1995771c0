//! The endpoint, and the frames on their way through it. One mutex guards all of it.
//!
//! Nothing here waits. What the window or the provider does not take now stays with its link, for a later `push`.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::bounce::{BounceBuffer, BouncePool};
use super::coalesce::Coalescer;
use super::flow_control::{FlowControl, SHARE};
use super::frame::{FrameHeader, MAX_FRAME, RecordHeader, purpose};
use super::rdma_read::RdmaReads;
use crate::base::counters::{Counter, count};
use crate::base::error::ensure;
use crate::base::slab::{Id, Slab};
use crate::base::{Peer, Result};
use crate::job::{Membership, TransferCounts};
use crate::net::{CompletionEvent, FabricAddress, OfiEndpoint};
use crate::transport::completion::PendingReply;

/// Receive buffers for the first frames of peers that have no share yet.
const UNSHARED: usize = 16;
/// The most receive buffers. Past that peers share them, and the provider holds back what finds none.
const MOST_POSTED: usize = 512;
/// A link takes no more packets while so many frames wait on it.
const BACKLOG: usize = 4;
/// So many completions at once suggest that there are more.
const MANY: usize = 8;
/// A sender whose window is closed looks for receipts this often, even if it never waits.
const RECEIPT_LOOKS: Duration = Duration::from_micros(30);

/// The way to one peer.
pub struct PeerLink {
    pub address: FabricAddress,
    pub window: FlowControl,
    /// Frames that have not gone. The last takes more records.
    pub queue: VecDeque<BounceBuffer>,
    /// Frames that came before their turn.
    pub early: Vec<BounceBuffer>,
    /// The bytes of the answers that it owes.
    pub asked: usize,
    /// Whether somebody has found no room, and may sleep until there is some.
    pub awaited: bool,
    /// The helper's checks since anything last moved, while something was on its way.
    pub silence: u32,
    /// What `silence` was when the peer's last frame came.
    echo: u32,
    /// Why a frame was lost, and whether the helper has seen that.
    pub failure: Option<(String, bool)>,
    pub backoff: RetryPacing,
    is_held: bool,
}

/// Spaces out the attempts on a link that the provider keeps refusing. If the peer has ended, each is a new connection.
#[derive(Default)]
pub struct RetryPacing {
    /// Whether an operation was refused since the helper's last check.
    is_refused: bool,
    /// The checks in a row that found it so, with no sign of the peer.
    checks: u32,
}

impl RetryPacing {
    /// After so many checks, there is one attempt for each.
    const AFTER: u32 = 4;

    /// Whether the next attempt waits for the next check.
    pub fn is_paused(&self) -> bool {
        self.is_refused && self.checks >= Self::AFTER
    }

    pub fn count_check(&mut self) {
        self.checks = if std::mem::take(&mut self.is_refused) { self.checks.saturating_add(1) } else { 0 };
    }
}

/// What the provider is doing for this rank. Its number is the token of its completion.
pub enum PostedOperation {
    Send(Peer, BounceBuffer),
    Receive(BounceBuffer),
    Read(Id),
}

pub struct Links {
    job: &'static Membership,
    token: u64,
    pub endpoint: OfiEndpoint,
    pub links: FxHashMap<Peer, PeerLink>,
    /// The peers to which something has yet to go.
    held: Vec<Peer>,
    pub operations: Slab<PostedOperation>,
    stock: BouncePool,
    posted: usize,
    events: Vec<CompletionEvent>,
    polled: Instant,
    pub burst: Coalescer,
    pub fetches: RdmaReads,
    pub questions: Slab<(PendingReply, usize)>,
    /// Whether the provider has put something off. No event will tell when to try again.
    pub refused: bool,
    /// Whether arrivals are being dealt with, after which all that is held goes.
    pub serving: bool,
    /// Whether the helper sleeps until the provider has news.
    pub unwatched: bool,
    /// Whether this rank waits to leave. Others may be gone a moment earlier, so a failure means nothing.
    pub parting: bool,
    /// The provider's last failure that named no operation.
    pub mishap: Option<String>,
}

impl PeerLink {
    /// Notes that frames or data have got through.
    pub fn stir(&mut self) {
        (self.silence, self.echo) = (0, 0);
    }

    /// Whether the peer answers the probes of a silent link. Then it lives, and what is on its way has been lost.
    pub fn echoes(&self) -> bool {
        self.echo > 0 && self.echo + 2 >= self.silence
    }
}

impl Links {
    pub fn new(job: &'static Membership, endpoint: OfiEndpoint) -> Result<Self> {
        let (provider, least) = (endpoint.provider(), size_of::<FrameHeader>());
        ensure!(
            endpoint.most_injected() >= least,
            Other,
            "the provider {provider} cannot inject {least} bytes"
        );
        let (links, held, operations, stock, events, burst, fetches, questions) = Default::default();
        let (posted, refused, serving, unwatched, parting, mishap) = Default::default();
        let (token, polled) = (job.seed.rotate_left(17) ^ u64::from_le_bytes(*b"rmpi net"), Instant::now());
        let mut wire = Self {
            job,
            token,
            endpoint,
            links,
            held,
            operations,
            stock,
            posted,
            events,
            polled,
            burst,
            fetches,
            questions,
            refused,
            serving,
            unwatched,
            parting,
            mishap,
        };
        wire.post()?;
        Ok(wire)
    }

    pub fn traffic(&self) -> &'static TransferCounts {
        &self.job.memory.control_blocks()[self.job.rank].transfers
    }

    pub fn or_abort<T>(&self, result: Result<T>) -> T {
        result.unwrap_or_else(|error| self.job.abort(1, &error.to_string()))
    }

    /// The link to a peer, which appears on first use.
    pub fn link(&mut self, peer: Peer) -> &mut PeerLink {
        if !self.links.contains_key(&peer) {
            self.open(peer);
        }
        self.links.get_mut(&peer).expect("an open link")
    }

    #[cold]
    fn open(&mut self, peer: Peer) {
        let address = self.endpoint.insert(&self.job.memory.addresses()[peer.index()].get());
        let address = self.or_abort(address);
        let (window, queue, early, asked, awaited, silence, echo, failure, is_held) = Default::default();
        let backoff = RetryPacing::default();
        let link = PeerLink {
            address,
            window,
            queue,
            early,
            asked,
            awaited,
            silence,
            echo,
            failure,
            backoff,
            is_held,
        };
        self.links.insert(peer, link);
        let posted = self.post();
        self.or_abort(posted);
    }

    /// Posts receive buffers until each link has its share.
    pub fn post(&mut self) -> Result<()> {
        let wanted =
            (UNSHARED + SHARE * self.links.len()).min(MOST_POSTED).min(self.endpoint.most_receives());
        while self.posted < wanted {
            let id = self.operations.insert(PostedOperation::Receive(self.stock.take(&mut self.endpoint)?));
            let PostedOperation::Receive(sheet) = &self.operations[id] else { unreachable!("just inserted") };
            // SAFETY: the sheet stays among the operations until its completion.
            if !unsafe { self.endpoint.receive(sheet.start(), MAX_FRAME, &sheet.region, id.into()) }? {
                let PostedOperation::Receive(sheet) = self.operations.remove(id) else {
                    unreachable!("as above")
                };
                self.recycle(sheet);
                self.refused = true;
                break;
            }
            self.posted += 1;
        }
        Ok(())
    }

    pub fn recycle(&mut self, sheet: BounceBuffer) {
        self.stock.give(&mut self.endpoint, sheet);
    }

    /// Whether a link takes more packets. If not, the alarm rings when that may have changed.
    pub fn has_room(&mut self, to: Peer) -> bool {
        let link = self.link(to);
        link.awaited |= link.queue.len() >= BACKLOG;
        link.queue.len() < BACKLOG
    }

    /// Adds a record to what is held for a peer, and gives the place of its payload.
    pub fn write(&mut self, to: Peer, head: RecordHeader) -> &mut [u8] {
        if !self.link(to).queue.back().is_some_and(|sheet| sheet.fits(&head)) {
            // The frames before it are full.
            self.push(to);
            let sheet = self.stock.take(&mut self.endpoint);
            let sheet = self.or_abort(sheet);
            self.traffic().begun.fetch_add(1, SeqCst);
            self.link(to).queue.push_back(sheet);
            self.hold(to);
        }
        self.link(to).queue.back_mut().expect("an open frame").add(head)
    }

    /// Leaves a link to the next [`Self::push_all`].
    pub fn hold(&mut self, to: Peer) {
        if !std::mem::replace(&mut self.link(to).is_held, true) {
            self.held.push(to);
        }
    }

    fn header(&self, window: &FlowControl, purpose: u32) -> FrameHeader {
        let (number, taken) = window.numbers();
        FrameHeader { token: self.token, from: self.job.rank as u32, purpose, number, taken }
    }

    /// Sends a link's frames as far as its window and the provider allow, and says whether any went.
    pub fn push(&mut self, to: Peer) -> bool {
        let mut moved = false;
        while let link = self.link(to)
            && link.window.is_open()
            && let Some(mut sheet) = link.queue.pop_front()
        {
            sheet.set_header(self.header(&self.links[&to].window, purpose::RECORDS));
            if let Some(sheet) = self.transmit(to, sheet) {
                self.link(to).queue.push_front(sheet);
                break;
            }
            count(Counter::FramesSent);
            self.link(to).window.count_sent(true);
            moved = true;
        }
        if moved && std::mem::take(&mut self.link(to).awaited) {
            self.job.memory.control_blocks()[self.job.rank].wakeup.wake();
        }
        moved
    }

    /// Gives a frame to the provider, or gives it back.
    fn transmit(&mut self, to: Peer, sheet: BounceBuffer) -> Option<BounceBuffer> {
        let address = self.links[&to].address;
        if sheet.len <= self.endpoint.most_injected() {
            let taken = self.endpoint.inject(address, sheet.bytes());
            if !self.note(to, taken) {
                return Some(sheet);
            }
            self.recycle(sheet);
            return None;
        }
        let id = self.operations.insert(PostedOperation::Send(to, sheet));
        let PostedOperation::Send(_, sheet) = &self.operations[id] else { unreachable!("just inserted") };
        // SAFETY: the sheet stays among the operations until its completion.
        let taken =
            unsafe { self.endpoint.send(address, sheet.start(), sheet.len, &sheet.region, id.into()) };
        match (!self.note(to, taken)).then(|| self.operations.remove(id)) {
            Some(PostedOperation::Send(_, sheet)) => Some(sheet),
            _ => None,
        }
    }

    /// Whether the provider has taken an operation. A failure is left to the helper, which knows when to tell.
    pub fn note(&mut self, peer: Peer, taken: Result<bool>) -> bool {
        let taken = taken.map_err(|error| self.fail(peer, error.to_string())) == Ok(true);
        if !taken {
            let backoff = &mut self.link(peer).backoff;
            backoff.is_refused = true;
            self.refused |= !backoff.is_paused();
        }
        taken
    }

    fn fail(&mut self, peer: Peer, why: String) {
        self.link(peer).failure.get_or_insert((why, false));
    }

    /// Sends a frame without records.
    pub fn signal(&mut self, to: Peer, purpose: u32) {
        let link = &self.links[&to];
        let header = self.header(&link.window, purpose);
        let taken = self.endpoint.inject(link.address, bytemuck::bytes_of(&header));
        if self.note(to, taken) {
            self.link(to).window.count_sent(false);
        }
    }

    /// Sends all that is held and can go, and says whether any records went.
    pub fn push_all(&mut self) -> bool {
        self.refused = false;
        let (mut held, mut moved) = (std::mem::take(&mut self.held), self.issue_fetches());
        held.retain(|&to| {
            if self.links[&to].backoff.is_paused() {
                return true;
            }
            moved |= self.push(to);
            if self.links[&to].window.owes_receipt() {
                self.signal(to, purpose::RECEIPT);
            }
            let link = self.link(to);
            link.is_held = !link.queue.is_empty() || link.window.owes_receipt();
            link.is_held
        });
        self.held = held;
        moved
    }

    /// Whether anything waits to go.
    pub fn holds_any(&self) -> bool {
        self.refused || self.held.iter().any(|to| !self.links[to].queue.is_empty())
    }

    /// Whether all that waits to go waits for a receipt, which the provider will have news of, or for a check.
    pub fn is_calm(&self) -> bool {
        let waits = |link: &PeerLink| !link.window.is_open() || link.backoff.is_paused();
        !self.refused && self.held.iter().map(|to| &self.links[to]).all(waits)
    }

    /// Whether frames for a peer wait for receipts that nobody has looked for lately.
    pub fn lacks_receipts(&self, to: Peer) -> bool {
        let link = &self.links[&to];
        !link.queue.is_empty() && !link.window.is_open() && self.polled.elapsed() >= RECEIPT_LOOKS
    }

    /// Drains the completion queue. Adds the frames that have arrived to `frames`, and the fetches that are
    /// complete to `fetched`.
    pub fn poll(&mut self, frames: &mut VecDeque<BounceBuffer>, fetched: &mut Vec<Id>) {
        let mut events = std::mem::take(&mut self.events);
        loop {
            let before = events.len();
            self.endpoint.poll(&mut events);
            if events.len() - before < MANY {
                break;
            }
        }
        if !self.held.is_empty() {
            self.polled = Instant::now();
        }
        for event in events.drain(..) {
            let (token, outcome) = match event {
                CompletionEvent::Sent(token) | CompletionEvent::Read(token) => (token, Ok(0)),
                CompletionEvent::Received(token, len) => (token, Ok(len)),
                CompletionEvent::Failed(Some(token), why) => (token, Err(why)),
                // If a frame was lost with it, its link stands still.
                CompletionEvent::Failed(None, why) => {
                    self.mishap = Some(why);
                    continue;
                }
            };
            match (self.operations.remove(token as Id), outcome) {
                (PostedOperation::Send(to, sheet), outcome) => {
                    self.recycle(sheet);
                    outcome.map_or_else(|why| self.fail(to, why), drop);
                }
                (PostedOperation::Receive(mut sheet), outcome) => {
                    sheet.len = outcome.unwrap_or(0);
                    frames.push_back(sheet);
                    self.posted -= 1;
                    if self.posted == 0 {
                        count(Counter::ReceivesExhausted);
                    }
                }
                (PostedOperation::Read(fetch), Ok(_)) => fetched.extend(self.go_on_fetching(fetch)),
                (PostedOperation::Read(fetch), Err(why)) => self.fail(self.fetches.peer(fetch), why),
            }
        }
        self.events = events;
    }

    /// Reads the header of a frame that has arrived. Gives the frame back with its sender if its records are due.
    pub fn admit(&mut self, sheet: BounceBuffer) -> Option<(Peer, BounceBuffer)> {
        let header = read_header(&sheet)
            .filter(|header| header.token == self.token && self.job.locality.is_remote(Peer(header.from)));
        if let Some(FrameHeader { from, purpose, number, taken, .. }) = header {
            let link = self.link(Peer(from));
            let is_due = purpose == purpose::RECORDS && link.window.is_due(number);
            // Any other frame shows no more than a connection, which providers open anew after they have lost one.
            (link.echo, link.backoff) = (link.silence, RetryPacing::default());
            if link.window.confirm(taken) || is_due {
                link.stir();
            }
            match purpose {
                purpose::RECORDS if is_due => return Some((Peer(from), sheet)),
                purpose::RECORDS => {
                    link.early.push(sheet);
                    return None;
                }
                purpose::PROBE => {
                    link.window.press();
                    self.hold(Peer(from));
                }
                _ => {}
            }
        }
        self.recycle(sheet);
        None
    }

    /// Notes that a frame has been dealt with, and gives the next if that came early.
    pub fn dismiss(&mut self, from: Peer, sheet: BounceBuffer) -> Option<BounceBuffer> {
        self.recycle(sheet);
        let link = self.link(from);
        link.window.count_taken();
        let is_due =
            |sheet: &BounceBuffer| read_header(sheet).is_some_and(|header| link.window.is_due(header.number));
        let next = link.early.iter().position(is_due).map(|at| link.early.swap_remove(at));
        if link.window.owes_receipt() {
            self.hold(from);
        }
        next
    }
}

fn read_header(sheet: &BounceBuffer) -> Option<FrameHeader> {
    sheet.bytes().get(..size_of::<FrameHeader>()).map(bytemuck::pod_read_unaligned)
}
