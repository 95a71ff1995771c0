//! Sends each finding to the launcher, once for its call sites.

use std::ffi::{c_int, c_void};

use super::prelude::*;
use crate::job::control::finding::{Finding, InvolvedCall, MAX_FINDINGS};
use crate::job::has_launcher;

/// A rank sends so many errors, and as many warnings. Several may turn out to be on one line.
const SENT: usize = 4 * MAX_FINDINGS;

/// A call of some process.
#[derive(Clone, Copy)]
pub struct PeerCall(pub Peer, pub CallSite);

impl PeerCall {
    pub fn own(site: CallSite) -> Self {
        Self(engine().me(), site)
    }
}

/// Finds the program's communicator that has a context.
pub type FindComm = fn(Context) -> Option<&'static Comm>;

#[derive(Default)]
pub struct Reporter {
    find_comm: Option<FindComm>,
    /// The warnings, and the errors.
    seen: [FxHashSet<(FindingKind, Vec<CallSite>)>; 2],
    /// Whether no launcher will give the exit status.
    alone: bool,
}

impl Reporter {
    pub fn new(find_comm: FindComm) -> Self {
        Self { find_comm: Some(find_comm), seen: Default::default(), alone: !has_launcher() }
    }

    pub fn comm(&self, context: Context) -> Option<&'static Comm> {
        self.find_comm?(context)
    }

    /// Words that name the communicator with a context.
    pub fn on(&self, context: Context) -> String {
        match self.comm(context) {
            Some(comm) => format!(" on {}", comm.team().describe()),
            None if context == Context::WORLD => " on MPI_COMM_WORLD".into(),
            None if context == Context::SELF => " on MPI_COMM_SELF".into(),
            None => " on a communicator that has been freed".into(),
        }
    }

    /// `words` gives those after the title, and those for each call.
    pub fn report<const N: usize>(
        &mut self,
        kind: FindingKind,
        calls: [PeerCall; N],
        words: impl FnOnce(&Self) -> (String, [String; N]),
    ) {
        if self.is_new(kind, &calls) {
            let (context, words) = words(self);
            send(kind, context, &calls, &words, None);
        }
    }

    /// Reports one of this rank's calls. A deadlock that buffering hides has the number of the `release` that ended it.
    pub fn report_own(&mut self, kind: FindingKind, site: CallSite, words: String, release: Option<u32>) {
        if self.is_new(kind, &[PeerCall::own(site)]) {
            send(kind, String::new(), &[PeerCall::own(site)], &[words], release);
        }
    }

    /// Records a finding, and says whether it is to be sent.
    fn is_new(&mut self, kind: FindingKind, calls: &[PeerCall]) -> bool {
        let seen = &mut self.seen[usize::from(kind.is_error())];
        let is_new = seen.len() < SENT && seen.insert((kind, calls.iter().map(|call| call.1).collect()));
        if is_new && self.alone && kind.is_error() && seen.len() == 1 {
            fail_at_exit();
        }
        is_new
    }
}

fn send(kind: FindingKind, context: String, calls: &[PeerCall], words: &[String], release: Option<u32>) {
    let involved = |(&PeerCall(peer, site), words): (&PeerCall, &String)| {
        let (name, code) = (engine().name_of(peer), site.code(peer));
        let foreign = name.job != engine().job().seed;
        InvolvedCall { rank: name.rank, foreign, call: site.call, code, words: words.clone() }
    };
    let calls = calls.iter().zip(words).map(involved).collect();
    engine().job().report(Finding { kind, context, calls, release });
}

/// The finding that two signatures make, if any.
pub fn mismatch(signatures: SignatureMatch) -> Option<FindingKind> {
    match signatures {
        SignatureMatch::Good => None,
        SignatureMatch::Synonymous => Some(FindingKind::Synonyms),
        SignatureMatch::Bad => Some(FindingKind::Types),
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
