//! Sends and receives: blocking, nonblocking and persistent. A ready send has the body of a standard one.

pub mod buffered;
pub mod complete;
pub mod probe;
pub mod request;
pub mod sendrecv;

use self::buffered::SendBuffers;
use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::request::{COMPLETE, plain};
use crate::p2p::{self, Mode};

fn start_receive(pattern: Option<Pattern>, buf: &Buffer<'static>) -> Execution {
    pattern.map_or(Execution::Ended(RequestStatus::PROC_NULL), |pattern| {
        Execution::Message(p2p::start_receive(pattern, buf))
    })
}

#[inline(always)]
pub fn send(buf: Buffer<'_>, dest: Destination, mode: Mode) -> Result<()> {
    if let Some((to, envelope)) = dest {
        p2p::send(to, envelope, &buf, mode);
    }
    Ok(())
}

#[inline(always)]
pub fn isend(buf: Buffer<'static>, dest: Destination, mode: Mode) -> Result<MPI_Request> {
    /// Programs never wait for sends that other MPIs complete at once. So one that is complete keeps no entry.
    #[inline(never)]
    fn taken_if_complete(mut request: p2p::Request) -> MPI_Request {
        if request.take().is_some() { COMPLETE } else { plain(request) }
    }
    let Some((to, envelope)) = dest else { return Ok(COMPLETE) };
    let request = p2p::start_send(to, envelope, &buf, mode);
    Ok(if request.is_inactive() { plain(request) } else { taken_if_complete(request) })
}

pub fn send_init(buf: Buffer<'static>, dest: Destination, comm: &Comm, mode: Mode) -> Result<Operation> {
    p2p::expect(&buf);
    let start = move || match dest {
        Some((to, envelope)) => Ok(Execution::Message(p2p::start_send(to, envelope, &buf, mode))),
        None => Ok(Execution::Ended(RequestStatus::DONE)),
    };
    Ok(Operation::restartable(start, comm))
}

pub fn bsend(buf: Buffer<'_>, dest: Destination, comm: &Comm) -> Result<()> {
    SendBuffers::of(comm).send(dest, &buf)
}

pub fn ibsend(buf: Buffer<'_>, dest: Destination, comm: &Comm) -> Result<MPI_Request> {
    bsend(buf, dest, comm).map(|()| COMPLETE)
}

pub fn bsend_init(buf: Buffer<'static>, dest: Destination, comm: &Comm) -> Result<Operation> {
    let buffers = SendBuffers::of(comm);
    let start = move || buffers.send(dest, &buf).map(|()| Execution::Ended(RequestStatus::DONE));
    Ok(Operation::restartable(start, comm))
}

#[inline(always)]
pub fn recv(
    buf: Buffer<'_>,
    datatype: MPI_Datatype,
    source: Option<Pattern>,
    status: OptionalStatus,
) -> Result<()> {
    let Some(pattern) = source else { return RequestStatus::PROC_NULL.write_to(status) };
    if buf.as_contiguous().is_none() {
        // Another thread may free the datatype while this one waits.
        return recv_scattered(&buf, datatype::lookup(datatype, "datatype")?.clone(), pattern, status);
    }
    RequestStatus::of(p2p::recv(pattern, &buf)).write_to(status)
}

/// Beside unpacking it costs little to notice a message that cannot have the receiver's type signature.
#[inline(never)]
fn recv_scattered(
    buf: &Buffer<'_>,
    datatype: Datatype,
    pattern: Pattern,
    slot: OptionalStatus,
) -> Result<()> {
    let status = p2p::recv(pattern, buf);
    RequestStatus::of(status).write_to(slot)?;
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
pub fn irecv(buf: Buffer<'static>, source: Option<Pattern>) -> Result<MPI_Request> {
    Ok(match source {
        Some(pattern) => plain(p2p::start_receive(pattern, &buf)),
        None => COMPLETE,
    })
}

pub fn recv_init(buf: Buffer<'static>, source: Option<Pattern>, comm: &Comm) -> Result<Operation> {
    p2p::expect(&buf);
    Ok(Operation::restartable(move || Ok(start_receive(source, &buf)), comm))
}
