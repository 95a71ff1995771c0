//! Starts and stops MPI for its users: the world model and each session.

use std::sync::Once;

use crate::abi::mpi::environment;
use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::info::MEMORY_KINDS;
use crate::abi::support::raise::report_panics;
use crate::abi::support::thread_level::ThreadLevel;
use crate::abi::support::{call, observe};
use crate::base::lock::allow_threads;
use crate::runtime::Engine;
use crate::{diag, p2p};

fn users() -> MutexGuard<'static, usize> {
    static USERS: Mutex<usize> = Mutex::new(0);
    lock(&USERS)
}

/// Adds a user.
pub fn start(level: ThreadLevel) -> Result<&'static Engine> {
    static FIRST: Once = Once::new();
    let mut users = users();
    // A level speaks only for its own user. Two users may be on two threads, whatever each asked for.
    if level == ThreadLevel::MULTIPLE || *users > 0 {
        allow_threads();
    }
    let engine = diag::acquire()?;
    let job = engine.job();
    FIRST.call_once(|| {
        report_panics();
        let mut env = environment::describe(environment::arguments());
        env.set("maxprocs", &job.size.to_string());
        env.set("thread_level", level.name);
        env.set(MEMORY_KINDS.0, MEMORY_KINDS.1);
        info::set_env(env);
    });
    call::open(engine);
    *users += 1;
    Ok(engine)
}

/// Whether the next [`stop`] is the last.
pub fn has_one_user() -> bool {
    *users() == 1
}

/// Takes a user away. After the last, only the calls that work at any time do.
pub fn stop() {
    let mut users = users();
    if *users == 1 {
        crate::io::finish();
        observe::finish();
    }
    p2p::release();
    *users -= 1;
    if *users == 0 {
        call::close();
    }
}
