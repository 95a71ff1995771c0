//! Finds deadlocks that buffering hides.
//!
//! A call that MPI allows to wait for its partner is *held* until the partner's checker answers. If that makes
//! all ranks wait, the launcher releases the hold and the job goes on. It is an error once the answer
//! comes after all: a message that is never received, or a real deadlock, has a report of its own.

use std::time::{Duration, Instant};

use super::prelude::*;
use super::report::Reporter;
use crate::job::memory::deadlock_probe::HeldCall;
use crate::runtime::Awaited;

/// A hold times out, with no report, after so long. The launcher cannot tell a deadlock while any rank polls or computes.
const TIME_LIMIT: Duration = Duration::from_secs(4);
/// After so many timeouts, calls from that site are held no more.
const MOST_TIMEOUTS: u32 = 3;

/// Names a hold in the partner's answer.
pub type HoldId = u64;

#[derive(Clone, Copy)]
pub enum HeldFor {
    /// The receive of a message with this tag.
    Receiver(Peer, i32),
    /// All members of a communicator. Some collectives would wait for them anyway.
    Members { needed: bool },
}

#[derive(Clone, Copy)]
pub struct OpenHold {
    site: CallSite,
    partner: HeldFor,
    /// The number of the release that ended it.
    release: Option<u32>,
}

#[derive(Default)]
pub struct Holds {
    /// Those without an answer.
    open: FxHashMap<HoldId, OpenHold>,
    timeouts: FxHashMap<CallSite, u32>,
    issued: HoldId,
}

impl Holds {
    fn is_exempt(&self, site: CallSite) -> bool {
        self.timeouts.get(&site).is_some_and(|&timeouts| timeouts >= MOST_TIMEOUTS)
    }

    /// `None` if the call is not to be held.
    pub fn open(&mut self, site: CallSite, partner: HeldFor) -> Option<HoldId> {
        (engine().job().settings.deadlock && !self.is_exempt(site)).then(|| {
            self.issued += 1;
            self.open.insert(self.issued, OpenHold { site, partner, release: None });
            self.issued
        })
    }

    /// Nothing will wait for this answer.
    pub fn discard(&mut self, id: HoldId) {
        self.open.remove(&id);
    }

    pub fn answer(&mut self, id: HoldId, reporter: &mut Reporter) {
        let Some(OpenHold { site, partner, release: Some(release) }) = self.open.remove(&id) else {
            return;
        };
        let words = match partner {
            HeldFor::Receiver(to, tag) => {
                format!("ends only if MPI buffers its message to rank {} with tag {tag}", to.0)
            }
            HeldFor::Members { needed: false } => {
                "ends only if MPI does not make it wait for all ranks".into()
            }
            HeldFor::Members { needed: true } => return,
        };
        reporter.report_own(FindingKind::Buffering, site, words, Some(release));
    }

    /// Gives a hold that goes on. It ends with an answer, with a new `release`, or when its time since `began` is up.
    pub fn poll(&mut self, id: HoldId, release: Option<u32>, began: Instant) -> Option<OpenHold> {
        let hold = *self.open.get(&id)?;
        if release.is_some() {
            self.open.insert(id, OpenHold { release, ..hold });
            self.timeouts.insert(hold.site, MOST_TIMEOUTS);
        } else if self.is_exempt(hold.site) || began.elapsed() >= TIME_LIMIT {
            self.discard(id);
            let timeouts = self.timeouts.entry(hold.site).or_default();
            *timeouts = MOST_TIMEOUTS.min(*timeouts + 1);
        } else {
            return Some(hold);
        }
        None
    }

    /// Ends them all. With `trust`, released holds count as answered, since their answers might come too late.
    pub fn finish(&mut self, trust: bool, reporter: &mut Reporter) {
        for id in self.open.keys().copied().filter(|_| trust).collect::<Vec<_>>() {
            self.answer(id, reporter);
        }
        self.open.clear();
    }
}

impl OpenHold {
    pub fn awaited(self) -> Awaited {
        match self.partner {
            HeldFor::Receiver(to, tag) => {
                let call = calls::name(self.site.call).unwrap_or_default();
                let words = format!("rank {} to receive its {call} with tag {tag} (held by --check)", to.0);
                Awaited::Held(HeldCall::Send, words, Some(to))
            }
            HeldFor::Members { .. } => {
                Awaited::Held(HeldCall::Collective, "all ranks to call it (held by --check)".into(), None)
            }
        }
    }
}
