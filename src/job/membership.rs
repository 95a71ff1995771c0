//! A rank's side of starting and ending.
//!
//! The launcher says which process holds a rank. One that the holder starts, and one that no launcher started, is a
//! job of one. A forked child has no link, so nothing that it does reaches the job. Under another launcher the
//! link leads to the node's steward: see [`pmi`].

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Mutex, PoisonError};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::signal::{Signal, raise};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{getpgrp, getpid, pipe2};

use super::bootstrap::{pmi, singleton};
use super::control::codec::{self, Hello, HelloReply, JobInfo, Notice, RankInfo, VersionTag};
use super::control::finding::Finding;
use super::control::request::{IntercommSide, JobAddress};
use super::control::{parent_death, socket, ticket};
use super::tuning::Tuning;
use super::{JobMemory, RankTicket, placement, stdio};
use crate::base::error::{ensure, error};
use crate::base::{Error, Result, Settings};
use crate::shm::kernel_copy::KernelCopy;
use crate::topo::{Locality, affinity};

/// The socket to the launcher, or -1. Once set it is closed only in a forked child.
static LINK: AtomicI32 = AtomicI32::new(-1);

/// Whether the launcher runs this process under gdb.
static DEBUGGED: AtomicBool = AtomicBool::new(false);

/// A process's place in its job.
pub struct Membership {
    /// Its rank in the world.
    pub rank: usize,
    /// The number of ranks.
    pub size: usize,
    /// Which of the job's programs it runs.
    pub app: usize,
    /// Random, and the same on every rank.
    pub seed: u64,
    /// The job's memory.
    pub memory: JobMemory,
    /// The same on every rank.
    pub settings: Settings,
    /// The machine and every rank's binding, the same on every rank.
    pub locality: Locality,
    /// The rules for choosing how collectives run, the same on every rank.
    pub tuning: Tuning,
    /// How many processes can usefully run, with those yet to be spawned.
    pub universe: usize,
    /// Those who spawned the job.
    pub parents: Option<IntercommSide>,
    /// None while the process has no launcher.
    address: Mutex<Option<JobAddress>>,
}

/// Joins the job that this process was started for, and waits until all its ranks have.
pub fn join() -> Result<Membership> {
    stdio::keep_constructor();
    // Our launcher passes no offer on, so one that comes with a ticket is from a launcher within its job.
    let membership = if let Some(offer) = pmi::PmiEnvironment::from_env()? {
        pmi::claim(&offer)?
    } else {
        let ticket = RankTicket::find()?;
        ticket::refuse_other_launchers(ticket.is_some() || ticket::is_set())?;
        if ticket.is_some() && !ticket::is_set() {
            stdio::buffer_stdout_by_line();
        }
        ticket::withdraw_offers();
        ticket.filter(|_| ticket::hold()).map(claim).transpose()?.flatten()
    };
    membership.map_or_else(alone, Ok)
}

/// Whether a launcher that rmpi can join has started this process, or one that started it.
pub fn is_offered_a_rank() -> bool {
    pmi::is_offered() || !matches!(RankTicket::find(), Ok(None))
}

fn alone() -> Result<Membership> {
    let settings = Settings::from_env()?;
    let locality = Locality::new(placement::machine(&settings)?, [affinity::at_exec().unwrap_or_default()]);
    let (seed, universe) = (ticket::random()?, placement::universe(&settings, locality.machine(), 1));
    let charter =
        JobInfo { size: 1, seed, universe, parents: None, settings, locality, tuning: Tuning::default() };
    Ok(Membership::new(charter, None, 0, JobMemory::create(1)?))
}

/// Asks the launcher for the ticket's rank. `None` if another process holds it.
fn claim(ticket: RankTicket) -> Result<Option<Membership>> {
    let rank = ticket.rank;
    let link = socket::dial(&ticket.socket()).map_err(|cause| {
        error!(
            Other,
            "rank {rank} cannot reach its launcher ({cause}): rmpirun must still run, as the same user and in \
             the same network namespace; set {} empty to run alone",
            RankTicket::VARIABLE
        )
    })?;
    let (packet, file) = greet(link.as_fd(), ticket, None).map_err(|cause| lost(rank, cause))?;
    let refused = || {
        error!(
            Other,
            "the launcher did not admit rank {rank}: it has ended, or {} was changed",
            RankTicket::VARIABLE
        )
    };
    let (reply, rest) = codec::split::<HelloReply>(&packet).ok_or_else(refused)?;
    if reply.taken != 0 {
        return Ok(None);
    }
    let ours = VersionTag::ours();
    ensure!(reply.version == ours, Other, "this program {}", ours.mismatch(reply.version));
    settle(link, ticket, rest, file).map(Some)
}

fn lost(rank: u32, cause: Errno) -> Error {
    error!(Other, "rank {rank} lost its launcher while joining: {cause}")
}

/// Says hello, and waits for the answer.
pub fn greet(
    link: BorrowedFd<'_>,
    RankTicket { secret, rank, .. }: RankTicket,
    file: Option<BorrowedFd<'_>>,
) -> nix::Result<(Vec<u8>, Option<OwnedFd>)> {
    let hello = Hello { version: VersionTag::ours(), secret, rank };
    let cpus = codec::encode(&affinity::at_exec().unwrap_or_default());
    codec::send(link, [bytemuck::bytes_of(&hello), &cpus], file)?;
    codec::receive(link)
}

/// Takes the place that a [`RankInfo`] grants. The file is the job's memory.
pub fn settle(
    link: OwnedFd,
    ticket: RankTicket,
    welcome: &[u8],
    file: Option<OwnedFd>,
) -> Result<Membership> {
    let rank = ticket.rank;
    let garbled =
        || error!(Other, "rank {rank} cannot read what its launcher sent: rebuild it with this `rmpirun cc`");
    let (welcome, file) = codec::decode::<RankInfo>(welcome).zip(file.map(File::from)).ok_or_else(garbled)?;
    let mut charter = vec![0; welcome.job_len];
    file.read_exact_at(&mut charter, welcome.job_offset).map_err(|_| garbled())?;
    let charter: JobInfo = codec::decode(&charter).ok_or_else(garbled)?;
    let memory = JobMemory::open(OwnedFd::from(file).into(), charter.size)?;
    // A wrapper such as `timeout` moves a rank out of the group that dies with the launcher.
    if getpgrp().as_raw() != welcome.group {
        tether(link.as_fd()).map_err(|cause| lost(rank, cause))?;
    }
    keep_link(link);
    DEBUGGED.store(charter.settings.debug == Some(rank as usize), Relaxed);
    Ok(Membership::new(charter, Some(ticket), welcome.app, memory))
}

/// Makes a socket this process's link to its launcher.
pub fn keep_link(link: OwnedFd) {
    LINK.store(link.into_raw_fd(), Relaxed);
    // SAFETY: the handler makes only a call that is allowed after a fork.
    unsafe { libc::pthread_atfork(None, None, Some(drop_link)) };
}

/// Makes this process die when the launcher does.
fn tether(link: BorrowedFd<'_>) -> nix::Result<()> {
    let (mine, launchers) = pipe2(OFlag::O_CLOEXEC)?;
    parent_death::arm(mine.as_fd(), getpid().as_raw())?;
    let sent = codec::send(link, [&codec::encode(&Notice::ParentDeathPipe), &[]], Some(launchers.as_fd()));
    if sent.is_ok() {
        std::mem::forget(mine);
        Ok(())
    } else {
        parent_death::disarm(mine.as_fd()).and(sent)
    }
}

extern "C" fn drop_link() {
    let link = LINK.swap(-1, Relaxed);
    if link >= 0 {
        // SAFETY: the child has one thread, and nothing else names its copy of the descriptor.
        unsafe { libc::close(link) };
    }
}

/// Whether this process has joined a launcher's job, rather than made one of its own.
pub fn is_linked() -> bool {
    LINK.load(Relaxed) >= 0
}

/// Whether that launcher is ours, which watches over all ranks.
pub fn has_launcher() -> bool {
    is_linked() && pmi::server().is_none()
}

pub fn is_through_pmi() -> bool {
    is_linked() && pmi::server().is_some()
}

fn link() -> Option<BorrowedFd<'static>> {
    let link = LINK.load(Relaxed);
    // SAFETY: a descriptor in `LINK` stays open.
    (link >= 0).then(|| unsafe { BorrowedFd::borrow_raw(link) })
}

impl Membership {
    /// The right to reach other ranks' private memory, and to let them reach this one's, unless the user denies it.
    pub fn kernel_copy(&self) -> Option<KernelCopy> {
        (!self.settings.no_kernel_copy).then_some(KernelCopy { launcher: launcher_pid })
    }
}

/// The launcher's process id, if there is one that this process can see.
fn launcher_pid() -> Option<libc::pid_t> {
    let link = link()?;
    pmi::server()
        .or_else(|| Some(getsockopt(&link, sockopt::PeerCredentials).ok()?.pid()))
        .filter(|&pid| pid > 0)
}

/// Tells the launcher. False if there is none to hear it.
pub fn notify(notice: &Notice, file: Option<BorrowedFd<'_>>) -> bool {
    link().is_some_and(|link| codec::send(link, [&codec::encode(notice), &[]], file).is_ok())
}

/// Tells a steward, and waits until it answers or ends.
pub fn notify_and_wait(notice: &Notice) {
    if notify(notice, None) {
        let _ = link().map(codec::receive);
    }
}

impl Membership {
    fn new(charter: JobInfo, ticket: Option<RankTicket>, app: usize, memory: JobMemory) -> Self {
        let JobInfo { size, seed, universe, parents, settings, locality, tuning } = charter;
        let rank = ticket.map_or(0, |ticket| ticket.rank as usize);
        let address =
            ticket.map(|RankTicket { job, secret, .. }| JobAddress { launcher: job, secret, seed, size });
        let address = Mutex::new(address);
        Self { rank, size, app, seed, memory, settings, locality, tuning, universe, parents, address }
    }

    /// How other processes reach this job. A process that was started alone gets a launcher for it.
    pub fn address(&self) -> Result<JobAddress> {
        ensure!(
            pmi::server().is_none(),
            UnsupportedOperation,
            "only a job that rmpirun has started can spawn, connect to other jobs or publish names, and another \
             launcher has started this one"
        );
        let mut address = self.address.lock().unwrap_or_else(PoisonError::into_inner);
        let known = address.map_or_else(|| singleton::adopt(self), Ok)?;
        Ok(*address.insert(known))
    }

    /// The same, if the job has a launcher already.
    pub fn known_address(&self) -> Option<JobAddress> {
        self.address.lock().unwrap_or_else(PoisonError::into_inner).filter(|_| pmi::server().is_none())
    }

    /// From now on this job fails if another does, as `farewell` will tell.
    pub fn note_connected(&self, other: JobAddress, farewell: BorrowedFd<'_>) {
        notify(&Notice::Connected(other), Some(farewell));
    }

    /// Takes [`note_connected`](Self::bind) back, as far as this rank goes.
    pub fn note_disconnected(&self, other: &JobAddress) {
        notify(&Notice::Disconnected(other.seed), None);
    }

    /// Lets the parents of a spawned job go on, as far as this rank goes.
    pub fn release_parents(&self) {
        notify(&Notice::Ready, None);
    }

    /// From now on this process may exit without ending the job.
    pub fn leave(&self) {
        pmi::note_inside(false);
        notify(&Notice::Leave, None);
    }

    /// Takes [`leave`](Self::leave) back, for a later MPI session.
    pub fn rejoin(&self) {
        pmi::note_inside(true);
        notify(&Notice::Rejoin, None);
    }

    /// Tells the user what `--check` has found. A process that was started alone gets a launcher, if it can,
    /// since only that reads debug information.
    pub fn report(&self, finding: Finding) {
        let addresses: Vec<_> = finding.calls.iter().map(|act| act.address()).collect();
        let line = format!("rmpi: {}\n", finding.describe(&addresses));
        if self.address().is_err() || !notify(&Notice::Finding(finding), None) {
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
    }

    /// Ends the whole job. See [`abort`].
    pub fn abort(&self, code: i32, why: &str) -> ! {
        abort(code, why)
    }
}

/// Flushes what this process printed and ends it, and with it any job that it has joined.
///
/// The user reads "rank N ... aborted with code C: `why`", in one line.
pub fn abort(code: i32, why: &str) -> ! {
    stdio::flush_output();
    let why = codec::shortened(why);
    if DEBUGGED.load(Relaxed) && has_launcher() {
        let _ = writeln!(std::io::stderr(), "rmpi: this rank has {}", aborted(code, why));
        // gdb stops at this signal, and does not pass it on.
        let _ = raise(Signal::SIGTRAP);
    }
    singleton::untether();
    let notice = Notice::Abort { code, why: why.to_owned() };
    if !(has_launcher() && notify(&notice, None)) {
        let rank = pmi::rank().or_else(|| Some(RankTicket::find().ok()??.rank as usize)).unwrap_or(0);
        let line = format!("rmpi: rank {rank} {}\n", aborted(code, why));
        let _ = std::io::stderr().write_all(line.as_bytes());
        if is_through_pmi() {
            pmi::await_readers();
            notify(&notice, None);
        } else {
            pmi::abort(abort_status(code), why);
        }
    }
    exit_at_once(abort_status(code))
}

/// Like [`abort`], for a job that has done its work: the status is 0, and the user reads nothing.
pub fn quit() -> ! {
    stdio::flush_output();
    if is_through_pmi() {
        pmi::await_readers();
    }
    singleton::untether();
    notify(&Notice::Quit, None);
    exit_at_once(0)
}

fn exit_at_once(status: u8) -> ! {
    singleton::take_leave();
    // SAFETY: ends the process at once. Exit handlers might call MPI, or wait for other ranks.
    unsafe { libc::_exit(status.into()) }
}

/// The words for a rank that has ended inside MPI.
pub const UNFINALIZED: &str = "ended without calling MPI_Finalize, MPI_Session_finalize or shmem_finalize";

/// The words for an abort.
pub fn aborted(code: i32, why: &str) -> String {
    format!("aborted with code {code}{}{why}", if why.is_empty() { "" } else { ": " })
}

/// The exit status for an abort code. It has only eight bits, and 256 must not look like success.
pub fn abort_status(code: i32) -> u8 {
    if code != 0 && code as u8 == 0 { 1 } else { code as u8 }
}
