//! `rmpirun smoke-test`: shows that this file works on this machine or across nodes, with no compiler.
//!
//! Each subsystem gets a job of its own, whose ranks are this executable again. So one that crashes
//! does not hide the others, and the bar is drawn by the process that has the terminal.

use std::io::{self, Write};
use std::time::Instant;

use super::progress_bar;
use super::rank::{CHECK, SUBSYSTEMS};
use super::runner::JobRunner;
use crate::launch::{Embedded, Failure, JobOptions};

/// The arguments of `rmpirun smoke-test`.
#[derive(clap::Args)]
pub struct SmokeTest {
    #[command(flatten)]
    options: JobOptions<true>,
}

impl SmokeTest {
    /// Prints a line for each subsystem, and fails if any did.
    pub fn run(&self, embedded: &Embedded) -> Result<(), Failure> {
        let runner = JobRunner::new(&self.options.0, embedded)?;
        let bar = progress_bar(SUBSYSTEMS.len());
        // The exit status still tells the result to a caller that has stopped reading.
        let say = |line: String| drop(bar.suspend(|| writeln!(io::stdout(), "{line}")));

        let mut failed = 0;
        for (name, about, _) in SUBSYSTEMS {
            bar.set_message(*name);
            let start = Instant::now();
            match runner.run(&runner.rank_args(&[CHECK, name])) {
                Ok(()) => say(format!("ok      {name:14} {:>5} ms  {about}", start.elapsed().as_millis())),
                Err(failure) => {
                    failed += 1;
                    say(format!("FAILED  {name:14} {}", failure.message));
                }
            }
            bar.inc(1);
        }
        bar.finish_and_clear();
        if failed > 0 {
            return Err(Failure::new(1, format!("{failed} of {} subsystems failed", SUBSYSTEMS.len())));
        }
        say(format!("all {} subsystems passed with {runner}", SUBSYSTEMS.len()));
        Ok(())
    }
}
