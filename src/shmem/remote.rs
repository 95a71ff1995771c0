//! Puts, gets and atomics on PEs of other nodes, and the server for theirs.
//!
//! Outside a session each is on the wire when it returns. In a session short writes wait in the context's
//! `outbox`, and the network packs the nonblocking reads. A blocking read comes after `issue_deferred`.
//!
//! # Safety
//! As in [`access`](super::access). A [`RemoteOffset`] has room for the operation, and is aligned for its words.

use bytemuck::{cast_slice, cast_slice_mut};

use super::address::RemoteOffset;
use super::order::{self, Head, Kind, LONGEST};
use super::{Atomic, Call, Context, Strides, Word, WordOp, world};
use crate::base::Peer;
use crate::base::error::error;
use crate::transport::ofi::{self, Completion, Pace, ReplyTo, Service};

/// Serves the requests of other nodes' PEs from now on.
pub fn serve() {
    ofi::serve(Service::Shmem, |caller: ReplyTo, request: &[u8]| {
        let (world, mut answer) = (world(), Vec::new());
        // SAFETY: this PE's area is mapped for good, and starts at a page.
        let is_done = bytemuck::try_cast_slice(request).is_ok_and(|request| unsafe {
            order::carry_out(request, world.heap(), world.stride, &mut answer)
        });
        if !is_done {
            Call::UNNAMED.fail(error!(Intern, "PE {} has sent a request that makes no sense", caller.peer.0));
        }
        caller.reply(&answer);
    });
}

/// Puts `len` bytes, which is not zero. If the pace is [`Pace::Soon`], an update of that PE must follow.
#[inline(never)]
pub unsafe fn put(context: &Context, to: RemoteOffset, from: *const u8, len: usize, pace: Pace) {
    // SAFETY: the caller's promise.
    unsafe {
        if len > LONGEST {
            // Other threads can use the context meanwhile.
            context.session().outbox.make_way(to.pe);
            ofi::put(Peer(to.pe), Pace::Now, to.address(), from, len);
            return context.session().outbox.wrote_to(to.pe);
        }
        let mut session = context.session();
        session.outbox.add(to.pe, |parcel| parcel.write(Head::new::<u8>(Kind::Put, to.offset, len), from));
        if pace == Pace::Now {
            session.send_unless_open();
        }
    }
}

/// Puts blocks, the first of them at `to`.
#[inline(never)]
pub unsafe fn put_blocks(context: &Context, to: RemoteOffset, from: *const u8, strides: Strides) {
    let Strides { size, count, .. } = strides.joined();
    for n in 0..count as isize {
        // SAFETY: the caller's promise.
        unsafe { put(context, to.moved(n * strides.to), from.offset(n * strides.from), size, Pace::Soon) };
    }
    context.session().send_unless_open();
}

/// Puts words of 4 or 8 bytes, each atomically.
#[inline(never)]
pub fn put_words<W: Word>(context: &Context, to: RemoteOffset, words: &[W]) {
    let mut session = context.session();
    for (place, piece) in (to.offset..).step_by(LONGEST).zip(cast_slice::<W, u8>(words).chunks(LONGEST)) {
        let head = Head::new::<W>(Kind::Store, place, piece.len());
        // SAFETY: the piece is as long as the head says.
        session.outbox.add(to.pe, |parcel| unsafe { parcel.write(head, piece.as_ptr()) });
    }
    session.send_unless_open();
}

/// Updates a word of 4 or 8 bytes.
#[inline(never)]
pub fn update<W: Word>(context: &Context, at: RemoteOffset, op: WordOp, value: W) {
    let mut session = context.session();
    session.outbox.add(at.pe, |parcel| parcel.update(at.offset, op, value));
    session.send_unless_open();
}

/// Waits for the answers to what `ask` asks.
fn round_trip(call: Call, ask: impl FnOnce(&Completion)) {
    let tally = Completion::default();
    ask(&tally);
    call.wait(|| tally.is_done());
}

/// Lets `ask` ask a PE for an answer that is due by the context's next quiet.
fn by_quiet(context: &Context, pe: u32, ask: impl FnOnce(Pace, &Completion)) {
    let mut session = context.session();
    let pace = if session.is_open() { Pace::Soon } else { Pace::Now };
    ask(pace, session.outbox.expect_from(pe, pace));
}

/// Gets `len` bytes, which is not zero.
#[inline(never)]
pub unsafe fn get(into: *mut u8, from: RemoteOffset, len: usize, call: Call) {
    // SAFETY: the caller's promise, and this waits for the answer.
    round_trip(call, |tally| unsafe { ofi::get(Peer(from.pe), Pace::Now, from.address(), into, len, tally) });
}

/// Starts to get them.
#[inline(never)]
pub unsafe fn start_get(context: &Context, into: *mut u8, from: RemoteOffset, len: usize) {
    // SAFETY: the caller's promise.
    by_quiet(context, from.pe, |pace, tally| unsafe {
        ofi::get(Peer(from.pe), pace, from.address(), into, len, tally)
    });
}

/// Gets blocks, the first of them at `from`.
#[inline(never)]
pub unsafe fn get_blocks(into: *mut u8, from: RemoteOffset, strides: Strides, call: Call) {
    let Strides { size, count, .. } = strides.joined();
    round_trip(call, |tally| {
        for n in 0..count as isize {
            let address = from.moved(n * strides.from).address();
            // SAFETY: the caller's promise, and this waits for the answers.
            unsafe { ofi::get(Peer(from.pe), Pace::Soon, address, into.offset(n * strides.to), size, tally) };
        }
        ofi::flush();
    });
}

/// Gets words of 4 or 8 bytes, each atomically.
#[inline(never)]
pub fn get_words<W: Word>(words: &mut [W], from: RemoteOffset, call: Call) {
    round_trip(call, |tally| {
        let pieces = cast_slice_mut::<W, u8>(words).chunks_mut(LONGEST);
        for (place, piece) in (from.offset..).step_by(LONGEST).zip(pieces) {
            let order = order::loading::<W>(place, piece.len());
            // SAFETY: this waits for the answers.
            unsafe { ask(from.pe, Pace::Soon, &order, piece.as_mut_ptr(), piece.len(), tally) };
        }
        ofi::flush();
    });
}

/// Runs an atomic on a word of 4 or 8 bytes, and gives its old value.
#[inline(never)]
pub fn fetch<W: Word>(at: RemoteOffset, atomic: Atomic<W>, call: Call) -> W {
    let ((order, len), mut old) = (order::fetching(at.offset, atomic), W::zeroed());
    let into = (&raw mut old).cast();
    // SAFETY: this waits for the answer.
    round_trip(call, |tally| unsafe { ask(at.pe, Pace::Now, &order[..len], into, size_of::<W>(), tally) });
    old
}

/// Starts one, whose old value goes to `old`.
#[inline(never)]
pub unsafe fn start_fetch<W: Word>(context: &Context, old: *mut u8, at: RemoteOffset, atomic: Atomic<W>) {
    let (order, len) = order::fetching(at.offset, atomic);
    // SAFETY: the caller's promise.
    by_quiet(context, at.pe, |pace, tally| unsafe {
        ask(at.pe, pace, &order[..len], old, size_of::<W>(), tally)
    });
}

/// `into` is valid for `len` bytes until the tally is clear.
unsafe fn ask(pe: u32, pace: Pace, order: &[u64], into: *mut u8, len: usize, tally: &Completion) {
    // SAFETY: the caller's promise.
    unsafe { ofi::request_am(Peer(pe), Service::Shmem, pace, cast_slice(order), &[], into, len, tally) }
}
