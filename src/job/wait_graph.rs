//! The wait-for graph of a job's ranks: whether they are deadlocked, what could end that, and the report for the user.
//!
//! The launcher uses it for all ranks, and a singleton for itself.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::memory::deadlock_probe::{GlobalRank, Liveness, WaitState};

/// A report has at most so many lines on ranks, and as many remarks.
const LINES: usize = 40;
/// A cycle or a list of ranks shows at most so many steps.
const STEPS: usize = 16;

/// Ranks that may still go on by themselves get so long to, before their buffering budgets grow.
pub const GROWTH_PATIENCE: Duration = Duration::from_secs(5);
/// The message for the first time that they do.
pub const GROWTH: &str = "ranks send more before they receive than the buffering budget holds, so it now grows, up to a \
                          quarter of the memory; --buffer-budget sets a fixed one";

/// One rank in a report.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankReport {
    pub id: GlobalRank,
    /// Zero for the job that the user started, and from one on for those that it spawned.
    pub job: usize,
    pub state: RankState,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RankState {
    /// It has not joined the job, and perhaps never calls MPI.
    Starting,
    /// It runs the program's own code.
    Outside,
    /// It is in a call, and too busy to answer, or stopped.
    In(String),
    Waiting(WaitState),
    /// It has finalized, and still runs.
    Finalized,
    Ended,
}

impl RankState {
    /// A rank that has finalized may still start a new session.
    pub fn liveness(&self) -> Liveness {
        match self {
            Self::Ended => Liveness::Blocked,
            Self::Waiting(wait) => wait.liveness,
            Self::Finalized => Liveness::Uncertain,
            Self::Starting | Self::Outside | Self::In(_) => Liveness::Live,
        }
    }

    pub fn wait_state(&self) -> Option<&WaitState> {
        if let Self::Waiting(wait) = self { Some(wait) } else { None }
    }

    /// The text after "rank N: ".
    pub fn words(&self) -> String {
        match self {
            Self::Starting => "running, and has not called MPI_Init".into(),
            Self::Outside => "running outside MPI".into(),
            Self::In(call) => format!("busy in {call}"),
            Self::Waiting(wait) => wait.waits.join("; and "),
            Self::Finalized => "finalized, and still running".into(),
            Self::Ended => "ended".into(),
        }
    }
}

/// That of the liveliest rank. Ranks of jobs that are not among them might still act.
///
/// Calls that `--check` holds are let go without waiting for a timer or a signal.
pub fn liveness(ranks: &[RankReport]) -> Liveness {
    let mut known: Vec<u64> = ranks.iter().map(|rank| rank.id.0).collect();
    known.dedup();
    let mut jobs = ranks.iter().filter_map(|rank| rank.state.wait_state()).flat_map(|wait| &wait.jobs);
    let least = if jobs.all(|job| known.contains(job)) { Liveness::Blocked } else { Liveness::Live };
    let is_held = |rank: &RankReport| rank.state.wait_state().is_some_and(|wait| wait.held.is_some());
    match ranks.iter().map(|rank| rank.state.liveness()).fold(least, Liveness::max) {
        Liveness::Interruptible if ranks.iter().any(is_held) => Liveness::Blocked,
        liveness => liveness,
    }
}

pub fn deadlock(ranks: &[RankReport]) -> String {
    format!("deadlock: every rank waits, and none can go on{}", report(ranks))
}

/// Of ranks that are all blocked, those whose held calls to let go. Ranks that wait behind a cycle stay held.
pub fn to_release(ranks: &[RankReport]) -> Vec<GlobalRank> {
    let held = |rank: &RankReport| rank.state.wait_state()?.held;
    let first = |among: Vec<&RankReport>| {
        let kind = among.iter().filter_map(|rank| held(rank)).min()?;
        Some(among.into_iter().filter(|rank| held(rank) == Some(kind)).map(|rank| rank.id).collect())
    };
    cycle(ranks).and_then(first).or_else(|| first(ranks.iter().collect())).unwrap_or_default()
}

/// The ranks whose buffering budgets to grow: all that lack some if the job `is_stuck`, else those that wait for
/// themselves by way of other blocked ranks.
pub fn to_grow(ranks: &[RankReport], is_stuck: bool) -> Vec<GlobalRank> {
    let waiting = ranks.iter().filter_map(|rank| Some((rank.id, rank.state.wait_state()?)));
    let blocked = waiting.clone().filter(|(_, wait)| wait.liveness <= Liveness::Interruptible);
    let awaited: HashMap<_, _> = blocked.map(|(id, wait)| (id, &wait.awaited)).collect();
    let waits_for_itself = |start: GlobalRank| {
        let (mut seen, mut due) = (HashSet::new(), vec![start]);
        while let Some(id) = due.pop().filter(|_| !seen.contains(&start)) {
            due.extend(awaited.get(&id).into_iter().copied().flatten().filter(|&&next| seen.insert(next)));
        }
        seen.contains(&start)
    };
    let lacking = waiting.filter(|(_, wait)| wait.lacks_budget).map(|(id, _)| id);
    lacking.filter(|&id| is_stuck || waits_for_itself(id)).collect()
}

/// The message for ranks of which none has moved for `seconds`.
pub fn stall_warning(ranks: &[RankReport], seconds: f64) -> String {
    let heading = format!("warning: no rank has made progress for {seconds} s, which may be a deadlock");
    format!("{heading}; the job goes on{}", report(ranks))
}

/// Indented lines, each after a newline: what the ranks do, a cycle if they wait in one, and likely causes.
pub fn report(ranks: &[RankReport]) -> String {
    let mut text = String::new();
    let (states, more) = alike(ranks.iter().map(|rank| (rank, rank.state.words())));
    for (whom, words) in states {
        _ = write!(text, "\n  {whom}: {words}");
    }
    if more > 0 {
        _ = write!(text, "\n  and {more} more ranks");
    }
    if let Some(cycle) = cycle(ranks) {
        let mut steps: Vec<_> = cycle.iter().take(STEPS).map(|rank| name(rank)).collect();
        steps.extend((cycle.len() > STEPS).then(|| format!("{} more", cycle.len() - STEPS)));
        _ = write!(text, "\n  cycle: {} -> {}", steps.join(" -> "), name(cycle[0]));
    }
    let remarks = ranks.iter().flat_map(|rank| {
        let remarks = rank.state.wait_state().map_or(&[][..], |wait| &wait.remarks);
        remarks.iter().map(move |remark| (rank, remark.clone()))
    });
    for (whom, remark) in alike(remarks).0 {
        _ = write!(text, "\n  {whom}: {remark}");
    }
    text
}

/// Gathers the ranks of one job that say the same. Also gives how many found no room.
fn alike<'a>(lines: impl Iterator<Item = (&'a RankReport, String)>) -> (Vec<(String, String)>, usize) {
    let (mut groups, mut more) = (Vec::<(usize, String, Vec<u32>)>::new(), 0);
    for (rank, words) in lines {
        match groups.iter().position(|(job, said, _)| *job == rank.job && *said == words) {
            Some(group) => groups[group].2.push(rank.id.1),
            None if groups.len() < LINES => groups.push((rank.job, words, vec![rank.id.1])),
            None => more += 1,
        }
    }
    let line = |(job, words, ranks): (_, _, Vec<_>)| (rank_list(&ranks) + &of_job(job), words);
    (groups.into_iter().map(line).collect(), more)
}

fn name(rank: &RankReport) -> String {
    rank_list(&[rank.id.1]) + &of_job(rank.job)
}

fn of_job(job: usize) -> String {
    if job == 0 { String::new() } else { format!(" of spawned job {job}") }
}

/// Rising ranks in words: "rank 3", or "ranks 0-2, 5".
pub fn rank_list(ranks: &[u32]) -> String {
    let runs = ranks.chunk_by(|rank, next| rank + 1 == *next);
    let runs = Vec::from_iter((0..=STEPS).zip(runs).map(|run| match run {
        (STEPS, _) => "...".into(),
        (_, [first, .., last]) => format!("{first}-{last}"),
        (_, run) => run[0].to_string(),
    }));
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, runs.join(", "))
}

/// Ranks of which each waits for the next, and the last for the first.
fn cycle(ranks: &[RankReport]) -> Option<Vec<&RankReport>> {
    let index: HashMap<GlobalRank, usize> = ranks.iter().map(|rank| rank.id).zip(0..).collect();
    let awaited = |rank: usize| ranks[rank].state.wait_state().map_or(&[][..], |wait| &wait.awaited).iter();
    let (mut seen, mut on_path) = (vec![false; ranks.len()], vec![false; ranks.len()]);
    for start in 0..ranks.len() {
        let mut path = Vec::from_iter((!seen[start]).then(|| (start, awaited(start))));
        while let Some((rank, edges)) = path.last_mut() {
            (seen[*rank], on_path[*rank]) = (true, true);
            match edges.find_map(|id| index.get(id).filter(|&&next| on_path[next] || !seen[next])) {
                Some(&next) if on_path[next] => {
                    let steps = path.iter().map(|step| step.0).skip_while(|&rank| rank != next);
                    return Some(steps.map(|rank| &ranks[rank]).collect());
                }
                Some(&next) => path.push((next, awaited(next))),
                None => on_path[path.pop()?.0] = false,
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn waiting(rank: u32, awaited: &[u32]) -> RankReport {
        let (liveness, waits) = (Liveness::Blocked, vec![format!("waits for {awaited:?}")]);
        let awaited = awaited.iter().map(|&rank| (7, rank)).collect();
        let (remarks, jobs, held, lacks_budget) = Default::default();
        let wait = WaitState { liveness, waits, awaited, remarks, jobs, held, lacks_budget };
        RankReport { id: (7, rank), job: 0, state: RankState::Waiting(wait) }
    }

    #[test]
    fn ranks_that_say_the_same_share_a_line() {
        let ranks =
            [waiting(0, &[3]), waiting(1, &[3]), waiting(2, &[3]), waiting(3, &[1]), waiting(4, &[3])];
        let expected =
            "\n  ranks 0-2, 4: waits for [3]\n  rank 3: waits for [1]\n  cycle: rank 3 -> rank 1 -> rank 3";
        assert_eq!(report(&ranks), expected);
    }

    #[test]
    fn beside_a_live_rank_only_those_in_a_cycle_grow_their_budgets() {
        let mut ranks =
            [waiting(0, &[1]), waiting(1, &[0]), waiting(2, &[3]), waiting(3, &[2]), waiting(4, &[2, 5])];
        for rank in &mut ranks[3..] {
            let RankState::Waiting(wait) = &mut rank.state else { unreachable!() };
            wait.lacks_budget = true;
        }
        assert_eq!(to_grow(&ranks, false), [(7, 3)]);
        assert_eq!(to_grow(&ranks, true), [(7, 3), (7, 4)]);
    }

    #[test]
    fn a_ring_of_thousands_fits_a_screen() {
        let ranks: Vec<_> = (0..16_384).map(|rank| waiting(rank, &[(rank + 1) % 16_384])).collect();
        let report = report(&ranks);
        assert_eq!(report.lines().count(), LINES + 3);
        assert!(report.ends_with("rank 15 -> 16368 more -> rank 0"), "{report}");
    }

    #[test]
    fn a_job_that_is_not_watched_may_still_act() {
        let mut rank = waiting(0, &[]);
        assert_eq!(liveness(std::slice::from_ref(&rank)), Liveness::Blocked);
        let RankState::Waiting(wait) = &mut rank.state else { unreachable!() };
        wait.jobs.push(8);
        assert_eq!(liveness(&[rank]), Liveness::Live);
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn a_cycle_is_found_if_there_is_one(edges in prop::collection::vec(prop::collection::vec(0..12u32, 0..3), 8)) {
            let ranks: Vec<_> = edges.iter().zip(0..).map(|(awaited, rank)| waiting(rank, awaited)).collect();
            // Only ranks on a cycle, or waiting for one, survive the removal of those that wait for nobody.
            let mut stuck: Vec<u32> = (0..8).collect();
            for _ in 0..8 {
                let before = stuck.clone();
                stuck.retain(|&rank| edges[rank as usize].iter().any(|next| before.contains(next)));
            }
            let cycle = cycle(&ranks).unwrap_or_default();
            prop_assert_eq!(cycle.is_empty(), stuck.is_empty());
            for (rank, next) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
                prop_assert!(edges[rank.id.1 as usize].contains(&next.id.1));
            }
        }
    }
}
