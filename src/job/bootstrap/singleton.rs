//! Singleton init: a process that no launcher has started is a singleton. It starts its own launcher once it wants to
//! reach other jobs.
//!
//! That launcher is its child, in a process group of its own. Neither outlives the other: the process has a
//! parent-death pipe, the launcher ends all jobs when the link closes, and an orderly exit waits for the launcher.

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Mutex, PoisonError};

use nix::fcntl::OFlag;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};
use nix::unistd::{getpid, pipe2};
use serde::{Deserialize, Serialize};

use super::method::{Bootstrap, Joined};
use crate::base::{Result, Settings, ensure, error};
use crate::job::control::{codec, link, packet, parent_death, ticket};
use crate::job::tuning::Tuning;
use crate::job::{JobAddress, JobInfo, JobMemory, Notice, VersionTag, flush_output, placement};
use crate::topo::{Locality, affinity};

/// The one argument of a singleton's launcher. Its stdin is the link.
pub const SINGLETON: &str = "--adopt";

/// Follows the launcher's version tag, with the job's memory attached. The parent-death pipe comes next, and the
/// launcher answers with the [`JobAddress`].
#[derive(Serialize, Deserialize)]
pub struct SingletonHello {
    pub seed: u64,
    pub settings: Settings,
    pub program: String,
}

/// The launcher, and this process's end of the parent-death pipe.
static LAUNCHER: Mutex<Option<(Child, OwnedFd)>> = Mutex::new(None);

/// Runs after the program's own exit handlers, which may still call MPI.
#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = await_launcher;

pub(super) struct Singleton;

impl Bootstrap for Singleton {
    fn offer(&self) -> Result<Option<usize>> {
        Ok(Some(0))
    }

    fn join(&self) -> Result<Option<Joined>> {
        let settings = Settings::from_env()?;
        let locality =
            Locality::new(placement::machine(&settings)?, [affinity::at_exec().unwrap_or_default()]);
        let (seed, universe) = (ticket::random()?, placement::universe(&settings, locality.machine(), 1));
        let info =
            JobInfo { size: 1, seed, universe, parents: None, settings, locality, tuning: Tuning::default() };
        Ok(Some(Joined { info, rank: 0, app: 0, memory: JobMemory::create(1)?, address: None }))
    }

    fn start_launcher(&self, seed: u64, settings: &Settings, memory: &JobMemory) -> Result<JobAddress> {
        std::hint::black_box(&ON_EXIT);
        let rmpirun = rmpirun();
        let failed = |cause: io::Error| {
            error!(
                Spawn,
                "a program that was started alone needs rmpirun to reach other jobs, and cannot start \
                 {rmpirun:?} ({cause}): put rmpirun on PATH, or start the program with `rmpirun -n 1`"
            )
        };
        let (socket, theirs) =
            socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)
                .map_err(|cause| failed(cause.into()))?;
        let launcher = Command::new(&rmpirun).arg(SINGLETON).stdin(theirs).process_group(0).spawn();
        let mut launcher = launcher.map_err(failed)?;
        let program =
            std::env::args_os().next().unwrap_or_default().to_string_lossy().chars().take(256).collect();
        let hello = SingletonHello { seed, settings: settings.clone(), program };
        let lost = |cause| error!(Spawn, "{rmpirun:?} did not become this program's launcher: {cause}");
        let garbled = || error!(Spawn, "{rmpirun:?} did not become this program's launcher");
        let receive = || packet::receive(socket.as_fd()).map(|(packet, _)| packet).map_err(lost);
        let handshake = || {
            let (ours, theirs) = (VersionTag::ours(), codec::split(&receive()?).ok_or_else(garbled)?.0);
            ensure!(ours == theirs, Spawn, "this program {}", ours.mismatch(theirs));
            let (own, launchers) = pipe2(OFlag::O_CLOEXEC).map_err(lost)?;
            packet::send(&socket, &hello, Some(memory.memory().as_fd())).map_err(lost)?;
            packet::send(&socket, &Notice::ParentDeathPipe, Some(launchers.as_fd())).map_err(lost)?;
            let address = codec::decode(&receive()?).ok_or_else(garbled)?;
            parent_death::arm(own.as_fd(), getpid().as_raw()).map(|()| (address, own)).map_err(lost)
        };
        let (address, pipe) =
            handshake().inspect_err(|_| _ = launcher.kill().and_then(|()| launcher.wait()))?;
        *LAUNCHER.lock().unwrap_or_else(PoisonError::into_inner) = Some((launcher, pipe));
        link::keep(socket, None);
        Ok(address)
    }

    fn end_job(&self, notice: &Notice, tell_user: &dyn Fn()) {
        outlive_launcher();
        if !link::notify(notice, None) {
            tell_user();
        }
        await_launcher();
    }
}

/// The `rmpirun` that this process starts if it needs one: `PREFIX/bin/rmpirun` if this code is under `PREFIX/lib`.
pub(super) fn rmpirun() -> PathBuf {
    let beside_library = || {
        // SAFETY: zeroes are a valid `Dl_info`, and the name that `dladdr` gives lives as long as this code.
        let library = unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            libc::dladdr((&raw const ON_EXIT).cast(), &mut found);
            (!found.dli_fname.is_null()).then(|| CStr::from_ptr(found.dli_fname))?
        };
        let library = Path::new(OsStr::from_bytes(library.to_bytes())).canonicalize().ok()?;
        let prefix = library.ancestors().find(|folder| folder.ends_with("lib"))?.parent()?;
        Some(prefix.join("bin/rmpirun")).filter(|launcher| launcher.is_file())
    };
    beside_library().unwrap_or_else(|| "rmpirun".into())
}

/// Disarms the parent-death pipe. Due before any notice that ends the launcher, or this process's status would be that
/// of a kill.
fn outlive_launcher() {
    // A forked child has no link, and must not touch the lock or the pipe.
    if link::is_linked()
        && let Some((_, pipe)) = &*LAUNCHER.lock().unwrap_or_else(PoisonError::into_inner)
    {
        let _ = parent_death::disarm(pipe.as_fd());
    }
}

/// If this process has started its launcher, waits until that has seen the other jobs and their output out.
extern "C" fn await_launcher() {
    outlive_launcher();
    // The lock must be free during the wait, for a thread that aborts.
    let started = link::is_linked().then(|| LAUNCHER.lock().unwrap_or_else(PoisonError::into_inner).take());
    if let Some((mut launcher, _pipe)) = started.flatten() {
        flush_output();
        link::notify(&Notice::Exit, None);
        // It fails only if the program has reaped the launcher itself.
        let _ = launcher.wait();
    }
}
