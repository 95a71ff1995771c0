//! The lanes of this process, and their part in progress.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::lane::Lane;
use crate::base::Peer;
use crate::base::lock::Guard;
use crate::job::LANES;
use crate::runtime::{self, Context, Engine, Progress};
use crate::shm::Padded;
use crate::shm::biased::BiasedLock;
use crate::transport::{Am, RemotePacket, Transport};

/// A flood is over when fewer messages than this wait.
const STRAGGLERS: usize = 64;

static ALL: OnceLock<Lanes> = OnceLock::new();
/// Each lane's number of unexpected messages.
static UNRECEIVED: [Padded<AtomicUsize>; LANES] = [const { Padded(AtomicUsize::new(0)) }; LANES];

pub struct Lanes {
    lanes: [Padded<BiasedLock<Lane>>; LANES],
    pub engine: &'static Engine,
    pub transport: &'static Transport,
}

#[inline(always)]
pub fn lanes() -> &'static Lanes {
    ALL.get().expect("the engine is used before it is acquired")
}

#[inline(always)]
pub fn lane_of(context: Context) -> Guard<'static, Lane> {
    lanes().lock(context.lane())
}

/// The number of messages that have arrived, and that no receive has taken.
pub fn unreceived() -> usize {
    UNRECEIVED.iter().map(|count| count.load(Relaxed)).sum()
}

/// Sends an active message to a `Handler::Packet`, on the lane of a context. It never waits.
pub fn send_control(context: Context, to: Peer, am: Am, payload: &[u8]) {
    lane_of(context).send_control(to, am.into(), payload);
}

impl Lanes {
    /// Makes those of this process.
    pub fn install(transport: &'static Transport) {
        // SAFETY: the interfaces above let two threads in only after `allow_threads`.
        let lane =
            |number| Padded(unsafe { BiasedLock::new(Lane::new(transport, number, &UNRECEIVED[number])) });
        let lanes = || Self { lanes: std::array::from_fn(lane), engine: transport.engine, transport };
        runtime::set_progress(ALL.get_or_init(lanes));
    }

    #[inline(always)]
    pub fn lock(&self, number: usize) -> Guard<'_, Lane> {
        self.lanes[number].lock()
    }

    /// Takes one after the other.
    pub fn each(&self) -> impl Iterator<Item = Guard<'_, Lane>> {
        self.lanes.iter().map(|lane| lane.lock())
    }

    /// The same, but for those that other threads hold.
    fn each_free(&self) -> impl Iterator<Item = Guard<'_, Lane>> {
        self.lanes.iter().filter_map(|lane| lane.try_lock())
    }

    /// For the helper thread: runs `work` on each open lane that the program does not hold. Says whether that was all.
    pub fn visit_each(&self, mut work: impl FnMut(&mut Lane)) -> bool {
        let open = (0..LANES).filter(|number| self.engine.control.rx.open_lanes() & 1 << number != 0);
        open.filter(|&number| !self.lanes[number].try_visit(&mut work)).count() == 0
    }

    /// Gives a lane what the network has kept for it, and then a new packet. False if the lane is held.
    pub fn deliver(&self, number: usize, packet: Option<RemotePacket<'_>>) -> bool {
        let Some(mut lane) = self.lanes[number].try_lock() else { return false };
        lane.take_held();
        packet.into_iter().for_each(|packet| lane.take_remote(packet));
        true
    }

    /// Gives back the memory that has been idle for long.
    pub fn trim_idle(&self) {
        self.each_free().for_each(|mut lane| lane.trim_idle());
        if unreceived() < STRAGGLERS {
            self.transport.reserve.release_pages();
        }
    }
}

impl Progress for Lanes {
    #[inline(always)]
    fn engine(&self) -> &Engine {
        self.engine
    }

    #[inline(always)]
    fn advance_lanes(&self, lanes: u32, thorough: bool) -> bool {
        let (mut lanes, mut moved) = (lanes & self.engine.control.rx.open_lanes(), false);
        while lanes != 0 {
            // A lane that is held is being advanced by another thread.
            if let Some(mut lane) = self.lanes[lanes.trailing_zeros() as usize].try_lock() {
                moved |= lane.progress(thorough);
            }
            lanes &= lanes - 1;
        }
        moved
    }

    fn use_spare_time(&self) {
        self.each_free().for_each(|mut lane| lane.use_spare_time());
    }
}
