//! The launcher of one node's ranks. It is the usual one, but leaves to the head all that concerns the whole job.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::channel::{Break, FILES, STDIN, pipe};
use super::protocol::{Setup, ToAgent, ToHead};
use super::uplink::Uplink;
use crate::job::memory::profile_log;
use crate::launch::plan::job_plan::JobPlan;
use crate::launch::preload::loader::Loader;
use crate::launch::process::signals::ENDING;
use crate::launch::report::profile;
use crate::launch::report::sample::Sample;
use crate::launch::stdio::output::Output;
use crate::launch::supervise::Supervisor;
use crate::launch::{Embedded, Failure, Program};

/// The argument that asks for [`serve`].
pub const AGENT: &str = "--rmpi-node-agent";

/// A rank that has just died is seen to have within this time.
const FOR_DYING: Duration = Duration::from_millis(500);
/// One that was stopped has so long to answer again, besides `--link-timeout`.
const FOR_WAKING: Duration = Duration::from_secs(2);
/// The starts of the names of variables that describe a node, so that its own beat the caller's.
const OF_THE_NODE: [&str; 3] = ["SLURM_", "SLURMD_", "CUDA_VISIBLE_DEVICES"];
/// The same for those that would be wrong on a node that has none.
const OF_THE_CALLER: [&str; 2] = ["HOSTNAME=", "SSH_"];

/// Runs the ranks that the head at the other end of stdin and stdout asks for. A packed file gives its `program`.
///
/// # Safety
/// The process has one thread, since its environment is changed.
pub unsafe fn serve(embedded: &Embedded, program: Option<&Path>) -> Result<(), Failure> {
    let unheard = |cause: &dyn std::fmt::Display| {
        Failure::new(1, format!("{AGENT} is for an rmpirun on another node to use: {cause}"))
    };
    let mut uplink = Uplink::open().map_err(|cause| unheard(&cause))?;
    let Some(ToAgent::Setup(mut brief)) = uplink.next() else { return Err(unheard(&"no job has come")) };
    uplink.patience = brief.job.settings.link_timeout;
    for (name, value) in &brief.environment {
        let entry = [name.as_bytes(), b"="].concat();
        let is_among = |starts: &[&str]| starts.iter().any(|start| entry.starts_with(start.as_bytes()));
        let is_own = is_among(&OF_THE_CALLER) || (is_among(&OF_THE_NODE) && std::env::var_os(name).is_some());
        // A name that starts with `=` can be had, but not set.
        if !name.as_bytes().contains(&b'=') && !is_own {
            // SAFETY: the caller vouches for it.
            unsafe { std::env::set_var(name, value) };
        }
    }
    if let Some(program) = program {
        brief.job.programs[0].file = Some(program.into());
    }
    let mut stopped = 0;
    let outcome = run(*brief, embedded, &mut uplink, &mut stopped);
    uplink.deliver(&ToHead::Outcome(outcome.err(), stopped));
    // A head that comes to again shows this.
    let (Some(Break::Silent), seconds) = (uplink.channel.broken, uplink.patience.as_secs_f64()) else {
        return Ok(());
    };
    Err(Failure::new(
        1,
        format!("stopped the ranks here: no word from the job's rmpirun for {seconds} s (--link-timeout)"),
    ))
}

fn run(brief: Setup, embedded: &Embedded, uplink: &mut Uplink, stopped: &mut usize) -> Result<(), Failure> {
    let Setup { secret, seed, job, share, tuning, folder, serves_libraries, joined, .. } = brief;
    let failed = |cause| Failure::new(1, format!("cannot start the job: {cause}"));
    let has_folder =
        |program: &Program| program.wdir.as_ref().is_some_and(|wdir| Path::new(wdir).is_absolute());
    if let Some(folder) = folder.filter(|folder| !std::env::current_dir().is_ok_and(|here| here == *folder))
        && let Err(cause) = std::env::set_current_dir(&folder)
        && !job.programs.iter().all(has_folder)
    {
        return Err(Failure::usage(format!(
            "cannot enter the caller's folder {folder:?}: {cause}; --wdir names another"
        )));
    }
    let loader = serves_libraries.then(|| Loader::new(embedded)).transpose().map_err(failed)?;
    let mut plan = JobPlan::of_node(&job, loader.as_ref(), share.clone())?;
    plan.tuning = tuning;
    let pipes: Vec<_> =
        (0..if joined { 1 } else { 2 }).map(|_| pipe()).collect::<Result<_, _>>().map_err(failed)?;
    let mut output = Output::to(pipes.iter().map(|pipe| pipe.1.as_fd()), &plan.settings).map_err(failed)?;
    let carried = (STDIN + 1..).zip(pipes.into_iter().map(|pipe| pipe.0));
    output.redirection.prepare_node(&share).map_err(Failure::usage)?;
    let needs_relay = match share.ranks.len() < share.size {
        true => output.redirection.needs_relay(plan.settings.virtual_nodes.is_some()),
        false => [false; 2],
    };

    let mut supervisor = Supervisor::new(&plan.settings, loader.as_ref(), true, output).map_err(failed)?;
    let stdin = uplink.connect(carried, &plan, &supervisor.events).map_err(failed)?;

    let bindings = if plan.settings.report_bindings { plan.describe_bindings() } else { String::new() };
    loop {
        uplink.channel.send(&ToHead::Ready { proof: secret, bindings: bindings.clone(), needs_relay });
        match uplink.next() {
            Some(ToAgent::Clear { relayed }) => {
                for (stream, common) in (FILES..).zip(supervisor.output.redirection.take_common(relayed)) {
                    let (ours, theirs) = pipe().map_err(failed)?;
                    supervisor.output.add_file(theirs.as_fd(), &common.streams).map_err(failed)?;
                    uplink
                        .channel
                        .carry_from(stream, ours, &supervisor.events)
                        .map_err(|cause| failed(cause.into()))?;
                }
                supervisor.output.redirection.clear_node(&share).map_err(Failure::usage)?
            }
            Some(ToAgent::Go) => break,
            _ => return Ok(()),
        }
    }
    supervisor.start_share(plan, secret, seed, stdin).map_err(failed)?;
    let mut agent = Agent {
        supervisor,
        uplink,
        told: Told::default(),
        examined: Vec::new(),
        pardoned: HashMap::new(),
        finished: false,
    };
    agent.run();
    let job = &*agent.supervisor.first();
    *stopped = job.others_stopped();
    for (cover, at, bytes) in profile::pieces(job) {
        agent.uplink.deliver(&ToHead::Logbook(cover, at, bytes));
    }
    agent.supervisor.verdict().map_or(Ok(()), Err)
}

/// What the head knows already.
#[derive(Default)]
struct Told {
    /// The program that the next four are about.
    turn: usize,
    claimed: bool,
    seated: bool,
    came: bool,
    gone: bool,
    left: bool,
    stopped: bool,
    idle: bool,
}

struct Agent<'a> {
    supervisor: Supervisor<'a>,
    uplink: &'a mut Uplink,
    told: Told,
    /// Ranks that others cannot reach: when to look at each, and the complaint.
    examined: Vec<(Instant, u32, String)>,
    /// When such a rank was last found stopped. Complaints go on for a while after it has come to.
    pardoned: HashMap<u32, Instant>,
    finished: bool,
}

/// Whether something has become true that has not been told.
fn is_news(told: &mut bool, fact: bool) -> bool {
    fact && !std::mem::replace(told, true)
}

impl Agent<'_> {
    fn run(&mut self) {
        loop {
            self.uplink.listen();
            for order in std::mem::take(&mut self.uplink.orders) {
                if let Err(cause) = self.obey(order) {
                    self.supervisor.break_down(format!("cannot run the job: {cause}"));
                }
            }
            if self.uplink.channel.broken.is_some() {
                self.supervisor.first().dismiss();
                self.finished = true;
            }
            self.supervisor.tend(Instant::now());
            self.uplink.channel.flush();
            self.report();
            self.uplink.channel.flush();
            let wake = if self.uplink.channel.has_more { Instant::now() } else { self.uplink.next_tick };
            if self.finished && self.supervisor.is_idle() || !self.supervisor.step(Some(wake)) {
                return;
            }
        }
    }

    fn obey(&mut self, order: ToAgent) -> io::Result<()> {
        let supervisor = &mut self.supervisor;
        match order {
            ToAgent::Setup(_) | ToAgent::Clear { .. } | ToAgent::Go => {
                return Err(io::ErrorKind::InvalidData.into());
            }
            ToAgent::Expect(turn) => supervisor.first().expect_all(turn),
            ToAgent::Welcome { locality, universe } => {
                supervisor.first().welcome_across(*locality, universe)?
            }
            ToAgent::Assembled(cards) => {
                supervisor.first().complete_fence(&cards);
                self.told.came = false;
            }
            ToAgent::Signal(number) => {
                let signal = Signal::try_from(number)?;
                if ENDING.contains(&signal) && supervisor.is_deaf_to(signal) {
                    self.uplink.channel.send(&ToHead::Deaf);
                }
                supervisor.pass_on(signal, Instant::now());
            }
            ToAgent::End(number, deadline) => {
                supervisor.end_by(Signal::try_from(number)?, deadline, Instant::now())
            }
            ToAgent::Look { closely } => {
                let sight = Sample::of(&supervisor.subjects(), closely);
                self.uplink.channel.send(&ToHead::Sight(sight));
            }
            ToAgent::Prompt(prompt) => prompt.carry_out(&supervisor.subjects()),
            ToAgent::Examine { rank, complaint } => {
                if self.examined.iter().all(|known| known.1 != rank) && self.is_answerable(rank) {
                    self.examined.push((Instant::now() + FOR_DYING, rank, complaint));
                }
            }
            ToAgent::Clock(asked) => {
                self.uplink.channel.send(&ToHead::Clock { asked, read: profile_log::now() })
            }
            ToAgent::Stop => supervisor.first().dismiss(),
            ToAgent::Finish => self.finished = true,
        }
        Ok(())
    }

    /// Whether a rank ought to have answered over the network.
    fn is_answerable(&mut self, rank: u32) -> bool {
        let job = self.supervisor.first();
        let Some(local) = job.plan.local(rank as usize) else { return false };
        if job.is_suspended(local) {
            self.pardoned.insert(rank, Instant::now());
        }
        let is_pardoned =
            self.pardoned.get(&rank).is_some_and(|at| at.elapsed() < self.uplink.patience + FOR_WAKING);
        !is_pardoned && !job.has_better_reason(local)
    }

    /// Tells the head what has changed.
    fn report(&mut self) {
        let (told, now) = (&mut self.told, Instant::now());
        let mut news = Vec::from_iter(
            self.supervisor
                .take_findings()
                .map(|(job, finding, places)| ToHead::Finding(job, finding, places)),
        );
        news.extend(
            self.supervisor
                .take_logbooks()
                .into_iter()
                .map(|(cover, at, bytes)| ToHead::Logbook(cover, at, bytes)),
        );
        let is_idle = self.supervisor.is_idle() && self.uplink.channel.is_dry();
        let job = self.supervisor.first();
        news.extend(is_news(&mut told.stopped, job.is_stopped()).then_some(ToHead::Stopped));
        news.extend(is_news(&mut told.left, job.has_any_left()).then_some(ToHead::Left));
        if told.turn != job.turn {
            news.extend((!told.gone).then_some(ToHead::Gone));
            *told = Told { turn: job.turn, stopped: told.stopped, ..Told::default() };
        }
        let claimed = ToHead::Claimed { turn: job.turn, is_foreign: job.table.is_foreign };
        news.extend(is_news(&mut told.claimed, job.table.claimed > 0).then_some(claimed));
        if is_news(&mut told.seated, job.table.awaits_welcome()) {
            news.push(ToHead::Seated(job.table.locality(&job.plan).into()));
        }
        if !told.came && is_news(&mut told.came, job.is_in_fence()) {
            news.push(ToHead::Came(job.fence_data()));
        }
        for (rank, peer, why) in job.table.complaints.drain(..) {
            news.push(ToHead::Unreachable { rank: job.plan.world(rank) as u32, peer, why });
        }
        let is_gone = job.has_ended() || job.has_ended_program();
        news.extend(is_news(&mut told.gone, is_gone && !job.is_stopped()).then_some(ToHead::Gone));
        news.extend(is_news(&mut told.idle, is_idle).then_some(ToHead::Idle));
        for (_, rank, complaint) in Vec::from_iter(self.examined.extract_if(.., |examined| examined.0 <= now))
        {
            news.extend(self.is_answerable(rank).then_some(ToHead::Answerable { rank, complaint }));
        }
        news.iter().for_each(|news| self.uplink.channel.send(news));
    }
}
