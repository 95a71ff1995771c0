//! The compiler wrappers: the user's compiler, with rmpi's flags around the user's arguments.

use super::compilation::{CHOSEN, Compilation};
use super::wrapper_options::{WrapperOptions, WrapperQuery};
use super::{MPI_VERSION, cache, fortran, manifest};
use crate::launch::Embedded;
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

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
    /// Does what is particular to its language.
    prepare: fn(&mut Compilation<'_>) -> io::Result<()>,
}

/// The names under which `rmpirun` only starts jobs.
pub const LAUNCHERS: [&str; 3] = ["mpiexec", "mpirun", "oshrun"];

/// The wrappers for C, C++ and Fortran.
pub const WRAPPERS: &[Wrapper] = &[
    Wrapper {
        subcommand: "cc",
        about: "Compile and link C against rmpi; --abi standard chooses MPI's own ABI",
        example: "-O2 heat.c -o heat",
        programs: &["mpicc", "oshcc"],
        variables: &["RMPI_CC", "MPICH_CC", "OMPI_CC", "I_MPI_CC", "OSHMEM_CC", "SHMEM_CC"],
        default_compiler: "cc",
        prepare: |compilation| compilation.choose_abi(),
    },
    Wrapper {
        subcommand: "cxx",
        about: "Compile and link C++ against rmpi; it takes --abi standard too",
        example: "-O2 heat.cpp -o heat",
        programs: &["mpicxx", "mpic++", "oshc++", "oshcxx"],
        variables: &["RMPI_CXX", "MPICH_CXX", "OMPI_CXX", "I_MPI_CXX", "OSHMEM_CXX", "SHMEM_CXX"],
        default_compiler: "c++",
        prepare: |compilation| compilation.choose_abi(),
    },
    Wrapper {
        subcommand: "fort",
        about: "Compile and link Fortran against rmpi",
        example: "-O2 heat.f90 -o heat",
        programs: &["mpifort", "mpif90", "mpif77"],
        variables: &["RMPI_FC", "MPICH_FC", "OMPI_FC", "I_MPI_FC", "I_MPI_F90"],
        default_compiler: "gfortran",
        prepare: fortran::prepare,
    },
];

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
        let WrapperOptions { args, compiler, query, echoes } = WrapperOptions::take(args)?;
        let (compiler, variable) = self.compiler(compiler);
        let chosen = compiler.join(OsStr::new(" "));
        if env::var_os(CHOSEN).is_some_and(|earlier| earlier == chosen) {
            let chosen = chosen.display();
            return Err(refusal!(
                "the compiler `{chosen}` is itself an MPI wrapper; set {variable} to a real one"
            ));
        }
        let prefix = manifest::own_prefix(embedded).map_or_else(|| cache::unpack(embedded), Ok)?;
        let mut compilation = Compilation {
            embedded,
            compiler,
            chosen,
            args,
            include: vec![prefix.join("include")],
            library_folders: vec![prefix.join("lib")],
            libraries: vec!["mpi"],
            prefix,
        };
        (self.prepare)(&mut compilation)?;
        let paths = |folders: &[PathBuf]| folders.iter().map(OsString::from).collect();
        let words = match query {
            Some(WrapperQuery::Command) if compilation.args.is_empty() => compilation.command(true)?,
            None | Some(WrapperQuery::Command) => compilation.command(compilation.links())?,
            Some(WrapperQuery::CommandWithoutLink) => compilation.command(false)?,
            Some(WrapperQuery::CompileFlags) => compilation.compile_flags(),
            Some(WrapperQuery::Compiler) => compilation.compiler.clone(),
            Some(WrapperQuery::IncludeFolders) => paths(&compilation.include),
            Some(WrapperQuery::LibraryFolders) => paths(&compilation.library_folders),
            Some(WrapperQuery::Libraries) => compilation.libraries.iter().map(OsString::from).collect(),
            Some(WrapperQuery::Version) => {
                // Builds compare the first three numbers with the versions of other MPIs, which follow the standard's.
                let version = format!("{MPI_VERSION}.0");
                ["MPI", &version, "from", "rmpi", env!("CARGO_PKG_VERSION")].map(OsString::from).into()
            }
            Some(WrapperQuery::LinkFlags) => [compilation.search_flags(), compilation.link_flags()?].concat(),
        };
        if query.is_some() || echoes {
            let mut line = words.iter().map(|word| quoted(word.as_bytes())).collect::<Vec<_>>().join(&b' ');
            line.push(b'\n');
            io::stdout().write_all(&line)?;
            if query.is_some() {
                return Ok(());
            }
        }
        let error = compilation.process(&words).exec();
        let (compiler, advice) = (words[0].display(), format!("install it, or set {variable} to another"));
        Err(io::Error::new(error.kind(), format!("cannot run the compiler `{compiler}`: {error}; {advice}")))
    }

    /// The compiler's words, and the variable or flag that chooses them. Its value is split as by a shell, unless the
    /// whole is the path of a file.
    fn compiler(&self, flagged: Option<(OsString, &'static str)>) -> (Vec<OsString>, &'static str) {
        let set = self.variables.iter().filter_map(|&name| Some((env::var_os(name)?, name)));
        let mut set = flagged.into_iter().chain(set);
        let Some((value, name)) = set.find(|(value, _)| !value.as_bytes().trim_ascii().is_empty()) else {
            return (vec![self.default_compiler.into()], self.variables[0]);
        };
        let words = shlex::bytes::split(value.as_bytes())
            .filter(|words| !words.is_empty() && !Path::new(&value).is_file());
        (words.map_or(vec![value], |words| words.into_iter().map(OsString::from_vec).collect()), name)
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
