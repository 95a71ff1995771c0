//! A process's ancestors, and how one whose environment has been cleaned finds its launcher among them.

use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::{fs, iter};

use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::unistd::Pid;

use crate::base::Result;
use crate::base::error::error;
use crate::job::RankTicket;
use crate::job::control::{codec, socket};

/// How the name of a [`ticket_socket`] starts.
pub const TICKET_SOCKET: &str = "rmpi-tickets-";

/// A process and its ancestors, nearest first, as far as `/proc` shows them.
pub fn lineage(pid: Pid) -> impl Iterator<Item = Pid> {
    iter::successors(Some(pid), |pid| {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // After the name in parentheses come the state and the parent.
        let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        fields.split_whitespace().nth(1)?.parse().ok().filter(|&parent| parent > 0).map(Pid::from_raw)
    })
}

/// That of this process, by the numbers that `/proc` has for them.
fn own_lineage() -> impl Iterator<Item = Pid> {
    let own = fs::read_link("/proc/self").ok().and_then(|own| own.to_str()?.parse().ok());
    own.map(Pid::from_raw).into_iter().flat_map(lineage)
}

/// Whether this process or an ancestor has a file open whose name contains this.
pub fn has_open(name: &str) -> bool {
    let files = own_lineage().filter_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok()).flatten();
    let mut targets = files.filter_map(|file| file.ok()?.path().read_link().ok());
    targets.any(|target| target.to_string_lossy().contains(name))
}

/// The variables that a process started with.
pub struct Environment(Vec<u8>);

impl Environment {
    pub fn of(pid: Pid) -> Option<Self> {
        fs::read(format!("/proc/{pid}/environ")).ok().map(Self)
    }

    pub fn value(&self, name: &str) -> Option<&[u8]> {
        self.0
            .split(|&byte| byte == 0)
            .find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }
}

/// Whether another launcher's process is seen to have started several ranks. This process descends from one.
fn has_several_ranks(starter: Pid) -> bool {
    // Hydra and Open MPI may themselves run under Slurm.
    const SIZES: [&str; 4] = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "PMIX_SIZE", "SLURM_STEP_NUM_TASKS"];
    let size = |environment: Environment| {
        SIZES.iter().find_map(|name| str::from_utf8(environment.value(name)?).ok()?.parse::<usize>().ok())
    };
    // A wrapper that replaces itself, as `env -i` does, leaves no process with the variables.
    let children = || {
        let names = fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.file_name());
        let all = names.filter_map(|name| name.to_str()?.parse().ok()).map(Pid::from_raw);
        all.filter(|&pid| lineage(pid).nth(1) == Some(starter)).count()
    };
    let between = own_lineage().take_while(|&pid| pid != starter);
    between.filter_map(Environment::of).find_map(size).unwrap_or_else(children) > 1
}

/// The program of another launcher that has started this process or an ancestor as one of several ranks, unless rmpi
/// runs between.
pub fn other_launcher() -> Option<String> {
    const STARTERS: [&str; 5] = ["hydra_pmi_proxy", "orted", "orterun", "prted", "prterun"];
    let starter = |pid: Pid| {
        let line = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/cmdline")).ok()?).into_owned();
        let program = line.split('\0').next()?.rsplit('/').next()?;
        // A batch script's and an interactive shell's steps have names, and those of `srun` numbers.
        let step = program.strip_prefix("slurmstepd: [").and_then(|rest| rest.split_once('.'));
        let is_task = step.is_some_and(|(_, step)| step.starts_with(|first: char| first.is_ascii_digit()));
        (is_task || STARTERS.contains(&program)).then(|| (pid, program.trim().to_owned()))
    };
    let (starter, program) = own_lineage().skip(1).find_map(starter)?;
    (has_several_ranks(starter) && !has_open("/memfd:rmpi")).then_some(program)
}

/// The socket at which a launcher gives a rank's descendants that rank's ticket, as text.
pub fn ticket_socket(launcher: Pid) -> String {
    format!("{TICKET_SOCKET}{launcher}")
}

/// The ticket of the nearest rank among this process and its ancestors.
pub fn recovered_ticket() -> Result<Option<RankTicket>> {
    static FOUND: OnceLock<Result<Option<RankTicket>>> = OnceLock::new();
    FOUND.get_or_init(|| own_lineage().skip(1).find_map(ask).transpose()).clone()
}

/// `None` unless this ancestor is a launcher, and one of its ranks is between. Any user can take the socket's name, so
/// nothing waits for a stranger.
fn ask(ancestor: Pid) -> Option<Result<RankTicket>> {
    let name = ticket_socket(ancestor);
    let link = match socket::try_dial(&name) {
        Err(Errno::EACCES) if socket::listener(&name) == Some(ancestor) => {
            return Some(Err(error!(
                Other,
                "a wrapper has changed this rank's user, and rmpirun (pid {ancestor}) admits only its own: run \
                 rmpirun as this user, or set {} empty to run alone",
                RankTicket::VARIABLE
            )));
        }
        link => link.ok()?,
    };
    socket::await_ready(link.as_fd(), PollFlags::POLLIN, None).ok()?;
    RankTicket::parse(str::from_utf8(&codec::receive(link.as_fd()).ok()?.0).ok()?).map(Ok)
}
