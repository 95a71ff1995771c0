//! Where a scope keeps one operation that is under way.

use super::Status;
use crate::base::Result;
use crate::p2p;
use crate::runtime::{Task, block_on};

pub enum ScopeSlot {
    /// With the next slot that is free. They are reused, so that a long loop in one scope does not grow it.
    Free(usize),
    /// With the bytes that it sends, if those are the scope's own.
    Send(p2p::Request, Vec<u8>),
    /// With the bytes of an element.
    Receive(p2p::Request, usize),
    Collective(Task<Result<()>>),
}

impl ScopeSlot {
    pub fn is_done(&self) -> bool {
        match self {
            Self::Free(_) => true,
            Self::Send(request, _) | Self::Receive(request, _) => request.peek().is_some(),
            Self::Collective(task) => task.is_done(),
        }
    }

    pub fn cancel(&self) {
        if let Self::Send(request, _) | Self::Receive(request, _) = self {
            request.cancel();
        }
    }

    /// `None` if it has been cancelled.
    #[inline(always)]
    pub fn wait(self) -> Result<Option<Status>> {
        let (status, element) = match self {
            Self::Free(_) => return Ok(Some(Status::EMPTY)),
            Self::Send(request, _bytes) => (request.wait(), 1),
            Self::Receive(request, element) => (request.wait(), element),
            Self::Collective(task) => return block_on(task).map(|()| Some(Status::EMPTY)),
        };
        (!status.cancelled).then(|| Status::received(status, element)).transpose()
    }
}
