//! What the ranks of `smoke-test`, `bench` and `info` run.
//!
//! It is in `libmpi.so.12` as well as in `rmpirun`, which is static and so cannot load libfabric. Every job
//! pays for that library's size: use few types here, and no crate that the library does without.

mod cases;
mod checks;
mod probes;

pub use cases::{CASES, Case};
pub use checks::SUBSYSTEMS;

use crate::base::{Result, error};

/// Followed by a subsystem's name.
pub const CHECK: &str = "check";
/// Followed by any one word.
pub const PROBE: &str = "probe";
/// Followed by names of cases. For each, rank 0 prints the seconds of one operation.
pub const TIME: &str = "time";

/// Joins the job and does its part. The words are the job's size, and a task with its own.
pub fn run(words: &[&str]) -> Result<()> {
    let unknown = || error!(Arg, "a rank cannot do {words:?}");
    let [size, task, names @ ..] = words else { return Err(unknown()) };
    let world = crate::api::init()?;
    let perform = |name: &&str| match *task {
        CHECK => SUBSYSTEMS.iter().find(|(known, ..)| known == name).ok_or_else(unknown)?.2(&world),
        PROBE => probes::report(&world),
        TIME => CASES.iter().find(|one| one.name == *name).ok_or_else(unknown)?.report(&world),
        _ => Err(unknown()),
    };
    // Ranks that failed to find each other would each pass every check alone.
    let joined = checks::expect("the job's size", Some(world.size()), size.parse().ok());
    if let Err(cause) = joined.and_then(|()| names.iter().try_for_each(perform)) {
        world.abort(1, &cause.to_string());
    }
    Ok(())
}

/// All that the program from `build/selftest.c` does.
#[cfg(rmpi_library)]
#[unsafe(no_mangle)]
extern "C" fn rmpi_selftest() -> std::ffi::c_int {
    use std::io::Write;
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    let Err(cause) = run(&Vec::from_iter(words.iter().filter_map(|word| word.to_str()))) else { return 0 };
    let _ = std::io::stderr().write_all(format!("rmpirun: {cause}\n").as_bytes());
    1
}
