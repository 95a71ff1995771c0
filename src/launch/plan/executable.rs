//! Finds a program and checks that it can run, before any rank has started.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use crate::launch::Failure;

/// The shell's exit status for a program that is not there.
pub const MISSING: u8 = 127;
/// The shell's exit status for one that cannot run.
pub const UNUSABLE: u8 = 126;

/// The file to execute, and its arguments.
type Invoked = (PathBuf, Vec<OsString>);

/// A bare name is looked for on `search`. Then, like a relative path, in `wdir` and in the current directory.
pub fn find(argv: &[OsString], search: Option<&OsStr>, wdir: Option<&Path>) -> Result<Invoked, Failure> {
    let name = Path::new(&argv[0]);
    let fail = |status, cause: &str| Failure::new(status, format!("cannot run {name:?}: {cause}"));
    if argv[0].is_empty() {
        return Err(fail(MISSING, "the program's name is empty"));
    }
    let bare = !argv[0].as_bytes().contains(&b'/');
    let on_path = std::env::split_paths(search.unwrap_or("/bin:/usr/bin".as_ref())).filter(|_| bare);
    let folders = on_path.chain(wdir.map(Path::to_owned)).chain([PathBuf::new()]);
    let mut failure = None;
    for file in folders.map(|folder| folder.join(name)) {
        let cause = match file.metadata() {
            Err(cause) if !bare && cause.kind() == ErrorKind::PermissionDenied => "permission denied",
            Err(_) => continue,
            Ok(found) if found.is_dir() => "it is a folder",
            Ok(found) if !found.is_file() => "it is not a regular file",
            Ok(_) if access(&file, AccessFlags::X_OK).is_err() => {
                "it is not executable (permission denied; try chmod +x)"
            }
            Ok(_) => {
                // The rank changes its directory before it executes the file.
                let file =
                    if wdir.is_some() || bare { std::path::absolute(&file).unwrap_or(file) } else { file };
                return command(file, argv).map_err(|cause| fail(UNUSABLE, &cause));
            }
        };
        failure.get_or_insert(fail(UNUSABLE, cause));
    }
    let cause = if bare { "not found on PATH or in this folder" } else { "no such file" };
    Err(failure.unwrap_or_else(|| fail(MISSING, cause)))
}

/// Looks at how the file starts. A script without `#!` goes to the shell, as `execvp` has it.
fn command(file: PathBuf, argv: &[OsString]) -> Result<Invoked, String> {
    const HEAD: u64 = 256;
    let mut head = Vec::with_capacity(HEAD as usize);
    // A program may be executable and not readable.
    let readable = File::open(&file).and_then(|file| file.take(HEAD).read_to_end(&mut head)).is_ok();
    if let Some(line) = head.strip_prefix(b"#!") {
        let interpreter =
            line.trim_ascii_start().split(|byte| b" \t\n".contains(byte)).next().unwrap_or_default();
        if interpreter.ends_with(b"\r") {
            let why =
                "its lines end in CR LF, which Linux does not accept after #!; convert it with dos2unix";
            return Err(why.into());
        }
        let interpreter = Path::new(OsStr::from_bytes(interpreter));
        if interpreter.is_absolute() && !interpreter.exists() {
            return Err(format!("its interpreter {interpreter:?} is missing"));
        }
    } else if readable && head.is_empty() {
        return Err("the file is empty".into());
    } else if readable && !head.contains(&0) {
        let words = ["/bin/sh".into(), file.into()].into_iter().chain(argv[1..].iter().cloned());
        return Ok(("/bin/sh".into(), words.collect()));
    }
    Ok((file, argv.to_vec()))
}
