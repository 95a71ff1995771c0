//! Starts and stops OpenSHMEM, any number of times. Each start takes a stop, and the last one ends it.

use std::io::Write;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard};

use super::{Call, Context, World, address, env, world};
use crate::base::error::error;
use crate::base::{Error, Result, lock};
use crate::runtime::Engine;

/// What `shmem_info_get_name` gives.
pub const NAME: &str = concat!("rmpi ", env!("CARGO_PKG_VERSION"));

const UNUSED: u8 = 0;
const RUNNING: u8 = 1;
const STOPPED: u8 = 2;
const FORKED: u8 = 3;

static STAGE: AtomicU8 = AtomicU8::new(UNUSED);

/// What a user of OpenSHMEM needs.
#[derive(Clone, Copy)]
pub struct Needs {
    /// Symmetric global variables. Only the first start in a process decides this.
    pub globals: bool,
    /// Calls from several threads at once.
    pub threads: bool,
}

fn users() -> MutexGuard<'static, usize> {
    static USERS: Mutex<usize> = Mutex::new(0);
    lock::lock(&USERS)
}

/// Adds a user, and is collective. The first one `acquire`s the engine, and `noting` runs once that is there.
pub fn start<T>(
    needs: Needs,
    acquire: fn() -> Result<&'static Engine>,
    noting: impl FnOnce() -> T,
) -> Result<()> {
    if is_forked() {
        return Err(not_running());
    }
    let mut users = users();
    if needs.threads {
        lock::allow_threads();
    }
    if *users == 0 {
        let engine = acquire()?;
        let _note = noting();
        open(engine, needs)?;
    } else {
        let _note = noting();
        world().quiet_if_remote();
        world().agree_on_threads(needs.threads)?;
    }
    *users += 1;
    Ok(())
}

/// Starts it for a caller that holds the engine itself and never stops it. The first call is collective.
pub fn open(engine: &'static Engine, needs: Needs) -> Result<&'static World> {
    if let Ok(world) = running() {
        return Ok(world);
    }
    let is_first = World::get().is_none();
    let world = World::join(engine, needs.globals)?;
    if is_first {
        // SAFETY: the handler only stores to atomics.
        unsafe { libc::pthread_atfork(None, None, Some(forked)) };
        introduce(world);
    }
    world.open_areas()?;
    address::open(world);
    Context::main().open(world.team.members);
    // Nobody writes to a PE before its variables have moved, or before it has cleared its old heap.
    world.agree_on_threads(needs.threads)?;
    STAGE.store(RUNNING, Release);
    Ok(world)
}

/// Takes a user away, after a barrier. For the last it frees all, and says so.
pub fn stop() -> Result<bool> {
    let mut users = users();
    let world = running()?;
    if *users == 1 && world.spans_nodes() {
        Context::all().for_each(|context| context.quiet(Call::UNNAMED));
    }
    world.barrier()?;
    *users -= 1;
    if *users == 0 {
        STAGE.store(STOPPED, Release);
        Context::all().for_each(|context| context.destroy(Call::UNNAMED));
        world.close_areas();
        address::close();
        crate::p2p::release();
    }
    Ok(*users == 0)
}

/// The world, if OpenSHMEM is running.
#[inline(always)]
pub fn running() -> Result<&'static World> {
    if is_running() { Ok(world()) } else { Err(not_running()) }
}

#[inline(always)]
pub fn is_running() -> bool {
    STAGE.load(Acquire) == RUNNING
}

#[cold]
fn not_running() -> Error {
    match STAGE.load(Acquire) {
        UNUSED => error!(Other, "it was called before shmem_init"),
        FORKED => error!(Other, "it was called in a forked child, which is no PE"),
        _ => error!(Other, "it was called after the last shmem_finalize"),
    }
}

/// Whether this is a child that a PE has forked.
#[inline(always)]
pub fn is_forked() -> bool {
    STAGE.load(Acquire) == FORKED
}

/// Makes every later call in a forked child fail, so that none reaches the job.
extern "C" fn forked() {
    STAGE.store(FORKED, Release);
    address::close();
}

fn introduce(world: &World) {
    if world.me() == 0 && (env::is_set("VERSION") || env::is_set("INFO")) {
        say(&format!("{NAME}, OpenSHMEM 1.6"));
    }
    if world.me() == 0 && env::is_set("INFO") {
        env::HELP.lines().for_each(say);
    }
    if env::is_set("DEBUG") {
        let (me, size, heap) = (world.me(), world.heap_size >> 20, world.heap());
        let runs = world.image.variables.iter().map(|run| format!(", variables at {:#x?}", run.pages));
        say(&format!("PE {me} has a heap of {size} MiB at {heap:p}{}", runs.collect::<String>()));
    }
}

/// Prints a line for the user, in one write.
pub(super) fn say(text: &str) {
    let _ = std::io::stderr().write_all(format!("rmpi: {text}\n").as_bytes());
}
