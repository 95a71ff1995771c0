//! Posts as messages, for a crew that has no board or an operation that may not use it.
//!
//! A letter is a [`Call`] followed by the post's data. Letters between two members arrive in order, so
//! rounds need no numbers.

use std::collections::VecDeque;

use crate::base::{Rank, Result};
use crate::coll::bytes::{Sheet, Stage, Staged, part};
use crate::coll::exchange::board::Post;
use crate::coll::exchange::header::Call;
use crate::coll::exchange::messenger::{Deadline, Wire};
use crate::datatype::Buffer;
use crate::p2p::{Request, pending};
use crate::runtime::Context;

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
    /// What the sends read.
    _bytes: Staged,
    context: Context,
    sends: Vec<(Rank, Request)>,
}

impl Letter {
    async fn delivered(mut self, wire: Wire<'_>) -> Result<()> {
        let (mut outcome, mut deadline) = (Ok(()), Deadline::default());
        for (reader, send) in &mut self.sends {
            outcome = outcome.and(wire.complete(send, *reader, &mut deadline).await.map(drop));
        }
        outcome
    }
}

impl Drop for Letter {
    /// After an error a letter may be received at any time, or never.
    fn drop(&mut self) {
        if self.sends.iter().any(|(_, send)| send.peek().is_none()) {
            pending::detach_sends(self.context);
        }
    }
}

impl Mail {
    /// Whether one more letter may be sent, where a round has so many `letters`.
    #[inline(always)]
    pub fn has_room(&self, letters: usize) -> bool {
        self.sent.len() < WINDOW * letters
    }

    /// Waits for [`Self::has_room`].
    pub async fn make_room(&mut self, wire: Wire<'_>, letters: usize) -> Result<()> {
        while !self.has_room(letters)
            && let Some(oldest) = self.sent.pop_front()
        {
            oldest.delivered(wire).await?;
        }
        Ok(())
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
        // SAFETY: a `Letter` keeps the bytes until the sends are complete or have a copy.
        let data = unsafe { bytes.buffer().detach() };
        let sends: Vec<_> = readers
            .map(|reader| (reader, wire.isend(reader, data)))
            .filter(|(_, send)| !send.is_inactive())
            .collect();
        if sends.is_empty() {
            self.recycle(bytes);
        } else {
            self.sent.push_back(Letter { _bytes: bytes, context: wire.envelope.context, sends });
        }
        Ok(())
    }

    /// Receives a letter with `len` bytes of data. A shorter one gives less. With `inquires`, a long wait asks
    /// whether its writer has left.
    #[inline(always)]
    pub async fn receive(&mut self, wire: Wire<'_>, from: Rank, len: usize, inquires: bool) -> Result<Post> {
        let mut request = self.expect(wire, from, len)?;
        let arrived = match request.take() {
            Some(status) => status,
            None if inquires => wire.complete(&mut request, from, &mut Deadline::default()).await?,
            None => request.await,
        }
        .bytes;
        let bytes = self.received.last().expect("a letter was expected");
        // What is too short for a letter comes from a collective that sends plain messages.
        if arrived < HEAD {
            return Ok(Post { call: Call::UNKNOWN, data: Buffer::empty() });
        }
        // SAFETY: the head has been received.
        let (call, _) = Call::from_words(unsafe { head(bytes).read() });
        // SAFETY: the letter is kept until the round is left.
        Ok(Post { call, data: part(unsafe { bytes.buffer().detach() }, HEAD..arrived) })
    }

    #[inline(never)]
    fn expect(&mut self, wire: Wire<'_>, from: Rank, len: usize) -> Result<Request> {
        let bytes = self.blank(len)?;
        // SAFETY: `received` keeps the bytes until the round is left.
        let request = wire.irecv(from, unsafe { bytes.buffer().detach() });
        self.received.push(bytes);
        Ok(request)
    }

    #[inline(always)]
    fn blank(&mut self, len: usize) -> Result<Staged> {
        Staged::on(std::mem::take(&mut self.spare), HEAD + len)
    }

    #[inline(always)]
    fn recycle(&mut self, letter: Staged) {
        if letter.buffer().len() <= SHORT {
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
    pub async fn flush(&mut self, wire: Wire<'_>) -> Result<()> {
        while let Some(letter) = self.sent.pop_front() {
            letter.delivered(wire).await?;
        }
        Ok(())
    }

    /// Forgets all letters.
    pub fn finish(&mut self) {
        self.sent.clear();
        self.next_round();
    }
}

fn head(letter: &Staged) -> *mut [u64; 2] {
    letter.buffer().as_contiguous().expect("staged bytes are contiguous").cast()
}
