//! Reads the tuning file for a job that starts. A build without `cli` has no reader of TOML, and asks `rmpirun`.

use std::path::Path;

use crate::base::{Result, Settings};
use crate::job::VersionTag;
use crate::job::control::codec;
use crate::job::tuning::Tuning;

/// The first argument of an `rmpirun` that reads the tuning file named next, and prints the outcome encoded.
pub const TUNING_FLAG: &str = "--encode-tuning";

pub fn load_tuning(settings: &Settings) -> Result<Tuning> {
    #[cfg(feature = "cli")]
    let read = Tuning::read;
    settings.tuning.as_ref().map_or(Ok(Tuning::default()), |path| read(path.as_ref()))
}

#[cfg(not(feature = "cli"))]
fn read(path: &Path) -> Result<Tuning> {
    let program = super::singleton::rmpirun();
    let what = format!("RMPI_TUNING needs rmpirun on PATH to read the file, and {program:?} did not");
    let failed = |cause: &dyn std::fmt::Display| crate::base::error::error!(Other, "{what}: {cause}");
    let output = std::process::Command::new(&program).arg(TUNING_FLAG).arg(path).output();
    let output = output.map_err(|cause| failed(&cause))?;
    let (version, outcome) =
        codec::split::<VersionTag>(&output.stdout).ok_or_else(|| failed(&output.status))?;
    let outcome = codec::decode(outcome).filter(|_| version == VersionTag::ours());
    outcome.ok_or_else(|| failed(&"it is of another release"))?
}

/// What an `rmpirun` with [`TUNING_FLAG`] prints.
#[cfg(feature = "cli")]
pub fn encoded_tuning(path: &Path) -> Vec<u8> {
    [bytemuck::bytes_of(&VersionTag::ours()), &codec::encode(&Tuning::read(path))].concat()
}
