//! A send and a receive in one call. The send starts first, since a peer may be waiting for it.

use super::start_receive;
use crate::abi::mpi::prelude::*;
use crate::p2p::buffered::CopiedSend;
use crate::p2p::{self, Mode, Request};

#[inline(always)]
fn start_send(buf: &Buffer<'static>, dest: Destination) -> Option<Request> {
    let (to, envelope) = dest?;
    Some(p2p::isend(to, envelope, buf, Mode::Standard))
}

fn start_copied(buf: &Buffer<'_>, dest: Destination) -> Result<Option<CopiedSend>> {
    dest.map(|(to, envelope)| CopiedSend::start(to, envelope, buf)).transpose()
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

#[inline(always)]
pub fn sendrecv(
    sendbuf: Buffer<'static>,
    dest: Destination,
    recvbuf: Buffer<'_>,
    source: Option<Pattern>,
    status: OptionalStatus,
) -> Result<()> {
    let send = start_send(&sendbuf, dest);
    let ended = receive(source, &recvbuf);
    if let Some(send) = send {
        send.wait();
    }
    ended.write_to(status)
}

pub fn sendrecv_replace(
    buf: Buffer<'_>,
    dest: Destination,
    source: Option<Pattern>,
    status: OptionalStatus,
) -> Result<()> {
    let send = start_copied(&buf, dest)?;
    let ended = receive(source, &buf);
    if let Some(mut send) = send {
        runtime::wait(|| send.is_done());
    }
    ended.write_to(status)
}

pub fn isendrecv(
    sendbuf: Buffer<'static>,
    dest: Destination,
    recvbuf: Buffer<'static>,
    source: Option<Pattern>,
    comm: &Comm,
) -> Result<Operation> {
    let mut send = start_send(&sendbuf, dest);
    let receive = start_receive(source, &recvbuf);
    Ok(both(receive, move || send.as_mut().is_none_or(|send| send.take().is_some()), comm))
}

pub fn isendrecv_replace(
    buf: Buffer<'static>,
    dest: Destination,
    source: Option<Pattern>,
    comm: &Comm,
) -> Result<Operation> {
    let mut send = start_copied(&buf, dest)?;
    let receive = start_receive(source, &buf);
    Ok(both(receive, move || send.as_mut().is_none_or(CopiedSend::is_done), comm))
}
