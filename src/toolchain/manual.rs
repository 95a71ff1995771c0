//! The man pages and the shells' completions, made from the same tables as the help.

use super::tree::{Content, TreeFile};
use super::wrapper::{LAUNCHERS, WRAPPERS};
use crate::launch::with_job_options;
use clap::Command;
use clap_complete::Shell;
use std::io;

const DESCRIPTION: &str = "\
rmpirun starts a program as the ranks of an MPI or OpenSHMEM job, carries their input and output, and ends them \
together. A program that was built for MPICH, Intel MPI or MVAPICH runs without a rebuild. Several programs form \
one job when a colon stands between them: rmpirun -n 1 ./leader : -n 3 ./worker

A flag takes one dash or two, and has a variable: --bind-to is RMPI_BIND_TO. The flag wins.

The exit status is that of the first rank to fail, or 0. It is 2 for bad options, 126 for a program that cannot \
run, and 127 for one that is missing.";

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "share/bash-completion/completions/rmpirun"),
    (Shell::Fish, "share/fish/vendor_completions.d/rmpirun.fish"),
    (Shell::Zsh, "share/zsh/site-functions/_rmpirun"),
];

pub fn files(subcommands: Command) -> io::Result<Vec<TreeFile>> {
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
