//! A collective with its arguments, and the three ways to run one: blocking, nonblocking and persistent.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use super::algorithm::linear::{self, Neighbors};
use super::algorithm::one_round;
use super::algorithm::recursive_doubling_scan::{self, Prefix};
use super::blocks::{Blocks, Role};
use super::bytes::SizeCheck;
use super::operations;
use super::team::call_log::{CallKind, CallSignature};
use super::team::guard::TeamGuard;
use super::team::state::Team;
use crate::base::{Rank, Result};
use crate::datatype::{Buffer, Reducer};
use crate::job::tuning::Choice;
use crate::runtime::{Task, block_on, block_on_stores};

/// A collective with all its arguments.
pub trait Schedule: Send + Sync {
    /// What the members must say alike, on the rank `me` of one group.
    fn signature(&self, me: Rank) -> CallSignature;

    /// The general algorithm.
    ///
    /// # Safety
    /// Messages may be under way to the buffers until the future ends or is dropped. If it is leaked, so are they.
    unsafe fn run(&self, guard: &mut TeamGuard<'_>) -> impl Future<Output = Result<()>> + Send;

    /// The same in one round on a board, if it can be.
    #[inline(always)]
    fn run_in_one_round<'g>(
        &'g self,
        _guard: &'g mut TeamGuard<'_>,
    ) -> Option<impl Future<Output = Result<()>> + Send> {
        None::<std::future::Ready<_>>
    }
}

/// Runs an operation until it ends, or until its team is found to be in different calls.
#[inline(always)]
fn unless_failed(
    team: &Team,
    mut operation: Pin<&mut impl Future<Output = Result<()>>>,
) -> impl Future<Output = Result<()>> {
    std::future::poll_fn(move |context| {
        let error = match operation.as_mut().poll(context) {
            Poll::Ready(Ok(())) => return Poll::Ready(Ok(())),
            Poll::Ready(Err(error)) => Some(error),
            Poll::Pending => team.take_failure(),
        };
        error.inspect(|_| team.note_failure()).map_or(Poll::Pending, |error| Poll::Ready(Err(error)))
    })
}

impl TeamGuard<'_> {
    /// Keeps the general algorithm, and its large frame, out of the way of short calls.
    #[inline(never)]
    fn run_general(&mut self, schedule: &impl Schedule) -> Result<()> {
        let team = self.team();
        // SAFETY: the future is dropped here.
        block_on(unless_failed(team, pin!(unsafe { schedule.run(self) })))
    }

    /// Runs a collective's general algorithm to its end, with a choice that all ranks give alike in place of the tuning's.
    pub fn run_with(&mut self, choice: Choice, schedule: &impl Schedule) -> Result<()> {
        self.forced = Some(choice);
        let outcome = self.run_general(schedule);
        self.forced = None;
        outcome
    }
}

impl Team {
    /// Runs a collective to its end.
    #[inline(always)]
    pub fn run(&self, schedule: &impl Schedule) -> Result<()> {
        let mut guard = self.enter_call(schedule.signature(self.rank()));
        if let Some(one_round) = schedule.run_in_one_round(&mut guard) {
            return block_on_stores(one_round);
        }
        guard.run_general(schedule)
    }

    /// Starts a collective, which progress then finishes.
    #[inline(always)]
    pub fn start(&self, schedule: impl Schedule + 'static) -> Task<Result<()>> {
        self.nonblocking().start_here(schedule)
    }

    #[inline(always)]
    fn start_here(self: &Arc<Self>, schedule: impl Schedule + 'static) -> Task<Result<()>> {
        let (team, number) = (Arc::clone(self), self.enqueue_call(schedule.signature(self.rank())));
        Task::spawn(async move {
            let mut guard = team.enter(number).await;
            if let Some(one_round) = schedule.run_in_one_round(&mut guard) {
                return one_round.await;
            }
            // SAFETY: the buffers borrow nothing. The future is boxed, so that a short operation's task is small.
            unless_failed(&team, Box::pin(unsafe { schedule.run(&mut guard) }).as_mut()).await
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

/// One that only serves the user's call, so that no report gives its size as that call's.
pub struct Internal<S>(pub S);

/// Makes a wrapper run as the schedule inside it.
macro_rules! wrapper {
    ($wrapper:ident, |$this:ident| $inner:expr, as |$me:pat_param| $signature:expr) => {
        impl<S: Schedule> Schedule for $wrapper<S> {
            fn signature(&$this, $me: Rank) -> CallSignature {
                $signature
            }

            unsafe fn run(&$this, guard: &mut TeamGuard<'_>) -> impl Future<Output = Result<()>> + Send {
                // SAFETY: the caller's promise.
                unsafe { S::run($inner, guard) }
            }

            fn run_in_one_round<'g>(&'g $this, guard: &'g mut TeamGuard<'_>) -> Option<impl Future<Output = Result<()>> + Send> {
                S::run_in_one_round($inner, guard)
            }
        }
    };
}

wrapper!(Arc, |self| self, as |me| S::signature(self, me));
wrapper!(Internal, |self| &self.0, as |_| CallSignature::of(CallKind::Compound));

/// Declares each collective's arguments, and the function that says what they mean.
/// After `or` stands the function of its one-round form, and after `as` its [`CallSignature`].
macro_rules! schedules {
    ($($name:ident $(<$life:lifetime>)? { $($field:ident: $type:ty),* }
        => $module:ident::$general:ident $arguments:tt $(or $short:ident)?, as |$me:pat_param| $signature:expr;)*) => {$(
        #[doc = concat!("The arguments of `", stringify!($module), "::", stringify!($general), "`.")]
        pub struct $name $(<$life>)? {
            $(pub $field: $type,)*
        }

        #[allow(unused_variables, reason = "a signature needs few of the arguments")]
        impl $(<$life>)? Schedule for $name $(<$life>)? {
            #[inline(always)]
            fn signature(&self, $me: Rank) -> CallSignature {
                let Self { $($field),* } = self;
                $signature
            }

            schedules!(@run [$($field),*] $module::$general $arguments $($short)?);
        }
    )*};
    (@run [$($field:ident),*] $module:ident::$general:ident ($($argument:expr),*)) => {
        #[inline(always)]
        unsafe fn run(&self, guard: &mut TeamGuard<'_>) -> impl Future<Output = Result<()>> + Send {
            let Self { $($field),* } = self;
            $module::$general(guard, $($argument),*)
        }
    };
    (@run [$($field:ident),*] $module:ident::$general:ident ($($argument:expr),*) $short:ident) => {
        schedules!(@run [$($field),*] $module::$general($($argument),*));

        #[inline(always)]
        fn run_in_one_round<'g>(&'g self, guard: &'g mut TeamGuard<'_>) -> Option<impl Future<Output = Result<()>> + Send> {
            let Self { $($field),* } = self;
            one_round::$short(guard, $($argument),*)
        }
    };
}

schedules! {
    Barrier {} => operations::barrier() or barrier, as |_| CallSignature::of(CallKind::Barrier);
    Bcast<'a> { role: Role<Buffer<'a>, Buffer<'a>> } => operations::bcast(role) or bcast,
        as |me| rooted(CallKind::Bcast, role, me, |data| Some(data.len()), true);
    Gather<'a> { role: Role<Blocks<'a>, Buffer<'a>>, even: bool } => operations::gather(role, *even),
        as |me| rooted(CallKind::Gather, role, me, Blocks::each, *even);
    Scatter<'a> { role: Role<Blocks<'a>, Buffer<'a>>, check: SizeCheck } => operations::scatter(role, *check),
        as |me| rooted(CallKind::Scatter, role, me, Blocks::each, *check == SizeCheck::Exact);
    Allgather<'a> { mine: Option<Buffer<'a>>, blocks: Blocks<'a> }
        => operations::allgather(mine.as_ref(), blocks) or allgather, as |_| sized(CallKind::Allgather, blocks.each());
    Alltoall<'a> { send: Option<Blocks<'a>>, receive: Blocks<'a> }
        => operations::alltoall(send.as_ref(), receive) or alltoall, as |_| sized(CallKind::Alltoall, receive.each());
    Reduce<'a> { role: Role<Buffer<'a>, Buffer<'a>>, reducer: Reducer } => operations::reduce(role, reducer),
        as |me| rooted(CallKind::Reduce, role, me, |result| Some(result.len()), true);
    Allreduce<'a> { mine: Option<Buffer<'a>>, result: Buffer<'a>, reducer: Reducer }
        => operations::allreduce(mine.as_ref(), result, reducer) or allreduce,
        as |_| sized(CallKind::Allreduce, Some(result.len()));
    ReduceScatter<'a> { all: Buffer<'a>, bounds: Vec<usize>, result: Option<Buffer<'a>>, reducer: Reducer }
        => operations::reduce_scatter(all, bounds, result.as_ref(), reducer),
        as |_| sized(CallKind::ReduceScatter, bounds.last().copied());
    Scan<'a> { prefix: Prefix, mine: Buffer<'a>, result: Buffer<'a>, reducer: Reducer }
        => recursive_doubling_scan::scan(*prefix, mine, result, reducer),
        as |_| sized(if *prefix == Prefix::Inclusive { CallKind::Scan } else { CallKind::Exscan }, Some(mine.len()));
    NeighborExchange<'a> { neighbors: Neighbors, send: Blocks<'a>, receive: Blocks<'a> }
        => linear::with_neighbors(neighbors, send, receive), as |_| CallSignature::of(CallKind::Neighbors);
}

#[inline(always)]
fn sized(kind: CallKind, bytes: Option<usize>) -> CallSignature {
    CallSignature { bytes, ..CallSignature::of(kind) }
}

/// `at_root` gives the bytes that each member has, if they are `even`.
#[inline(always)]
fn rooted<R>(
    kind: CallKind,
    role: &Role<R, Buffer<'_>>,
    me: Rank,
    at_root: impl Fn(&R) -> Option<usize>,
    even: bool,
) -> CallSignature {
    let (root, bytes) = match role {
        Role::Root(all, _) => (me, at_root(all)),
        Role::Member(root, mine) => (*root, Some(mine.len())),
        Role::ProcNull => return CallSignature::of(kind),
    };
    CallSignature { kind, root: Some(root), bytes: bytes.filter(|_| even) }
}
