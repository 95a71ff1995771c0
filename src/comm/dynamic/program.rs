//! Turns what a program asks to spawn, and its hints, into commands for the launcher.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::unistd::{AccessFlags, access};

use crate::base::settings::largest_in;
use crate::base::{Info, Result, error};
use crate::job::control::request::SpawnCommand;

pub struct Program {
    pub command: OsString,
    pub arguments: Vec<OsString>,
    pub maxprocs: usize,
    pub hints: Arc<Info>,
}

impl Program {
    /// `app` is its place among the programs of the call.
    pub(super) fn command(&self, app: usize) -> Result<SpawnCommand> {
        let (hints, most) = (&self.hints, self.maxprocs);
        let here =
            std::env::current_dir().map_err(|cause| error!(Spawn, "the current folder is gone: {cause}"))?;
        let wdir = hints.bytes("wdir").map_or(here.clone(), |wdir| here.join(OsStr::from_bytes(wdir)));
        let name = self.locate(&here, &wdir).map_or(self.command.clone(), PathBuf::into_os_string);
        let number = |text: &str| {
            let number = text.trim().parse::<i32>().ok().and_then(|number| number.try_into().ok());
            number.ok_or_else(|| error!(InfoValue, "appnum is {text:?}, but must be a number from 0 up"))
        };
        Ok(SpawnCommand {
            argv: [name].into_iter().chain(self.arguments.iter().cloned()).collect(),
            ranks: hints.get("soft").map_or(Ok(most), |set| largest_in(set, most))?,
            wdir: wdir.into(),
            host: hints.get("host").map(str::to_owned),
            export: hints.bytes("env").map_or(Ok(Vec::new()), variables)?,
            app: hints.get("appnum").map_or(Ok(app), number)?,
        })
    }

    /// The file, if it is on the hint `path` or a path from one of the two folders. The launcher finds a bare name.
    fn locate(&self, here: &Path, wdir: &Path) -> Option<PathBuf> {
        let path =
            self.hints.bytes("path").map(OsStr::from_bytes).into_iter().flat_map(std::env::split_paths);
        let is_bare = !self.command.as_encoded_bytes().contains(&b'/');
        let folders = [wdir, here].into_iter().filter(|_| !is_bare).map(Path::to_owned);
        let files = path.chain(folders).map(|folder| here.join(folder).join(&self.command));
        let mut files = files.map(|file| file.components().collect::<PathBuf>());
        files.find(|file| file.is_file() && access(file, AccessFlags::X_OK).is_ok())
    }
}

/// A `NAME=VALUE` on each line.
fn variables(lines: &[u8]) -> Result<Vec<(OsString, OsString)>> {
    let os = |bytes: &[u8]| OsStr::from_bytes(bytes).to_owned();
    let variable = |line: &[u8]| match line.iter().position(|&byte| byte == b'=') {
        Some(at @ 1..) => Ok((os(&line[..at]), os(&line[at + 1..]))),
        _ => Err(error!(InfoValue, "env has the line {:?}, but each must be NAME=VALUE", os(line))),
    };
    let lines = lines.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    lines.filter(|line| !line.is_empty()).map(variable).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::ErrorClass;

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn a_soft_spawn_takes_the_largest_allowed_number(
            triplets in prop::collection::vec((-9..30i32, -9..30i32, 1..7i32), 1..4), most in 0..30i32,
        ) {
            let signed = triplets.iter().map(|&(first, last, step)| (first, last, if last < first { -step } else { step }));
            let set: Vec<_> = signed.clone().map(|(first, last, step)| format!("{first}:{last}:{step}")).collect();
            let allowed = signed.flat_map(|(first, last, step)| (0..=(last - first) / step).map(move |n| first + n * step));
            let expected = allowed.filter(|number| (0..=most).contains(number)).max();
            prop_assert_eq!(largest_in(&set.join(","), most as usize).ok(), expected.map(|number| number as usize));
        }
    }

    #[test]
    fn a_malformed_set_is_a_bad_hint() {
        for set in ["", "a", "1,", "1:2:0", "5:1", "1:5:-1", "1:2:3:4", "99999999999"] {
            assert_eq!(largest_in(set, 9).unwrap_err().class(), ErrorClass::InfoValue, "{set}");
        }
        assert_eq!(largest_in("2, 4:6, 20", 9).unwrap(), 6);
    }
}
