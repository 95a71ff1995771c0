//! The two times at which all ranks of a job on several nodes meet without the network: when they swap
//! their network addresses, and before they leave.
//!
//! A rank asks whoever started it. Once all have asked, that one calls [`JobMemory::enter_fence`] on each node.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Membership;
use super::control::codec::{Notice, shortened};
use super::membership::{has_launcher, notify};
use crate::base::error::ensure;
use crate::base::{Peer, Result};
use crate::shm::Shared;

/// The longest network address.
pub const MAX_ADDRESS: usize = 64;

/// A rank's network address in a node's table: its length, then its bytes.
#[repr(C)]
pub struct AddressSlot([AtomicU64; 1 + MAX_ADDRESS / 8]);

// SAFETY: only atomics.
unsafe impl Shared for AddressSlot {}

impl AddressSlot {
    pub fn get(&self) -> Vec<u8> {
        let bytes = self.0[1..].iter().flat_map(|word| word.load(Relaxed).to_ne_bytes());
        bytes.take(self.0[0].load(Relaxed) as usize).collect()
    }

    /// Others read it after the next assembly.
    pub fn set(&self, address: &[u8]) {
        let mut words = [address.len() as u64; 1 + MAX_ADDRESS / 8];
        bytemuck::cast_slice_mut(&mut words[1..])[..address.len()].copy_from_slice(address);
        self.0.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
    }
}

/// An assembly that this rank has come to.
pub struct JobFence<'a> {
    job: &'a Membership,
    before: u32,
}

impl JobFence<'_> {
    /// Whether all ranks have come. The rank's alarm rings when they have.
    pub fn is_complete(&self) -> bool {
        self.job.memory.fences() != self.before
    }
}

impl Membership {
    /// Whether the job has ranks on other nodes.
    pub fn spans_nodes(&self) -> bool {
        self.locality.nodes() > 1
    }

    /// Comes to the next assembly.
    pub fn enter_fence(&self) -> JobFence<'_> {
        let before = self.memory.fences();
        notify(&Notice::Fence, None);
        JobFence { job: self, before }
    }

    /// Publishes this rank's network address, and waits until this node has everybody's.
    pub fn exchange_addresses(&self, address: &[u8]) -> Result<()> {
        let len = address.len();
        ensure!(
            len <= MAX_ADDRESS,
            Other,
            "the network's addresses have {len} bytes, and the limit is {MAX_ADDRESS}"
        );
        self.memory.addresses()[self.rank].set(address);
        let (assembly, alarm) = (self.enter_fence(), &self.memory.control_blocks()[self.rank].wakeup);
        loop {
            let armed = alarm.arm();
            if assembly.is_complete() {
                return Ok(());
            }
            alarm.sleep(armed, Duration::from_millis(250));
        }
    }

    /// Reports that a rank on another node has not answered for `--link-timeout`, or that the way to it has
    /// failed. It may be called again and again. The launcher ends the job, unless that rank is only stopped.
    pub fn report_unreachable(&self, peer: Peer, why: &str) {
        if !(has_launcher()
            && notify(&Notice::Unreachable { peer: peer.0, why: shortened(why).into() }, None))
        {
            let host = self.locality.host(self.locality.node(peer));
            self.abort(1, &format!("cannot reach rank {} on {host}: {why}", peer.0));
        }
    }
}
