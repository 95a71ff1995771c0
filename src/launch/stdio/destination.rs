//! Files that the launcher writes for the user: whether it may, and how one is replaced only by a whole new one.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use crate::job::control::ticket;

/// Fails unless `path` can be opened for writing. It changes nothing.
pub fn check(path: &Path) -> io::Result<()> {
    match fs::metadata(path) {
        Ok(found) if found.is_dir() => Err(io::Error::other("it is a folder")),
        // As in `rmpirun --profile ./heat input`, where the file's name is missing.
        Ok(found) if found.is_file() && is_program(path) => Err(io::Error::other("it is a program")),
        Ok(_) => Ok(access(path, AccessFlags::W_OK).map_err(io::Error::from)?),
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cause),
        Err(_) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
            Err(io::Error::other("it names a folder"))
        }
        Err(_) => Ok(access(folder(path), AccessFlags::W_OK).map_err(io::Error::from)?),
    }
}

/// Some file systems call every file executable, so its start counts too.
fn is_program(path: &Path) -> bool {
    let mut start = [0; 4];
    access(path, AccessFlags::X_OK).is_ok()
        && File::open(path).and_then(|mut file| io::Read::read_exact(&mut file, &mut start)).is_ok()
        && (start == *b"\x7fELF" || start.starts_with(b"#!"))
}

pub fn folder(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref())
}

/// A file being written. Until it is committed it has no name, so a launcher that is killed leaves nothing.
pub struct Draft {
    /// The file that it will replace, or none if it goes straight to a device or a pipe.
    pub target: Option<PathBuf>,
    pub file: BufWriter<File>,
}

impl Draft {
    pub fn new(path: &Path) -> io::Result<Self> {
        check(path)?;
        let target = match fs::metadata(path) {
            Ok(found) if !found.is_file() => {
                let file = BufWriter::new(File::options().write(true).open(path)?);
                return Ok(Self { target: None, file });
            }
            Ok(_) => path.canonicalize()?,
            Err(_) => {
                folder(path).canonicalize()?.join(path.file_name().ok_or(io::ErrorKind::InvalidFilename)?)
            }
        };
        let (name, file) = create_beside(&target, 0o600)?;
        fs::remove_file(name)?;
        Ok(Self { file: BufWriter::new(file), target: Some(target) })
    }

    pub fn commit(mut self) -> io::Result<()> {
        self.file.flush()?;
        let Some(target) = self.target else { return Ok(()) };
        let (name, mut named) = create_beside(&target, 0o666)?;
        let mut replace = || {
            if let Ok(old) = fs::metadata(&target) {
                named.set_permissions(old.permissions())?;
            }
            self.file.get_mut().rewind()?;
            io::copy(self.file.get_mut(), &mut named).and_then(|_| fs::rename(&name, &target))
        };
        replace().inspect_err(|_| _ = fs::remove_file(&name))
    }
}

/// A new file with a random name, in the directory of `path`.
fn create_beside(path: &Path, mode: u32) -> io::Result<(PathBuf, File)> {
    let name = folder(path).join(format!(".tmp{:016x}", ticket::random::<u64>().map_err(io::Error::other)?));
    let file = File::options().read(true).write(true).create_new(true).mode(mode).open(&name)?;
    Ok((name, file))
}
