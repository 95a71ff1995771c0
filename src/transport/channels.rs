//! A rank's transport, and each lane's part of it. Neither uses a global, so one process can hold several ranks.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::direct::{Descriptors, Share};
use super::ofi::{Credits, Fabric, OfiRx, OfiTx, RemotePeers};
use super::reserve::Reserve;
use super::shm::{Budget, PollSet, Pool, ShmTx, Token};
use super::tx::Tx;
use crate::base::{Peer, Result};
use crate::job::Membership;
use crate::runtime::Engine;
use crate::shm::kernel_copy::{Permit, ProcessKey};

/// What has not been used for so long is idle. Taking it again costs a few milliseconds at most.
const IDLE: Duration = Duration::from_secs(1);
/// Where more ranks than this share a CPU, each takes longer to come round to all its peers.
const RANKS_A_PERIOD: usize = 8;

/// What all lanes of a rank share.
pub struct Transport {
    pub engine: &'static Engine,
    pub reserve: Reserve,
    /// `None` in a job on one node.
    pub remote: Option<RemotePeers>,
    pub share: Share,
    budget: Budget,
    permit: OnceLock<Option<Permit>>,
}

impl Transport {
    pub fn new(engine: &'static Engine, fabric: Option<&'static dyn Fabric>) -> Self {
        let remote = fabric.map(|fabric| RemotePeers::new(fabric, engine.job()));
        let budget = Budget::new(engine.job().locality.ranks_here());
        Self {
            engine,
            reserve: Reserve::default(),
            remote,
            share: Membership::share,
            budget,
            permit: OnceLock::new(),
        }
    }

    /// What lets peers read this process's memory with the kernel's copy. It opens nothing if that is turned off.
    pub(super) fn process_key(&self) -> ProcessKey {
        let permit = self.permit.get_or_init(|| self.engine.job().kernel_copy().map(|copy| copy.permit()));
        permit.as_ref().map_or(bytemuck::Zeroable::zeroed(), Permit::key)
    }

    /// The network, for a caller that deals with a remote peer.
    pub fn network(&self) -> &RemotePeers {
        self.remote.as_ref().expect("only a job on several nodes has remote peers")
    }
}

/// Names the receiving end of the channel from a peer, within a lane.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Rx {
    /// The channel with this index in the [`PollSet`].
    Shm(u32),
    Ofi(Peer),
}

/// One lane's receiving ends, and what its sending ends share.
pub struct Channels {
    pub transport: &'static Transport,
    pub lane: usize,
    pub local: PollSet,
    remote: FxHashMap<Peer, OfiRx>,
    pub pool: Pool,
    pub descriptors: Descriptors,
    /// Whether the helper thread has the lane. It moves no buffer, since it cannot tell which are stacks.
    pub is_helped: bool,
    /// When to look for idle memory next.
    due: Option<Instant>,
    /// The rank's active channels when its rings were last trimmed.
    active: usize,
}

impl Channels {
    /// It allocates nothing before it is used.
    pub fn new(transport: &'static Transport, lane: usize) -> Self {
        let local = PollSet::new(transport.engine, &transport.budget, &transport.reserve, lane);
        let pool = Pool::new(&transport.budget);
        let (remote, descriptors, is_helped, due, active) = Default::default();
        Self { transport, lane, local, remote, pool, descriptors, is_helped, due, active }
    }

    pub fn open(&mut self, to: Peer) -> Result<Tx> {
        let Transport { engine, budget, .. } = self.transport;
        if engine.is_remote(to) {
            return Ok(Tx::Ofi(OfiTx::new(self.transport.network(), to, self.lane)));
        }
        ShmTx::open(engine, budget, to, self.lane, self.local.pair(to)).map(Tx::Shm)
    }

    #[inline]
    pub fn peer(&self, rx: Rx) -> Peer {
        match rx {
            Rx::Shm(index) => self.local.channels[index as usize].peer,
            Rx::Ofi(peer) => peer,
        }
    }

    pub fn remote(&mut self, from: Peer) -> &mut OfiRx {
        let transport = self.transport;
        self.remote.entry(from).or_insert_with(|| OfiRx::new(transport.network(), &transport.reserve))
    }

    /// Frees the credit of a matched message of which `bytes` came ahead. Gives what must go back in a packet.
    #[inline(always)]
    pub fn refund(&mut self, rx: Rx, bytes: usize) -> Option<Credits> {
        match rx {
            Rx::Shm(index) => self.local.channels[index as usize].refund(bytes),
            Rx::Ofi(peer) => return self.refund_remote(peer, bytes),
        }
        None
    }

    #[inline(never)]
    fn refund_remote(&mut self, from: Peer, bytes: usize) -> Option<Credits> {
        self.remote(from).refund(bytes)
    }

    /// Lends a sender credit from the reserve. Gives what must go to it in a packet.
    pub fn lend(&mut self, rx: Rx) -> Option<Credits> {
        match rx {
            Rx::Shm(index) => self.local.channels[index as usize].lend(),
            Rx::Ofi(peer) => return Some(self.remote(peer).lend()),
        }
        None
    }

    /// What `visit` says of a token that came this way, and of its word.
    #[inline]
    pub fn with_token(&mut self, rx: Rx, token: Token, visit: fn(Token, &AtomicU32) -> bool) -> bool {
        let remote = |peer| (peer, self.lane, token.word);
        match rx {
            Rx::Shm(index) => visit(token, self.local.channels[index as usize].word(token)),
            Rx::Ofi(peer) => self.transport.network().with_word(remote(peer), |word| visit(token, word)),
        }
    }

    /// Once many channels have become active, the first ones have rings that are more than their part.
    pub fn rebalance<'a>(&mut self, senders: impl Iterator<Item = &'a mut ShmTx>) {
        let active = self.transport.budget.active();
        if active > self.active + self.active / 8 {
            self.active = active;
            senders.for_each(ShmTx::trim);
        }
    }

    /// Gives back the shared memory that has been idle since the last call, unless that was too recent.
    pub fn trim_idle<'a>(&mut self, senders: impl Iterator<Item = &'a mut ShmTx>) {
        let (job, now) = (self.transport.engine.job(), Instant::now());
        if self.due.is_some_and(|due| now < due) {
            return;
        }
        self.due = Some(now + IDLE * (job.locality.ranks_per_cpu() / RANKS_A_PERIOD).max(1) as u32);
        let mut senders = Vec::from_iter(senders);
        senders.iter_mut().for_each(|tx| tx.age());
        self.active = self.transport.budget.active();
        senders.into_iter().for_each(ShmTx::trim);
        self.local.pairs.values().for_each(|pair| pair.traded().trim(&job.memory));
        self.pool.trim(&job.memory);
    }
}
