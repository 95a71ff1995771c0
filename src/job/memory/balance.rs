//! Finds out whether a rank shares its CPU with another, and evens the ranks out where the kernel does not.
//!
//! Ranks that yield to each other all look busy and warm to the kernel, which then leaves six on one CPU and two on
//! the next for as long as the job runs. So each rank counts itself on the CPU where it waits, and one that finds a CPU
//! with two fewer moves there. It stays unbound. Only speed rests on the counts, which may be out of date.
//!
//! Beside another program the kernel may also put two ranks on one CPU although each could have its own. They then hand
//! it over at once, and soon one moves to a CPU that has no rank, to take its share of that.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use nix::sched::sched_getcpu;

use super::layout::{CpuLoad, JobMemory};
use crate::base::counters::{Counter, count};
use crate::shm::clock;
use crate::topo::{CpuSet, affinity};

const NOWHERE: usize = usize::MAX;
/// A rank looks at the counts once in so many yields that let another thread run.
const PERIOD: u32 = 16;
/// That doubles while they stay uneven, up to this.
const LONGEST_PERIOD: u32 = 4096;
/// After so many yields in a row that let nothing run, the other rank counted here has gone, or sleeps outside MPI.
const IDLE_YIELDS: u32 = 64;
/// So long two ranks stay on one CPU while another has none. The kernel may have fetched one from behind a busy process.
const TOGETHER: Duration = Duration::from_millis(1);

/// One rank's part.
pub struct Balance {
    load: &'static CpuLoad,
    /// The CPUs that it may move to.
    allowed: CpuSet,
    /// Where this rank is counted.
    cpu: AtomicUsize,
    yields: AtomicU32,
    period: AtomicU32,
    shares_cpu: AtomicBool,
    idle_yields: AtomicU32,
    /// The reading of the [`clock`], in nanoseconds, since which it has shared its CPU, or zero.
    together_since: AtomicU64,
}

impl Balance {
    pub fn new(memory: &'static JobMemory, may_move: bool) -> Self {
        let allowed = if may_move { affinity::current() } else { CpuSet::default() };
        let (cpu, yields, period) = (NOWHERE.into(), 0.into(), PERIOD.into());
        let (load, (shares_cpu, idle_yields, together_since)) =
            (&memory.state().cpu_load, Default::default());
        Self { load, allowed, cpu, yields, period, shares_cpu, idle_yields, together_since }
    }

    /// Whether another rank needed this one's CPU at the last [`Self::arrive`].
    #[inline(always)]
    pub fn shares_cpu(&self) -> bool {
        self.shares_cpu.load(Relaxed)
    }

    /// Counts this rank where it runs now, and gives that CPU.
    #[inline(never)]
    pub fn arrive(&self) -> usize {
        let cpu = sched_getcpu().unwrap_or(NOWHERE);
        self.count_on(cpu);
        self.look_at(cpu);
        cpu
    }

    fn look_at(&self, cpu: usize) {
        let is_shared = self.load.on_cpu.get(cpu).is_some_and(|load| load.load(Relaxed) > 1);
        if !is_shared && self.together_since.load(Relaxed) != 0 {
            self.together_since.store(0, Relaxed);
            self.idle_yields.store(0, Relaxed);
        }
        let shares_cpu = is_shared && self.idle_yields.load(Relaxed) < IDLE_YIELDS;
        if shares_cpu != self.shares_cpu() {
            self.shares_cpu.store(shares_cpu, Relaxed);
        }
    }

    /// Follows a yield or a sleep in a job whose ranks could each have a CPU.
    #[inline]
    pub fn move_apart_if_due(&self) {
        if self.shares_cpu() {
            self.stay_or_move_apart();
        }
    }

    #[inline(never)]
    fn stay_or_move_apart(&self) {
        let (now, since) = (clock().as_nanos() as u64, self.together_since.load(Relaxed));
        if since == 0 || now >= since + TOGETHER.as_nanos() as u64 {
            self.together_since.store(now, Relaxed);
            let emptier = self.emptier(self.cpu.load(Relaxed)).filter(|_| since != 0);
            emptier.filter(|&cpu| self.load.on_cpu[cpu].load(Relaxed) == 0).inspect(|&cpu| self.move_to(cpu));
        }
    }

    /// Counts this rank nowhere, since it will not need a CPU soon.
    pub fn leave(&self) {
        self.count_on(NOWHERE);
    }

    /// Runs a sleep. Through a short one the rank stays counted, since it will soon be back.
    pub fn around_sleep(&self, is_long: bool, sleep: impl FnOnce()) {
        if is_long {
            self.leave();
            sleep();
        } else {
            self.load.short_sleepers.fetch_add(1, Relaxed);
            sleep();
            self.load.short_sleepers.fetch_sub(1, Relaxed);
        }
        self.arrive();
    }

    /// Follows a yield, which was `shared` if it let another thread run.
    #[inline(never)]
    pub fn yielded(&self, shared: bool) {
        let idle_yields = self.idle_yields.load(Relaxed) + u32::from(self.shares_cpu());
        self.idle_yields.store(if shared { 0 } else { idle_yields }, Relaxed);
        let (here, yields) = (self.arrive(), self.yields.load(Relaxed) + u32::from(shared));
        let period = self.period.load(Relaxed);
        self.yields.store(if yields < period { yields } else { 0 }, Relaxed);
        if yields >= period {
            let emptier = self.emptier(here).inspect(|&cpu| self.move_if_alone(cpu));
            self.period.store(emptier.map_or(PERIOD, |_| (2 * period).min(LONGEST_PERIOD)), Relaxed);
        }
    }

    #[inline]
    fn count_on(&self, cpu: usize) {
        if self.cpu.load(Relaxed) == cpu {
            return;
        }
        for (cpu, change) in [(self.cpu.swap(cpu, Relaxed), u32::MAX), (cpu, 1)] {
            if let Some(load) = self.load.on_cpu.get(cpu) {
                load.fetch_add(change, Relaxed);
                self.load.total.fetch_add(change, Relaxed);
            }
        }
    }

    /// The nearest by number of the CPUs with the fewest ranks, if a move there would even them out.
    fn emptier(&self, here: usize) -> Option<usize> {
        let on_cpu = &self.load.on_cpu;
        let most = on_cpu.get(here)?.load(Relaxed).checked_sub(2)?;
        let cpus = self.allowed.iter().map(|cpu| (on_cpu[cpu].load(Relaxed), cpu.abs_diff(here), cpu));
        cpus.min().filter(|&(load, ..)| load <= most).map(|(.., cpu)| cpu)
    }

    /// The counts say nothing of other programs, or of a rank that sleeps. With either, the kernel knows better. A rank
    /// that sleeps outside MPI can still hide another program.
    #[cold]
    fn move_if_alone(&self, cpu: usize) {
        let CpuLoad { total, short_sleepers, .. } = self.load;
        if short_sleepers.load(Relaxed) == 0 && runnable_threads() == Some(total.load(Relaxed)) {
            self.move_to(cpu);
        }
    }

    #[cold]
    fn move_to(&self, cpu: usize) {
        // Counted there first, so that the rank that runs here next does not follow.
        self.count_on(cpu);
        if affinity::migrate_to(cpu) {
            count(Counter::Moves);
        }
        self.arrive();
    }
}

/// On the whole machine, at this moment.
fn runnable_threads() -> Option<u32> {
    std::fs::read_to_string("/proc/loadavg").ok()?.split([' ', '/']).nth(3)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ranks that may use CPUs 0 to 3, counted on these.
    fn ranks<const N: usize>(cpus: [usize; N]) -> [Balance; N] {
        let memory = Box::leak(Box::new(JobMemory::create(N).unwrap()));
        cpus.map(|cpu| {
            let rank = Balance { allowed: (0..4).collect(), ..Balance::new(memory, true) };
            rank.count_on(cpu);
            rank
        })
    }

    #[test]
    fn only_a_difference_of_two_is_worth_a_move() {
        assert_eq!(ranks([0, 0, 1, 2, 3])[0].emptier(0), None);
        assert_eq!(ranks([0, 0, 0, 1, 1, 2, 2, 3])[0].emptier(0), Some(3));
        assert_eq!(ranks([3, 3, 2])[0].emptier(3), Some(1));
        assert_eq!(ranks([NOWHERE])[0].emptier(NOWHERE), None);
    }

    #[test]
    fn a_rank_is_counted_once_and_not_after_it_leaves() {
        let [first, second, third] = ranks([0, 0, 0]);
        second.count_on(2);
        third.leave();
        third.leave();
        assert_eq!([0, 1, 2].map(|cpu| first.load.on_cpu[cpu].load(Relaxed)), [1, 0, 1]);
        assert_eq!(first.load.total.load(Relaxed), 2);
    }

    #[test]
    fn a_cpu_is_shared_while_another_rank_is_counted_there_and_runs() {
        let [first, second] = ranks([0, 0]);
        let shares = || (first.look_at(0), first.shares_cpu()).1;
        assert!(shares());
        first.idle_yields.store(IDLE_YIELDS, Relaxed);
        assert!(!shares());
        first.idle_yields.store(0, Relaxed);
        second.count_on(1);
        assert!(!shares());
    }

    #[test]
    fn a_short_sleep_keeps_a_ranks_place_and_a_long_one_frees_it() {
        let [rank] = ranks([0]);
        let counts = || [&rank.load.total, &rank.load.short_sleepers].map(|count| count.load(Relaxed));
        rank.around_sleep(false, || assert_eq!(counts(), [1, 1]));
        rank.around_sleep(true, || assert_eq!(counts(), [0, 0]));
        assert_eq!(counts(), [1, 0]);
    }

    #[test]
    fn the_asking_thread_is_runnable() {
        assert!(runnable_threads().unwrap() >= 1);
    }
}
