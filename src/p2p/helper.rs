//! The thread that goes on with long messages while the program computes.
//!
//! It is started by the first long nonblocking call, and sleeps until a peer that waits for this rank wakes it. That
//! happens only where the peer cannot finish alone: a posted receive has yet to be matched, or the peer can neither map
//! the buffer nor use the kernel's copy. The thread then visits the lanes, and does only what needs nothing else: it
//! runs no handler, and uses no network.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::lane::Lane;
use super::lanes::lanes;
use super::transfer::RequestState;
use crate::base::counters::{self, Counter, count};
use crate::base::lock::lock;
use crate::job::threads;
use crate::runtime::engine;
use crate::shm::sync::enable_heavy_fence;
use crate::transport::AHEAD;

/// A rank wakes a peer's helper once its long messages have stood still for so long, and again after twice the time.
const PATIENCE: Duration = Duration::from_micros(200);
/// A helper goes back to sleep once nothing has moved for so long.
const LINGER: Duration = Duration::from_micros(100);
const FOR_GOOD: Duration = Duration::from_secs(1 << 30);

/// `Some(None)` if it could not be started. Messages then move only within MPI calls.
static HELPER: Mutex<Option<Option<JoinHandle<()>>>> = Mutex::new(None);
static STOPPING: AtomicBool = AtomicBool::new(false);

/// Since when a lane's long messages have stood still.
pub struct Stall {
    since: Instant,
    patience: Duration,
}

/// Lets peers wake the helper, for a long transfer that the program leaves under way.
pub fn stand_by() {
    engine().control.helper.is_wanted.store(true, Relaxed);
    lock(&HELPER).get_or_insert_with(|| threads::spawn_helper(help).ok());
}

/// Ends the thread, if there is one.
pub fn stop() {
    if let Some(helper) = lock(&HELPER).take().flatten() {
        STOPPING.store(true, Relaxed);
        engine().control.helper.wake();
        helper.join().expect("a panic ends the job");
        STOPPING.store(false, Relaxed);
    }
}

fn help() {
    let (control, mut has_fence) = (&engine().control.helper, None);
    loop {
        let armed = control.wakeup.arm();
        fence(SeqCst);
        if STOPPING.load(Relaxed) {
            return;
        }
        // A tool's listener may run only in the program's own calls.
        if control.is_called.swap(false, Relaxed)
            && !counters::has_listener()
            && *has_fence.get_or_insert_with(enable_heavy_fence)
        {
            work();
        } else {
            control.wakeup.sleep(armed, FOR_GOOD);
        }
    }
}

/// Visits the lanes until nothing moves, or the program is back in MPI.
fn work() {
    let (control, mut last_move) = (engine().control, Instant::now());
    while last_move.elapsed() < LINGER && control.is_away() {
        let mut moved = false;
        lanes().visit_each(|lane| moved |= lane.help());
        if moved {
            count(Counter::HelpedRounds);
            control.wakeup.wake();
            last_move = Instant::now();
        } else {
            std::thread::yield_now();
        }
    }
    // A call that comes meanwhile sets the flag after it has made its request.
    control.helper.is_wanted.swap(false, SeqCst);
    let mut has_long = false;
    if !lanes().visit_each(|lane| has_long |= lane.has_long_request()) || has_long {
        control.helper.is_wanted.store(true, Relaxed);
    }
}

impl Lane {
    /// A round of progress on the helper's thread.
    pub fn help(&mut self) -> bool {
        if self.has_piggybacks {
            return false;
        }
        self.channels.is_helped = true;
        let moved = self.take_messages() | self.flush_local();
        let moved = self.advance_descriptors(!moved) | moved;
        self.channels.is_helped = false;
        moved
    }

    fn has_long_request(&self) -> bool {
        self.requests.0.iter().any(|(_, slot)| match &slot.state {
            RequestState::Send(sending) => sending.data.len() > AHEAD,
            RequestState::Receive(receiving) => receiving.data.len() > AHEAD,
            _ => false,
        })
    }

    /// Wakes the helpers of the peers that long messages wait for. The caller has found nothing to do.
    pub fn call_helpers(&mut self) {
        let engine = self.channels.transport.engine;
        let mut peers =
            self.channels.descriptors.receivers().chain(self.receiving_from.iter().copied()).peekable();
        if peers.peek().is_none() {
            self.stall = None;
            return;
        }
        let turns = if engine.is_oversubscribed() { engine.job().locality.ranks_per_cpu() } else { 1 };
        let patience = PATIENCE * turns as u32;
        let stall = self.stall.get_or_insert_with(|| Stall { since: Instant::now(), patience });
        if stall.since.elapsed() >= stall.patience {
            stall.patience = 2 * stall.since.elapsed().min(Duration::from_millis(50));
            stall.since = Instant::now();
            let controls = peers.map(|peer| engine.peers.get(peer).control);
            controls
                .filter(|it| it.helper.is_wanted.load(Relaxed) && it.is_away())
                .for_each(|it| it.helper.wake());
        }
    }
}
