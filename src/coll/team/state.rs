//! A team: the processes that call collectives together, and the order in which those run.
//!
//! An operation takes a [`SequenceNumber`] when it is called, and runs in a [`TeamGuard`] once all earlier ones have
//! ended on this rank. So any number may be outstanding, and each has the team's state to itself.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::traversal::{Climb, Ladders, Round, Work};
use super::{registry, reuse};
use crate::base::copy::LINE;
use crate::base::lock::threaded;
use crate::base::{Error, Peer, Rank, calls};
use crate::coll::Group;
use crate::coll::audit::{Audit, Entry, Intent, Kind};
use crate::coll::exchange::messenger::Wire;
use crate::coll::group::Order;
use crate::job::tuning::{Choice, Tuning};
use crate::p2p::inquiry::{self, Operation, Step};
use crate::p2p::pending::Pending;
use crate::p2p::{self, JobRefs};
use crate::runtime;
use crate::runtime::{Context, Engine, until};

/// The twin of a context that carries its collectives.
pub const COLLECTIVES: u64 = 1;

/// A group, or two for an intercommunicator, with a context. Making one is local and cheap.
pub struct Team {
    engine: &'static Engine,
    group: Group,
    remote: Option<Group>,
    context: Context,
    rank: Rank,
    /// The tickets handed out.
    issued: AtomicU64,
    /// The ticket whose turn it is. The end of a turn releases `ladders` to the next.
    serving: AtomicU64,
    /// The private teams made from this one.
    offspring: AtomicU64,
    /// That of the calls so far. See `audit`.
    digest: AtomicU32,
    /// Whether `notes` holds an error that no operation has taken.
    doomed: AtomicBool,
    ladders: UnsafeCell<Ladders>,
    /// Whether [`Self::trim`] may be using `ladders`. A thread that takes a ticket waits for that to end.
    is_trimmed: AtomicBool,
    /// What `issued` was at the last [`Self::take_activity`].
    seen: AtomicU64,
    /// The call that made it.
    maker: u32,
    notes: Mutex<Notes>,
    tuning: &'static Tuning,
    background: OnceLock<Arc<Team>>,
    /// The other jobs among its members. It outlives `ladders`, which reaches into their memory.
    foreign_jobs: JobRefs,
}

// SAFETY: only a `TeamGuard` reaches `ladders`, and there is one at a time, since no ticket is issued twice.
// `trim` does so too, but only while no ticket is out.
unsafe impl Sync for Team {}

#[derive(Default)]
struct Notes {
    name: Vec<u8>,
    /// The last operation that was found unable to end, and why.
    doom: Option<(u32, Error)>,
}

/// An operation's place in a team's order. Later operations wait until it has been entered.
#[must_use]
pub struct SequenceNumber {
    team: usize,
    number: u64,
    digest: u32,
}

impl Team {
    /// The team of a group that this process is in.
    pub fn new(group: Group, context: Context) -> Arc<Self> {
        Self::create(group, None, context)
    }

    /// The team of two groups. This process is in the first.
    pub fn inter(local: Group, remote: Group, context: Context) -> Arc<Self> {
        Self::create(local, Some(remote), context)
    }

    fn create(group: Group, remote: Option<Group>, context: Context) -> Arc<Self> {
        let (engine, (group, ladders)) = (runtime::engine(), reuse::take(group));
        let rank = group.rank_of(engine.me()).expect("a process is in the group of its team");
        let others = engine.job_refs(remote.iter().chain([&group]).flat_map(Group::peers).copied());
        let tuning = if others.is_empty() { &engine.job().tuning } else { Tuning::between_jobs() };
        let [issued, serving, offspring] = [0; 3].map(AtomicU64::new);
        let team = Arc::new(Self {
            engine,
            group,
            remote,
            context,
            rank,
            issued,
            serving,
            offspring,
            digest: AtomicU32::new(0),
            doomed: AtomicBool::new(false),
            ladders: ladders.into(),
            is_trimmed: AtomicBool::new(false),
            seen: AtomicU64::new(0),
            maker: calls::current(&engine.own_control_block().status.call),
            notes: Default::default(),
            tuning,
            background: OnceLock::new(),
            foreign_jobs: others,
        });
        registry::enter(&team);
        team
    }

    /// A team of the same processes with an order of its own, for a persistent operation. All members
    /// must make these in the same order.
    pub fn private(&self) -> Arc<Self> {
        let context = self.context.part(COLLECTIVES).derive(self.offspring.fetch_add(1, Relaxed));
        Self::create(self.group.clone(), self.remote.clone(), context)
    }

    /// The team of its nonblocking collectives. The standard asks for one order of these and the blocking
    /// ones, but other libraries keep two, and programs have come to rely on that.
    #[inline]
    pub fn background(&self) -> &Arc<Self> {
        self.background.get_or_init(|| {
            let context = self.context.part(COLLECTIVES).derive(u64::MAX);
            let team = Self::create(self.group.clone(), self.remote.clone(), context);
            team.set_name(self.describe().as_bytes());
            team
        })
    }

    /// This process's rank in its own group.
    #[inline(always)]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The size of its own group.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.group.size()
    }

    #[inline(always)]
    pub fn group(&self) -> &Group {
        &self.group
    }

    #[inline(always)]
    pub fn remote(&self) -> Option<&Group> {
        self.remote.as_ref()
    }

    #[inline(always)]
    pub fn context(&self) -> Context {
        self.context
    }

    /// The number of nodes that its own group is on.
    pub fn nodes(&self) -> usize {
        let locality = &self.engine.job().locality;
        if locality.nodes() == 1 { 1 } else { self.group.tree(Order::Locality, locality).nodes }
    }

    /// The member at a position of an order that takes one node after another. On one node it is that of the ranks.
    pub fn by_node(&self, position: usize) -> Rank {
        match self.nodes() {
            1 => Rank::at(position),
            _ => {
                self.group.tree(Order::Locality, &self.engine.job().locality).hierarchy.leaf_order()[position]
            }
        }
    }

    /// The jobs of its members, but for this process's own.
    pub fn foreign_jobs(&self) -> &JobRefs {
        &self.foreign_jobs
    }

    /// The group that sources and destinations name.
    pub fn targets(&self) -> &Group {
        self.remote().unwrap_or(&self.group)
    }

    /// The members of both groups that belong to other jobs.
    pub fn foreign_members(&self) -> impl Iterator<Item = Peer> {
        let members = self.remote.iter().chain([&self.group]).flat_map(Group::peers);
        members.copied().filter(|peer| peer.index() >= self.engine.job().size)
    }

    /// Its name in this process, which at first is empty.
    pub fn name(&self) -> Vec<u8> {
        self.notes().name.clone()
    }

    pub fn set_name(&self, name: &[u8]) {
        self.notes().name = name.to_vec();
        if let Some(background) = self.background.get() {
            background.set_name(self.describe().as_bytes());
        }
    }

    /// What a message to the user calls it.
    pub fn describe(&self) -> String {
        let (name, size) = (self.name(), self.size());
        match calls::name(self.maker) {
            _ if !name.is_empty() => {
                format!("{:.128}", String::from_utf8_lossy(&name).replace(char::is_control, " "))
            }
            _ if self.context == Context::WORLD => "MPI_COMM_WORLD".into(),
            Some(maker) => format!("a communicator of size {size} from {maker}"),
            None => format!("a communicator of size {size}"),
        }
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The oldest operation that has not ended here.
    pub fn under_way(&self) -> Option<Audit<'_>> {
        let number = self.serving.load(Acquire);
        let audit =
            Audit { engine: self.engine, context: self.context, group: &self.group, number: number as u32 };
        (number != self.issued.load(Relaxed)).then_some(audit)
    }

    /// The member on another node that a transfer of its collectives waits for, if this is such a one.
    pub fn far_partner(&self, pending: Pending) -> Option<Peer> {
        let source =
            |rank: Rank, tag: i32| if tag & 1 == 0 { &self.group } else { self.targets() }.peer(rank);
        let peer = match Some(pending).filter(|it| it.context() == self.context.part(COLLECTIVES))? {
            Pending::Receive(pattern) => source(pattern.source?, pattern.tag?),
            Pending::Rest(envelope) => source(envelope.source, envelope.tag),
            Pending::Send(send) => send.to,
        };
        self.engine.is_remote(peer).then_some(peer)
    }

    /// Records that the current operation has failed, for those who may wait for this rank.
    #[cold]
    pub fn note_failure(&self) {
        inquiry::note_failure(self.operation());
    }

    /// The operation whose turn it is.
    #[inline(always)]
    pub fn operation(&self) -> Operation {
        Operation { context: self.context.part(COLLECTIVES), number: self.serving.load(Relaxed) }
    }

    /// Makes an operation fail where it waits. False if that has been tried already.
    pub fn doom(&self, number: u32, error: Error) -> bool {
        let is_new = self.notes().doom.replace((number, error)).is_none_or(|(last, _)| last != number);
        if is_new {
            self.doomed.store(true, Release);
            self.engine.wakeup(self.engine.me()).wake();
        }
        is_new
    }

    /// The error that is to end the current operation. Its messages then touch its memory no more.
    #[inline(always)]
    pub fn take_doom(&self) -> Option<Error> {
        if self.doomed.load(Relaxed) { self.meet_doom() } else { None }
    }

    #[cold]
    fn meet_doom(&self) -> Option<Error> {
        self.doomed.store(false, Relaxed);
        let (_, error) =
            self.notes().doom.clone().filter(|doom| doom.0 == self.serving.load(Relaxed) as u32)?;
        p2p::pending::withdraw_buffers(self.context.part(COLLECTIVES));
        Some(error)
    }

    /// Whether it has had an operation since the last call.
    pub fn take_activity(&self) -> bool {
        let issued = self.issued.load(Relaxed);
        self.seen.swap(issued, Relaxed) != issued
    }

    /// Gives back the memory that it keeps between operations, unless one is under way.
    pub fn trim(&self) {
        if self.is_trimmed.swap(true, SeqCst) {
            return;
        }
        // In this order, equal values mean that each ticket issued so far has had its turn.
        if self.serving.load(Acquire) == self.issued.load(SeqCst) {
            // SAFETY: no ticket is out, and none is given out while the flag is set.
            unsafe { &mut *self.ladders.get() }.trim();
        }
        self.is_trimmed.store(false, Release);
    }

    /// Numbers an operation of several steps.
    #[inline(always)]
    pub fn enqueue(&self) -> SequenceNumber {
        self.ticket_for(Intent::of(Kind::Compound))
    }

    /// Numbers an operation, and puts it on record.
    #[inline(always)]
    pub fn ticket_for(&self, intent: Intent) -> SequenceNumber {
        // Two groups name a root differently, and their sizes may differ.
        let intent = if self.remote.is_some() { Intent::of(intent.kind) } else { intent };
        let digest = intent.digest(self.digest.load(Relaxed));
        self.digest.store(digest, Relaxed);
        let number = if threaded() {
            // Of this and a racing `trim`, one sees the other. The load also acquires what that has done.
            let number = self.issued.fetch_add(1, SeqCst);
            while self.is_trimmed.load(SeqCst) {
                std::thread::yield_now();
            }
            number
        } else {
            let number = self.issued.load(Relaxed);
            self.issued.store(number + 1, Relaxed);
            number
        };
        Entry::write(self.engine, self.context, intent, number, digest);
        SequenceNumber { team: std::ptr::from_ref(self).addr(), number, digest }
    }

    /// Waits until the operations before a ticket have ended here.
    pub async fn enter(&self, ticket: SequenceNumber) -> TeamGuard<'_> {
        until(|| self.serving.load(Acquire) == ticket.number).await;
        self.try_enter(ticket).unwrap_or_else(|_| unreachable!("a ticket is served until its turn ends"))
    }

    /// Like [`Self::enter`], but gives the ticket back rather than wait.
    #[inline(always)]
    pub fn try_enter(&self, ticket: SequenceNumber) -> Result<TeamGuard<'_>, SequenceNumber> {
        assert!(ticket.team == std::ptr::from_ref(self).addr(), "the ticket is another team's");
        if self.serving.load(Acquire) != ticket.number {
            return Err(ticket);
        }
        // SAFETY: this ticket is being served until the turn is dropped.
        let ladders = unsafe { &mut *self.ladders.get() };
        Ok(TeamGuard { team: self, ladders, digest: ticket.digest, steps: [0; 2], forced: None })
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        registry::retire(self, self.issued.load(Relaxed) > 0);
        if self.foreign_jobs.is_empty() && self.size() > 1 {
            reuse::keep(self.group.clone(), std::mem::take(self.ladders.get_mut()));
        }
    }
}

/// The right to run collectives on a team, one after another.
///
/// A collective's future must be run to its end, since messages may be under way to its memory.
pub struct TeamGuard<'a> {
    pub team: &'a Team,
    ladders: &'a mut Ladders,
    digest: u32,
    /// The steps taken within the group, and with the remote one. Two sides take different numbers of the first.
    steps: [u32; 2],
    forced: Option<Choice>,
}

impl<'a> TeamGuard<'a> {
    /// Overrides the tuning for the rest of this turn. All ranks must do so alike.
    pub fn force(&mut self, choice: Choice) {
        self.forced = Some(choice);
    }

    /// Starts a step of messages within this rank's own group.
    #[inline(always)]
    pub fn within(&mut self) -> Wire<'a> {
        self.wire(false, &self.team.group)
    }

    /// Starts a step of messages with the remote group, or within the only one.
    pub fn across(&mut self) -> Wire<'a> {
        self.wire(self.team.remote.is_some(), self.team.targets())
    }

    #[inline(always)]
    fn wire(&mut self, remote: bool, group: &'a Group) -> Wire<'a> {
        let steps = &mut self.steps[usize::from(remote)];
        *steps = steps.wrapping_add(1);
        let tag = (steps.wrapping_add(self.digest) << 1 | u32::from(remote)) as i32 & i32::MAX;
        Wire::new(self.team.rank, Step { operation: self.team.operation(), tag, sizes: 0 }, group)
    }

    /// Starts a step through the hierarchy of this rank's own group, which has at least two members.
    #[inline(always)]
    pub fn climb(&mut self, work: Work) -> Climb<'_> {
        let wire = self.within();
        let mut choice = self.choice(work);
        if work.bytes > choice.fragment && self.team.size() == 2 {
            // A pair trades its banks, which pays only if the last fragment fills as much of one as the next first.
            let even = work.bytes.div_ceil(work.bytes.div_ceil(choice.fragment)).next_multiple_of(LINE);
            choice.fragment = even.next_multiple_of(work.indivisible.max(1)).min(choice.fragment);
        }
        self.ladders.climb(self.team.engine, wire, work, choice, self.digest)
    }

    /// Takes a step through the hierarchy only to fail in it, so that the others get an error rather than wrong data.
    #[cold]
    pub async fn fail_step(&mut self, work: Work, error: Error) -> Result<(), Error> {
        if self.team.size() > 1 {
            // The first error is the one to report.
            let _ = self.climb(work).start().await;
        }
        Err(error)
    }

    /// Starts the same step as one round, if the team is one crew with a board and `len` gives the
    /// bytes of its posts. Otherwise nothing has happened.
    #[inline(always)]
    pub fn round(
        &mut self,
        work: Work,
        len: impl FnOnce(&Round<'_>) -> Option<usize>,
    ) -> Option<(Round<'_>, usize)> {
        let choice = self.team.remote.is_none().then(|| self.choice(work))?;
        let round = self.ladders.round(work, choice, self.digest)?;
        let len = len(&round)?;
        // Another member may take this step in full, and the tags of later ones must agree.
        self.steps[0] = self.steps[0].wrapping_add(1);
        Some((round, len))
    }

    #[inline(always)]
    pub fn choice(&self, work: Work) -> Choice {
        let job = self.team.engine.job();
        match self.forced {
            Some(choice) => choice,
            None => self.team.tuning.choose(&job.locality, work.collective, work.bytes, self.team.size()),
        }
    }
}

impl Drop for TeamGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let Team { engine, issued, serving, .. } = self.team;
        let next = serving.load(Relaxed) + 1;
        serving.store(next, Release);
        // The next operation may have been polled already, by a thread that is about to sleep.
        if issued.load(Relaxed) != next {
            engine.wakeup(engine.me()).wake();
        }
    }
}
