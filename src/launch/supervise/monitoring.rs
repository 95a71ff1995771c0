//! The supervisor's regular look at its ranks, and what `--check` has found.

use std::time::Instant;

use super::frontend::Launcher;
use super::supervisor::Supervisor;
use crate::launch::report::sample::Sample;
use crate::launch::server::spawned::PendingSpawn;

impl Supervisor<'_> {
    /// It is due at every [`TICK`](crate::launch::report::monitor::TICK).
    pub(super) fn look(&mut self, now: Instant) {
        self.jobs.values_mut().filter_map(|job| job.dump_notice(now)).for_each(|line| self.front.say(&line));
        self.jobs.values_mut().filter(|job| !job.is_over()).for_each(|job| job.deliver_deferred_signal(now));
        if self.front.interruption.has_deadline()
            || self.first().is_stopped()
            || self.running().next().is_none()
        {
            return;
        }
        self.front.interruption.hint(now).inspect(|hint| self.front.say(hint));
        // A job that is connected to a failed one is about to end for that better reason.
        if self.running().any(|job| job.table.connected.deadline().is_some()) {
            return;
        }
        for (number, job) in &mut self.jobs {
            if let Some(time) = job.pending_spawn.as_mut().and_then(PendingSpawn::overdue) {
                let (name, seconds) = (&job.plan.image(0).name, time.as_secs_f64());
                self.front.say(&format!(
                    "after {seconds} s, the parents of spawned job {number} ({name}) still wait for all its ranks to \
                     call MPI_Init"
                ));
            }
        }
        if !self.has_head() {
            let sample = Sample::of(&self.ranks(), self.front.monitor.needs_details());
            let (program, has_left) = (self.first().plan.image(0).name.clone(), self.first().has_any_left());
            self.examine(&program, sample, has_left, now);
        }
    }

    pub(super) fn tell_findings(&mut self) {
        for (&number, job) in &mut self.jobs {
            self.untold.extend(
                job.table.findings.drain(..).map(|finding| self.front.findings.locate(number, finding)),
            );
        }
        if !self.has_head() {
            self.untold.drain(..).for_each(|located| self.front.tell_finding(located));
        }
    }
}
