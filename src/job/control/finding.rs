//! What `--check` has found, on its way from a rank to the user.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::calls;

/// A job shows at most so many errors, and as many warnings.
pub const MAX_FINDINGS: usize = 50;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FindingKind {
    Types,
    Calls,
    Roots,
    Operations,
    Buffering,
    Changed,
    Overlap,
    Conflict,
    Unreceived,
    /// Types that differ only in name.
    Synonyms,
    Leak,
}

impl FindingKind {
    pub fn is_error(self) -> bool {
        !matches!(self, Self::Synonyms | Self::Leak)
    }

    fn title(self) -> &'static str {
        match self {
            Self::Types => "mismatched type signatures",
            Self::Calls => "mismatched collective calls",
            Self::Roots => "mismatched roots",
            Self::Operations => "mismatched operations",
            Self::Buffering => "deadlock hidden by buffering",
            Self::Changed => "send buffer changed before completion",
            Self::Overlap => "overlapping buffers",
            Self::Conflict => "conflicting window accesses within an epoch",
            Self::Unreceived => "message never received",
            Self::Synonyms => "types that match only on this machine",
            Self::Leak => "leak",
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub kind: FindingKind,
    /// The text after the title.
    pub context: String,
    pub calls: Vec<InvolvedCall>,
    /// For a hidden deadlock, the number of the release that ended it.
    pub release: Option<u32>,
}

/// A call that has a part in a finding.
#[derive(Serialize, Deserialize)]
pub struct InvolvedCall {
    /// The caller's rank in its job.
    pub rank: u32,
    /// Whether that is another job than the finder's.
    pub foreign: bool,
    pub call: u32,
    /// The file that holds the caller, and the address in it.
    pub code: Option<(OsString, u64)>,
    /// What the call does.
    pub words: String,
}

impl InvolvedCall {
    /// Where it is, for want of a line.
    pub fn address(&self) -> Option<String> {
        let (module, address) = self.code.as_ref()?;
        Some(format!("{}+{address:#x}", Path::new(module).display()))
    }
}

impl Finding {
    /// Its lines, without the last newline. `places` has the text for where each call is.
    pub fn describe(&self, places: &[Option<String>]) -> String {
        let severity = if self.kind.is_error() { "error" } else { "warning" };
        let mut text = format!("{severity}: {}{}", self.kind.title(), self.context);
        for (call, place) in self.calls.iter().zip(places) {
            let job = if call.foreign { " of another job" } else { "" };
            _ = write!(text, "\n  rank {}{job}: {}", call.rank, calls::name(call.call).unwrap_or("a call"));
            if let Some(place) = place {
                _ = write!(text, " at {}", place.replace(char::is_control, " "));
            }
            _ = write!(text, " {}", call.words);
        }
        text
    }
}
