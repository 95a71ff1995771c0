//! Finds a program that runs on another MPI and cannot join its job. It says nothing to the launcher, so each of its
//! processes would do all the work as a job of one.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::Pid;

use super::{Cause, Run, Timer};
use crate::job::Ticket;
use crate::launch::linkage::Implementation;
use crate::launch::plan;
use crate::launch::processes::Processes;
use crate::launch::verdict::Fault;

/// The time to the first look at a rank's processes. It doubles up to the longest, since a look reads all of `/proc`.
pub const FIRST_LOOK: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);

impl Run {
    /// Looks at the processes of one rank for each program, unless that rank has joined.
    pub(super) fn look_for_strays(&mut self) {
        if self.is_stopped() || self.has_ended() {
            return;
        }
        self.stray_pause = LONGEST_PAUSE.min(2 * self.stray_pause);
        self.set(Timer::Strays, self.stray_pause);
        let is_suspect = |&rank: &usize| !self.gone[rank] && !self.roster.members[rank].is_linked();
        let mut processes = None;
        let found = self.first_ranks().filter(is_suspect).find_map(|rank| {
            let tree = processes.get_or_insert_with(Processes::read).tree(self.family.pid(rank));
            let ticket = self.roster.address.ticket(self.plan.world(rank) as u32);
            Some((rank, tree.into_iter().find_map(|pid| stray_mpi(pid, &ticket))?))
        });
        if let Some((rank, file)) = found {
            self.fail(Cause::Rank(rank, Fault::Stray(plan::name(file.as_os_str()))));
        }
    }

    /// Judges a job that has ended well with no rank having joined, perhaps before the first look.
    pub(super) fn check_unjoined(&mut self) {
        let file = |rank| Path::new(OsStr::from_bytes(self.plan.image(rank).file.to_bytes()));
        let is_stray =
            |&rank: &usize| Implementation::in_file(file(rank)) == Some(Implementation::WithoutPmi);
        let found = self.first_ranks().find(is_stray);
        if let Some(rank) = found {
            self.fail(Cause::Rank(rank, Fault::Stray(self.plan.image(rank).name.clone())));
        }
    }

    /// The first rank of each program that may run on another MPI.
    fn first_ranks(&self) -> impl Iterator<Item = usize> {
        let is_first = |rank: usize| rank == 0 || self.plan.apps[rank] != self.plan.apps[rank - 1];
        (0..self.family.started()).filter(move |&rank| is_first(rank) && self.plan.offers_pmi(rank))
    }
}

/// The file of a process's MPI, if that has no way to join the job of this ticket, and is meant to.
fn stray_mpi(pid: Pid, ticket: &Ticket) -> Option<PathBuf> {
    let folder = PathBuf::from(format!("/proc/{pid}"));
    let (program, maps) = (folder.join("exe").read_link().ok()?, fs::read(folder.join("maps")).ok()?);
    let environment = fs::read(folder.join("environ")).ok()?;
    let value = |name: &str| {
        environment
            .split(|&byte| byte == 0)
            .find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    };
    let is_elsewhere = value(Ticket::VARIABLE).is_some_and(|own| own != ticket.to_string().as_bytes());
    if is_elsewhere || value("PMI_PORT").or(value("PMIX_RANK")).is_some() {
        return None;
    }
    let paths = maps
        .split(|&byte| byte == b'\n')
        .filter_map(|line| line.get(line.iter().position(|&byte| byte == b'/')? + 1..));
    let is_mpi = |path: &&[u8]| {
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        name.starts_with(b"libmpi") || name.starts_with(b"memfd:libmpi")
    };
    let libraries = BTreeSet::from_iter(paths.filter(is_mpi));
    let has_pmi = value("PMI_FD").is_some();
    if libraries.iter().any(|path| path.starts_with(b"memfd:")) || has_pmi && !libraries.is_empty() {
        return None;
    }
    let libraries = libraries.into_iter().map(|path| Path::new(OsStr::from_bytes(path)));
    let mut files = libraries
        .map(|path| (folder.join("root").join(path), Path::new("/").join(path)))
        .chain([(folder.join("exe"), program.clone())]);
    let (kind, name) = files.find_map(|(file, name)| Some((Implementation::in_file(&file)?, name)))?;
    let is_stray = kind == Implementation::WithoutPmi || kind == Implementation::WithPmi && !has_pmi;
    (is_stray && folder.join("exe").read_link().ok()? == program).then_some(name)
}
