//! Sends each finding to the launcher, once for its places.

use std::ffi::{c_int, c_void};

use rustc_hash::FxHashSet;

use super::site::Site;
use crate::abi::comm;
use crate::base::Peer;
use crate::datatype::SignatureMatch;
use crate::job::control::finding::{Finding, FindingKind, InvolvedCall, MAX_FINDINGS};
use crate::job::has_launcher;
use crate::runtime::{Context, engine};

/// A rank sends so many errors, and as many warnings. Several may turn out to be on one line.
const SENT: usize = 4 * MAX_FINDINGS;

/// A call of some process.
#[derive(Clone, Copy)]
pub struct Actor(pub Peer, pub Site);

impl Actor {
    pub fn here(site: Site) -> Self {
        Self(engine().me(), site)
    }
}

pub struct Reporter {
    /// The warnings, and the errors.
    seen: [FxHashSet<(FindingKind, Vec<Site>)>; 2],
    /// Whether no launcher will give the exit status.
    alone: bool,
}

impl Reporter {
    pub fn new() -> Self {
        Self { seen: Default::default(), alone: !has_launcher() }
    }

    /// `words` gives those after the title, and those for each actor.
    pub fn report<const N: usize>(
        &mut self,
        kind: FindingKind,
        actors: [Actor; N],
        words: impl FnOnce() -> (String, [String; N]),
    ) {
        self.report_release(kind, None, actors, words);
    }

    pub fn report_release<const N: usize>(
        &mut self,
        kind: FindingKind,
        release: Option<u32>,
        actors: [Actor; N],
        words: impl FnOnce() -> (String, [String; N]),
    ) {
        let seen = &mut self.seen[usize::from(kind.is_error())];
        if seen.len() == SENT || !seen.insert((kind, actors.map(|actor| actor.1).into())) {
            return;
        }
        if self.alone && kind.is_error() && seen.len() == 1 {
            fail_at_exit();
        }
        let (engine, (context, words)) = (engine(), words());
        let act = |(Actor(peer, site), words): (Actor, String)| {
            let (name, code) = (engine.name_of(peer), site.code(peer));
            InvolvedCall {
                rank: name.rank,
                foreign: name.job != engine.job().seed,
                call: site.call,
                code,
                words,
            }
        };
        let acts = actors.into_iter().zip(words).map(act).collect();
        engine.job().report(Finding { kind, context, calls: acts, release });
    }
}

/// The finding that two signatures make, if any.
pub fn misfit(fit: SignatureMatch) -> Option<FindingKind> {
    match fit {
        SignatureMatch::Good => None,
        SignatureMatch::Synonymous => Some(FindingKind::Synonyms),
        SignatureMatch::Bad => Some(FindingKind::Types),
    }
}

/// Words that name the communicator with a context.
pub fn on(context: Context) -> String {
    match comm::by_context(context) {
        Some(comm) => format!(" on {}", comm.team().describe()),
        None if context == Context::WORLD => " on MPI_COMM_WORLD".into(),
        None if context == Context::SELF => " on MPI_COMM_SELF".into(),
        None => " on a communicator that has been freed".into(),
    }
}

/// Turns this process's exit with success into a failure, but not that of a child.
fn fail_at_exit() {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn handler(status: c_int, pid: *mut c_void) {
        if status == 0 && pid.addr() == std::process::id() as usize {
            // SAFETY: glibc lets a handler exit again. The other handlers still run, and the last status counts.
            unsafe { libc::exit(1) }
        }
    }
    // SAFETY: the library is never unloaded.
    unsafe { on_exit(handler, std::ptr::without_provenance_mut(std::process::id() as usize)) };
}
