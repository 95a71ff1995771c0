//! Sends batches to a target on another node, as active messages.
//!
//! The target serves one origin's messages in their order. So a message gets a reply only if it fetches something or
//! has to confirm all before it.
//!
//! A [`Client`] has its own handler serve the batches, and can so have the target do more before and after them at no
//! further message. Windows take and release their locks in that way.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable, bytes_of};

use super::batch::{Batch, Batcher, Path, Transfer};
use super::request::{HEADER, Outcome, RequestHeader};
use super::timer::Found;
use crate::base::Peer;
use crate::runtime;
use crate::transport::completion::PendingReply;
use crate::transport::ofi::{self, MAX_REQUEST, Pace};
use crate::transport::{Am, Completion};

/// The most bytes of requests in one message, and of replies.
const CAPACITY: usize = MAX_REQUEST - size_of::<ClientHeader>();
/// Without a client, a longer run of a contiguous buffer travels by itself, which saves a copy.
pub const LONG_RUN: usize = 4096;

/// The network, as an origin uses it towards one target. Tests have another.
pub trait Network: Send + 'static {
    fn send(&self, am: Am, pace: Pace, parts: [&[u8]; 2], reply: Option<PendingReply>);
    fn wait(&self, ready: impl FnMut() -> bool);
}

impl Network for Peer {
    fn send(&self, am: Am, pace: Pace, parts: [&[u8]; 2], reply: Option<PendingReply>) {
        ofi::submit(*self, am, pace, parts, reply);
    }

    fn wait(&self, ready: impl FnMut() -> bool) {
        runtime::wait(ready);
    }
}

/// What stands before the requests in a client's message. The transport gives none of it a meaning.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ClientHeader {
    pub object: u64,
    pub sender: u32,
    pub kind: u16,
    /// The codes of a [`Bracket`], in its first and its last message. Otherwise they are zero.
    pub before: u8,
    pub after: u8,
}

/// A layer that serves its batches with a handler of its own, which calls [`serve`](super::serve).
#[derive(Clone)]
pub struct Client {
    pub am: Am,
    pub header: ClientHeader,
    /// Tells a deadlock report that a reply is awaited, and whether that is the one which opens a bracket.
    pub note_wait: Arc<dyn Fn(bool) + Send + Sync>,
}

/// Two nonzero codes, for the client's handler to act on before and after a run of operations.
///
/// The handler may put the first message aside, so nothing follows until it has replied. If that reply is
/// [`Again`](crate::transport::AmFailure::Again), the bracket is open, and the message goes again without its `before`.
#[derive(Clone, Copy)]
pub struct Bracket {
    pub before: u8,
    pub after: u8,
}

/// How far a flush completes operations.
#[derive(Clone, Copy, PartialEq)]
pub enum FlushScope {
    /// Their buffers are free, and their results have come.
    Origin,
    Target,
    /// At the target. It closes a bracket, and frees memory since no more operations are expected soon.
    End,
}

pub struct RemotePath<N> {
    network: N,
    client: Option<Client>,
    /// Its `before` becomes zero once that has been sent.
    bracket: Option<Bracket>,
    /// The message that opens the bracket and its `after`, until that has its reply.
    opening: Option<Box<(Batch, u8)>>,
    /// Whether anything was sent after the last message that gets a reply.
    pub(super) is_unconfirmed: bool,
    /// Made by the first message that gets one.
    pub(super) completion: Option<Completion>,
}

/// The replies to all that a path had sent at some moment.
pub struct Replies {
    completion: Completion,
    requests: u64,
    client: Option<Client>,
    is_opening: bool,
}

impl Replies {
    /// Whether they have come, or [`RemotePath::advance`] is needed.
    pub fn is_ready(&self) -> bool {
        let is_ready = self.outcome().is_some() || self.completion.must_resend();
        self.client.iter().filter(|_| !is_ready).for_each(|client| (client.note_wait)(self.is_opening));
        is_ready
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.completion.has_ended(self.requests).then(|| self.completion.outcome())
    }
}

impl<N: Network> RemotePath<N> {
    pub fn new(network: N, client: Option<Client>) -> Self {
        Self { network, client, bracket: None, opening: None, is_unconfirmed: false, completion: None }
    }

    fn must_open(&self) -> bool {
        self.bracket.is_some_and(|bracket| bracket.before != 0)
    }

    /// Returns once the bracket is open, if there is one.
    fn open(&mut self, batch: &mut Batch) {
        if self.must_open() {
            self.send(batch, 0, Pace::Now, true);
        }
        if self.opening.is_some() {
            self.wait();
        }
    }

    /// Sends the batch and clears it. It gets a reply if it needs one, or is to be `confirmed`.
    fn send(&mut self, batch: &mut Batch, after: u8, pace: Pace, confirmed: bool) {
        if self.opening.is_some() {
            self.wait();
        }
        let before = self.bracket.as_mut().map_or(0, |bracket| mem::take(&mut bracket.before));
        self.is_unconfirmed = !confirmed && before == 0 && batch.results.is_empty();
        let reply = (!self.is_unconfirmed).then(|| {
            let results = if before == 0 { mem::take(&mut batch.results) } else { batch.results.clone() };
            self.completion.get_or_insert_default().expect(results)
        });
        self.transmit(batch, Bracket { before, after }, pace, reply);
        if before != 0 {
            self.opening = Some(Box::new((mem::take(batch), after)));
        }
        batch.clear();
    }

    fn transmit(&self, batch: &Batch, codes: Bracket, pace: Pace, reply: Option<PendingReply>) {
        match &self.client {
            Some(Client { am, header, .. }) => {
                let header = ClientHeader { before: codes.before, after: codes.after, ..*header };
                self.network.send(*am, pace, [bytes_of(&header), batch.requests()], reply);
            }
            None => self.network.send(Am::Rma, pace, [&[], batch.requests()], reply),
        }
    }

    /// Acts on the reply to the message that opens a bracket, and says whether that has come.
    pub fn advance(&mut self) -> bool {
        let Some(completion) = &self.completion else { return false };
        let has_reply = |_: &mut _| completion.is_done() || completion.must_resend();
        let Some(mut opening) = self.opening.take_if(has_reply) else { return false };
        if completion.must_resend() {
            let (batch, after) = &mut *opening;
            let reply = completion.expect_again(mem::take(&mut batch.results));
            self.transmit(batch, Bracket { before: 0, after: *after }, Pace::Now, Some(reply));
        }
        true
    }

    pub fn replies(&mut self) -> Replies {
        let completion = self.completion.get_or_insert_default().clone();
        let (client, is_opening) = (self.client.clone(), self.opening.is_some());
        Replies { requests: completion.issued(), completion, client, is_opening }
    }

    /// Waits for all replies. A failure stays in the completion.
    fn wait(&mut self) {
        while self.opening.is_some() || self.completion.as_ref().is_some_and(|it| !it.is_done()) {
            let replies = self.replies();
            self.network.wait(|| replies.is_ready());
            self.advance();
        }
    }

    /// Sends a long run in parts, straight from its buffer or into it.
    fn stream(&mut self, batch: &mut Batch, transfer: Transfer, run: Range<usize>, address: usize) {
        let bytes = transfer.buffer().slice(run.start, run.len());
        let start = bytes.as_contiguous().expect("only a contiguous buffer is streamed");
        self.open(batch);
        if self.client.is_none() && !batch.is_empty() {
            // A client orders operations by flushes. Without one they stay in order.
            self.send(batch, 0, Pace::Soon, false);
        }
        for at in run.clone().step_by(Self::LONGEST) {
            let (address, len) = (address + (at - run.start), Self::LONGEST.min(run.end - at));
            let result = transfer.destination(at, len);
            let reply = result.map(|result| self.completion.get_or_insert_default().expect(vec![result]));
            let sent = if reply.is_some() { 0 } else { len };
            // SAFETY: the part is within the contiguous buffer, whose maker vouches that a put can read it.
            let data = unsafe { std::slice::from_raw_parts(start.add(at - run.start), sent) };
            self.is_unconfirmed |= reply.is_none();
            let header = RequestHeader::copy(reply.is_some(), address, len).encode();
            let pace = if at + len < run.end { Pace::Soon } else { Pace::Now };
            self.network.send(Am::Rma, pace, [bytes_of(&header), data], reply);
        }
    }
}

impl<N: Network> Path for RemotePath<N> {
    const LONGEST: usize = CAPACITY - HEADER;

    #[inline(always)]
    fn fits(requests: usize, replies: usize) -> bool {
        requests <= CAPACITY && replies <= CAPACITY
    }

    #[inline(never)]
    fn make_room(&mut self, batch: &mut Batch) {
        self.send(batch, 0, Pace::Soon, false);
    }

    #[inline(always)]
    fn copy_run(&mut self, batch: &mut Batch, transfer: Transfer, run: Range<usize>, address: usize) -> bool {
        // For a client it may cost a round trip, to open the bracket first.
        let is_long = run.len() > if self.client.is_some() { Self::LONGEST } else { LONG_RUN };
        let streams = is_long && transfer.buffer().as_contiguous().is_some();
        streams.then(|| self.stream(batch, transfer, run, address)).is_some()
    }

    fn look(&mut self, batch: &mut Batch) -> Found {
        let (has_advanced, len) = (self.advance(), batch.requests().len());
        if self.opening.is_some() {
            Found::Blocked
        } else if len == 0 {
            if has_advanced { Found::Moved } else { Found::Nothing }
        } else if batch.age.is_due(len) {
            self.send(batch, 0, Pace::Now, false);
            Found::Moved
        } else {
            Found::Young
        }
    }
}

impl<N: Network> Batcher<RemotePath<N>> {
    /// Sends the batch, unless it is empty.
    pub fn send(&mut self, pace: Pace) {
        if !self.batch.is_empty() {
            self.path.send(&mut self.batch, 0, pace, false);
        }
    }

    /// Waits for the replies to all that has been sent.
    pub fn wait(&mut self) -> Outcome {
        self.path.wait();
        self.path.completion.as_ref().map_or(Ok(()), Completion::outcome)
    }

    /// Puts all operations up to the next [`FlushScope::End`] in a bracket. The first of them opens it.
    pub fn enclose(&mut self, bracket: Bracket) {
        self.path.bracket.get_or_insert(bracket);
    }

    /// The same, and returns once the target has opened it.
    pub fn open(&mut self, bracket: Bracket) {
        self.enclose(bracket);
        self.path.open(&mut self.batch);
    }

    /// Sends all operations, and then a code for the client's handler. They count as complete at the target.
    pub fn send_with(&mut self, after: u8) {
        self.path.send(&mut self.batch, after, Pace::Now, false);
        self.path.is_unconfirmed = false;
        self.batch.shrink_to(Batch::IDLE_BYTES);
    }

    /// Sends what is needed to complete all operations so far.
    pub(super) fn start_flush(&mut self, scope: FlushScope) {
        if scope == FlushScope::Origin {
            return self.send(Pace::Soon);
        }
        let Self { batch, path } = self;
        let has_work = !batch.is_empty() || path.is_unconfirmed;
        match path.bracket.filter(|_| scope == FlushScope::End) {
            // With all done, nothing rests on when the target closes it.
            Some(bracket) => path.send(batch, bracket.after, Pace::Now, has_work),
            None if has_work || path.must_open() => path.send(batch, 0, Pace::Now, true),
            None => {}
        }
        if scope == FlushScope::End {
            path.bracket = None;
            batch.shrink_to(Batch::IDLE_BYTES);
        }
    }
}
