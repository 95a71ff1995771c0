//! The launcher of one node's ranks. It is the usual one, but leaves to the head all that concerns the whole job.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::unistd::{dup2_stdin, dup2_stdout};

use super::channel::{AgentChannel, Break, FILES, STDIN};
use super::protocol::{AGENT, Setup, ToAgent, ToHead};
use crate::job::memory::profile_log;
use crate::launch::supervise::supervisor::Supervisor;
use crate::launch::{
    ENDING, Embedded, FIRST, Failure, Frontend, JobOutput, JobPlan, Launcher, Loader, NodeShare, Program,
    Sample, SignalPolicy, TICK, pipe,
};

/// A rank that has just died is seen to have within this time.
const FOR_DYING: Duration = Duration::from_millis(500);
/// One that was stopped has so long to answer again, besides `--link-timeout`.
const FOR_WAKING: Duration = Duration::from_secs(2);
/// The starts of the names of variables that describe a node, so that its own beat the caller's.
const OF_THE_NODE: [&str; 7] = [
    "SLURM_",
    "SLURMD_",
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
];
/// The same for those that would be wrong on a node that has none.
const OF_THE_CALLER: [&str; 2] = ["HOSTNAME=", "SSH_"];

/// Runs the ranks that the head at the other end of stdin and stdout asks for. A packed file gives its `program`.
///
/// # Safety
/// The process has one thread, since its environment is changed.
pub unsafe fn serve(embedded: &Embedded, program: Option<&Path>) -> Result<(), Failure> {
    let misused = |cause: &dyn std::fmt::Display| {
        Failure::new(1, format!("{AGENT} is for an rmpirun on another node to use: {cause}"))
    };
    let mut uplink = Uplink::open().map_err(|cause| misused(&cause))?;
    let Some(ToAgent::Setup(mut setup, share)) = uplink.next() else {
        return Err(misused(&"no job has come"));
    };
    uplink.timeout = setup.job.settings.link_timeout;
    for (name, value) in &setup.environment {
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
        setup.job.programs[0].file = Some(program.into());
    }
    let (failure, stopped) = run(*setup, share, embedded, &mut uplink).unwrap_or_else(|it| (Some(it), 0));
    uplink.deliver(&ToHead::Outcome(failure, stopped));
    // A head that runs again shows this.
    let (Some(Break::Silent), seconds) = (uplink.channel.broken, uplink.timeout.as_secs_f64()) else {
        return Ok(());
    };
    let why = format!("no word from the job's rmpirun for {seconds} s (--link-timeout)");
    Err(Failure::new(1, format!("stopped the ranks here: {why}")))
}

/// The job's failure on this node, and how many ranks were stopped besides one at fault.
type NodeOutcome = Result<(Option<Failure>, usize), Failure>;

fn run(setup: Setup, share: NodeShare, embedded: &Embedded, uplink: &mut Uplink) -> NodeOutcome {
    let Setup { credentials, job, tuning, folder, serves_libraries, joined, .. } = setup;
    let failed = Failure::cannot_start;
    let has_wdir =
        |program: &Program| program.wdir.as_ref().is_some_and(|wdir| Path::new(wdir).is_absolute());
    if let Some(folder) = folder.filter(|folder| !std::env::current_dir().is_ok_and(|here| here == *folder))
        && let Err(cause) = std::env::set_current_dir(&folder)
        && !job.programs.iter().all(has_wdir)
    {
        let why = format!("cannot enter the caller's folder {folder:?}: {cause}; --wdir names another");
        return Err(Failure::usage(why));
    }
    let loader = serves_libraries.then(|| Loader::new(embedded)).transpose().map_err(failed)?;
    let mut plan = JobPlan::new(&job, loader.as_ref(), Some(share.clone()))?;
    plan.tuning = tuning;
    let pipes: Vec<_> =
        (0..if joined { 1 } else { 2 }).map(|_| pipe()).collect::<Result<_, _>>().map_err(failed)?;
    let mut output =
        JobOutput::to(pipes.iter().map(|pipe| pipe.1.as_fd()), &plan.settings).map_err(failed)?;
    output.redirection.prepare_node(&share).map_err(Failure::usage)?;
    let needs_relay = output.redirection.needs_relay(plan.settings.virtual_nodes.is_some());
    let needs_relay = needs_relay.map(|needs| needs && share.ranks.len() < share.size);

    let front = Frontend::new(&plan.settings, output).map_err(failed)?;
    let mut supervisor = Supervisor::new(front, loader.as_ref(), SignalPolicy::Forward).map_err(failed)?;
    let connect = |channel: &mut AgentChannel<_, _>, events| {
        channel.watch(events, 0)?;
        for (stream, (ours, _)) in (STDIN + 1..).zip(pipes) {
            channel.carry_from(stream, ours, events)?;
        }
        let reader = plan.world_ranks().find(|&rank| plan.settings.stdin.includes(rank));
        let (stdin, ours) = reader.map(|_| pipe()).transpose()?.unzip();
        ours.map(|ours| channel.carry_to(STDIN, ours, events)).transpose()?;
        Ok(stdin)
    };
    let stdin = connect(&mut uplink.channel, &supervisor.front.events).map_err(failed)?;

    let bindings = if plan.settings.report_bindings { plan.describe_bindings() } else { String::new() };
    loop {
        uplink.channel.send(&ToHead::Ready(credentials.0, bindings.clone(), needs_relay));
        match uplink.next() {
            Some(ToAgent::Clear(relayed)) => {
                let Frontend { output, events, .. } = &mut supervisor.front;
                for (stream, file) in (FILES..).zip(output.redirection.take_relayed(relayed)) {
                    let (ours, theirs) = pipe().map_err(failed)?;
                    output.add_file(theirs.as_fd(), &file.streams).map_err(failed)?;
                    uplink.channel.carry_from(stream, ours, events).map_err(Failure::cannot_start)?;
                }
                output.redirection.clear_node(&share).map_err(Failure::usage)?
            }
            Some(ToAgent::Go) => break,
            _ => return Ok((None, 0)),
        }
    }
    supervisor.add(FIRST, plan, stdin, credentials).map_err(failed)?;
    let (told, examined, last_stopped) = Default::default();
    Agent { supervisor: &mut supervisor, uplink, told, examined, last_stopped, finished: false }.run();
    supervisor.first().log_pieces().for_each(|piece| uplink.deliver(&ToHead::Log(piece)));
    Ok((supervisor.failure(), supervisor.first().stopped.unwrap_or(0)))
}

/// What the head knows already.
#[derive(Default)]
struct Told {
    /// The program that the next four are about.
    turn: usize,
    first_joined: bool,
    all_joined: bool,
    in_fence: bool,
    gone: bool,
    left: bool,
    stopped: bool,
    idle: bool,
}

struct Agent<'a, 'b> {
    supervisor: &'a mut Supervisor<'b>,
    uplink: &'a mut Uplink,
    told: Told,
    /// Ranks that others cannot reach: when to look at each, and the complaint.
    examined: Vec<(Instant, u32, String)>,
    /// When such a rank was last found stopped. Complaints go on for a while after it goes on.
    last_stopped: HashMap<u32, Instant>,
    finished: bool,
}

/// Whether something has become true that has not been told.
fn is_new(told: &mut bool, fact: bool) -> bool {
    fact && !std::mem::replace(told, true)
}

impl Agent<'_, '_> {
    fn run(&mut self) {
        loop {
            self.uplink.listen();
            for message in std::mem::take(&mut self.uplink.inbox) {
                if let Err(cause) = self.handle(message) {
                    self.supervisor.fail(Failure::cannot_run(cause));
                }
            }
            if self.uplink.channel.broken.is_some() {
                self.supervisor.first().cancel();
                self.finished = true;
            }
            self.supervisor.advance(Instant::now());
            self.uplink.channel.flush();
            self.report();
            self.uplink.channel.flush();
            let wake = if self.uplink.channel.has_more { Instant::now() } else { self.uplink.next_tick };
            if self.finished && self.supervisor.is_idle() || !self.supervisor.step(Some(wake)) {
                return;
            }
        }
    }

    fn handle(&mut self, message: ToAgent) -> io::Result<()> {
        let (supervisor, now) = (&mut self.supervisor, Instant::now());
        match message {
            ToAgent::Setup(..) | ToAgent::Clear(_) | ToAgent::Go => Err(io::ErrorKind::InvalidData)?,
            ToAgent::Expect(turn) => supervisor.first().expect_all(turn),
            ToAgent::Welcome(locality, universe) => supervisor.first().welcome_across(*locality, universe)?,
            ToAgent::FenceDone(data) => {
                supervisor.first().complete_fence(&data);
                self.told.in_fence = false;
            }
            ToAgent::Signal(number) => {
                let signal = Signal::try_from(number)?;
                if ENDING.contains(&signal) && supervisor.ignores(signal) {
                    self.uplink.channel.send(&ToHead::SignalIgnored);
                }
                supervisor.pass_on(signal, now);
            }
            ToAgent::End(number, deadline) => supervisor.end_by(Signal::try_from(number)?, deadline, now),
            ToAgent::Sample(detailed) => {
                self.uplink.channel.send(&ToHead::Sample(Sample::of(&supervisor.ranks(), detailed)))
            }
            ToAgent::Probe(command) => supervisor.probe(command),
            ToAgent::Examine(rank, complaint) => {
                if self.examined.iter().all(|known| known.1 != rank) && self.should_answer(rank) {
                    self.examined.push((now + FOR_DYING, rank, complaint));
                }
            }
            ToAgent::Clock(asked) => self.uplink.channel.send(&ToHead::Clock(asked, profile_log::now())),
            ToAgent::Stop => supervisor.first().cancel(),
            ToAgent::Finish => self.finished = true,
        }
        Ok(())
    }

    /// Whether a rank ought to have answered over the network.
    fn should_answer(&mut self, rank: u32) -> bool {
        let job = self.supervisor.first();
        let Some(local) = job.plan.local(rank as usize) else { return false };
        if job.is_suspended(local) {
            self.last_stopped.insert(rank, Instant::now());
        }
        let was_stopped =
            self.last_stopped.get(&rank).is_some_and(|at| at.elapsed() < self.uplink.timeout + FOR_WAKING);
        !was_stopped && !job.has_better_reason(local)
    }

    fn report(&mut self) {
        let (told, now) = (&mut self.told, Instant::now());
        let mut messages = Vec::from_iter(self.supervisor.reports.findings.drain(..).map(ToHead::Finding));
        messages.extend(self.supervisor.reports.logs.drain(..).map(ToHead::Log));
        let is_idle = self.supervisor.is_idle() && self.uplink.channel.is_dry();
        let job = self.supervisor.first();
        messages.extend(is_new(&mut told.stopped, job.is_stopped()).then_some(ToHead::Stopped));
        messages.extend(is_new(&mut told.left, job.has_any_left()).then_some(ToHead::Left));
        if told.turn != job.script.turn {
            messages.extend((!told.gone).then_some(ToHead::Gone));
            *told = Told { turn: job.script.turn, stopped: told.stopped, ..Told::default() };
        }
        let first_joined = ToHead::FirstJoined(job.script.turn, job.table.is_foreign);
        messages.extend(is_new(&mut told.first_joined, job.table.joined > 0).then_some(first_joined));
        if is_new(&mut told.all_joined, job.table.awaits_welcome()) {
            messages.push(ToHead::AllJoined(job.table.locality(&job.plan).into()));
        }
        if !told.in_fence && is_new(&mut told.in_fence, job.is_in_fence()) {
            messages.push(ToHead::Fence(job.fence_data()));
        }
        let unreachable = job.table.news.unreachable.drain(..);
        messages.extend(unreachable.map(|(rank, peer, why)| ToHead::Unreachable(rank, peer, why)));
        let is_gone = job.has_ended() || job.has_ended_program();
        messages.extend(is_new(&mut told.gone, is_gone && !job.is_stopped()).then_some(ToHead::Gone));
        messages.extend(is_new(&mut told.idle, is_idle).then_some(ToHead::Idle));
        for (_, rank, complaint) in Vec::from_iter(self.examined.extract_if(.., |(due, ..)| *due <= now)) {
            messages.extend(self.should_answer(rank).then_some(ToHead::Confirmed(rank, complaint)));
        }
        messages.iter().for_each(|message| self.uplink.channel.send(message));
    }
}

/// How long the head has to send the setup. It may have many nodes to start.
const FOR_SETUP: Duration = Duration::from_secs(600);

/// The agent's end of its channel.
struct Uplink {
    channel: AgentChannel<ToHead, ToAgent>,
    /// Those that have come before their time.
    inbox: Vec<ToAgent>,
    timeout: Duration,
    /// Whether the head has said that it is being suspended.
    is_head_suspended: bool,
    next_tick: Instant,
}

impl Uplink {
    fn open() -> io::Result<Self> {
        let (reader, writer) =
            (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
        if io::IsTerminal::is_terminal(&reader) {
            return Err(io::Error::other("its input is a terminal, which would change the bytes"));
        }
        // Nothing else is to get at the channel, nor keep it open.
        let nothing = File::options().read(true).write(true).open("/dev/null")?;
        dup2_stdin(&nothing).and(dup2_stdout(&nothing))?;
        let mut channel = AgentChannel::new(reader, writer)?;
        channel.greet();
        let next_tick = Instant::now() + TICK;
        Ok(Self { channel, inbox: Vec::new(), timeout: FOR_SETUP, is_head_suspended: false, next_tick })
    }

    /// Reads the channel, and sends its heartbeat.
    fn listen(&mut self) {
        for message in self.channel.receive() {
            self.is_head_suspended = matches!(message, ToAgent::Signal(libc::SIGTSTP));
            self.inbox.push(message);
        }
        if self.next_tick <= Instant::now() {
            self.channel.tick(if self.is_head_suspended { Duration::ZERO } else { self.timeout });
            self.next_tick = Instant::now() + TICK;
        }
    }

    /// Serves the channel alone until a condition holds, or it breaks.
    fn wait(&mut self, until: impl Fn(&Self) -> bool) {
        loop {
            self.channel.flush();
            if until(self) || self.channel.broken.is_some() {
                return;
            }
            self.channel.wait(self.next_tick);
            self.listen();
        }
    }

    /// The next message before the start. There is nobody yet to pass a signal to.
    fn next(&mut self) -> Option<ToAgent> {
        let counts = |message: &ToAgent| !matches!(message, ToAgent::Signal(_));
        self.wait(|uplink| uplink.inbox.iter().any(counts));
        let at = self.inbox.iter().position(counts)?;
        self.inbox.drain(..=at).next_back()
    }

    /// Says something, and waits until all is on its way.
    fn deliver(&mut self, message: &ToHead) {
        self.channel.send(message);
        self.wait(|uplink| !uplink.channel.is_sending());
    }
}
