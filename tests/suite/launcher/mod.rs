//! The launcher: its command line, the ranks' stdio, joining, and how jobs end.

mod command_line;
mod crashes;
mod ending;
mod foreign;
mod hosts;
mod joining;
mod other_launchers;
mod processes;
mod redirecting;
mod scripts;
mod signals;
mod stdio;
mod surroundings;

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::unistd::Pid;

use crate::support::{Outcome, RMPIRUN, Running, command, program, rmpirun};

/// A job whose ranks run a shell script.
pub fn script(ranks: usize, text: &str) -> Command {
    let mut command = rmpirun();
    command.args(["-n", &ranks.to_string(), "sh", "-c", text]);
    heeding_signals(command)
}

/// The tests may run under `nohup` or in a script's background, and would pass on what is ignored there.
fn heeding_signals(mut command: Command) -> Command {
    let reset = || {
        for ignored in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGTSTP, Signal::SIGTTIN] {
            // SAFETY: no handler is installed.
            unsafe { signal(ignored, SigHandler::SigDfl) }?;
        }
        Ok(())
    };
    // SAFETY: `signal` may be called after a fork.
    unsafe { command.pre_exec(reset) };
    command
}

/// The same, where `$0` is `tests/programs/fate.c`, built.
pub fn wrapper(ranks: usize, text: &str) -> Command {
    let mut command = script(ranks, text);
    command.arg(program("fate"));
    command
}

/// A user's shell, in which `$0` is the launcher.
pub fn shell(text: &str) -> Command {
    let mut command = command("bash");
    command.args(["-c", text, RMPIRUN]);
    heeding_signals(command)
}

/// Reads a running job's stdout up to and including `end`.
pub fn read_until(job: &mut Running, end: &str) -> String {
    let (mut text, mut byte) = (Vec::new(), [0]);
    while !text.ends_with(end.as_bytes()) {
        let read = job.child.stdout.as_mut().unwrap().read_exact(&mut byte);
        read.unwrap_or_else(|_| panic!("no {end:?} after {:?}", String::from_utf8_lossy(&text)));
        text.extend(byte);
    }
    String::from_utf8(text).unwrap()
}

/// The numbers that end the next `count` lines that end in one.
pub fn read_pids(job: &mut Running, count: usize) -> Vec<i32> {
    let lines = std::iter::repeat_with(|| read_until(job, "\n"));
    lines.filter_map(|line| line.split_whitespace().last()?.parse().ok()).take(count).collect()
}

pub fn send(job: &Running, signal: Signal) {
    kill(Pid::from_raw(job.child.id() as i32), signal).unwrap();
}

/// A process's state letter. One that is gone counts as a zombie.
pub fn state(pid: i32) -> char {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").and_then(|(_, rest)| rest.chars().next()).unwrap_or('Z')
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let limit = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < limit, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn all_die(pids: &[i32]) {
    eventually(&format!("{pids:?} are dead"), || pids.iter().all(|&pid| state(pid) == 'Z'));
}

/// Asserts the exit status, and that stderr is one line from the launcher with all these parts.
#[track_caller]
pub fn one_line(outcome: &Outcome, status: i32, parts: &[&str]) {
    outcome.exits_with(status).says("rmpirun: ");
    assert_eq!(outcome.stderr.lines().count(), 1, "{}", outcome.stderr);
    for part in parts {
        outcome.says(part);
    }
}
