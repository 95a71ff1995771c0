//! Posts as point-to-point messages, for a subgroup that has no board or an operation that may not use it.
//!
//! A message is a [`CallHeader`] followed by the post's data. Messages between two members arrive in order, so
//! rounds need no numbers.

use std::collections::VecDeque;

use super::header::{CallHeader, Post};
use super::messenger::{InquiryTimer, StepMessenger};
use crate::base::{Rank, Result};
use crate::coll::bytes::{PostWriter, ScratchSpace, TempBuffer};
use crate::p2p::{Request, pending};
use crate::runtime::Context;

const HEADER: usize = size_of::<[u64; 2]>();

/// The posts for each reader that may be in flight, which bounds the memory of a long operation.
const WINDOW: usize = 8;

/// The memory of a message of up to so many bytes is kept for the next.
const SHORT: usize = 256;

/// The messages of the current operation.
#[derive(Default)]
pub struct MessagePosts {
    sent: VecDeque<SentPost>,
    /// Those of this round.
    received: Vec<TempBuffer>,
    spare: ScratchSpace,
}

struct SentPost {
    /// What the sends read.
    _message: TempBuffer,
    context: Context,
    sends: Vec<(Rank, Request)>,
}

impl Drop for SentPost {
    /// After an error a message may be received at any time, or never.
    fn drop(&mut self) {
        if self.sends.iter().any(|(_, send)| send.peek().is_none()) {
            pending::detach_sends(self.context);
        }
    }
}

impl MessagePosts {
    /// How many posts may be in flight before one more is sent, where a round has so many `posts`.
    #[inline(always)]
    pub fn room_for_one(posts: usize) -> usize {
        WINDOW * posts - 1
    }

    #[inline(always)]
    pub fn in_flight(&self) -> usize {
        self.sent.len()
    }

    /// Waits until no more than `most` posts are in flight.
    pub async fn drain(&mut self, messenger: StepMessenger<'_>, most: usize) -> Result<()> {
        while self.sent.len() > most
            && let Some(mut oldest) = self.sent.pop_front()
        {
            let (mut outcome, mut timer) = (Ok(()), InquiryTimer::default());
            for (reader, send) in &mut oldest.sends {
                outcome = outcome.and(messenger.complete(send, *reader, &mut timer).await.map(drop));
            }
            outcome?;
        }
        Ok(())
    }

    /// Sends the same `len` bytes, which `fill` writes, to each of `readers`.
    pub fn send(
        &mut self,
        messenger: StepMessenger<'_>,
        header: CallHeader,
        readers: impl Iterator<Item = Rank>,
        len: usize,
        fill: &mut dyn FnMut(&mut PostWriter<'_>),
    ) -> Result<()> {
        let message = self.allocate(len)?;
        // SAFETY: the new message is nobody else's, and starts with room for the header.
        fill(&mut unsafe {
            header_of(&message).write(header.words(0));
            PostWriter::new(header_of(&message).add(1).cast(), len, None)
        });
        let sends: Vec<_> = readers
            // SAFETY: the message stays with its unfinished sends, which let go of it when the post is dropped.
            .map(|reader| (reader, unsafe { messenger.isend(reader, message.get()) }))
            .filter(|(_, send)| !send.is_inactive())
            .collect();
        if sends.is_empty() {
            self.recycle(message);
        } else {
            self.sent.push_back(SentPost { _message: message, context: messenger.envelope.context, sends });
        }
        Ok(())
    }

    /// Receives a post with `len` bytes of data. A shorter one gives less. It stays until the round ends.
    #[inline(always)]
    pub async fn receive(
        &mut self,
        messenger: StepMessenger<'_>,
        from: Rank,
        len: usize,
        mut timer: InquiryTimer,
    ) -> Result<Post> {
        let message = self.allocate(len)?;
        // SAFETY: this future owns the message until the receive is complete, or has been made to let go of it.
        let mut request = unsafe { messenger.irecv(from, message.get()) };
        let status = match request.take() {
            Some(status) => status,
            None => messenger.complete(&mut request, from, &mut timer).await?,
        };
        // What is too short for a header comes from a collective that sends plain messages.
        let Some(len) = status.bytes.checked_sub(HEADER) else { return Ok(Post::empty(CallHeader::UNKNOWN)) };
        let start = header_of(&message);
        self.received.push(message);
        // SAFETY: the header has been received.
        let (header, _) = CallHeader::from_words(unsafe { start.read() });
        Ok(Post { header, data: start.wrapping_add(1).cast(), len })
    }

    #[inline(always)]
    fn allocate(&mut self, len: usize) -> Result<TempBuffer> {
        TempBuffer::reusing(std::mem::take(&mut self.spare), len.saturating_add(HEADER))
    }

    #[inline(always)]
    fn recycle(&mut self, message: TempBuffer) {
        if message.get().len() <= SHORT {
            self.spare = message.into_space();
        }
    }

    /// Frees the posts that were received.
    pub fn next_round(&mut self) {
        while let Some(message) = self.received.pop() {
            self.recycle(message);
        }
    }

    /// Forgets all posts.
    pub fn finish(&mut self) {
        self.sent.clear();
        self.next_round();
    }
}

fn header_of(message: &TempBuffer) -> *mut [u64; 2] {
    message.get().as_contiguous().expect("a temporary buffer is contiguous").cast()
}
