//! Finds the shared libraries that a program needs. Its loader is asked, as `ldd` does, since only that
//! knows the search rules; none of the program's code runs.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use super::program::glibc_release;
use crate::launch::{Embedded, Loader};

/// The parts of glibc, by what stands between `lib` and `.so`. They work only with the loader that they came with.
const GLIBC: [&str; 10] = ["BrokenLocale", "anl", "c", "dl", "m", "mvec", "pthread", "resolv", "rt", "util"];
/// What the kernel maps into every process.
const VDSO: [&[u8]; 2] = [b"linux-vdso.so.", b"linux-gate.so."];

/// What a dynamic program needs besides rmpi.
pub struct Dependencies {
    loader: PathBuf,
    /// The `N` of the oldest glibc 2.N that will do for the program and rmpi.
    glibc: Option<u32>,
    /// All but glibc's, with those that they need in turn.
    pub libraries: Vec<SharedLibrary>,
    /// Whether it loads rmpi's library for Open MPI's programs.
    pub has_open_mpi: bool,
}

#[derive(Debug, PartialEq)]
pub struct SharedLibrary {
    /// What it is asked for by.
    pub name: OsString,
    /// Where this machine has it.
    path: Option<PathBuf>,
}

impl Dependencies {
    pub fn of(program: &Path, loader: &Path, embedded: &Embedded) -> io::Result<Self> {
        if !loader.file_name().is_some_and(|name| is_loader(name.as_bytes())) {
            return Err(refusal!("its loader {loader:?} is not glibc's; link it statically"));
        }
        // `$ORIGIN` is the folder of the real file.
        let program = program.canonicalize()?;
        // With rmpi in place, what another MPI would need is left out.
        let (ours, mut variables) = (Loader::new(embedded)?, BTreeMap::new());
        ours.serve(&program, &mut variables);
        let mut ask = Command::new(loader);
        ask.arg(&program).envs(variables).env("LD_TRACE_LOADED_OBJECTS", "1").env_remove("LD_PRELOAD");
        let answer = ask.output().map_err(|cause| refusal!("cannot run its loader {loader:?}: {cause}"))?;
        let complaints = String::from_utf8_lossy(&answer.stderr);
        let refused = complaints.lines().find_map(|line| line.strip_prefix("rmpi: "));
        if refused.is_some() || !answer.status.success() {
            let cause = refused.or(complaints.lines().next()).unwrap_or("its loader failed");
            return Err(refusal!("{cause}"));
        }

        let (mut glibc, mut libraries) = (glibc_release(&fs::read(&program)?), Vec::new());
        let mut has_open_mpi = false;
        for library in answer.stdout.split(|&byte| byte == b'\n').filter_map(SharedLibrary::from_line) {
            if let Some(path) = library.path.as_ref().filter(|path| path.starts_with("/proc")) {
                // It is one of rmpi's, in a file that is named after it.
                has_open_mpi |= path.read_link()?.to_string_lossy().contains("libmpi.so.40");
                glibc = glibc.max(glibc_release(&library.read()?));
            } else if !library.is_glibc() && !libraries.contains(&library) {
                libraries.push(library);
            }
        }
        Ok(Self { loader: loader.into(), glibc, libraries, has_open_mpi })
    }

    /// Some lines for the user, given whether the libraries were bundled.
    pub fn describe(&self, bundled: bool) -> String {
        let list: String = self.libraries.iter().map(SharedLibrary::describe).collect();
        let carried = self.libraries.iter().filter(|_| bundled);
        let glibc = carried.map(|library| glibc_release(&library.read().ok()?)).fold(self.glibc, Ord::max);
        let release = glibc.map(|release| format!(" 2.{release} or later")).unwrap_or_default();
        let glibc = format!("glibc{release} (libc.so.6, {})", self.loader.display());
        match bundled {
            _ if list.is_empty() => format!("It still needs {glibc}.\n"),
            true => format!("It still needs {glibc}. It carries:\n{list}"),
            false => format!("It still needs {glibc}, and these, which --bundle would carry:\n{list}"),
        }
    }
}

impl SharedLibrary {
    /// Reads `NAME => PATH (ADDRESS)`, `NAME => not found` or `PATH (ADDRESS)`, after a tab.
    fn from_line(line: &[u8]) -> Option<Self> {
        let line = line.strip_prefix(b"\t")?;
        let path = |bytes| Path::new(OsStr::from_bytes(bytes));
        if let Some(name) = line.strip_suffix(b" => not found") {
            return Some(Self { name: path(name).file_name()?.into(), path: None });
        }
        let line = &line[..line.windows(4).rposition(|bytes| bytes == b" (0x")?];
        let arrow = line.windows(4).position(|bytes| bytes == b" => ");
        let (name, file) = arrow.map_or((line, line), |at| (&line[..at], &line[at + 4..]));
        Some(Self { name: path(name).file_name()?.into(), path: Some(path(file).into()) })
    }

    fn is_glibc(&self) -> bool {
        let name = self.name.as_bytes();
        let is_part = |part| name.starts_with(format!("lib{part}.so.").as_bytes());
        is_loader(name) || GLIBC.iter().any(is_part) || VDSO.iter().any(|vdso| name.starts_with(vdso))
    }

    pub fn read(&self) -> io::Result<Vec<u8>> {
        let name = self.name.display();
        let missing = || refusal!("it needs {name}, which is not found; add its folder to LD_LIBRARY_PATH");
        let path = self.path.as_ref().ok_or_else(missing)?;
        fs::read(path).map_err(|cause| refusal!("cannot read {path:?}: {cause}"))
    }

    fn describe(&self) -> String {
        let place = self.path.as_ref().map_or("not found here".into(), |path| path.display().to_string());
        format!("  {} ({place})\n", self.name.display())
    }
}

fn is_loader(name: &[u8]) -> bool {
    name.starts_with(b"ld-linux")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_the_loaders_lines_is_read() {
        let library = |name: &str, path: Option<&str>| {
            Some(SharedLibrary { name: name.into(), path: path.map(Into::into) })
        };
        let read = |line: &str| SharedLibrary::from_line(line.as_bytes());
        let path = "/é (0x) b/libz.so.1";
        assert_eq!(read(&format!("\tlibz.so.1 => {path} (0x7f)")), library("libz.so.1", Some(path)));
        assert_eq!(read("\tlibz.so.1 => not found"), library("libz.so.1", None));
        assert_eq!(read("\t/opt/own.so (0x7f)"), library("own.so", Some("/opt/own.so")));
        assert_eq!(read("\tstatically linked"), None);
    }
}
