//! `rmpirun install`, which lays out what build systems expect of an MPI, and `uninstall`.
//!
//! No file names the folder, so it can be moved.

use super::tree::{self, Content, TreeFile};
use super::wrapper::{LAUNCHERS, WRAPPERS};
use super::{MPI_VERSION, compilation, manifest};
use crate::launch::{Embedded, Failure, with_job_options};
use clap::Command;
use clap_complete::Shell;
use std::io::{self, Write};
use std::{fs, path::PathBuf};

/// The names that OpenSHMEM's users link by. They are no sonames: other libraries have those.
const SHMEM_LIBRARIES: [&str; 3] = ["libshmem.so", "liboshmem.so", "libsma.so"];

/// For pkg-config: the names of a package, its folder of headers, and its library.
const PACKAGES: &[(&[&str], &str, &str)] = &[
    (&["rmpi", "mpi", "mpi-c", "mpi-cxx", "mpich", "openshmem", "oshmem"], "include", "mpi"),
    (&["mpi_abi"], "include/abi", "mpi_abi"),
];

/// The arguments of `rmpirun install`.
#[derive(clap::Args)]
pub struct Install {
    /// The folder that is to hold bin, include, lib and share
    #[arg(value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    folder: PathBuf,
}

impl Install {
    /// `subcommands` are for the manual and the completions.
    pub fn run(&self, embedded: &Embedded, subcommands: Command) -> Result<(), Failure> {
        let folder = &self.folder;
        let bin = layout(embedded, subcommands)
            .and_then(|files| manifest::install(folder, files, embedded))
            .and_then(|()| std::path::absolute(folder.join("bin")))
            .map_err(|cause| Failure::new(1, format!("cannot install into {folder:?}: {cause}")))?;
        let _ = writeln!(io::stdout(), "Installed rmpi. Put {bin:?} on your PATH.");
        Ok(())
    }
}

/// The arguments of `rmpirun uninstall`.
#[derive(clap::Args)]
pub struct Uninstall {
    /// The folder that `install` was given
    #[arg(value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    folder: PathBuf,
}

impl Uninstall {
    /// Removes what `install` wrote, and names what has been changed since, which stays.
    pub fn run(&self) -> Result<(), Failure> {
        let folder = &self.folder;
        let changed = manifest::uninstall(folder)
            .map_err(|cause| Failure::new(1, format!("cannot uninstall from {folder:?}: {cause}")))?;
        let kept =
            String::from_iter(changed.iter().map(|path| format!("Kept {path:?}, which has been changed.\n")));
        let _ = writeln!(io::stdout(), "{kept}Removed rmpi from {folder:?}.");
        Ok(())
    }
}

fn layout(embedded: &Embedded, subcommands: Command) -> io::Result<Vec<TreeFile>> {
    let mut files = tree::files(embedded)?;
    files.push(TreeFile::new("bin/rmpirun", Content::Code(fs::read("/proc/self/exe")?.into())));
    files.extend(tree::programs());
    files.extend(SHMEM_LIBRARIES.map(|name| TreeFile::link(format!("lib/{name}"), "libmpi.so.12")));
    for &(names, include, library) in PACKAGES {
        for name in names {
            let text = package(name, include, library).into_bytes();
            files.push(TreeFile::new(format!("lib/pkgconfig/{name}.pc"), Content::Data(text.into())));
        }
    }
    files.extend(manual(subcommands)?);
    Ok(files)
}

fn package(name: &str, include: &str, library: &str) -> String {
    // Builds compare the version of a general name with that of the standard, or with MPICH's, which follows it.
    let version = if name == "rmpi" { env!("CARGO_PKG_VERSION") } else { MPI_VERSION };
    // pkgconf joins two `-Wl` flags in a row, and then fails to quote a space in the path.
    let rpath_flag = compilation::rpath_flag(&[library]);
    format!(
        "prefix=${{pcfiledir}}/../..\nincludedir=${{prefix}}/{include}\nlibdir=${{prefix}}/lib\n\n\
         Name: {name}\nDescription: {}\nVersion: {version}\nCflags: -I${{includedir}}\n\
         Libs: {rpath_flag} -L${{libdir}} -Wl,-rpath,${{libdir}} -l{library}\n\
         Libs.private: -lpthread -ldl -lrt -lm\n",
        env!("CARGO_PKG_DESCRIPTION")
    )
}

const DESCRIPTION: &str = "\
rmpirun starts a program as the ranks of an MPI or OpenSHMEM job, carries their input and output, and ends them \
together. A program that was built for MPICH, Open MPI, Intel MPI or MVAPICH runs without a rebuild. Several programs form \
one job when a colon stands between them: rmpirun -n 1 ./leader : -n 3 ./worker

A flag takes one dash or two, and has a variable: --bind-to is RMPI_BIND_TO. The flag wins.

The exit status is that of the first rank to fail, or 0. It is 2 for bad options, 126 for a program that cannot \
run, and 127 for one that is missing.";

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "share/bash-completion/completions/rmpirun"),
    (Shell::Fish, "share/fish/vendor_completions.d/rmpirun.fish"),
    (Shell::Zsh, "share/zsh/site-functions/_rmpirun"),
];

/// The man pages and the shells' completions, made from the same tables as the help.
fn manual(subcommands: Command) -> io::Result<Vec<TreeFile>> {
    let mut command = with_job_options(subcommands)
        .version(env!("CARGO_PKG_VERSION"))
        .about("Run, compile and pack MPI programs")
        .long_about(DESCRIPTION)
        .disable_help_subcommand(true);
    command.build();

    let mut files = Vec::new();
    let page = |name: &str| format!("share/man/man1/{name}.1");
    for command in command.get_subcommands().chain([&command]) {
        let mut text = Vec::new();
        let source = concat!("rmpi ", env!("CARGO_PKG_VERSION"));
        clap_mangen::Man::new(command.clone()).source(source).render(&mut text)?;
        let name = command.get_display_name().unwrap_or(command.get_name());
        files.push(TreeFile::new(page(name), Content::Data(text.into())));
    }
    files.extend(LAUNCHERS.map(|name| TreeFile::link(page(name), "rmpirun.1")));
    for wrapper in WRAPPERS {
        let own = format!("rmpirun-{}.1", wrapper.subcommand);
        files.extend(wrapper.programs.iter().map(|name| TreeFile::link(page(name), &own)));
    }

    for (shell, path) in COMPLETIONS {
        let mut text = Vec::new();
        clap_complete::generate(shell, &mut command, "rmpirun", &mut text);
        files.push(TreeFile::new(path, Content::Data(text.into())));
    }
    Ok(files)
}
