//! Serves active messages from other nodes, without the program's help, and takes in their replies.
//!
//! Those of one origin are served in the order in which it sent them, one at a time in the target's process.

use super::frame::{MAX_REQUEST, OUTCOMES, RecordHeader};
use super::network::network;
use crate::base::Peer;
use crate::base::lock::lock;
use crate::base::slab::{Id, NONE};
use crate::transport::{AmFailure, Handler, ReplyTo, handler};

impl ReplyTo {
    /// Replies, if the origin waits for that. Any thread may, once. It never waits.
    pub fn reply(self, bytes: &[u8]) {
        self.send(bytes.len(), |room| {
            room.copy_from_slice(bytes);
            Ok(())
        });
    }

    /// Replies with a failure.
    pub fn fail(self, failure: AmFailure) {
        self.send(0, |_| Err(failure));
    }

    /// Has `serve` write as many bytes as the origin expects straight into the reply. If it fails and no origin waits
    /// to hear of that, it gives the failure.
    pub fn reply_with(self, serve: impl FnOnce(&mut [u8]) -> Result<(), AmFailure>) -> Result<(), AmFailure> {
        if self.id == NONE {
            return serve(&mut []);
        } else if self.len > 0 {
            self.send(self.len, serve);
        } else {
            // Nothing is written into the frame, so the links need not be locked meanwhile.
            let outcome = serve(&mut []);
            self.send(0, |_| outcome);
        }
        Ok(())
    }

    fn send(self, len: usize, fill: impl FnOnce(&mut [u8]) -> Result<(), AmFailure>) {
        assert!(len <= MAX_REQUEST);
        if self.id != NONE {
            let (mut links, words) = (lock(&network().links), [self.id.into(), 0]);
            let header = RecordHeader { len: len as u32 + 1, lane: RecordHeader::REPLY, kind: 0, words };
            let (bytes, last) = links.write(self.peer, header).split_at_mut(len);
            let outcome = fill(bytes);
            last[0] = OUTCOMES.iter().position(|&it| it == outcome).expect("the list is complete") as u8;
            if !links.status.is_serving {
                links.push(self.peer);
                network().release(links);
            }
        }
    }
}

pub fn on_request(from: Peer, RecordHeader { kind, words: [id, len], .. }: RecordHeader, payload: &[u8]) {
    let origin = ReplyTo { peer: from, id: id as Id, len: len as usize };
    match handler(kind.into()) {
        Some(Handler::Request(serve)) => serve(origin, payload),
        _ => origin.reply(&[]),
    }
}

pub fn on_reply(from: Peer, id: Id, payload: &[u8]) -> Result<(), &'static str> {
    let mut links = lock(&network().links);
    let link = links.link(from);
    let (&outcome, bytes) = payload.split_last().expect("the frame has been checked");
    let (&(_, len), _) = link.replies.get(id).ok_or("a reply names no request")?;
    // A request without results takes any reply.
    (len == 0 || bytes.len() <= len).then_some(()).ok_or("a reply is longer than its request expects")?;
    let (reply, _) = link.replies.remove(id);
    link.owed -= size_of::<RecordHeader>() + len;
    drop(links);
    reply.complete(OUTCOMES[usize::from(outcome)].map(|()| bytes));
    Ok(())
}
