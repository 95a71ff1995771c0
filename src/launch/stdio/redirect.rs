//! Files for the ranks' output. A rank writes to its own directly, so the launcher does not carry that.
//!
//! The exception is a file that all nodes have in common and cannot all append to. They *relay* it to the head.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::destination;
use crate::base::Settings;
use crate::base::caching::{Caching, FileWriters};
use crate::launch::{FIRST, NodeShare, this_host};

pub struct Redirection {
    /// For stdout and stderr.
    patterns: [Option<OsString>; 2],
    /// Whether each goes to a [`RelayedFile`], which is not opened here.
    relayed: [bool; 2],
    /// For a stream without a pattern.
    folder: Option<PathBuf>,
    /// Only the first rank that gets a file empties it.
    begun: HashSet<(u64, u64)>,
    /// The number and the name of this node, if the job has several.
    node: Option<(usize, String)>,
}

/// A file that the head writes for the ranks of all nodes.
pub struct RelayedFile {
    pub path: PathBuf,
    /// Stdout (0), stderr (1) or both.
    pub streams: Vec<usize>,
}

impl Redirection {
    pub fn new(settings: &Settings) -> Self {
        let patterns = [settings.stdout.clone(), settings.stderr.clone()];
        let folder = settings.output_filename.clone().map(PathBuf::from);
        Self { patterns, relayed: [false; 2], folder, begun: HashSet::new(), node: None }
    }

    /// The file for stdout (0) or stderr (1), if its name is the same for all ranks on all nodes.
    fn common_path(&self, stream: usize) -> Option<PathBuf> {
        let pattern = self.patterns[stream].as_ref()?.as_bytes();
        let name = |number: usize| expand(pattern, FIRST, number, Some(&(number, number.to_string())));
        Some(name(0)).filter(|path| *path == name(1))
    }

    /// Whether stdout and stderr have to be relayed, as this node sees their files. Their directories must exist.
    ///
    /// Appends from several NFS clients overwrite each other, and a pipe joins only the processes of one machine.
    /// Virtual nodes are one client.
    pub fn needs_relay(&self, is_virtual: bool) -> [bool; 2] {
        let needs = |path: PathBuf| {
            // This neither waits for a pipe's other end nor needs the right to read.
            let open = |path: &Path| File::options().read(true).custom_flags(libc::O_PATH).open(path);
            open(&path).or_else(|_| open(destination::folder(&path))).is_ok_and(|file| {
                file.metadata().is_ok_and(|found| found.file_type().is_fifo())
                    || !is_virtual && Caching::of(&file).endangers(FileWriters::OtherNodes)
            })
        };
        [0, 1].map(|stream| self.common_path(stream).is_some_and(needs))
    }

    /// Gives up the files of the streams that are `relayed`.
    pub fn take_relayed(&mut self, relayed: [bool; 2]) -> Vec<RelayedFile> {
        let mut found = Vec::<RelayedFile>::new();
        for stream in (0..2).filter(|&stream| relayed[stream]) {
            let Some(path) = self.common_path(stream) else { continue };
            self.patterns[stream] = None;
            self.relayed[stream] = true;
            match found.iter_mut().find(|file| file.path == path) {
                Some(file) => file.streams.push(stream),
                None => found.push(RelayedFile { path, streams: vec![stream] }),
            }
        }
        found
    }

    pub fn open_relayed(&mut self, file: &RelayedFile) -> io::Result<OwnedFd> {
        self.open_one(&file.path).map_err(|cause| unwritable(&file.path, cause))
    }

    /// What a pattern stands for at a rank of this node.
    pub fn expand(&self, pattern: &OsString, job: usize, rank: usize) -> PathBuf {
        expand(pattern.as_bytes(), job, rank, self.node.as_ref())
    }

    /// The files for the stdout and stderr of a rank, in a job of `size`.
    fn paths(&self, job: usize, rank: usize, size: usize) -> [Option<PathBuf>; 2] {
        [0, 1].map(|stream| match &self.patterns[stream] {
            Some(pattern) => Some(self.expand(pattern, job, rank)),
            None if self.relayed[stream] => None,
            None => {
                let (digits, name) = (size.to_string().len(), ["stdout", "stderr"][stream]);
                Some(self.folder.as_ref()?.join(format!("{}/rank.{rank:0digits$}/{name}", job + 1)))
            }
        })
    }

    pub fn prepare_node(&mut self, share: &NodeShare) -> io::Result<()> {
        self.node = Some((share.node, share.host.clone()));
        self.prepare(FIRST, share.ranks.iter().map(|&rank| rank as usize), share.size)
    }

    /// Whether any output goes to files.
    pub fn is_in_use(&self) -> bool {
        self.patterns.iter().any(Option::is_some) || self.folder.is_some()
    }

    /// Empties the files of one node's ranks. Other nodes may have the same, so this comes before any rank starts.
    pub fn clear_node(&mut self, share: &NodeShare) -> io::Result<()> {
        let ranks = share.ranks.iter().map(|&rank| rank as usize);
        let paths: Vec<_> = ranks.flat_map(|rank| self.paths(FIRST, rank, share.size)).flatten().collect();
        // To open and close a named pipe would end its reader.
        let mut files =
            paths.iter().filter(|path| fs::metadata(path).ok().is_none_or(|found| found.is_file()));
        files.try_for_each(|path| self.open_one(path).map(drop).map_err(|cause| unwritable(path, cause)))
    }

    /// Makes the directories for the files of some of a job's ranks, and fails unless all can be written.
    pub fn prepare(&self, job: usize, ranks: impl Iterator<Item = usize>, size: usize) -> io::Result<()> {
        ranks.flat_map(|rank| self.paths(job, rank, size)).flatten().try_for_each(|path| prepare_file(&path))
    }

    pub fn open(&mut self, job: usize, rank: usize, size: usize) -> io::Result<[Option<OwnedFd>; 2]> {
        let [stdout, stderr] =
            self.paths(job, rank, size).map(|path| path.map(|path| self.open_one(&path)).transpose());
        Ok([stdout?, stderr?])
    }

    fn open_one(&mut self, path: &Path) -> io::Result<OwnedFd> {
        let file = File::options().append(true).create(true).open(path)?;
        let found = file.metadata()?;
        if found.is_file() && self.begun.insert((found.dev(), found.ino())) {
            file.set_len(0)?;
        }
        Ok(file.into())
    }
}

/// It changes no file.
pub fn prepare_file(path: &Path) -> io::Result<()> {
    let made = fs::create_dir_all(destination::folder(path));
    made.and_then(|()| destination::check(path)).map_err(|cause| unwritable(path, cause))
}

fn unwritable(path: &Path, cause: io::Error) -> io::Error {
    io::Error::other(format!("cannot write output to {path:?}: {cause}"))
}

fn expand(pattern: &[u8], job: usize, rank: usize, node: Option<&(usize, String)>) -> PathBuf {
    let (mut path, mut bytes) = (Vec::new(), pattern.iter());
    while let Some(&byte) = bytes.next() {
        match (byte == b'%').then(|| bytes.next()).flatten() {
            Some(b'r') => path.extend(rank.to_string().bytes()),
            Some(b'g') => path.extend(job.to_string().bytes()),
            Some(b'h') => path.extend(node.map_or_else(this_host, |node| node.1.clone()).bytes()),
            Some(b'p') => path.extend(node.map_or(0, |node| node.0).to_string().bytes()),
            _ => path.push(byte),
        }
    }
    OsString::from_vec(path).into()
}
