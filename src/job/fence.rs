//! The job fence: a barrier of all ranks of a job on several nodes, which needs no network, like `PMIx_Fence`.
//!
//! There is one to exchange network addresses, and one before the ranks finalize. A rank enters by a notice to its
//! launcher or node proxy. When all have, that process calls [`JobMemory::complete_fence`](super::JobMemory).

use std::time::Duration;

use super::control::link::notify;
use super::control::packet::shortened;
use super::membership::Membership;
use super::{MAX_ADDRESS, Notice, has_launcher};
use crate::base::error::ensure;
use crate::base::{Peer, Result};

/// A fence that this rank has entered.
pub struct JobFence<'a> {
    job: &'a Membership,
    before: u32,
}

impl JobFence<'_> {
    /// Whether all ranks have entered. The rank is woken when they have.
    pub fn is_complete(&self) -> bool {
        self.job.memory.fences() != self.before
    }
}

impl Membership {
    /// Whether the job has ranks on other nodes.
    pub fn spans_nodes(&self) -> bool {
        self.locality.nodes() > 1
    }

    pub fn enter_fence(&self) -> JobFence<'_> {
        let before = self.memory.fences();
        notify(&Notice::Fence, None);
        JobFence { job: self, before }
    }

    /// Publishes this rank's network address, and waits until this node has everybody's.
    pub fn exchange_addresses(&self, address: &[u8]) -> Result<()> {
        let (len, limit) = (address.len(), MAX_ADDRESS);
        ensure!(len <= limit, Other, "the network's addresses have {len} bytes, and the limit is {limit}");
        self.memory.addresses()[self.rank].set(address);
        let (fence, wakeup) = (self.enter_fence(), &self.memory.control_blocks()[self.rank].wakeup);
        loop {
            let armed = wakeup.arm();
            if fence.is_complete() {
                return Ok(());
            }
            wakeup.sleep(armed, Duration::from_millis(250));
        }
    }

    /// Reports that a rank on another node has not answered for `--link-timeout`, or that the way to it has
    /// failed. It may be called again and again. The launcher ends the job, unless that rank is only stopped.
    pub fn report_unreachable(&self, peer: Peer, why: &str) {
        let notice = Notice::Unreachable(peer.0, shortened(why).into());
        if !(has_launcher() && notify(&notice, None)) {
            let host = self.locality.host(self.locality.node(peer));
            self.abort(1, &format!("cannot reach rank {} on {host}: {why}", peer.0));
        }
    }
}
