//! Subcommands that describe, check and measure this machine, or several.

mod bench;
mod rank;
mod runner;
mod smoke;
mod topo;
mod tune;

use std::io::{self, BufWriter, Write};

pub use bench::Bench;
pub use runner::{AS_RANK, as_rank};
pub use smoke::SmokeTest;
pub use topo::Topo;
pub use tune::Tune;

use crate::launch::Failure;

/// Writes to stdout. A reader that has seen enough and left is no failure.
fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Failure> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::new(1, format!("cannot write: {cause}")))
        }
        _ => Ok(()),
    }
}
