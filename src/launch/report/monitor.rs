//! Judges a sample of the ranks a few times a second: for deadlocks, for the time limit, and for `rmpirun status`.
//!
//! A rank's *activity* counters change whenever it goes to sleep anew or is woken. Once all stand still, the ranks get a
//! deadlock probe. A deadlock is two rounds of answers, all blocked, with no activity in between.

use std::time::Duration;

use super::sample::{ProbeCommand, Sample};
use super::status::StatusServer;
use crate::base::Settings;
use crate::job::memory::deadlock_probe::Liveness;
use crate::job::wait_graph::{self, RankReport};

/// The time between two samples.
pub const TICK: Duration = Duration::from_millis(250);
/// Ranks that may still go on are asked again after so many ticks.
const ASK_AGAIN: u32 = 4;
/// A rank that takes so many ticks to answer is doing something else.
const SLOW: u32 = 8;

/// A message for the user.
pub enum Diagnosis {
    Deadlock(String),
    /// The job goes on.
    Warning(String),
    Timeout(String),
    /// Calls that `--check` held have been let go: the number of the release, and where the ranks stood.
    Release(u32, String),
}

#[derive(Default)]
pub struct Monitor {
    timeout: Option<Duration>,
    /// Whether the time is up, and the ranks have been asked where they stand.
    overdue: bool,
    reports_deadlocks: bool,
    /// Whether the job has been signaled to end. Then a timer or a signal that has yet to come is not waited for.
    pub is_signaled: bool,
    /// Under a debugger a deadlock is only told, so that it can be looked into. This is the last that was.
    told: Option<String>,
    /// `None` once the warning has been given.
    warn_after: Option<Duration>,
    activity: Option<u64>,
    /// What is to be done to the ranks after this sample.
    pub commands: Vec<ProbeCommand>,
    quiet: Quiescence,
    releases: u32,
    /// Whether the user has been told that buffering budgets grow.
    has_grown: bool,
    /// For how many more ticks the answers to a question that a rank has requested count, whatever the activity.
    requested: u32,
    status: StatusServer,
}

/// What has been seen since the last activity. Times are in ticks, which stop while the job is suspended.
#[derive(Default)]
struct Quiescence {
    ticks: u32,
    /// When the open question was posed.
    asked: Option<u32>,
    next_question: u32,
    /// Since when no rank has seemed live.
    uncertain: Option<u32>,
    /// Whether all said that they were blocked when last asked.
    blocked: bool,
}

fn time_is_up(limit: Duration) -> String {
    format!("the time limit of {} s is up", limit.as_secs_f64())
}

impl Monitor {
    pub fn new(settings: &Settings) -> Self {
        let timeout = settings.timeout.filter(|limit| !limit.is_zero());
        let (told, warn_after) = (settings.debug.map(|_| String::new()), Some(settings.stall_warning));
        Self { timeout, reports_deadlocks: settings.deadlock, told, warn_after, ..Self::default() }
    }

    /// Whether the next sample must have each rank's state.
    pub fn needs_details(&self) -> bool {
        self.quiet.asked.is_some() || self.requested > 0 || self.overdue || self.status.has_callers()
    }

    /// It is due every [`TICK`], with the first job's program and age, and the ranks of all jobs.
    pub fn tick(&mut self, command: &str, age: Duration, mut sample: Sample) -> Option<Diagnosis> {
        self.status.serve(command, age, &sample.ranks);
        let ranks: Vec<_> = sample.ranks.drain(..).map(|rank| rank.report).collect();
        if let Some(limit) = self.timeout.take_if(|_| self.overdue) {
            return Some(Diagnosis::Timeout(time_is_up(limit) + &wait_graph::report(&ranks)));
        }
        let diagnosis = self.check_deadlock(&sample, &ranks);
        self.overdue = self.timeout.is_some_and(|limit| age >= limit);
        if self.status.admit() || self.overdue {
            self.commands.push(ProbeCommand::Ask { last: self.overdue });
        }
        diagnosis
    }

    /// The message for a time limit that is well past, when the ranks cannot be looked at.
    pub fn time_out_unseen(&mut self, age: Duration) -> Option<String> {
        self.timeout.take_if(|limit| age >= *limit + TICK * SLOW).map(time_is_up)
    }

    fn check_deadlock(&mut self, sample: &Sample, ranks: &[RankReport]) -> Option<Diagnosis> {
        let is_quiet = Some(sample.activity) == self.activity && sample.any_inside;
        if !is_quiet {
            (self.activity, self.quiet) = (Some(sample.activity), Quiescence::default());
        }
        if (self.quiet.asked.is_some() || self.requested > 0) && self.grow_budgets(ranks) {
            let is_first = !std::mem::replace(&mut self.has_grown, true);
            return is_first.then(|| Diagnosis::Warning(wait_graph::GROWTH.into()));
        }
        self.requested = self.requested.saturating_sub(1);
        if !is_quiet {
            if sample.any_requesting && self.requested == 0 {
                self.commands.push(ProbeCommand::Ask { last: false });
                self.requested = ASK_AGAIN;
            }
            return None;
        }
        let quiet = &mut self.quiet;
        quiet.ticks += 1;
        let diagnosis = match quiet.asked {
            Some(_) if !sample.any_unanswered => self.judge(ranks, sample.in_flight != 0),
            Some(asked) => {
                quiet.uncertain.take_if(|_| quiet.ticks - asked > SLOW);
                self.commands.push(ProbeCommand::Remind);
                None
            }
            None => None,
        };
        if self.quiet.asked.is_none() && self.quiet.ticks >= self.quiet.next_question {
            self.commands.push(ProbeCommand::Ask { last: self.quiet.blocked && self.reports_deadlocks });
            self.quiet.asked = Some(self.quiet.ticks);
        }
        // The questions go on without reports, since ranks find mismatched collectives as they answer.
        match (diagnosis.filter(|_| self.reports_deadlocks)?, &mut self.told) {
            (Diagnosis::Deadlock(text), Some(told)) => {
                let is_new = std::mem::replace(told, text.clone()) != text;
                is_new.then(|| Diagnosis::Warning(format!("{text}\nrmpirun: Ctrl-C stops the debugged rank")))
            }
            (diagnosis, _) => Some(diagnosis),
        }
    }

    /// Has ranks grow their buffering budgets if, by the answers so far, those keep the job from going on.
    fn grow_budgets(&mut self, ranks: &[RankReport]) -> bool {
        let uncertain =
            self.quiet.uncertain.map_or(Duration::ZERO, |since| TICK * (self.quiet.ticks - since));
        let is_stuck = match wait_graph::liveness(ranks) {
            Liveness::Blocked | Liveness::Interruptible => self.quiet.asked.is_some(),
            Liveness::Uncertain => uncertain >= wait_graph::GROWTH_PATIENCE,
            Liveness::Live => false,
        };
        let mut growing = wait_graph::to_grow(ranks, is_stuck);
        if growing.is_empty() {
            return false;
        }
        growing.sort_unstable();
        self.commands.push(ProbeCommand::Grow(growing));
        (self.quiet, self.requested) = (Quiescence::default(), 0);
        true
    }

    /// What comes of ranks that are all blocked: a deadlock, unless it is `--check` that holds some.
    fn resolve(&mut self, ranks: &[RankReport]) -> Diagnosis {
        let mut held = wait_graph::to_release(ranks);
        if held.is_empty() {
            return Diagnosis::Deadlock(wait_graph::deadlock(ranks));
        }
        // A process that was started alone has counted its own releases from one.
        (self.releases, self.quiet.blocked) = (self.releases.wrapping_sub(1), false);
        held.sort_unstable();
        self.commands.push(ProbeCommand::Release(self.releases, held));
        Diagnosis::Release(self.releases, wait_graph::report(ranks))
    }

    /// Draws the conclusion from a full round of answers.
    fn judge(&mut self, ranks: &[RankReport], in_flight: bool) -> Option<Diagnosis> {
        // What is still in the network may wake a rank.
        let least = if in_flight { Liveness::Uncertain } else { Liveness::Blocked };
        let liveness = match wait_graph::liveness(ranks).max(least) {
            Liveness::Interruptible if self.is_signaled => Liveness::Blocked,
            liveness => liveness,
        };
        let quiet = &mut self.quiet;
        let was_blocked = std::mem::replace(&mut quiet.blocked, liveness == Liveness::Blocked);
        (quiet.asked, quiet.next_question) = (None, quiet.ticks + ASK_AGAIN);
        match liveness {
            Liveness::Live => quiet.uncertain = None,
            Liveness::Blocked if was_blocked => return Some(self.resolve(ranks)),
            Liveness::Blocked => quiet.next_question = quiet.ticks,
            Liveness::Interruptible | Liveness::Uncertain => {
                let uncertain = TICK * (quiet.ticks - *quiet.uncertain.get_or_insert(quiet.ticks));
                let warn_after = self.warn_after.take_if(|warn_after| uncertain >= *warn_after)?;
                return Some(Diagnosis::Warning(wait_graph::stall_warning(ranks, warn_after.as_secs_f64())));
            }
        }
        None
    }
}
