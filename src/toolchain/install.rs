//! `rmpirun install`: lays out what build systems expect of an MPI.
//!
//! No file names the folder, so it can be moved. A record of what was written, with checksums, lets a later
//! install tell its own files from the user's; nothing is written until every place is known to be ours.

use super::tree::{self, Content, TreeFile};
use super::{MPI_VERSION, WRAPPERS, manual};
use crate::launch::{Embedded, Failure};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::{env, fs};

/// The names under which `rmpirun` only starts jobs.
pub const LAUNCHERS: [&str; 3] = ["mpiexec", "mpirun", "oshrun"];

/// The names that OpenSHMEM's users link by. They are no sonames: other libraries have those.
const SHMEM_LIBRARIES: [&str; 3] = ["libshmem.so", "liboshmem.so", "libsma.so"];

/// For pkg-config: the names of a package, its folder of headers, and its library.
const PACKAGES: &[(&[&str], &str, &str)] = &[
    (&["rmpi", "mpi", "mpi-c", "mpi-cxx", "mpich", "openshmem", "oshmem"], "include", "mpi"),
    (&["mpi_abi"], "include/abi", "mpi_abi"),
];

const MANIFEST: &str = "share/rmpi/installed.txt";

/// The record's first line is these two. The next one names the build.
const MANIFEST_TITLE: &str = "rmpi installation, format ";
const MANIFEST_FORMAT: &str = "1";

/// The arguments of `rmpirun install`.
#[derive(clap::Args)]
pub struct Install {
    /// The folder that is to hold bin, include, lib and share
    #[arg(value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    folder: PathBuf,
}

impl Install {
    /// `subcommands` are for the manual and the completions.
    pub fn run(&self, embedded: &Embedded, subcommands: clap::Command) -> Result<(), Failure> {
        let folder = &self.folder;
        let bin = layout(embedded, subcommands)
            .and_then(|entries| install(folder, entries, embedded))
            .and_then(|()| std::path::absolute(folder.join("bin")))
            .map_err(|cause| Failure::new(1, format!("cannot install into {folder:?}: {cause}")))?;
        let _ = writeln!(io::stdout(), "Installed rmpi. Put {bin:?} on your PATH.");
        Ok(())
    }
}

/// The installed tree that the running program is in, if that holds this build's files.
pub fn own_prefix(embedded: &Embedded) -> Option<PathBuf> {
    let prefix = env::current_exe().ok()?.ancestors().nth(2)?.to_owned();
    let is_ours = fs::read_to_string(prefix.join(MANIFEST)).ok()?.starts_with(&heading(embedded));
    // A RUNPATH cannot hold a colon.
    let is_usable = !prefix.as_os_str().as_bytes().contains(&b':');
    let is_whole = || tree::files(embedded).is_ok_and(|all| all.iter().all(|entry| entry.is_in(&prefix)));
    (is_ours && is_usable && is_whole()).then_some(prefix)
}

fn layout(embedded: &Embedded, subcommands: clap::Command) -> io::Result<Vec<TreeFile>> {
    let mut entries = tree::files(embedded)?;
    entries.push(TreeFile::new("bin/rmpirun", Content::Code(fs::read("/proc/self/exe")?.into())));
    let programs = LAUNCHERS.iter().chain(WRAPPERS.iter().flat_map(|wrapper| wrapper.programs));
    entries.extend(programs.map(|name| TreeFile::link(format!("bin/{name}"), "rmpirun")));
    entries.extend(SHMEM_LIBRARIES.map(|name| TreeFile::link(format!("lib/{name}"), "libmpi.so.12")));
    for &(names, include, library) in PACKAGES {
        for name in names {
            let text = package(name, include, library).into_bytes();
            entries.push(TreeFile::new(format!("lib/pkgconfig/{name}.pc"), Content::Data(text.into())));
        }
    }
    entries.extend(manual::files(subcommands)?);
    Ok(entries)
}

fn package(name: &str, include: &str, library: &str) -> String {
    // Builds compare the version of a general name with that of the standard, or with MPICH's, which follows it.
    let version = match name {
        "rmpi" => env!("CARGO_PKG_VERSION"),
        _ => MPI_VERSION,
    };
    // pkgconf joins two `-Wl` flags in a row, and then fails to quote a space in the path.
    let kind = super::wrapper::path_kind(&[library]);
    format!(
        "prefix=${{pcfiledir}}/../..\nincludedir=${{prefix}}/{include}\nlibdir=${{prefix}}/lib\n\n\
         Name: {name}\nDescription: {}\nVersion: {version}\nCflags: -I${{includedir}}\n\
         Libs: {kind} -L${{libdir}} -Wl,-rpath,${{libdir}} -l{library}\n\
         Libs.private: -lpthread -ldl -lrt -lm\n",
        env!("CARGO_PKG_DESCRIPTION")
    )
}

fn install(root: &Path, mut entries: Vec<TreeFile>, embedded: &Embedded) -> io::Result<()> {
    if root.exists() && !root.is_dir() {
        return Err(io::Error::other("it is not a folder"));
    }
    let mut earlier = read_manifest(root)?;
    let mut record = heading(embedded);
    let mut foreign = Vec::new();
    for entry in &entries {
        let (ours, recorded) = (fingerprint(&entry.content), earlier.remove(&entry.path));
        // A file that is the same as ours loses nothing, and may be from an install that was interrupted.
        let found = fingerprint_at(&root.join(&entry.path)).map_err(at(&entry.path))?;
        if found.is_some_and(|found| found != ours && Some(found) != recorded) {
            foreign.push(entry.path.display().to_string());
        }
        record += &format!("{ours} {}\n", entry.path.display());
    }
    if !foreign.is_empty() {
        return Err(in_the_way(&foreign.join(", ")));
    }

    entries.push(TreeFile::new(MANIFEST, Content::Data(record.into_bytes().into())));
    // All are written before any is replaced, so that a full disk leaves the old installation as it was.
    let drafts = entries.iter().map(|entry| entry.write_temporary(root).map_err(at(&entry.path)));
    for (draft, entry) in drafts.collect::<io::Result<Vec<_>>>()?.into_iter().zip(&entries) {
        draft.persist(root.join(&entry.path)).map_err(|failed| at(&entry.path)(failed.error))?;
    }
    for (path, recorded) in earlier {
        if fingerprint_at(&root.join(&path)).is_ok_and(|found| found == Some(recorded)) {
            fs::remove_file(root.join(&path)).map_err(at(&path))?;
        }
    }
    Ok(())
}

fn heading(embedded: &Embedded) -> String {
    format!("{MANIFEST_TITLE}{MANIFEST_FORMAT}\nbuild {:016x}\n", embedded.hash)
}

/// The mark of each file that an earlier install wrote.
fn read_manifest(root: &Path) -> io::Result<BTreeMap<PathBuf, String>> {
    let bytes = match fs::read(root.join(MANIFEST)) {
        Err(_) if root.join(MANIFEST).is_symlink() => return Err(in_the_way(MANIFEST)),
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(BTreeMap::new()),
        bytes => bytes.map_err(at(MANIFEST.as_ref()))?,
    };
    let text = String::from_utf8_lossy(&bytes);
    match text.lines().next().and_then(|line| line.strip_prefix(MANIFEST_TITLE)) {
        Some(MANIFEST_FORMAT) => {}
        Some(_) => return Err(io::Error::other("it holds a later release of rmpi; choose another folder")),
        None => return Err(in_the_way(MANIFEST)),
    }
    let rows = text.lines().skip(2).filter_map(|line| line.split_once(' '));
    let is_inside = |path: &Path| path.components().all(|part| matches!(part, Component::Normal(_)));
    Ok(rows
        .map(|(mark, path)| (PathBuf::from(path), mark.into()))
        .filter(|(path, _)| is_inside(path))
        .collect())
}

/// A word that tells one content from another.
fn fingerprint(content: &Content) -> String {
    match content {
        Content::Data(bytes) | Content::Code(bytes) => {
            format!("{}:{:08x}", bytes.len(), crc32fast::hash(bytes))
        }
        Content::Link(to) => format!("link:{to}"),
    }
}

/// The [`fingerprint`] of what is at `path`, if anything is.
fn fingerprint_at(path: &Path) -> io::Result<Option<String>> {
    Ok(Some(match fs::symlink_metadata(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        Err(cause) => return Err(cause),
        Ok(file) if file.is_symlink() => {
            fingerprint(&Content::Link(fs::read_link(path)?.to_string_lossy().into()))
        }
        Ok(file) if file.is_file() => fingerprint(&Content::Data(fs::read(path)?.into())),
        Ok(_) => "no file".into(),
    }))
}

fn in_the_way(paths: &str) -> io::Error {
    io::Error::other(format!(
        "it would overwrite what rmpi did not write ({paths}); move that away, or choose another folder"
    ))
}

fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display()))
}
