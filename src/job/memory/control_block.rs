//! Each rank's control block: its public cache lines in the job's memory, through which others reach and observe it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};

use super::call_log::CallLog;
use crate::shm::{Doorbell, LINE_PAIR, Padded, Shared, Wakeup};

/// The number of lanes: so many threads of one rank can communicate without sharing a lock.
pub const LANES: usize = 8;

/// The room in a rank's log of collective calls.
pub const CALL_LOG_LEN: usize = 32;

/// Each field says who writes it.
#[repr(C)]
pub struct ControlBlock {
    /// The rank writes this in every call; the launcher reads it for its reports.
    pub status: Padded<RankStatus>,
    /// Read by all that send to the rank, and written only when it sleeps.
    pub wakeup: Padded<Wakeup>,
    /// Polled by the rank, and written when a channel opens or becomes active.
    pub rx: Padded<RxControl>,
    /// The part of the rank's buffering budget that senders have borrowed, in bytes.
    pub lent: Padded<AtomicU64>,
    /// Written when the rank goes to sleep, and when it is asked why.
    pub probe: Padded<DeadlockProbe>,
    /// The rank writes this in every collective; others read it when they suspect a mismatch.
    pub call_log: Padded<CallLog<CALL_LOG_LEN>>,
    /// The rank writes this as it uses the network; the launcher reads it before it declares a deadlock.
    pub transfers: Padded<TransferCounts>,
    /// Written by the rank as it starts long nonblocking transfers, and by peers that wait for those.
    pub helper: Padded<HelperControl>,
}

/// How peers reach the thread that goes on with a rank's long messages.
#[repr(C)]
pub struct HelperControl {
    /// Whether the program may have left one under way.
    pub is_wanted: AtomicBool,
    pub is_called: AtomicBool,
    pub wakeup: Wakeup,
}

impl HelperControl {
    /// The helper's sleep has no limit, so this side pays for the fence.
    pub fn wake(&self) {
        self.is_called.store(true, Relaxed);
        fence(SeqCst);
        self.wakeup.wake();
    }
}

/// Counts of transfers over the network. Nothing is in flight when, over all ranks, the two sums are equal.
#[repr(C)]
pub struct TransferCounts {
    /// Those that this rank has begun.
    pub begun: AtomicU64,
    /// Those that have ended here. Each is counted after its effect, and after the wake-up that is due for it.
    pub ended: AtomicU64,
}

/// What a rank is doing.
#[repr(C)]
pub struct RankStatus {
    /// The number of the call that it is in, or zero.
    pub call: AtomicU32,
    /// Nonzero once it receives no more.
    left: AtomicU32,
    /// Where `--check` records accesses to its windows in the job's memory, or zero.
    pub access_log: AtomicU64,
    /// The signal that it has crashed with, or zero.
    pub crash: AtomicU32,
    /// Where its backtrace lies in the job's memory, or zero.
    pub backtrace: AtomicU64,
    /// Where its profile log lies, or zero.
    pub profile_log: AtomicU64,
}

/// A rank's line for the [deadlock probe](super::deadlock_probe).
#[repr(C)]
pub struct DeadlockProbe {
    /// Raised by whoever asks.
    pub(super) question: AtomicU32,
    /// The question that the wait state answers. Its store releases the wait state.
    pub(super) answered: AtomicU32,
    /// How often a thread of the rank has gone from work to sleep.
    pub(super) sleeps: AtomicU32,
    /// Nonzero if the rank is likely to be killed after the question.
    pub(super) last: AtomicU32,
    pub(super) len: AtomicU32,
    /// The number of the last release: the request to let go of the calls that `--check` holds.
    pub(super) release: AtomicU32,
    /// Nonzero while the rank has yet to follow a request to grow its buffering budget.
    pub(super) grow: AtomicU32,
    /// Nonzero if the rank wants a question posed to all, though others may be busy.
    pub(super) request: AtomicU32,
    /// Where the wait state lies in the job's memory, or zero before the first.
    pub(super) offset: AtomicU64,
}

/// Where a rank learns of channels towards it.
#[repr(C)]
pub struct RxControl {
    /// A bit for each lane that has a channel.
    lanes: AtomicU32,
    /// By how many the ranks outnumber their CPUs. The launcher changes it as jobs come and go.
    oversubscription: AtomicU32,
    pub doorbells: [Doorbell; LANES],
}

// SAFETY: only atomics.
unsafe impl Shared for ControlBlock {}

const _: () = assert!(align_of::<ControlBlock>() == LINE_PAIR && size_of::<ControlBlock>() == 16 * LINE_PAIR);

impl ControlBlock {
    /// If it has, all that it did before can be seen.
    pub fn has_left(&self) -> bool {
        self.status.left.load(Acquire) != 0
    }

    /// Whether it is outside MPI just now, and so reads no ring.
    pub fn is_away(&self) -> bool {
        self.status.call.load(Relaxed) == 0 || self.has_left()
    }

    pub fn set_left(&self, left: bool) {
        self.status.left.store(left.into(), Release);
    }
}

impl RxControl {
    /// Makes the rank advance a lane from now on.
    pub fn open(&self, lane: usize) {
        if self.open_lanes() & 1 << lane == 0 {
            self.lanes.fetch_or(1 << lane, Relaxed);
        }
    }

    #[inline(always)]
    pub fn oversubscription(&self) -> u32 {
        self.oversubscription.load(Relaxed)
    }

    pub fn set_oversubscription(&self, surplus: usize) {
        self.oversubscription.store(surplus.try_into().unwrap_or(u32::MAX), Relaxed);
    }

    /// A bit for each lane that the rank advances.
    #[inline(always)]
    pub fn open_lanes(&self) -> u32 {
        self.lanes.load(Relaxed)
    }
}
