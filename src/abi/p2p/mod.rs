//! Sends and receives: blocking, nonblocking and persistent.
//!
//! A ready send is a standard one: the table gives both the same body.

pub mod exchange;
pub mod probe;

use super::attach::Allowances;
use super::c::{MPI_Datatype, MPI_Request, MPI_Status};
use super::envelope::Source;
use super::request::{self, Operation, Outcome, Run};
use crate::abi::datatype::Buffer;
use crate::base::error::ensure;
use crate::base::{Peer, Rank, Result};
use crate::comm::Comm;
use crate::datatype::Datatype;
use crate::p2p::{self, Mode};
use crate::runtime::{Envelope, Pattern};

/// Where a message goes. `None` for `MPI_PROC_NULL`.
#[inline(always)]
pub(super) fn address(dest: Option<Rank>, tag: i32, comm: &Comm) -> Option<(Peer, Envelope)> {
    Some((comm.peer(dest?), Envelope { context: comm.context(), source: comm.rank(), tag }))
}

/// What a receive accepts. `None` for `MPI_PROC_NULL`.
#[inline(always)]
fn pattern(source: Source, tag: Option<i32>, comm: &Comm) -> Option<Pattern> {
    let source = match source {
        Source::One(rank) => Some(rank),
        Source::Any => None,
        Source::Nobody => return None,
    };
    Some(Pattern { context: comm.context(), source, tag })
}

fn start_receive(pattern: Option<Pattern>, buf: &Buffer) -> Run {
    pattern.map_or(Run::Ended(Outcome::FROM_NOBODY), |pattern| Run::Message(p2p::irecv(pattern, buf)))
}

#[inline(always)]
fn send_in(mode: Mode, buf: Buffer, dest: Option<Rank>, tag: i32, comm: &Comm) -> Result<()> {
    if let Some((to, envelope)) = address(dest, tag, comm) {
        p2p::send(to, envelope, &buf, mode);
    }
    Ok(())
}

#[inline(always)]
fn isend_in(mode: Mode, buf: Buffer, dest: Option<Rank>, tag: i32, comm: &Comm) -> Result<MPI_Request> {
    /// Programs never wait for sends that other MPIs complete at once. So one that is complete keeps no entry.
    #[inline(never)]
    fn taken_if_complete(mut request: p2p::Request) -> MPI_Request {
        if request.take().is_some() { request::COMPLETE } else { request::plain(request) }
    }
    let Some((to, envelope)) = address(dest, tag, comm) else { return Ok(request::COMPLETE) };
    let request = p2p::isend(to, envelope, &buf, mode);
    Ok(if request.is_inactive() { request::plain(request) } else { taken_if_complete(request) })
}

fn init_in(mode: Mode, buf: Buffer, dest: Option<Rank>, tag: i32, comm: &Comm) -> Result<Operation> {
    let address = address(dest, tag, comm);
    let start = move || match address {
        Some((to, envelope)) => Ok(Run::Message(p2p::isend(to, envelope, &buf, mode))),
        None => Ok(Run::Ended(Outcome::DONE)),
    };
    Ok(Operation::restartable(start, comm))
}

#[inline(always)]
pub fn send(buf: Buffer, dest: Option<Rank>, tag: i32, comm: &Comm) -> Result<()> {
    send_in(Mode::Standard, buf, dest, tag, comm)
}

pub fn ssend(buf: Buffer, dest: Option<Rank>, tag: i32, comm: &Comm) -> Result<()> {
    send_in(Mode::Synchronous, buf, dest, tag, comm)
}

pub fn bsend(buf: Buffer, dest: Option<Rank>, tag: i32, comm: &Comm) -> Result<()> {
    Allowances::of(comm).send(address(dest, tag, comm), &buf)
}

#[inline(always)]
pub fn isend(buf: Buffer, dest: Option<Rank>, tag: i32, comm: &Comm) -> Result<MPI_Request> {
    isend_in(Mode::Standard, buf, dest, tag, comm)
}

pub fn issend(buf: Buffer, dest: Option<Rank>, tag: i32, comm: &Comm) -> Result<MPI_Request> {
    isend_in(Mode::Synchronous, buf, dest, tag, comm)
}

pub fn ibsend(buf: Buffer, dest: Option<Rank>, tag: i32, comm: &Comm) -> Result<MPI_Request> {
    bsend(buf, dest, tag, comm).map(|()| request::COMPLETE)
}

pub fn send_init(buf: Buffer, dest: Option<Rank>, tag: i32, comm: &Comm) -> Result<Operation> {
    init_in(Mode::Standard, buf, dest, tag, comm)
}

pub fn ssend_init(buf: Buffer, dest: Option<Rank>, tag: i32, comm: &Comm) -> Result<Operation> {
    init_in(Mode::Synchronous, buf, dest, tag, comm)
}

pub fn bsend_init(buf: Buffer, dest: Option<Rank>, tag: i32, comm: &Comm) -> Result<Operation> {
    let (allowances, address) = (Allowances::of(comm), address(dest, tag, comm));
    Ok(Operation::restartable(
        move || allowances.send(address, &buf).map(|()| Run::Ended(Outcome::DONE)),
        comm,
    ))
}

#[inline(always)]
pub fn recv(
    buf: Buffer,
    datatype: MPI_Datatype,
    source: Source,
    tag: Option<i32>,
    comm: &Comm,
    status: Option<&mut MPI_Status>,
) -> Result<()> {
    let Some(pattern) = pattern(source, tag, comm) else { return Outcome::FROM_NOBODY.deliver(status) };
    if buf.as_contiguous().is_none() {
        // Another thread may free the datatype while this one waits.
        return recv_scattered(&buf, super::datatype::lookup(datatype, "datatype")?.clone(), pattern, status);
    }
    Outcome::of(p2p::recv(pattern, &buf)).deliver(status)
}

/// Beside unpacking it costs little to notice a message that cannot have the receiver's type signature.
#[inline(never)]
fn recv_scattered(
    buf: &Buffer,
    datatype: Datatype,
    pattern: Pattern,
    slot: Option<&mut MPI_Status>,
) -> Result<()> {
    let status = p2p::recv(pattern, buf);
    Outcome::of(status).deliver(slot)?;
    let bytes = status.bytes;
    ensure!(
        bytes == buf.len() || datatype.elements_in(bytes).is_some(),
        Type,
        "the message from rank {} has {bytes} bytes, which end inside an element of datatype",
        status.source
    );
    Ok(())
}

#[inline(always)]
pub fn irecv(buf: Buffer, source: Source, tag: Option<i32>, comm: &Comm) -> Result<MPI_Request> {
    Ok(match pattern(source, tag, comm) {
        Some(pattern) => request::plain(p2p::irecv(pattern, &buf)),
        None => request::COMPLETE,
    })
}

pub fn recv_init(buf: Buffer, source: Source, tag: Option<i32>, comm: &Comm) -> Result<Operation> {
    let pattern = pattern(source, tag, comm);
    Ok(Operation::restartable(move || Ok(start_receive(pattern, &buf)), comm))
}
