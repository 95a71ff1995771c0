//! Puts, gets and atomics on PEs of other nodes, by way of the transport.
//!
//! Outside a session each has been sent when it returns. In a session all but long transfers wait in the context's
//! aggregator. A blocking read comes after `issue_deferred`. A target serves each origin in order, so a fence costs
//! nothing. These stay out of line, so that the paths for this node stay short.

use super::context::RemoteAddress;
use super::{Atomic, Call, Context, RawBytes, RawWord, Word, WordOp};
use crate::transport::ofi::Pace;
use crate::transport::rma::{self, LONG_RUN, RemoteBatcher, Transfer};

/// If the pace is [`Pace::Soon`], another operation on that PE must follow.
#[inline(never)]
pub fn put(context: &Context, to: RemoteAddress, data: RawBytes, pace: Pace) {
    let put = |it: &mut RemoteBatcher| it.copy(Transfer::Put(&data.buffer()), 0..data.size(), to.address);
    if data.size() <= LONG_RUN {
        return context.issue_remote(to.pe, pace, put);
    }
    context.issue_remote(to.pe, Pace::Soon, |batcher| batcher.send(Pace::Soon));
    // Other threads can use the context meanwhile.
    put(&mut RemoteBatcher::to(to.pe));
    context.issue_remote(to.pe, pace, RemoteBatcher::require_confirmation);
}

#[inline(never)]
pub fn update<W: Word>(context: &Context, at: RemoteAddress, op: WordOp, value: W) {
    context.issue_remote(at.pe, Pace::Now, |batcher| batcher.update(at.address, op, value));
}

/// Gets runs: their offsets in `to` and after `from`, and their lengths.
#[inline(never)]
pub fn get(from: RemoteAddress, to: RawBytes, runs: impl Iterator<Item = (usize, usize, usize)>, call: Call) {
    let runs = runs.map(|(at, offset, len)| (at..at + len, from.address + offset));
    call.wait_for_remote(|| rma::get(from.pe, &to.buffer(), runs))
}

#[inline(never)]
pub fn fetch<W: Word>(at: RemoteAddress, atomic: Atomic<W>, call: Call) -> W {
    call.wait_for_remote(|| rma::fetch(at.pe, at.address, atomic))
}

#[inline(always)]
pub fn start_fetch<W: Word>(context: &Context, old: RawWord<W>, at: RemoteAddress, atomic: Atomic<W>) {
    context.issue_remote(at.pe, Pace::Now, move |it| it.fetch(at.address, atomic, &old.bytes().buffer()));
}
