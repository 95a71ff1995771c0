//! A send and a receive in one call. The send starts first, since a peer may be waiting for it.

#![expect(clippy::too_many_arguments, reason = "the standard chooses them")]

use super::{pattern, start_receive};
use crate::abi::support::c::MPI_Status;
use crate::abi::support::envelope::{Source, address};
use crate::abi::support::handles::datatype::Buffer;
use crate::abi::support::handles::request::{Execution, Operation, RequestStatus};
use crate::base::{Rank, Result};
use crate::comm::Comm;
use crate::p2p::buffered::CopiedSend;
use crate::p2p::{self, Mode, Request};
use crate::runtime::{self, Pattern};

#[inline(always)]
fn start_send(buf: &Buffer, dest: Option<Rank>, tag: i32, comm: &Comm) -> Option<Request> {
    let (to, envelope) = address(dest, tag, comm)?;
    Some(p2p::isend(to, envelope, buf, Mode::Standard))
}

fn start_copied(buf: &Buffer, dest: Option<Rank>, tag: i32, comm: &Comm) -> Result<Option<CopiedSend>> {
    address(dest, tag, comm).map(|(to, envelope)| CopiedSend::start(to, envelope, buf)).transpose()
}

#[inline(always)]
fn receive(pattern: Option<Pattern>, buf: &Buffer) -> RequestStatus {
    pattern.map_or(RequestStatus::PROC_NULL, |pattern| RequestStatus::of(p2p::recv(pattern, buf)))
}

/// The request for a receive and a send. Its status is the receive's.
fn both(mut receive: Execution, mut sent: impl FnMut() -> bool + Send + 'static, comm: &Comm) -> Operation {
    let look = move || receive.outcome().filter(|_| sent()).cloned();
    Operation::running(Execution::Polled(Box::new(look)), Some(comm))
}

pub fn sendrecv(
    sendbuf: Buffer,
    dest: Option<Rank>,
    sendtag: i32,
    recvbuf: Buffer,
    source: Source,
    recvtag: Option<i32>,
    comm: &Comm,
    status: Option<&mut MPI_Status>,
) -> Result<()> {
    let send = start_send(&sendbuf, dest, sendtag, comm);
    let outcome = receive(pattern(source, recvtag, comm), &recvbuf);
    if let Some(send) = send {
        send.wait();
    }
    outcome.write_to(status)
}

pub fn sendrecv_replace(
    buf: Buffer,
    dest: Option<Rank>,
    sendtag: i32,
    source: Source,
    recvtag: Option<i32>,
    comm: &Comm,
    status: Option<&mut MPI_Status>,
) -> Result<()> {
    let send = start_copied(&buf, dest, sendtag, comm)?;
    let outcome = receive(pattern(source, recvtag, comm), &buf);
    if let Some(mut send) = send {
        runtime::wait(|| send.is_done());
    }
    outcome.write_to(status)
}

pub fn isendrecv(
    sendbuf: Buffer,
    dest: Option<Rank>,
    sendtag: i32,
    recvbuf: Buffer,
    source: Source,
    recvtag: Option<i32>,
    comm: &Comm,
) -> Result<Operation> {
    let mut send = start_send(&sendbuf, dest, sendtag, comm);
    let receive = start_receive(pattern(source, recvtag, comm), &recvbuf);
    Ok(both(receive, move || send.as_mut().is_none_or(|send| send.take().is_some()), comm))
}

pub fn isendrecv_replace(
    buf: Buffer,
    dest: Option<Rank>,
    sendtag: i32,
    source: Source,
    recvtag: Option<i32>,
    comm: &Comm,
) -> Result<Operation> {
    let mut send = start_copied(&buf, dest, sendtag, comm)?;
    let receive = start_receive(pattern(source, recvtag, comm), &buf);
    Ok(both(receive, move || send.as_mut().is_none_or(CopiedSend::is_done), comm))
}
