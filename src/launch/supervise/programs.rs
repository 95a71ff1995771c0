//! What the launcher does for the programs that ranks' scripts run, beyond their own job.

use std::io;
use std::os::fd::AsFd;
use std::time::Instant;

use super::Supervisor;
use super::running::Cause;
use crate::job::control::codec;
use crate::launch::Failure;
use crate::launch::process::procfs::lineage;
use crate::launch::report::profile::{self, LogSource};

/// A piece of a rank's logbook, after its distance from the start.
pub type Piece = (LogSource, usize, Vec<u8>);

impl Supervisor<'_> {
    /// Tells processes that have lost their environment which rank they descend from.
    pub(super) fn return_tickets(&mut self) {
        for link in self.listener.ticket_requests() {
            let ticket = lineage(link.pid).find_map(|pid| self.running().find_map(|job| job.ticket_of(pid)));
            if let Some(ticket) = ticket {
                let _ = codec::send(link.socket.as_fd(), [ticket.to_string().as_bytes(), &[]], None);
            }
        }
    }

    /// Lets each job go on to its next program, if it is time, and gives each notice once.
    pub(super) fn begin_programs(&mut self, now: Instant) {
        let due = Vec::from_iter(
            self.jobs.iter_mut().filter_map(|(&number, job)| job.is_due_for_program().then_some(number)),
        );
        for number in due {
            if let Err(cause) = self.begin_program(number) {
                let failure = Failure::new(1, format!("cannot run the job's next program: {cause}"));
                self.first().fail(Cause::Launcher(failure));
            }
        }
        let notices = [self.first().foreign_notice(), self.first().stall_notice(now)];
        for (notice, told) in notices.into_iter().zip(&mut self.told) {
            if let Some(notice) = notice.filter(|_| !std::mem::replace(told, true)) {
                self.output.say(&format!("rmpirun: {notice}\n"), &self.events, now);
            }
        }
    }

    fn begin_program(&mut self, number: usize) -> io::Result<()> {
        let job = self.jobs.get_mut(&number).expect("it is due");
        if job.plan.settings.profile.is_some() || job.plan.settings.trace.is_some() {
            match &mut self.recorder {
                Some(recorder) => recorder.collect(job),
                None => self.unsent.extend(profile::pieces(job)),
            }
            self.spawned += 1;
            job.recorded_as = self.spawned;
        }
        self.names.forget(number);
        self.listener.forget(number);
        let begun = job.begin_program(&self.events);
        let address = job.table.address;
        self.listener.register(number, address.secret, address.seed, address.size);
        self.recorder.iter_mut().for_each(|recorder| recorder.enrol(job.recorded_as, address.seed));
        begun
    }

    /// The logbooks of programs that have ended, which an agent has yet to pass to the head.
    pub fn take_logbooks(&mut self) -> Vec<Piece> {
        std::mem::take(&mut self.unsent)
    }
}
