//! The buffers for buffered sends, which a communicator, a session and the process may each have.

use std::ptr;

use crate::abi::mpi::prelude::*;
use crate::p2p::buffered::{AttachedBuffer, Attachment};

pub static PROCESS: Attachment = Attachment::new();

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
    pub fn send(&self, dest: Destination, data: &Buffer<'_>) -> Result<()> {
        let Some((to, envelope)) = dest else { return Ok(()) };
        let of_session = || session::lookup(self.session?, "session").ok()?.attachment.get();
        let attached = self.own.get().or_else(of_session).or_else(|| PROCESS.get());
        let missing = || error!(Buffer, "no buffer is attached: call MPI_Buffer_attach first");
        attached.ok_or_else(missing)?.send(to, envelope, data)
    }
}

pub fn attach(to: &Attachment, buffer: *mut c_void, size: i64) -> Result<()> {
    let bytes = if buffer == MPI_BUFFER_AUTOMATIC { usize::MAX } else { arg::size(size, "size")? };
    ensure!(!buffer.is_null() || bytes == 0, Buffer, "buffer is a null pointer");
    to.attach(AttachedBuffer::new(buffer.expose_provenance(), bytes))
}

/// Says whether the sends that have been buffered so far have all left.
fn flushed(attachment: &Attachment) -> impl FnMut() -> bool + Send + use<> {
    let now = attachment.get().map(|attached| (attached.mark(), attached));
    move || now.as_ref().is_none_or(|(mark, attached)| attached.is_flushed(*mark))
}

pub fn flush(attachment: &Attachment) -> Result<()> {
    runtime::wait(flushed(attachment));
    Ok(())
}

/// Gives a null address and no size if nothing is attached.
pub fn detach(from: &Attachment, address: &mut *mut c_void) -> Result<OrUndefined> {
    flush(from)?;
    let (start, bytes) = from.detach().map_or((0, 0), |attached| (attached.address, attached.bytes));
    *address = ptr::with_exposed_provenance_mut(start);
    Ok(OrUndefined(Some(if *address == MPI_BUFFER_AUTOMATIC { 0 } else { bytes })))
}

/// Detaches the buffer of the process, as `MPI_Finalize` does. What is still under way goes on.
pub fn finish() {
    PROCESS.detach();
}

pub fn iflush(attachment: &Attachment, comm: Option<&Comm>) -> Result<Operation> {
    Ok(Operation::running(Execution::until(flushed(attachment)), comm))
}
