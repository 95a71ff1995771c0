//! Probes, and the messages that matched probes claim.

use super::pattern;
use crate::abi::c::{MPI_MESSAGE_NO_PROC, MPI_MESSAGE_NULL, MPI_Message, MPI_Request, MPI_Status};
use crate::abi::datatype::Buffer;
use crate::abi::envelope::Source;
use crate::abi::handle::{Kind, Table};
use crate::abi::request::{self, Outcome};
use crate::base::{ErrorClass, Result};
use crate::comm::Comm;
use crate::p2p::{self, Message, Request};
use crate::runtime;

type Slot<'a> = Option<&'a mut MPI_Status>;

// SAFETY: no probe works before a thread level has been chosen.
static MESSAGES: Table<Message> = unsafe {
    Table::new(Kind {
        null: MPI_MESSAGE_NULL,
        null_name: "MPI_MESSAGE_NULL",
        noun: "a message",
        class: ErrorClass::Request,
    })
};

pub fn probe(source: Source, tag: Option<i32>, comm: &Comm, status: Slot) -> Result<()> {
    let Some(pattern) = pattern(source, tag, comm) else { return Outcome::FROM_NOBODY.deliver(status) };
    Outcome::of(runtime::wait_for(|| p2p::probe(pattern))).deliver(status)
}

pub fn iprobe(source: Source, tag: Option<i32>, comm: &Comm, status: Slot) -> Result<bool> {
    let outcome = match pattern(source, tag, comm) {
        Some(pattern) => runtime::poll_for(|| p2p::probe(pattern)).map(Outcome::of),
        None => Some(Outcome::FROM_NOBODY),
    };
    outcome.map_or(Ok(false), |outcome| outcome.deliver(status).map(|()| true))
}

/// Makes the handle of a message, which is `None` if it comes from `MPI_PROC_NULL`.
fn hand_out(message: Option<Message>, status: Slot) -> Result<MPI_Message> {
    message.as_ref().map_or(Outcome::FROM_NOBODY, |message| Outcome::of(message.status())).deliver(status)?;
    message.map_or(Ok(MPI_MESSAGE_NO_PROC), |message| MESSAGES.insert(message))
}

pub fn mprobe(source: Source, tag: Option<i32>, comm: &Comm, status: Slot) -> Result<MPI_Message> {
    hand_out(
        pattern(source, tag, comm).map(|pattern| runtime::wait_for(|| p2p::matched_probe(pattern))),
        status,
    )
}

pub fn improbe(source: Source, tag: Option<i32>, comm: &Comm, status: Slot) -> Result<(bool, MPI_Message)> {
    match pattern(source, tag, comm).map(|pattern| runtime::poll_for(|| p2p::matched_probe(pattern))) {
        Some(None) => Ok((false, MPI_MESSAGE_NULL)),
        found => Ok((true, hand_out(found.flatten(), status)?)),
    }
}

/// Starts the receive of a message, unless it comes from `MPI_PROC_NULL`.
fn receive(buf: &Buffer, handle: &mut MPI_Message) -> Result<Option<Request>> {
    let request = match *handle {
        MPI_MESSAGE_NO_PROC => None,
        // SAFETY: nothing borrows from this table, and the standard lets a message be received once.
        _ => Some(unsafe { MESSAGES.remove(*handle, "message") }?.receive(buf)),
    };
    *handle = MPI_MESSAGE_NULL;
    Ok(request)
}

pub fn mrecv(buf: Buffer, message: &mut MPI_Message, status: Slot) -> Result<()> {
    receive(&buf, message)?
        .map_or(Outcome::FROM_NOBODY, |request| Outcome::of(request.wait()))
        .deliver(status)
}

pub fn imrecv(buf: Buffer, message: &mut MPI_Message) -> Result<MPI_Request> {
    Ok(receive(&buf, message)?.map_or(request::COMPLETE, request::plain))
}
