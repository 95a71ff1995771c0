//! A network in memory. Packets and reads move only when the test says so.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use crate::base::Peer;
use crate::base::slab::{Id, Slab};
use crate::datatype::Buffer;
use crate::net::RemoteKey;
use crate::transport::ofi::{RemotePeers, RendezvousId};
use crate::transport::{Am, Fabric, HeaderWords, Kind, RemotePacket};

/// A link has no room while so many packets are on it.
const WINDOW: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Leg {
    Written,
    InFlight,
    Arrived,
}

struct Datagram {
    ends: [Peer; 2],
    leg: Leg,
    kind: Kind,
    header: HeaderWords,
    payload: Vec<u8>,
}

struct PostedRead {
    reader: Peer,
    message: RendezvousId,
    receive: Id,
    key: RemoteKey,
    into: Range<usize>,
}

#[derive(Default)]
pub struct NetworkState {
    /// Oldest first.
    packets: VecDeque<Datagram>,
    /// Each with a serial number, so that a stale key is seen.
    exposed: Slab<(u64, Range<usize>)>,
    serial: u64,
    reads: Vec<PostedRead>,
    /// What each rank's helper thread would serve.
    pub helpers: Vec<&'static RemotePeers>,
    /// Whether the provider refuses to register buffers.
    pub refuses: bool,
}

impl NetworkState {
    /// Moves one packet or one read on, of those that could. False if there is none.
    pub fn step(&mut self, choice: usize) -> bool {
        let flying =
            Vec::from_iter(self.packets.iter().filter(|it| it.leg == Leg::InFlight).map(|it| it.ends));
        let Some(choice) = choice.checked_rem(flying.len() + self.reads.len()) else { return false };
        match flying.get(choice) {
            Some(&ends) => self.on(ends, Leg::InFlight).take(1).for_each(|packet| packet.leg = Leg::Arrived),
            None => self.finish_read(choice - flying.len()),
        }
        true
    }

    fn on(&mut self, ends: [Peer; 2], leg: Leg) -> impl Iterator<Item = &mut Datagram> {
        self.packets.iter_mut().filter(move |packet| packet.ends == ends && packet.leg == leg)
    }

    fn finish_read(&mut self, index: usize) {
        let PostedRead { reader, message: (sender, _, word), receive, key, into } = self.reads.remove(index);
        let exposed = self.exposed.get(key.address as Id).filter(|((serial, _), _)| *serial == key.key);
        let ((_, from), _) = exposed.expect("a buffer is read after it was withdrawn");
        assert!(into.len() <= from.len());
        let [from, to] = [from.start, into.start].map(std::ptr::with_exposed_provenance_mut::<u8>);
        // SAFETY: the callers of `expose` and `read` have vouched for the two ranges.
        unsafe { to.copy_from_nonoverlapping(from, into.len()) };
        for (ends, leg, kind, request) in [
            ([reader, sender], Leg::InFlight, Kind::READ_BY_PEER, word),
            ([sender, reader], Leg::Arrived, Kind::READ_DONE, receive),
        ] {
            self.packets.push_back(Datagram {
                ends,
                leg,
                kind,
                header: HeaderWords::of(request),
                payload: Vec::new(),
            });
        }
    }

    /// Whether a peer may still read this memory, or a read write it.
    pub fn reaches(&self, bytes: &[u8]) -> bool {
        let mut ranges =
            self.exposed.iter().map(|(_, (_, range))| range).chain(self.reads.iter().map(|it| &it.into));
        ranges.any(|range| range.contains(&bytes.as_ptr().addr()))
    }

    pub fn is_empty(&self) -> bool {
        self.packets.is_empty() && self.reads.is_empty() && self.exposed.iter().next().is_none()
    }
}

/// One rank's access to it.
pub struct MemoryFabric {
    pub me: Peer,
    pub network: &'static Mutex<NetworkState>,
}

impl MemoryFabric {
    fn network(&self) -> MutexGuard<'_, NetworkState> {
        self.network.lock().unwrap()
    }
}

impl Fabric for MemoryFabric {
    fn has_room(&self, to: Peer) -> bool {
        self.network().packets.iter().filter(|it| it.ends == [self.me, to] && it.leg != Leg::Arrived).count()
            < WINDOW
    }

    fn write(
        &self,
        (to, _): (Peer, usize),
        kind: Kind,
        header: HeaderWords,
        data: &Buffer<'_>,
        range: Range<usize>,
    ) {
        let mut payload = vec![0; range.len()];
        Buffer::of_mut(&mut payload).copy_from(&data.slice(range.start, range.len()));
        self.network().packets.push_back(Datagram {
            ends: [self.me, to],
            leg: Leg::Written,
            kind,
            header,
            payload,
        });
    }

    fn flush(&self, to: Peer, _: bool) {
        self.network().on([self.me, to], Leg::Written).for_each(|packet| packet.leg = Leg::InFlight);
    }

    fn take_held(&self, _: usize, take: &mut dyn FnMut(RemotePacket<'_>)) {
        let is_mine = |packet: &Datagram| packet.ends[1] == self.me && packet.leg == Leg::Arrived;
        let mut network = self.network();
        let mine: VecDeque<_>;
        (mine, network.packets) = std::mem::take(&mut network.packets).into_iter().partition(is_mine);
        drop(network);
        for Datagram { ends: [from, _], kind, header, payload, .. } in mine {
            take(RemotePacket { from, kind, header, payload: &payload });
        }
    }

    fn ask(&self, to: Peer, am: Am, request: &[u8]) -> bool {
        // A request follows the packets before it.
        self.flush(to, false);
        self.network().on([self.me, to], Leg::InFlight).for_each(|packet| packet.leg = Leg::Arrived);
        let helper = self.network().helpers[to.index()];
        let reply = helper.serve(am, self.me, request);
        // Its round trip takes time.
        self.network().step(usize::MAX);
        reply
    }

    unsafe fn expose(&self, start: *mut u8, len: usize) -> Option<(RemoteKey, Id)> {
        let (mut network, start) =
            (Some(self.network()).filter(|it| !it.refuses)?, start.expose_provenance());
        network.serial += 1;
        let key = network.serial;
        let id = network.exposed.insert((key, start..start + len));
        Some((RemoteKey { key, address: id.into() }, id))
    }

    fn withdraw(&self, exposed: Id) {
        self.network().exposed.remove(exposed);
    }

    unsafe fn read(
        &self,
        message: RendezvousId,
        receive: Id,
        key: RemoteKey,
        into: *mut u8,
        len: usize,
    ) -> bool {
        let (mut network, start) = (self.network(), into.expose_provenance());
        let read = (!network.refuses).then_some(PostedRead {
            reader: self.me,
            message,
            receive,
            key,
            into: start..start + len,
        });
        read.map(|read| network.reads.push(read)).is_some()
    }

    fn is_reading(&self, message: RendezvousId) -> bool {
        self.network().reads.iter().any(|read| read.reader == self.me && read.message == message)
    }

    fn finish_reads(&self) {
        let mut network = self.network();
        while let Some(index) = network.reads.iter().position(|read| read.reader == self.me) {
            network.finish_read(index);
        }
    }
}
