//! A network in memory. Packets and reads move only when the test says so.

use std::ops::Range;
use std::sync::Mutex;

use crate::base::Peer;
use crate::base::lock::lock;
use crate::base::slab::{Id, Slab};
use crate::datatype::Buffer;
use crate::net::RemoteKey;
use crate::transport::ofi::RemotePeers;
use crate::transport::{Fabric, HeaderWords, Kind, PacketHeader, RdmaRead, RemotePacket};

/// A link has no room while so many packets are on it.
const WINDOW: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Leg {
    Written,
    Sent,
    Arrived,
}

struct Datagram {
    ends: [Peer; 2],
    leg: Leg,
    header: PacketHeader,
    payload: Vec<u8>,
}

#[derive(Default)]
pub struct NetworkState {
    /// Oldest first.
    packets: Vec<Datagram>,
    /// Each with a serial number, so that a stale key is seen.
    exposed: Slab<(u64, Range<usize>)>,
    serial: u64,
    /// Each with its reader.
    reads: Vec<(Peer, RdmaRead)>,
    /// What each rank's helper thread would serve.
    pub helpers: Vec<&'static RemotePeers>,
    /// Whether the provider refuses to register buffers.
    pub refuses: bool,
}

impl NetworkState {
    /// Moves one packet or one read on, of those that could. False if there is none.
    pub fn step(&mut self, choice: usize) -> bool {
        let flying: Vec<_> = self.packets.iter().filter(|it| it.leg == Leg::Sent).map(|it| it.ends).collect();
        let Some(choice) = choice.checked_rem(flying.len() + self.reads.len()) else { return false };
        match flying.get(choice) {
            Some(&ends) => self.on(ends, Leg::Sent).take(1).for_each(|packet| packet.leg = Leg::Arrived),
            None => self.finish_read(choice - flying.len()),
        }
        true
    }

    fn on(&mut self, ends: [Peer; 2], leg: Leg) -> impl Iterator<Item = &mut Datagram> {
        self.packets.iter_mut().filter(move |packet| packet.ends == ends && packet.leg == leg)
    }

    fn finish_read(&mut self, index: usize) {
        let (reader, RdmaRead { message: (sender, _, word), receive, key, into }) = self.reads.remove(index);
        let exposed = self.exposed.get(key.address as Id).filter(|((serial, _), _)| *serial == key.key);
        let ((_, from), _) = exposed.expect("a buffer is read after it was withdrawn");
        assert!(into.len() <= from.len());
        let [from, to] = [from.start, into.start].map(std::ptr::with_exposed_provenance_mut::<u8>);
        // SAFETY: the callers of `expose` and `read` have vouched for the two ranges.
        unsafe { to.copy_from_nonoverlapping(from, into.len()) };
        let mut add = |ends, leg, kind, request| {
            let header = PacketHeader { kind, words: HeaderWords::of(request) };
            self.packets.push(Datagram { ends, leg, header, payload: Vec::new() });
        };
        add([reader, sender], Leg::Sent, Kind::READ_BY_PEER, word);
        add([sender, reader], Leg::Arrived, Kind::READ_DONE, receive);
    }

    /// Whether a peer may still read this memory, or a read write it.
    pub fn reaches(&self, bytes: &[u8]) -> bool {
        let mut ranges =
            self.exposed.iter().map(|(_, it)| &it.1).chain(self.reads.iter().map(|it| &it.1.into));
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

impl Fabric for MemoryFabric {
    fn has_room(&self, to: Peer) -> bool {
        let is_out = |it: &&Datagram| it.ends == [self.me, to] && it.leg != Leg::Arrived;
        lock(self.network).packets.iter().filter(is_out).count() < WINDOW
    }

    fn write(&self, to: Peer, _: usize, header: PacketHeader, data: &Buffer<'_>, range: Range<usize>) {
        let (ends, mut payload) = ([self.me, to], vec![0; range.len()]);
        Buffer::of_mut(&mut payload).copy_from(&data.slice(range.start, range.len()));
        lock(self.network).packets.push(Datagram { ends, leg: Leg::Written, header, payload });
    }

    fn flush(&self, to: Peer, _: bool) {
        lock(self.network).on([self.me, to], Leg::Written).for_each(|packet| packet.leg = Leg::Sent);
    }

    fn take_held(&self, _: usize, take: &mut dyn FnMut(RemotePacket<'_>)) {
        let is_mine = |packet: &mut Datagram| packet.ends[1] == self.me && packet.leg == Leg::Arrived;
        let mine = Vec::from_iter(lock(self.network).packets.extract_if(.., is_mine));
        for Datagram { ends: [from, _], header: PacketHeader { kind, words }, payload, .. } in mine {
            take(RemotePacket { from, kind, words, payload: &payload });
        }
    }

    fn request(&self, to: Peer, request: &[u8]) -> bool {
        // A request follows the packets before it.
        self.flush(to, false);
        lock(self.network).on([self.me, to], Leg::Sent).for_each(|packet| packet.leg = Leg::Arrived);
        let helper = lock(self.network).helpers[to.index()];
        let reply = helper.serve(self.me, request).unwrap();
        // Its round trip takes time.
        lock(self.network).step(usize::MAX);
        reply
    }

    unsafe fn expose(&self, start: *mut u8, len: usize) -> Option<(RemoteKey, Id)> {
        let (mut network, start) = (lock(self.network), start.expose_provenance());
        (!network.refuses).then_some(())?;
        network.serial += 1;
        let key = network.serial;
        let id = network.exposed.insert((key, start..start + len));
        Some((RemoteKey { key, address: id.into() }, id))
    }

    fn withdraw(&self, exposed: Id) {
        lock(self.network).exposed.remove(exposed);
    }

    unsafe fn read(&self, read: RdmaRead) -> bool {
        let refuses = lock(self.network).refuses;
        lock(self.network).reads.extend((!refuses).then_some((self.me, read)));
        !refuses
    }

    fn is_reading(&self, message: (Peer, usize, Id)) -> bool {
        lock(self.network).reads.iter().any(|(reader, read)| *reader == self.me && read.message == message)
    }

    fn finish_reads(&self) {
        let mut network = lock(self.network);
        while let Some(index) = network.reads.iter().position(|&(reader, _)| reader == self.me) {
            network.finish_read(index);
        }
    }
}
