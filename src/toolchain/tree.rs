//! The carried files as a tree on disk, with a link for each further name of a library.

use super::wrapper::{LAUNCHERS, WRAPPERS};
use crate::launch::{Embedded, link_name};
use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use tempfile::{Builder, NamedTempFile, TempPath};

pub struct TreeFile {
    /// From the tree's root.
    pub path: PathBuf,
    pub content: Content,
}

pub enum Content {
    Data(Cow<'static, [u8]>),
    /// A file that is marked as executable.
    Code(Cow<'static, [u8]>),
    /// A symbolic link to this path, or to this name in the same folder.
    Link(String),
}

pub fn files(embedded: &Embedded) -> io::Result<Vec<TreeFile>> {
    embedded.require()?;
    let mut files = Vec::new();
    for file in embedded.files {
        let kind = if file.sonames.is_empty() { Content::Data } else { Content::Code };
        files.push(TreeFile::new(file.path, kind(file.bytes.into())));
        for name in file.sonames.iter().flat_map(|&soname| [soname, link_name(soname)]).skip(1) {
            files.push(TreeFile::link(Path::new(file.path).with_file_name(name), file.sonames[0]));
        }
    }
    let (path, auditor) = embedded.auditor_on_disk()?;
    files.push(TreeFile::new(path, Content::Code(auditor.into())));
    Ok(files)
}

/// The usual names of an MPI's programs, as links to `bin/rmpirun`.
pub fn programs() -> impl Iterator<Item = TreeFile> {
    let names = LAUNCHERS.iter().chain(WRAPPERS.iter().flat_map(|wrapper| wrapper.programs));
    names.map(|name| TreeFile::link(format!("bin/{name}"), "rmpirun"))
}

impl TreeFile {
    pub fn new(path: impl Into<PathBuf>, content: Content) -> Self {
        Self { path: path.into(), content }
    }

    pub fn link(path: impl Into<PathBuf>, to: &str) -> Self {
        Self::new(path, Content::Link(to.into()))
    }

    /// Whether it is there, and not cut short.
    pub fn is_in(&self, root: &Path) -> bool {
        fs::metadata(root.join(&self.path)).is_ok_and(|file| match &self.content {
            Content::Data(bytes) | Content::Code(bytes) => file.len() == bytes.len() as u64,
            Content::Link(_) => true,
        })
    }

    /// Writes it beside its place, under a temporary name. Renamed into place it appears whole, and a
    /// program that has an older one open keeps that.
    pub fn write_temporary(&self, root: &Path) -> io::Result<TempPath> {
        let folder = root.join(&self.path).with_file_name(".");
        fs::create_dir_all(folder.components().as_path())?;
        let (bytes, mode) = match &self.content {
            Content::Data(bytes) => (bytes, 0o666),
            Content::Code(bytes) => (bytes, 0o777),
            Content::Link(to) => {
                return Ok(Builder::new().make_in(folder, |path| symlink(to, path))?.into_temp_path());
            }
        };
        let mut temporary = temporary_file(&folder, mode)?;
        temporary.as_file_mut().write_all(bytes)?;
        Ok(temporary.into_temp_path())
    }
}

/// A new file under a temporary name, which its errors do not mention.
pub fn temporary_file(folder: &Path, mode: u32) -> io::Result<NamedTempFile> {
    Builder::new().make_in(folder, |path| File::options().write(true).create_new(true).mode(mode).open(path))
}
