//! Serves ranks whose program runs on another MPI. They join, meet and leave through PMI, and are judged like others.

use std::io;

use super::RunningJob;
use super::programs::Arrival;
use crate::base::Peer;
use crate::launch::events::Events;
use crate::launch::report::fault::Fault;
use crate::launch::server::pmi::{KvsServer, PmiRequest};
use crate::launch::server::process_table::MpiStage;
use crate::topo::Locality;

impl RunningJob {
    /// Answers all that a rank has asked, up to a fault.
    pub(super) fn serve_pmi(&mut self, rank: usize, events: &Events) -> io::Result<Option<Fault>> {
        while let Some(Some(client)) = self.clients.get_mut(rank) {
            let member = &mut self.table.entries[rank];
            let Ok(request) = client.receive() else {
                self.clients[rank] = None;
                member.forget_foreign();
                break;
            };
            let is_inside = self.table.is_foreign && self.table.welcomed && member.stage == MpiStage::Inside;
            // Another release of rmpi gives itself away with the first thing that its rank 0 puts.
            self.has_run_foreign |=
                self.plan.world(rank) == 0 && request.as_ref().is_some_and(PmiRequest::is_past_start);
            match request {
                None => break,
                Some(PmiRequest::Init) => {
                    let pid = client.sender;
                    // The program before it may have ended since the last look.
                    if let Some(fault) = self.table.listen(rank, events)? {
                        return Ok(Some(fault));
                    }
                    self.arrive(rank, Arrival::Foreign(pid), events)?;
                }
                Some(PmiRequest::Abort(code)) => return Ok(Some(Fault::Aborted(code, String::new()))),
                Some(PmiRequest::OtherRelease(greeting)) => return Ok(Some(Fault::Mismatch(greeting))),
                Some(PmiRequest::Unsupported(line)) => return Ok(Some(Fault::Unserved(line))),
                Some(request) if !is_inside => {
                    return Ok(Some(Fault::Unserved(format!(
                        "{request:?} before `init` or after `finalize`"
                    ))));
                }
                Some(PmiRequest::Query(query)) => {
                    client.answer(&self.store.answer(query, self.plan.image(rank).app))
                }
                Some(PmiRequest::Barrier) => member.in_fence = true,
                Some(PmiRequest::Finalize) => {
                    member.stage = MpiStage::Finalized;
                    member.forget_foreign();
                    client.answer("finalize_ack rc=0");
                }
            }
        }
        if self.table.is_foreign && self.plan.share.is_none() && self.is_in_fence() {
            let cards = self.fence_data();
            self.complete_fence(&cards);
        }
        Ok(None)
    }

    /// Answers each rank's `init`.
    pub(super) fn welcome_foreign(&mut self, locality: &Locality, universe: usize) {
        let node_of =
            Vec::from_iter((0..self.plan.world_size()).map(|rank| locality.node(Peer(rank as u32))));
        self.store = KvsServer::new(self.table.address.seed, universe, &node_of);
        for client in self.clients.iter().flatten() {
            client.answer("response_to_init rc=0 pmi_version=1 pmi_subversion=1");
        }
    }

    /// Completes a barrier, to which all nodes have brought these.
    pub(super) fn leave_barrier(&mut self, brought: &[Vec<u8>]) {
        brought.iter().filter(|bytes| !bytes.is_empty()).for_each(|bytes| self.store.add(bytes));
        for (member, client) in self.table.entries.iter().zip(&self.clients) {
            client.iter().filter(|_| member.in_fence).for_each(|client| client.answer("barrier_out rc=0"));
        }
    }

    /// The words for the user, once a program has run on another MPI. Only one node has them.
    pub fn foreign_notice(&self) -> Option<String> {
        self.has_run_foreign.then(|| {
            "the program runs as one job, but on its own MPI and not on rmpi: it carries that MPI, is set-user-ID, or \
             has lost LD_AUDIT. Rebuild it with `rmpirun cc` to use rmpi".into()
        })
    }
}
