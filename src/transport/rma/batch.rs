//! Cuts operations into requests, and collects those for one target.

use std::ops::Range;

use bytemuck::cast_slice;

use super::request::{HEADER, RequestHeader, Verb, WORD};
use super::timer::{Age, Found};
use super::{AccumulateArgs, Atomic, Word, WordOp};
use crate::datatype::{Buffer, Datatype};
use crate::transport::completion::ReplyRange;

/// Requests that have not been sent, and where their replies go.
#[derive(Default)]
pub struct Batch {
    words: Vec<u64>,
    pub results: Vec<ReplyRange>,
    /// The bytes that `results` take.
    pub reply_len: usize,
    /// The header of the last request if that is an update of one word, and else zero.
    last_update: u64,
    pub(super) age: Age,
}

impl Batch {
    /// The memory that a batch keeps while it is not in use.
    pub const IDLE_BYTES: usize = 4096;

    #[inline(always)]
    pub fn requests(&self) -> &[u8] {
        cast_slice(&self.words)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.words.clear();
        self.results.clear();
        (self.reply_len, self.last_update, self.age) = (0, 0, Age::default());
    }

    /// Takes out the requests in the first `len` bytes, and hands over their `reply`.
    pub fn complete_front(&mut self, len: usize, reply: &[u8]) {
        self.words.drain(..len / WORD);
        self.results.drain(..ReplyRange::scatter(&self.results, reply));
        self.reply_len -= reply.len();
    }

    /// Whether it has more memory than that.
    #[inline(always)]
    pub fn is_large(&self) -> bool {
        self.words.capacity() > Self::IDLE_BYTES / WORD
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        self.words.shrink_to(bytes / WORD);
        self.results.shrink_to(bytes / size_of::<ReplyRange>());
    }
}

/// The origin's side of a put or a get. A put is done with its buffer on return, and a get by the next flush.
#[derive(Clone, Copy)]
pub enum Transfer<'a> {
    Put(&'a Buffer<'a>),
    Get(&'a Buffer<'static>),
}

impl<'a> Transfer<'a> {
    #[inline(always)]
    pub fn buffer(self) -> &'a Buffer<'a> {
        let (Self::Put(buffer) | Self::Get(buffer)) = self;
        buffer
    }

    /// Where the reply for some of its bytes goes, if it is a get.
    #[inline(always)]
    pub fn destination(self, at: usize, len: usize) -> Option<ReplyRange> {
        if let Self::Get(buffer) = self { Some(ReplyRange::new(buffer, at, len)) } else { None }
    }
}

/// A way for batches to reach one target.
pub trait Path: Send + 'static {
    /// The most bytes that one request of a put or a get moves.
    const LONGEST: usize;

    /// Whether a batch may have so many bytes of requests and of replies.
    fn fits(requests: usize, replies: usize) -> bool;

    /// Sends a batch that is full, and clears it.
    fn make_room(&mut self, batch: &mut Batch);

    /// Moves a range of a buffer without the batch, if it is long enough for that to pay. Says whether it did.
    fn copy_run(&mut self, batch: &mut Batch, transfer: Transfer, run: Range<usize>, address: usize) -> bool;

    /// Sends the batch if it is due. See [`Timed`](super::timer::Timed).
    fn look(&mut self, batch: &mut Batch) -> Found;
}

/// A batch, and the path that it takes. Addresses are the target's.
pub struct Batcher<P> {
    pub(super) batch: Batch,
    pub(super) path: P,
}

impl<P: Path> Batcher<P> {
    pub(super) fn new(path: P) -> Self {
        Self { batch: Batch::default(), path }
    }

    /// Adds a request, whose operands are the packed bytes of a buffer from `at` on. It fetches if it has a `result`.
    #[inline(always)]
    fn push(&mut self, header: RequestHeader, result: Option<ReplyRange>, operands: &Buffer<'_>, at: usize) {
        let (batch, len) = (&mut self.batch, header.operand_bytes());
        let requests = batch.requests().len() + HEADER + len.next_multiple_of(WORD);
        if !P::fits(requests, batch.reply_len + header.reply_bytes()) {
            self.path.make_room(batch);
        }
        batch.last_update = 0;
        let words = match header.encode_short() {
            Some(short) => (batch.words.push(short), 1).1,
            None => (batch.words.extend(header.encode()), len.div_ceil(WORD)).1,
        };
        assert!(len <= words * WORD && (len == 0 || at + len <= operands.len()));
        batch.words.reserve(words);
        let room = &mut batch.words.spare_capacity_mut()[..words];
        room.last_mut().map(|padded| padded.write(0));
        // SAFETY: the range is within the buffer, and with the zeroes it fills the room.
        unsafe {
            if len > 0 {
                operands.pack(at, room.as_mut_ptr().cast(), len);
            }
            batch.words.set_len(batch.words.len() + words);
        }
        batch.results.extend(result);
        batch.reply_len += header.reply_bytes();
    }

    /// Moves a range of a buffer's packed bytes to or from contiguous bytes of the target's.
    #[inline]
    pub fn copy(&mut self, transfer: Transfer<'_>, run: Range<usize>, address: usize) {
        assert!(run.end <= transfer.buffer().len());
        if self.path.copy_run(&mut self.batch, transfer, run.clone(), address) {
            return;
        }
        for at in run.clone().step_by(P::LONGEST) {
            let (address, len) = (address + (at - run.start), P::LONGEST.min(run.end - at));
            let result = transfer.destination(at, len);
            let header = RequestHeader::copy(result.is_some(), address, len);
            self.push(header, result, transfer.buffer(), at);
        }
    }

    /// Moves the first `len` packed bytes of a buffer to or from an array of the target's.
    pub fn transfer(&mut self, transfer: Transfer<'_>, len: usize, address: usize, ty: &Datatype) {
        let mut at = 0;
        ty.for_each_run(0, len, |offset, run| {
            self.copy(transfer, at..at + run, address.wrapping_add_signed(offset));
            at += run;
        });
    }

    /// Accumulates into a range of the packed bytes of an array of the target's.
    pub fn accumulate(&mut self, args: AccumulateArgs, range: Range<usize>, address: usize, ty: &Datatype) {
        let (accumulate, operands, result) = args;
        let (times, mut at) = (accumulate.operands(), range.start);
        accumulate.pieces(ty, address, range, |offset, len| {
            let (code, address) = (accumulate.code(), address.wrapping_add_signed(offset));
            let (verb, fetches) = (Verb::Accumulate, result.is_some());
            let header = RequestHeader { verb, code, operands: times as u8, fetches, address, len };
            let result = result.map(|result| ReplyRange::new(result, at, len));
            self.push(header, result, operands, at * times);
            at += len;
        });
    }

    /// Updates a word atomically. It joins the last request if that does the same to the same word.
    #[inline(always)]
    pub fn update<W: Word>(&mut self, address: usize, op: WordOp, value: W) {
        let header = atomic_header(Atomic::Update(op, value), false, address, size_of::<W>());
        let short = header.encode_short();
        match self.batch.words.last_mut() {
            Some(last) if short == Some(self.batch.last_update) => *last = op.combine(*last, value.into()),
            _ => self.push(header, None, &Buffer::of_mut(&mut [value]), 0),
        }
        self.batch.last_update = short.unwrap_or(0);
    }

    /// Runs an atomic on a word. `old` gets what that held.
    pub fn fetch<W: Word>(&mut self, address: usize, atomic: Atomic<W>, old: &Buffer<'static>) {
        let mut operands = match atomic {
            Atomic::Load => [W::zeroed(); 2],
            Atomic::Update(_, value) => [value; 2],
            Atomic::CompareSwap(expected, new) => [expected, new],
        };
        let (header, old) =
            (atomic_header(atomic, true, address, size_of::<W>()), ReplyRange::new(old, 0, size_of::<W>()));
        self.push(header, Some(old), &Buffer::of_mut(&mut operands), 0);
    }

    /// Stores words, each atomically.
    pub fn store_words<W: Word>(&mut self, address: usize, words: &[W]) {
        let pieces = cast_slice::<W, u8>(words).chunks(P::LONGEST);
        for (address, piece) in (address..).step_by(P::LONGEST).zip(pieces) {
            let header = atomic_header(Atomic::Update(WordOp::Set, W::zeroed()), false, address, piece.len());
            // SAFETY: it is only read.
            self.push(header, None, &unsafe { Buffer::of(piece) }, 0);
        }
    }

    /// Loads words, each atomically.
    pub(super) fn load_words<W: Word>(&mut self, address: usize, into: &Buffer<'static>) {
        for at in (0..into.len()).step_by(P::LONGEST) {
            let len = P::LONGEST.min(into.len() - at);
            let header = atomic_header(Atomic::<W>::Load, true, address + at, len);
            self.push(header, Some(ReplyRange::new(into, at, len)), &Buffer::empty(), 0);
        }
    }
}

#[inline(always)]
fn atomic_header<W>(atomic: Atomic<W>, fetches: bool, address: usize, len: usize) -> RequestHeader {
    let (op, operands) = atomic.encode();
    RequestHeader { verb: Verb::Atomic, code: [op, size_of::<W>() as u8, 0], operands, fetches, address, len }
}
