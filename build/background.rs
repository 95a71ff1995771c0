//! Makes the libraries while Cargo compiles the crate, since each of the two keeps only one core busy.
//!
//! Cargo compiles nothing of a package before its build script has ended, but only the link of `rmpirun` needs the
//! libraries. So the script leaves them to a second process, and that link waits for it. The link assembles
//! [`ASSEMBLY`], which then includes two files:
//!
//! 1. [`GATE`], a symbolic link to a pipe of that process. Reading it blocks until the process ends, however it does.
//! 2. [`OUTCOME`], which holds the libraries, or an error that fails the link.

use crate::carried::{ASSEMBLY, quoted};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, time::UNIX_EPOCH};

const ARGUMENT: &str = "--background";
const GATE: &str = "gate.s";
const OUTCOME: &str = "outcome.s";
/// It exists once the libraries do. Without it, Cargo runs the script again.
const FINISHED: &str = "finished";

pub fn is_this_process() -> bool {
    env::args_os().nth(1).is_some_and(|word| word == ARGUMENT)
}

/// Waits for the process of an earlier build, which reads and writes the same folder.
pub fn lock(out_dir: &Path) -> io::Result<File> {
    let file = File::create(out_dir.join("lock"))?;
    // Some network file systems have no locks.
    let _ = file.lock();
    Ok(file)
}

/// Starts the process, which takes over the lock, and returns as soon as the link is sure to wait for it.
pub fn start(out_dir: &Path, lock: File) -> io::Result<()> {
    println!("cargo::rerun-if-changed={}", out_dir.join(FINISHED).display());
    for name in [FINISHED, GATE] {
        let _ = fs::remove_file(out_dir.join(name));
    }
    fail_link(out_dir, "the build of rmpi's libraries was interrupted; build again")?;
    let include = |name| format!(".include {}\n", quoted(out_dir.join(name).display()));
    fs::write(out_dir.join(ASSEMBLY), include(GATE) + &include(OUTCOME))?;

    let (mut reader, writer) = io::pipe()?;
    // Cargo waits for every process that has the script's stdout or stderr.
    Command::new(env::current_exe()?)
        .arg(ARGUMENT)
        .stdin(lock)
        .stdout(writer)
        .stderr(Stdio::null())
        .spawn()?;
    reader.read(&mut [0]).map(drop)
}

/// All that the process does.
pub fn run(out_dir: &Path, make: impl FnOnce() -> io::Result<String>) -> io::Result<()> {
    let gate = out_dir.join(GATE);
    let pipe = fs::canonicalize("/proc/self").map(|process| process.join("fd/1"));
    // Without this byte, as where there is no `/proc`, the script itself waits for the end.
    if pipe.and_then(|pipe| symlink(pipe, &gate)).is_ok() {
        io::stdout().write_all(b"\n")?;
    }
    match make() {
        Ok(assembly) => {
            fs::write(out_dir.join(OUTCOME), assembly)?;
            // Cargo takes a file that is newer than the script's start for a change.
            File::create(out_dir.join(FINISHED))?.set_modified(UNIX_EPOCH)?;
        }
        Err(error) => fail_link(out_dir, &format!("cannot build rmpi's libraries: {error}"))?,
    }
    let open_gate = gate.with_extension("new");
    fs::write(&open_gate, "")?;
    fs::rename(open_gate, gate)
}

fn fail_link(out_dir: &Path, cause: &str) -> io::Result<()> {
    let errors = cause.lines().map(|line| format!(".error {}\n", quoted(line)));
    fs::write(out_dir.join(OUTCOME), String::from_iter(errors))
}
