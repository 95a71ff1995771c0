//! The launcher. Its first word may name a subcommand; anything else describes a job.
//!
//! Installed under the name of a compiler wrapper or of another launcher, it is only that. As the start of
//! a packed file, it only runs that file's program.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::LazyLock;

use clap::{FromArgMatches, Subcommand};
use rmpi::launcher::{self, Embedded, Failure, Invocation, LAUNCHERS, SignalPolicy, WRAPPERS, Wrapper};

static EMBEDDED: LazyLock<Embedded> = LazyLock::new(|| {
    unsafe extern "C" {
        static rmpi_embedded: u8;
    }
    // SAFETY: `build/carried.rs` defines the symbol as such a constant, and `pack` replaces it by another.
    unsafe { Embedded::decode(&raw const rmpi_embedded) }
});

#[derive(Subcommand)]
enum Command {
    /// Time messages, collectives and one-sided calls, with real ranks
    Bench(launcher::Bench),
    /// Print the variables that make rmpi the MPI of a shell
    #[command(after_help = "Example: eval \"$(rmpirun env)\"")]
    Env(launcher::Env),
    /// Say what this file is, and what works on this machine
    #[command(after_help = "Example: rmpirun info")]
    Info,
    /// Lay out mpicc, mpiexec, the headers and the libraries in a folder
    #[command(after_help = "Example: rmpirun install ~/.local")]
    Install(launcher::Install),
    /// Make one executable that holds launcher, runtime and program
    #[command(after_help = "Example: rmpirun pack ./heat -o heat.run && ./heat.run -n 4")]
    Pack(launcher::Pack),
    /// Check that this file works on this machine or several, with real ranks
    #[command(after_help = "Example: rmpirun smoke-test -n 8")]
    SmokeTest(launcher::SmokeTest),
    /// Show where each rank of a running job stands
    #[command(after_help = "Example: rmpirun status 4711 --json")]
    Status(launcher::StatusCommand),
    /// Draw the machine, the ranks on it and their hierarchy
    #[command(after_help = "Example: rmpirun topo -n 8 --map-by numa")]
    Topo(launcher::Topo),
    /// Measure the collectives on this machine, and write a file for --tuning
    #[command(after_help = "Example: rmpirun tune -n 8 --collective allreduce -o mine.toml")]
    Tune(launcher::Tune),
    /// Remove what install has laid out in a folder
    #[command(after_help = "Example: rmpirun uninstall ~/.local")]
    Uninstall(launcher::Uninstall),
}

impl Command {
    /// With the compiler wrappers, which parse their own words.
    fn all() -> clap::Command {
        let wrappers = WRAPPERS.iter().map(Wrapper::description);
        Self::augment_subcommands(clap::Command::new("rmpirun").bin_name("rmpirun").subcommands(wrappers))
    }

    fn run(self) -> Result<(), Failure> {
        match self {
            Self::Bench(bench) => bench.run(&EMBEDDED),
            Self::Env(env) => env.run(&EMBEDDED),
            Self::Info => {
                show(launcher::summary(&EMBEDDED)).and_then(|()| launcher::probe_machine(&EMBEDDED))
            }
            Self::Install(install) => install.run(&EMBEDDED, Self::all()),
            Self::Pack(pack) => pack.run(&EMBEDDED),
            Self::SmokeTest(test) => test.run(&EMBEDDED),
            Self::Status(status) => status.run(),
            Self::Topo(topo) => topo.run(),
            Self::Tune(tune) => tune.run(),
            Self::Uninstall(uninstall) => uninstall.run(),
        }
    }
}

fn main() -> ExitCode {
    let Err(failure) = run(&Vec::from_iter(std::env::args_os())) else { return ExitCode::SUCCESS };
    if !failure.message.is_empty() {
        tell(&failure.message);
    }
    failure.status.into()
}

fn run(words: &[OsString]) -> Result<(), Failure> {
    if launcher::is_packed() {
        // SAFETY: no thread has been started.
        return unsafe { launcher::run_packed(&EMBEDDED, words) };
    }
    // A script that stands in for a link, as in the wheel, passes its own name on.
    let words = if words.get(1).is_some_and(|word| word == "--called-as") { &words[2..] } else { words };
    let args = words.get(1..).unwrap_or_default();
    let own_name = words.first().and_then(|word| Path::new(word).file_name()?.to_str()).unwrap_or_default();
    // All that follows a compiler wrapper's name is the compiler's, even `--help`.
    let compile =
        |wrapper: &Wrapper, args| wrapper.run(&EMBEDDED, args).map_err(|cause| Failure::new(1, cause));
    if let Some(wrapper) = WRAPPERS.iter().find(|wrapper| wrapper.programs.contains(&own_name)) {
        return compile(wrapper, args);
    }
    match args.first().and_then(|word| word.to_str()).filter(|_| !LAUNCHERS.contains(&own_name)) {
        Some("help") if args.len() == 1 => show(launcher::help(&Command::all())),
        Some("help") if args[1..] == ["options"] => show(launcher::help_on_options()),
        Some("help") if args[1..] == ["launchers"] => show(launcher::help_on_launchers()),
        // Before a program, it is the system's command.
        Some("env") if args.get(1).is_some_and(|word| !is_option_of_env(word)) => job(args, own_name),
        Some(launcher::AS_RANK) => launcher::as_rank(&EMBEDDED, &args[1..]),
        // SAFETY: nothing that has been opened so far is still open.
        Some(launcher::SINGLETON) if args.len() == 1 => unsafe { launcher::serve_singleton(&EMBEDDED) },
        // SAFETY: no thread has been started.
        Some(launcher::AGENT) if args.len() == 1 => unsafe { launcher::serve_node(&EMBEDDED, None) },
        Some(launcher::TUNING_FLAG) if args.len() == 2 => show(launcher::encoded_tuning(args[1].as_ref())),
        Some(name) if let Some(wrapper) = WRAPPERS.iter().find(|wrapper| wrapper.subcommand == name) => {
            compile(wrapper, &args[1..])
        }
        Some(name) if name == "help" || Command::has_subcommand(name) => subcommand(words),
        Some(name) if !name.starts_with('-') && !name.contains('/') => {
            job(args, own_name).map_err(|failure| with_suggestion(failure, name))
        }
        _ => job(args, own_name),
    }
}

fn subcommand(words: &[OsString]) -> Result<(), Failure> {
    let all = Command::all().mut_subcommands(launcher::abridged);
    let matches = all.try_get_matches_from(words.iter().map(launcher::with_two_dashes));
    match matches.and_then(|matches| Command::from_arg_matches(&matches)) {
        Ok(command) => command.run(),
        Err(help) if !help.use_stderr() => show(help.to_string()),
        Err(error) => {
            let text = error.to_string();
            let cause: Vec<_> = text.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
            Err(Failure::usage(cause.join(" ").trim_start_matches("error: ")))
        }
    }
}

fn is_option_of_env(word: &OsString) -> bool {
    ["--shell", "--help", "-h"].iter().any(|flag| word.as_encoded_bytes().starts_with(flag.as_bytes()))
}

/// Adds the subcommand that a missing program may have been meant as.
fn with_suggestion(mut failure: Failure, program: &str) -> Failure {
    let all = Command::all();
    let near = launcher::nearest(program, all.get_subcommands().map(clap::Command::get_name));
    if let Some(name) =
        near.filter(|_| failure.message.starts_with(&format!("cannot run {program:?}: not found")))
    {
        failure.message += &format!("; did you mean `rmpirun {name}`?");
    }
    failure
}

/// Tools such as Horovod look for a launcher that they know in what `mpirun --version` prints.
fn version(own_name: &str) -> String {
    let known = if LAUNCHERS.contains(&own_name) { "It takes the options of MPICH's HYDRA.\n" } else { "" };
    format!("rmpirun (rmpi) {}\n{known}", env!("CARGO_PKG_VERSION"))
}

fn job(words: &[OsString], own_name: &str) -> Result<(), Failure> {
    match launcher::parse(words, |name| std::env::var_os(name)).map_err(Failure::usage)? {
        Invocation::Help => show(launcher::help(&Command::all())),
        Invocation::Version => show(version(own_name)),
        Invocation::Run(job, notice) => {
            if let Some(notice) = notice {
                tell(&notice);
            }
            job.run(SignalPolicy::Forward, Some(&EMBEDDED))
        }
    }
}

fn show(text: impl AsRef<[u8]>) -> Result<(), Failure> {
    match io::stdout().write_all(text.as_ref()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::new(1, format!("cannot write: {cause}")))
        }
        _ => Ok(()),
    }
}

/// Writes a line in one piece. Unlike `eprintln!`, it bears a closed stderr.
fn tell(line: &str) {
    let _ = io::stderr().write_all(format!("rmpirun: {line}\n").as_bytes());
}
