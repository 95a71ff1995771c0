//! Where each rank of a job stands, and the report that tells a user.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::witness::{Account, Stance, Who};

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
pub struct Standing {
    pub who: Who,
    /// Zero for the job that the user started, and from one on for those that it spawned.
    pub job: usize,
    pub state: State,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum State {
    /// It has not joined the job, and perhaps never calls MPI.
    Starting,
    /// It runs the program's own code.
    Outside,
    /// It is in a call, and too busy to answer, or stopped.
    In(String),
    Waiting(Account),
    /// It has finalized, and still runs.
    Finalized,
    Ended,
}

impl State {
    /// A rank that has finalized may still start a new session.
    pub fn stance(&self) -> Stance {
        match self {
            Self::Ended => Stance::Blocked,
            Self::Waiting(account) => account.stance,
            Self::Finalized => Stance::Doubtful,
            Self::Starting | Self::Outside | Self::In(_) => Stance::Live,
        }
    }

    pub fn account(&self) -> Option<&Account> {
        if let Self::Waiting(account) = self { Some(account) } else { None }
    }

    /// The words after "rank N: ".
    pub fn words(&self) -> String {
        match self {
            Self::Starting => "running, and has not called MPI_Init".into(),
            Self::Outside => "running outside MPI".into(),
            Self::In(call) => format!("busy in {call}"),
            Self::Waiting(account) => account.waits.join("; and "),
            Self::Finalized => "finalized, and still running".into(),
            Self::Ended => "ended".into(),
        }
    }
}

/// The least hopeless stance of all. Ranks of jobs that are not among them might still act.
///
/// Calls that `--check` holds are let go without waiting for a timer or a signal.
pub fn stance(ranks: &[Standing]) -> Stance {
    let mut known: Vec<u64> = ranks.iter().map(|rank| rank.who.0).collect();
    known.dedup();
    let mut jobs = ranks.iter().filter_map(|rank| rank.state.account()).flat_map(|account| &account.jobs);
    let least = if jobs.all(|job| known.contains(job)) { Stance::Blocked } else { Stance::Live };
    let is_held = |rank: &Standing| rank.state.account().is_some_and(|account| account.held.is_some());
    match ranks.iter().map(|rank| rank.state.stance()).fold(least, Stance::max) {
        Stance::Interruptible if ranks.iter().any(is_held) => Stance::Blocked,
        stance => stance,
    }
}

/// The message for ranks that are all blocked.
pub fn deadlock(ranks: &[Standing]) -> String {
    format!("deadlock: every rank waits, and none can go on{}", report(ranks))
}

/// Of ranks that are all blocked, those whose held calls to let go. Ranks that wait behind a cycle stay held.
pub fn to_release(ranks: &[Standing]) -> Vec<Who> {
    let held = |rank: &Standing| rank.state.account()?.held;
    let first = |among: Vec<&Standing>| {
        let sort = among.iter().filter_map(|rank| held(rank)).min()?;
        Some(among.into_iter().filter(|rank| held(rank) == Some(sort)).map(|rank| rank.who).collect())
    };
    cycle(ranks).and_then(first).or_else(|| first(ranks.iter().collect())).unwrap_or_default()
}

/// The ranks whose buffering budgets to grow: all that lack some if the job `is_stuck`, else those that wait for
/// themselves by way of other blocked ranks.
pub fn to_grow(ranks: &[Standing], is_stuck: bool) -> Vec<Who> {
    let accounts = ranks.iter().filter_map(|rank| Some((rank.who, rank.state.account()?)));
    let blocked = accounts.clone().filter(|(_, account)| account.stance <= Stance::Interruptible);
    let awaited: HashMap<_, _> = blocked.map(|(who, account)| (who, &account.awaited)).collect();
    let waits_for_itself = |start: Who| {
        let (mut seen, mut due) = (HashSet::new(), vec![start]);
        while let Some(who) = due.pop().filter(|_| !seen.contains(&start)) {
            due.extend(awaited.get(&who).into_iter().copied().flatten().filter(|&&next| seen.insert(next)));
        }
        seen.contains(&start)
    };
    let lacking = accounts.filter(|(_, account)| account.lacks_budget).map(|(who, _)| who);
    lacking.filter(|&who| is_stuck || waits_for_itself(who)).collect()
}

/// The message for ranks of which none has moved for `seconds`.
pub fn suspicion(ranks: &[Standing], seconds: f64) -> String {
    let heading = format!("warning: no rank has made progress for {seconds} s, which may be a deadlock");
    format!("{heading}; the job goes on{}", report(ranks))
}

/// Indented lines, each after a newline: what the ranks do, a cycle if they wait in one, and likely causes.
pub fn report(ranks: &[Standing]) -> String {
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
        let remarks = rank.state.account().map_or(&[][..], |account| &account.remarks);
        remarks.iter().map(move |remark| (rank, remark.clone()))
    });
    for (whom, remark) in alike(remarks).0 {
        _ = write!(text, "\n  {whom}: {remark}");
    }
    text
}

/// Gathers the ranks of one job that say the same. Also gives how many found no room.
fn alike<'a>(sayings: impl Iterator<Item = (&'a Standing, String)>) -> (Vec<(String, String)>, usize) {
    let (mut groups, mut more) = (Vec::<(usize, String, Vec<u32>)>::new(), 0);
    for (rank, words) in sayings {
        match groups.iter().position(|(job, said, _)| *job == rank.job && *said == words) {
            Some(group) => groups[group].2.push(rank.who.1),
            None if groups.len() < LINES => groups.push((rank.job, words, vec![rank.who.1])),
            None => more += 1,
        }
    }
    let line = |(job, words, ranks): (_, _, Vec<_>)| (list(&ranks) + &of_job(job), words);
    (groups.into_iter().map(line).collect(), more)
}

fn name(rank: &Standing) -> String {
    list(&[rank.who.1]) + &of_job(rank.job)
}

fn of_job(job: usize) -> String {
    if job == 0 { String::new() } else { format!(" of spawned job {job}") }
}

/// Rising ranks in words: "rank 3", or "ranks 0-2, 5".
pub fn list(ranks: &[u32]) -> String {
    let runs = ranks.chunk_by(|rank, next| rank + 1 == *next);
    let mut runs: Vec<_> = (runs.take(STEPS + 1))
        .map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        })
        .collect();
    if let Some(excess) = runs.get_mut(STEPS) {
        *excess = "...".into();
    }
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, runs.join(", "))
}

/// Ranks of which each waits for the next, and the last for the first.
fn cycle(ranks: &[Standing]) -> Option<Vec<&Standing>> {
    #[derive(Clone, Copy, PartialEq)]
    enum Visit {
        Never,
        OnPath,
        Done,
    }
    let index: HashMap<Who, usize> = ranks.iter().map(|rank| rank.who).zip(0..).collect();
    let awaited =
        |rank: usize| ranks[rank].state.account().map_or(&[][..], |account| &account.awaited).iter();
    let mut visits = vec![Visit::Never; ranks.len()];
    for start in 0..ranks.len() {
        let mut path = Vec::from_iter((visits[start] == Visit::Never).then(|| (start, awaited(start))));
        while let Some((rank, edges)) = path.last_mut() {
            visits[*rank] = Visit::OnPath;
            match edges.find_map(|who| index.get(who).filter(|&&next| visits[next] != Visit::Done)) {
                Some(&next) if visits[next] == Visit::OnPath => {
                    let steps = path.iter().map(|step| step.0).skip_while(|&rank| rank != next);
                    return Some(steps.map(|rank| &ranks[rank]).collect());
                }
                Some(&next) => path.push((next, awaited(next))),
                None => {
                    visits[*rank] = Visit::Done;
                    path.pop();
                }
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn waiting(rank: u32, awaited: &[u32]) -> Standing {
        let account = Account {
            stance: Stance::Blocked,
            waits: vec![format!("waits for {awaited:?}")],
            awaited: awaited.iter().map(|&rank| (7, rank)).collect(),
            remarks: vec![],
            jobs: vec![],
            held: None,
            lacks_budget: false,
        };
        Standing { who: (7, rank), job: 0, state: State::Waiting(account) }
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
            let State::Waiting(account) = &mut rank.state else { unreachable!() };
            account.lacks_budget = true;
        }
        assert_eq!(
            [false, true].map(|is_stuck| to_grow(&ranks, is_stuck)),
            [vec![(7, 3)], vec![(7, 3), (7, 4)]]
        );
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
        assert_eq!(stance(std::slice::from_ref(&rank)), Stance::Blocked);
        let State::Waiting(account) = &mut rank.state else { unreachable!() };
        account.jobs.push(8);
        assert_eq!(stance(&[rank]), Stance::Live);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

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
                prop_assert!(edges[rank.who.1 as usize].contains(&next.who.1));
            }
        }
    }
}
