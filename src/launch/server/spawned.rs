//! Spawned jobs: the plan for one, and the exchange with its parents until it runs.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::listener::Requester;
use crate::base::Settings;
use crate::job::control::codec;
use crate::job::control::request::{IntercommSide, SpawnCommand, SpawnRequest};
use crate::launch::plan::hosts;
use crate::launch::plan::job_plan::JobPlan;
use crate::launch::preload::loader::Loader;
use crate::launch::{Failure, Job, Program};

/// A spawned job for whose start its parents wait. Until then its failure is only their error.
pub struct PendingSpawn {
    pub requester: Requester,
    pub parents: IntercommSide,
    /// Whether all parents have attached to the job, so that its ranks may send to them.
    pub awaited: bool,
    began: Instant,
    /// `None` once the warning has been given, or if none is wanted.
    patience: Option<Duration>,
}

impl PendingSpawn {
    pub fn new(requester: Requester, parents: IntercommSide, settings: &Settings) -> Self {
        let patience = settings.deadlock.then_some(settings.stall_warning);
        Self { requester, parents, awaited: false, began: Instant::now(), patience }
    }

    /// Says once that it has taken longer than a stall may, and how long that is.
    pub fn overdue(&mut self) -> Option<Duration> {
        self.patience.take_if(|patience| self.began.elapsed() >= *patience)
    }

    /// Reads what the parents have said. False if they call the job off.
    pub fn listen(&mut self) -> bool {
        match codec::receive(self.requester.0.as_fd()) {
            Err(Errno::EAGAIN) => true,
            heard => {
                self.awaited = heard.is_ok_and(|(packet, _)| codec::decode(&packet) == Some(true));
                self.awaited
            }
        }
    }
}

/// Settles the job that a rank of `parent` has ordered.
pub fn plan(order: &SpawnRequest, parent: &JobPlan, loader: Option<&Loader>) -> Result<JobPlan, Failure> {
    let inherited = parent.apps.get(order.rank).map_or(&[][..], |&app| &parent.images[app].export);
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
        stdin: None,
        debug: None,
        ..parent.settings.clone()
    };
    let programs = order.commands.iter().map(program).collect::<Result<_, Failure>>()?;
    let mut plan = JobPlan::new(&Job { settings, programs, nodes: None }, loader)?;
    (plan.tuning, plan.is_spawned) = (parent.tuning.clone(), true);
    plan.images.iter_mut().zip(&order.commands).for_each(|(image, command)| image.app = command.app);
    Ok(plan)
}
