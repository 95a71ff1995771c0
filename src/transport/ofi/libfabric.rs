//! The [`Fabric`] that libfabric gives.

use std::ops::Range;

use super::am::request_am;
use super::fabric::{Fabric, RemotePacket, RendezvousId};
use super::rx::packet_head;
use super::{Network, lock};
use crate::base::Peer;
use crate::base::slab::Id;
use crate::datatype::Buffer;
use crate::net::RemoteKey;
use crate::transport::handlers::Am;
use crate::transport::packet::{HeaderWords, Kind};

impl Fabric for Network {
    fn has_room(&self, to: Peer) -> bool {
        self.lock_links().has_room(to)
    }

    fn write(
        &self,
        (to, lane): (Peer, usize),
        kind: Kind,
        words: HeaderWords,
        data: &Buffer<'_>,
        range: Range<usize>,
    ) {
        assert!(range.end <= data.len());
        let mut links = self.lock_links();
        let place = links.write(to, packet_head(lane, kind, words, range.len()));
        if !range.is_empty() {
            // SAFETY: the range is within the buffer, and as long as the place.
            unsafe { data.pack(range.start, place.as_mut_ptr(), place.len()) };
        }
    }

    fn flush(&self, to: Peer, may_coalesce: bool) {
        if may_coalesce { self.lock_links().send_or_hold(to) } else { self.lock_links().send(to) }
    }

    fn take_held(&self, lane: usize, take: &mut dyn FnMut(RemotePacket<'_>)) {
        self.inboxes.take(lane, take);
    }

    fn ask(&self, to: Peer, am: Am, request: &[u8]) -> bool {
        let completion = request_am(to, am, request, &[]);
        self.wait_until(|_| completion.is_done()).finish();
        completion.bytes() == [1]
    }

    unsafe fn expose(&self, start: *mut u8, len: usize) -> Option<(RemoteKey, Id)> {
        // SAFETY: the caller's promise.
        let region = unsafe { self.lock_links().endpoint.register(start, len, true) }.ok()?;
        Some((region.key(), lock(&self.exposed).insert(region)))
    }

    fn withdraw(&self, exposed: Id) {
        let region = lock(&self.exposed).remove(exposed);
        self.lock_links().endpoint.release(region);
    }

    unsafe fn read(
        &self,
        message: RendezvousId,
        receive: Id,
        key: RemoteKey,
        into: *mut u8,
        len: usize,
    ) -> bool {
        let mut links = self.lock_links();
        // SAFETY: the caller's promise.
        let started = unsafe { links.fetch(message, receive, key, into, len) };
        links.finish();
        started
    }

    fn is_reading(&self, message: RendezvousId) -> bool {
        self.lock_links().fetches.includes(message)
    }

    fn finish_reads(&self) {
        self.wait_until(|links| links.fetches.is_idle()).finish();
    }
}
