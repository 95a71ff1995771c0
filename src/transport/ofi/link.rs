//! The state of the link to one peer, and how a dead one is told from a slow one.

use std::collections::VecDeque;
use std::time::Duration;

use super::bounce::BounceBuffer;
use super::flow_control::FlowControl;
use crate::base::slab::Slab;
use crate::net::{FabricAddress, OfiEndpoint};
use crate::transport::completion::PendingReply;

/// After refusals in so many checks, there is one attempt for each check. If the peer has ended, each is a new connection.
const REFUSED_CHECKS: u32 = 4;

#[derive(Default)]
pub struct PeerLink {
    pub address: FabricAddress,
    pub flow: FlowControl,
    /// Frames that have not gone. The last takes more records.
    pub queue: VecDeque<BounceBuffer>,
    /// Whether it is among the links that have something to send.
    pub is_held: bool,
    /// Frames that came before their turn, with their numbers.
    pub early: Vec<(u32, BounceBuffer)>,
    /// The replies that the peer owes, each with its bytes, and the sum of those with their headers.
    pub replies: Slab<(PendingReply, usize)>,
    pub owed: usize,
    /// Whether somebody has found no room, and may sleep until there is some.
    pub is_awaited: bool,
    /// The helper's checks since anything last moved, while something was on its way.
    pub silent_checks: u32,
    /// What that was when the peer's last frame came.
    pub answered_at: u32,
    /// Why a frame was lost, and whether the helper has seen that.
    pub failure: Option<(String, bool)>,
    /// Whether the provider has refused an operation since the helper's last check.
    pub is_refused: bool,
    /// The checks in a row that found it so, with no sign of the peer.
    pub refused_checks: u32,
}

impl PeerLink {
    /// Whether the next attempt waits for the next check.
    pub fn is_paused(&self) -> bool {
        self.is_refused && self.refused_checks >= REFUSED_CHECKS
    }

    /// Notes a sign of the peer. Without `progress` it shows no more than a connection, which providers open anew after
    /// they have lost one.
    pub fn note_contact(&mut self, progress: bool) {
        self.silent_checks = if progress { 0 } else { self.silent_checks };
        (self.answered_at, self.is_refused, self.refused_checks) = (self.silent_checks, false, 0);
    }

    /// Counts one of the helper's checks.
    pub fn count_check(&mut self, is_reading: bool) {
        let is_refused = std::mem::take(&mut self.is_refused);
        self.refused_checks = if is_refused { self.refused_checks.saturating_add(1) } else { 0 };
        if is_reading || self.flow.unconfirmed() > 0 || !self.queue.is_empty() || self.failure.is_some() {
            self.silent_checks += 1;
        } else {
            (self.silent_checks, self.answered_at) = (0, 0);
        }
    }

    /// Why nothing has moved for so long. `cause` is the provider's last failure.
    pub fn explain_silence(&self, endpoint: &OfiEndpoint, cause: Option<&str>, timeout: Duration) -> String {
        let time = format!("{} s (--link-timeout)", timeout.as_secs_f64());
        // A peer that answers the probes lives, so what is on its way has been lost.
        if self.answered_at > 0 && self.answered_at + 2 >= self.silent_checks {
            let cause = cause.unwrap_or("a connection broke, or a send buffer cannot be read");
            format!("it answers, but a transfer has been missing for {time}: {cause}")
        } else if self.flow.is_known {
            format!("it has not answered for {time}")
        } else {
            let (provider, interface) = (&endpoint.info().provider, &endpoint.info().domain);
            format!(
                "it has not answered for {time}, and never has over {provider} on {interface}; check the firewall, \
                 and that all nodes use one provider (FI_PROVIDER) and the right interface (FI_TCP_IFACE)"
            )
        }
    }
}
