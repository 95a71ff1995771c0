//! How the program's threads send: active messages, and through [`Fabric`] the packets of their lanes.

use std::ops::Range;
use std::sync::MutexGuard;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, SeqCst};
use std::time::{Duration, Instant};

use super::fabric::{Fabric, RdmaRead, RemotePacket, RendezvousId};
use super::frame::{MAX_REQUEST, RecordHeader};
use super::links::Links;
use super::network::{OfiNetwork, network};
use crate::base::Peer;
use crate::base::counters::{Counter, count};
use crate::base::lock::lock;
use crate::base::slab::{Id, NONE};
use crate::datatype::Buffer;
use crate::net::RemoteKey;
use crate::runtime::{Hook, Point};
use crate::shm::Backoff;
use crate::transport::completion::{Completion, PendingReply};
use crate::transport::{Am, PacketHeader};

/// The most bytes of replies that one peer owes. So much may wait in its memory.
const MOST_OWED: usize = 1 << 20;
/// A sender that flow control has stopped polls for acknowledgments this often, even if it never waits.
const ACK_POLLS: Duration = Duration::from_micros(30);

/// Sends what coalescing has held back, once the program waits or tests.
static END_COALESCING: Hook = Hook::new(Point::Flush, |_| {
    if IS_COALESCING.load(Relaxed) && IS_COALESCING.swap(false, AcqRel) {
        let mut links = lock(&network().links);
        links.coalescer.end();
        links.push_all();
        network().release(links);
        END_COALESCING.disable();
    }
    false
});
/// Whether that hook is enabled. It is set under the lock of the links.
static IS_COALESCING: AtomicBool = AtomicBool::new(false);

/// When a request leaves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// Before its call returns.
    Now,
    /// Together with those that follow: when their frame is full, with the next wait, test or [`flush`], or
    /// within a millisecond or two.
    Soon,
}

/// Sends a request of two parts. It waits while too much is on its way to that peer, and meanwhile runs handlers but
/// neither lanes nor tasks.
pub fn submit(to: Peer, am: Am, pace: Pace, [head, data]: [&[u8]; 2], reply: Option<PendingReply>) {
    let (len, reply_len) = (head.len() + data.len(), reply.as_ref().map_or(0, PendingReply::bytes_expected));
    assert!(len.max(reply_len) <= MAX_REQUEST);
    let mut links = network().wait_until(|links| {
        let link = links.link(to);
        let is_stuck = pace == Pace::Now && !link.flow.is_open();
        link.is_awaited |= is_stuck;
        !is_stuck && (reply.is_none() || link.owed < MOST_OWED) && links.has_room(to)
    });
    let id = reply.map_or(NONE, |reply| {
        links.link(to).owed += size_of::<RecordHeader>() + reply_len;
        links.link(to).replies.insert((reply, reply_len))
    });
    let words = [id.into(), reply_len as u64];
    let header = RecordHeader { len: len as u32, lane: RecordHeader::REQUEST, kind: am as u16, words };
    let (front, back) = links.write(to, header).split_at_mut(head.len());
    front.copy_from_slice(head);
    back.copy_from_slice(data);
    if pace == Pace::Soon {
        return network().release(links);
    }
    links.push(to);
    network().release_after_send(links, to);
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
    let mut links = lock(&network().links);
    links.push_all();
    network().release(links);
}

impl OfiNetwork {
    /// Locks the links once `ready` says yes. Meanwhile it advances the network and nothing else, so what it waits for
    /// must take no more than the peers' helpers.
    fn wait_until(&self, mut ready: impl FnMut(&mut Links) -> bool) -> MutexGuard<'_, Links> {
        let (mut backoff, control) = (Backoff::polling(), self.engine.control);
        loop {
            let mut links = lock(&self.links);
            if ready(&mut links) {
                return links;
            }
            drop(links);
            self.helper.is_spared.store(true, Relaxed);
            if self.try_advance(None) {
                backoff.restart();
                continue;
            }
            if backoff.will_sleep() {
                self.hand_over();
            }
            backoff.pause(&control.wakeup, control.rx.oversubscription() > 0);
        }
    }

    /// [`Self::release`], and then polls if frames for a peer wait for acknowledgments that nobody has looked for lately.
    fn release_after_send(&self, links: MutexGuard<'_, Links>, to: Peer) {
        let (link, is_due) = (&links.peers[&to], |polled: Instant| polled.elapsed() >= ACK_POLLS);
        let polls = !link.queue.is_empty() && !link.flow.is_open() && links.status.polled.is_none_or(is_due);
        self.release(links);
        if polls {
            self.try_advance(None);
        }
    }
}

impl Fabric for OfiNetwork {
    fn has_room(&self, to: Peer) -> bool {
        lock(&self.links).has_room(to)
    }

    fn write(&self, to: Peer, lane: usize, header: PacketHeader, data: &Buffer<'_>, range: Range<usize>) {
        assert!(range.end <= data.len());
        let mut links = lock(&self.links);
        let place = links.write(to, RecordHeader::of_packet(lane, header.kind, header.words, range.len()));
        if !range.is_empty() {
            // SAFETY: the range is within the buffer, and as long as the place.
            unsafe { data.pack(range.start, place.as_mut_ptr(), place.len()) };
        }
    }

    fn flush(&self, to: Peer, may_coalesce: bool) {
        let mut links = lock(&self.links);
        if may_coalesce && !IS_COALESCING.swap(true, AcqRel) {
            END_COALESCING.enable();
        }
        if !(may_coalesce && links.coalescer.holds(to)) {
            links.push(to);
        }
        if may_coalesce {
            links.coalescer.resume();
        }
        self.release_after_send(links, to);
    }

    fn take_held(&self, lane: usize, take: &mut dyn FnMut(RemotePacket<'_>)) {
        self.inboxes.take(lane, take);
    }

    fn request(&self, to: Peer, request: &[u8]) -> bool {
        let completion = request_am(to, Am::Rendezvous, request, &[]);
        self.release(self.wait_until(|_| completion.is_done()));
        completion.bytes() == [1]
    }

    unsafe fn expose(&self, start: *mut u8, len: usize) -> Option<(RemoteKey, Id)> {
        let mut links = lock(&self.links);
        // SAFETY: the caller's promise.
        let region = unsafe { links.endpoint.register(start, len, true) }.ok()?;
        Some((region.key, links.posted.exposed.insert(region)))
    }

    fn withdraw(&self, exposed: Id) {
        let links = &mut *lock(&self.links);
        links.endpoint.release(links.posted.exposed.remove(exposed));
    }

    unsafe fn read(&self, read: RdmaRead) -> bool {
        let (mut links, start) = (lock(&self.links), std::ptr::with_exposed_provenance_mut(read.into.start));
        // SAFETY: the caller's promise.
        let Ok(region) = (unsafe { links.endpoint.register(start, read.into.len(), false) }) else {
            return false;
        };
        count(Counter::Fetches);
        self.engine.control.transfers.begun.fetch_add(1, SeqCst);
        let id = links.posted.reads.insert((read, region));
        links.posted.due_reads.push_back(id);
        links.post_reads();
        self.release(links);
        true
    }

    fn is_reading(&self, message: RendezvousId) -> bool {
        lock(&self.links).posted.reads.iter().any(|(_, (read, _))| read.message == message)
    }

    fn finish_reads(&self) {
        self.release(self.wait_until(|links| links.posted.reads.iter().next().is_none()));
    }
}
