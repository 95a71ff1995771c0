//! Work that goes with a request, whichever call starts or completes it.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;

use super::complete::take;
use super::{Found, Kind, OPERATIONS, Operation, Outcome, Run, find, request_free, start};
use crate::abi::c::{MPI_REQUEST_NULL, MPI_Request};
use crate::base::Result;
use crate::runtime::Task;

/// It lives as long as the operation may run.
pub trait Escort: Send + 'static {
    /// Before each `MPI_Start`.
    fn starting(&self);

    /// Before the program can see that the operation is complete.
    fn completed(&self);
}

struct Escorted {
    request: MPI_Request,
    is_active: bool,
    /// `None` only while it is dropped.
    escort: Option<Box<dyn Escort>>,
}

impl Escorted {
    /// Takes the operation if it is complete, and then calls the escort.
    fn outcome(&mut self) -> Option<Outcome> {
        let outcome = take(&mut self.request).unwrap_or_else(|error| Some(Outcome::DONE.and(Err(error))))?;
        self.is_active = false;
        self.escort.iter().for_each(|escort| escort.completed());
        Some(outcome)
    }
}

impl Drop for Escorted {
    fn drop(&mut self) {
        if self.is_active {
            // The operation goes on unobserved, and its escort with it. The engine drops no task that is pending.
            let mut rest = Self { escort: self.escort.take(), ..*self };
            Task::spawn(poll_fn(move |_| rest.outcome().map_or(Poll::Pending, |_| Poll::Ready(()))));
        } else if self.request != MPI_REQUEST_NULL {
            // The handle is known to be good.
            request_free(&mut self.request).ok();
        }
    }
}

fn lock(shared: &Mutex<Escorted>) -> MutexGuard<'_, Escorted> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

fn watch(shared: Arc<Mutex<Escorted>>) -> Run {
    Run::Watched(Box::new(move || lock(&shared).outcome()))
}

/// Replaces a new request by one that also calls `escort`. That one cannot be cancelled.
pub fn escort(handle: &mut MPI_Request, escort: impl Escort) -> Result<()> {
    let is_persistent = matches!(find(*handle)?, Found::Other(operation) if operation.is_persistent());
    let escorted = Escorted { request: *handle, is_active: !is_persistent, escort: Some(Box::new(escort)) };
    let shared = Arc::new(Mutex::new(escorted));
    let operation = if is_persistent {
        let restart = move || {
            let mut own = lock(&shared);
            own.escort.iter().for_each(|escort| escort.starting());
            start(&mut own.request)?;
            own.is_active = true;
            Ok(watch(Arc::clone(&shared)))
        };
        Operation::new(Kind::Persistent(Mutex::new(Box::new(restart))), None, None)
    } else {
        Operation::running(watch(shared), None)
    };
    let old = std::mem::replace(handle, OPERATIONS.insert(operation)?);
    crate::abi::observe::replace_request(old, *handle);
    Ok(())
}
