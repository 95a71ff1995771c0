//! A waiting thread's side of the deadlock probe, whose questions come through the rank's control block.
//!
//! A thread that sees a new question goes through its wait once more, while all that it looks at and finds unfinished is
//! noted. If nothing has moved by then, those notes are its part of the rank's answer.

use std::cell::Cell;
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use nix::time::ClockId;
use nix::unistd::{Pid, gettid};

use super::describe::{self, ThreadWait, WaitMode};
use super::interrupts;
use crate::base::calls;
use crate::base::lock::{lock, threaded};
use crate::job::memory::deadlock_probe::{Liveness, WaitState};
use crate::job::wait_graph::{self, RankReport, RankState};
use crate::job::{self, threads};
use crate::p2p::backlog::{grow_and_report, grow_budget, lacks_budget};
use crate::runtime::{Engine, Event, ExternalWork, Hook, Point, engine, wait_state};

/// A thread that tests is judged by so many failed tests.
const POLLS: u32 = 16;
/// It computes, and does not just poll, if it uses more processor time than this for each.
const POLL_TIME: Duration = Duration::from_micros(50);
/// A process without a launcher asks itself once it has slept so long.
const ALONE: Duration = Duration::from_secs(1);

/// The rank's answer to one question, as far as its threads have given it.
struct Answering {
    question: u32,
    /// The rank's count of sleeps when it first saw the question.
    sleeps: u32,
    threads: Vec<AskedThread>,
}

struct AskedThread {
    id: Pid,
    wait: ThreadWait,
    /// Its idle rounds since it saw the question, and its processor time then.
    rounds: u32,
    used: Duration,
    has_answered: bool,
}

/// A thread's sleep, from when it stops yielding until something moves.
#[derive(Clone, Copy)]
struct Asleep {
    number: u32,
    began: Instant,
    /// The last question that it need not answer, and since when.
    answered: (u32, Instant),
}

/// Makes waits and tests answer the probe.
pub fn install() {
    static SLEEP: Hook = Hook::new(Point::Sleep, on_sleep);
    static FAILED_TEST: Hook = Hook::new(Point::FailedTest, |_| {
        let engine = engine();
        // Whoever gives it work from now on leaves a trace.
        engine.control.wakeup.arm();
        answer(engine, engine.control.probe.question(), WaitMode::Polls);
        false
    });
    SLEEP.enable();
    FAILED_TEST.enable();
}

/// Serves a new question, and says whether the thread is to look for work again before it sleeps.
fn on_sleep(event: Event) -> bool {
    thread_local!(static ASLEEP: Cell<Option<Asleep>> = const { Cell::new(None) });
    let Event::Sleep { number, on_memory } = event else { return false };
    let (engine, now) = (engine(), Instant::now());
    let probe = &engine.control.probe;
    let asleep = ASLEEP.get().filter(|asleep| asleep.number == number).unwrap_or_else(|| Asleep {
        number,
        began: now,
        answered: (probe.question().wrapping_sub(probe.is_asked().into()), now),
    });
    ASLEEP.set(Some(asleep));
    let (answered, since) = asleep.answered;
    if !job::has_launcher() && probe.question() == answered && now - since >= ALONE {
        probe.ask(false);
        engine.control.wakeup.interrupt_sleep();
    }
    let question = probe.question();
    if question == answered {
        return false;
    }
    let Some(state) = answer(engine, question, WaitMode::Sleeps { number, on_memory }) else { return true };
    ASLEEP.set(Some(Asleep { answered: (question, Instant::now()), ..asleep }));
    if !job::has_launcher() {
        judge_alone(engine, state, asleep.began.elapsed());
    }
    false
}

/// Counts an idle round of the calling thread. After enough of them, answers the question.
fn answer(engine: &Engine, question: u32, mode: WaitMode) -> Option<WaitState> {
    static ANSWERING: Mutex<Answering> =
        Mutex::new(Answering { question: 0, sleeps: 0, threads: Vec::new() });
    let (probe, id) = (&engine.control.probe, gettid());
    let used = ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from);
    if probe.take_request_to_grow() {
        grow_budget();
    }
    let mut answering = lock(&ANSWERING);
    if answering.question != question {
        *answering = Answering { question, sleeps: probe.sleeps(), threads: Vec::new() };
        wait_state::clear_notes();
    }
    let threads = &mut answering.threads;
    let Some(thread) = threads.iter_mut().find(|thread| thread.id == id && thread.wait.mode == mode) else {
        threads.retain(|thread| thread.id != id);
        let wait =
            ThreadWait { call: calls::current(&engine.control.status.call), mode, awaited: Vec::new() };
        threads.push(AskedThread { id, wait, rounds: 0, used, has_answered: false });
        wait_state::start_notes();
        return None;
    };
    thread.rounds += 1;
    if mode == WaitMode::Polls && thread.rounds < POLLS {
        return None;
    }
    thread.has_answered = true;
    thread.wait.awaited.extend(wait_state::take_notes());
    let computes = mode == WaitMode::Polls && used - thread.used > POLL_TIME * thread.rounds;
    let waits = Vec::from_iter(threads.iter().filter(|it| it.has_answered).map(|it| it.wait.clone()));
    let is_live = computes || answering.sleeps != probe.sleeps() || ExternalWork::exists();
    let mut state = describe::wait_state(&waits, if is_live { Liveness::Live } else { liveness(&waits) });
    if state.liveness == Liveness::Blocked
        && let Some(remark) = interrupts::find(waits.iter().any(ThreadWait::is_on_memory))
    {
        state.liveness = Liveness::Interruptible;
        state.remarks.push(remark);
    }
    state.lacks_budget = lacks_budget();
    probe.answer(&engine.job().memory, question, &state);
    if probe.is_last() {
        job::flush_output();
    }
    Some(state)
}

fn liveness(waits: &[ThreadWait]) -> Liveness {
    let Some(threads) = threads::count() else { return Liveness::Uncertain };
    let polls = waits.iter().any(|wait| wait.mode == WaitMode::Polls);
    // Below MPI_THREAD_MULTIPLE no other thread may call while one waits.
    let others_matter = threaded() || waits.iter().any(ThreadWait::is_on_memory);
    if threads.serving {
        Liveness::Live
    } else if others_matter && threads.users > waits.len() || polls {
        Liveness::Uncertain
    } else {
        Liveness::Blocked
    }
}

/// Does for a job of one process what a launcher would.
fn judge_alone(engine: &Engine, state: WaitState, idle: Duration) {
    static WARNING: Once = Once::new();
    let job = engine.job();
    if state.lacks_budget && job.size == 1 && state.liveness <= Liveness::Interruptible {
        return grow_and_report();
    }
    if state.liveness <= Liveness::Interruptible && state.held.is_some() {
        let probe = &engine.control.probe;
        probe.release(probe.last_release().wrapping_add(1));
        return engine.control.wakeup.wake();
    }
    let ranks = [RankReport { id: (job.seed, job.rank as u32), job: 0, state: RankState::Waiting(state) }];
    let delay = job.settings.stall_warning.as_secs_f64();
    match wait_graph::liveness(&ranks) {
        _ if !job.settings.deadlock || job.size > 1 => {}
        Liveness::Blocked => job.abort(1, &wait_graph::deadlock(&ranks)),
        Liveness::Interruptible | Liveness::Uncertain if idle.as_secs_f64() >= delay => {
            WARNING.call_once(|| eprintln!("rmpi: {}", wait_graph::stall_warning(&ranks, delay)));
        }
        Liveness::Interruptible | Liveness::Uncertain | Liveness::Live => {}
    }
}
