//! The head's watch over the ranks of all nodes, and what they have recorded.

use std::time::Instant;

use nix::sys::signal::Signal;

use super::{Cause, Head};
use crate::job::logbook;
use crate::launch::nodes::talk::Order;
use crate::launch::profile::Cover;
use crate::launch::sight::Sight;
use crate::launch::signals::Deadline;
use crate::launch::verdict::{TIMED_OUT, deadlocked};
use crate::launch::watch::Finding;
use crate::launch::{Failure, plan};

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
        if self.started && self.sights.is_none() {
            self.compare_clocks();
            self.sights = Some(self.remotes.iter().map(|_| None).collect());
            self.tell_all(Some(Order::Look { closely: self.watch.looks_closely() }));
        } else if let Some(text) = self.watch.time_out_unseen() {
            self.act(Finding::Timeout(text), now);
        }
    }

    /// The timeline needs one clock, which virtual nodes have.
    pub(super) fn compare_clocks(&mut self) {
        let is_needed = self.job.settings.trace.is_some() && self.job.settings.virtual_nodes.is_none();
        self.tell_all(is_needed.then(|| Order::Clock(logbook::now())));
    }

    pub(super) fn see(&mut self, node: usize, sight: Sight, now: Instant) {
        self.sights.iter_mut().zip([sight]).for_each(|(sights, sight)| sights[node] = Some(sight));
        let sights = self.sights.take_if(|sights| sights.iter().all(Option::is_some));
        let Some(sights) = sights.filter(|_| self.cause.is_none() && !self.finishing) else { return };
        let command = plan::name(&self.job.programs[0].argv[0]);
        let mut sight = Sight::together(sights.into_iter().flatten());
        if let Some((marks, looks)) = &mut self.since_leaving {
            *looks = if std::mem::replace(marks, sight.marks) == sight.marks { *looks + 1 } else { 0 };
            if *looks >= LOOKS_TO_SETTLE {
                sight.in_flight = 0;
            }
        }
        self.watch.is_signalled = self.interruption.pending().is_some() || self.since_leaving.is_some();
        let (finding, prompts) = self.watch.tick(&command, sight);
        prompts.into_iter().for_each(|prompt| self.tell_all(Some(Order::Prompt(prompt))));
        finding.into_iter().for_each(|finding| self.act(finding, now));
    }

    fn act(&mut self, finding: Finding, now: Instant) {
        match finding {
            Finding::Suspicion(text) => self.say(&text, now),
            Finding::Release(number, report) => self.findings.note_release(number, report),
            Finding::Deadlock(text) => self.fail(Cause::Own(deadlocked(text, self.interruption.pending()))),
            Finding::Timeout(text) => {
                let deadline = Deadline::After(self.job.settings.time_to_end());
                self.tell_all(Some(Order::Signal(libc::SIGTERM)));
                self.end_by(Signal::SIGTERM, deadline, Failure::new(TIMED_OUT, text), now);
            }
        }
    }

    /// Keeps a piece of a rank's logbook.
    pub(super) fn keep(&mut self, node: usize, cover: Cover, at: usize, bytes: &[u8], now: Instant) {
        // After a signal too, the head stays for as long as these come.
        self.interruption.give_up = self.interruption.give_up.map(|due| due.max(now));
        let records = self.records.as_mut().filter(|_| self.meeting.node_of(cover.rank) == Some(node));
        if let Some(Err(cause)) = records.map(|it| it.add(node, cover, at, bytes, &self.job.settings)) {
            let why = format!("cannot keep what rank {} has recorded: {cause}", cover.rank);
            self.fail(Cause::Own(Failure::new(1, why)));
        }
    }
}
