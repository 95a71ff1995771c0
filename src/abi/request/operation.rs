//! Every request that is more than one send or receive: scheduled, persistent, partitioned, generalized.

use std::sync::{Arc, Mutex, PoisonError};

use super::generalized::Generalized;
use super::outcome::blame;
use super::{Outcome, not_a};
use crate::base::error::{ensure, error};
use crate::base::lock::Lock;
use crate::base::{Error, Result};
use crate::comm::Comm;
use crate::p2p::partitioned::{Receiver, Sender};
use crate::p2p::{JobRefs, Request};
use crate::runtime;
use crate::runtime::{Context, Status, Task};

/// A request from its start to its completion. If it is dropped, it finishes unobserved.
pub enum Run {
    Ended(Outcome),
    Message(Request),
    Task(Task<Result<()>>),
    Partitions(Task<Status>),
    /// Complete when the function gives an outcome. It only looks: it never waits or calls the program.
    Watched(Box<dyn FnMut() -> Option<Outcome> + Send>),
}

impl Run {
    /// One that is complete once `done` says so.
    pub fn until(mut done: impl FnMut() -> bool + Send + 'static) -> Self {
        Self::Watched(Box::new(move || done().then_some(Outcome::DONE)))
    }

    /// Its outcome, once it has one.
    pub fn outcome(&mut self) -> Option<&Outcome> {
        let outcome = match self {
            Self::Ended(outcome) => return Some(outcome),
            Self::Message(request) => Outcome::of(request.take()?),
            Self::Task(task) => Outcome::DONE.and(task.take()?),
            Self::Partitions(task) => Outcome::of(task.take()?),
            Self::Watched(look) => look()?,
        };
        *self = Self::Ended(outcome);
        self.outcome()
    }
}

/// How an operation comes to run.
pub enum Kind {
    /// It runs once, from its creation.
    Once,
    Persistent(Mutex<Box<dyn FnMut() -> Result<Run> + Send>>),
    Sender(Arc<Sender>),
    Receiver(Arc<Receiver>),
    /// It runs once, in the program.
    Generalized(Arc<Generalized>),
}

/// Where a request stands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Inactive,
    Pending,
    Complete,
}

/// A request in the table. A body that returns one gives the program its handle.
pub struct Operation {
    kind: Kind,
    /// `None` while it is inactive.
    run: Lock<Option<Run>>,
    /// That of the communicator that its errors are raised on.
    context: Option<Context>,
    /// The other jobs of a persistent one, which may be started after its communicator is freed.
    _others: JobRefs,
}

impl Operation {
    pub(super) fn new(kind: Kind, run: Option<Run>, comm: Option<&Comm>) -> Self {
        // SAFETY: no call on requests works before a thread level has been chosen.
        let run = unsafe { Lock::new(run) };
        Self { kind, run, context: comm.map(Comm::context), _others: JobRefs::default() }
    }

    /// A nonblocking operation that is under way.
    pub fn running(run: Run, comm: Option<&Comm>) -> Self {
        Self::new(Kind::Once, Some(run), comm)
    }

    /// A nonblocking operation that a task carries out.
    pub fn task(task: Task<Result<()>>, comm: &Comm) -> Self {
        Self::running(Run::Task(task), Some(comm))
    }

    /// A persistent operation, not yet started.
    pub fn inactive(kind: Kind, comm: &Comm) -> Self {
        Self { _others: comm.team().foreign_jobs().clone(), ..Self::new(kind, None, Some(comm)) }
    }

    /// A persistent operation. Each `MPI_Start` calls `start`.
    pub fn restartable(start: impl FnMut() -> Result<Run> + Send + 'static, comm: &Comm) -> Self {
        Self::inactive(Kind::Persistent(Mutex::new(Box::new(start))), comm)
    }

    /// A persistent operation that a new task carries out each time.
    pub fn persistent(mut start: Box<dyn FnMut() -> Task<Result<()>> + Send>, comm: &Comm) -> Self {
        Self::restartable(move || Ok(Run::Task(start())), comm)
    }

    pub(super) fn generalized(request: Arc<Generalized>) -> Self {
        let watched = Arc::clone(&request);
        Self::new(Kind::Generalized(request), Some(Run::until(move || watched.is_complete())), None)
    }

    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    /// Whether it has been started, and not yet been completed by a call that waits or tests.
    pub fn is_active(&self) -> bool {
        self.run.lock().is_some()
    }

    /// What directs errors to its communicator, also once the operation is gone.
    pub fn blame(&self) -> impl Fn(Error) -> Error + use<> {
        let context = self.context;
        move |error| match context {
            Some(context) => blame(error, context),
            None => error,
        }
    }

    pub(super) fn is_persistent(&self) -> bool {
        !matches!(self.kind, Kind::Once | Kind::Generalized(_))
    }

    pub(super) fn start(&self) -> Result<()> {
        let run = self.next_run().map_err(self.blame())?;
        *self.run.lock() = Some(run);
        Ok(())
    }

    fn next_run(&self) -> Result<Run> {
        ensure!(!self.is_persistent() || !self.is_active(), Request, "request is still active");
        match &self.kind {
            Kind::Once | Kind::Generalized(_) => Err(not_a("persistent")),
            Kind::Persistent(start) => start.lock().unwrap_or_else(PoisonError::into_inner)(),
            Kind::Sender(sender) => {
                let sender = Arc::clone(sender);
                sender.start();
                Ok(Run::until(move || sender.is_done()))
            }
            Kind::Receiver(receiver) => {
                Ok(receiver.start().map_or(Run::Ended(Outcome::FROM_NOBODY), Run::Partitions))
            }
        }
    }

    pub(super) fn cancel(&self) -> Result<()> {
        if let Kind::Generalized(request) = &self.kind {
            return Arc::clone(request).cancel();
        }
        match &*self.run.lock() {
            None | Some(Run::Ended(_)) => {}
            Some(Run::Message(request)) => request.cancel(),
            Some(_) => {
                return Err(self.blame()(error!(Request, "only a send or a receive can be cancelled")));
            }
        }
        Ok(())
    }

    /// Waits for its task, if it has one, and then deactivates it. This is cheaper than looking for an outcome.
    #[inline(always)]
    pub(super) fn await_task(&self) -> Option<Result<()>> {
        let result = runtime::wait_for(|| match &*self.run.lock() {
            Some(Run::Task(task)) => task.take().map(Some),
            _ => Some(None),
        })?;
        *self.run.lock() = None;
        Some(result.map_err(self.blame()))
    }

    #[inline(always)]
    fn poll(&self) {
        if let Kind::Generalized(request) = &self.kind {
            request.poll();
        }
    }

    pub(super) fn state(&self) -> State {
        self.poll();
        match self.run.lock().as_mut().map(Run::outcome) {
            None => State::Inactive,
            Some(None) => State::Pending,
            Some(Some(_)) => State::Complete,
        }
    }

    /// Its outcome, unless it is pending. With `deactivate`, that is given only once.
    pub(super) fn outcome(&self, deactivate: bool) -> Option<Outcome> {
        self.poll();
        let mut run = self.run.lock();
        let outcome = run.as_mut().map_or(Some(&Outcome::INACTIVE), Run::outcome)?.clone();
        if deactivate {
            *run = None;
        }
        drop(run);
        Some(match (&self.kind, self.context) {
            (Kind::Generalized(request), _) => request.query(),
            (_, Some(context)) => outcome.blamed_on(context),
            (_, None) => outcome,
        })
    }
}
