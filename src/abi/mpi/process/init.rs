//! Starting and ending in the world model, which a process can do once.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use super::users;
use crate::abi::mpi;
use crate::abi::mpi::extension::polled;
use crate::abi::mpi::p2p::buffered;
use crate::abi::mpi::prelude::*;
use crate::abi::support::raise;
use crate::abi::support::thread_level::ThreadLevel;
use crate::abi::support::world_model::{ENDED, ENDING, RUNNING, STAGE, STARTING, UNUSED};
use crate::{diag, job};

static WORLD: OnceLock<WorldModel> = OnceLock::new();

struct WorldModel {
    level: ThreadLevel,
    main_thread: libc::pthread_t,
}

fn world() -> Result<&'static WorldModel> {
    WORLD.get().ok_or_else(|| error!(Other, "it was called before MPI_Init"))
}

fn this_thread() -> libc::pthread_t {
    nix::sys::pthread::pthread_self()
}

pub fn init_thread(required: i32) -> Result<i32> {
    let level = ThreadLevel::numbered(required)?;
    match STAGE.compare_exchange(UNUSED, STARTING, AcqRel, Acquire) {
        Ok(_) => {}
        Err(ENDED) => return Err(error!(Other, "MPI cannot be initialised again after MPI_Finalize")),
        Err(_) => return Err(error!(Other, "MPI is initialised already")),
    }
    users::start(level)?;
    WORLD.get_or_init(|| WorldModel { level, main_thread: this_thread() });
    mpi::comm::start()?;
    STAGE.store(RUNNING, Release);
    Ok(level.number)
}

pub fn finalize() -> Result<()> {
    let was_running = STAGE.compare_exchange(RUNNING, ENDING, AcqRel, Acquire).is_ok();
    ensure!(was_running, Other, "each MPI_Init takes one MPI_Finalize, and there is none to match this one");
    // The other ranks wait for this one, so a callback that fails is reported only at the end.
    let deleted = mpi::comm::finish().map_err(raise::on_process);
    polled::finish();
    buffered::finish();
    // Until all are here, another rank may need this one to make progress.
    block_on(comm::lookup(MPI_COMM_WORLD, "MPI_COMM_WORLD")?.barrier())?;
    let compared = diag::mismatch::compare_last_calls().map_err(raise::on_process);
    // SAFETY: the standard lets no other call run during this one.
    unsafe { mpi::comm::stop() }?;
    users::stop();
    crate::runtime::engine().job().prepare_exit();
    STAGE.store(ENDED, Release);
    deleted.and(compared)
}

pub fn query_thread() -> Result<i32> {
    Ok(world()?.level.number)
}

pub fn is_thread_main() -> Result<bool> {
    Ok(world()?.main_thread == this_thread())
}

/// Ends the whole job, whatever the communicator is: a program that gives up is not refused.
pub fn abort(_comm: MPI_Comm, code: i32) -> Result<()> {
    job::abort(code, "it called MPI_Abort")
}
