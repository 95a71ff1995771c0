//! Posts as messages, for a crew that has no board or an operation that may not use it.
//!
//! A letter is a [`Call`] followed by the post's data. Letters between two members arrive in order, so
//! rounds need no numbers.

use std::collections::VecDeque;

use crate::base::{Rank, Result};
use crate::coll::board::Post;
use crate::coll::bytes::{Sheet, Stage, Staged, part};
use crate::coll::call::Call;
use crate::coll::wire::Wire;
use crate::datatype::Buffer;
use crate::p2p::Request;

const HEAD: usize = size_of::<[u64; 2]>();

/// The letters for each reader that may be under way, which bounds the memory of a long operation.
const WINDOW: usize = 8;

/// The memory of a letter of up to so many bytes is kept for the next.
const SHORT: usize = 256;

/// The letters of the current operation.
#[derive(Default)]
pub struct Mail {
    sent: VecDeque<Letter>,
    /// Those of this round.
    received: Vec<Staged>,
    spare: Stage,
}

struct Letter {
    bytes: Option<Staged>,
    sends: Vec<Request>,
}

impl Letter {
    async fn delivered(mut self) {
        while let Some(send) = self.sends.last_mut() {
            send.await;
            self.sends.pop();
        }
    }
}

impl Drop for Letter {
    /// After an error a letter may never be received, and the engine then reads it at any time.
    fn drop(&mut self) {
        if self.sends.iter().any(|send| send.peek().is_none()) {
            std::mem::forget(self.bytes.take());
        }
    }
}

impl Mail {
    /// Whether each of `readers` may be sent one more letter.
    #[inline(always)]
    pub fn has_room(&self, readers: usize) -> bool {
        self.sent.len() < WINDOW * readers
    }

    /// Waits for [`Self::has_room`].
    pub async fn make_room(&mut self, readers: usize) {
        while !self.has_room(readers)
            && let Some(oldest) = self.sent.pop_front()
        {
            oldest.delivered().await;
        }
    }

    /// Sends the same `len` bytes, which `fill` writes, to each of `readers`.
    pub fn send(
        &mut self,
        wire: Wire<'_>,
        call: Call,
        readers: impl Iterator<Item = Rank>,
        len: usize,
        fill: &mut dyn FnMut(&mut Sheet<'_>),
    ) -> Result<()> {
        let bytes = self.blank(len)?;
        // SAFETY: the new letter is nobody else's, and starts with room for the head.
        fill(&mut unsafe {
            head(&bytes).write(call.words(0));
            Sheet::new(head(&bytes).add(1).cast(), len, None)
        });
        let sends: Vec<_> =
            readers.map(|reader| wire.isend(reader, &bytes)).filter(|send| !send.is_spent()).collect();
        if sends.is_empty() {
            self.recycle(bytes);
        } else {
            self.sent.push_back(Letter { bytes: Some(bytes), sends });
        }
        Ok(())
    }

    /// Receives a letter with `len` bytes of data. A shorter one gives less.
    #[inline(always)]
    pub async fn receive(&mut self, wire: Wire<'_>, from: Rank, len: usize) -> Result<Post> {
        let arrived = self.expect(wire, from, len)?.await.bytes;
        let bytes = self.received.last().expect("a letter was expected");
        // What is too short for a letter comes from a collective that sends plain messages.
        if arrived < HEAD {
            return Ok(Post { call: Call::UNKNOWN, data: Buffer::empty() });
        }
        // SAFETY: the head has been received.
        let (call, _) = Call::from_words(unsafe { head(bytes).read() });
        Ok(Post { call, data: part(bytes, HEAD..arrived) })
    }

    #[inline(never)]
    fn expect(&mut self, wire: Wire<'_>, from: Rank, len: usize) -> Result<Request> {
        let bytes = self.blank(len)?;
        let request = wire.irecv(from, &bytes);
        self.received.push(bytes);
        Ok(request)
    }

    #[inline(always)]
    fn blank(&mut self, len: usize) -> Result<Staged> {
        Staged::on(std::mem::take(&mut self.spare), HEAD + len)
    }

    #[inline(always)]
    fn recycle(&mut self, letter: Staged) {
        if letter.len() <= SHORT {
            self.spare = letter.into_stage();
        }
    }

    /// Frees the letters that were received.
    pub fn next_round(&mut self) {
        while let Some(letter) = self.received.pop() {
            self.recycle(letter);
        }
    }

    /// Whether all letters have left.
    #[inline(always)]
    pub fn is_flushed(&self) -> bool {
        self.sent.is_empty()
    }

    /// Waits until all letters have left, since their readers could not get them while this rank computes.
    pub async fn flush(&mut self) {
        while let Some(letter) = self.sent.pop_front() {
            letter.delivered().await;
        }
    }

    /// Forgets all letters.
    pub fn finish(&mut self) {
        self.sent.clear();
        self.next_round();
    }
}

fn head(letter: &Staged) -> *mut [u64; 2] {
    letter.as_contiguous().expect("staged bytes are contiguous").cast()
}
