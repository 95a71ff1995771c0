//! Adds jobs to a supervisor: the first, spawned ones, and the next programs of the ranks' scripts.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use nix::unistd::getpid;

use super::frontend::Launcher;
use super::supervisor::Supervisor;
use crate::job::control::{socket, ticket};
use crate::job::{JobAddress, JobMemory, Secret};
use crate::launch::preload::loader::renumbered;
use crate::launch::{
    FIRST, Failure, JobPlan, ProcessTable, READABLE, RunningJob, SPARE_FILES, Source, Spawner, Startup, pipe,
};

/// Descriptors for a spawned job's memory, its parent-death pipe, its start and its connected jobs.
const FILES_A_JOB: usize = 10;

pub fn credentials() -> io::Result<(Secret, u64)> {
    ticket::random().and_then(|secret| Ok((secret, ticket::random()?))).map_err(io::Error::other)
}

impl Supervisor<'_> {
    /// Adds a job, whose ranks start in the next turns of the loop.
    pub fn add(
        &mut self,
        number: usize,
        mut plan: JobPlan,
        stdin: Option<OwnedFd>,
        (secret, seed): (Secret, u64),
    ) -> io::Result<&mut RunningJob> {
        plan.alongside = self.running().map(|job| job.plan.size()).sum();
        let ranks = plan.size() + plan.alongside;
        // A socket for PMI comes on top of a link, or in place of one with a pidfd.
        let each = self.front.output.pipes_per_rank() + 1 + usize::from(plan.offers_any_pmi());
        let readers = plan.world_ranks().filter(|&rank| plan.settings.stdin.includes(rank)).count();
        let least =
            (ranks * each + 2 * readers.saturating_sub(1) + self.jobs.len() * FILES_A_JOB + SPARE_FILES)
                as u64;
        // A rank may also have a pidfd, which the launcher can do without, and a parent-death pipe.
        let (most, hard) = (least + 2 * ranks as u64, self.limit.hard);
        self.limit.make_room(most)?;
        if hard < least {
            let why = format!("{ranks} ranks need {least} open files, and `ulimit -Hn` allows {hard}");
            return Err(io::Error::other(why));
        }
        if number != FIRST {
            self.front.output.redirection.prepare(number, 0..plan.size(), plan.size())?;
        }
        let inputs = stdin.map(|input| self.front.share(input, readers)).transpose()?.unwrap_or_default();
        let (no_input, _) = pipe()?;
        let pmi = plan.offers_any_pmi().then(|| no_input.try_clone().map(renumbered)).transpose()?;
        let spawner = Spawner::new(plan.size(), self.limit, no_input.as_fd());
        let start = Startup { spawner, inputs, no_input, pmi, pidfds: hard >= most };
        if self.recovery.is_none() && plan.images.iter().any(|image| image.inherited.is_some()) {
            // A launcher in another PID namespace may have taken the name.
            self.recovery = socket::listen(&ticket::recovery_socket(getpid())).ok();
            let events = &self.front.events;
            self.recovery.iter().try_for_each(|socket| events.watch(socket, READABLE, Source::Tickets, 0))?;
        }
        let memory = JobMemory::create(plan.world_size()).map_err(io::Error::other)?;
        let address = JobAddress { launcher: self.id, secret, seed, size: plan.world_size() };
        let table = ProcessTable::new(number, address, memory, plan.world_ranks().collect());
        Ok(self.register(RunningJob::new(number, plan, table, Some(start))?))
    }

    /// Lets a job's ranks in.
    pub(super) fn register(&mut self, job: RunningJob) -> &mut RunningJob {
        self.listener.jobs.insert(job.number, job.table.address);
        self.front.recorder.iter_mut().for_each(|it| it.enroll(job.recorded_as, job.table.address.seed));
        self.jobs.entry(job.number).or_insert(job)
    }

    /// Lets each job go on to its next program, if it is time, and gives each notice once.
    pub(super) fn begin_programs(&mut self, now: Instant) {
        let due = Vec::from_iter(self.jobs.extract_if(.., |_, job| job.is_due_for_program()));
        let mut outcome = Ok(());
        for (number, mut job) in due {
            if job.plan.settings.profile.is_some() || job.plan.settings.trace.is_some() {
                job.record(&mut self.front.recorder);
                if job.plan.share.is_some() {
                    self.reports.logs.extend(job.log_pieces());
                }
                self.spawned += 1;
                job.recorded_as = self.spawned;
            }
            self.names.forget(number);
            outcome = outcome.and(job.begin_program(&self.front.events));
            self.register(job);
        }
        if let Err(cause) = outcome {
            self.fail(Failure::new(1, format!("cannot run the job's next program: {cause}")));
        }
        let notices = [self.first().foreign_notice(), self.first().stall_notice(now)];
        for (notice, told) in notices.into_iter().zip(&mut self.reports.told) {
            notice.filter(|_| !std::mem::replace(told, true)).inspect(|notice| self.front.say(notice));
        }
    }
}
