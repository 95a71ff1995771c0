//! The buffers for buffered sends, which a communicator, a session and the process may each have.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use crate::abi::support::arg;
use crate::abi::support::c::{MPI_BUFFER_AUTOMATIC, MPI_Session};
use crate::abi::support::handles::datatype::Buffer;
use crate::abi::support::handles::request::{Execution, Operation};
use crate::abi::support::handles::session::{self, Session};
use crate::abi::support::output::OrUndefined;
use crate::base::error::{ensure, error};
use crate::base::{Peer, Result};
use crate::comm::Comm;
use crate::p2p::buffered::{AttachedBuffer, Attachment};
use crate::runtime::{self, Envelope};

static PROCESS: Attachment = Attachment::new();

/// Where a communicator's buffered sends look for a buffer. It may outlive the communicator.
pub struct SendBuffers {
    own: Arc<Attachment>,
    session: Option<MPI_Session>,
}

impl SendBuffers {
    pub fn of(comm: &Comm) -> Self {
        Self { own: Arc::clone(comm.attachment()), session: comm.session() }
    }

    /// Sends through the innermost buffer that is attached now, whether or not that has room.
    pub fn send(&self, address: Option<(Peer, Envelope)>, data: &Buffer) -> Result<()> {
        let Some((to, envelope)) = address else { return Ok(()) };
        let of_session = || session::lookup(self.session?, "session").ok()?.attachment.get();
        let attached = self.own.get().or_else(of_session).or_else(|| PROCESS.get());
        let missing = || error!(Buffer, "no buffer is attached: call MPI_Buffer_attach first");
        attached.ok_or_else(missing)?.send(to, envelope, data)
    }
}

fn attach(to: &Attachment, buffer: *mut c_void, size: i64) -> Result<()> {
    let bytes = if buffer == MPI_BUFFER_AUTOMATIC { usize::MAX } else { arg::size(size, "size")? };
    ensure!(!buffer.is_null() || bytes == 0, Buffer, "buffer is a null pointer");
    to.attach(AttachedBuffer::new(buffer.expose_provenance(), bytes))
}

/// Says whether the sends that have been buffered so far have all left.
fn flushed(attachment: &Attachment) -> impl FnMut() -> bool + Send + use<> {
    let now = attachment.get().map(|attached| (attached.mark(), attached));
    move || now.as_ref().is_none_or(|(mark, attached)| attached.is_flushed(*mark))
}

fn flush(attachment: &Attachment) -> Result<()> {
    runtime::wait(flushed(attachment));
    Ok(())
}

/// Gives a null address and no size if nothing is attached.
fn detach(from: &Attachment, address: &mut *mut c_void) -> Result<OrUndefined> {
    flush(from)?;
    let (start, bytes) = from.detach().map_or((0, 0), |attached| (attached.address, attached.bytes));
    *address = ptr::with_exposed_provenance_mut(start);
    Ok(OrUndefined(Some(if *address == MPI_BUFFER_AUTOMATIC { 0 } else { bytes })))
}

/// Detaches the buffer of the process, as `MPI_Finalize` does. What is still under way goes on.
pub fn finish() {
    PROCESS.detach();
}

pub fn buffer_attach(buffer: *mut c_void, size: i64) -> Result<()> {
    attach(&PROCESS, buffer, size)
}

pub fn buffer_detach(address: &mut *mut c_void) -> Result<OrUndefined> {
    detach(&PROCESS, address)
}

pub fn buffer_flush() -> Result<()> {
    flush(&PROCESS)
}

pub fn buffer_iflush() -> Result<Operation> {
    Ok(Operation::running(Execution::until(flushed(&PROCESS)), None))
}

pub fn comm_attach_buffer(comm: &Comm, buffer: *mut c_void, size: i64) -> Result<()> {
    attach(comm.attachment(), buffer, size)
}

pub fn comm_detach_buffer(comm: &Comm, address: &mut *mut c_void) -> Result<OrUndefined> {
    detach(comm.attachment(), address)
}

pub fn comm_flush_buffer(comm: &Comm) -> Result<()> {
    flush(comm.attachment())
}

pub fn comm_iflush_buffer(comm: &Comm) -> Result<Operation> {
    Ok(Operation::running(Execution::until(flushed(comm.attachment())), Some(comm)))
}

pub fn session_attach_buffer(session: &Session, buffer: *mut c_void, size: i64) -> Result<()> {
    attach(&session.attachment, buffer, size)
}

pub fn session_detach_buffer(session: &Session, address: &mut *mut c_void) -> Result<OrUndefined> {
    detach(&session.attachment, address)
}

pub fn session_flush_buffer(session: &Session) -> Result<()> {
    flush(&session.attachment)
}

pub fn session_iflush_buffer(session: &Session) -> Result<Operation> {
    Ok(Operation::running(Execution::until(flushed(&session.attachment)), None))
}
