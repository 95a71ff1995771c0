//! One run of the user's compiler: rmpi's flags, and their order around the user's arguments.

use crate::launch::Embedded;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{io, process::Command};

/// Tells a compiler's processes which compiler a wrapper has chosen. A wrapper among them that chose the same would
/// recurse for ever.
pub const CHOSEN: &str = "RMPI_WRAPPED";

/// With one of these, the compiler stops before linking.
const NO_LINK: [&str; 6] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];

/// One run of a compiler, which a wrapper adapts to its language.
pub struct Compilation<'a> {
    pub embedded: &'a Embedded,
    /// The tree that holds the carried files. An installed one may be read-only: what a wrapper makes
    /// belongs in the cache.
    pub prefix: PathBuf,
    /// The compiler's words, as in `ccache gcc`.
    pub compiler: Vec<OsString>,
    /// The value of [`CHOSEN`].
    pub chosen: OsString,
    pub args: Vec<OsString>,
    /// The folders for `-I` and `-L`, and the names for `-l`, each in order.
    pub include: Vec<PathBuf>,
    pub library_folders: Vec<PathBuf>,
    pub libraries: Vec<&'static str>,
}

impl Compilation<'_> {
    /// Takes `--abi NAME` and `--abi=NAME` out of the user's arguments. The last one decides.
    pub fn choose_abi(&mut self) -> io::Result<()> {
        let mut words = std::mem::take(&mut self.args).into_iter();
        while let Some(word) = words.next() {
            let name = match word.to_str() {
                Some("--abi") => words.next().unwrap_or_default(),
                Some(text) if let Some(name) = text.strip_prefix("--abi=") => name.into(),
                _ => {
                    self.args.push(word);
                    continue;
                }
            };
            let (include, library) = match name.to_str() {
                Some("mpich") => ("include", "mpi"),
                Some("standard") => ("include/abi", "mpi_abi"),
                _ => {
                    return Err(refusal!("--abi is {name:?}, but must be standard or mpich"));
                }
            };
            (self.include, self.libraries) = (vec![self.prefix.join(include)], vec![library]);
        }
        Ok(())
    }

    /// A process of the compiler, whose words these begin with.
    pub fn process(&self, words: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env(CHOSEN, &self.chosen);
        command
    }

    fn has_any(&self, flags: &[&str]) -> bool {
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

    /// The compiler's command line.
    pub fn command(&self, links: bool) -> io::Result<Vec<OsString>> {
        let mut words = self.compiler.clone();
        // Our folders come first, so that another MPI in one that the user names is not taken instead,
        // by the linker or by the loader.
        words.extend(self.compile_flags());
        if links {
            words.extend(self.search_flags());
        }
        words.extend(self.args.iter().cloned());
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

    pub fn compile_flags(&self) -> Vec<OsString> {
        self.include.iter().map(|folder| joined("-I", folder)).collect()
    }

    pub fn search_flags(&self) -> Vec<OsString> {
        let mut flags: Vec<_> = self.library_folders.iter().map(|folder| joined("-L", folder)).collect();
        if !self.is_static() {
            flags.extend(for_linker("-rpath", &self.prefix.join("lib")));
            flags.push(rpath_flag(&self.libraries).into());
        }
        flags
    }

    pub fn link_flags(&self) -> io::Result<Vec<OsString>> {
        let lib = self.prefix.join("lib");
        let libraries = self.libraries.iter().map(|name| format!("-l{name}").into());
        if !self.is_static() {
            return Ok(libraries.collect());
        }
        let has_archive =
            |name| self.library_folders.iter().any(|folder| folder.join(format!("lib{name}.a")).exists());
        if let Some(name) = self.libraries.iter().find(|&name| !has_archive(name)) {
            let advice = "leave out -static, and use `rmpirun pack --bundle`";
            return Err(refusal!("lib{name} exists only as a shared library: {advice}"));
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
pub fn rpath_flag(libraries: &[&str]) -> &'static str {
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
