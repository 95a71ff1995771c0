//! Adds jobs to a supervisor: the first, spawned ones, and the next programs of the ranks' scripts.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Instant;

use nix::unistd::getpid;

use super::frontend::Launcher;
use super::running::state::RunningJob;
use super::supervisor::Supervisor;
use crate::job::JobMemory;
use crate::job::control::codec::Secret;
use crate::job::control::request::JobAddress;
use crate::job::control::{socket, ticket};
use crate::launch::events::{READABLE, Source};
use crate::launch::failure::Failure;
use crate::launch::plan::job::FIRST;
use crate::launch::plan::job_plan::JobPlan;
use crate::launch::process::start::Start;
use crate::launch::server::process_table::ProcessTable;

/// Descriptors that the launcher needs besides those for each rank and each spawned job.
pub const SPARE_FILES: usize = 32;
/// Descriptors for a spawned job's memory, its parent-death pipe, its start and its connected jobs.
const FILES_A_JOB: usize = 10;

/// A secret and a seed for a new job.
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
        let least = (ranks * each + self.jobs.len() * FILES_A_JOB + SPARE_FILES) as u64;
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
        let start = Start::new(&plan, self.limit, stdin, hard >= most)?;
        if self.recovery.is_none() && plan.images.iter().any(|image| image.inherited.is_some()) {
            // A launcher in another PID namespace may have taken the name.
            self.recovery = socket::listen(&ticket::recovery_socket(getpid())).ok();
            self.recovery
                .iter()
                .try_for_each(|it| self.front.events.watch(it, READABLE, Source::Tickets, 0))?;
        }
        let memory = JobMemory::create(plan.world_size()).map_err(io::Error::other)?;
        let address = JobAddress { launcher: self.id, secret, seed, size: plan.world_size() };
        let table = ProcessTable::new(number, address, memory, plan.world_ranks().collect());
        Ok(self.register(RunningJob::new(number, plan, table, Some(start))?))
    }

    /// Lets a job's ranks in.
    pub(super) fn register(&mut self, job: RunningJob) -> &mut RunningJob {
        self.listener.jobs.insert(job.number, job.table.address);
        self.recorder.iter_mut().for_each(|recorder| recorder.enrol(job.recorded_as, job.table.address.seed));
        self.jobs.entry(job.number).or_insert(job)
    }

    /// Lets each job go on to its next program, if it is time, and gives each notice once.
    pub(super) fn begin_programs(&mut self, now: Instant) {
        let due = Vec::from_iter(self.jobs.extract_if(.., |_, job| job.is_due_for_program()));
        let mut outcome = Ok(());
        for (number, mut job) in due {
            if job.plan.settings.profile.is_some() || job.plan.settings.trace.is_some() {
                match &mut self.recorder {
                    Some(recorder) => job.record(recorder),
                    None => self.unsent.extend(job.log_pieces()),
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
        for (notice, told) in notices.into_iter().zip(&mut self.told) {
            notice.filter(|_| !std::mem::replace(told, true)).inspect(|notice| self.front.say(notice));
        }
    }
}
