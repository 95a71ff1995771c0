//! The calls that wait for requests, test them and ask for their status.
//!
//! Each tests its requests before it makes progress, so one that is complete does not wait for new messages to be taken in.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::request::{
    RequestPhase, RequestRef, find, peek, remove, state, take, take_if_plain,
};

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

/// Polls, and if that gives nothing, makes progress once and polls again.
#[inline(always)]
fn poll_twice<T>(mut poll: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    runtime::poll_for(|| poll().transpose()).transpose()
}

/// The same for a `poll` that passes over so many requests. Progress in proportion keeps a loop of such calls from
/// taking the square of their number.
#[inline(always)]
fn poll_many<T>(requests: usize, mut poll: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let mut is_first = true;
    poll_twice(|| {
        if !std::mem::take(&mut is_first) {
            catch_up(requests);
        }
        poll()
    })
}

/// Says whether anything has moved.
#[inline(always)]
fn catch_up(requests: usize) -> bool {
    /// About as many as a round of progress completes.
    const A_ROUND: usize = 32;
    (0..requests / A_ROUND).take_while(|_| runtime::progress()).count() > 0
}

/// The requests of a call. Those that it may change it completes, and the others it only reports on.
pub trait RequestArray: AsRef<[MPI_Request]> {
    fn status(&mut self, at: usize) -> Result<Option<RequestStatus>>;

    /// The status of one that was seen not to be pending.
    fn conclude(&mut self, at: usize) -> Result<RequestStatus> {
        self.status(at)?.ok_or_else(|| error!(Request, "another thread is using the request at index {at}"))
    }
}

impl RequestArray for &[MPI_Request] {
    fn status(&mut self, at: usize) -> Result<Option<RequestStatus>> {
        peek(self[at])
    }
}

impl RequestArray for &mut [MPI_Request] {
    fn status(&mut self, at: usize) -> Result<Option<RequestStatus>> {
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

    /// Records the status of the request at `index` in the status at `slot`.
    #[inline(always)]
    fn add(&mut self, slot: usize, index: usize, ended: RequestStatus) {
        let result = ended.write_to(self.statuses.as_mut().map(|statuses| &mut statuses[slot]));
        let code = result.map_or_else(|error| self.fail(index, error), |()| MPI_SUCCESS);
        // Also when all succeed, since programs built for MPICH's ABI count on that.
        if let Some(statuses) = &mut self.statuses {
            statuses[slot].MPI_ERROR = code;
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
pub fn test_all(mut handles: impl RequestArray, flag: &mut i32, statuses: OptionalStatuses) -> Result<()> {
    let (count, mut settled) = (handles.as_ref().len(), 0);
    let done = poll_many(count, || {
        while settled < count && state(handles.as_ref()[settled])? != RequestPhase::Pending {
            settled += 1;
        }
        Ok((settled == count).then_some(()))
    })?;
    *flag = done.is_some().into();
    let mut writer = StatusWriter::new(statuses);
    if done.is_some() {
        for at in 0..count {
            writer.add(at, at, handles.conclude(at)?);
        }
    }
    writer.end(())
}

/// A complete request and its status, or no index if none is active. `None` if all that are active are pending.
///
/// In a short array it is the first. In a long one the search starts beside the last find, so that a loop which takes
/// them all does not pass the earlier ones each time.
fn any(handles: &mut impl RequestArray) -> Result<Option<(Option<usize>, RequestStatus)>> {
    const SHORT: usize = 32;
    /// The address of the last long array, and the index that was found there.
    static LAST: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
    let (all, mut pending) = (handles.as_ref(), false);
    let (array, len) = (all.as_ptr().addr(), all.len());
    let is_taken = |&handle: &MPI_Request| matches!(state(handle), Ok(RequestPhase::Inactive));
    let is_same = len > SHORT && LAST[0].load(Relaxed) == array;
    let last = Some(LAST[1].load(Relaxed)).filter(|&last| is_same && all.get(last).is_some_and(is_taken));
    let start = last.map_or(0, |last| last.saturating_sub(1));
    for at in (start..len).chain(0..start).filter(|&at| all[at] != MPI_REQUEST_NULL) {
        match state(all[at])? {
            RequestPhase::Complete => {
                if len > SHORT {
                    LAST[0].store(array, Relaxed);
                    LAST[1].store(at, Relaxed);
                }
                return Ok(Some((Some(at), handles.conclude(at)?)));
            }
            RequestPhase::Pending => pending = true,
            RequestPhase::Inactive => {}
        }
    }
    Ok((!pending).then_some((None, RequestStatus::INACTIVE)))
}

pub fn test_any(
    mut handles: impl RequestArray,
    index: &mut i32,
    flag: &mut i32,
    status: OptionalStatus,
) -> Result<()> {
    let found = poll_many(handles.as_ref().len(), || any(&mut handles))?;
    *flag = found.is_some().into();
    *index = or_undefined(found.as_ref().and_then(|&(at, _)| at));
    found.map_or(Ok(()), |(_, ended)| ended.write_to(status))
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
    let mut writer = StatusWriter::new(statuses);
    for (slot, &index) in indices.iter().enumerate() {
        writer.add(slot, index as usize, handles.conclude(index as usize)?);
    }
    writer.end(())
}

pub fn test_some(
    handles: impl RequestArray,
    outcount: &mut i32,
    indices: &mut [i32],
    statuses: OptionalStatuses,
) -> Result<()> {
    // Progress comes first here, since these calls promise that no request starves.
    runtime::poll();
    catch_up(handles.as_ref().len());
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
    let ended = poll_twice(|| take(handle))?;
    *flag = ended.is_some().into();
    ended.map_or(Ok(()), |ended| ended.write_to(status))
}

pub fn request_get_status(handle: MPI_Request, flag: &mut i32, status: OptionalStatus) -> Result<()> {
    let ended = poll_twice(|| peek(handle))?;
    *flag = ended.is_some().into();
    ended.map_or(Ok(()), |ended| ended.write_to(status))
}

pub fn waitall(handles: &mut [MPI_Request], statuses: OptionalStatuses) -> Result<()> {
    // Even if all are complete: a send is, while its message is held back to be coalesced with others.
    runtime::issue_deferred();
    let (mut writer, mut checked) = (StatusWriter::new(statuses), false);
    for at in 0..handles.len() {
        match take_if_plain(&mut handles[at]) {
            Some(ended) => writer.add(at, at, ended),
            None => writer.add(at, at, finish_first(&mut handles[at..], &mut checked)?),
        }
    }
    writer.end(())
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

pub fn waitany(mut handles: &mut [MPI_Request], index: &mut i32, status: OptionalStatus) -> Result<()> {
    let (at, ended) = runtime::wait_for(|| {
        let found = any(&mut handles).transpose();
        // What that completes is found now, since the wait may go on to sleep.
        found.or_else(|| catch_up(handles.len()).then(|| any(&mut handles).transpose())?)
    })?;
    *index = or_undefined(at);
    ended.write_to(status)
}

pub fn waitsome(
    handles: &mut [MPI_Request],
    outcount: &mut i32,
    indices: &mut [i32],
    statuses: OptionalStatuses,
) -> Result<()> {
    runtime::progress();
    catch_up(handles.len());
    let count =
        runtime::wait_for(|| Some(some(handles, indices)).filter(|count| !matches!(count, Ok(Some(0)))))?;
    *outcount = or_undefined(count);
    conclude_some(handles, &indices[..count.unwrap_or(0)], statuses)
}
