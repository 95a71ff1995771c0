//! The node proxy: it speaks PMI for a node's ranks, from their joining until the last has ended.
//!
//! It holds their connections, so a rank that has finalized may end in any way, and still counts as having entered
//! each barrier. Its ranks die with it.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::config::JobConfig;
use super::connection::{PmiConnection, deadline};
use super::detach::{is_told_to_end, say};
use super::pmix;
use crate::base::{Error, Result, calls, ensure, error};
use crate::job::control::socket::readable;
use crate::job::control::{codec, packet};
use crate::job::wait_graph::rank_list;
use crate::job::{JobMemory, MAX_ADDRESS, MpiStage, Notice, RankLink, UNFINALIZED, abort_status};

/// How long ranks have to print why they end, before the launcher is asked to stop the rest.
const TO_PRINT: Duration = Duration::from_secs(2);
/// A launcher that ends a job kills the ranks one by one. After this long, none looks like the cause.
const KILLING: Duration = Duration::from_millis(200);

const NODE_HAS_ENDED: &str = "warning: ranks that started MPI again have long waited to finalize. Under PMI that takes \
                              every node, and one whose ranks have all ended never comes";

/// One of the node's ranks.
pub struct LocalRank {
    pub rank: usize,
    pub link: RankLink,
    pub connection: PmiConnection,
}

impl LocalRank {
    /// Takes one notice. A link that fails counts as closed.
    fn receive(&mut self) -> Option<Notice> {
        Some(self.link.receive().inspect_err(|_| self.link.socket = None).ok()??.0)
    }

    /// Whether it has ended, or is about to.
    fn is_gone(&self) -> bool {
        self.link.is_exiting || self.link.socket.is_none()
    }

    fn has_died_inside(&self) -> bool {
        self.link.stage == MpiStage::Inside && self.link.socket.is_none()
    }

    fn let_exit(&self) {
        let _ = self.link.reply(&[], None);
    }
}

pub struct NodeProxy {
    pub config: JobConfig,
    pub here: u32,
    /// In the order of their ranks, once all have come.
    pub ranks: Vec<LocalRank>,
}

/// Asks the launcher to end the job with this status, for this reason.
type Abort = (u8, String);

impl NodeProxy {
    pub fn nodes(&self) -> u32 {
        self.config.node_of.iter().max().map_or(0, |last| last + 1)
    }

    /// The connection on which it puts and gets.
    pub fn connection(&mut self) -> &mut PmiConnection {
        &mut self.ranks[0].connection
    }

    pub fn put(&mut self, name: &str, value: &impl serde::Serialize) -> Result<()> {
        let first = &mut self.ranks[0];
        first.connection.put(first.rank, name, value)
    }

    pub fn barrier(&mut self) -> Result<()> {
        self.ranks.iter().try_for_each(|local| local.connection.enter_barrier())?;
        self.ranks.iter_mut().try_for_each(|local| local.connection.leave_barrier())
    }

    /// Ends a job that cannot start. The ranks give the reason as the error of their init.
    pub fn refuse(mut self, error: &Error) {
        let why = error.to_string();
        let reply = codec::encode(&packet::shortened(&why));
        self.ranks.iter().for_each(|local| _ = local.link.reply(&reply, None));
        self.await_ends(Some(Instant::now() + TO_PRINT));
        self.ranks.first().inspect(|local| local.connection.abort(1, &why));
    }

    /// Serves the ranks until all have ended, or the job has.
    pub fn serve(mut self, memory: &JobMemory) {
        let outcome = self.serve_until_abort(memory).unwrap_or_else(|error| {
            say(&format!("stopping the ranks on the node of rank {}: {error}", self.ranks[0].rank));
            Some((1, error.to_string()))
        });
        let Some((status, why)) = outcome else { return self.await_ends(None) };
        // A bridge ends with its rank.
        let speaker = self.ranks.iter().find(|local| !local.is_gone()).unwrap_or(&self.ranks[0]);
        speaker.connection.abort(status, &why);
        pmix::cancel_step();
        // Hydra would take a connection that closes first for a failure of its own kind.
        let _ = readable(vec![speaker.connection.socket()], Some(Instant::now() + TO_PRINT));
    }

    fn serve_until_abort(&mut self, memory: &JobMemory) -> Result<Option<Abort>> {
        let (mut in_barrier, mut warning, mut has_finalized) = (false, None, false);
        while !self.ranks.iter().all(LocalRank::is_gone) {
            if !in_barrier && self.ranks.iter().all(|local| local.link.in_fence || local.is_gone()) {
                self.enter_fence(memory)?;
                // No rank ends before the first fence after that with the addresses.
                let limit = deadline(self.config.settings.stall_warning).filter(|_| has_finalized);
                (in_barrier, warning, has_finalized) = (true, limit, !self.ranks[0].link.has_address);
            }
            let (linked, mut sockets) = self.links();
            sockets.extend((in_barrier || !pmix::is_used()).then(|| self.ranks[0].connection.socket()));
            let ready =
                readable(sockets, warning).map_err(|it| error!(Other, "cannot wait for them: {it}"))?;
            if ready.is_empty() && warning.take().is_some() {
                say(NODE_HAS_ENDED);
            }
            for index in ready {
                match linked.get(index).map(|&index| self.handle_notice(index, memory)) {
                    Some(None) => {}
                    Some(abort) => return Ok(abort),
                    None if in_barrier => {
                        self.complete_fence(memory)?;
                        (in_barrier, warning) = (false, None);
                    }
                    None => return Err(self.connection().unasked()),
                }
            }
        }
        // All have finalized, so a server that fails now spoils nothing.
        let finalize = |local: &mut LocalRank| local.connection.ask("finalize", "", "finalize_ack").map(drop);
        let _ = self.ranks.iter_mut().try_for_each(finalize);
        self.ranks.iter().for_each(LocalRank::let_exit);
        Ok(None)
    }

    /// The indices of the ranks whose processes live, and their links.
    fn links(&self) -> (Vec<usize>, Vec<BorrowedFd<'_>>) {
        let ranks = self.ranks.iter().enumerate();
        ranks.filter_map(|(index, local)| Some((index, local.link.socket.as_ref()?.as_fd()))).unzip()
    }

    fn handle_notice(&mut self, index: usize, memory: &JobMemory) -> Option<Abort> {
        match self.ranks[index].receive() {
            Some(Notice::Abort(code, why)) => return Some((abort_status(code), why)),
            Some(Notice::Quit) => return Some((0, String::new())),
            Some(Notice::Exit) if !self.ranks.iter().all(LocalRank::is_gone) => self.ranks[index].let_exit(),
            None if self.ranks[index].has_died_inside() => return Some(self.report_death(index, memory)),
            _ => {}
        }
        None
    }

    /// Tells the user of a rank that has ended inside MPI, unless that was the user's wish.
    fn report_death(&mut self, index: usize, memory: &JobMemory) -> Abort {
        let rank = self.ranks[index].rank;
        let (status, words) = if let Some(Ok(signal)) = memory.crash_signal(rank).map(Signal::try_from) {
            let call = calls::name(calls::current(&memory.status(rank).call));
            let call = call.map(|call| format!(" in {call}")).unwrap_or_default();
            (128 + signal as u8, format!("rank {rank} died of {signal}{call}"))
        } else {
            self.await_ends(Some(Instant::now() + KILLING));
            let dead =
                self.ranks.iter().filter(|local| local.has_died_inside()).map(|local| local.rank as u32);
            (1, format!("{} got killed, or {UNFINALIZED}", rank_list(&Vec::from_iter(dead))))
        };
        if is_told_to_end() {
            self.await_ends(Some(Instant::now() + self.config.settings.time_to_end()));
        } else {
            say(&words);
        }
        (status, words)
    }

    fn await_ends(&mut self, deadline: Option<Instant>) {
        while let (linked, sockets) = self.links()
            && !linked.is_empty()
            && let Ok(ready) = readable(sockets, deadline)
            && !ready.is_empty()
        {
            for index in ready {
                if let Some(Notice::Exit) = self.ranks[linked[index]].receive() {
                    self.ranks[linked[index]].let_exit();
                }
            }
        }
    }

    fn enter_fence(&mut self, memory: &JobMemory) -> Result<()> {
        ensure!(
            !pmix::is_used() || !self.ranks.iter().any(LocalRank::is_gone),
            Other,
            "some have started MPI again after others have ended, and under PMIx finalizing takes every rank"
        );
        if self.ranks[0].link.has_address {
            let addresses =
                Vec::from_iter(self.ranks.iter().map(|local| memory.addresses()[local.rank].get()));
            self.put(&format!("addrs{}", memory.fences()), &addresses)?;
        }
        self.ranks.iter().try_for_each(|local| local.connection.enter_barrier())
    }

    fn complete_fence(&mut self, memory: &JobMemory) -> Result<()> {
        self.ranks.iter_mut().try_for_each(|local| local.connection.expect("barrier_out").map(drop))?;
        if self.ranks[0].link.has_address {
            let (mut nodes, name) = (Vec::new(), format!("addrs{}", memory.fences()));
            for first in self.config.firsts() {
                let addresses = (first != self.ranks[0].rank).then(|| self.connection().get(first, &name));
                nodes.push(addresses.transpose()?.map(Vec::<Vec<u8>>::into_iter));
            }
            for (rank, &node) in self.config.node_of.iter().enumerate() {
                let Some(addresses) = &mut nodes[node as usize] else { continue };
                let address = addresses.next().unwrap_or_default();
                let is_address = (1..=MAX_ADDRESS).contains(&address.len());
                ensure!(is_address, Other, "rank {rank} has no network address");
                memory.addresses()[rank].set(&address);
            }
        }
        self.ranks.iter_mut().for_each(|local| local.link.in_fence = false);
        memory.complete_fence(self.ranks.iter().map(|local| local.rank));
        Ok(())
    }
}
