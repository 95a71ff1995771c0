//! Probes, and the messages that matched probes claim.

use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::table::HandleTable;
use crate::p2p::{self, Message, Request};

// SAFETY: no probe works before a thread level has been chosen.
static MESSAGES: HandleTable<Message> =
    unsafe { HandleTable::new(MPI_MESSAGE_NULL, "MPI_MESSAGE_NULL", "a message", ErrorClass::Request) };

pub fn probe(source: Option<Pattern>, status: OptionalStatus) -> Result<()> {
    let Some(pattern) = source else { return RequestStatus::PROC_NULL.write_to(status) };
    RequestStatus::of(runtime::wait_for(|| p2p::probe(pattern))).write_to(status)
}

pub fn iprobe(source: Option<Pattern>, status: OptionalStatus) -> Result<bool> {
    let ended = match source {
        Some(pattern) => p2p::poll_probe(pattern, p2p::probe).map(RequestStatus::of),
        None => Some(RequestStatus::PROC_NULL),
    };
    ended.map_or(Ok(false), |ended| ended.write_to(status).map(|()| true))
}

/// Makes the handle of a message, which is `None` if it comes from `MPI_PROC_NULL`.
fn new_handle(message: Option<Message>, status: OptionalStatus) -> Result<MPI_Message> {
    message
        .as_ref()
        .map_or(RequestStatus::PROC_NULL, |message| RequestStatus::of(message.status()))
        .write_to(status)?;
    message.map_or(Ok(MPI_MESSAGE_NO_PROC), |message| MESSAGES.insert(message))
}

pub fn mprobe(source: Option<Pattern>, status: OptionalStatus) -> Result<MPI_Message> {
    new_handle(source.map(|pattern| runtime::wait_for(|| p2p::matched_probe(pattern))), status)
}

pub fn improbe(source: Option<Pattern>, status: OptionalStatus) -> Result<(bool, MPI_Message)> {
    match source.map(|pattern| p2p::poll_probe(pattern, p2p::matched_probe)) {
        Some(None) => Ok((false, MPI_MESSAGE_NULL)),
        found => Ok((true, new_handle(found.flatten(), status)?)),
    }
}

/// Starts the receive of a message, unless it comes from `MPI_PROC_NULL`.
fn receive(buf: &Buffer<'static>, handle: &mut MPI_Message) -> Result<Option<Request>> {
    let request = match *handle {
        MPI_MESSAGE_NO_PROC => None,
        // SAFETY: nothing borrows from this table, and the standard lets a message be received once.
        _ => Some(unsafe { MESSAGES.remove(*handle, "message") }?.receive(buf)),
    };
    *handle = MPI_MESSAGE_NULL;
    Ok(request)
}

pub fn mrecv(buf: Buffer<'static>, message: &mut MPI_Message, status: OptionalStatus) -> Result<()> {
    receive(&buf, message)?
        .map_or(RequestStatus::PROC_NULL, |request| RequestStatus::of(request.wait()))
        .write_to(status)
}

pub fn imrecv(buf: Buffer<'static>, message: &mut MPI_Message) -> Result<MPI_Request> {
    Ok(receive(&buf, message)?.map_or(request::COMPLETE, |request| request::plain(request.overlapped(&buf))))
}
