//! Serves ranks whose program runs on another MPI. They join, meet and leave through PMI, and are judged like others.

use std::io;

use super::state::RunningJob;
use crate::job::MpiStage;
use crate::launch::server::pmi::request::PmiRequest;
use crate::launch::{Claimant, Events, Fault};

impl RunningJob {
    /// Answers all that a rank has asked, up to a fault.
    pub(super) fn serve_pmi(&mut self, rank: usize, events: &Events) -> io::Result<Option<Fault>> {
        while let Some(Some(client)) = self.pmi.clients.get_mut(rank) {
            let entry = &mut self.table.entries[rank];
            let Ok(request) = client.receive() else {
                self.pmi.clients[rank] = None;
                entry.foreign = None;
                break;
            };
            let is_inside = self.table.is_foreign && self.table.welcomed && entry.is_inside();
            // Another release of rmpi gives itself away with the first thing that its rank 0 puts.
            self.pmi.has_run_foreign |=
                self.plan.world(rank) == 0 && request.as_ref().is_some_and(PmiRequest::is_past_start);
            match request {
                None => break,
                Some(PmiRequest::Init) => {
                    let pid = client.sender;
                    // The program before it may have ended since the last look.
                    if let Some(fault) = self.table.listen(rank, events)? {
                        return Ok(Some(fault));
                    }
                    self.arrive(rank, Claimant::Foreign(pid), events)?;
                }
                Some(PmiRequest::Abort(code)) => return Ok(Some(Fault::Aborted(code, String::new()))),
                Some(PmiRequest::OtherRelease(version)) => return Ok(Some(Fault::Mismatch(version))),
                Some(PmiRequest::Unsupported(line)) => return Ok(Some(Fault::Unserved(line))),
                Some(request) if !is_inside => {
                    let request = format!("{request:?} before `init` or after `finalize`");
                    return Ok(Some(Fault::Unserved(request)));
                }
                Some(PmiRequest::KvsQuery(query)) => {
                    let answer = self.pmi.answer(query, self.plan.image(rank).app);
                    self.pmi.clients[rank].iter().for_each(|client| client.answer(&answer));
                }
                Some(PmiRequest::Barrier) => entry.link.in_fence = true,
                Some(PmiRequest::Finalize) => {
                    entry.link.stage = MpiStage::Finalized;
                    entry.foreign = None;
                    client.answer("finalize_ack rc=0");
                }
            }
        }
        if self.table.is_foreign && self.plan.share.is_none() && self.is_in_fence() {
            let data = self.fence_data();
            self.complete_fence(&data);
        }
        Ok(None)
    }

    /// The text for the user, once a program has run on another MPI. Only one node has them.
    pub fn foreign_notice(&self) -> Option<String> {
        self.pmi.has_run_foreign.then(|| {
            "the program runs as one job, but on its own MPI and not on rmpi: it carries that MPI, is set-user-ID, or \
             has lost LD_AUDIT. Rebuild it with `rmpirun cc` to use rmpi".into()
        })
    }
}
