//! Finds a program that runs on another MPI and cannot join its job. It says nothing to the launcher, so each of its
//! processes would do all the work as a singleton. A serial tool that one rank runs is no such program.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::Pid;

use super::state::{Cause, JobTimer, RunningJob};
use crate::job::RankTicket;
use crate::job::procfs::InitialEnvironment;
use crate::launch::preload::linkage::{Implementation, Linkage, calls_init};
use crate::launch::{Fault, Processes, printable};

/// The time to the first look at a rank's processes. It doubles up to the longest, since a look reads all of `/proc`.
pub const FIRST_SEARCH: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);

impl RunningJob {
    /// Looks at the processes of one rank for each program, until a rank has joined.
    pub(super) fn look_for_unjoined(&mut self) {
        if self.is_stopped() || self.has_ended() || self.script.turn > 0 || self.awaits_all() {
            return;
        }
        self.unjoined_pause = (2 * self.unjoined_pause).clamp(2 * FIRST_SEARCH, LONGEST_PAUSE);
        self.set(JobTimer::Unjoined, self.unjoined_pause);
        let processes = Processes::read();
        let unjoined = |rank: usize| {
            let ticket = self.table.address.ticket(self.plan.world(rank));
            let tree = (!self.gone[rank]).then(|| processes.tree(self.processes.pid(rank)));
            tree.into_iter().flatten().filter_map(move |pid| Some((pid, unjoinable_mpi(pid, &ticket)?)))
        };
        let found = self.first_ranks().find_map(|rank| {
            let is_repeated = |(pid, file): &(Pid, PathBuf)| match self.plan.size() {
                // Other nodes are out of sight, and a rank's own process is hardly a tool.
                1 => *pid == self.processes.pid(rank),
                _ => self.other_ranks(rank).flat_map(unjoined).any(|(_, other)| other == *file),
            };
            Some((rank, unjoined(rank).find(is_repeated)?.1))
        });
        if let Some((rank, file)) = found {
            self.fail(Cause::Rank(rank, Fault::CannotJoin(printable(file.as_os_str()))));
        }
    }

    /// Judges a job that has ended well with no rank having joined, perhaps before the first look.
    pub(super) fn check_unjoined(&mut self) {
        let file = |rank| Path::new(OsStr::from_bytes(self.plan.image(rank).file.to_bytes()));
        let cannot_join = |&rank: &usize| {
            (self.plan.size() == 1 || self.other_ranks(rank).any(|other| file(other) == file(rank)))
                && Implementation::in_file(file(rank)) == Some(Implementation::WithoutPmi)
        };
        let found = self.first_ranks().find(cannot_join);
        if let Some(rank) = found {
            self.fail(Cause::Rank(rank, Fault::CannotJoin(self.plan.image(rank).name.clone())));
        }
    }

    fn other_ranks(&self, rank: usize) -> impl Iterator<Item = usize> {
        (0..self.processes.started()).filter(move |&other| other != rank)
    }

    /// The first rank of each program that may run on another MPI.
    fn first_ranks(&self) -> impl Iterator<Item = usize> {
        let is_first = |rank: usize| rank == 0 || self.plan.apps[rank] != self.plan.apps[rank - 1];
        (0..self.processes.started()).filter(move |&rank| is_first(rank) && self.plan.offers_pmi(rank))
    }
}

fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

/// Whether a library is named as a real MPI's are, unlike stubs such as `libmpiseq`.
fn is_real(library: &[u8]) -> bool {
    let starts = ["libmpi.", "libmpich", "libmpifort", "libmpi_abi"];
    starts.iter().any(|start| file_name(library).starts_with(start.as_bytes()))
}

/// The file of a process's MPI, if that has no way to join the job of this ticket, and is meant to.
fn unjoinable_mpi(pid: Pid, ticket: &RankTicket) -> Option<PathBuf> {
    let folder = PathBuf::from(format!("/proc/{pid}"));
    let (program, maps) = (folder.join("exe").read_link().ok()?, fs::read(folder.join("maps")).ok()?);
    let environment = InitialEnvironment::of(pid)?;
    let value = |name| environment.value(name);
    let is_elsewhere = value(RankTicket::VARIABLE).is_some_and(|own| own != ticket.to_string().as_bytes());
    if is_elsewhere || value("PMI_PORT").or(value("PMIX_RANK")).is_some() {
        return None;
    }
    let lines = maps.split(|&byte| byte == b'\n');
    let paths = BTreeSet::from_iter(lines.filter_map(|line| line.splitn(2, |&byte| byte == b'/').nth(1)));
    let named = |start: &'static str| {
        paths.iter().copied().filter(move |path| file_name(path).starts_with(start.as_bytes()))
    };
    let (real, stubs): (Vec<_>, Vec<_>) = named("libmpi").partition(|path| is_real(path));
    let has_pmi = value("PMI_FD").is_some();
    if named("memfd:libmpi").next().is_some() || has_pmi && !real.is_empty() {
        return None;
    }
    // Stubs may serve only a library, such as sequential MUMPS, in a process that has yet to load its real MPI.
    let exe = folder.join("exe");
    let uses_stubs =
        real.is_empty() && !stubs.is_empty() && calls_init(&exe) && !Linkage::of(&exe).needs(is_real);
    let libraries = if uses_stubs { stubs } else { real };
    let libraries = libraries.into_iter().map(|path| Path::new(OsStr::from_bytes(path)));
    let mut files = libraries
        .map(|path| (folder.join("root").join(path), Path::new("/").join(path)))
        .chain([(exe.clone(), program.clone())]);
    let (kind, name) = files.find_map(|(file, name)| Some((Implementation::in_file(&file)?, name)))?;
    let cannot_join = kind == Implementation::WithoutPmi || kind == Implementation::WithPmi && !has_pmi;
    (cannot_join && exe.read_link().ok()? == program).then_some(name)
}
