//! Communicators with other jobs: spawned ones, and those behind a port or a socket.
//!
//! Only the root deals with launchers and sockets. It waits for them in [`crate::runtime::run_blocking`], so these
//! constructors block, and what it learns reaches the other members through collectives.

pub mod port;
mod program;
mod spawn;

use std::time::{Duration, Instant};

pub use program::Program;
pub use spawn::Spawned;

use crate::base::{Error, ErrorClass, Info, Result, error};
use crate::runtime::engine;

/// Jobs reach each other only through shared memory, which ranks on other nodes could not map.
pub fn require_one_node(class: ErrorClass) -> Result<()> {
    let nodes = engine().job().locality.nodes();
    let rule = "only jobs on one node can spawn or connect";
    let advice = "start all programs together, as in `rmpirun ./a : ./b`";
    let refusal = || Error::new(class, format_args!("this job spans {nodes} nodes, and {rule}; {advice}"));
    if nodes == 1 { Ok(()) } else { Err(refusal()) }
}

/// The time that the hint `timeout` allows, in seconds.
fn timeout(hints: &Info) -> Result<Option<Duration>> {
    let parse = |text: &str| {
        let time = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        time.ok_or_else(|| error!(InfoValue, "timeout is {text:?}, but must be a number of seconds"))
    };
    hints.get("timeout").map(parse).transpose()
}

/// The end of a time that starts now. One that the clock cannot reach is none.
fn deadline(time: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(time?)
}
