//! Writes an installation, with a manifest that lists each of its files with a checksum.
//!
//! By the manifest a later install tells its own files from the user's. Nothing is written until every path is
//! known to be ours.

use super::tree::{self, Content, TreeFile};
use crate::launch::Embedded;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::{env, fs};

const MANIFEST: &str = "share/rmpi/installed.txt";

/// The manifest's first line is these two. The next one names the build.
const MANIFEST_TITLE: &str = "rmpi installation, format ";
const MANIFEST_FORMAT: &str = "1";

/// The installed tree that the running program is in, if that holds this build's files.
pub fn own_prefix(embedded: &Embedded) -> Option<PathBuf> {
    let prefix = env::current_exe().ok()?.ancestors().nth(2)?.to_owned();
    let is_ours = fs::read_to_string(prefix.join(MANIFEST)).ok()?.starts_with(&heading(embedded));
    // A RUNPATH cannot hold a colon.
    let is_usable = !prefix.as_os_str().as_bytes().contains(&b':');
    let is_whole = || tree::files(embedded).is_ok_and(|all| all.iter().all(|file| file.is_in(&prefix)));
    (is_ours && is_usable && is_whole()).then_some(prefix)
}

pub fn install(root: &Path, mut files: Vec<TreeFile>, embedded: &Embedded) -> io::Result<()> {
    if root.exists() && !root.is_dir() {
        return Err(refusal!("it is not a folder"));
    }
    let mut earlier = read_manifest(root)?;
    let mut manifest = heading(embedded);
    let mut foreign = Vec::new();
    for file in &files {
        let (ours, recorded) = (fingerprint(&file.content), earlier.remove(&file.path));
        // A file that is the same as ours loses nothing, and may be from an install that was interrupted.
        let found = fingerprint_at(&root.join(&file.path)).map_err(at(&file.path))?;
        if found.is_some_and(|found| found != ours && Some(found) != recorded) {
            foreign.push(file.path.display().to_string());
        }
        manifest += &format!("{ours} {}\n", file.path.display());
    }
    if !foreign.is_empty() {
        return Err(in_the_way(&foreign.join(", ")));
    }

    files.push(TreeFile::new(MANIFEST, Content::Data(manifest.into_bytes().into())));
    // All are written before any is replaced, so that a full disk leaves the old installation as it was.
    let temporaries = files.iter().map(|file| file.write_temporary(root).map_err(at(&file.path)));
    for (temporary, file) in temporaries.collect::<io::Result<Vec<_>>>()?.into_iter().zip(&files) {
        temporary.persist(root.join(&file.path)).map_err(|failed| at(&file.path)(failed.error))?;
    }
    remove_unchanged(root, &earlier).map(drop)
}

/// Gives the files that have been changed, and so stay. Folders go if they are left empty.
pub fn uninstall(root: &Path) -> io::Result<Vec<PathBuf>> {
    let files = read_manifest(root)?;
    if files.is_empty() {
        return Err(refusal!("rmpi is not installed there: it has no {MANIFEST}"));
    }
    let changed = remove_unchanged(root, &files)?;
    // The manifest goes last, so that an interrupted run can be repeated.
    fs::remove_file(root.join(MANIFEST)).map_err(at(MANIFEST.as_ref()))?;
    let folders =
        files.keys().flat_map(|file| file.ancestors().skip(1)).filter(|it| !it.as_os_str().is_empty());
    for folder in BTreeSet::from_iter(folders).into_iter().rev() {
        let _ = fs::remove_dir(root.join(folder));
    }
    Ok(changed)
}

/// Removes the files that have their recorded fingerprints, and gives those that have others.
fn remove_unchanged(root: &Path, files: &BTreeMap<PathBuf, String>) -> io::Result<Vec<PathBuf>> {
    let mut changed = Vec::new();
    for (path, recorded) in files {
        match fingerprint_at(&root.join(path)) {
            Ok(None) => {}
            Ok(Some(found)) if found == *recorded => fs::remove_file(root.join(path)).map_err(at(path))?,
            _ => changed.push(path.clone()),
        }
    }
    Ok(changed)
}

fn heading(embedded: &Embedded) -> String {
    format!("{MANIFEST_TITLE}{MANIFEST_FORMAT}\nbuild {:016x}\n", embedded.hash)
}

/// The fingerprint of each file that an earlier install wrote.
fn read_manifest(root: &Path) -> io::Result<BTreeMap<PathBuf, String>> {
    let bytes = match fs::read(root.join(MANIFEST)) {
        Err(_) if root.join(MANIFEST).is_symlink() => return Err(in_the_way(MANIFEST)),
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(BTreeMap::new()),
        bytes => bytes.map_err(at(MANIFEST.as_ref()))?,
    };
    let text = String::from_utf8_lossy(&bytes);
    match text.lines().next().and_then(|line| line.strip_prefix(MANIFEST_TITLE)) {
        Some(MANIFEST_FORMAT) => {}
        Some(_) => return Err(refusal!("it holds a later release of rmpi; choose another folder")),
        None => return Err(in_the_way(MANIFEST)),
    }
    let rows = text.lines().skip(2).filter_map(|line| line.split_once(' '));
    let is_inside = |path: &Path| path.components().all(|part| matches!(part, Component::Normal(_)));
    let entries = rows.map(|(fingerprint, path)| (PathBuf::from(path), fingerprint.into()));
    Ok(entries.filter(|(path, _)| is_inside(path)).collect())
}

/// A word that tells one content from another.
fn fingerprint(content: &Content) -> String {
    match content {
        Content::Data(all) | Content::Code(all) => format!("{}:{:08x}", all.len(), crc32fast::hash(all)),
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
    refusal!("it would overwrite what rmpi did not write ({paths}); move that away, or choose another folder")
}

fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display()))
}
