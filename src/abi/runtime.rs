//! Starts and stops MPI for its users: the world model and each session.

use std::panic;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use super::c::*;
use super::{call, environment, info};
use crate::base::error::error;
use crate::base::{Result, lock};
use crate::runtime::Engine;
use crate::{job, runtime};

/// The only kind of memory that rmpi can tell apart is the system's, which includes what MPI allocates.
pub const MEMORY_KINDS: (&str, &str) = ("mpi_memory_alloc_kinds", "mpi,system");

const LEVELS: [(i32, &str); 4] = [
    (MPI_THREAD_SINGLE, "MPI_THREAD_SINGLE"),
    (MPI_THREAD_FUNNELED, "MPI_THREAD_FUNNELED"),
    (MPI_THREAD_SERIALIZED, "MPI_THREAD_SERIALIZED"),
    (MPI_THREAD_MULTIPLE, "MPI_THREAD_MULTIPLE"),
];

/// A level of thread support. rmpi grants whichever is asked for.
#[derive(Clone, Copy, PartialEq)]
pub struct Level {
    pub number: i32,
    pub name: &'static str,
}

impl Level {
    pub const MULTIPLE: Self = Self { number: MPI_THREAD_MULTIPLE, name: "MPI_THREAD_MULTIPLE" };

    fn all() -> impl Iterator<Item = Self> {
        LEVELS.into_iter().map(|(number, name)| Self { number, name })
    }

    pub fn numbered(number: i32) -> Result<Self> {
        let level = Self::all().find(|level| level.number == number);
        level.ok_or_else(|| error!(Arg, "required is {number}, which is no level of thread support"))
    }

    pub fn named(name: &str) -> Result<Self> {
        let level = Self::all().find(|level| level.name.eq_ignore_ascii_case(name.trim()));
        level
            .ok_or_else(|| error!(InfoValue, "thread_level is {name:?}, which is no level of thread support"))
    }
}

fn users() -> MutexGuard<'static, usize> {
    static USERS: Mutex<usize> = Mutex::new(0);
    USERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes a bug in rmpi end the job with its place in the source.
pub fn report_panics() {
    panic::set_hook(Box::new(|panic| {
        let place = panic.location().map_or(String::new(), |place| format!(" at {place}"));
        let cause = panic.payload_as_str().unwrap_or("no cause is known");
        job::abort(MPI_ERR_INTERN, &format!("rmpi cannot go on{place}: {cause}"))
    }));
}

/// Adds a user.
pub fn start(level: Level) -> Result<&'static Engine> {
    static FIRST: Once = Once::new();
    let mut users = users();
    // A level speaks only for its own user. Two users may be on two threads, whatever each asked for.
    if level == Level::MULTIPLE || *users > 0 {
        lock::allow_threads();
    }
    let engine = runtime::acquire()?;
    let job = engine.job();
    FIRST.call_once(|| {
        report_panics();
        crate::coll::prepare();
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
        super::observe::finish();
    }
    runtime::release();
    *users -= 1;
    if *users == 0 {
        call::close();
        crate::osc::retire();
    }
}
