//! Active messages to other nodes, which a rank serves without its program's help, and their replies.
//!
//! Those of one origin are served in the order in which it sent them, one at a time in the target's process.

use super::frame::RecordHeader;
use super::network;
use crate::base::Peer;
use crate::base::slab::{Id, NONE};
use crate::transport::completion::{Completion, Failure, PendingReply};
use crate::transport::handlers::{Am, Handler, ReplyTo, handler};

/// The longest request, and the longest reply.
pub const MAX_REQUEST: usize = 32 << 10;
/// The most bytes of replies that one peer owes. So much may wait in its memory.
const MOST_OWED: usize = 1 << 20;

/// The kind of record that is a reply. Any other is an [`Am`].
const REPLY: u16 = u16::MAX;
/// By the byte that ends a reply.
const OUTCOMES: [Result<(), Failure>; 4] =
    [Ok(()), Err(Failure::Refused), Err(Failure::Lost), Err(Failure::Again)];

/// When a request leaves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// Before its call returns.
    Now,
    /// Together with those that follow: when their frame is full, with the next wait, test or [`flush`], or
    /// within a millisecond or two.
    Soon,
}

impl ReplyTo {
    /// Replies, if the origin waits for that. Any thread may, once. It never waits.
    pub fn reply(self, bytes: &[u8]) {
        self.send(bytes.len(), |room| {
            room.copy_from_slice(bytes);
            Ok(())
        });
    }

    /// Replies with a failure.
    pub fn fail(self, failure: Failure) {
        self.send(0, |_| Err(failure));
    }

    /// Has `serve` write as many bytes as the origin expects straight into the reply. If it fails and no origin waits
    /// to hear of that, it gives the failure.
    pub fn reply_with(self, serve: impl FnOnce(&mut [u8]) -> Result<(), Failure>) -> Result<(), Failure> {
        if self.len > 0 {
            self.send(self.len, serve);
            return Ok(());
        }
        let outcome = serve(&mut []);
        self.send(0, |_| outcome);
        if self.id == NONE { outcome } else { Ok(()) }
    }

    fn send(self, len: usize, fill: impl FnOnce(&mut [u8]) -> Result<(), Failure>) {
        assert!(len <= MAX_REQUEST);
        if self.id != NONE {
            let mut links = network().lock_links();
            let (bytes, last) = links.write(self.peer, header(REPLY, len + 1, self.id, 0)).split_at_mut(len);
            let outcome = fill(bytes);
            last[0] = OUTCOMES.iter().position(|&it| it == outcome).expect("the list is complete") as u8;
            if !links.serving {
                links.push(self.peer);
                links.finish();
            }
        }
    }
}

fn header(kind: u16, len: usize, id: Id, reply_len: usize) -> RecordHeader {
    RecordHeader { len: len as u32, lane: RecordHeader::CALL, kind, words: [id.into(), reply_len as u64] }
}

/// Sends a request of two parts. It waits while too much is on its way to that peer, and meanwhile runs handlers but
/// neither lanes nor tasks.
pub fn submit(to: Peer, am: Am, pace: Pace, [head, data]: [&[u8]; 2], reply: Option<PendingReply>) {
    let (len, reply_len) = (head.len() + data.len(), reply.as_ref().map_or(0, PendingReply::bytes_expected));
    assert!(len.max(reply_len) <= MAX_REQUEST);
    let mut links = network().wait_until(|links| {
        let link = links.link(to);
        let is_stuck = pace == Pace::Now && !link.window.is_open();
        link.awaited |= is_stuck;
        !is_stuck && (reply.is_none() || link.asked < MOST_OWED) && links.has_room(to)
    });
    let id = reply.map_or(NONE, |reply| {
        let cost = size_of::<RecordHeader>() + reply_len;
        links.link(to).asked += cost;
        links.questions.insert((reply, cost))
    });
    let (front, back) = links.write(to, header(am as u16, len, id, reply_len)).split_at_mut(head.len());
    front.copy_from_slice(head);
    back.copy_from_slice(data);
    match pace {
        Pace::Now => links.send(to),
        Pace::Soon => links.finish(),
    }
}

/// [`submit`]s a request that gets no reply.
pub fn send_am(to: Peer, am: Am, pace: Pace, head: &[u8], data: &[u8]) {
    submit(to, am, pace, [head, data], None);
}

/// [`submit`]s one that does. The completion then has its [bytes](Completion::bytes).
pub fn request_am(to: Peer, am: Am, head: &[u8], data: &[u8]) -> Completion {
    let completion = Completion::default();
    submit(to, am, Pace::Now, [head, data], Some(completion.expect(Vec::new())));
    completion
}

/// Asks for a reply that comes once all earlier requests to a peer have been served.
pub fn confirm(to: Peer, completion: &Completion) {
    submit(to, Am::Rma, Pace::Now, [&[], &[]], Some(completion.expect(Vec::new())));
}

/// Sends all that is held back.
pub fn flush() {
    let mut links = network().lock_links();
    links.push_all();
    links.finish();
}

/// Deals with a record that is a request or a reply.
pub(super) fn take(from: Peer, RecordHeader { kind, words: [id, len], .. }: RecordHeader, payload: &[u8]) {
    let origin = ReplyTo { peer: from, id: id as Id, len: len as usize };
    if kind != REPLY {
        return match handler(kind.into()) {
            Some(Handler::Request(serve)) => serve(origin, payload),
            _ => origin.reply(&[]),
        };
    }
    let mut links = network().lock_links();
    let (reply, cost) = links.questions.remove(origin.id);
    links.link(from).asked -= cost;
    drop(links);
    let (&outcome, bytes) = payload.split_last().expect("a reply ends with its outcome");
    reply.complete(OUTCOMES[usize::from(outcome)].map(|()| bytes));
}
