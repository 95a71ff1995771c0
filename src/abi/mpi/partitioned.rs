//! Partitioned sends and receives.

use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::request::RequestKind;
use crate::p2p::partitioned::{MOST_PARTITIONS, Partner, Receiver, Sender};

/// All partitions as one buffer.
///
/// # Safety
/// `buf` is valid while the request is active.
pub unsafe fn buffer(
    buf: *mut c_void,
    partitions: usize,
    count: usize,
    datatype: &Datatype,
    _name: &str,
) -> Result<Buffer<'static>> {
    ensure!(
        partitions <= MOST_PARTITIONS,
        Arg,
        "partitions is {partitions}, but the limit is {MOST_PARTITIONS}"
    );
    let total = partitions.checked_mul(count);
    let total =
        total.ok_or_else(|| error!(Count, "{partitions} partitions of {count} items overflow a count"))?;
    // SAFETY: the caller vouches for the memory.
    unsafe { Buffer::new(buf.cast(), total, datatype) }
}

pub fn psend_init(
    data: Buffer<'static>,
    partitions: usize,
    dest: Option<Rank>,
    tag: i32,
    comm: &Comm,
) -> Result<Operation> {
    let pairing = |dest| comm.pairings().next(comm.context(), Partner::Receiver(dest), tag);
    let to = dest.map(|dest| (comm.peer(dest), comm.rank(), pairing(dest)));
    Ok(Operation::inactive(RequestKind::Sender(Arc::new(Sender::new(to, data, partitions))), comm))
}

pub fn precv_init(
    data: Buffer<'static>,
    partitions: usize,
    source: Option<Rank>,
    tag: i32,
    comm: &Comm,
) -> Result<Operation> {
    let from = source.map(|source| comm.pairings().next(comm.context(), Partner::Sender(source), tag));
    Ok(Operation::inactive(RequestKind::Receiver(Arc::new(Receiver::new(from, data, partitions))), comm))
}

pub fn mark_ready(indices: impl Iterator<Item = i32> + Clone, handle: MPI_Request) -> Result<()> {
    const WANTED: &str = "a partitioned send";
    let operation = request::operation(handle, WANTED)?;
    let route = operation.error_router();
    match operation.kind() {
        // Once the last partition is ready, another thread may complete the request and free it.
        RequestKind::Sender(sender) if operation.is_active() => Arc::clone(sender).ready(indices),
        RequestKind::Sender(_) => Err(error!(Request, "request has not been started")),
        _ => Err(request::not_a(WANTED)),
    }
    .map_err(route)?;
    // Earlier partitions may be waiting for this process to answer a clear to send.
    runtime::progress();
    Ok(())
}

pub fn parrived(handle: MPI_Request, partition: i32) -> Result<bool> {
    const WANTED: &str = "a partitioned receive";
    if handle == MPI_REQUEST_NULL {
        return Ok(true);
    }
    let operation = request::operation(handle, WANTED)?;
    match operation.kind() {
        RequestKind::Receiver(receiver) => {
            let poll = || receiver.has_arrived(partition).map(|arrived| arrived.then_some(true)).transpose();
            runtime::poll_for(poll).unwrap_or(Ok(false))
        }
        _ => Err(request::not_a(WANTED)),
    }
    .map_err(operation.error_router())
}
