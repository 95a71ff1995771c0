//! Spawning a job, and a spawned job's way back.
//!
//! The launcher holds the new ranks in their start until all parents have connected to their job, and the
//! parents until all new ranks have connected to theirs. So a child needs no call of its own for that.

use std::io;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{Program, deadline, require_one_node, timeout};
use crate::base::{ErrorClass, Rank, Result, error};
use crate::coll::{Group, Team};
use crate::comm::communicator::Inherited;
use crate::comm::inter::all_succeed;
use crate::comm::{Comm, values};
use crate::job::control::request::{
    IntercommSide, LauncherCall, LauncherReply, LauncherRequest, SpawnRequest,
};
use crate::p2p::RemoteGroup;
use crate::runtime::{block_on, engine, run_blocking};

/// For one program of a call, how many processes were asked for and how many the launcher was to start.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Spawned {
    pub asked: usize,
    pub started: usize,
}

/// The root's request to its launcher.
struct SpawnCall {
    call: LauncherCall,
    deadline: Option<Instant>,
}

impl SpawnCall {
    /// The next answer, or `None` if the job was called off.
    fn answer(&self) -> Result<Option<LauncherReply>> {
        match run_blocking(|| self.call.answer(self.deadline))? {
            Ok(LauncherReply::Refused(why)) if why.is_empty() => Ok(None),
            Ok(LauncherReply::Refused(why)) => Err(error!(Spawn, "{why}")),
            Ok(answer) => Ok(Some(answer)),
            Err(cause) if cause.kind() == io::ErrorKind::TimedOut => {
                Err(error!(Spawn, "the new processes did not all call MPI_Init within the timeout"))
            }
            Err(cause) => Err(error!(Spawn, "the launcher did not answer: {cause}")),
        }
    }

    /// Lets the job run if the parents have `connected` to it. Otherwise the launcher may know why they could not.
    fn finish(self, connected: Result<()>) -> Result<()> {
        self.call.go_on(connected.is_ok());
        match self.answer()? {
            Some(LauncherReply::Done) => connected,
            _ => connected.and(Err(error!(Spawn, "the launcher has called the new job off"))),
        }
    }
}

impl Comm {
    /// Starts a job, and gives an intercommunicator with it. Only the root calls `programs`.
    ///
    /// `counts` is filled as soon as the root has understood the programs, so also if they do not start.
    pub fn spawn(
        &self,
        root: Rank,
        programs: impl FnOnce() -> Result<Vec<Program>>,
        counts: &mut Vec<Spawned>,
    ) -> Result<Self> {
        self.require_intra()?;
        let (mut guard, mut pending) = (block_on(self.enter()), None);
        let started = (self.rank() == root).then(|| {
            let children = programs().and_then(|programs| self.request_job(&programs, counts, &mut pending));
            (std::mem::take(counts), children)
        });
        let children: Result<IntercommSide>;
        (*counts, children) = block_on(values::bcast_serialized(&mut guard, started, root))?;

        let connected = engine().connect(&children?);
        let all_connected = block_on(all_succeed(&mut guard, &connected));
        let outcome = pending.map(|pending| pending.finish(all_connected));
        if let Err(error) = block_on(values::bcast_serialized(&mut guard, outcome, root))? {
            connected.into_iter().for_each(|connected| connected.jobs.disconnect());
            return Err(error);
        }
        self.child_with(connected?)
    }

    /// Has the launcher start the job, and gives its ranks.
    fn request_job(
        &self,
        programs: &[Program],
        counts: &mut Vec<Spawned>,
        pending: &mut Option<SpawnCall>,
    ) -> Result<IntercommSide> {
        let engine = engine();
        counts.extend(programs.iter().map(|program| Spawned { asked: program.maxprocs, started: 0 }));
        require_one_node(ErrorClass::Spawn)?;
        let commands = programs.iter().enumerate().map(|(app, program)| program.command(app));
        let commands = commands.collect::<Result<Vec<_>>>()?;
        counts.iter_mut().zip(&commands).for_each(|(count, command)| count.started = command.ranks);
        let times = programs.iter().map(|program| timeout(&program.hints)).collect::<Result<Vec<_>>>()?;

        // This comes first, because a process that was started alone has no address until then.
        let own = engine.job().address()?;
        let parents = engine.describe_group(self.group().peers(), engine.new_context())?;
        let context = parents.context;
        let request = LauncherRequest::Spawn(SpawnRequest { rank: engine.job().rank, commands, parents });
        let call = LauncherCall::begin(&own, &request);
        let call = call.map_err(|cause| error!(Spawn, "cannot reach the launcher: {cause}"))?;
        let deadline = deadline(times.into_iter().flatten().min());
        match pending.insert(SpawnCall { call, deadline }).answer()? {
            Some(LauncherReply::Job(job)) => {
                let members = (0..job.size as u32).map(|rank| (job.seed, rank)).collect();
                Ok(IntercommSide { context, members, jobs: vec![job] })
            }
            _ => Err(error!(Spawn, "the launcher has called the new job off")),
        }
    }

    /// The intercommunicator with those who spawned this job, if any did. Only the first call gives it.
    pub fn parent() -> Option<Self> {
        let RemoteGroup { peers, context, jobs: _hold } = engine().take_parents()?;
        let team = Team::inter(Group::range(engine().job().size), peers.into(), context);
        Some(Self::new(team, Inherited::default()))
    }
}
