//! What a job needs only until its last rank has started.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::fcntl::OFlag;
use nix::unistd::{Pid, dup3, pipe2};

use super::spawn::{FileLimit, Process, Spawner};
use crate::job::RankTicket;
use crate::launch::plan::job_plan::JobPlan;
use crate::launch::preload::loader::renumbered;

pub struct Start {
    spawner: Spawner,
    /// The stdin of the rank that `--stdin` names.
    input: Option<OwnedFd>,
    no_input: OwnedFd,
    /// The descriptor through which each rank's socket for PMI passes, if any gets one.
    pmi: Option<OwnedFd>,
    /// Whether there is room for a pidfd for each rank.
    pub pidfds: bool,
}

impl Start {
    pub fn new(plan: &JobPlan, limit: FileLimit, input: Option<OwnedFd>, pidfds: bool) -> io::Result<Self> {
        let (no_input, _) = pipe2(OFlag::O_CLOEXEC)?;
        let pmi = plan.offers_any_pmi().then(|| no_input.try_clone().map(renumbered)).transpose()?;
        Ok(Self { spawner: Spawner::new(plan.size(), limit, no_input.as_fd()), input, no_input, pmi, pidfds })
    }

    /// Starts the next rank, with `output` as its stdout and stderr. A debugger gets the launcher's own stdio.
    pub fn rank(
        &mut self,
        plan: &JobPlan,
        rank: usize,
        ticket: &RankTicket,
        output: &[OwnedFd; 2],
        pmi: Option<OwnedFd>,
        group: Option<Pid>,
    ) -> nix::Result<Pid> {
        let pmi = pmi
            .zip(self.pmi.as_mut())
            .map(|(socket, place)| dup3(socket, place, OFlag::O_CLOEXEC).map(|()| place.as_raw_fd()));
        let pmi = pmi.transpose()?;
        let inherited = Vec::from_iter(plan.image(rank).inherited.iter().flatten().copied().chain(pmi));
        let (input, debugger) =
            (self.input.take_if(|_| plan.settings.stdin == Some(plan.world(rank))), plan.debugger(rank));
        let own = (io::stdin(), io::stdout(), io::stderr());
        self.spawner.spawn(&Process {
            image: debugger.unwrap_or(plan.image(rank)),
            variables: &plan.own_variables(ticket, rank, pmi),
            inherited: &inherited,
            stdio: match debugger {
                Some(_) => [own.0.as_fd(), own.1.as_fd(), own.2.as_fd()],
                None => [input.as_ref().unwrap_or(&self.no_input), &output[0], &output[1]].map(AsFd::as_fd),
            },
            cpus: plan.pinning(rank),
            group,
            is_debugger: debugger.is_some(),
        })
    }
}
