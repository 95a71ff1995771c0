//! A send and a receive in one call. The send starts first, since a peer may be waiting for it.

#![expect(clippy::too_many_arguments, reason = "the standard chooses them")]

use super::{pattern, start_receive};
use crate::abi::mpi::prelude::*;
use crate::abi::support::envelope::{Source, address};
use crate::p2p::buffered::CopiedSend;
use crate::p2p::{self, Mode, Request};
use crate::runtime::{self, Pattern};

#[inline(always)]
fn start_send(buf: &Buffer<'static>, dest: Option<Rank>, tag: i32, comm: &Comm) -> Option<Request> {
    let (to, envelope) = address(dest, tag, comm)?;
    Some(p2p::isend(to, envelope, buf, Mode::Standard))
}

fn start_copied(buf: &Buffer<'_>, dest: Option<Rank>, tag: i32, comm: &Comm) -> Result<Option<CopiedSend>> {
    address(dest, tag, comm).map(|(to, envelope)| CopiedSend::start(to, envelope, buf)).transpose()
}

#[inline(always)]
fn receive(pattern: Option<Pattern>, buf: &Buffer<'_>) -> RequestStatus {
    pattern.map_or(RequestStatus::PROC_NULL, |pattern| RequestStatus::of(p2p::recv(pattern, buf)))
}

/// The request for a receive and a send. Its status is the receive's.
fn both(mut receive: Execution, mut sent: impl FnMut() -> bool + Send + 'static, comm: &Comm) -> Operation {
    let poll = move || receive.status().filter(|_| sent()).cloned();
    Operation::running(Execution::Polled(Box::new(poll)), Some(comm))
}

pub fn sendrecv(
    sendbuf: Buffer<'static>,
    dest: Option<Rank>,
    sendtag: i32,
    recvbuf: Buffer<'_>,
    source: Source,
    recvtag: Option<i32>,
    comm: &Comm,
    status: Option<&mut MPI_Status>,
) -> Result<()> {
    let send = start_send(&sendbuf, dest, sendtag, comm);
    let ended = receive(pattern(source, recvtag, comm), &recvbuf);
    if let Some(send) = send {
        send.wait();
    }
    ended.write_to(status)
}

pub fn sendrecv_replace(
    buf: Buffer<'_>,
    dest: Option<Rank>,
    sendtag: i32,
    source: Source,
    recvtag: Option<i32>,
    comm: &Comm,
    status: Option<&mut MPI_Status>,
) -> Result<()> {
    let send = start_copied(&buf, dest, sendtag, comm)?;
    let ended = receive(pattern(source, recvtag, comm), &buf);
    if let Some(mut send) = send {
        runtime::wait(|| send.is_done());
    }
    ended.write_to(status)
}

pub fn isendrecv(
    sendbuf: Buffer<'static>,
    dest: Option<Rank>,
    sendtag: i32,
    recvbuf: Buffer<'static>,
    source: Source,
    recvtag: Option<i32>,
    comm: &Comm,
) -> Result<Operation> {
    let mut send = start_send(&sendbuf, dest, sendtag, comm);
    let receive = start_receive(pattern(source, recvtag, comm), &recvbuf);
    Ok(both(receive, move || send.as_mut().is_none_or(|send| send.take().is_some()), comm))
}

pub fn isendrecv_replace(
    buf: Buffer<'static>,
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
