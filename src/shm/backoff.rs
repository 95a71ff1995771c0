//! What a waiting thread does while nothing moves: it spins, then yields, then sleeps.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use nix::time::ClockId;

use super::sync::STORE_DELAY;
use super::wakeup::{Sleeper, Wakeup};

/// Rounds of spinning while another thread wants this CPU, which may be the awaited rank: a few microseconds.
pub const SPINS: u32 = 128;
/// The same while none does. A reply that comes during a yield waits for the system call to end.
const MOST_SPINS: u32 = 2048;
/// The same beside a process that computes, from which a yield or a sleep gets the CPU back only after a time slice.
const CONTENDED_SPINS: u32 = 1024;
/// There, so many first sleeps are short. Each lets the kernel fetch a preempted rank to the idle CPU.
const SHORT_SLEEPS: u32 = 12;
/// A yield that lasts so long has let another thread run.
const SWITCH: Duration = Duration::from_micros(4);
/// How long a thread with a CPU of its own yields. Waking it costs about a hundredth of this.
const YIELD_TIME: Duration = Duration::from_millis(5);
/// The same when ranks share CPUs, where each yield takes a turn from a rank with work.
const CROWDED_YIELD_TIME: Duration = Duration::from_micros(300);
/// Thousands of idle ranks on a few cores must not keep them busy just by waking up.
const LONGEST_SLEEP: Duration = Duration::from_secs(4);
/// The same for a wait on memory that may change without a wake-up.
const LONGEST_POLLING_SLEEP: Duration = Duration::from_millis(1);
/// A yield that lasts so long has given a whole time slice to a process that computes. While there is
/// one, sleeping is much faster, because a thread that is woken gets the CPU back at once.
const COSTLY_YIELD: Duration = Duration::from_millis(1);
/// After costly yields in a row there is none for up to so many times as long as the last took.
const NO_YIELD_FACTOR: u32 = 16;
const LONGEST_NO_YIELD: Duration = Duration::from_millis(250);
/// Crowded ranks yield all the time, so a yield is also costly when a virtual machine's host takes the CPU. Sleep
/// makes that far worse. A process that computes differs in leaving at most so many cheap yields between two costly ones.
const FEW_YIELDS: u32 = 8;

/// The rounds of spinning that suit the last yields.
static SPIN_LIMIT: AtomicU32 = AtomicU32::new(SPINS);
/// The reading of the [`clock`], in nanoseconds, before which nobody yields.
static NO_YIELD_BEFORE: AtomicU64 = AtomicU64::new(0);
/// The costly yields that have closely followed another.
static REPEATS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// The yields since the last costly one.
    static CHEAP_YIELDS: Cell<u32> = const { Cell::new(0) };
}

/// The factor on the times above that a yield is compared with. It lasts until all ranks on the CPU have had a turn.
static SLACK: AtomicU32 = AtomicU32::new(1);
/// So many ranks on a CPU need no slack.
const RANKS_WITHOUT_SLACK: usize = 8;

/// One stretch of waiting. The caller looks for work between any two pauses.
#[derive(Default)]
pub struct Backoff {
    rounds: u32,
    /// Whether what it waits for can happen without a wake-up.
    polling: bool,
    stage: BackoffStage,
}

#[derive(Default)]
enum BackoffStage {
    #[default]
    Spinning,
    /// Since a reading of the [`clock`]. The last yield has `switched` if it let another thread run.
    Yielding { since: Duration, switched: bool },
    /// With the wake-up armed. So many more sleeps are to be short.
    Sleeping(Sleeper, u32),
}

impl Backoff {
    /// Says how many ranks take turns on each CPU.
    pub fn set_ranks_per_cpu(ranks: usize) {
        SLACK.store((ranks / RANKS_WITHOUT_SLACK).max(1) as u32, Relaxed);
    }

    /// A wait on memory that changes without a wake-up, in which no sleep lasts over a millisecond.
    #[inline(always)]
    pub fn polling() -> Self {
        Self { polling: true, ..Self::default() }
    }

    /// Starts again, since something has moved.
    #[inline(always)]
    pub fn restart(&mut self) {
        (self.rounds, self.stage) = (0, BackoffStage::Spinning);
    }

    /// The pauses so far.
    #[inline(always)]
    pub fn rounds(&self) -> u32 {
        self.rounds
    }

    /// Whether the wait has lasted so long that a little more work each round makes no difference.
    #[inline(always)]
    pub fn is_long(&self) -> bool {
        !matches!(self.stage, BackoffStage::Spinning)
    }

    /// Whether the last pause was a yield that let another thread run.
    #[inline(always)]
    pub fn has_switched(&self) -> bool {
        matches!(self.stage, BackoffStage::Yielding { switched: true, .. })
    }

    pub fn is_polling(&self) -> bool {
        self.polling
    }

    /// Whether the next pause is a sleep.
    #[inline(always)]
    pub fn will_sleep(&self) -> bool {
        matches!(self.stage, BackoffStage::Sleeping(..))
    }

    /// Whether the next pause is a sleep that follows some milliseconds of them, with no wake-up.
    #[inline(always)]
    pub fn is_dormant(&self) -> bool {
        matches!(&self.stage, BackoffStage::Sleeping(sleeper, _) if sleeper.has_slept_long())
    }

    /// Pauses, for longer the longer nothing has moved. With `crowded`, another rank needs this CPU.
    #[inline(always)]
    pub fn pause(&mut self, wakeup: &Wakeup, crowded: bool) {
        self.rounds = self.rounds.saturating_add(1);
        if !crowded && !self.is_long() && self.rounds < SPIN_LIMIT.load(Relaxed) {
            std::hint::spin_loop();
        } else {
            self.yield_or_sleep(wakeup, crowded);
        }
    }

    #[inline(never)]
    fn yield_or_sleep(&mut self, wakeup: &Wakeup, crowded: bool) {
        match self.stage {
            BackoffStage::Spinning => self.stage = yield_or_arm(wakeup, clock(), crowded),
            BackoffStage::Yielding { since, .. } => self.stage = yield_or_arm(wakeup, since, crowded),
            BackoffStage::Sleeping(ref mut sleeper, ref mut short) => {
                let longest = if self.polling { LONGEST_POLLING_SLEEP } else { LONGEST_SLEEP };
                *short = short.saturating_sub(1);
                sleeper.sleep(wakeup, if *short > 0 { STORE_DELAY } else { longest });
            }
        }
    }
}

pub fn clock() -> Duration {
    ClockId::CLOCK_MONOTONIC.now().map_or(Duration::ZERO, Duration::from)
}

/// Yields if that is still worth it for a wait that began `since`, and gives the stage that follows.
fn yield_or_arm(wakeup: &Wakeup, since: Duration, crowded: bool) -> BackoffStage {
    let limit = if crowded { CROWDED_YIELD_TIME * SLACK.load(Relaxed) } else { YIELD_TIME };
    let before = clock();
    if before - since >= limit {
        return BackoffStage::Sleeping(Sleeper::new(wakeup), 0);
    }
    match try_yield(before, crowded) {
        Some(switched) => BackoffStage::Yielding { since, switched },
        None => BackoffStage::Sleeping(Sleeper::new(wakeup), if crowded { 0 } else { SHORT_SLEEPS }),
    }
}

/// Yields unless that has been costly of late, and says whether another thread has run. `before` is the [`clock`] now.
pub fn try_yield(before: Duration, crowded: bool) -> Option<bool> {
    if before < Duration::from_nanos(NO_YIELD_BEFORE.load(Relaxed)) {
        return None;
    }
    std::thread::yield_now();
    let after = clock();
    let cost = after - before;
    let (spins, alone) = (SPIN_LIMIT.load(Relaxed), cost < SWITCH);
    let is_costly = cost >= COSTLY_YIELD * SLACK.load(Relaxed);
    let suited = match (alone, is_costly) {
        (true, _) => (spins + SPINS).min(MOST_SPINS),
        (_, true) => CONTENDED_SPINS,
        _ => SPINS,
    };
    if suited != spins {
        SPIN_LIMIT.store(suited, Relaxed);
    }
    if !is_costly {
        CHEAP_YIELDS.set(CHEAP_YIELDS.get().saturating_add(1));
    } else {
        let cheap = CHEAP_YIELDS.replace(0);
        let is_repeated = before < Duration::from_nanos(NO_YIELD_BEFORE.load(Relaxed)) + cost
            && (!crowded || cheap <= FEW_YIELDS);
        let repeats = if is_repeated { REPEATS.load(Relaxed).saturating_add(1) } else { 0 };
        REPEATS.store(repeats, Relaxed);
        NO_YIELD_BEFORE.store((after + no_yield_time(cost, repeats)).as_nanos() as u64, Relaxed);
    }
    Some(!alone)
}

/// One costly yield may be a passing task. A few may be a rank that computes for a while, so the time grows by steps.
fn no_yield_time(cost: Duration, repeats: u32) -> Duration {
    (cost * (2_u32.saturating_pow(repeats) / 2).min(NO_YIELD_FACTOR)).min(LONGEST_NO_YIELD)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_without_yields_doubles_up_to_its_limits() {
        let millis = |cost, repeats| no_yield_time(Duration::from_millis(cost), repeats).as_millis();
        assert_eq!([0, 1, 2, 3, 5, 6, u32::MAX].map(|repeats| millis(3, repeats)), [0, 3, 6, 12, 48, 48, 48]);
        assert_eq!(millis(100, 3), LONGEST_NO_YIELD.as_millis());
    }
}
