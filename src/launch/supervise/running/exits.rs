//! Judges each rank by what it has sent, and by how its process has ended.

use std::io;
use std::time::Duration;

use super::state::{Cause, JobTimer, RunningJob};
use crate::base::settings::GRACE;
use crate::job::{JoinRequest, LauncherReply, MpiStage};
use crate::launch::{Claimant, Events, Exit, Fault};

/// How long a wrapper has to pass on its rank's last output and status.
const WRAPPER_TIME: Duration = Duration::from_millis(500);
/// How long the others have to finalize when a rank has done so and then exited with an error.
const FINALIZE_TIME: Duration = Duration::from_secs(1);

impl RunningJob {
    /// Takes a request to join. It names the rank by its number in the whole job.
    pub fn admit(&mut self, request: JoinRequest, events: &Events) -> io::Result<()> {
        let Some(rank) = self.plan.local(request.rank).filter(|&rank| rank < self.processes.started()) else {
            return Ok(());
        };
        if self.table.entries[rank].link.stage != MpiStage::Outside {
            // The holder may have ended, and the news of that may be still to come.
            self.processes.poll_exit(rank)?;
            self.listen_to(rank, events)?;
        }
        self.arrive(rank, Claimant::Rmpi(request), events)
    }

    /// Reads what a rank has sent, and then judges it by that and by how its process ended.
    pub(super) fn listen_to(&mut self, rank: usize, events: &Events) -> io::Result<()> {
        let abort = self.table.listen(rank, events)?.or(self.serve_pmi(rank, events)?);
        if self.table.news.ready == self.plan.size()
            && let Some(spawn) = self.pending_spawn.take_if(|_| self.stopped.is_none())
        {
            spawn.requester.answer(&LauncherReply::Done);
        }
        let wrapped = !self.is_singleton && self.table.entries[rank].pid != Some(self.processes.pid(rank));
        if let Some(abort) = abort {
            self.fail_within(Cause::Rank(rank, abort), if wrapped { WRAPPER_TIME } else { Duration::ZERO });
        }
        if self.is_singleton {
            self.judge_singleton();
            return Ok(());
        }
        let Some(exit) = self.processes.exit(rank) else {
            // A better reason comes with the status, unless a wrapper goes on to other things.
            match (self.is_unlinked(rank), self.pending_signal()) {
                (true, None) => self.fail_within(Cause::Rank(rank, Fault::Unfinalized), WRAPPER_TIME),
                (true, Some(_)) => self.set(JobTimer::Unlinked, GRACE),
                (false, _) => {}
            }
            return Ok(());
        };
        if !wrapped {
            self.table.close(rank);
        }
        self.judge(rank, exit);
        Ok(())
    }

    /// Whether a rank's link has closed inside MPI, and its status has yet to come. A wrapper that was spared a signal
    /// is about to end of it.
    pub(super) fn is_unlinked(&self, rank: usize) -> bool {
        let entry = &self.table.entries[rank];
        let is_wrapper_left = self.processes.exit(rank).is_none() && !self.is_spared(rank);
        entry.is_inside() && !entry.is_linked() && is_wrapper_left
    }

    /// Its status goes to its own parent, which also tells of a death by a signal.
    fn judge_singleton(&mut self) {
        let entry = &self.table.entries[0];
        match (entry.is_linked(), entry.link.is_exiting, entry.link.stage) {
            (false, ..) => self.cancel(),
            (_, true, MpiStage::Finalized) => self.running = 0,
            (_, true, _) => self.fail(Cause::Rank(0, Fault::Unfinalized)),
            _ => {}
        }
    }

    fn judge(&mut self, rank: usize, exit: Exit) {
        let entry = &self.table.entries[rank];
        let (stage, linked) = (entry.link.stage, entry.is_linked());
        if !linked {
            self.note_gone(rank);
        }
        let (answered, awaits_all) = (self.answered_signal(rank, exit), self.awaits_all());
        if stage == MpiStage::Outside && !awaits_all && (exit == Exit::Code(0) || answered.is_some()) {
            self.script.absent = self.script.absent.or(Some(rank));
        }
        if let Some(signal) = answered {
            self.blame(Cause::Signal(signal));
        }
        match (&mut self.cause, stage, exit) {
            (Some(Cause::Rank(culprit, fault)), ..) if *culprit == rank => {
                let killed_here = self.stopped.is_some() && exit == Exit::Signal(libc::SIGKILL);
                if matches!(fault, Fault::Unfinalized) && exit != Exit::Code(0) && !killed_here {
                    *fault = Fault::Ended(exit);
                }
                let may_finish = stage == MpiStage::Finalized && matches!(fault, Fault::Ended(Exit::Code(_)));
                if !may_finish && !self.interrupted {
                    self.stop();
                }
            }
            _ if answered.is_some() => {}
            // Either it has ended well, or its wrapper has left it running in the background.
            (_, _, Exit::Code(0)) if linked || stage == MpiStage::Finalized => {}
            (_, MpiStage::Outside, Exit::Code(0)) if !awaits_all => {}
            (_, MpiStage::Outside, Exit::Code(0)) => {
                self.fail(Cause::Rank(rank, Fault::NeverJoined(self.script.turn)))
            }
            (_, _, Exit::Code(0)) => self.fail(Cause::Rank(rank, Fault::Unfinalized)),
            // Nobody needs it any more, and the others may still be writing their results.
            (cause, MpiStage::Finalized, Exit::Code(_)) => {
                cause.get_or_insert(Cause::Rank(rank, Fault::Ended(exit)));
                if !self.interrupted {
                    self.set(JobTimer::StopUnlessFinalized, FINALIZE_TIME);
                }
            }
            (cause, ..) => {
                // Where only a closed link speaks against another rank, stopping it would hide how it ended.
                let runs = |other| self.stopped.is_none() && self.processes.exit(other).is_none();
                cause
                    .take_if(|cause| matches!(*cause, Cause::Rank(other, Fault::Unfinalized) if runs(other)));
                self.fail(Cause::Rank(rank, Fault::Ended(exit)))
            }
        }
        if self.has_ended() && self.cause.is_none() && self.script.turn == 0 && !awaits_all {
            self.check_unjoined();
        }
        // An agent that stops its ranks ends the job on all nodes, where others may still act on the signal.
        if self.has_ended() && (self.interrupted || answered.is_some() && self.plan.share.is_none()) {
            self.stop();
        }
    }
}
