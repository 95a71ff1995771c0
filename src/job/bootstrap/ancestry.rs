//! Looks for launchers among a process's ancestors: `rmpirun` behind a wrapper that has cleaned the environment, and
//! any launcher that rmpi cannot join.

use std::env::var_os;
use std::ffi::OsStr;
use std::fs;
use std::os::fd::AsFd;
use std::sync::OnceLock;

use nix::errno::Errno;
use nix::unistd::Pid;

use crate::base::{Result, ensure, error};
use crate::job::control::{packet, socket, ticket};
use crate::job::procfs::InitialEnvironment;
use crate::job::{RankTicket, procfs};

const VARIABLE: &str = RankTicket::VARIABLE;

fn own_lineage() -> impl Iterator<Item = Pid> {
    procfs::own_pid().into_iter().flat_map(procfs::lineage)
}

/// Whether this process or an ancestor has a file open whose name contains this.
pub fn has_open(name: &str) -> bool {
    let files = own_lineage().filter_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok()).flatten();
    let mut targets = files.filter_map(|file| file.ok()?.path().read_link().ok());
    targets.any(|target| target.to_string_lossy().contains(name))
}

fn has_variable(pid: Pid, name: &str) -> bool {
    InitialEnvironment::of(pid).is_some_and(|environment| environment.value(name).is_some())
}

/// The nearest ancestor that has not started with a variable.
pub fn setter_of(name: &str) -> Option<Pid> {
    own_lineage().skip(1).find(|&pid| !has_variable(pid, name))
}

/// Whether a user has started this process in the shell of `srun --pty`, and no launcher between. What Slurm has offered
/// to that shell is no rank.
pub fn is_below_slurms_shell() -> bool {
    const MARK: &str = "SLURM_PTY_PORT";
    const OFFERS: [&str; 5] = ["PMI_FD", "PMI_PORT", "PMI_SIZE", "PMIX_NAMESPACE", "MPI_LOCALRANKID"];
    let is_bare_shell = |pid: &Pid| {
        let line = procfs::text(format!("/proc/{pid}/cmdline"));
        let mut words = line.split_terminator('\0');
        words.next().is_some_and(|program| program.ends_with("sh")) && words.all(|word| word.starts_with('-'))
    };
    let has_same_offer = |theirs: InitialEnvironment| {
        OFFERS.iter().all(|name| theirs.value(name) == var_os(name).as_deref().map(OsStr::as_encoded_bytes))
    };
    let task =
        var_os(MARK).and_then(|_| own_lineage().skip(1).take_while(|&pid| has_variable(pid, MARK)).last());
    task.filter(is_bare_shell).and_then(InitialEnvironment::of).is_some_and(has_same_offer)
}

/// The ticket of the nearest rank among this process and its ancestors.
pub fn recovered_ticket() -> Result<Option<RankTicket>> {
    static FOUND: OnceLock<Result<Option<RankTicket>>> = OnceLock::new();
    FOUND.get_or_init(|| own_lineage().skip(1).find_map(ask_for_ticket).transpose()).clone()
}

/// `None` unless this ancestor is a launcher, and one of its ranks is between. Any user can take the socket's name, so
/// this never waits for another user's process.
fn ask_for_ticket(ancestor: Pid) -> Option<Result<RankTicket>> {
    let name = ticket::recovery_socket(ancestor);
    let socket = match socket::try_dial(&name) {
        Err(Errno::EACCES) if socket::listener(&name) == Some(ancestor) => {
            return Some(Err(error!(
                Other,
                "a wrapper has changed this rank's user, and rmpirun (pid {ancestor}) admits only its own: run \
                 rmpirun as this user, or set {VARIABLE} empty to run alone"
            )));
        }
        socket => socket.ok()?,
    };
    socket::await_readable(&socket, None).ok()?;
    RankTicket::parse(str::from_utf8(&packet::receive(socket.as_fd()).ok()?.0).ok()?).map(Ok)
}

/// Fails if another launcher started this process as one of several, and offers no PMI: each would be a singleton.
pub fn refuse_other_launchers(has_ticket: bool) -> Result<()> {
    if is_below_slurms_shell() {
        return Ok(());
    }
    let text = |name| std::env::var(name).ok();
    // Our launcher sets Hydra's and Open MPI's variables too, and may itself run under Slurm.
    let is_open_mpis = text("PMIX_RANK").is_some() || text("OMPI_COMM_WORLD_SIZE") != text("RMPI_SIZE");
    let signs = [
        ("PMI_SIZE", 2, !has_ticket),
        ("PMI_ID", 1, true),
        ("OMPI_COMM_WORLD_SIZE", 2, is_open_mpis),
        ("PMIX_SIZE", 2, true),
        ("SLURM_STEP_NUM_TASKS", 2, !has_ticket),
        ("PMIX_RANK", 1, true),
    ];
    for (name, least, applies) in signs {
        let value = text(name).and_then(|text| text.parse::<u64>().ok()).unwrap_or(0);
        ensure!(
            !applies || value < least,
            Other,
            "another launcher started this program ({name} is {value}), and offers no PMI that rmpi can use: start it \
             with `srun --mpi=pmi2`, `srun --mpi=pmix` or `rmpirun -n N PROGRAM`, or unset {name} to run it as a job of one"
        );
    }
    // Each launcher sets one of these, also for a singleton.
    let is_cleaned =
        ["PMI_RANK", "PMI_ID", "PMIX_RANK", "SLURM_JOB_ID"].iter().all(|name| text(name).is_none());
    let hidden = (is_cleaned && !has_ticket && !ticket::is_set()).then(other_launcher).flatten();
    let Some(launcher) = hidden else { return Ok(()) };
    Err(error!(
        Other,
        "another launcher ({launcher}) started this program as one of several, and a wrapper has removed its \
         variables: pass them on, or use `rmpirun -n N`, or set {VARIABLE} empty to run it as a job of one"
    ))
}

/// The program of another launcher that has started this process or an ancestor as one of several ranks, unless rmpi
/// runs between.
fn other_launcher() -> Option<String> {
    const DAEMONS: [&str; 5] = ["hydra_pmi_proxy", "orted", "orterun", "prted", "prterun"];
    let daemon = |pid: Pid| {
        let line = procfs::text(format!("/proc/{pid}/cmdline"));
        let program = line.split('\0').next()?.rsplit('/').next()?;
        // A batch script's and an interactive shell's steps have names, and those of `srun` numbers.
        let step = program.strip_prefix("slurmstepd: [").and_then(|rest| rest.split_once('.'));
        let is_task = step.is_some_and(|(_, step)| step.starts_with(|first: char| first.is_ascii_digit()));
        (is_task || DAEMONS.contains(&program)).then(|| (pid, program.trim().to_owned()))
    };
    let (daemon, program) = own_lineage().skip(1).find_map(daemon)?;
    (has_several_ranks(daemon) && !has_open("/memfd:rmpi")).then_some(program)
}

/// Whether another launcher's daemon is seen to have started several ranks. This process descends from it.
fn has_several_ranks(daemon: Pid) -> bool {
    // Hydra and Open MPI may themselves run under Slurm.
    const SIZES: [&str; 4] = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "PMIX_SIZE", "SLURM_STEP_NUM_TASKS"];
    let size = |environment: InitialEnvironment| {
        SIZES.iter().find_map(|name| str::from_utf8(environment.value(name)?).ok()?.parse::<usize>().ok())
    };
    // A wrapper that replaces itself, as `env -i` does, leaves no process with the variables.
    let children = || procfs::processes().filter(|(_, stat)| stat.parent == daemon).count();
    let between = own_lineage().take_while(|&pid| pid != daemon);
    between.filter_map(InitialEnvironment::of).find_map(size).unwrap_or_else(children) > 1
}
