//! `rmpirun pack`: one executable that holds launcher, runtime and program.
//!
//! The result is an [`image`] of the running `rmpirun`, behind a [`guard`], with the program after it ([`format`]).

pub mod format;
mod guard;
mod image;
mod libraries;
mod program;
mod start;

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub use program::glibc_release;
pub use start::{is_packed, run_packed};

use super::tree;
use crate::base::settings::MAX_RANKS;
use crate::launch::{Bundled, Embedded, Failure};
use format::{PackedFile, Payload};
use guard::OWN_FILE;
use libraries::{Dependencies, SharedLibrary};

/// The arguments of `rmpirun pack`.
#[derive(clap::Args)]
pub struct Pack {
    /// The compiled program
    #[arg(value_hint = clap::ValueHint::FilePath)]
    program: PathBuf,
    /// The file to write; run it as `FILE [-n N] [--] ARGS`
    #[arg(short, long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    output: PathBuf,
    /// Ranks to start by default (else one for each core)
    #[arg(short = 'n', long = "np", value_name = "N", allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=MAX_RANKS as i64))]
    ranks: Option<u32>,
    /// Pass on every argument, even -n; RMPI_NP sets the ranks
    #[arg(long)]
    passthrough: bool,
    /// Also carry the program's shared libraries, but not glibc
    #[arg(long)]
    bundle: bool,
}

impl Pack {
    /// Writes the file, and says what it needs in order to run.
    pub fn run(&self, embedded: &Embedded) -> Result<(), Failure> {
        let failed = |cause| Failure::new(1, format!("cannot pack {:?}: {cause}", self.program));
        let report = self.pack(embedded).map_err(failed)?;
        let _ = io::stdout().write_all(report.as_bytes());
        Ok(())
    }

    fn pack(&self, embedded: &Embedded) -> io::Result<String> {
        embedded.require()?;
        let program = read(&self.program)?;
        let interpreter = program::check(&program).map_err(io::Error::other)?;
        let needs =
            interpreter.map(|loader| Dependencies::of(&self.program, loader, embedded)).transpose()?;
        let bundled = needs.as_ref().filter(|_| self.bundle).map_or(&[][..], |needs| &needs.libraries);
        if !Bundled::fit(bundled.iter().map(|library| library.name.as_bytes())) {
            return Err(refusal!("{} libraries are too many to bundle", bundled.len()));
        }
        let contents = bundled.iter().map(SharedLibrary::read).collect::<io::Result<Vec<_>>>()?;
        let names = bundled.iter().map(|library| library.name.as_bytes());
        let libraries = names.zip(&contents).map(|(name, bytes)| PackedFile { name, bytes }).collect();
        let name = self.program.file_name().map_or(&b"app"[..], OsStr::as_bytes);
        let (program, ranks) = (PackedFile { name, bytes: &program }, self.ranks.unwrap_or(0));
        let payload = Payload { program, libraries, ranks, passthrough: self.passthrough };
        let output = &self.output;
        self.write(embedded, &payload, needs.as_ref().is_some_and(|needs| needs.has_open_mpi))
            .map_err(|cause| refusal!("cannot write {output:?}: {cause}"))?;
        Ok(match needs {
            Some(needs) => format!("Packed {output:?}. {}", needs.describe(self.bundle)),
            None => format!("Packed {output:?}. It needs no shared library.\n"),
        })
    }

    /// The output appears whole or not at all.
    fn write(&self, embedded: &Embedded, payload: &Payload<'_>, with_open_mpi: bool) -> io::Result<()> {
        if let Ok(old) = fs::metadata(&self.output) {
            let inode = |file: &fs::Metadata| (file.dev(), file.ino());
            let is = |path: &Path| fs::metadata(path).is_ok_and(|file| inode(&file) == inode(&old));
            if !old.is_file() {
                return Err(refusal!("it exists, and is not a regular file"));
            } else if is(&self.program) || is(OWN_FILE.as_ref()) {
                return Err(refusal!("it is one of the inputs; give -o another name"));
            }
        }
        let launcher = start::stamped_launcher(embedded, payload.size(), with_open_mpi)?;
        let output = std::path::absolute(&self.output)?;
        let folder = output.parent().filter(|folder| folder.is_dir());
        let folder = folder.ok_or_else(|| refusal!("its folder does not exist"))?;
        let mut temporary = tree::temporary_file(folder, 0o777)?;
        payload.write(&launcher, temporary.as_file_mut())?;
        Ok(temporary.into_temp_path().persist(output)?)
    }
}

/// Looks before it opens, since a pipe or a device might never end.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    match fs::metadata(path)? {
        file if file.is_dir() => Err(refusal!("it is a folder")),
        file if !file.is_file() => Err(refusal!("it is not a regular file")),
        _ => fs::read(path),
    }
}
