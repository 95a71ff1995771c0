//! The compiler wrappers: the user's compiler, with rmpi's flags around the user's words.

use super::{MPI_VERSION, abi, cache, fortran, install};
use crate::launch::Embedded;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::{env, process::Command};

/// A compiler wrapper.
pub struct Wrapper {
    /// Its name as a subcommand of `rmpirun`.
    pub subcommand: &'static str,
    /// Its line in the help.
    pub about: &'static str,
    /// Arguments for the help to show.
    example: &'static str,
    /// Its names in an installed `bin`.
    pub programs: &'static [&'static str],
    /// The variables that name the compiler, strongest first. `CC` and its like are not among them:
    /// builds set those to the wrapper itself.
    variables: &'static [&'static str],
    default_compiler: &'static str,
    /// What is particular to the wrapper. They run in order.
    steps: &'static [fn(&mut Compilation<'_>) -> io::Result<()>],
}

/// All the wrappers.
pub const WRAPPERS: &[Wrapper] = &[
    Wrapper {
        subcommand: "cc",
        about: "Compile and link C against rmpi; --abi standard chooses MPI's own ABI",
        example: "-O2 heat.c -o heat",
        programs: &["mpicc", "oshcc"],
        variables: &["RMPI_CC", "MPICH_CC", "OMPI_CC", "OSHMEM_CC", "SHMEM_CC"],
        default_compiler: "cc",
        steps: &[abi::choose],
    },
    Wrapper {
        subcommand: "cxx",
        about: "Compile and link C++ against rmpi; it takes --abi standard too",
        example: "-O2 heat.cpp -o heat",
        programs: &["mpicxx", "mpic++", "oshc++", "oshcxx"],
        variables: &["RMPI_CXX", "MPICH_CXX", "OMPI_CXX", "OSHMEM_CXX", "SHMEM_CXX"],
        default_compiler: "c++",
        steps: &[abi::choose],
    },
    Wrapper {
        subcommand: "fort",
        about: "Compile and link Fortran against rmpi",
        example: "-O2 heat.f90 -o heat",
        programs: &["mpifort", "mpif90", "mpif77"],
        variables: &["RMPI_FC", "MPICH_FC", "OMPI_FC"],
        default_compiler: "gfortran",
        steps: &[fortran::prepare],
    },
];

/// One run of a compiler, as a wrapper's steps may change it.
pub struct Compilation<'a> {
    pub embedded: &'a Embedded,
    /// The tree that holds the carried files. An installed one may be read-only: what a step makes
    /// belongs in [`cache::unpack`]'s folder.
    pub prefix: PathBuf,
    /// The compiler's words, as in `ccache gcc`.
    pub compiler: Vec<OsString>,
    /// The value of [`CHOSEN`].
    chosen: OsString,
    /// The user's words.
    pub args: Vec<OsString>,
    /// The folders for `-I`, in order.
    pub include: Vec<PathBuf>,
    /// The folders for `-L`, in order.
    pub library_folders: Vec<PathBuf>,
    /// The names for `-l`, in order.
    pub libraries: Vec<&'static str>,
}

/// What a build system can ask of a wrapper, in place of a run.
#[derive(Clone, Copy, PartialEq)]
enum WrapperQuery {
    Command,
    CommandWithoutLink,
    CompileFlags,
    LinkFlags,
    Version,
}

impl WrapperQuery {
    /// MPICH's spellings and Open MPI's, with one dash or two.
    fn of(word: &OsStr) -> Option<Self> {
        let name = word.to_str()?.strip_prefix('-')?;
        Some(match name.strip_prefix('-').unwrap_or(name) {
            "show" | "showme" | "link-info" | "link_info" => Self::Command,
            "compile-info" | "compile_info" => Self::CommandWithoutLink,
            "show-compile-info" | "showme:compile" => Self::CompileFlags,
            "show-link-info" | "showme:link" => Self::LinkFlags,
            "showme:version" => Self::Version,
            _ => return None,
        })
    }
}

/// Tells a compiler's processes which compiler a wrapper has chosen. A wrapper among them that chose the same would
/// go round for ever.
const CHOSEN: &str = "RMPI_WRAPPED";

/// With one of these, the compiler stops before linking.
const NO_LINK: [&str; 6] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];

impl Wrapper {
    /// It as a subcommand, for the help and the manual.
    pub fn description(&self) -> clap::Command {
        let Self { subcommand, about, default_compiler, example, .. } = *self;
        let (programs, variables) = (self.programs.join(", "), self.variables.join(", "));
        let text = format!(
            "{about}\n\nIt runs the compiler with every word that follows, and adds rmpi's flags.\n\
             With -show it prints that command instead.\n\n\
             The compiler is {default_compiler}, or what the first of these names:\n{variables}.\n\n\
             Installed, it is also called {programs}."
        );
        let command = clap::Command::new(subcommand).about(about).long_about(text).disable_help_flag(true);
        command.after_help(format!("Example: rmpirun {subcommand} {example}"))
    }

    /// Becomes the compiler. Returns only with an error, or after printing the command for `-show`.
    pub fn run(&self, embedded: &Embedded, args: &[OsString]) -> io::Result<()> {
        let (compiler, variable) = self.compiler();
        let chosen = compiler.join(OsStr::new(" "));
        if env::var_os(CHOSEN).is_some_and(|earlier| earlier == chosen) {
            return Err(io::Error::other(format!(
                "the compiler `{}` is itself an MPI wrapper; set {variable} to a real one",
                chosen.display()
            )));
        }
        let prefix = install::own_prefix(embedded).map_or_else(|| cache::unpack(embedded), Ok)?;
        let mut compilation = Compilation {
            embedded,
            compiler,
            chosen,
            args: args.to_vec(),
            include: vec![prefix.join("include")],
            library_folders: vec![prefix.join("lib")],
            libraries: vec!["mpi"],
            prefix,
        };
        self.steps.iter().try_for_each(|step| step(&mut compilation))?;
        let question = args.iter().find_map(|arg| WrapperQuery::of(arg));
        let words = match question {
            None | Some(WrapperQuery::Command) => compilation.command(compilation.links())?,
            Some(WrapperQuery::CommandWithoutLink) => compilation.command(false)?,
            Some(WrapperQuery::CompileFlags) => compilation.compile_flags(),
            Some(WrapperQuery::Version) => {
                // Builds compare the first three numbers with the versions of other MPIs, which follow the standard's.
                let version = format!("{MPI_VERSION}.0");
                ["MPI", &version, "from", "rmpi", env!("CARGO_PKG_VERSION")].map(OsString::from).into()
            }
            Some(WrapperQuery::LinkFlags) => [compilation.search_flags(), compilation.link_flags()?].concat(),
        };
        if question.is_some() {
            let mut line = words.iter().map(|word| quoted(word.as_bytes())).collect::<Vec<_>>().join(&b' ');
            line.push(b'\n');
            return io::stdout().write_all(&line);
        }
        let error = compilation.process(&words).exec();
        let compiler = words[0].display();
        let message = format!(
            "cannot run the compiler `{compiler}`: {error}; install it, or set {variable} to another"
        );
        Err(io::Error::new(error.kind(), message))
    }

    /// The compiler's words, and the variable that chooses them. Its value is split as by a shell, unless the
    /// whole is the path of a file.
    fn compiler(&self) -> (Vec<OsString>, &'static str) {
        let mut set = self.variables.iter().filter_map(|&name| Some((env::var_os(name)?, name)));
        let Some((value, name)) = set.find(|(value, _)| !value.as_bytes().trim_ascii().is_empty()) else {
            return (vec![self.default_compiler.into()], self.variables[0]);
        };
        match shlex::bytes::split(value.as_bytes()) {
            Some(words) if !words.is_empty() && !Path::new(&value).is_file() => {
                (words.into_iter().map(OsString::from_vec).collect(), name)
            }
            _ => (vec![value], name),
        }
    }
}

impl Compilation<'_> {
    /// A process of the compiler, whose words these begin with.
    pub fn process(&self, words: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env(CHOSEN, &self.chosen);
        command
    }

    /// Whether one of these is among the user's words.
    pub fn has_any(&self, flags: &[&str]) -> bool {
        self.args.iter().any(|arg| flags.iter().any(|flag| arg == flag))
    }

    /// Whether it links a program that loads no library.
    pub fn is_static(&self) -> bool {
        self.has_any(&["-static", "--static", "-static-pie"])
    }

    pub fn links(&self) -> bool {
        // Given a library, a compiler that was only asked for its version would try to link.
        !self.args.iter().all(|arg| arg == "-v") && !self.has_any(&NO_LINK)
    }

    fn command(&self, links: bool) -> io::Result<Vec<OsString>> {
        let mut words = self.compiler.clone();
        // Our folders come first, so that another MPI in one that the user names is not taken instead,
        // by the linker or by the loader.
        words.extend(self.compile_flags());
        if links {
            words.extend(self.search_flags());
        }
        words.extend(self.args.iter().filter(|arg| WrapperQuery::of(arg).is_none()).cloned());
        if links {
            // A program whose libraries alone call MPI would otherwise be left with the MPI that those name.
            let asks_to_drop =
                |arg: &OsString| arg.to_string_lossy().split(',').any(|flag| flag == "--as-needed");
            let keeps = !self.is_static() && !self.args.iter().any(asks_to_drop);
            words.extend(keeps.then(|| "-Wl,--push-state,--no-as-needed".into()));
            words.extend(self.link_flags()?);
            words.extend(keeps.then(|| "-Wl,--pop-state".into()));
        }
        Ok(words)
    }

    fn compile_flags(&self) -> Vec<OsString> {
        self.include.iter().map(|folder| joined("-I", folder)).collect()
    }

    fn search_flags(&self) -> Vec<OsString> {
        let mut flags: Vec<_> = self.library_folders.iter().map(|folder| joined("-L", folder)).collect();
        if !self.is_static() {
            flags.extend(for_linker("-rpath", &self.prefix.join("lib")));
            flags.push(path_kind(&self.libraries).into());
        }
        flags
    }

    fn link_flags(&self) -> io::Result<Vec<OsString>> {
        let lib = self.prefix.join("lib");
        let libraries = self.libraries.iter().map(|name| format!("-l{name}").into());
        if !self.is_static() {
            return Ok(libraries.collect());
        }
        let has_archive =
            |name| self.library_folders.iter().any(|folder| folder.join(format!("lib{name}.a")).exists());
        if let Some(name) = self.libraries.iter().find(|&name| !has_archive(name)) {
            return Err(io::Error::other(format!(
                "lib{name} exists only as a shared library: leave out -static, and use `rmpirun pack --bundle`"
            )));
        }
        // These two cannot read the script, and their programs do without OpenSHMEM's symmetric variables.
        let reads_script = !self.has_any(&["-fuse-ld=gold", "-fuse-ld=mold"]);
        let script = reads_script.then(|| for_linker("-T", &lib.join("rmpi-static.ld")));
        let system = ["-lpthread", "-ldl", "-lrt", "-lm"].map(OsString::from);
        Ok(script.into_iter().flatten().chain(libraries).chain(system).collect())
    }
}

/// The flag for the kind of path by which a program finds these libraries. An `RPATH` beats another MPI in
/// `LD_LIBRARY_PATH`. The standard ABI gets a `RUNPATH`, since to choose the MPI in that way is its purpose.
pub fn path_kind(libraries: &[&str]) -> &'static str {
    if libraries == ["mpi_abi"] { "-Wl,--enable-new-dtags" } else { "-Wl,--disable-new-dtags" }
}

fn joined(flag: &str, path: &Path) -> OsString {
    OsString::from_iter([flag.as_ref(), path.as_os_str()])
}

/// Build systems understand `-Wl,` best, but it splits at commas.
fn for_linker(flag: &str, path: &Path) -> Vec<OsString> {
    match path.as_os_str().as_bytes().contains(&b',') {
        true => vec!["-Xlinker".into(), flag.into(), "-Xlinker".into(), path.into()],
        false => vec![joined(&format!("-Wl,{flag},"), path)],
    }
}

/// A word as a shell must be given it. The quotes open at the path, where build systems expect them.
fn quoted(word: &[u8]) -> Vec<u8> {
    let is_plain =
        |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"-_=+,.:/@%".contains(byte);
    if !word.is_empty() && word.iter().all(is_plain) {
        return word.to_vec();
    }
    let path = word.iter().position(|byte| *byte == b'/' || !is_plain(byte)).unwrap_or(0);
    let mut text = [&word[..path], b"\""].concat();
    for &byte in &word[path..] {
        if b"\"\\$`".contains(&byte) {
            text.push(b'\\');
        }
        text.push(byte);
    }
    text.push(b'"');
    text
}
