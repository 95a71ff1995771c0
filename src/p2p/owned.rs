//! Sends and receives that own their memory, for layers without `unsafe`.

use std::mem::ManuallyDrop;
use std::ops::Range;

use super::{Mode, Request, irecv, isend};
use crate::base::{Peer, Result};
use crate::datatype::{Buffer, OwnedBuffer};
use crate::runtime::{Envelope, Pattern};

/// Requests on ranges of one buffer. Only [`Self::finish`] gives that back: if this or its future is dropped or
/// forgotten, the memory is leaked, since the requests go on.
pub struct OwnedRequests {
    memory: ManuallyDrop<OwnedBuffer>,
    requests: Vec<Request>,
}

impl OwnedRequests {
    pub fn new(memory: OwnedBuffer) -> Self {
        Self { memory: ManuallyDrop::new(memory), requests: Vec::new() }
    }

    /// The memory, for copies to and from ranges that no request is using.
    pub fn buffer(&self) -> &Buffer<'_> {
        self.memory.buffer()
    }

    pub fn send(&mut self, to: Peer, envelope: Envelope, range: Range<usize>) {
        self.requests.push(isend(to, envelope, &self.detached(range), Mode::Standard));
    }

    pub fn receive(&mut self, pattern: Pattern, range: Range<usize>) {
        self.requests.push(irecv(pattern, &self.detached(range)));
    }

    fn detached(&self, range: Range<usize>) -> Buffer<'static> {
        // SAFETY: the memory is neither freed nor lent as a slice until all requests are complete.
        unsafe { self.buffer().detach() }.slice(range.start, range.len())
    }

    /// Waits for all requests. Returns the memory, and the first error.
    pub async fn finish(self) -> (OwnedBuffer, Result<()>) {
        let mut outcome = Ok(());
        for request in self.requests {
            outcome = outcome.and(request.await.check());
        }
        (ManuallyDrop::into_inner(self.memory), outcome)
    }
}
