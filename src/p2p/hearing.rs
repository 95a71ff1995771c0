//! A waiting thread's side of the questions that find deadlocks (`job::witness`).
//!
//! A thread that sees a new question goes through its wait once more, while all that it looks at and
//! finds unfinished is noted. If nothing has moved by then, those notes are its testimony.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use nix::time::ClockId;
use nix::unistd::{Pid, gettid};

use super::receive::{attend_backlog, grow_aloud, grow_budget, lacks_budget};
use super::{Context, Engine, Envelope, Live, Pattern};
use crate::base::lock::threaded;
use crate::base::{Peer, calls};
use crate::job::standing::{self, Standing, State};
use crate::job::witness::{Account, Held, Stance};
use crate::job::{self, interrupts, threads};
use crate::shm::Idle;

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
    Held(Held, String, Option<Peer>),
    /// The messages in a private context. The program knows them by these words, and by a communicator, a
    /// partner (as the source) and a tag.
    Private(Context, &'static str, Envelope),
}

/// How a thread waits.
#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    /// With `on_memory`, any thread's plain store can end the wait.
    Sleeps { stretch: u32, on_memory: bool },
    /// It tests again and again.
    Polls,
}

/// What one thread waits for.
#[derive(Clone)]
pub struct Testimony {
    pub call: u32,
    pub manner: Manner,
    pub awaited: Vec<Awaited>,
}

impl Testimony {
    fn is_on_memory(&self) -> bool {
        matches!(self.manner, Manner::Sleeps { on_memory: true, .. })
    }
}

/// Puts testimonies into words. That takes knowledge of communicators, which lies above this layer.
pub type Narrator = fn(&[Testimony], Stance) -> Account;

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
    testimony: Testimony,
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
pub(super) struct Stretch {
    manner: Manner,
    /// The last question that it need not answer.
    heard: u32,
    began: Instant,
    last_heard: Instant,
}

impl Stretch {
    #[cold]
    pub(super) fn begin(engine: &Engine, idle: &Idle) -> Self {
        let witness = &engine.station.witness;
        let heard = witness.question().wrapping_sub(witness.is_asked().into());
        let now = Instant::now();
        let manner = Manner::Sleeps { stretch: witness.begin_stretch(), on_memory: idle.is_watchful() };
        Self { manner, heard, began: now, last_heard: now }
    }

    /// Serves a new question, and says whether the thread is to look for work again before it sleeps.
    #[cold]
    pub(super) fn attend(&mut self, engine: &Engine) -> bool {
        let witness = &engine.station.witness;
        attend_backlog();
        if !job::has_launcher() && witness.question() == self.heard && self.last_heard.elapsed() >= ALONE {
            witness.ask(false);
            engine.station.alarm.nudge();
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
pub(super) fn attend_poll(engine: &Engine) {
    // Whoever gives it work from now on leaves a trace.
    engine.station.alarm.arm();
    testify(engine, engine.station.witness.question(), Manner::Polls);
}

/// Counts a fruitless round of the calling thread. After enough of them, answers the question.
fn testify(engine: &Engine, question: u32, manner: Manner) -> Option<Account> {
    static ANSWERING: Mutex<()> = Mutex::new(());
    let (witness, id) = (&engine.station.witness, gettid());
    let used = ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from);
    if witness.take_order_to_grow() {
        grow_budget();
    }
    // Not under the hearing's own lock, which notes take while they hold a lane.
    let _answering = ANSWERING.lock().unwrap_or_else(PoisonError::into_inner);
    let mut hearing = hearing();
    if hearing.question != question {
        *hearing = Hearing { question, stretches: witness.stretches(), strays: 0, threads: Vec::new() };
    }
    let Some(thread) =
        hearing.threads.iter_mut().find(|thread| thread.id == id && thread.testimony.manner == manner)
    else {
        hearing.threads.retain(|thread| thread.id != id);
        let testimony =
            Testimony { call: calls::current(&engine.station.status.call), manner, awaited: Vec::new() };
        hearing.threads.push(Thread { id, testimony, rounds: 0, used, heard: false });
        NOTING.store(true, Relaxed);
        return None;
    };
    thread.rounds += 1;
    if manner == Manner::Polls && thread.rounds < POLLS {
        return None;
    }
    thread.heard = true;
    let computes = manner == Manner::Polls && used - thread.used > POLL_TIME * thread.rounds;
    let heard = hearing.threads.iter().filter(|thread| thread.heard);
    let testimonies: Vec<_> = heard.map(|thread| thread.testimony.clone()).collect();
    NOTING.store(testimonies.len() < hearing.threads.len(), Relaxed);
    let moved = computes || hearing.stretches != witness.stretches();
    drop(hearing);
    let stance = if moved || Live::exists() { Stance::Live } else { stance(&testimonies) };
    let mut account = NARRATOR.get().expect("a process that waits has a team")(&testimonies, stance);
    if account.stance == Stance::Blocked
        && let Some(remark) = interrupts::find(testimonies.iter().any(Testimony::is_on_memory))
    {
        account.stance = Stance::Interruptible;
        account.remarks.push(remark);
    }
    account.lacks_budget = lacks_budget();
    witness.answer(&engine.job().memory, question, &account);
    if witness.is_last() {
        job::flush_output();
    }
    Some(account)
}

fn stance(testimonies: &[Testimony]) -> Stance {
    let Some(threads) = threads::count() else { return Stance::Doubtful };
    let polls = testimonies.iter().any(|testimony| testimony.manner == Manner::Polls);
    // Below MPI_THREAD_MULTIPLE no other thread may call while one waits.
    let others_matter = threaded() || testimonies.iter().any(Testimony::is_on_memory);
    if threads.serving {
        Stance::Live
    } else if others_matter && threads.users > testimonies.len() || polls {
        Stance::Doubtful
    } else {
        Stance::Blocked
    }
}

/// Does for a job of one process what a launcher would.
fn judge_alone(engine: &Engine, account: Account, idle: Duration) {
    static WARNED: AtomicBool = AtomicBool::new(false);
    let job = engine.job();
    if account.lacks_budget && job.size == 1 && account.stance <= Stance::Interruptible {
        return grow_aloud();
    }
    if account.stance <= Stance::Interruptible && account.held.is_some() {
        let witness = &engine.station.witness;
        witness.release(witness.last_release().wrapping_add(1));
        return engine.station.alarm.ring();
    }
    let ranks = [Standing { who: (job.seed, job.rank as u32), job: 0, state: State::Waiting(account) }];
    let patience = job.settings.stall_warning;
    match standing::stance(&ranks) {
        _ if !job.settings.deadlock || job.size > 1 => {}
        Stance::Blocked => job.abort(1, &standing::deadlock(&ranks)),
        Stance::Interruptible | Stance::Doubtful if idle >= patience && !WARNED.swap(true, Relaxed) => {
            eprintln!("rmpi: {}", standing::suspicion(&ranks, patience.as_secs_f64()));
        }
        Stance::Interruptible | Stance::Doubtful | Stance::Live => {}
    }
}
