//! The calls that wait for requests, test them and ask for their status.
//!
//! Each looks before it makes progress, so what is complete costs no intake of new messages.

use crate::abi::support::c::{MPI_REQUEST_NULL, MPI_Request, MPI_SUCCESS, MPI_Status, MPI_UNDEFINED};
use crate::abi::support::errcode;
use crate::abi::support::handles::request::{
    RequestPhase, RequestRef, RequestStatus, find, peek, remove, state, take, take_if_plain,
};
use crate::base::error::error;
use crate::base::{Error, Result};
use crate::runtime;

type OptionalStatus<'a> = Option<&'a mut MPI_Status>;
type OptionalStatuses<'a> = Option<&'a mut [MPI_Status]>;

/// Waits for a request, and takes it.
#[inline(never)]
fn finish(handle: &mut MPI_Request) -> Result<RequestStatus> {
    match find(*handle)? {
        RequestRef::Plain(request) => {
            let status = std::mem::ManuallyDrop::into_inner(request).wait();
            *handle = MPI_REQUEST_NULL;
            return Ok(RequestStatus::of(status));
        }
        RequestRef::Other(operation) => {
            if let Some(result) = operation.await_task() {
                if !operation.is_persistent() {
                    // SAFETY: `operation` is not used again.
                    unsafe { remove(handle) }?;
                }
                return Ok(RequestStatus::DONE.and(result));
            }
        }
        RequestRef::Null | RequestRef::Complete => {}
    }
    runtime::wait_for(|| take(handle).transpose())
}

/// Looks, and if that gives nothing, makes progress once and looks again.
#[inline(always)]
fn try_twice<T>(mut look: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    runtime::poll_for(|| look().transpose()).transpose()
}

/// The requests of a call. Those that it may change it completes, and the others it only reports on.
trait RequestArray: AsRef<[MPI_Request]> {
    fn outcome(&mut self, at: usize) -> Result<Option<RequestStatus>>;

    /// The outcome of one that was seen not to be pending.
    fn conclude(&mut self, at: usize) -> Result<RequestStatus> {
        self.outcome(at)?.ok_or_else(|| error!(Request, "another thread is using the request at index {at}"))
    }
}

impl RequestArray for &[MPI_Request] {
    fn outcome(&mut self, at: usize) -> Result<Option<RequestStatus>> {
        peek(self[at])
    }
}

impl RequestArray for &mut [MPI_Request] {
    fn outcome(&mut self, at: usize) -> Result<Option<RequestStatus>> {
        take(&mut self[at])
    }
}

/// Fills in the statuses of a call that completes several requests.
struct StatusWriter<'a> {
    statuses: OptionalStatuses<'a>,
    /// The first failure, which chooses the handler.
    failure: Option<Error>,
}

impl<'a> StatusWriter<'a> {
    fn new(statuses: OptionalStatuses<'a>) -> Self {
        Self { statuses, failure: None }
    }

    /// Records the outcome of the request at `index` in the status at `place`.
    #[inline(always)]
    fn add(&mut self, place: usize, index: usize, outcome: RequestStatus) {
        let result = outcome.write_to(self.statuses.as_mut().map(|statuses| &mut statuses[place]));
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
fn all(mut handles: impl RequestArray, flag: &mut i32, statuses: OptionalStatuses) -> Result<()> {
    let (count, mut settled) = (handles.as_ref().len(), 0);
    let done = try_twice(|| {
        while settled < count && state(handles.as_ref()[settled])? != RequestPhase::Pending {
            settled += 1;
        }
        Ok((settled == count).then_some(()))
    })?;
    *flag = done.is_some().into();
    let mut report = StatusWriter::new(statuses);
    if done.is_some() {
        for at in 0..count {
            report.add(at, at, handles.conclude(at)?);
        }
    }
    report.end(())
}

/// The first complete request and its outcome, or no index if none is active. `None` if all that are
/// active are pending.
fn any(handles: &mut impl RequestArray) -> Result<Option<(Option<usize>, RequestStatus)>> {
    let mut pending = false;
    for at in 0..handles.as_ref().len() {
        match state(handles.as_ref()[at])? {
            RequestPhase::Complete => return Ok(Some((Some(at), handles.conclude(at)?))),
            RequestPhase::Pending => pending = true,
            RequestPhase::Inactive => {}
        }
    }
    Ok((!pending).then_some((None, RequestStatus::INACTIVE)))
}

fn test_any(
    mut handles: impl RequestArray,
    index: &mut i32,
    flag: &mut i32,
    status: OptionalStatus,
) -> Result<()> {
    let found = try_twice(|| any(&mut handles))?;
    *flag = found.is_some().into();
    *index = or_undefined(found.as_ref().and_then(|&(at, _)| at));
    found.map_or(Ok(()), |(_, outcome)| outcome.write_to(status))
}

/// Lists the complete requests and counts them. `None` if none is active.
fn some(handles: &[MPI_Request], indices: &mut [i32]) -> Result<Option<usize>> {
    let (mut count, mut active) = (0, false);
    for (&handle, index) in handles.iter().zip(0..) {
        let state = state(handle)?;
        active |= state != RequestPhase::Inactive;
        if state == RequestPhase::Complete {
            indices[count] = index;
            count += 1;
        }
    }
    Ok(active.then_some(count))
}

fn conclude_some(mut handles: impl RequestArray, indices: &[i32], statuses: OptionalStatuses) -> Result<()> {
    let mut report = StatusWriter::new(statuses);
    for (place, &index) in indices.iter().enumerate() {
        report.add(place, index as usize, handles.conclude(index as usize)?);
    }
    report.end(())
}

fn test_some(
    handles: impl RequestArray,
    outcount: &mut i32,
    indices: &mut [i32],
    statuses: OptionalStatuses,
) -> Result<()> {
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
pub fn wait(handle: &mut MPI_Request, status: OptionalStatus) -> Result<()> {
    finish(handle)?.write_to(status)
}

pub fn test(handle: &mut MPI_Request, flag: &mut i32, status: OptionalStatus) -> Result<()> {
    let outcome = try_twice(|| take(handle))?;
    *flag = outcome.is_some().into();
    outcome.map_or(Ok(()), |outcome| outcome.write_to(status))
}

pub fn request_get_status(handle: MPI_Request, flag: &mut i32, status: OptionalStatus) -> Result<()> {
    let outcome = try_twice(|| peek(handle))?;
    *flag = outcome.is_some().into();
    outcome.map_or(Ok(()), |outcome| outcome.write_to(status))
}

pub fn waitall(handles: &mut [MPI_Request], statuses: OptionalStatuses) -> Result<()> {
    // Even if all are complete: a send is, while its message is held back for others of a burst.
    runtime::issue_deferred();
    let (mut report, mut checked) = (StatusWriter::new(statuses), false);
    for at in 0..handles.len() {
        match take_if_plain(&mut handles[at]) {
            Some(outcome) => report.add(at, at, outcome),
            None => report.add(at, at, finish_first(&mut handles[at..], &mut checked)?),
        }
    }
    report.end(())
}

/// [`finish`] for the first of some requests. `checked` says that the handles of the others have been.
#[inline(never)]
fn finish_first(handles: &mut [MPI_Request], checked: &mut bool) -> Result<RequestStatus> {
    // A bad handle must not go unreported behind a request that never completes. Looking for
    // one costs nothing when there is nothing else to do.
    while !*checked && state(handles[0])? == RequestPhase::Pending {
        if !runtime::progress() {
            handles.iter().try_for_each(|&handle| find(handle).map(drop))?;
            *checked = true;
        }
    }
    finish(&mut handles[0])
}

pub fn testall(handles: &mut [MPI_Request], flag: &mut i32, statuses: OptionalStatuses) -> Result<()> {
    all(handles, flag, statuses)
}

pub fn request_get_status_all(
    handles: &[MPI_Request],
    flag: &mut i32,
    statuses: OptionalStatuses,
) -> Result<()> {
    all(handles, flag, statuses)
}

pub fn waitany(mut handles: &mut [MPI_Request], index: &mut i32, status: OptionalStatus) -> Result<()> {
    let (at, outcome) = runtime::wait_for(|| any(&mut handles).transpose())?;
    *index = or_undefined(at);
    outcome.write_to(status)
}

pub fn testany(
    handles: &mut [MPI_Request],
    index: &mut i32,
    flag: &mut i32,
    status: OptionalStatus,
) -> Result<()> {
    test_any(handles, index, flag, status)
}

pub fn request_get_status_any(
    handles: &[MPI_Request],
    index: &mut i32,
    flag: &mut i32,
    status: OptionalStatus,
) -> Result<()> {
    test_any(handles, index, flag, status)
}

pub fn waitsome(
    handles: &mut [MPI_Request],
    outcount: &mut i32,
    indices: &mut [i32],
    statuses: OptionalStatuses,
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
    statuses: OptionalStatuses,
) -> Result<()> {
    test_some(handles, outcount, indices, statuses)
}

pub fn request_get_status_some(
    handles: &[MPI_Request],
    outcount: &mut i32,
    indices: &mut [i32],
    statuses: OptionalStatuses,
) -> Result<()> {
    test_some(handles, outcount, indices, statuses)
}
