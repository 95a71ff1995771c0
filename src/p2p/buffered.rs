//! Sends from a private copy, which leave the caller's data free at once.
//!
//! The buffer that a program attaches for such sends only sets a limit. The copies live on the
//! heap, so whatever adds up to no more than that fits, in any order: nothing fragments.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use super::transfer::Packed;
use super::{Mode, Request, start_send};
use crate::base::error::ensure;
use crate::base::lock::{Lock, lock};
use crate::base::{Peer, Result};
use crate::datatype::Buffer;
use crate::runtime::{Envelope, Task, engine, progress};
use crate::transport::AHEAD;

/// A send that owns its data. If it is dropped, it finishes unobserved.
pub struct CopiedSend(Option<(Request, Option<Packed>)>);

impl CopiedSend {
    /// Starts to send a message, and copies it unless it has gone at once.
    pub fn start(to: Peer, envelope: Envelope, data: &Buffer<'_>) -> Result<Self> {
        if data.len() > AHEAD {
            return Ok(Self::of(Packed::of(data)?, to, envelope));
        }
        // SAFETY: the send lets go of the buffer before this returns.
        let request = start_send(to, envelope, unsafe { data.detach() }, Mode::Standard);
        engine().or_abort(request.copy_data());
        Ok(Self(Some((request, None))))
    }

    fn of(mut copy: Packed, to: Peer, envelope: Envelope) -> Self {
        // SAFETY: it keeps the bytes until the send is complete, even when it is dropped.
        Self(Some((start_send(to, envelope, &unsafe { copy.buffer() }, Mode::Standard), Some(copy))))
    }

    /// Whether it is complete. It makes no progress.
    pub fn is_done(&mut self) -> bool {
        self.0.take_if(|(request, _)| request.take().is_some());
        self.0.is_none()
    }
}

impl Drop for CopiedSend {
    fn drop(&mut self) {
        if !self.is_done()
            && let Some((request, copy)) = self.0.take()
        {
            Task::spawn(async move {
                request.await;
                drop(copy);
            });
        }
    }
}

/// Buffered sends, of which only so many bytes may be under way at once.
pub struct AttachedBuffer {
    /// Where the program's buffer is. Nothing is stored there.
    pub address: usize,
    pub bytes: usize,
    outstanding: Lock<BufferedSends>,
}

/// A point in the order of an attached buffer's sends.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(u64);

#[derive(Default)]
struct BufferedSends {
    /// Oldest first, each with its bytes.
    sends: VecDeque<(Mark, usize, CopiedSend)>,
    /// The bytes of `sends`.
    held: usize,
    next: Mark,
    /// How many sends the last sweep left. Sweeping only when that has doubled keeps the cost linear.
    survivors: usize,
}

impl BufferedSends {
    fn drop_oldest_done(&mut self) {
        while let Some((_, bytes, _)) = self.sends.pop_front_if(|(.., send)| send.is_done()) {
            self.held -= bytes;
        }
    }

    fn sweep(&mut self) {
        self.sends.retain_mut(|(.., send)| !send.is_done());
        self.held = self.sends.iter().map(|&(_, bytes, _)| bytes).sum();
        self.survivors = self.sends.len();
    }
}

impl AttachedBuffer {
    /// One of `bytes` bytes. With `usize::MAX`, memory is the only limit.
    pub fn new(address: usize, bytes: usize) -> Self {
        // SAFETY: the engine is entered by two threads only once they are allowed.
        Self { address, bytes, outstanding: unsafe { Lock::new(BufferedSends::default()) } }
    }

    /// Copies a message and starts to send it, or fails if it does not fit. It never waits.
    pub fn send(&self, to: Peer, envelope: Envelope, data: &Buffer<'_>) -> Result<()> {
        let (len, bytes) = (data.len(), self.bytes);
        ensure!(len <= bytes, Buffer, "the message has {len} bytes, but the attached buffer only {bytes}");
        let copy = Packed::of(data)?;
        let mut outstanding = self.outstanding.lock();
        outstanding.drop_oldest_done();
        if outstanding.sends.len() > 2 * outstanding.survivors {
            outstanding.sweep();
        }
        while len > bytes - outstanding.held {
            drop(outstanding);
            let moved = progress();
            outstanding = self.outstanding.lock();
            outstanding.sweep();
            let held = outstanding.held;
            ensure!(
                moved || len <= bytes - held,
                Buffer,
                "the message has {len} bytes, but earlier ones still hold {held} of the {bytes} in the attached buffer"
            );
        }
        let mark = outstanding.next;
        outstanding.next.0 += 1;
        outstanding.held += len;
        outstanding.sends.push_back((mark, len, CopiedSend::of(copy, to, envelope)));
        Ok(())
    }

    /// The point after all sends so far.
    pub fn mark(&self) -> Mark {
        self.outstanding.lock().next
    }

    /// Whether all sends before a point are complete. It makes no progress.
    pub fn is_flushed(&self, before: Mark) -> bool {
        let mut outstanding = self.outstanding.lock();
        outstanding.drop_oldest_done();
        outstanding.sends.front().is_none_or(|&(mark, ..)| mark >= before)
    }
}

/// The place for the attached buffer of a communicator, a session or the process.
#[derive(Default)]
pub struct Attachment(Mutex<Option<Arc<AttachedBuffer>>>);

impl Attachment {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn get(&self) -> Option<Arc<AttachedBuffer>> {
        lock(&self.0).clone()
    }

    pub fn attach(&self, buffer: AttachedBuffer) -> Result<()> {
        let mut place = lock(&self.0);
        ensure!(place.is_none(), Buffer, "a buffer is attached already: detach that one first");
        *place = Some(Arc::new(buffer));
        Ok(())
    }

    pub fn detach(&self) -> Option<Arc<AttachedBuffer>> {
        lock(&self.0).take()
    }
}
