//! The ranks of a job in one thread, and the record of what they were asked to do.
//!
//! Each message has its number as its tag, so a receive's status says which one it got.

use std::any::Any;
use std::cell::Cell;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, MutexGuard};

use super::network::{MemoryFabric, NetworkState};
use crate::base::error::error;
use crate::base::slab::Id;
use crate::base::{ErrorClass, Peer, Rank, Settings};
use crate::datatype::Buffer;
use crate::job::{JobMemory, Membership};
use crate::p2p::lane::Lane;
use crate::p2p::matching::MatchKey;
use crate::p2p::progress::Interception;
use crate::p2p::{Mode, Status};
use crate::runtime::{Context, Engine, Envelope, Pattern, scramble};
use crate::shm::MemoryFile;
use crate::shm::hot::{SharedRange, Usage};
use crate::topo::testing::{joined, placed};
use crate::transport::{Fabric, MAX_PAYLOAD, Transport};

pub const LONGEST: usize = 300_000;
/// What a receive's buffer holds at first. One such byte follows it.
const BLANK: u8 = 0xa5;

/// The data of a message.
fn contents(message: usize, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u64>> =
        LazyLock::new(|| (0..LONGEST as u64 / 8 + 512).map(scramble).collect());
    &bytemuck::cast_slice(&NOISE)[message % 4093..][..len]
}

/// Shares two of three buffers, all of whose bytes then pass through their room in the job's memory, as a hot one's ends do.
fn share(job: &'static Membership, range: Range<usize>, _: Usage) -> Option<SharedRange> {
    thread_local!(static CALLS: Cell<u64> = const { Cell::new(0) });
    let is_shared = !scramble(CALLS.replace(CALLS.get() + 1)).is_multiple_of(3);
    let offset = is_shared.then(|| job.memory.reserve(range.len()).unwrap())?.offset;
    Some(SharedRange { offset, shared: range.start..range.start, is_new: false, hold: None })
}

/// A send or a receive.
pub struct TestRequest {
    pub rank: usize,
    request: Option<Id>,
    /// It is freed as soon as its owner may do that.
    buffer: Option<Vec<u8>>,
    pub outcome: Option<Result<Status, ErrorClass>>,
    is_abandoned: bool,
    pub call: Call,
}

/// `claimed` is what a matched probe has found, until its receive starts.
#[derive(Clone, Copy)]
pub enum Call {
    Send { to: usize, len: usize },
    Receive { pattern: Pattern, claimed: Option<Id> },
}

/// Values that the ranks hold as `'static`. They are dropped last, in reverse order.
#[derive(Default)]
struct Statics(Vec<*mut dyn Any>);

impl Statics {
    fn keep<T: Any>(&mut self, value: T) -> &'static T {
        let value = Box::into_raw(Box::new(value));
        self.0.push(value);
        // SAFETY: only the lanes and later values hold it, and those are dropped before it.
        unsafe { &*value }
    }
}

impl Drop for Statics {
    fn drop(&mut self) {
        // SAFETY: `keep` made these boxes.
        self.0.iter().rev().for_each(|&value| drop(unsafe { Box::from_raw(value) }));
    }
}

pub struct TestJob {
    pub lanes: Vec<Lane>,
    pub transfers: Vec<TestRequest>,
    network: &'static Mutex<NetworkState>,
    seed: u64,
    _statics: Statics,
}

impl TestJob {
    /// A job with so many ranks on each node, each of which buffers `budget` bytes.
    pub fn new(nodes: &[usize], budget: usize, seed: u64) -> Self {
        let (mut statics, size) = (Statics::default(), nodes.iter().sum());
        let (network, file) = (statics.keep(Mutex::<NetworkState>::default()), MemoryFile::create().unwrap());
        let locality = joined(nodes.iter().map(|&ranks| placed("pack:1 core:8", "", ranks)).collect(), false);
        let mut settings = Settings::default();
        settings.buffer_budget.bytes = budget;
        let lanes = (0..size).map(|rank| {
            let me = Peer(rank as u32);
            let memory = JobMemory::open(file.as_fd().try_clone_to_owned().unwrap().into(), size).unwrap();
            let locality = locality.clone().seen_from(locality.node(me));
            let job = statics.keep(Membership::in_test(rank, memory, settings.clone(), locality));
            let engine = statics.keep(Engine::new(job));
            let fabric: &dyn Fabric = statics.keep(MemoryFabric { me, network });
            let transport = statics.keep({
                let mut transport = Transport::new(engine, Some(fabric));
                transport.share = share;
                transport
            });
            network.lock().unwrap().helpers.push(transport.network());
            Lane { errors_are_fatal: false, ..Lane::new(transport, 0, statics.keep(AtomicUsize::new(0))) }
        });
        Self { lanes: lanes.collect(), transfers: Vec::new(), network, seed, _statics: statics }
    }

    /// A seeded number below `limit`.
    pub fn pick(&mut self, limit: usize) -> usize {
        self.seed = scramble(self.seed);
        self.seed as usize % limit
    }

    pub fn network(&self) -> MutexGuard<'static, NetworkState> {
        self.network.lock().unwrap()
    }

    fn add(&mut self, rank: usize, call: Call, mut buffer: Vec<u8>, len: usize) -> (usize, Buffer<'static>) {
        // SAFETY: `reap` and `withdraw` free it only when the request has let go of it.
        let data = unsafe { Buffer::bytes(buffer.as_mut_ptr(), len) };
        let (buffer, (request, outcome, is_abandoned)) = (Some(buffer), Default::default());
        self.transfers.push(TestRequest { rank, request, buffer, outcome, is_abandoned, call });
        (self.transfers.len() - 1, data)
    }

    /// Starts a send as `isend` does, and gives its number.
    pub fn send(&mut self, from: usize, to: usize, len: usize, mode: Mode) -> usize {
        let (number, data) =
            self.add(from, Call::Send { to, len }, contents(self.transfers.len(), len).into(), len);
        let (lane, to, envelope) = (&mut self.lanes[from], Peer(to as u32), envelope(from, number));
        if mode == Mode::Standard && lane.try_send(to, envelope, &data) {
            self.end(number, Ok(Status::empty(Context::WORLD, false)));
        } else {
            self.transfers[number].request = Some(lane.start_send(to, envelope, data, mode, None));
        }
        self.reap();
        number
    }

    fn add_receive(&mut self, rank: usize, pattern: Pattern, room: usize) -> (usize, Buffer<'static>) {
        self.add(rank, Call::Receive { pattern, claimed: None }, vec![BLANK; room + 1], room)
    }

    /// Starts a receive, and gives its number. One that `blocks` first tries the ring, as `recv` does.
    pub fn receive(&mut self, rank: usize, pattern: Pattern, room: usize, blocks: bool) -> usize {
        let (number, data) = self.add_receive(rank, pattern, room);
        match blocks.then(|| self.lanes[rank].intercept(pattern.into(), &data)) {
            Some(Interception::Received(status)) => self.end(number, Ok(status)),
            _ => self.transfers[number].request = Some(self.lanes[rank].start_receive(pattern.into(), &data)),
        }
        self.reap();
        number
    }

    /// Makes a matched probe. [`Self::receive_claimed`] goes on with what it finds.
    pub fn claim(&mut self, rank: usize, pattern: Pattern) {
        if let Some(message) = self.lanes[rank].claim(pattern.into()) {
            let (number, _) =
                self.add_receive(rank, pattern, self.lanes[rank].unexpected.all[message].rts.len);
            self.transfers[number].call = Call::Receive { pattern, claimed: Some(message) };
        }
    }

    pub fn receive_claimed(&mut self, number: usize) {
        let TestRequest { rank, request, buffer, call, .. } = &mut self.transfers[number];
        if let (Call::Receive { claimed, .. }, Some(buffer)) = (call, buffer)
            && let Some(message) = claimed.take()
        {
            // SAFETY: as in `add`.
            let data = unsafe { Buffer::bytes(buffer.as_mut_ptr(), buffer.len() - 1) };
            *request = Some(self.lanes[*rank].receive_unexpected(message, data));
        }
    }

    /// Runs `act` on a transfer's request, if it still has one, and says whether it did.
    fn with_request(&mut self, number: usize, act: impl FnOnce(&mut Lane, Id)) -> bool {
        let TestRequest { rank, request, .. } = self.transfers[number];
        request.map(|id| act(&mut self.lanes[rank], id)).is_some()
    }

    pub fn cancel(&mut self, number: usize) {
        self.with_request(number, |lane, id| lane.cancel(id).unwrap());
        self.reap();
        let TestRequest { call, request, .. } = self.transfers[number];
        assert!(matches!(call, Call::Receive { .. }) || request.is_none(), "a cancelled send ends at once");
    }

    /// Takes a transfer's buffer back, as a collective does after an error.
    pub fn withdraw(&mut self, number: usize) {
        self.reap();
        let detaches = matches!(self.transfers[number].call, Call::Send { .. }) && self.pick(2) == 0;
        let let_go = if detaches { Lane::detach_send } else { Lane::withdraw_buffer };
        if self.with_request(number, |lane, id| let_go(lane, id).unwrap()) {
            self.free_buffer(number);
        }
    }

    /// Drops the request of a send.
    pub fn abandon(&mut self, number: usize) {
        if matches!(self.transfers[number].call, Call::Send { .. })
            && self.with_request(number, |lane, id| lane.requests.abandon(id))
        {
            (self.transfers[number].request, self.transfers[number].is_abandoned) = (None, true);
        }
    }

    pub fn lose(&mut self, rank: usize, peer: usize) {
        self.lanes[rank].lose_peer(Peer(peer as u32), error!(ProcAborted, "the peer is lost"));
    }

    /// Makes a rank's allocations of shared memory fail, or work again.
    pub fn set_exhausted(&self, rank: usize, is_exhausted: bool) {
        self.lanes[rank].channels.transport.engine.job().memory.is_exhausted.store(is_exhausted, Relaxed);
    }

    /// Grows a rank's budget, and gives the number of messages that it then pulls.
    pub fn grow_budget(&mut self, rank: usize) -> usize {
        let transport = self.lanes[rank].channels.transport;
        transport.reserve.enlarge(transport.engine.job());
        self.lanes[rank].pull_all()
    }

    pub fn progress(&mut self, rank: usize) -> bool {
        let thorough = self.pick(4) == 0;
        let helps = self.pick(4) == 0;
        let moved = helps && self.lanes[rank].help() || self.lanes[rank].progress(thorough);
        self.lanes[rank].take_held();
        self.reap();
        moved
    }

    pub fn step_network(&mut self) -> bool {
        let choice = self.pick(1 << 16);
        self.network().step(choice)
    }

    /// Makes progress everywhere until nothing moves.
    pub fn settle(&mut self) {
        let mut idle = 0;
        while idle < 2 {
            let moved =
                (0..self.lanes.len()).fold(self.step_network(), |moved, rank| self.progress(rank) | moved);
            idle = if moved { 0 } else { idle + 1 };
        }
    }

    /// Takes the outcome of each request that has ended.
    fn reap(&mut self) {
        for number in 0..self.transfers.len() {
            let TestRequest { rank, request: Some(id), .. } = self.transfers[number] else { continue };
            let requests = &mut self.lanes[rank].requests;
            if let Some(outcome) = requests.outcome(id).map(|it| it.map_err(|error| error.class())) {
                requests.0.remove(id);
                self.end(number, outcome);
            }
        }
    }

    fn end(&mut self, number: usize, outcome: Result<Status, ErrorClass>) {
        let transfer = &self.transfers[number];
        if let (Call::Receive { pattern, .. }, Ok(status)) = (transfer.call, outcome) {
            if !status.cancelled {
                let TestRequest { rank: from, call, .. } = self.transfers[status.tag as usize];
                assert!(matches!(call, Call::Send { to, len } if to == transfer.rank && len == status.sent));
                assert!(status.source == Rank(from as u32) && accepts(pattern, from, status.tag as usize));
            }
            if let Some(buffer) = &transfer.buffer {
                assert_eq!(status.bytes, status.sent.min(buffer.len() - 1));
                assert!(buffer[..status.bytes] == *contents(status.tag as usize, status.bytes), "wrong data");
                assert_eq!(buffer[status.bytes], BLANK, "a receive has written past its message");
            }
        }
        self.free_buffer(number);
        let transfer = &mut self.transfers[number];
        assert!(transfer.outcome.replace(outcome).is_none());
        transfer.request = None;
    }

    fn free_buffer(&mut self, number: usize) {
        if let Some(mut buffer) = self.transfers[number].buffer.take() {
            assert!(!self.network().reaches(&buffer), "a buffer is given back before it is withdrawn");
            // Without a sanitizer, this shows a later read.
            buffer.fill(0);
            std::hint::black_box(buffer);
        }
    }

    pub fn is_broken(&mut self, rank: usize, peer: usize) -> bool {
        self.lanes[rank].endpoints.has_failed(Peer(peer as u32))
            || self.lanes[peer].endpoints.has_failed(Peer(rank as u32))
    }

    fn pairs(&self) -> Vec<(usize, usize)> {
        (0..self.lanes.len()).flat_map(|rank| (0..self.lanes.len()).map(move |peer| (rank, peer))).collect()
    }

    /// Receives all that is left, and cancels the receives that nothing matches.
    pub fn receive_rest(&mut self) {
        (0..self.transfers.len()).for_each(|number| self.receive_claimed(number));
        let mut is_over = false;
        while !std::mem::replace(&mut is_over, true) {
            self.settle();
            for (rank, peer) in self.pairs() {
                // A launcher would tell the other end of a failure.
                if self.is_broken(rank, peer) && !self.lanes[rank].endpoints.has_failed(Peer(peer as u32)) {
                    self.lose(rank, peer);
                    is_over = false;
                }
                let pattern = pattern(Some(peer), None);
                while let Some(message) = self.lanes[rank].find(pattern.into()) {
                    self.receive(rank, pattern, self.lanes[rank].unexpected.all[message].rts.len, false);
                    is_over = false;
                }
            }
        }
        for number in 0..self.transfers.len() {
            if matches!(self.transfers[number].call, Call::Receive { .. }) {
                self.cancel(number);
            }
        }
    }

    /// Ends the job, and checks all that has happened in it. Gives the number of requests that have failed.
    pub fn finish(mut self) -> usize {
        (0..self.lanes.len()).for_each(|rank| self.set_exhausted(rank, false));
        self.receive_rest();
        self.check_credit();
        let failed = self.check_matches();
        self.check_nothing_is_left();
        failed
    }

    /// Each sender has its own credit back, which pays for seven of the longest eager messages.
    fn check_credit(&mut self) {
        for (from, to) in self.pairs() {
            if !self.is_broken(from, to) && self.lanes[from].endpoints.get(Peer(to as u32)).is_some() {
                let sends = [(); 7].map(|()| self.send(from, to, MAX_PAYLOAD, Mode::Standard));
                self.settle();
                assert!(sends.iter().all(|&send| self.transfers[send].outcome.is_some()), "credit is lost");
            }
        }
        self.receive_rest();
    }

    fn check_matches(&mut self) -> usize {
        let mut receiver_of = vec![None; self.transfers.len()];
        let mut failed = 0;
        for number in 0..self.transfers.len() {
            let TestRequest { rank, call, outcome, is_abandoned, .. } = self.transfers[number];
            assert!(outcome.is_some() || is_abandoned, "transfer {number} never ends");
            match (call, outcome) {
                (Call::Receive { .. }, Some(Ok(status))) if !status.cancelled => {
                    assert!(receiver_of[status.tag as usize].replace(number).is_none(), "received twice");
                }
                (_, Some(Err(_))) => {
                    let may_fail = |peer| !matches!(call, Call::Send { to, .. } if to != peer);
                    assert!((0..self.lanes.len()).any(|peer| may_fail(peer) && self.is_broken(rank, peer)));
                    failed += 1;
                }
                _ => {}
            }
        }
        let mut earlier = Vec::new();
        for (number, receiver) in receiver_of.into_iter().enumerate() {
            let TestRequest { rank, call: Call::Send { to, .. }, outcome, .. } = self.transfers[number]
            else {
                continue;
            };
            let is_cancelled = matches!(outcome, Some(Ok(status)) if status.cancelled);
            let Some(receive) = receiver else {
                assert!(is_cancelled || self.is_broken(rank, to), "message {number} is lost");
                continue;
            };
            assert!(!is_cancelled, "message {number} is both cancelled and received");
            let Call::Receive { pattern, .. } = self.transfers[receive].call else { unreachable!() };
            let overtakes = |&(ends, message, its_receive): &(_, usize, usize)| {
                ends == (rank, to) && its_receive > receive && accepts(pattern, rank, message)
            };
            assert!(!earlier.iter().any(overtakes), "message {number} has overtaken another");
            earlier.push(((rank, to), number, receive));
        }
        failed
    }

    fn check_nothing_is_left(mut self) {
        assert!(self.network().is_empty());
        for lane in &mut self.lanes {
            assert!(lane.requests.0.iter().next().is_none() && lane.unexpected.all.iter().next().is_none());
            assert!(lane.posted.is_empty() && lane.blocked.is_empty() && lane.receiving_from.is_empty());
            assert!(lane.endpoints.iter_mut().all(|it| it.is_clear() && it.awaiting_cts.iter().count() == 0));
        }
        for (rank, peer) in self.pairs() {
            self.lose(rank, peer);
            // SAFETY: no rank does anything more.
            assert!(unsafe { self.lanes[rank].close(Peer(peer as u32)) });
        }
        assert!(self.lanes.iter().all(|lane| lane.channels.descriptors.receivers().next().is_none()));
        for transport in Vec::from_iter(self.lanes.drain(..).map(|lane| lane.channels.transport)) {
            assert_eq!([transport.engine.control.lent.load(Relaxed), transport.reserve.used()], [0, 0]);
        }
    }
}

pub fn pattern(from: Option<usize>, message: Option<usize>) -> Pattern {
    let (source, tag) = (from.map(|from| Rank(from as u32)), message.map(|it| it as i32));
    Pattern { context: Context::WORLD, source, tag }
}

fn envelope(from: usize, message: usize) -> Envelope {
    Envelope { context: Context::WORLD, source: Rank(from as u32), tag: message as i32 }
}

fn accepts(pattern: Pattern, from: usize, message: usize) -> bool {
    MatchKey::from(pattern).accepts(envelope(from, message))
}
