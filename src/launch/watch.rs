//! Looks at the ranks a few times a second: for deadlocks, for the time limit, and for `rmpirun status`.
//!
//! A rank's *mark* changes whenever it goes to sleep anew or is woken. Once all marks stand still, the
//! ranks are asked what they wait for. A deadlock is two rounds of answers, all blocked, under one set of marks.

use std::time::{Duration, Instant};

use super::sight::{Prompt, Sight};
use super::status::Desk;
use crate::base::Settings;
use crate::job::standing::{self, Standing};
use crate::job::witness::Stance;

/// The time between two looks.
pub const TICK: Duration = Duration::from_millis(250);
/// Ranks that may still go on are asked again after so many ticks.
const REST: u32 = 4;
/// A rank that takes so many ticks to answer is doing something else.
const SLOW: u32 = 8;

/// A message for the user.
pub enum Finding {
    Deadlock(String),
    /// The job goes on.
    Suspicion(String),
    Timeout(String),
    /// Calls that `--check` held have been let go: the number of the release, and where the ranks stood.
    Release(u32, String),
}

pub struct Watch {
    began: Instant,
    timeout: Option<Duration>,
    /// Whether the time is up, and the ranks have been asked where they stand.
    overdue: bool,
    judges: bool,
    /// Whether the job has been asked to end. Then a signal that has yet to come is not waited for.
    pub is_signalled: bool,
    /// Under a debugger a deadlock is only told, so that it can be looked into. This is the last that was.
    told: Option<String>,
    /// `None` once the warning has been given.
    patience: Option<Duration>,
    marks: Option<u64>,
    /// What is to be done to the ranks after this look.
    prompts: Vec<Prompt>,
    calm: Calm,
    releases: u32,
    /// Whether the user has been told that buffering budgets grow.
    has_grown: bool,
    /// For how many more ticks the answers to a question that a rank has requested count, whatever the marks do.
    requested: u32,
    desk: Desk,
}

/// What has been seen since a mark last changed. Times are in ticks, which stop while the job is suspended.
#[derive(Default)]
struct Calm {
    ticks: u32,
    /// When the open question was posed.
    asked: Option<u32>,
    next_question: u32,
    /// Since when no rank has seemed live.
    doubted: Option<u32>,
    /// Whether all said that they were blocked when last asked.
    blocked: bool,
}

fn time_is_up(limit: Duration) -> String {
    format!("the time limit of {} s is up", limit.as_secs_f64())
}

impl Watch {
    pub fn new(settings: &Settings) -> Self {
        Self {
            began: Instant::now(),
            timeout: settings.timeout.filter(|limit| !limit.is_zero()),
            overdue: false,
            judges: settings.deadlock,
            is_signalled: false,
            told: settings.debug.map(|_| String::new()),
            patience: Some(settings.stall_warning),
            marks: None,
            prompts: Vec::new(),
            calm: Calm::default(),
            releases: 0,
            has_grown: false,
            requested: 0,
            desk: Desk::default(),
        }
    }

    /// Whether the next look has to be a close one.
    pub fn looks_closely(&self) -> bool {
        self.calm.asked.is_some() || self.requested > 0 || self.overdue || self.desk.has_callers()
    }

    /// Weighs one look. It is due every [`TICK`], with the ranks of all jobs and the first one's program.
    pub fn tick(&mut self, command: &str, mut sight: Sight) -> (Option<Finding>, Vec<Prompt>) {
        let age = self.began.elapsed();
        self.desk.serve(command, age, &sight.ranks);
        let ranks: Vec<_> = sight.ranks.drain(..).map(|rank| rank.standing).collect();
        if let Some(limit) = self.timeout.take_if(|_| self.overdue) {
            return (Some(Finding::Timeout(time_is_up(limit) + &standing::report(&ranks))), Vec::new());
        }
        let finding = self.look_for_deadlock(&sight, &ranks);
        self.overdue = self.timeout.is_some_and(|limit| age >= limit);
        if self.desk.admit() || self.overdue {
            self.prompts.push(Prompt::Ask { last: self.overdue });
        }
        (finding, std::mem::take(&mut self.prompts))
    }

    /// The message for a time limit that is well past, when the ranks cannot be looked at.
    pub fn time_out_unseen(&mut self) -> Option<String> {
        self.timeout.take_if(|limit| self.began.elapsed() >= *limit + TICK * SLOW).map(time_is_up)
    }

    fn look_for_deadlock(&mut self, sight: &Sight, ranks: &[Standing]) -> Option<Finding> {
        let is_calm = Some(sight.marks) == self.marks && sight.any_inside;
        if !is_calm {
            (self.marks, self.calm) = (Some(sight.marks), Calm::default());
        }
        if (self.calm.asked.is_some() || self.requested > 0) && self.grow_budgets(ranks) {
            let is_first = !std::mem::replace(&mut self.has_grown, true);
            return is_first.then(|| Finding::Suspicion(standing::GROWTH.into()));
        }
        self.requested = self.requested.saturating_sub(1);
        if !is_calm {
            if sight.any_requesting && self.requested == 0 {
                self.prompts.push(Prompt::Ask { last: false });
                self.requested = REST;
            }
            return None;
        }
        let calm = &mut self.calm;
        calm.ticks += 1;
        let finding = match calm.asked {
            Some(_) if !sight.any_owing => self.weigh(ranks, sight.in_flight != 0),
            Some(asked) => {
                calm.doubted.take_if(|_| calm.ticks - asked > SLOW);
                self.prompts.push(Prompt::Remind);
                None
            }
            None => None,
        };
        if self.calm.asked.is_none() && self.calm.ticks >= self.calm.next_question {
            self.prompts.push(Prompt::Ask { last: self.calm.blocked && self.judges });
            self.calm.asked = Some(self.calm.ticks);
        }
        // The questions go on without verdicts, since ranks find mismatched collectives as they answer.
        match (finding.filter(|_| self.judges)?, &mut self.told) {
            (Finding::Deadlock(text), Some(told)) => {
                let is_new = std::mem::replace(told, text.clone()) != text;
                is_new.then(|| Finding::Suspicion(format!("{text}\nrmpirun: Ctrl-C stops the debugged rank")))
            }
            (finding, _) => Some(finding),
        }
    }

    /// Has ranks grow their buffering budgets if, by the answers so far, those keep the job from going on.
    fn grow_budgets(&mut self, ranks: &[Standing]) -> bool {
        let doubted = self.calm.doubted.map_or(Duration::ZERO, |since| TICK * (self.calm.ticks - since));
        let is_stuck = match standing::stance(ranks) {
            Stance::Blocked | Stance::Interruptible => self.calm.asked.is_some(),
            Stance::Doubtful => doubted >= standing::GROWTH_PATIENCE,
            Stance::Live => false,
        };
        let mut growing = standing::to_grow(ranks, is_stuck);
        if growing.is_empty() {
            return false;
        }
        growing.sort_unstable();
        self.prompts.push(Prompt::Grow(growing));
        (self.calm, self.requested) = (Calm::default(), 0);
        true
    }

    /// What comes of ranks that are all blocked: a deadlock, unless it is `--check` that holds some.
    fn resolve(&mut self, ranks: &[Standing]) -> Finding {
        let mut held = standing::to_release(ranks);
        if held.is_empty() {
            return Finding::Deadlock(standing::deadlock(ranks));
        }
        // A process that was started alone has counted its own releases from one.
        (self.releases, self.calm.blocked) = (self.releases.wrapping_sub(1), false);
        held.sort_unstable();
        self.prompts.push(Prompt::Release(self.releases, held));
        Finding::Release(self.releases, standing::report(ranks))
    }

    /// Draws the conclusion from a full round of answers.
    fn weigh(&mut self, ranks: &[Standing], in_flight: bool) -> Option<Finding> {
        // What is still in the network may wake a rank.
        let least = if in_flight { Stance::Doubtful } else { Stance::Blocked };
        let stance = match standing::stance(ranks).max(least) {
            Stance::Interruptible if self.is_signalled => Stance::Blocked,
            stance => stance,
        };
        let calm = &mut self.calm;
        let was_blocked = std::mem::replace(&mut calm.blocked, stance == Stance::Blocked);
        (calm.asked, calm.next_question) = (None, calm.ticks + REST);
        match stance {
            Stance::Live => calm.doubted = None,
            Stance::Blocked if was_blocked => return Some(self.resolve(ranks)),
            Stance::Blocked => calm.next_question = calm.ticks,
            Stance::Interruptible | Stance::Doubtful => {
                let doubted = TICK * (calm.ticks - *calm.doubted.get_or_insert(calm.ticks));
                let patience = self.patience.take_if(|patience| doubted >= *patience)?;
                return Some(Finding::Suspicion(standing::suspicion(ranks, patience.as_secs_f64())));
            }
        }
        None
    }
}
