//! What a waiting thread publishes for the deadlock probe.
//!
//! While a probe asks for it, all that a thread's wait looks at and finds unfinished is noted.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use nix::unistd::{Pid, gettid};

use super::envelope::{Context, Envelope, Pattern};
use crate::base::Peer;
use crate::base::lock::lock;
use crate::job::memory::deadlock_probe::HeldCall;

/// The most notes of one thread.
const MOST_NOTES: usize = 16;
/// So many needless notes show that a thread has left its wait before it answered.
const MOST_NEEDLESS: u32 = 1 << 16;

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

/// Whether a thread may be taking notes.
static NOTING: AtomicBool = AtomicBool::new(false);

struct Noted {
    threads: Vec<(Pid, Vec<Awaited>)>,
    needless: u32,
}

/// It is taken under a lane's lock, and nothing is taken under it.
static NOTED: Mutex<Noted> = Mutex::new(Noted { threads: Vec::new(), needless: 0 });

/// Says that a wait has looked at something and found it unfinished. As a rule it costs one load.
#[inline(always)]
pub fn awaiting(what: impl FnOnce() -> Awaited) {
    if NOTING.load(Relaxed) {
        note(what());
    }
}

#[cold]
fn note(what: Awaited) {
    let (mut noted, me) = (lock(&NOTED), gettid());
    match noted.threads.iter_mut().find(|(id, _)| *id == me) {
        Some((_, notes)) if notes.len() < MOST_NOTES && !notes.contains(&what) => notes.push(what),
        _ => {
            noted.needless += 1;
            NOTING.store(noted.needless < MOST_NEEDLESS, Relaxed);
        }
    }
}

/// Forgets the notes of all threads.
pub fn clear_notes() {
    *lock(&NOTED) = Noted { threads: Vec::new(), needless: 0 };
}

/// Has the calling thread note what it waits for, afresh.
pub fn start_notes() {
    take_notes();
    let mut noted = lock(&NOTED);
    noted.threads.push((gettid(), Vec::new()));
    NOTING.store(true, Relaxed);
}

/// Ends that, and gives its notes.
pub fn take_notes() -> Vec<Awaited> {
    let (mut noted, me) = (lock(&NOTED), gettid());
    let notes = noted.threads.extract_if(.., |(id, _)| *id == me).next();
    NOTING.store(!noted.threads.is_empty(), Relaxed);
    notes.map_or_else(Vec::new, |(_, notes)| notes)
}

static EXTERNAL_WORK: AtomicUsize = AtomicUsize::new(0);

/// Marks a time when something outside the job can end this rank's wait. Meanwhile it never counts as deadlocked.
pub struct ExternalWork(());

impl ExternalWork {
    pub fn begin() -> Self {
        EXTERNAL_WORK.fetch_add(1, SeqCst);
        Self(())
    }

    pub fn exists() -> bool {
        EXTERNAL_WORK.load(SeqCst) != 0
    }
}

impl Drop for ExternalWork {
    fn drop(&mut self) {
        EXTERNAL_WORK.fetch_sub(1, SeqCst);
    }
}
