//! The calls that wait for requests, test them and ask for their status.
//!
//! Each looks before it makes progress, so what is complete costs no intake of new messages.

use super::operation::State;
use super::{Found, Kind, Operation, Outcome, find, redeem, remove};
use crate::abi::c::{MPI_REQUEST_NULL, MPI_Request, MPI_SUCCESS, MPI_Status, MPI_UNDEFINED};
use crate::abi::errcode;
use crate::base::error::error;
use crate::base::{Error, Result};
use crate::runtime;

type Slot<'a> = Option<&'a mut MPI_Status>;
type Slots<'a> = Option<&'a mut [MPI_Status]>;

#[inline]
fn state(handle: MPI_Request) -> Result<State> {
    Ok(match find(handle)? {
        Found::Null => State::Inactive,
        Found::Plain(request) if request.peek().is_none() => State::Pending,
        Found::Plain(_) | Found::Complete => State::Complete,
        Found::Other(operation) => operation.state(),
    })
}

pub(in crate::abi) fn is_pending(handle: MPI_Request) -> bool {
    matches!(state(handle), Ok(State::Pending))
}

/// A request's outcome, unless it is pending.
fn peek(handle: MPI_Request) -> Result<Option<Outcome>> {
    Ok(match find(handle)? {
        Found::Null => Some(Outcome::INACTIVE),
        Found::Complete => Some(Outcome::FROM_NOBODY),
        Found::Plain(request) => request.peek().map(Outcome::of),
        Found::Other(operation) => operation.outcome(false),
    })
}

/// Like [`peek`], and a complete request is freed or becomes inactive.
#[inline(always)]
pub(super) fn take(handle: &mut MPI_Request) -> Result<Option<Outcome>> {
    let outcome = match find(*handle)? {
        Found::Null => Outcome::INACTIVE,
        Found::Complete => Outcome::FROM_NOBODY,
        Found::Plain(mut request) => match request.take() {
            Some(status) => Outcome::of(status),
            None => return Ok(None),
        },
        Found::Other(operation) => return take_operation(operation, handle),
    };
    *handle = MPI_REQUEST_NULL;
    Ok(Some(outcome))
}

#[inline(never)]
fn take_operation(operation: *const Operation, handle: &mut MPI_Request) -> Result<Option<Outcome>> {
    // SAFETY: it was just found. It comes as a pointer because it does not outlive this call.
    let operation = unsafe { &*operation };
    let Some(outcome) = operation.outcome(true) else { return Ok(None) };
    if operation.is_persistent() {
        return Ok(Some(outcome));
    }
    // SAFETY: `operation` is not used again.
    Ok(Some(match unsafe { remove(handle) }?.kind() {
        Kind::Generalized(request) => outcome.and(request.free()),
        _ => outcome,
    }))
}

/// Waits for a request, and takes it.
#[inline(never)]
fn finish(handle: &mut MPI_Request) -> Result<Outcome> {
    match find(*handle)? {
        Found::Plain(request) => {
            let status = std::mem::ManuallyDrop::into_inner(request).wait();
            *handle = MPI_REQUEST_NULL;
            return Ok(Outcome::of(status));
        }
        Found::Other(operation) => {
            if let Some(result) = operation.await_task() {
                if !operation.is_persistent() {
                    // SAFETY: `operation` is not used again.
                    unsafe { remove(handle) }?;
                }
                return Ok(Outcome::DONE.and(result));
            }
        }
        Found::Null | Found::Complete => {}
    }
    runtime::wait_for(|| take(handle).transpose())
}

/// Looks, and if that gives nothing, makes progress once and looks again.
#[inline(always)]
fn try_twice<T>(mut look: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    runtime::poll_for(|| look().transpose()).transpose()
}

/// The requests of a call. Those that it may change it completes, and the others it only reports on.
trait Handles: AsRef<[MPI_Request]> {
    fn outcome(&mut self, at: usize) -> Result<Option<Outcome>>;

    /// The outcome of one that was seen not to be pending.
    fn conclude(&mut self, at: usize) -> Result<Outcome> {
        self.outcome(at)?.ok_or_else(|| error!(Request, "another thread is using the request at index {at}"))
    }
}

impl Handles for &[MPI_Request] {
    fn outcome(&mut self, at: usize) -> Result<Option<Outcome>> {
        peek(self[at])
    }
}

impl Handles for &mut [MPI_Request] {
    fn outcome(&mut self, at: usize) -> Result<Option<Outcome>> {
        take(&mut self[at])
    }
}

/// Fills in the statuses of a call that completes several requests.
struct Report<'a> {
    statuses: Slots<'a>,
    /// The first failure, which chooses the handler.
    failure: Option<Error>,
}

impl<'a> Report<'a> {
    fn new(statuses: Slots<'a>) -> Self {
        Self { statuses, failure: None }
    }

    /// Records the outcome of the request at `index` in the status at `place`.
    #[inline(always)]
    fn add(&mut self, place: usize, index: usize, outcome: Outcome) {
        let result = outcome.deliver(self.statuses.as_mut().map(|statuses| &mut statuses[place]));
        let code = result.map_or_else(|error| self.fail(index, error), |()| MPI_SUCCESS);
        // Also when all succeed, since programs built for MPICH's ABI count on that.
        if let Some(statuses) = &mut self.statuses {
            statuses[place].MPI_ERROR = code;
        }
    }

    #[cold]
    fn fail(&mut self, index: usize, error: Error) -> i32 {
        self.failure.get_or_insert_with(|| {
            error!(InStatus, "the request at index {index} failed: {}: {error}", error.class())
                .raised_as(&error)
        });
        errcode::code(&error)
    }

    fn end<T>(self, value: T) -> Result<T> {
        self.failure.map_or(Ok(value), Err)
    }
}

/// Whether no request is pending, and then their statuses.
fn all(mut handles: impl Handles, flag: &mut i32, statuses: Slots) -> Result<()> {
    let (count, mut settled) = (handles.as_ref().len(), 0);
    let done = try_twice(|| {
        while settled < count && state(handles.as_ref()[settled])? != State::Pending {
            settled += 1;
        }
        Ok((settled == count).then_some(()))
    })?;
    *flag = done.is_some().into();
    let mut report = Report::new(statuses);
    if done.is_some() {
        for at in 0..count {
            report.add(at, at, handles.conclude(at)?);
        }
    }
    report.end(())
}

/// The first complete request and its outcome, or no index if none is active. `None` if all that are
/// active are pending.
fn any(handles: &mut impl Handles) -> Result<Option<(Option<usize>, Outcome)>> {
    let mut pending = false;
    for at in 0..handles.as_ref().len() {
        match state(handles.as_ref()[at])? {
            State::Complete => return Ok(Some((Some(at), handles.conclude(at)?))),
            State::Pending => pending = true,
            State::Inactive => {}
        }
    }
    Ok((!pending).then_some((None, Outcome::INACTIVE)))
}

fn test_any(mut handles: impl Handles, index: &mut i32, flag: &mut i32, status: Slot) -> Result<()> {
    let found = try_twice(|| any(&mut handles))?;
    *flag = found.is_some().into();
    *index = or_undefined(found.as_ref().and_then(|&(at, _)| at));
    found.map_or(Ok(()), |(_, outcome)| outcome.deliver(status))
}

/// Lists the complete requests and counts them. `None` if none is active.
fn some(handles: &[MPI_Request], indices: &mut [i32]) -> Result<Option<usize>> {
    let (mut count, mut active) = (0, false);
    for (&handle, index) in handles.iter().zip(0..) {
        let state = state(handle)?;
        active |= state != State::Inactive;
        if state == State::Complete {
            indices[count] = index;
            count += 1;
        }
    }
    Ok(active.then_some(count))
}

fn conclude_some(mut handles: impl Handles, indices: &[i32], statuses: Slots) -> Result<()> {
    let mut report = Report::new(statuses);
    for (place, &index) in indices.iter().enumerate() {
        report.add(place, index as usize, handles.conclude(index as usize)?);
    }
    report.end(())
}

fn test_some(handles: impl Handles, outcount: &mut i32, indices: &mut [i32], statuses: Slots) -> Result<()> {
    // Progress comes first here, since these calls promise that no request starves.
    runtime::poll();
    let count = some(handles.as_ref(), indices)?;
    *outcount = or_undefined(count);
    conclude_some(handles, &indices[..count.unwrap_or(0)], statuses)
}

fn or_undefined(number: Option<usize>) -> i32 {
    number.map_or(MPI_UNDEFINED, |number| number as i32)
}

#[inline]
pub fn wait(handle: &mut MPI_Request, status: Slot) -> Result<()> {
    finish(handle)?.deliver(status)
}

pub fn test(handle: &mut MPI_Request, flag: &mut i32, status: Slot) -> Result<()> {
    let outcome = try_twice(|| take(handle))?;
    *flag = outcome.is_some().into();
    outcome.map_or(Ok(()), |outcome| outcome.deliver(status))
}

pub fn request_get_status(handle: MPI_Request, flag: &mut i32, status: Slot) -> Result<()> {
    let outcome = try_twice(|| peek(handle))?;
    *flag = outcome.is_some().into();
    outcome.map_or(Ok(()), |outcome| outcome.deliver(status))
}

pub fn waitall(handles: &mut [MPI_Request], statuses: Slots) -> Result<()> {
    // Even if all are complete: a send is, while its message is held back for others of a burst.
    runtime::issue_deferred();
    let (mut report, mut checked) = (Report::new(statuses), false);
    for at in 0..handles.len() {
        match redeem(&mut handles[at]) {
            Some(outcome) => report.add(at, at, outcome),
            None => report.add(at, at, finish_first(&mut handles[at..], &mut checked)?),
        }
    }
    report.end(())
}

/// [`finish`] for the first of some requests. `checked` says that the handles of the others have been.
#[inline(never)]
fn finish_first(handles: &mut [MPI_Request], checked: &mut bool) -> Result<Outcome> {
    // A bad handle must not go unreported behind a request that never completes. Looking for
    // one costs nothing when there is nothing else to do.
    while !*checked && state(handles[0])? == State::Pending {
        if !runtime::progress() {
            handles.iter().try_for_each(|&handle| find(handle).map(drop))?;
            *checked = true;
        }
    }
    finish(&mut handles[0])
}

pub fn testall(handles: &mut [MPI_Request], flag: &mut i32, statuses: Slots) -> Result<()> {
    all(handles, flag, statuses)
}

pub fn request_get_status_all(handles: &[MPI_Request], flag: &mut i32, statuses: Slots) -> Result<()> {
    all(handles, flag, statuses)
}

pub fn waitany(mut handles: &mut [MPI_Request], index: &mut i32, status: Slot) -> Result<()> {
    let (at, outcome) = runtime::wait_for(|| any(&mut handles).transpose())?;
    *index = or_undefined(at);
    outcome.deliver(status)
}

pub fn testany(handles: &mut [MPI_Request], index: &mut i32, flag: &mut i32, status: Slot) -> Result<()> {
    test_any(handles, index, flag, status)
}

pub fn request_get_status_any(
    handles: &[MPI_Request],
    index: &mut i32,
    flag: &mut i32,
    status: Slot,
) -> Result<()> {
    test_any(handles, index, flag, status)
}

pub fn waitsome(
    handles: &mut [MPI_Request],
    outcount: &mut i32,
    indices: &mut [i32],
    statuses: Slots,
) -> Result<()> {
    runtime::progress();
    let count =
        runtime::wait_for(|| Some(some(handles, indices)).filter(|count| !matches!(count, Ok(Some(0)))))?;
    *outcount = or_undefined(count);
    conclude_some(handles, &indices[..count.unwrap_or(0)], statuses)
}

pub fn testsome(
    handles: &mut [MPI_Request],
    outcount: &mut i32,
    indices: &mut [i32],
    statuses: Slots,
) -> Result<()> {
    test_some(handles, outcount, indices, statuses)
}

pub fn request_get_status_some(
    handles: &[MPI_Request],
    outcount: &mut i32,
    indices: &mut [i32],
    statuses: Slots,
) -> Result<()> {
    test_some(handles, outcount, indices, statuses)
}
