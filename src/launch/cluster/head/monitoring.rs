//! The head's watch over the ranks of all nodes, and what they have recorded.

use std::time::Instant;

use nix::sys::signal::Signal;

use super::{Cause, Head};
use crate::job::memory::profile_log;
use crate::launch::Failure;
use crate::launch::cluster::protocol::ToAgent;
use crate::launch::plan::job_plan;
use crate::launch::process::signals::Deadline;
use crate::launch::report::fault::{TIMED_OUT, deadlocked};
use crate::launch::report::monitor::Diagnosis;
use crate::launch::report::profile::LogSource;
use crate::launch::report::sample::Sample;

/// Transfers to or from a rank that has left never end. So once one has, those that have not moved for so many looks
/// count as lost.
const LOOKS_TO_SETTLE: u32 = 12;

impl Head<'_> {
    /// Asks the nodes how their ranks stand, unless some have yet to answer the last time.
    pub(super) fn look(&mut self, now: Instant) {
        if self.cause.is_some() || self.finishing {
            return;
        }
        if let Some(hint) = self.interruption.hint(now) {
            self.say(hint, now);
        }
        if self.started && self.samples.is_none() {
            self.compare_clocks();
            self.samples = Some(self.remotes.iter().map(|_| None).collect());
            self.tell_all(Some(ToAgent::Look { closely: self.monitor.looks_closely() }));
        } else if let Some(text) = self.monitor.time_out_unseen() {
            self.act(Diagnosis::Timeout(text), now);
        }
    }

    /// The timeline needs one clock, which virtual nodes have.
    pub(super) fn compare_clocks(&mut self) {
        let is_needed = self.job.settings.trace.is_some() && self.job.settings.virtual_nodes.is_none();
        self.tell_all(is_needed.then(|| ToAgent::Clock(profile_log::now())));
    }

    pub(super) fn see(&mut self, node: usize, sight: Sample, now: Instant) {
        self.samples.iter_mut().zip([sight]).for_each(|(sights, sight)| sights[node] = Some(sight));
        let sights = self.samples.take_if(|sights| sights.iter().all(Option::is_some));
        let Some(sights) = sights.filter(|_| self.cause.is_none() && !self.finishing) else { return };
        let command = job_plan::name(&self.job.programs[0].argv[0]);
        let mut sight = Sample::together(sights.into_iter().flatten());
        if let Some((marks, looks)) = &mut self.since_leaving {
            *looks = if std::mem::replace(marks, sight.activity) == sight.activity { *looks + 1 } else { 0 };
            if *looks >= LOOKS_TO_SETTLE {
                sight.in_flight = 0;
            }
        }
        self.monitor.is_signalled = self.interruption.pending().is_some() || self.since_leaving.is_some();
        let (finding, prompts) = self.monitor.tick(&command, sight);
        prompts.into_iter().for_each(|prompt| self.tell_all(Some(ToAgent::Prompt(prompt))));
        finding.into_iter().for_each(|finding| self.act(finding, now));
    }

    fn act(&mut self, finding: Diagnosis, now: Instant) {
        match finding {
            Diagnosis::Warning(text) => self.say(&text, now),
            Diagnosis::Release(number, report) => self.findings.note_release(number, report),
            Diagnosis::Deadlock(text) => self.fail(Cause::Own(deadlocked(text, self.interruption.pending()))),
            Diagnosis::Timeout(text) => {
                let deadline = Deadline::After(self.job.settings.time_to_end());
                self.tell_all(Some(ToAgent::Signal(libc::SIGTERM)));
                self.end_by(Signal::SIGTERM, deadline, Failure::new(TIMED_OUT, text), now);
            }
        }
    }

    /// Keeps a piece of a rank's logbook.
    pub(super) fn keep(&mut self, node: usize, cover: LogSource, at: usize, bytes: &[u8], now: Instant) {
        // After a signal too, the head stays for as long as these come.
        self.interruption.give_up = self.interruption.give_up.map(|due| due.max(now));
        let records = self.profiles.as_mut().filter(|_| self.gather.node_of(cover.rank) == Some(node));
        if let Some(Err(cause)) = records.map(|it| it.add(node, cover, at, bytes, &self.job.settings)) {
            let why = format!("cannot keep what rank {} has recorded: {cause}", cover.rank);
            self.fail(Cause::Own(Failure::new(1, why)));
        }
    }
}
