//! Subcommands that describe, check and measure this machine, or several.
//!
//! [`topo`] starts nothing. [`smoke`], [`bench`] and [`tune`] start jobs through [`runner`], whose ranks are this
//! executable again. [`rank`] is what those of the first two run.

mod bench;
mod rank;
mod runner;
mod smoke;
mod topo;
mod tune;

use std::io::{self, BufWriter, Write};

use indicatif::{ProgressBar, ProgressStyle};

pub use bench::Bench;
pub use runner::{AS_RANK, as_rank, probe_machine};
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

/// A bar on stderr, if that is a terminal, whose message names the step under way.
fn progress_bar(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:24} {bar:30} {pos}/{len}").expect("a valid template");
    ProgressBar::new(steps as u64).with_style(style)
}
