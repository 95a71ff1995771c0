//! The three ways to run a collective: blocking, nonblocking and persistent.

use std::borrow::Borrow;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

pub use super::operations::*;
use super::team::call_log::{CallClass, CallSignature};
use super::team::state::{Team, TeamGuard};
use crate::base::Result;
use crate::runtime::{Task, block_on, block_on_stores};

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
    /// Runs a collective's general algorithm to its end. Not inlined, so that its large frame stays out of short calls.
    #[inline(never)]
    pub fn run(&mut self, schedule: &impl Schedule) -> Result<()> {
        let team = self.team();
        self.is_blocking = true;
        block_on(unless_failed(team, pin!(schedule.run(self))))
    }
}

impl Team {
    /// Runs a collective to its end.
    #[inline(always)]
    pub fn run(&self, schedule: &impl Schedule) -> Result<()> {
        self.run_as(schedule.signature(self.rank()), schedule)
    }

    /// The same for one that only serves the user's call, so that no report gives its size as that call's.
    pub fn run_internal(&self, schedule: &impl Schedule) -> Result<()> {
        self.run_as(CallSignature::of(CallClass::Compound), schedule)
    }

    #[inline(always)]
    fn run_as(&self, signature: CallSignature, schedule: &impl Schedule) -> Result<()> {
        let mut guard = self.enter_call(signature);
        if self.size() > 1
            && let Some(one_round) = schedule.run_in_one_round(&mut guard)
        {
            return block_on_stores(one_round);
        }
        match schedule.run_at_once(&mut guard) {
            Some(outcome) => outcome.inspect_err(|_| self.note_failure()),
            None => guard.run(schedule),
        }
    }

    /// Starts a collective, which progress then finishes.
    #[inline(always)]
    pub fn start<S: Schedule + 'static>(&self, schedule: S) -> Task<Result<()>> {
        spawn::<S>(Arc::clone(self.nonblocking()), schedule)
    }

    /// Gives a function that starts a collective. Ranks may start several of these in different orders.
    pub fn prepare<S: Schedule + 'static>(&self, call: S) -> impl Fn() -> Task<Result<()>> + use<S> {
        let (team, schedule) = (self.persistent(), Arc::new(call));
        move || spawn::<S>(Arc::clone(&team), Arc::clone(&schedule))
    }
}

#[inline(always)]
fn spawn<S: Schedule>(team: Arc<Team>, schedule: impl Borrow<S> + Send + 'static) -> Task<Result<()>> {
    let number = team.enqueue_call(schedule.borrow().signature(team.rank()));
    let queue = team.queue_for_latest();
    let operation = async move {
        let (mut guard, schedule) = (team.enter(number).await, schedule.borrow());
        if let Some(one_round) = schedule.run_in_one_round(&mut guard) {
            return one_round.await;
        }
        // Boxed, so that a short operation's task is small.
        unless_failed(&team, Box::pin(schedule.run(&mut guard)).as_mut()).await
    };
    Task::spawn_on(operation, queue)
}
