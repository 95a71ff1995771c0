//! Evens out a node's ranks over their CPUs, where the kernel does not.
//!
//! Ranks that yield to each other all look busy and warm to the kernel, which then leaves six on one CPU and two on
//! the next for as long as the job runs. So each rank counts itself on the CPU where it waits, and one that finds a CPU
//! with two fewer moves there. It stays unbound. Only speed rests on the counts, which may be out of date.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use nix::sched::sched_getcpu;

use super::layout::{CpuLoad, JobMemory};
use crate::base::counters::{Counter, count};
use crate::topo::{CpuSet, affinity};

const NOWHERE: usize = usize::MAX;
/// A rank looks at the counts once in so many yields that let another thread run.
const PERIOD: u32 = 16;
/// That doubles while they stay uneven, up to this.
const LONGEST_PERIOD: u32 = 4096;

/// One rank's part.
pub struct Balance {
    load: &'static CpuLoad,
    /// The CPUs that it may move to.
    allowed: CpuSet,
    /// Where this rank is counted.
    cpu: AtomicUsize,
    yields: AtomicU32,
    period: AtomicU32,
}

impl Balance {
    pub fn new(memory: &'static JobMemory, may_move: bool) -> Self {
        let allowed = if may_move { affinity::current() } else { CpuSet::default() };
        let (cpu, yields, period) = (NOWHERE.into(), 0.into(), PERIOD.into());
        Self { load: &memory.state().cpu_load, allowed, cpu, yields, period }
    }

    /// Counts this rank where it runs now, and gives that CPU.
    #[inline]
    pub fn arrive(&self) -> usize {
        let cpu = sched_getcpu().unwrap_or(NOWHERE);
        self.count_on(cpu);
        cpu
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
        let (here, yields) = (self.arrive(), self.yields.load(Relaxed) + u32::from(shared));
        let period = self.period.load(Relaxed);
        self.yields.store(if yields < period { yields } else { 0 }, Relaxed);
        if yields >= period {
            let emptier = self.emptier(here).inspect(|&cpu| self.move_to(cpu));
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
    fn move_to(&self, cpu: usize) {
        let CpuLoad { total, short_sleepers, .. } = self.load;
        if short_sleepers.load(Relaxed) == 0 && runnable_threads() == Some(total.load(Relaxed)) {
            // Counted there first, so that the rank that runs here next does not follow.
            self.count_on(cpu);
            if affinity::migrate_to(cpu) {
                count(Counter::Moves);
            }
            self.arrive();
        }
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
