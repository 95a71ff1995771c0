//! What the launcher does with what the watch and `--check` find.

use std::time::Instant;

use nix::sys::signal::Signal;

use super::running::{Cause, RunningJob};
use super::{FIRST, Supervisor};
use crate::job::control::finding;
use crate::launch::Failure;
use crate::launch::process::signals::Deadline;
use crate::launch::report::fault::{TIMED_OUT, deadlocked};
use crate::launch::report::monitor::Diagnosis;
use crate::launch::report::sample::{MonitoredRank, Sample};
use crate::launch::server::spawned::PendingSpawn;

/// A finding of `--check`, between the number of its job and the words for its places.
pub type Located = (usize, finding::Finding, Vec<Option<String>>);

impl Supervisor<'_> {
    /// Whether the first job has other nodes. Then the head watches the ranks, and tells what `--check` finds.
    pub(super) fn has_head(&self) -> bool {
        self.jobs[&FIRST].plan.share.is_some()
    }

    pub fn subjects(&self) -> Vec<MonitoredRank<'_>> {
        self.jobs.values().flat_map(RunningJob::subjects).collect()
    }

    pub fn take_findings(&mut self) -> impl Iterator<Item = Located> {
        self.untold.drain(..)
    }

    /// Lets the watch see the ranks, and acts on what it finds.
    pub(super) fn look(&mut self, now: Instant) {
        for line in self.jobs.values_mut().filter_map(|job| job.news_of_dumps(now)) {
            self.output.say(&format!("rmpirun: {line}\n"), &self.events, now);
        }
        self.jobs.values_mut().filter(|job| !job.is_over()).for_each(|job| job.deliver_deferred_signal(now));
        if self.interruption.has_deadline() || self.first().is_stopped() || self.running().next().is_none() {
            return;
        }
        if let Some(hint) = self.interruption.hint(now) {
            self.output.say(&format!("rmpirun: {hint}\n"), &self.events, now);
        }
        // A job whose partner has failed is about to end for that better reason.
        if self.running().any(|job| job.table.connected.deadline().is_some()) {
            return;
        }
        for (number, job) in &mut self.jobs {
            if let Some(time) = job.pending_spawn.as_mut().and_then(PendingSpawn::overdue) {
                let (name, seconds) = (&job.plan.image(0).name, time.as_secs_f64());
                let text = format!(
                    "rmpirun: after {seconds} s, the parents of spawned job {number} ({name}) still wait for all \
                     its ranks to call MPI_Init\n"
                );
                self.output.say(&text, &self.events, now);
            }
        }
        if self.has_head() {
            return;
        }
        let sight = Sample::of(&self.subjects(), self.monitor.looks_closely());
        self.monitor.is_signalled = self.interruption.pending().is_some() || self.first().has_any_left();
        let (finding, prompts) = self.monitor.tick(&self.jobs[&FIRST].plan.image(0).name, sight);
        prompts.iter().for_each(|prompt| prompt.carry_out(&self.subjects()));
        match finding {
            None => {}
            Some(Diagnosis::Warning(text)) => {
                self.output.say(&format!("rmpirun: {text}\n"), &self.events, now)
            }
            Some(Diagnosis::Release(number, report)) => self.findings.note_release(number, report),
            Some(Diagnosis::Deadlock(text)) => {
                let failure = deadlocked(text, self.interruption.pending());
                self.first().fail(Cause::Launcher(failure));
            }
            Some(Diagnosis::Timeout(text)) => {
                self.first().blame(Cause::Launcher(Failure::new(TIMED_OUT, text)));
                let grace = self.first().plan.settings.time_to_end();
                self.pass_on(Signal::SIGTERM, now);
                self.end_by(Signal::SIGTERM, Deadline::After(grace), now);
            }
        }
    }

    pub(super) fn tell_findings(&mut self, now: Instant) {
        for (&number, job) in &mut self.jobs {
            for finding in job.table.findings.drain(..) {
                let places = self.findings.locate(&finding);
                self.untold.push((number, finding, places));
            }
        }
        if !self.has_head() {
            for text in
                self.untold.drain(..).filter_map(|(job, it, places)| self.findings.tell(job, &it, places))
            {
                self.output.say(&format!("rmpirun: {text}\n"), &self.events, now);
            }
        }
    }
}
