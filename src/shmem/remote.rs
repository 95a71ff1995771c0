//! Puts, gets and atomics on PEs of other nodes, by way of the transport.
//!
//! Outside a session each has been sent when it returns. In a session all but long transfers wait in the context's
//! aggregator. A blocking read comes after `issue_deferred`. A target serves each origin in order, so a fence costs
//! nothing.

use super::address::RemoteAddress;
use super::{Atomic, Call, Context, Word, WordOp};
use crate::datatype::Buffer;
use crate::transport::ofi::Pace;
use crate::transport::rma::{self, LONG_RUN, RemoteBatcher, Transfer};

/// Lets `work` add operations, and sends them unless a session is open or an update of that PE follows `Soon`.
#[inline(always)]
fn issue(context: &Context, at: RemoteAddress, pace: Pace, work: impl FnOnce(&mut RemoteBatcher)) {
    let mut state = context.state();
    state.remote.issue(at.pe, work);
    if pace == Pace::Now && !state.is_in_session() {
        state.remote.send(Pace::Now);
    }
}

/// Puts a contiguous buffer. If the pace is [`Pace::Soon`], another operation on that PE must follow.
#[inline(never)]
pub fn put(context: &Context, to: RemoteAddress, data: &Buffer<'_>, pace: Pace) {
    let put = |batcher: &mut RemoteBatcher| batcher.copy(Transfer::Put(data), 0..data.len(), to.address);
    if data.len() <= LONG_RUN {
        return issue(context, to, pace, put);
    }
    issue(context, to, Pace::Soon, |batcher| batcher.send(Pace::Soon));
    // Other threads can use the context meanwhile.
    put(&mut RemoteBatcher::to(to.pe));
    issue(context, to, pace, RemoteBatcher::require_confirmation);
}

/// Puts words of 4 or 8 bytes, each atomically.
#[inline(never)]
pub fn put_words<W: Word>(context: &Context, to: RemoteAddress, words: &[W]) {
    issue(context, to, Pace::Now, |batcher| batcher.store_words(to.address, words));
}

/// Updates a word of 4 or 8 bytes.
#[inline(never)]
pub fn update<W: Word>(context: &Context, at: RemoteAddress, op: WordOp, value: W) {
    issue(context, at, Pace::Now, |batcher| batcher.update(at.address, op, value));
}

/// Fills each buffer from so many bytes after an address.
#[inline(never)]
pub fn get(from: RemoteAddress, blocks: impl IntoIterator<Item = (isize, Buffer<'static>)>, call: Call) {
    call.wait_for_remote(|| {
        let mut batcher = RemoteBatcher::to(from.pe);
        for (offset, into) in blocks {
            batcher.copy(Transfer::Get(&into), 0..into.len(), from.moved(offset).address);
        }
        batcher.finish()
    })
}

/// Fills a buffer by the context's next quiet.
#[inline(never)]
pub fn start_get(context: &Context, into: &Buffer<'static>, from: RemoteAddress) {
    issue(context, from, Pace::Now, |batcher| batcher.copy(Transfer::Get(into), 0..into.len(), from.address));
}

/// Gets words of 4 or 8 bytes, each atomically.
#[inline(never)]
pub fn get_words<W: Word>(words: &mut [W], from: RemoteAddress, call: Call) {
    call.wait_for_remote(|| rma::load_words(from.pe, from.address, words))
}

/// Runs an atomic on a word of 4 or 8 bytes, and gives its old value.
#[inline(never)]
pub fn fetch<W: Word>(at: RemoteAddress, atomic: Atomic<W>, call: Call) -> W {
    call.wait_for_remote(|| rma::fetch(at.pe, at.address, atomic))
}

/// Starts one, whose old value goes to `old`.
#[inline(never)]
pub fn start_fetch<W: Word>(context: &Context, old: &Buffer<'static>, at: RemoteAddress, atomic: Atomic<W>) {
    issue(context, at, Pace::Now, |batcher| batcher.fetch(at.address, atomic, old));
}
