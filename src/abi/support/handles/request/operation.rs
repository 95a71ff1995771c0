//! Every request that is more than one send or receive: scheduled, persistent, partitioned, generalized.

use super::generalized::Generalized;
use super::status::RequestStatus;
use crate::abi::support::handles::comm::raise_on_context;
use crate::abi::support::prelude::*;
use crate::base::lock::Lock;
use crate::p2p::Status;
use crate::p2p::partitioned::{Receiver, Sender};
use crate::p2p::{JobRefs, Request};
use crate::runtime::Context;

/// A request from its start to its completion. If it is dropped, it finishes unobserved.
pub enum Execution {
    Ended(RequestStatus),
    Message(Request),
    Task(Task<Result<()>>),
    Partitions(Task<Status>),
    /// Complete when the function gives a status. It never waits or calls the program.
    Polled(Box<dyn FnMut() -> Option<RequestStatus> + Send>),
}

impl Execution {
    /// One that is complete once `done` says so.
    pub fn until(mut done: impl FnMut() -> bool + Send + 'static) -> Self {
        Self::Polled(Box::new(move || done().then_some(RequestStatus::DONE)))
    }

    /// Its status, once it has one.
    pub fn status(&mut self) -> Option<&RequestStatus> {
        let ended = match self {
            Self::Ended(ended) => return Some(ended),
            Self::Message(request) => RequestStatus::of(request.take()?),
            Self::Task(task) => RequestStatus::DONE.and(task.take()?),
            Self::Partitions(task) => RequestStatus::of(task.take()?),
            Self::Polled(poll) => poll()?,
        };
        *self = Self::Ended(ended);
        self.status()
    }
}

/// How an operation comes to execution.
pub enum RequestKind {
    /// It runs once, from its creation.
    Once,
    Persistent(Box<dyn Fn() -> Result<Execution> + Send + Sync>),
    Sender(Arc<Sender>),
    Receiver(Arc<Receiver>),
    /// It runs once, in the program.
    Generalized(Arc<Generalized>),
}

/// Where a request stands.
#[derive(Clone, Copy, PartialEq)]
pub enum RequestPhase {
    Inactive,
    Pending,
    Complete,
}

/// A request in the table. A body that returns one gives the program its handle.
pub struct Operation {
    kind: RequestKind,
    /// `None` while it is inactive.
    execution: Lock<Option<Execution>>,
    /// That of the communicator that its errors are raised on.
    context: Option<Context>,
    /// The other jobs of a persistent one, which may be started after its communicator is freed.
    _others: JobRefs,
}

impl Operation {
    pub fn new(kind: RequestKind, execution: Option<Execution>, comm: Option<&Comm>) -> Self {
        // SAFETY: no call on requests works before a thread level has been chosen.
        let execution = unsafe { Lock::new(execution) };
        Self { kind, execution, context: comm.map(Comm::context), _others: JobRefs::default() }
    }

    /// A nonblocking operation that is under way.
    pub fn running(execution: Execution, comm: Option<&Comm>) -> Self {
        Self::new(RequestKind::Once, Some(execution), comm)
    }

    /// A nonblocking operation that a task carries out.
    pub fn task(task: Task<Result<()>>, comm: &Comm) -> Self {
        Self::running(Execution::Task(task), Some(comm))
    }

    /// A persistent operation, not yet started.
    pub fn inactive(kind: RequestKind, comm: &Comm) -> Self {
        Self { _others: comm.team().foreign_jobs().clone(), ..Self::new(kind, None, Some(comm)) }
    }

    /// A persistent operation. Each `MPI_Start` calls `start`.
    pub fn restartable(start: impl Fn() -> Result<Execution> + Send + Sync + 'static, comm: &Comm) -> Self {
        Self::inactive(RequestKind::Persistent(Box::new(start)), comm)
    }

    /// A persistent operation that a new task carries out each time.
    pub fn persistent(start: Box<dyn Fn() -> Task<Result<()>> + Send + Sync>, comm: &Comm) -> Self {
        Self::restartable(move || Ok(Execution::Task(start())), comm)
    }

    pub fn generalized(request: Generalized) -> Self {
        let request = Arc::new(request);
        let watched = Arc::clone(&request);
        Self::new(
            RequestKind::Generalized(request),
            Some(Execution::until(move || watched.is_complete())),
            None,
        )
    }

    pub fn kind(&self) -> &RequestKind {
        &self.kind
    }

    /// Whether it has been started, and not yet been completed by a call that waits or tests.
    pub fn is_active(&self) -> bool {
        self.execution.lock().is_some()
    }

    /// What directs errors to its communicator, also once the operation is gone.
    pub fn error_router(&self) -> impl Fn(Error) -> Error + use<> {
        let context = self.context;
        move |error| match context {
            Some(context) => raise_on_context(error, context),
            None => error,
        }
    }

    pub fn is_persistent(&self) -> bool {
        !matches!(self.kind, RequestKind::Once | RequestKind::Generalized(_))
    }

    pub fn start(&self) -> Result<()> {
        let execution = self.next_execution().map_err(self.error_router())?;
        *self.execution.lock() = Some(execution);
        Ok(())
    }

    fn next_execution(&self) -> Result<Execution> {
        ensure!(!self.is_persistent() || !self.is_active(), Request, "request is still active");
        match &self.kind {
            RequestKind::Once | RequestKind::Generalized(_) => Err(not_a("persistent")),
            RequestKind::Persistent(start) => start(),
            RequestKind::Sender(sender) => {
                let sender = Arc::clone(sender);
                sender.start();
                Ok(Execution::until(move || sender.is_done()))
            }
            RequestKind::Receiver(receiver) => {
                Ok(receiver.start().map_or(Execution::Ended(RequestStatus::PROC_NULL), Execution::Partitions))
            }
        }
    }

    pub fn cancel(&self) -> Result<()> {
        if let RequestKind::Generalized(request) = &self.kind {
            return Arc::clone(request).cancel();
        }
        match &*self.execution.lock() {
            None | Some(Execution::Ended(_)) => {}
            Some(Execution::Message(request)) => request.cancel(),
            Some(_) => {
                return Err(self.error_router()(error!(
                    Request,
                    "only a send or a receive can be cancelled"
                )));
            }
        }
        Ok(())
    }

    /// Waits for its task, if it has one, and then deactivates it. This is cheaper than looking for a status.
    #[inline(always)]
    pub fn await_task(&self) -> Option<Result<()>> {
        let result = runtime::wait_for(|| match &*self.execution.lock() {
            Some(Execution::Task(task)) => task.take().map(Some),
            _ => Some(None),
        })?;
        *self.execution.lock() = None;
        Some(result.map_err(self.error_router()))
    }

    #[inline(always)]
    fn poll(&self) {
        if let RequestKind::Generalized(request) = &self.kind {
            request.poll();
        }
    }

    pub fn state(&self) -> RequestPhase {
        self.poll();
        match self.execution.lock().as_mut().map(Execution::status) {
            None => RequestPhase::Inactive,
            Some(None) => RequestPhase::Pending,
            Some(Some(_)) => RequestPhase::Complete,
        }
    }

    /// Its status, unless it is pending. With `deactivate`, that is given only once.
    pub fn status(&self, deactivate: bool) -> Option<RequestStatus> {
        self.poll();
        let mut execution = self.execution.lock();
        let ended = execution.as_mut().map_or(Some(&RequestStatus::INACTIVE), Execution::status)?.clone();
        if deactivate {
            *execution = None;
        }
        drop(execution);
        Some(match (&self.kind, self.context) {
            (RequestKind::Generalized(request), _) => request.query(),
            (_, Some(context)) => ended.raised_on(context),
            (_, None) => ended,
        })
    }
}

/// The error for a request of the wrong kind.
pub fn not_a(wanted: &str) -> Error {
    error!(Request, "request is not {wanted}")
}
