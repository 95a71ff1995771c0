//! `rmpirun env`: the variables that make rmpi the MPI of a shell, and of all that is started from it.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use super::{cache, manifest};
use crate::launch::{Embedded, Environment, Failure, prepend, serve_from_disk};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shell {
    /// Also bash and zsh
    Sh,
    Fish,
}

/// The arguments of `rmpirun env`.
#[derive(clap::Args)]
pub struct Env {
    /// The shell that is to read the commands
    #[arg(long, value_enum, default_value = "sh")]
    shell: Shell,
}

impl Env {
    /// Prints a command for each variable that has to change.
    pub fn run(&self, embedded: &Embedded) -> Result<(), Failure> {
        let failed = |cause| Failure::new(1, cause);
        let prefix = manifest::own_prefix(embedded)
            .map_or_else(|| cache::unpack_with_launcher(embedded), Ok)
            .map_err(failed)?;
        let before: Environment = std::env::vars_os().collect();
        let mut after = before.clone();
        serve_from_disk(&prefix, &mut after);
        for (name, folder) in
            [("PATH", prefix.join("bin")), ("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig"))]
        {
            let first = before.get(OsStr::new(name)).and_then(|list| std::env::split_paths(list).next());
            if folder.is_dir() && first.as_ref() != Some(&folder) {
                prepend(&mut after, name, folder);
            }
        }
        let changed = after.iter().filter(|&(name, value)| before.get(name) != Some(value));
        let text = changed.map(|(name, value)| self.shell.export(name.as_bytes(), value.as_bytes()));
        io::stdout().write_all(&Vec::from_iter(text).concat()).map_err(failed)
    }
}

impl Shell {
    fn export(self, name: &[u8], value: &[u8]) -> Vec<u8> {
        let value = shlex::bytes::try_quote(value).expect("a variable holds no NUL");
        match self {
            Self::Sh => [b"export ", name, b"=", &value, b"\n"].concat(),
            Self::Fish => [b"set -gx ", name, b" ", &value, b"\n"].concat(),
        }
    }
}
