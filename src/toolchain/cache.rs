//! Unpacks the headers and the library where a compiler, and later `./app` alone, can find them.
//!
//! Each build has a folder named by its hash, where each file appears whole or not at all. Programs load
//! code from there, so it stands in a folder that only its user can write to.
//!
//! A folder that has not been used for a month is *retired*: it becomes a link to the `forward` tree of the build in
//! use, which has a link for each file, and takes over the compiled Fortran modules. So programs and build trees that
//! name it keep working. A build that writes through such a link then replaces only links of that tree.

use super::tree::{self, TreeFile};
use crate::launch::Embedded;
use nix::unistd::geteuid;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, io};

const UNUSED_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const FORWARD: &str = "forward";
/// How the names of the folders of compiled Fortran modules start.
pub const MODULES: &str = "fortran-";

/// Returns a folder that holds `bin`, `include` and `lib`.
pub fn unpack(embedded: &Embedded) -> io::Result<PathBuf> {
    let mut files = tree::files(embedded)?;
    // A program that is started alone looks there for a launcher when it spawns.
    let launcher = env::current_exe().ok();
    if let Some(file) = launcher.as_ref().and_then(|file| file.to_str()) {
        files.extend([TreeFile::link("bin/rmpirun", file)].into_iter().chain(tree::programs()));
    }
    let mut failures = Vec::new();
    for cache in candidates() {
        match unpack_in(&cache, embedded.hash, &files) {
            Ok(prefix) => return Ok(prefix),
            Err(error) => failures.push(format!("{}: {error}", cache.display())),
        }
    }
    let (failures, advice) = (failures.join("; "), "set XDG_CACHE_HOME to a folder of your own");
    Err(refusal!("cannot unpack the headers and the library ({failures}); {advice}"))
}

/// The same with a copy of this executable in place of a link, for a `PATH` that may outlive the file.
pub fn unpack_with_launcher(embedded: &Embedded) -> io::Result<PathBuf> {
    let (prefix, own) = (unpack(embedded)?, fs::read("/proc/self/exe")?);
    let path = prefix.join("bin/rmpirun");
    if path.is_symlink() || !fs::read(path).is_ok_and(|found| found == own) {
        fill(&prefix, [TreeFile::new("bin/rmpirun", tree::Content::Code(own.into()))].iter())?;
    }
    Ok(prefix)
}

/// The places for the cache, best first.
fn candidates() -> impl Iterator<Item = PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let temporary = absolute("TMPDIR").unwrap_or_else(|| "/tmp".into());
    let chosen = absolute("XDG_CACHE_HOME").map(|cache| cache.join("rmpi"));
    // Accounts without a home name one that does not exist, and it is not ours to create.
    let home = absolute("HOME").filter(|home| home.is_dir()).map(|home| home.join(".cache/rmpi"));
    chosen.into_iter().chain(home).chain([temporary.join(format!("rmpi-{}", geteuid()))])
}

fn unpack_in(cache: &Path, hash: u64, files: &[TreeFile]) -> io::Result<PathBuf> {
    if cache.as_os_str().as_encoded_bytes().contains(&b':') {
        return Err(refusal!("a RUNPATH cannot hold a colon"));
    }
    DirBuilder::new().recursive(true).mode(0o700).create(cache)?;
    // The cache may be a link to a roomier disk, but then the link must be ours too.
    let (link, folder) = (fs::symlink_metadata(cache)?, fs::metadata(cache)?);
    if [&link, &folder].iter().any(|file| file.uid() != geteuid().as_raw()) || folder.mode() & 0o022 != 0 {
        return Err(refusal!("another user can write to it"));
    }

    let name = format!("{hash:016x}");
    let prefix = cache.join(&name);
    // No folder is retired while a wrapper marks it as used. Where the file system has no locks, it goes without.
    let lock = File::open(cache)?;
    let _ = lock.lock_shared();
    if is_retired(&prefix) {
        // Another wrapper may have been quicker.
        let _ = fs::remove_file(&prefix);
    }
    fill(&prefix, files.iter().filter(|file| !file.is_in(&prefix)))?;
    // A cache that is whole may be read-only, and tidying is no reason to fail a build.
    let _ = File::open(&prefix).and_then(|folder| folder.set_modified(SystemTime::now()));
    if lock.unlock().is_ok() && !matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)) {
        let _ = retire_others(cache, &name, files);
    }
    Ok(prefix)
}

fn fill<'a>(root: &Path, mut files: impl Iterator<Item = &'a TreeFile>) -> io::Result<()> {
    files.try_for_each(|file| Ok(file.write_temporary(root)?.persist(root.join(&file.path))?))
}

fn is_retired(folder: &Path) -> bool {
    fs::read_link(folder).is_ok_and(|target| target.ends_with(FORWARD))
}

/// Whether neither a wrapper has marked a folder, nor a compiler or a program read from it.
fn is_unused(folder: &Path) -> bool {
    let is_old = |time: io::Result<SystemTime>| {
        time.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > UNUSED_FOR))
    };
    let was_read = |file: &&str| fs::metadata(folder.join(file)).is_ok_and(|file| !is_old(file.accessed()));
    fs::symlink_metadata(folder).is_ok_and(|found| found.is_dir() && is_old(found.modified()))
        && !["include/mpi.h", "lib/libmpi.so.12"].iter().any(was_read)
}

/// Moves the modules of each compiler for which `to` has none. Only that compiler could make them again.
fn move_modules(from: &Path, to: &Path) -> io::Result<()> {
    let names = fs::read_dir(from).into_iter().flatten().flatten().map(|entry| entry.file_name());
    names
        .filter(|name| name.as_encoded_bytes().starts_with(MODULES.as_bytes()) && !to.join(name).exists())
        .try_for_each(|name| fs::rename(from.join(&name), to.join(&name)))
}

/// Retires the unused folders in favor of the one called `own`, and mends the links that led to them.
fn retire_others(cache: &Path, own: &str, files: &[TreeFile]) -> io::Result<()> {
    let is_build =
        |name: &str| name != own && name.len() == own.len() && u64::from_str_radix(name, 16).is_ok();
    let builds =
        fs::read_dir(cache)?.flatten().filter(|entry| entry.file_name().to_str().is_some_and(is_build));
    let others = Vec::from_iter(builds.map(|entry| entry.path()));
    let (target, trash) = (Path::new(own).join(FORWARD), cache.join(own).join("trash"));
    let forward_to = |folder: &Path| {
        let to_own = |file: &TreeFile| {
            let up = "../".repeat(file.path.components().count());
            TreeFile::link(&file.path, &format!("{up}{}", file.path.display()))
        };
        let (root, links) = (cache.join(&target), Vec::from_iter(files.iter().map(to_own)));
        fill(&root, links.iter().filter(|link| !root.join(&link.path).is_symlink()))?;
        let new_link =
            tempfile::Builder::new().make_in(cache, |path| symlink(&target, path))?.into_temp_path();
        if !folder.is_symlink() {
            move_modules(folder, &root)?;
            move_modules(&folder.join(FORWARD), &root)?;
            let _ = fs::remove_dir_all(&trash);
            fs::rename(folder, &trash)?;
        }
        new_link.persist(folder)?;
        let _ = fs::remove_dir_all(&trash);
        io::Result::Ok(())
    };
    others.iter().filter(|folder| is_unused(folder)).try_for_each(|folder| forward_to(folder))?;
    let mut dangling = others.iter().filter(|folder| is_retired(folder) && !folder.exists());
    dangling.try_for_each(|folder| forward_to(folder))
}
