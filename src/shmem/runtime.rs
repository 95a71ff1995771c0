//! Starts and stops OpenSHMEM, any number of times. Each start takes a stop, and the last one ends it.

use std::sync::Mutex;

use super::env::{self, say};
use super::world::{Stage, not_running};
pub use super::world::{is_forked, is_running, running};
use super::{Call, Context, World, world};
use crate::base::{Result, lock};
use crate::runtime::Engine;
use crate::transport::rma::symmetric;

/// What `shmem_info_get_name` gives.
pub const NAME: &str = concat!("rmpi ", env!("CARGO_PKG_VERSION"));

static USERS: Mutex<usize> = Mutex::new(0);

/// What a user of OpenSHMEM needs.
#[derive(Clone, Copy)]
pub struct Needs {
    /// Symmetric global variables. Only the first start in a process decides this.
    pub globals: bool,
    /// Calls from several threads at once.
    pub threads: bool,
}

/// Adds a user, and is collective. The first one `acquire`s the engine, and `note` runs once that is there.
pub fn start<T>(needs: Needs, acquire: fn() -> Result<&'static Engine>, note: impl Fn() -> T) -> Result<()> {
    if is_forked() {
        return Err(not_running());
    }
    let mut users = lock::lock(&USERS);
    if needs.threads {
        lock::allow_threads();
    }
    if *users == 0 {
        let engine = acquire()?;
        let _note = note();
        open(engine, needs)?;
    } else {
        let _note = note();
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
    world.areas.make_inaccessible();
    world.make_accessible(world.heap_size..world.heap_size + world.most_globals)?;
    let all_alike = world.team.members.iter().all(|pe| world.is_alike(pe));
    let globals = world.image.variables.first().filter(|_| all_alike);
    symmetric::set_globals_len(globals.map_or(0, |run| run.pages.len()));
    Context::main().open(world.team.members);
    // Nobody writes to a PE before its variables have moved, or before it has cleared its old heap.
    world.agree_on_threads(needs.threads)?;
    Stage::Running.enter();
    Ok(world)
}

/// Takes a user away, after a barrier. For the last it frees all, and says so.
pub fn stop() -> Result<bool> {
    let mut users = lock::lock(&USERS);
    let world = running()?;
    if *users == 1 && world.spans_nodes() {
        Context::all().for_each(|context| context.quiet(Call::UNNAMED));
    }
    world.barrier()?;
    *users -= 1;
    if *users == 0 {
        Stage::Stopped.enter();
        Context::all().for_each(|context| context.destroy(Call::UNNAMED));
        world.clear_heap();
        world.areas.make_inaccessible();
        forget_addresses();
        crate::p2p::release();
    }
    Ok(*users == 0)
}

fn forget_addresses() {
    symmetric::set_heap_top(0);
    symmetric::set_globals_len(0);
}

/// Makes every later call in a forked child fail, so that none reaches the job.
extern "C" fn forked() {
    Stage::Forked.enter();
    forget_addresses();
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
