//! The process that speaks PMI for a node's ranks, from their joining until the last has ended.
//!
//! It holds their connections, so a rank that has finalized may end in any way, and still counts as having come
//! to each barrier. Its ranks are tethered to it.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::Signal;

use super::connection::{Connection, deadline};
use super::detach::{is_told_to_end, say};
use super::kvs::KvsClient;
use crate::base::error::{ensure, error};
use crate::base::{Error, Result, Settings, calls};
use crate::diag::crash;
use crate::job::control::codec::{self, Notice, retry};
use crate::job::control::socket;
use crate::job::fence::MAX_ADDRESS;
use crate::job::{JobMemory, UNFINALIZED, abort_status, wait_graph};

/// How long ranks have to print why they end, before the launcher is asked to stop the rest.
const LAST_WORDS: Duration = Duration::from_secs(2);
/// A launcher that ends a job kills the ranks one by one. After this long, none looks like the cause.
const KILLING: Duration = Duration::from_millis(200);

/// The indices of the files that are readable or closed, rising. None are if the deadline comes first.
pub fn readable<'a>(
    files: impl Iterator<Item = BorrowedFd<'a>>,
    deadline: Option<Instant>,
) -> nix::Result<Vec<usize>> {
    let mut files: Vec<_> = files.map(|file| PollFd::new(file, PollFlags::POLLIN)).collect();
    retry(|| poll(&mut files, socket::time_until(deadline)))?;
    Ok((0..files.len()).filter(|&index| files[index].any() != Some(false)).collect())
}

/// One of the node's ranks.
pub struct LocalRank {
    pub rank: usize,
    /// None once its process has ended.
    link: Option<OwnedFd>,
    tether: Option<OwnedFd>,
    connection: Connection,
    inside: bool,
    assembling: bool,
    /// Whether it has finalized, and has ended or is about to.
    gone: bool,
}

impl LocalRank {
    pub fn new(rank: usize, link: OwnedFd, connection: Connection) -> Self {
        Self {
            rank,
            link: Some(link),
            tether: None,
            connection,
            inside: true,
            assembling: false,
            gone: false,
        }
    }

    /// If the rank has died meanwhile, its link will tell.
    pub fn answer(&self, packet: &[u8], file: Option<BorrowedFd<'_>>) {
        if let Some(link) = &self.link {
            let _ = codec::send(link.as_fd(), [packet, &[]], file);
        }
    }

    /// Takes one notice from a link that is readable. `None` is its end.
    fn listen(&mut self) -> Option<Notice> {
        let (packet, file) = codec::receive(self.link.as_ref()?.as_fd()).unwrap_or_default();
        let notice = codec::decode(&packet);
        match notice {
            Some(Notice::ParentDeathPipe) => self.tether = file,
            Some(Notice::Leave) => self.inside = false,
            Some(Notice::Rejoin) => self.inside = true,
            Some(Notice::Fence) => self.assembling = true,
            Some(Notice::Exit) => self.gone = true,
            Some(_) => {}
            None => (self.link, self.gone) = (None, true),
        }
        notice
    }
}

pub struct NodeProxy<'a> {
    pub store: &'a KvsClient,
    pub node_of: &'a [u32],
    pub here: u32,
    /// In the order of their ranks, once all have come.
    pub ranks: Vec<LocalRank>,
    settings: Settings,
}

/// Asks the launcher to end the job with this status, for this reason.
type Abort = (u8, String);

impl<'a> NodeProxy<'a> {
    pub fn new(store: &'a KvsClient, settings: Settings, node_of: &'a [u32], here: u32) -> Self {
        Self { store, node_of, here, ranks: Vec::new(), settings }
    }

    pub fn nodes(&self) -> u32 {
        self.node_of.iter().max().map_or(0, |last| last + 1)
    }

    pub fn ranks_of(&self, node: u32) -> Vec<usize> {
        (0..self.node_of.len()).filter(|&rank| self.node_of[rank] == node).collect()
    }

    /// The one on which it puts and gets.
    pub fn connection(&mut self) -> &mut Connection {
        &mut self.ranks[0].connection
    }

    pub fn barrier(&mut self) -> Result<()> {
        self.ranks.iter().try_for_each(|seat| seat.connection.enter_barrier())?;
        self.ranks.iter_mut().try_for_each(|seat| seat.connection.leave_barrier())
    }

    /// Ends a job that cannot start. The ranks give the reason as the error of their init.
    pub fn refuse(mut self, error: &Error) {
        let why = error.to_string();
        self.ranks.iter().for_each(|seat| seat.answer(&codec::encode(&codec::shortened(&why)), None));
        self.await_ends(Some(Instant::now() + LAST_WORDS));
        self.ranks.first().inspect(|seat| seat.connection.abort(1, &why));
    }

    /// Serves the ranks until all have ended, or the job has.
    pub fn serve(mut self, memory: &JobMemory) {
        let outcome = self.attend(memory).unwrap_or_else(|error| {
            say(&format!("stopping the ranks on the node of rank {}: {error}", self.ranks[0].rank));
            Some((1, error.to_string()))
        });
        let Some((status, why)) = outcome else { return self.await_ends(None) };
        self.connection().abort(status, &why);
        // Hydra would take a connection that closes first for a failure of its own kind.
        let _ = readable([self.connection().as_fd()].into_iter(), Some(Instant::now() + LAST_WORDS));
    }

    fn attend(&mut self, memory: &JobMemory) -> Result<Option<Abort>> {
        let (mut in_barrier, mut warning) = (false, None);
        while self.ranks.iter().any(|seat| !seat.gone) {
            if !in_barrier && self.ranks.iter().all(|seat| seat.assembling || seat.gone) {
                self.begin_assembly(memory)?;
                // No rank ends before the second assembly, which is the first before leaving.
                (in_barrier, warning) =
                    (true, deadline(self.settings.stall_warning).filter(|_| memory.fences() > 1));
            }
            let linked = self.linked();
            let links = self.ranks.iter().filter_map(|seat| seat.link.as_ref().map(AsFd::as_fd));
            let ready = readable(links.chain([self.ranks[0].connection.as_fd()]), warning)
                .map_err(|cause| error!(Other, "cannot wait for them: {cause}"))?;
            if ready.is_empty() && warning.take().is_some() {
                say(
                    "warning: ranks that started MPI again have long waited to finalize. Under PMI that takes \
                     every node, and one whose ranks have all ended never comes",
                );
            }
            for index in ready {
                match linked.get(index) {
                    Some(&seat) => {
                        if let Some(abort) = self.hear(seat, memory) {
                            return Ok(Some(abort));
                        }
                    }
                    None if in_barrier => {
                        self.end_assembly(memory)?;
                        (in_barrier, warning) = (false, None);
                    }
                    None => return Err(self.connection().intrusion()),
                }
            }
        }
        // All have finalized, so a server that fails now spoils nothing.
        let _ = self
            .ranks
            .iter_mut()
            .try_for_each(|seat| seat.connection.ask("finalize", "", "finalize_ack").map(drop));
        self.ranks.iter().for_each(|seat| seat.answer(&[0], None));
        Ok(None)
    }

    /// The seats whose processes live.
    fn linked(&self) -> Vec<usize> {
        (0..self.ranks.len()).filter(|&seat| self.ranks[seat].link.is_some()).collect()
    }

    fn hear(&mut self, seat: usize, memory: &JobMemory) -> Option<Abort> {
        match self.ranks[seat].listen() {
            Some(Notice::Abort { code, why }) => return Some((abort_status(code), why)),
            Some(Notice::Quit) => return Some((0, String::new())),
            Some(Notice::Exit) if self.ranks.iter().any(|seat| !seat.gone) => {
                self.ranks[seat].answer(&[0], None)
            }
            None if self.ranks[seat].inside => return Some(self.mourn(self.ranks[seat].rank, memory)),
            _ => {}
        }
        None
    }

    /// Tells the user of a rank that has ended inside MPI, unless that was the user's wish.
    fn mourn(&mut self, rank: usize, memory: &JobMemory) -> Abort {
        let (status, words) = match crash::signal(memory, rank).map(Signal::try_from) {
            Some(Ok(signal)) => {
                let call = calls::name(calls::current(&memory.status(rank).call));
                let call = call.map(|call| format!(" in {call}")).unwrap_or_default();
                (128 + signal as u8, format!("rank {rank} died of {signal}{call}"))
            }
            _ => {
                self.await_ends(Some(Instant::now() + KILLING));
                let dead = self.ranks.iter().filter(|seat| seat.inside && seat.link.is_none());
                let dead: Vec<_> = dead.map(|seat| seat.rank as u32).collect();
                (1, format!("{} got killed, or {UNFINALIZED}", wait_graph::rank_list(&dead)))
            }
        };
        if is_told_to_end() {
            self.await_ends(Some(Instant::now() + self.settings.time_to_end()));
        } else {
            say(&words);
        }
        (status, words)
    }

    /// Waits until the ranks' processes have ended.
    fn await_ends(&mut self, deadline: Option<Instant>) {
        while let linked @ [_, ..] = &self.linked()[..] {
            let links = self.ranks.iter().filter_map(|seat| seat.link.as_ref().map(AsFd::as_fd));
            let Some(ready) = readable(links, deadline).ok().filter(|ready| !ready.is_empty()) else {
                return;
            };
            for index in ready {
                let seat = &mut self.ranks[linked[index]];
                if let Some(Notice::Exit) = seat.listen() {
                    seat.answer(&[0], None);
                }
            }
        }
    }

    fn begin_assembly(&mut self, memory: &JobMemory) -> Result<()> {
        if memory.fences() == 0 {
            let cards: Vec<_> = self.ranks.iter().map(|seat| memory.addresses()[seat.rank].get()).collect();
            let (store, name) = (self.store, format!("cards{}", self.here));
            store.put(self.connection(), &name, &cards)?;
        }
        self.ranks.iter().try_for_each(|seat| seat.connection.enter_barrier())
    }

    fn end_assembly(&mut self, memory: &JobMemory) -> Result<()> {
        self.ranks.iter_mut().try_for_each(|seat| seat.connection.expect("barrier_out").map(drop))?;
        if memory.fences() == 0 {
            let (store, here) = (self.store, self.here);
            let mut nodes = Vec::new();
            for node in 0..self.nodes() {
                let cards = (node != here).then(|| store.get(self.connection(), &format!("cards{node}")));
                nodes.push(cards.transpose()?.map(Vec::<Vec<u8>>::into_iter));
            }
            for (rank, &node) in self.node_of.iter().enumerate() {
                let Some(cards) = &mut nodes[node as usize] else { continue };
                let card = cards.next().unwrap_or_default();
                ensure!((1..=MAX_ADDRESS).contains(&card.len()), Other, "rank {rank} has no network address");
                memory.addresses()[rank].set(&card);
            }
        }
        self.ranks.iter_mut().for_each(|seat| seat.assembling = false);
        memory.complete_fence(self.ranks.iter().map(|seat| seat.rank));
        Ok(())
    }
}
