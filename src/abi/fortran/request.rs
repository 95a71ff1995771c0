//! Keeps the copies of array sections with the request that uses them, whichever call starts or completes that.

use std::future::poll_fn;
use std::mem::take;
use std::task::Poll;

use super::section::SectionCopy;
use crate::abi::mpi::p2p::request::{request_free, start};
use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::request::RequestKind;
use crate::abi::support::observe;

/// It lives as long as the operation may run.
struct RequestWithCopies {
    request: MPI_Request,
    is_active: bool,
    copies: Vec<SectionCopy>,
}

impl RequestWithCopies {
    /// Takes the operation if it is complete, and then writes the copies back, before the program can know.
    fn poll(&mut self) -> Option<RequestStatus> {
        let status = request::take(&mut self.request)
            .unwrap_or_else(|error| Some(RequestStatus::DONE.and(Err(error))))?;
        self.is_active = false;
        self.copies.iter().for_each(SectionCopy::copy_back);
        Some(status)
    }
}

impl Drop for RequestWithCopies {
    fn drop(&mut self) {
        if self.is_active {
            // The operation goes on unobserved, and needs its copies. The engine drops no task that is pending.
            let mut rest = Self { copies: take(&mut self.copies), ..*self };
            Task::spawn(poll_fn(move |_| rest.poll().map_or(Poll::Pending, |_| Poll::Ready(()))));
        } else if self.request != MPI_REQUEST_NULL {
            // The handle is known to be good.
            request_free(&mut self.request).ok();
        }
    }
}

fn polled(shared: Arc<Mutex<RequestWithCopies>>) -> Execution {
    Execution::Polled(Box::new(move || lock(&shared).poll()))
}

/// Replaces a new request by one that also fills the copies and writes them back. That one cannot be cancelled.
pub fn attach_copies(handle: &mut MPI_Request, copies: Vec<SectionCopy>) -> Result<()> {
    let (request, is_persistent) =
        (*handle, request::operation(*handle, "").is_ok_and(Operation::is_persistent));
    let shared = Arc::new(Mutex::new(RequestWithCopies { request, is_active: !is_persistent, copies }));
    let operation = if is_persistent {
        let restart = move || {
            let mut own = lock(&shared);
            own.copies.iter().for_each(SectionCopy::refresh);
            start(&mut own.request)?;
            own.is_active = true;
            Ok(polled(Arc::clone(&shared)))
        };
        Operation::new(RequestKind::Persistent(Box::new(restart)), None, None)
    } else {
        Operation::running(polled(shared), None)
    };
    operation.store(handle, "request")?;
    observe::replace_request(request, *handle);
    Ok(())
}
