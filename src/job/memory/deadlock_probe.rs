//! The deadlock probe: how a rank is asked what it waits for, and the *wait state* that it answers with.
//!
//! The launcher poses a numbered question. A waiting rank that sees it looks for work once more, and answers only if
//! there was none. So an answer covers all that was sent before the question.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use serde::{Deserialize, Serialize};

use super::control_block::DeadlockProbe;
use super::layout::JobMemory;
use crate::job::control::codec;
use crate::shm::FileExtent;

/// The room for a rank's wait state. Its pages are touched only as far as it reaches.
const ROOM: usize = 64 << 10;

/// A process, by its job's seed and its rank in that job.
pub type GlobalRank = (u64, u32);

/// Whether a rank can go on by itself, least hopeful first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Liveness {
    /// Only another rank can end its wait.
    Blocked,
    /// So it is, unless a timer or a signal handler does.
    Interruptible,
    /// It polls, or has threads that are outside rmpi.
    Uncertain,
    /// It computes, or waits for something outside the job.
    Live,
}

/// A call that waits only because `--check` holds it. In a deadlock, the first kind is let go first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HeldCall {
    Send,
    Collective,
}

/// What a waiting rank says about itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WaitState {
    pub liveness: Liveness,
    /// A phrase for each waiting thread: its call, and what that waits for.
    pub waits: Vec<String>,
    /// Those that it waits for, as far as they are named.
    pub awaited: Vec<GlobalRank>,
    /// Sentences on likely causes, each to follow "rank N".
    pub remarks: Vec<String>,
    /// The other jobs that it has a communicator with, unless they are over.
    pub jobs: Vec<u64>,
    pub held: Option<HeldCall>,
    /// Whether a sender would go on if this rank's buffering budget grew, and it may.
    pub lacks_budget: bool,
}

impl DeadlockProbe {
    /// Poses a new question. After a `last` one, the rank should hold no output back.
    pub fn ask(&self, last: bool) {
        self.last.store(last.into(), Relaxed);
        self.request.store(0, Relaxed);
        self.question.fetch_add(1, Release);
    }

    /// Asks for a question to all ranks, since this one may wait in a cycle that only its buffering budget closes.
    pub fn request_question(&self) {
        self.request.store(1, Relaxed);
    }

    pub fn requests_question(&self) -> bool {
        self.request.load(Relaxed) != 0
    }

    /// Poses a question, before whose answer the rank is to grow its buffering budget.
    pub fn ask_to_grow(&self) {
        self.grow.store(1, Relaxed);
        self.ask(false);
    }

    /// Whether it has been asked to since the last call.
    pub fn take_request_to_grow(&self) -> bool {
        self.grow.swap(0, Relaxed) != 0
    }

    pub fn is_last(&self) -> bool {
        self.last.load(Relaxed) != 0
    }

    #[inline(always)]
    pub fn question(&self) -> u32 {
        self.question.load(Acquire)
    }

    /// Whether the latest question has no answer yet.
    #[inline(always)]
    pub fn is_asked(&self) -> bool {
        self.question() != self.answered.load(Acquire)
    }

    /// Ends the rank's holds. Each release has a new number, and a wake-up must follow.
    pub fn release(&self, number: u32) {
        self.release.store(number, Relaxed);
    }

    pub fn last_release(&self) -> u32 {
        self.release.load(Relaxed)
    }

    /// Counts a thread's going to sleep, and gives that sleep's number.
    pub fn begin_sleep(&self) -> u32 {
        self.sleeps.fetch_add(1, AcqRel).wrapping_add(1)
    }

    pub fn sleeps(&self) -> u32 {
        self.sleeps.load(Acquire)
    }

    /// Publishes a wait state. One thread at a time may. Without memory for it, the question stays open.
    pub fn answer(&self, memory: &JobMemory, question: u32, state: &WaitState) {
        let bytes = codec::encode(state);
        if self.offset.load(Relaxed) == 0 {
            let room = memory.allocate(ROOM).map_or(0, |segment| segment.extent().offset);
            self.offset.store(room, Relaxed);
        }
        let offset = self.offset.load(Relaxed);
        if offset != 0 && bytes.len() <= ROOM && memory.memory().write(offset, &bytes) {
            self.len.store(bytes.len() as u32, Relaxed);
            self.answered.store(question, Release);
        }
    }

    /// The answer to the latest question. There is none while another thread of the rank is adding to it.
    pub fn wait_state(&self, memory: &JobMemory) -> Option<WaitState> {
        if self.is_asked() {
            return None;
        }
        let len = ROOM.min(self.len.load(Relaxed) as usize);
        codec::decode(&memory.memory().read(FileExtent { offset: self.offset.load(Relaxed), len })?)
    }
}
