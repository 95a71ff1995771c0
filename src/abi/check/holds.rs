//! Finds deadlocks that buffering hides.
//!
//! A call that MPI allows to wait for its partner is *held* until the partner's checker answers. If that makes
//! all ranks wait, the launcher releases the hold and the job goes on. It is an error once the answer
//! comes after all: a message that is never received, or a real deadlock, has a report of its own.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::Checker;
use super::report::{Actor, Reporter};
use super::site::Site;
use crate::base::{Peer, calls};
use crate::diag::Awaited;
use crate::job::control::finding::FindingKind;
use crate::job::memory::deadlock_probe::HeldCall;
use crate::runtime::engine;
use crate::{diag, runtime};

/// A hold ends without a word after so long. The launcher cannot tell a deadlock while any rank polls or computes.
const PATIENCE: Duration = Duration::from_secs(4);
/// After so many such ends, calls from that place are held no more.
const STRIKES: u32 = 3;

/// Names a hold in the partner's answer.
pub type Ticket = u64;

#[derive(Clone, Copy)]
pub enum Partner {
    /// The receive of a message with this tag.
    Receiver(Peer, i32),
    /// All members of a communicator. Some collectives would wait for them anyway.
    Members { needed: bool },
}

#[derive(Clone, Copy)]
struct Hold {
    site: Site,
    partner: Partner,
    /// The number of the release that ended it.
    release: Option<u32>,
}

#[derive(Default)]
pub struct Holds {
    /// Those without an answer.
    open: FxHashMap<Ticket, Hold>,
    strikes: FxHashMap<Site, u32>,
    issued: Ticket,
}

impl Holds {
    fn spares(&self, site: Site) -> bool {
        self.strikes.get(&site).is_some_and(|&strikes| strikes >= STRIKES)
    }

    /// `None` if the call is not to be held.
    pub fn open(&mut self, site: Site, partner: Partner) -> Option<Ticket> {
        (engine().job().settings.deadlock && !self.spares(site)).then(|| {
            self.issued += 1;
            self.open.insert(self.issued, Hold { site, partner, release: None });
            self.issued
        })
    }

    /// Nothing will wait for this answer.
    pub fn discard(&mut self, ticket: Ticket) {
        self.open.remove(&ticket);
    }

    pub fn answer(&mut self, ticket: Ticket, reporter: &mut Reporter) {
        let Some(Hold { site, partner, release: release @ Some(_) }) = self.open.remove(&ticket) else {
            return;
        };
        let words = match partner {
            Partner::Receiver(to, tag) => {
                format!("ends only if MPI buffers its message to rank {} with tag {tag}", to.0)
            }
            Partner::Members { needed: false } => {
                "ends only if MPI does not make it wait for all ranks".into()
            }
            Partner::Members { needed: true } => return,
        };
        reporter.report_release(FindingKind::Buffering, release, [Actor::here(site)], || {
            (String::new(), [words])
        });
    }

    /// Ends them all. With `trust`, released holds count as answered, since their answers might come too late.
    pub fn finish(&mut self, trust: bool, reporter: &mut Reporter) {
        for ticket in self.open.keys().copied().filter(|_| trust).collect::<Vec<_>>() {
            self.answer(ticket, reporter);
        }
        self.open.clear();
    }
}

impl Hold {
    fn awaited(self) -> Awaited {
        match self.partner {
            Partner::Receiver(to, tag) => {
                let call = calls::name(self.site.call).unwrap_or_default();
                let words = format!("rank {} to receive its {call} with tag {tag} (held by --check)", to.0);
                Awaited::Held(HeldCall::Send, words, Some(to))
            }
            Partner::Members { .. } => {
                Awaited::Held(HeldCall::Collective, "all ranks to call it (held by --check)".into(), None)
            }
        }
    }
}

impl Checker {
    /// Waits for an answer, a release or the end of patience.
    pub(super) fn hold(&self, ticket: Ticket) {
        let witness = &engine().own_control_block().probe;
        let (began, before) = (Instant::now(), witness.last_release());
        runtime::wait(|| {
            let mut state = self.state();
            let holds = &mut state.holds;
            let Some(&hold) = holds.open.get(&ticket) else { return true };
            let release = witness.last_release();
            if release != before {
                holds.open.insert(ticket, Hold { release: Some(release), ..hold });
                holds.strikes.insert(hold.site, STRIKES);
            } else if holds.spares(hold.site) || began.elapsed() >= PATIENCE {
                holds.discard(ticket);
                holds
                    .strikes
                    .entry(hold.site)
                    .and_modify(|count| *count = STRIKES.min(*count + 1))
                    .or_insert(1);
            } else {
                drop(state);
                diag::awaiting(|| hold.awaited());
                return false;
            }
            true
        });
    }
}
