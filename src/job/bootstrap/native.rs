//! Joining a job of `rmpirun`, with the ticket from the environment or from an ancestor.
//!
//! The launcher says which process holds a rank. One that the holder starts is a singleton.

use std::env::var_os;
use std::ffi::CString;
use std::sync::atomic::Ordering::Relaxed;

use super::method::{Bootstrap, IS_DEBUGGED, Joined};
use super::{ancestry, handshake};
use crate::base::{Result, ensure, environ, error};
use crate::job::control::{codec, link, socket, ticket};
use crate::job::{HOLDER, HelloReply, JobAddress, RankTicket, VersionTag, stdio};

const VARIABLE: &str = RankTicket::VARIABLE;

pub struct Native;

impl Bootstrap for Native {
    fn offer(&self) -> Result<Option<usize>> {
        Ok(find_ticket()?.map(|ticket| ticket.rank as usize))
    }

    fn join(&self) -> Result<Option<Joined>> {
        ancestry::refuse_other_launchers(true)?;
        if !ticket::is_set() {
            stdio::buffer_stdout_by_line();
        }
        withdraw_offers();
        let Some(ticket) = find_ticket()?.filter(|_| become_holder()) else { return Ok(None) };
        let (rank, RankTicket { launcher, secret, .. }) = (ticket.rank as usize, ticket);
        let socket = socket::dial(&ticket::socket_name(launcher)).map_err(|cause| {
            error!(
                Other,
                "rank {rank} cannot reach its launcher ({cause}): rmpirun must still run, as the same user and in \
                 the same network namespace; set {VARIABLE} empty to run alone"
            )
        })?;
        let (packet, file) =
            handshake::hello(&socket, ticket, None).map_err(|cause| handshake::lost(rank, cause))?;
        let (reply, granted) = codec::split::<HelloReply>(&packet).ok_or_else(|| {
            error!(Other, "the launcher did not admit rank {rank}: it has ended, or {VARIABLE} was changed")
        })?;
        if reply.taken != 0 {
            return Ok(None);
        }
        let ours = VersionTag::ours();
        ensure!(reply.version == ours, Other, "this program {}", ours.mismatch(reply.version));
        let joined = handshake::accept(&socket, rank, granted, file)?;
        link::keep(socket, None);
        IS_DEBUGGED.store(joined.info.settings.debug == Some(rank), Relaxed);
        let address = JobAddress { launcher, secret, seed: joined.info.seed, size: joined.info.size };
        Ok(Some(Joined { address: Some(address), ..joined }))
    }
}

/// The ticket that this process was given, or that a wrapper has taken from it. An empty variable asks for none.
fn find_ticket() -> Result<Option<RankTicket>> {
    let Some(text) = var_os(VARIABLE) else { return ancestry::recovered_ticket() };
    let garbled = || error!(Other, "{VARIABLE} is not as rmpirun set it; set it empty to run alone");
    (!text.is_empty()).then(|| text.to_str().and_then(RankTicket::parse).ok_or_else(garbled)).transpose()
}

/// Sets [`HOLDER`] to this process. False if an ancestor has set it.
fn become_holder() -> bool {
    let own = std::process::id().to_string();
    if let Some(holder) = var_os(HOLDER) {
        return holder == *own;
    }
    let entry = CString::new(format!("{HOLDER}={own}")).expect("a name and a number hold no NUL");
    environ::add([&*Box::leak(entry.into_boxed_c_str())]);
    true
}

/// Keeps our launcher's offers to other MPIs from the programs that this process starts, which are singletons.
pub fn withdraw_offers() {
    if ticket::has_own_pmi() {
        for name in ["PMI_FD", ticket::STOP_OPEN_MPI[0]] {
            // SAFETY: glibc moves the later entries up and frees nothing, so another thread's `getenv` stays valid.
            unsafe { std::env::remove_var(name) };
        }
    }
}
