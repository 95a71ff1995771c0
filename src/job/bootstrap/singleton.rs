//! Gives a process that was started alone a launcher, once it wants to meet other jobs.
//!
//! The launcher is its child, in a process group of its own. Neither outlives the other: the process is
//! tethered, the launcher ends all jobs when the link closes, and an orderly exit waits for it.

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

use crate::base::error::{ensure, error};
use crate::base::{Result, Settings};
use crate::job::control::codec::{self, Notice, VersionTag};
use crate::job::control::parent_death;
use crate::job::control::request::JobAddress;
use crate::job::{Membership, membership};

/// The one argument of such a launcher. Its stdin is the link.
pub const SINGLETON_FLAG: &str = "--adopt";

/// Follows the launcher's greeting, with the job's memory attached. The tether comes next, and the
/// launcher answers with the job's [`JobAddress`].
#[derive(Serialize, Deserialize)]
pub struct SingletonHello {
    pub seed: u64,
    pub settings: Settings,
    pub program: String,
}

/// The launcher, and this process's end of the tether.
static GUARDIAN: Mutex<Option<(Child, OwnedFd)>> = Mutex::new(None);

/// Runs after the program's own exit handlers, which may still call MPI.
#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = take_leave;

/// Starts a launcher for this process's job.
pub fn adopt(job: &Membership) -> Result<JobAddress> {
    std::hint::black_box(&ON_EXIT);
    let program = launcher();
    let failed = |cause: io::Error| {
        error!(
            Spawn,
            "a program that was started alone needs rmpirun to reach other jobs, and cannot start \
             {program:?} ({cause}): put rmpirun on PATH, or start the program with `rmpirun -n 1`"
        )
    };
    let (link, theirs) = socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)
        .map_err(|cause| failed(cause.into()))?;
    let mut launcher =
        Command::new(&program).arg(SINGLETON_FLAG).stdin(theirs).process_group(0).spawn().map_err(failed)?;
    match plead(job, &link, &program) {
        Ok((address, tether)) => {
            *GUARDIAN.lock().unwrap_or_else(PoisonError::into_inner) = Some((launcher, tether));
            membership::keep_link(link);
            Ok(address)
        }
        Err(error) => {
            let _ = launcher.kill().and_then(|()| launcher.wait());
            Err(error)
        }
    }
}

fn plead(job: &Membership, link: &OwnedFd, program: &Path) -> Result<(JobAddress, OwnedFd)> {
    let lost = |cause| error!(Spawn, "{program:?} did not become this program's launcher: {cause}");
    let garbled = || error!(Spawn, "{program:?} did not become this program's launcher");
    let (packet, _) = codec::receive(link.as_fd()).map_err(lost)?;
    let (greeting, _) = codec::split::<VersionTag>(&packet).ok_or_else(garbled)?;
    ensure!(greeting == VersionTag::ours(), Spawn, "this program {}", VersionTag::ours().mismatch(greeting));

    let name = std::env::args_os().next().unwrap_or_default().to_string_lossy().chars().take(256).collect();
    let plea =
        codec::encode(&SingletonHello { seed: job.seed, settings: job.settings.clone(), program: name });
    let (mine, launchers) = pipe2(OFlag::O_CLOEXEC).map_err(lost)?;
    codec::send(link.as_fd(), [&plea, &[]], Some(job.memory.memory().as_fd())).map_err(lost)?;
    codec::send(link.as_fd(), [&codec::encode(&Notice::ParentDeathPipe), &[]], Some(launchers.as_fd()))
        .map_err(lost)?;
    let address = codec::decode(&codec::receive(link.as_fd()).map_err(lost)?.0).ok_or_else(garbled)?;
    parent_death::arm(mine.as_fd(), getpid().as_raw()).map_err(lost)?;
    Ok((address, mine))
}

/// The `rmpirun` that this process starts if it needs one.
pub fn launcher() -> PathBuf {
    beside_library().unwrap_or_else(|| "rmpirun".into())
}

/// `PREFIX/bin/rmpirun`, if this code is in `PREFIX/lib`.
fn beside_library() -> Option<PathBuf> {
    // SAFETY: zeroes are a valid `Dl_info`, and the name that `dladdr` gives lives as long as this code.
    let library = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr((&raw const ON_EXIT).cast(), &mut found);
        (!found.dli_fname.is_null()).then(|| CStr::from_ptr(found.dli_fname))?
    };
    let library = Path::new(OsStr::from_bytes(library.to_bytes())).canonicalize().ok()?;
    Some(library.parent()?.parent()?.join("bin/rmpirun")).filter(|launcher| launcher.is_file())
}

/// Lets this process outlive a launcher that it has started. Due before any notice that makes that end, or its
/// status would be that of a kill.
pub fn untether() {
    // A forked child has no link, and must not touch the lock or the tether.
    if membership::has_launcher()
        && let Some((_, tether)) = &*GUARDIAN.lock().unwrap_or_else(PoisonError::into_inner)
    {
        let _ = parent_death::disarm(tether.as_fd());
    }
}

/// If this process has started its launcher, waits until that has seen the other jobs and their output out.
pub extern "C" fn take_leave() {
    untether();
    // The lock must be free during the wait, for a thread that aborts.
    let guardian =
        membership::has_launcher().then(|| GUARDIAN.lock().unwrap_or_else(PoisonError::into_inner).take());
    if let Some((mut launcher, _tether)) = guardian.flatten() {
        crate::job::stdio::flush_output();
        membership::notify(&Notice::Exit, None);
        // It fails only if the program has reaped the launcher itself.
        let _ = launcher.wait();
    }
}
