//! A waiting thread's side of the questions that find deadlocks (`job::memory::deadlock_probe`).
//!
//! A thread that sees a new question goes through its wait once more, while all that it looks at and
//! finds unfinished is noted. If nothing has moved by then, those notes are its testimony.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use nix::time::ClockId;
use nix::unistd::{Pid, gettid};

use super::interrupts;
use crate::base::lock::threaded;
use crate::base::{Peer, calls};
use crate::job::memory::deadlock_probe::{HeldCall, Liveness, WaitState};
use crate::job::wait_graph::{self, RankReport, RankState};
use crate::job::{self, threads};
use crate::p2p::receive::{attend_backlog, grow_aloud, grow_budget, lacks_budget};
use crate::runtime::{Context, Engine, Envelope, ExternalWork, Pattern};
use crate::shm::Backoff;

/// The most notes of one thread.
const NOTES: usize = 16;
/// So many notes without a use show that a thread has left its wait unheard.
const STRAYS: u32 = 1 << 16;
/// A thread that tests is judged by so many fruitless tests.
const POLLS: u32 = 16;
/// It computes, and does not just poll, if it uses more processor time than this for each.
const POLL_TIME: Duration = Duration::from_micros(50);
/// A process without a launcher asks itself once it has slept so long.
const ALONE: Duration = Duration::from_secs(1);

/// Something unfinished that a wait has looked at.
#[derive(Clone, PartialEq)]
pub enum Awaited {
    /// A request, by its number.
    Request(u32),
    Probe(Pattern),
    /// Words that follow the call's name, and the process that they are about.
    Other(String, Option<Peer>),
    /// The same for a wait that `--check` has added.
    Held(HeldCall, String, Option<Peer>),
    /// The messages in a private context. The program knows them by these words, and by a communicator, a
    /// partner (as the source) and a tag.
    Private(Context, &'static str, Envelope),
}

/// How a thread waits.
#[derive(Clone, Copy, PartialEq)]
pub enum WaitMode {
    /// With `on_memory`, any thread's plain store can end the wait.
    Sleeps { stretch: u32, on_memory: bool },
    /// It tests again and again.
    Polls,
}

/// What one thread waits for.
#[derive(Clone)]
pub struct ThreadWait {
    pub call: u32,
    pub mode: WaitMode,
    pub awaited: Vec<Awaited>,
}

impl ThreadWait {
    fn is_on_memory(&self) -> bool {
        matches!(self.mode, WaitMode::Sleeps { on_memory: true, .. })
    }
}

/// Puts testimonies into words. That takes knowledge of communicators, which lies above this layer.
pub type Narrator = fn(&[ThreadWait], Liveness) -> WaitState;

static NARRATOR: OnceLock<Narrator> = OnceLock::new();
/// Whether a thread may be taking notes.
static NOTING: AtomicBool = AtomicBool::new(false);
static HEARING: Mutex<Hearing> =
    Mutex::new(Hearing { question: 0, stretches: 0, strays: 0, threads: Vec::new() });

struct Hearing {
    question: u32,
    /// The rank's count of them when it first saw the question.
    stretches: u32,
    strays: u32,
    threads: Vec<Thread>,
}

struct Thread {
    id: Pid,
    testimony: ThreadWait,
    /// Its fruitless rounds since it saw the question, and its processor time then.
    rounds: u32,
    used: Duration,
    heard: bool,
}

pub fn narrate_with(narrator: Narrator) {
    NARRATOR.get_or_init(|| narrator);
}

fn hearing() -> MutexGuard<'static, Hearing> {
    HEARING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Says that a wait has looked at something and found it unfinished. As a rule it costs one load.
#[inline(always)]
pub fn awaiting(what: impl FnOnce() -> Awaited) {
    if NOTING.load(Relaxed) {
        note(what());
    }
}

#[cold]
fn note(what: Awaited) {
    let (mut hearing, id) = (hearing(), gettid());
    let thread = hearing.threads.iter_mut().find(|thread| thread.id == id && !thread.heard);
    match thread.map(|thread| &mut thread.testimony.awaited) {
        Some(notes) if notes.len() < NOTES && !notes.contains(&what) => notes.push(what),
        _ => {
            hearing.strays += 1;
            NOTING.store(hearing.strays < STRAYS, Relaxed);
        }
    }
}

/// A thread's time of sleep, from when it stops yielding until something moves.
pub struct Stretch {
    manner: WaitMode,
    /// The last question that it need not answer.
    heard: u32,
    began: Instant,
    last_heard: Instant,
}

impl Stretch {
    #[cold]
    pub fn begin(engine: &Engine, idle: &Backoff) -> Self {
        let witness = &engine.control.probe;
        let heard = witness.question().wrapping_sub(witness.is_asked().into());
        let now = Instant::now();
        let manner = WaitMode::Sleeps { stretch: witness.begin_sleep(), on_memory: idle.is_polling() };
        Self { manner, heard, began: now, last_heard: now }
    }

    /// Serves a new question, and says whether the thread is to look for work again before it sleeps.
    #[cold]
    pub fn attend(&mut self, engine: &Engine) -> bool {
        let witness = &engine.control.probe;
        attend_backlog();
        if !job::has_launcher() && witness.question() == self.heard && self.last_heard.elapsed() >= ALONE {
            witness.ask(false);
            engine.control.wakeup.interrupt_sleep();
        }
        let question = witness.question();
        if question == self.heard {
            return false;
        }
        let Some(account) = testify(engine, question, self.manner) else { return true };
        (self.heard, self.last_heard) = (question, Instant::now());
        if !job::has_launcher() {
            judge_alone(engine, account, self.began.elapsed());
        }
        false
    }
}

/// Serves a question after a test that found nothing.
#[cold]
pub fn attend_poll(engine: &Engine) {
    // Whoever gives it work from now on leaves a trace.
    engine.control.wakeup.arm();
    testify(engine, engine.control.probe.question(), WaitMode::Polls);
}

/// Counts a fruitless round of the calling thread. After enough of them, answers the question.
fn testify(engine: &Engine, question: u32, manner: WaitMode) -> Option<WaitState> {
    static ANSWERING: Mutex<()> = Mutex::new(());
    let (witness, id) = (&engine.control.probe, gettid());
    let used = ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from);
    if witness.take_request_to_grow() {
        grow_budget();
    }
    // Not under the hearing's own lock, which notes take while they hold a lane.
    let _answering = ANSWERING.lock().unwrap_or_else(PoisonError::into_inner);
    let mut hearing = hearing();
    if hearing.question != question {
        *hearing = Hearing { question, stretches: witness.sleeps(), strays: 0, threads: Vec::new() };
    }
    let Some(thread) =
        hearing.threads.iter_mut().find(|thread| thread.id == id && thread.testimony.mode == manner)
    else {
        hearing.threads.retain(|thread| thread.id != id);
        let testimony = ThreadWait {
            call: calls::current(&engine.control.status.call),
            mode: manner,
            awaited: Vec::new(),
        };
        hearing.threads.push(Thread { id, testimony, rounds: 0, used, heard: false });
        NOTING.store(true, Relaxed);
        return None;
    };
    thread.rounds += 1;
    if manner == WaitMode::Polls && thread.rounds < POLLS {
        return None;
    }
    thread.heard = true;
    let computes = manner == WaitMode::Polls && used - thread.used > POLL_TIME * thread.rounds;
    let heard = hearing.threads.iter().filter(|thread| thread.heard);
    let testimonies: Vec<_> = heard.map(|thread| thread.testimony.clone()).collect();
    NOTING.store(testimonies.len() < hearing.threads.len(), Relaxed);
    let moved = computes || hearing.stretches != witness.sleeps();
    drop(hearing);
    let stance = if moved || ExternalWork::exists() { Liveness::Live } else { stance(&testimonies) };
    let mut account = NARRATOR.get().expect("a process that waits has a team")(&testimonies, stance);
    if account.liveness == Liveness::Blocked
        && let Some(remark) = interrupts::find(testimonies.iter().any(ThreadWait::is_on_memory))
    {
        account.liveness = Liveness::Interruptible;
        account.remarks.push(remark);
    }
    account.lacks_budget = lacks_budget();
    witness.answer(&engine.job().memory, question, &account);
    if witness.is_last() {
        job::flush_output();
    }
    Some(account)
}

fn stance(testimonies: &[ThreadWait]) -> Liveness {
    let Some(threads) = threads::count() else { return Liveness::Uncertain };
    let polls = testimonies.iter().any(|testimony| testimony.mode == WaitMode::Polls);
    // Below MPI_THREAD_MULTIPLE no other thread may call while one waits.
    let others_matter = threaded() || testimonies.iter().any(ThreadWait::is_on_memory);
    if threads.serving {
        Liveness::Live
    } else if others_matter && threads.users > testimonies.len() || polls {
        Liveness::Uncertain
    } else {
        Liveness::Blocked
    }
}

/// Does for a job of one process what a launcher would.
fn judge_alone(engine: &Engine, account: WaitState, idle: Duration) {
    static WARNED: AtomicBool = AtomicBool::new(false);
    let job = engine.job();
    if account.lacks_budget && job.size == 1 && account.liveness <= Liveness::Interruptible {
        return grow_aloud();
    }
    if account.liveness <= Liveness::Interruptible && account.held.is_some() {
        let witness = &engine.control.probe;
        witness.release(witness.last_release().wrapping_add(1));
        return engine.control.wakeup.wake();
    }
    let ranks = [RankReport { id: (job.seed, job.rank as u32), job: 0, state: RankState::Waiting(account) }];
    let patience = job.settings.stall_warning;
    match wait_graph::liveness(&ranks) {
        _ if !job.settings.deadlock || job.size > 1 => {}
        Liveness::Blocked => job.abort(1, &wait_graph::deadlock(&ranks)),
        Liveness::Interruptible | Liveness::Uncertain if idle >= patience && !WARNED.swap(true, Relaxed) => {
            eprintln!("rmpi: {}", wait_graph::stall_warning(&ranks, patience.as_secs_f64()));
        }
        Liveness::Interruptible | Liveness::Uncertain | Liveness::Live => {}
    }
}
