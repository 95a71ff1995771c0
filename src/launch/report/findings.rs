//! Tells the user what `--check` finds: each thing once for its places in the source, whichever ranks report it.

use std::collections::{HashSet, VecDeque};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::symbolizer::{SourceLocation, Symbolizer};
use crate::job::{Finding, FindingKind, InvolvedCall, MAX_FINDINGS};
use crate::launch::FIRST;

/// The reports of so many releases are kept.
const RELEASES: usize = 8;

/// A call's number, and the text for its place.
type CallAt = (u32, Option<String>);

#[derive(Serialize, Deserialize)]
pub struct LocatedFinding {
    job: usize,
    finding: Finding,
    /// The text for where each call is.
    places: Vec<Option<String>>,
}

#[derive(Default)]
pub struct Findings {
    symbolizer: Symbolizer,
    seen: HashSet<(FindingKind, Vec<CallAt>)>,
    /// Each counts to one beyond [`MAX_FINDINGS`].
    errors: usize,
    warnings: usize,
    /// Where the ranks stood at each release that no finding has shown yet.
    releases: VecDeque<(u32, String)>,
}

impl Findings {
    pub fn note_release(&mut self, number: u32, report: String) {
        self.releases.truncate(RELEASES - 1);
        self.releases.push_front((number, report));
    }

    /// Finds where the calls of a job's finding are, in the files of this machine.
    pub fn locate(&mut self, job: usize, finding: Finding) -> LocatedFinding {
        let places = finding.calls.iter().map(|call| place(&mut self.symbolizer, call)).collect();
        LocatedFinding { job, finding, places }
    }

    /// The message for a finding, if it needs one.
    pub fn tell(&mut self, LocatedFinding { job, finding, places }: LocatedFinding) -> Option<String> {
        let is_error = finding.kind.is_error();
        let (count, plural) =
            if is_error { (&mut self.errors, "errors") } else { (&mut self.warnings, "warnings") };
        if *count > MAX_FINDINGS {
            return None;
        }
        let mut key: Vec<_> =
            finding.calls.iter().map(|call| call.call).zip(places.iter().cloned()).collect();
        key.sort();
        if !self.seen.insert((finding.kind, key)) {
            return None;
        }
        *count += 1;
        if *count > MAX_FINDINGS {
            return Some(format!("--check shows no more than {MAX_FINDINGS} {plural}"));
        }
        let mut text = finding.describe(&places);
        if job != FIRST {
            text += &format!("\n  these are ranks of spawned job {job}");
        }
        let release = self.releases.iter().position(|release| Some(release.0) == finding.release);
        if let Some((_, report)) = release.and_then(|at| self.releases.remove(at)) {
            text += "\n  --check held such calls until their partners came, and let them go when all ranks waited:";
            text += &report.replace('\n', "\n  ");
        }
        Some(text)
    }

    /// Why the job has failed, if there were errors.
    pub fn verdict(&self) -> Option<String> {
        match self.errors {
            0 => None,
            1 => Some("--check found 1 error".into()),
            errors if errors > MAX_FINDINGS => Some(format!("--check found more than {MAX_FINDINGS} errors")),
            errors => Some(format!("--check found {errors} errors")),
        }
    }
}

fn place(symbolizer: &mut Symbolizer, call: &InvolvedCall) -> Option<String> {
    let (module, address) = call.code.as_ref()?;
    match symbolizer.find(Path::new(module), *address) {
        SourceLocation { line: Some((file, line)), .. } => Some(format!("{file}:{line}")),
        SourceLocation { function: Some(name), .. } => Some(format!("{} (in {name})", call.address()?)),
        _ => call.address(),
    }
}
