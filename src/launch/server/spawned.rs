//! Spawned jobs: the plan for one, and the exchange with its parents until it runs.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use crate::base::Settings;
use crate::job::control::{codec, packet};
use crate::job::{IntercommSide, Requester, SpawnCommand, SpawnRequest};
use crate::launch::plan::hosts;
use crate::launch::{Failure, Job, JobPlan, Loader, Program};

/// A spawned job for whose start its parents wait. Until then its failure is only their error.
pub struct SpawnHandshake {
    pub requester: Requester,
    pub parents: IntercommSide,
    /// Whether all parents have attached to the job, so that its ranks may send to them.
    pub awaited: bool,
    began: Instant,
    /// `None` once the warning has been given, or if none is wanted.
    warn_after: Option<Duration>,
}

impl SpawnHandshake {
    pub fn new(requester: Requester, parents: IntercommSide, settings: &Settings) -> Self {
        let warn_after = settings.deadlock.then_some(settings.stall_warning);
        Self { requester, parents, awaited: false, began: Instant::now(), warn_after }
    }

    /// Says once that it has taken longer than a stall may, and how long that is.
    pub fn overdue(&mut self) -> Option<Duration> {
        self.warn_after.take_if(|warn_after| self.began.elapsed() >= *warn_after)
    }

    /// Reads what the parents have said. False if they cancel the job.
    pub fn listen(&mut self) -> bool {
        match packet::receive(self.requester.0.as_fd()) {
            Err(Errno::EAGAIN) => true,
            received => {
                self.awaited = received.is_ok_and(|(packet, _)| codec::decode(&packet) == Some(true));
                self.awaited
            }
        }
    }
}

/// Settles the job that a rank of `parent` has asked for.
pub fn plan(request: &SpawnRequest, parent: &JobPlan, loader: Option<&Loader>) -> Result<JobPlan, Failure> {
    let inherited = parent.apps.get(request.rank).map_or(&[][..], |&app| &parent.images[app].export);
    let program = |command: &SpawnCommand| {
        if let Some(host) = &command.host {
            hosts::require_this(host).map_err(Failure::usage)?;
        }
        let own = command.export.iter().map(|(name, value)| (name.clone(), Some(value.clone())));
        Ok(Program {
            argv: command.argv.clone(),
            ranks: Some(command.ranks),
            wdir: Some(command.wdir.clone()),
            export: inherited.iter().cloned().chain(own).collect(),
            ..Program::default()
        })
    };
    // Jobs come and go, so only the kernel knows which CPUs are free.
    let settings = Settings {
        bind_to: Some("none".into()),
        map_by: None,
        cpus_per_rank: None,
        rank_cpus: None,
        tuning: None,
        stdin: crate::base::settings::Readers::None,
        debug: None,
        ..parent.settings.clone()
    };
    let programs = request.commands.iter().map(program).collect::<Result<_, Failure>>()?;
    let mut plan = JobPlan::new(&Job { settings, programs, nodes: None }, loader, None)?;
    (plan.tuning, plan.is_spawned) = (parent.tuning.clone(), true);
    plan.images.iter_mut().zip(&request.commands).for_each(|(image, command)| image.app = command.app);
    Ok(plan)
}
