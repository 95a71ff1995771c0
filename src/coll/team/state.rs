//! The state of a team.
//!
//! An operation takes a sequence number when it is called, and runs once all earlier ones have ended on this rank. So
//! any number may be outstanding, and each has the team's paths to itself.

use std::cell::UnsafeCell;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::call_log::{CallClass, CallSignature, CollectiveCall};
use super::reuse;
use super::traversal::PathCache;
use crate::base::lock::{Lock, lock};
use crate::base::{Error, Peer, Rank, calls};
use crate::coll::exchange::board::{BANK_BUDGET, bank_bytes};
use crate::coll::group::{Group, LeafOrder};
use crate::coll::select::BETWEEN_JOBS;
use crate::job::CALL_LOG_LEN;
use crate::job::tuning::{Choice, Tuning};
use crate::p2p::JobRefs;
use crate::p2p::inquiry::{self, CollectiveId};
use crate::p2p::pending::{self, Pending};
use crate::runtime::{Context, Engine, Hook, Point, TaskQueue, block_on, engine, until};

/// The part of a context that carries its collectives.
const COLLECTIVES: u64 = 1;

/// Held while an operation of any team is numbered and logged, so no number is given out twice, and the digests and
/// the call log follow the numbers. Like every [`Lock`], it has no atomic instruction until threads are allowed.
// SAFETY: the engine is entered by two threads only once they are allowed.
static NUMBERING: Lock<()> = unsafe { Lock::new(()) };

/// The teams of this process, for trimming and for diagnosis.
struct Registry {
    live: FxHashMap<u64, Weak<Team>>,
    /// The latest to have been freed after a call that may have waited for nobody, newest first.
    freed: VecDeque<(Context, Group)>,
    created: u64,
}

// SAFETY: as for `NUMBERING`.
static REGISTRY: Lock<Registry> = unsafe {
    Lock::new(Registry { live: FxHashMap::with_hasher(FxBuildHasher), freed: VecDeque::new(), created: 0 })
};

pub fn teams() -> Vec<Arc<Team>> {
    REGISTRY.lock().live.values().filter_map(Weak::upgrade).collect()
}

/// The context and group of the latest teams to have been freed after a call, as far as the call log reaches.
pub fn freed_teams() -> VecDeque<(Context, Group)> {
    REGISTRY.lock().freed.clone()
}

/// [`freed_teams`], which are then forgotten.
pub fn take_freed_teams() -> VecDeque<(Context, Group)> {
    std::mem::take(&mut REGISTRY.lock().freed)
}

/// Has teams give back their memory when they are idle, and when their banks outgrow the budget. A bank's owner may
/// punch out its pages whenever it could post there, so no other rank takes part, and the next post only costs faults.
fn enable_trimming() {
    static IDLE: Hook = Hook::new(Point::Housekeeping, |_| {
        if bank_bytes() > 0 {
            teams().iter().filter(|team| !team.take_activity()).for_each(|team| team.trim());
        }
        false
    });
    static OVER_BUDGET: Hook = Hook::new(Point::MemoryPressure, |_| {
        let (active, idle): (Vec<_>, Vec<_>) = teams().into_iter().partition(|team| team.take_activity());
        // It makes only a little room, so that teams that are used in rotation keep most of their pages.
        let is_over = || bank_bytes() > BANK_BUDGET - BANK_BUDGET / 8;
        idle.iter().chain(&active).take_while(|_| is_over()).for_each(|team| team.trim());
        false
    });
    [&IDLE, &OVER_BUDGET].into_iter().for_each(Hook::enable);
}

/// A group, or two for an intercommunicator, with a context. Making one is local and cheap.
pub struct Team {
    pub(super) engine: &'static Engine,
    group: Group,
    remote: Option<Group>,
    context: Context,
    rank: Rank,
    /// The sequence numbers given out. It changes only under [`NUMBERING`], as does `digest`.
    issued: AtomicU64,
    /// The number of the operation that may run. The store of the next releases `paths` to that one.
    serving: AtomicU64,
    /// That of the calls so far. See `call_log`.
    digest: AtomicU32,
    /// Whether `notes` holds an error that no operation has taken.
    must_fail: AtomicBool,
    /// Whether it runs one operation, again and again.
    is_persistent: AtomicBool,
    paths: UnsafeCell<PathCache>,
    pub(super) tuning: &'static Tuning,
    /// Names it for the life of the process, unlike its address or its context.
    id: u64,
    /// How many private teams have been made from this one.
    private_teams: AtomicU64,
    /// What `issued` was at the last [`Self::take_activity`].
    seen: AtomicU64,
    /// The function that made it.
    maker: u32,
    notes: Mutex<Notes>,
    nonblocking: OnceLock<Arc<Team>>,
    /// The tasks of operations that were started behind another.
    queue: OnceLock<Arc<TaskQueue>>,
    /// It outlives `paths`, which reaches into the memory of these jobs.
    foreign_jobs: JobRefs,
}

// SAFETY: only the holder of the number that is being served reaches `paths`, and no number is given out twice.
// `trim` does so too, but only while no number is out and none can be taken.
unsafe impl Sync for Team {}

#[derive(Default)]
struct Notes {
    name: Vec<u8>,
    /// The last operation that was found unable to end, and why.
    failure: Option<(u32, Error)>,
}

/// An operation's place in a team's order. Later operations wait until it has been entered.
#[must_use]
pub struct SequenceNumber {
    team: u64,
    number: u64,
    digest: u32,
}

/// The right to run collectives on a team, one after another. Dropping it lets the team's next operation run.
pub struct TeamGuard<'a> {
    team: &'a Team,
    pub(super) paths: &'a mut PathCache,
    pub(super) digest: u32,
    /// The steps taken within the group, and with the remote one. Two sides take different numbers of the first.
    pub(super) steps: [u32; 2],
    pub(super) forced: Option<Choice>,
    /// Whether its caller waits until it ends.
    pub(in crate::coll) is_blocking: bool,
}

impl<'a> TeamGuard<'a> {
    #[inline(always)]
    pub fn team(&self) -> &'a Team {
        self.team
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
        let (engine, (group, paths)) = (engine(), reuse::take(group));
        let rank = group.rank_of(engine.me()).expect("a process is in the group of its team");
        let foreign_jobs = engine.job_refs(remote.iter().chain([&group]).flat_map(Group::peers).copied());
        let mut registry = REGISTRY.lock();
        if registry.created == 0 {
            enable_trimming();
        }
        registry.created += 1;
        let team = Arc::new(Self {
            engine,
            group,
            remote,
            context,
            rank,
            issued: AtomicU64::new(0),
            serving: AtomicU64::new(0),
            digest: AtomicU32::new(0),
            must_fail: AtomicBool::new(false),
            is_persistent: AtomicBool::new(false),
            paths: paths.into(),
            tuning: if foreign_jobs.is_empty() { &engine.job().tuning } else { &BETWEEN_JOBS },
            id: registry.created,
            private_teams: AtomicU64::new(0),
            seen: AtomicU64::new(0),
            maker: calls::current(&engine.control.status.call),
            notes: Default::default(),
            nonblocking: OnceLock::new(),
            queue: OnceLock::new(),
            foreign_jobs,
        });
        registry.live.insert(team.id, Arc::downgrade(&team));
        team
    }

    fn derive(&self, number: u64) -> Arc<Self> {
        Self::create(self.group.clone(), self.remote.clone(), self.context.part(COLLECTIVES).derive(number))
    }

    /// A team of the same processes with an order of its own, as for a persistent operation. All members
    /// must make these in the same order.
    pub fn private(&self) -> Arc<Self> {
        self.derive(self.private_teams.fetch_add(1, Relaxed))
    }

    /// [`Self::private`] for one operation that runs again and again.
    pub(in crate::coll) fn persistent(&self) -> Arc<Self> {
        let team = self.private();
        team.is_persistent.store(true, Relaxed);
        team
    }

    #[inline(always)]
    pub(super) fn is_persistent(&self) -> bool {
        self.is_persistent.load(Relaxed)
    }

    /// The team of its nonblocking collectives. The standard asks for one order of these and the blocking
    /// ones, but other libraries keep two, and programs have come to rely on that.
    #[inline]
    pub(in crate::coll) fn nonblocking(&self) -> &Arc<Self> {
        self.nonblocking.get_or_init(|| {
            let team = self.derive(u64::MAX);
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

    /// The group that sources and destinations name.
    pub fn targets(&self) -> &Group {
        self.remote().unwrap_or(&self.group)
    }

    #[inline(always)]
    pub fn context(&self) -> Context {
        self.context
    }

    /// The number of nodes that its own group is on.
    pub fn nodes(&self) -> usize {
        let locality = &self.engine.job().locality;
        if locality.nodes() == 1 { 1 } else { self.group.tree(LeafOrder::Locality, locality).nodes }
    }

    /// The member at a position of an order that takes one node after another. On one node it is that of the ranks.
    pub fn by_node(&self, position: usize) -> Rank {
        if self.nodes() == 1 {
            return Rank::at(position);
        }
        self.group.tree(LeafOrder::Locality, &self.engine.job().locality).hierarchy.leaf_order()[position]
    }

    /// The jobs of its members, but for this process's own.
    pub fn foreign_jobs(&self) -> &JobRefs {
        &self.foreign_jobs
    }

    /// The members of both groups that belong to other jobs.
    pub fn foreign_members(&self) -> impl Iterator<Item = Peer> {
        let members = self.remote.iter().chain([&self.group]).flat_map(Group::peers);
        members.copied().filter(|peer| peer.index() >= self.engine.job().size)
    }

    /// Its name in this process, which at first is empty.
    pub fn name(&self) -> Vec<u8> {
        lock(&self.notes).name.clone()
    }

    pub fn set_name(&self, name: &[u8]) {
        lock(&self.notes).name = name.to_vec();
        if let Some(nonblocking) = self.nonblocking.get() {
            nonblocking.set_name(self.describe().as_bytes());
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

    /// Numbers an operation of several steps.
    #[inline(always)]
    pub fn enqueue(&self) -> SequenceNumber {
        self.enqueue_call(CallSignature::of(CallClass::Compound))
    }

    /// Numbers an operation, and logs it.
    #[inline(always)]
    pub(in crate::coll) fn enqueue_call(&self, signature: CallSignature) -> SequenceNumber {
        // Two groups name a root differently, and their sizes may differ.
        let signature = if self.remote.is_some() { CallSignature::of(signature.class) } else { signature };
        let (CallSignature { root, bytes, .. }, own) = (signature, self.engine.control);
        let _numbering = NUMBERING.lock();
        let (number, digest) = (self.issued.load(Relaxed), signature.digest(self.digest.load(Relaxed)));
        self.issued.store(number + 1, Relaxed);
        self.digest.store(digest, Relaxed);
        let (context, function) = (self.context, calls::current(&own.status.call));
        own.call_log
            .write(CollectiveCall { context, number: number as u32, digest, function, root, bytes }.encode());
        SequenceNumber { team: self.id, number, digest }
    }

    /// The queue for the task of the operation that has just been numbered, unless that may run now.
    #[inline(always)]
    pub fn queue_for_latest(&self) -> Option<Arc<TaskQueue>> {
        (self.serving.load(Acquire) + 1 != self.issued.load(Relaxed))
            .then(|| Arc::clone(self.queue.get_or_init(Arc::default)))
    }

    /// Waits until the operations before a number have ended here.
    pub async fn enter(&self, number: SequenceNumber) -> TeamGuard<'_> {
        assert!(number.team == self.id, "the sequence number is another team's");
        until(|| self.serving.load(Acquire) == number.number).await;
        // SAFETY: both have just been checked.
        unsafe { self.guard(number) }
    }

    /// Numbers a blocking call, and enters it.
    #[inline(always)]
    pub(in crate::coll) fn enter_call(&self, signature: CallSignature) -> TeamGuard<'_> {
        let number = self.enqueue_call(signature);
        if self.serving.load(Acquire) != number.number {
            self.wait_to_serve(number.number);
        }
        // SAFETY: this team has just given out the number, and serves it.
        unsafe { self.guard(number) }
    }

    #[cold]
    fn wait_to_serve(&self, number: u64) {
        block_on(until(|| self.serving.load(Acquire) == number));
    }

    /// # Safety
    /// The number is this team's, and is being served.
    #[inline(always)]
    unsafe fn guard(&self, number: SequenceNumber) -> TeamGuard<'_> {
        // SAFETY: this consumes the only number that is served until the guard is dropped.
        let paths = unsafe { &mut *self.paths.get() };
        TeamGuard {
            team: self,
            paths,
            digest: number.digest,
            steps: [0; 2],
            forced: None,
            is_blocking: false,
        }
    }

    /// The operation that may run.
    #[inline(always)]
    pub fn operation(&self) -> CollectiveId {
        Self::operation_in(self.context, self.serving.load(Relaxed))
    }

    /// An operation of the team that has or had this context.
    #[inline(always)]
    pub fn operation_in(context: Context, number: u64) -> CollectiveId {
        CollectiveId { context: context.part(COLLECTIVES), number }
    }

    /// The number in the call log of the oldest operation that has not ended here.
    pub fn under_way(&self) -> Option<u32> {
        let number = self.serving.load(Acquire);
        (number != self.issued.load(Relaxed)).then_some(number as u32)
    }

    /// The member that a transfer waits for, if it is one of this team's collectives.
    pub fn partner_in(&self, transfer: Pending) -> Option<Peer> {
        // The lowest bit of a tag tells the groups apart.
        let source =
            |rank: Rank, tag: i32| if tag & 1 == 0 { &self.group } else { self.targets() }.peer(rank);
        Some(match Some(transfer).filter(|it| it.context() == self.context.part(COLLECTIVES))? {
            Pending::Receive(pattern) => source(pattern.source?, pattern.tag?),
            Pending::Rest(envelope) => source(envelope.source, envelope.tag),
            Pending::Send(send) => send.to,
        })
    }

    /// Makes an operation fail where it waits. False if that has been tried already.
    pub fn fail(&self, number: u32, error: Error) -> bool {
        let is_new =
            lock(&self.notes).failure.replace((number, error)).is_none_or(|(last, _)| last != number);
        if is_new {
            self.must_fail.store(true, Release);
            self.engine.wakeup(self.engine.me()).wake();
        }
        is_new
    }

    /// The error that is to end the current operation. Its messages then touch its memory no more.
    #[inline(always)]
    pub(in crate::coll) fn take_failure(&self) -> Option<Error> {
        if self.must_fail.load(Relaxed) { self.cancel_transfers() } else { None }
    }

    #[cold]
    fn cancel_transfers(&self) -> Option<Error> {
        self.must_fail.store(false, Relaxed);
        let CollectiveId { context, number } = self.operation();
        let (_, error) = lock(&self.notes).failure.clone().filter(|failure| failure.0 == number as u32)?;
        pending::withdraw_buffers(context);
        Some(error)
    }

    /// Records that the current operation has failed, for those who may wait for this rank.
    #[cold]
    pub(in crate::coll) fn note_failure(&self) {
        inquiry::note_failure(self.operation());
    }

    /// Whether it has had an operation since the last call.
    fn take_activity(&self) -> bool {
        let issued = self.issued.load(Relaxed);
        self.seen.swap(issued, Relaxed) != issued
    }

    /// Gives back the memory that it keeps between operations, unless one is under way.
    fn trim(&self) {
        let _numbering = NUMBERING.lock();
        if self.under_way().is_none() {
            // SAFETY: no number is out, and none is given out under the lock.
            unsafe { &mut *self.paths.get() }.trim();
        }
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        // The memory and call logs of other jobs do not stay mapped.
        let is_kept = self.foreign_jobs.is_empty() && self.size() > 1;
        let mut registry = REGISTRY.lock();
        registry.live.remove(&self.id);
        if is_kept && *self.issued.get_mut() > 0 {
            registry.freed.truncate(CALL_LOG_LEN);
            registry.freed.push_front((self.context, self.group.clone()));
        }
        drop(registry);
        if is_kept {
            reuse::keep(self.group.clone(), std::mem::take(self.paths.get_mut()));
        }
    }
}
