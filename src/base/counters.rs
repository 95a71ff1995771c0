//! Counts of which paths a rank took. They cost one cached load unless `--counters` or a tool asks for them.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

macro_rules! counters {
    ($($(#[doc = $about:literal])+ $counter:ident = $name:literal $(($($field:literal),+))?,)*) => {
        /// Something that is counted.
        #[derive(Clone, Copy, PartialEq)]
        pub enum Counter {
            $($(#[doc = $about])+ $counter,)*
        }

        /// Every counter, in the order of [`Counter`].
        pub const TABLE: &[CounterInfo] = &[$(CounterInfo {
            counter: Counter::$counter,
            name: $name,
            about: concat!($($about),+).trim_ascii(),
            fields: &[$($($field),+)?],
        }),*];
    };
}

// A counter with fields is also an event, which tools can listen to.
counters! {
    /// Collectives in which one subgroup held the whole team.
    FlatCollectives = "flat",
    /// Collectives that passed through several levels.
    HierarchicalCollectives = "hierarchical",
    /// A subgroup's part in a collective, on shared memory.
    StepsOnBoards = "on-boards",
    /// A subgroup's part in a collective, by messages.
    StepsByMessages = "by-messages",
    /// Collectives in which this rank was its node's leader.
    StepsOnNetwork = "on-network",
    /// Fragments of which each member reduced a slice.
    SlicedFragments = "sliced",
    /// Flat collectives that took the one-round form.
    OneRound = "one-round",
    /// Collectives that went straight between the users' buffers.
    SingleCopies = "single-copy",
    /// Times that a subgroup asked for a board and got one.
    BoardsJoined = "boards-joined",
    /// Times that the pool had none.
    BoardsRefused = "boards-refused",
    /// Messages that arrived before their receive was posted.
    Unexpected = "unexpected" ("source", "tag", "bytes"),
    /// Sends that announced themselves first, being long, synchronous or without credit.
    Offers = "offers" ("tag", "bytes"),
    /// Sends that had to wait for their receive, because the target's buffer budget was spent.
    WithoutCredit = "without-credit" ("tag", "bytes"),
    /// System calls that read from a file.
    FileReads = "file-reads",
    /// System calls that wrote to a file.
    FileWrites = "file-writes",
    /// Collective reads and writes in which aggregators accessed the file for all ranks.
    FileExchanges = "file-exchanges",
    /// One-sided transfers and batches that the kernel copied.
    KernelCopies = "window-kernel",
    /// Batches of one-sided operations that their target carried out.
    ServedBatches = "window-served",
    /// Segments that were made or mapped for windows.
    WindowSegments = "window-segments",
    /// Network messages with packets or requests in them.
    FramesSent = "frames-sent",
    /// Messages that were read from another node by RMA.
    Fetches = "fetches",
    /// Times that all buffers for network messages were full.
    ReceivesExhausted = "receives-exhausted",
    /// Messages, and parts of long ones, that left in a chunk which two ranks trade.
    TradedChunks = "traded",
    /// Times that this rank moved to a CPU with fewer ranks.
    Moves = "moves",
    /// Bytes of messages that this rank wrote straight into their receivers' buffers.
    PushedBytes = "pushed-bytes",
    /// Bytes of messages that it read straight from their senders' mapped buffers.
    PulledBytes = "pulled-bytes",
    /// Bytes of messages that it read with the kernel's copy.
    KernelBytes = "kernel-bytes",
    /// Rounds in which its helper thread went on with messages while the program computed.
    HelpedRounds = "helped",
    /// Times that a hot buffer was moved into the job's memory.
    HotMoves = "hot-moves",
    /// The bytes of those moves.
    HotBytes = "hot-bytes",
    /// Times that one was made private again, as when the program freed it.
    HotReleases = "hot-releases",
    /// Times that a hot buffer was left where it was, for safety or for lack of room.
    HotRefusals = "hot-refusals",
}

/// A row of the [`TABLE`].
pub struct CounterInfo {
    pub counter: Counter,
    pub name: &'static str,
    pub about: &'static str,
    /// What each occurrence tells a listener.
    pub fields: &'static [&'static str],
}

/// The number of [`CountingGuard`]s, and one more while the counts are to be printed.
static USERS: AtomicUsize = AtomicUsize::new(0);
static PRINTED: AtomicBool = AtomicBool::new(false);
static COUNTS: [AtomicU64; TABLE.len()] = [const { AtomicU64::new(0) }; TABLE.len()];
static LISTENER: OnceLock<fn(Counter, &[i64])> = OnceLock::new();

/// Counting goes on while one of these lives.
pub struct CountingGuard(());

impl CountingGuard {
    pub fn start() -> Self {
        USERS.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for CountingGuard {
    fn drop(&mut self) {
        USERS.fetch_sub(1, Relaxed);
    }
}

/// If `wanted`, counts from now on, for [`report`].
pub fn enable(wanted: bool) {
    if wanted && !PRINTED.swap(true, Relaxed) {
        USERS.fetch_add(1, Relaxed);
    }
}

/// Names the one function that hears of events while counting is on. It may be called under a lane's lock.
pub fn listen(listener: fn(Counter, &[i64])) {
    LISTENER.get_or_init(|| listener);
}

pub fn has_listener() -> bool {
    LISTENER.get().is_some()
}

#[inline]
pub fn count_by(counter: Counter, amount: usize) {
    if USERS.load(Relaxed) != 0 {
        COUNTS[counter as usize].fetch_add(amount as u64, Relaxed);
    }
}

#[inline(always)]
pub fn count(counter: Counter) {
    count_each([counter]);
}

#[inline(always)]
pub fn count_each<const N: usize>(counters: [Counter; N]) {
    if USERS.load(Relaxed) != 0 {
        counters.into_iter().for_each(|counter| _ = COUNTS[counter as usize].fetch_add(1, Relaxed));
    }
}

/// Counts one occurrence of an event, with the values of its fields.
#[inline(always)]
pub fn event<const FIELDS: usize>(counter: Counter, values: impl FnOnce() -> [i64; FIELDS]) {
    if USERS.load(Relaxed) != 0 {
        announce(counter, &values());
    }
}

#[cold]
fn announce(counter: Counter, values: &[i64]) {
    debug_assert_eq!(values.len(), TABLE[counter as usize].fields.len());
    COUNTS[counter as usize].fetch_add(1, Relaxed);
    if let Some(listener) = LISTENER.get() {
        listener(counter, values);
    }
}

/// How often something has happened while counting was on.
pub fn total(counter: Counter) -> u64 {
    COUNTS[counter as usize].load(Relaxed)
}

/// Prints all counts on standard error, if that was asked for.
pub fn report(rank: usize) {
    if PRINTED.load(Relaxed) {
        let counts = TABLE.iter().map(|row| format!(" {}={}", row.name, total(row.counter)));
        eprintln!("rmpi: counters of rank {rank}:{}", counts.collect::<String>());
    }
}
