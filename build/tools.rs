//! Finds and runs the compilers for the target, and passes the user's flags on to them.

use std::{env, io, path::Path, process::Command};

/// How the options start that do not suit a shared library which C programs load.
const NOT_FOR_LIBRARIES: [&str; 5] =
    ["-Crelocation-model", "-Cprefer-dynamic", "-Cpanic", "-Clto", "-Zsanitizer"];

/// A variable that Cargo sets for every build script.
pub fn cargo_variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|cause| panic!("cannot read Cargo's {name}: {cause}"))
}

pub fn is_release() -> bool {
    cargo_variable("PROFILE") == "release"
}

/// The user's `RUSTFLAGS`, as far as they suit the libraries.
pub fn rust_flags() -> Vec<String> {
    // Each option becomes one word.
    let text =
        cargo_variable("CARGO_ENCODED_RUSTFLAGS").replace("--codegen=", "-C").replace("--codegen", "-C");
    let text = text.replace("-C\x1f", "-C").replace("-Z\x1f", "-Z").replace("+crt-static", "-crt-static");
    let suits =
        |flag: &&str| !flag.is_empty() && !NOT_FOR_LIBRARIES.iter().any(|start| flag.starts_with(start));
    let without_program_flags = |flag: &str| match link_arguments(flag) {
        Some(words) => {
            Vec::from_iter(words.filter(|word| suits_link(word)).map(|word| format!("-Clink-arg={word}")))
        }
        None => vec![flag.to_owned()],
    };
    text.split('\x1f').filter(suits).flat_map(without_program_flags).collect()
}

/// The words that an option of rustc's gives to the linker.
fn link_arguments(flag: &str) -> Option<impl Iterator<Item = &str>> {
    let (name, words) =
        flag.split_once('=').filter(|(name, _)| ["-Clink-arg", "-Clink-args"].contains(name))?;
    Some(words.split(move |letter| letter == ' ' && name == "-Clink-args").filter(|word| !word.is_empty()))
}

/// The others ask for an executable, or for a linker that may not read the libraries' scripts.
fn suits_link(word: &str) -> bool {
    !["-static", "-static-pie", "-pie", "-no-pie"].contains(&word)
        && !["-fuse-ld=", "--ld-path="].iter().any(|start| word.starts_with(start))
}

/// What [`rust_flags`] has for the linker.
pub fn link_flags() -> Vec<String> {
    rust_flags().iter().filter_map(|flag| flag.strip_prefix("-Clink-arg=")).map(String::from).collect()
}

/// The C compiler with which rustc links for the target.
pub fn linker() -> String {
    let flagged = rust_flags().iter().rev().find_map(|flag| flag.strip_prefix("-Clinker=").map(String::from));
    flagged.or(env::var("RUSTC_LINKER").ok()).unwrap_or_else(|| "cc".into())
}

/// The variables that may name the C compiler, strongest first. In a cross build, `CC` is the host's.
pub fn compiler_variables() -> Vec<String> {
    let target = cargo_variable("TARGET");
    let general = if target == cargo_variable("HOST") { "CC" } else { "TARGET_CC" };
    vec![format!("CC_{}", target.replace('-', "_")), general.into()]
}

/// The C compiler that links the libraries, and that knows the target's binutils. It may have several words.
pub fn c_compiler() -> Command {
    // Users of MPI often have `CC=mpicc`, which would link that MPI into this one.
    let is_wrapper = |word: &str| {
        let name = Path::new(word).file_name().unwrap_or_default().to_string_lossy();
        ["mpi", "osh", "rmpirun"].iter().any(|start| name.starts_with(start))
    };
    let mut values = compiler_variables().into_iter().filter_map(|name| env::var(name).ok());
    let value = values.find(|value| !value.split_whitespace().any(is_wrapper) && !value.trim().is_empty());
    let value = value.unwrap_or_else(linker);
    let words = if Path::new(&value).is_file() { vec![&*value] } else { value.split_whitespace().collect() };
    let mut command = Command::new(words[0]);
    command.args(&words[1..]);
    command
}

/// Runs a command to its end, and returns what it printed.
pub fn run(command: &mut Command) -> io::Result<String> {
    let output = command.output().map_err(|error| {
        io::Error::other(format!("cannot run {}: {error}", command.get_program().display()))
    })?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("{command:?} failed:\n{complaint}")));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
}
