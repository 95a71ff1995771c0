//! The launcher's error.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Why a job did not start, or did not end well.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// The exit status for it. Only an abort with code 0 gives 0.
    pub status: u8,
    /// One line and any details below it, or nothing where there is no reader for it.
    pub message: String,
    /// The rank at fault, if one is.
    pub rank: Option<usize>,
}

impl Failure {
    /// A failure with this exit status.
    pub fn new(status: u8, message: impl fmt::Display) -> Self {
        Self { status, message: message.to_string(), rank: None }
    }

    /// Bad options.
    pub fn usage(message: impl fmt::Display) -> Self {
        Self::new(2, message)
    }

    pub(super) fn cannot_start(cause: impl Into<std::io::Error>) -> Self {
        Self::new(1, format!("cannot start the job: {}", cause.into()))
    }

    pub(super) fn cannot_run(cause: std::io::Error) -> Self {
        Self::new(1, format!("cannot run the job: {cause}"))
    }
}

/// A name as messages show it.
pub fn printable(name: &std::ffi::OsStr) -> String {
    name.to_string_lossy().replace(char::is_control, "?")
}

pub fn this_host() -> String {
    printable(&nix::unistd::gethostname().unwrap_or_default())
}
