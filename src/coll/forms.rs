//! A collective with its arguments, and the three ways to run one: blocking, nonblocking and persistent.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use super::audit::{Intent, Kind};
use super::team::state::SequenceNumber;
use super::{Blocks, Neighbors, Prefix, Role, SizeCheck, Team, TeamGuard};
use crate::base::{Rank, Result};
use crate::datatype::{Buffer, Reducer};
use crate::runtime::{Task, block_on, block_on_stores};

/// A collective with all its arguments.
pub trait Schedule: Send + Sync {
    /// What the members must say alike, on the rank `me` of one group.
    fn intent(&self, me: Rank) -> Intent;

    fn run(&self, turn: &mut TeamGuard<'_>) -> impl Future<Output = Result<()>> + Send;

    /// The same in one round, if it can be.
    #[inline(always)]
    fn run_briefly(&self, _turn: &mut TeamGuard<'_>) -> Option<impl Future<Output = Result<()>> + Send> {
        None::<std::future::Ready<_>>
    }
}

/// Keeps the general schedule, and its large frame, out of the way of short calls.
#[inline(never)]
fn run_in_full(schedule: &impl Schedule, turn: &mut TeamGuard<'_>) -> Result<()> {
    let team = turn.team;
    block_on(unless_doomed(team, pin!(schedule.run(turn))))
}

/// Runs an operation until it ends, or until its team is found to be in different calls.
#[inline(always)]
fn unless_doomed(
    team: &Team,
    mut operation: Pin<&mut impl Future<Output = Result<()>>>,
) -> impl Future<Output = Result<()>> {
    std::future::poll_fn(move |context| {
        let error = match operation.as_mut().poll(context) {
            Poll::Ready(Ok(())) => return Poll::Ready(Ok(())),
            Poll::Ready(Err(error)) => Some(error),
            Poll::Pending => team.take_doom(),
        };
        error.inspect(|_| team.note_failure()).map_or(Poll::Pending, |error| Poll::Ready(Err(error)))
    })
}

impl Team {
    /// Runs a collective to its end.
    #[inline(always)]
    pub fn run(&self, schedule: &impl Schedule) -> Result<()> {
        let ticket = self.ticket_for(schedule.intent(self.rank()));
        let mut turn = self.try_enter(ticket).unwrap_or_else(|ticket| self.wait_to_enter(ticket));
        if let Some(brief) = schedule.run_briefly(&mut turn) {
            return block_on_stores(brief);
        }
        run_in_full(schedule, &mut turn)
    }

    #[cold]
    fn wait_to_enter(&self, ticket: SequenceNumber) -> TeamGuard<'_> {
        block_on(self.enter(ticket))
    }

    /// Starts a collective, which progress then finishes.
    #[inline(always)]
    pub fn start(&self, schedule: impl Schedule + 'static) -> Task<Result<()>> {
        self.background().start_here(schedule)
    }

    #[inline(always)]
    fn start_here(self: &Arc<Self>, schedule: impl Schedule + 'static) -> Task<Result<()>> {
        let (team, ticket) = (Arc::clone(self), self.ticket_for(schedule.intent(self.rank())));
        Task::spawn(async move {
            let mut turn = team.enter(ticket).await;
            if let Some(brief) = schedule.run_briefly(&mut turn) {
                return brief.await;
            }
            // Boxed, so that a short operation's task is small.
            unless_doomed(&team, Box::pin(schedule.run(&mut turn)).as_mut()).await
        })
    }

    /// Gives a function that starts a collective. Ranks may start several of these in different orders.
    pub fn prepare<S: Schedule + 'static>(
        &self,
        schedule: S,
    ) -> impl FnMut() -> Task<Result<()>> + Send + use<S> {
        let (team, schedule) = (self.private(), Arc::new(schedule));
        move || team.start_here(Arc::clone(&schedule))
    }
}

impl TeamGuard<'_> {
    /// Runs a collective as one step of this turn.
    pub async fn perform(&mut self, schedule: &impl Schedule) -> Result<()> {
        if let Some(brief) = schedule.run_briefly(self) {
            return brief.await;
        }
        schedule.run(self).await
    }
}

impl<S: Schedule> Schedule for Arc<S> {
    fn intent(&self, me: Rank) -> Intent {
        S::intent(self, me)
    }

    fn run(&self, turn: &mut TeamGuard<'_>) -> impl Future<Output = Result<()>> + Send {
        S::run(self, turn)
    }

    fn run_briefly(&self, turn: &mut TeamGuard<'_>) -> Option<impl Future<Output = Result<()>> + Send> {
        S::run_briefly(self, turn)
    }
}

/// One that only serves the user's call, so that no report gives its size as that call's.
pub struct Internal<S>(pub S);

impl<S: Schedule> Schedule for Internal<S> {
    fn intent(&self, _me: Rank) -> Intent {
        Intent::of(Kind::Compound)
    }

    fn run(&self, turn: &mut TeamGuard<'_>) -> impl Future<Output = Result<()>> + Send {
        self.0.run(turn)
    }

    fn run_briefly(&self, turn: &mut TeamGuard<'_>) -> Option<impl Future<Output = Result<()>> + Send> {
        self.0.run_briefly(turn)
    }
}

/// Declares each collective's arguments, and the method of [`TeamGuard`] that says what they mean.
/// After `or` stands the method that gives its one-round form, and after `as` its [`Intent`].
macro_rules! schedules {
    ($($name:ident $(<$life:lifetime>)? { $($field:ident: $type:ty),* } => $method:ident($($argument:expr),*) $(or $short:ident)?, as |$me:pat_param| $intent:expr;)*) => {$(
        #[doc = concat!("The arguments of [`Turn::", stringify!($method), "`].")]
        pub struct $name $(<$life>)? {
            $(pub $field: $type,)*
        }

        impl $(<$life>)? Schedule for $name $(<$life>)? {
            #[inline(always)]
            #[allow(unused_variables, reason = "an intent needs few of the arguments")]
            fn intent(&self, $me: Rank) -> Intent {
                let Self { $($field),* } = self;
                $intent
            }

            #[inline(always)]
            fn run(&self, turn: &mut TeamGuard<'_>) -> impl Future<Output = Result<()>> + Send {
                let Self { $($field),* } = self;
                turn.$method($($argument),*)
            }

            $(#[inline(always)]
            fn run_briefly(&self, turn: &mut TeamGuard<'_>) -> Option<impl Future<Output = Result<()>> + Send> {
                turn.briefly(self.$short(turn.team)?)
            })?
        }
    )*};
}

schedules! {
    Barrier {} => barrier() or short, as |_| Intent::of(Kind::Barrier);
    Bcast<'a> { role: Role<Buffer<'a>, Buffer<'a>> } => broadcast(role) or short,
        as |me| rooted(Kind::Bcast, role, me, |data| Some(data.len()), true);
    Gather<'a> { role: Role<Blocks<'a>, Buffer<'a>>, even: bool } => gather(role, *even),
        as |me| rooted(Kind::Gather, role, me, Blocks::each, *even);
    Scatter<'a> { role: Role<Blocks<'a>, Buffer<'a>>, fit: SizeCheck } => scatter(role, *fit),
        as |me| rooted(Kind::Scatter, role, me, Blocks::each, *fit == SizeCheck::Exact);
    Allgather<'a> { mine: Option<Buffer<'a>>, blocks: Blocks<'a> } => allgather_blocks(mine.as_ref(), blocks) or short,
        as |_| sized(Kind::Allgather, blocks.each());
    Alltoall<'a> { send: Option<Blocks<'a>>, receive: Blocks<'a> } => alltoall_blocks(send.as_ref(), receive) or short,
        as |_| sized(Kind::Alltoall, receive.each());
    Reduce<'a> { role: Role<Buffer<'a>, Buffer<'a>>, reducer: Reducer } => reduce(role, reducer),
        as |me| rooted(Kind::Reduce, role, me, |result| Some(result.len()), true);
    Allreduce<'a> { mine: Option<Buffer<'a>>, result: Buffer<'a>, reducer: Reducer } => allreduce(mine.as_ref(), result, reducer) or short,
        as |_| sized(Kind::Allreduce, Some(result.len()));
    ReduceScatter<'a> { all: Buffer<'a>, bounds: Vec<usize>, result: Option<Buffer<'a>>, reducer: Reducer }
        => reduce_scatter(all, bounds, result.as_ref(), reducer),
        as |_| sized(Kind::ReduceScatter, bounds.last().copied());
    Scan<'a> { prefix: Prefix, mine: Buffer<'a>, result: Buffer<'a>, reducer: Reducer } => scan(*prefix, mine, result, reducer),
        as |_| sized(if *prefix == Prefix::Inclusive { Kind::Scan } else { Kind::Exscan }, Some(mine.len()));
    NeighbourExchange<'a> { neighbours: Neighbors, send: Blocks<'a>, receive: Blocks<'a> }
        => neighbour_exchange(neighbours, send, receive), as |_| Intent::of(Kind::Neighbours);
}

#[inline(always)]
fn sized(kind: Kind, bytes: Option<usize>) -> Intent {
    Intent { bytes, ..Intent::of(kind) }
}

/// `at_root` gives the bytes that each member has, if they are `even`.
#[inline(always)]
fn rooted<R>(
    kind: Kind,
    role: &Role<R, Buffer<'_>>,
    me: Rank,
    at_root: impl Fn(&R) -> Option<usize>,
    even: bool,
) -> Intent {
    let (root, bytes) = match role {
        Role::Root(all, _) => (me, at_root(all)),
        Role::Member(root, mine) => (*root, Some(mine.len())),
        Role::ProcNull => return Intent::of(kind),
    };
    Intent { kind, root: Some(root), bytes: bytes.filter(|_| even) }
}
