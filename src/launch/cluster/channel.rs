//! The channel between the head and an agent: messages, heartbeats, and streams for stdio. It never blocks.
//!
//! Each side opens with [`MARK`] and its [`VersionTag`], the agent first, and whatever comes before the mark is
//! skipped. Frames follow. A stream has only so much under way, so a slow reader holds up neither the
//! messages nor the other streams, and costs no memory.

use std::marker::PhantomData;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{read, write};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::job::control::codec;
use crate::job::control::socket::time_until;
use crate::job::{VersionTag, retry};
use crate::launch::{ARRIVAL, Events, ROOM, Source, TICK, unblock};

/// The same in every release.
const MARK: &[u8] = b"\0rmpi node\0";
/// The most that may come before it.
const BANNER: usize = 64 << 10;
/// The most of one stream that is under way.
const WINDOW: usize = 128 << 10;
const CHUNK: usize = 64 << 10;
/// No frame is longer, and one call reads little more.
const MAX_FRAME: usize = 256 << 20;
const AT_ONCE: usize = 1 << 20;

/// The numbers of the streams are those of their descriptors.
pub const STDIN: usize = 0;
/// After those, up to two for the output files that the head writes.
pub const FILES: usize = 3;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    kind: u16,
    stream: u16,
    len: u32,
}

const MESSAGE: u16 = 0;
const BEAT: u16 = 1;
/// Bytes of a stream, or with none its end.
const BYTES: u16 = 2;
/// How many bytes of a stream have been passed on, or with zero that no more will be.
const TAKEN: u16 = 3;

/// Why a channel is of no more use.
#[derive(Clone, Copy)]
pub enum Break {
    Closed,
    Silent,
    Garbled,
    /// The other side is of this release.
    Foreign(VersionTag),
}

#[derive(Default)]
enum ChannelStream {
    #[default]
    None,
    /// It is read here. `dry` says that it was empty when last tried.
    From { file: OwnedFd, credit: usize, dry: bool },
    /// It is written here.
    To { file: OwnedFd, backlog: Vec<u8>, ended: bool },
}

pub struct AgentChannel<Sent, Got> {
    reader: OwnedFd,
    writer: OwnedFd,
    inbox: Vec<u8>,
    outbox: SendBuffer,
    streams: [ChannelStream; FILES + 2],
    /// What events call it.
    index: usize,
    /// Whether the other side has greeted.
    pub greeted: bool,
    pub broken: Option<Break>,
    /// Ticks since anything came. Unlike time, they stop while this process is suspended.
    silence: u32,
    /// Whether more may be waiting, for which no event will come.
    pub has_more: bool,
    types: PhantomData<fn(Sent) -> Got>,
}

#[derive(Default)]
struct SendBuffer {
    bytes: Vec<u8>,
    written: usize,
}

impl SendBuffer {
    fn add(&mut self, kind: u16, stream: usize, body: &[u8]) {
        let header = Header { kind, stream: stream as u16, len: body.len() as u32 };
        self.bytes.extend_from_slice(bytemuck::bytes_of(&header));
        self.bytes.extend_from_slice(body);
    }
}

impl<Sent: Serialize, Got: DeserializeOwned> AgentChannel<Sent, Got> {
    pub fn new(reader: OwnedFd, writer: OwnedFd) -> nix::Result<Self> {
        unblock(&reader).and(unblock(&writer))?;
        let (inbox, outbox, streams, index, greeted, broken, silence, has_more, types) = Default::default();
        Ok(Self { reader, writer, inbox, outbox, streams, index, greeted, broken, silence, has_more, types })
    }

    /// From now on an event of [`Source::Channel`] with this index says when it has work.
    pub fn watch(&mut self, events: &Events, index: usize) -> nix::Result<()> {
        self.index = index;
        events.watch(&self.reader, ARRIVAL, Source::Channel, self.index)?;
        events.watch(&self.writer, ROOM, Source::Channel, self.index)
    }

    /// Makes a file the start of a stream. It may be one that blocks.
    pub fn carry_from(&mut self, stream: usize, file: OwnedFd, events: &Events) -> nix::Result<()> {
        let watched = events.watch(&file, ARRIVAL, Source::Channel, self.index);
        // A file that epoll refuses is always ready.
        watched.or_else(|error| if error == Errno::EPERM { Ok(()) } else { Err(error) })?;
        self.streams[stream] = ChannelStream::From { file, credit: WINDOW, dry: false };
        Ok(())
    }

    /// Makes a pipe the end of a stream.
    pub fn carry_to(&mut self, stream: usize, file: OwnedFd, events: &Events) -> nix::Result<()> {
        unblock(&file).and(events.watch(&file, ROOM, Source::Channel, self.index))?;
        self.streams[stream] = ChannelStream::To { file, backlog: Vec::new(), ended: false };
        Ok(())
    }

    /// Whether all that the streams which start here have had is on its way.
    pub fn is_dry(&self) -> bool {
        !self.streams.iter().any(|stream| matches!(stream, ChannelStream::From { dry: false, .. }))
    }

    /// Sends bytes to whatever is to start the other side, which then has the full time again.
    pub fn prepare(&mut self, bytes: &[u8]) {
        self.outbox.bytes.extend_from_slice(bytes);
        self.silence = 0;
        self.flush();
    }

    /// Drops the banner up to the end of these words, if they have come.
    pub fn skip_past(&mut self, words: &[u8]) -> bool {
        let at = self.banner().windows(words.len()).position(|bytes| bytes == words);
        at.inspect(|at| drop(self.inbox.drain(..at + words.len()))).is_some()
    }

    /// Must come before all messages.
    pub fn greet(&mut self) {
        self.outbox.bytes.extend([MARK, bytemuck::bytes_of(&VersionTag::ours())].concat());
    }

    /// What has come instead of the opening.
    pub fn banner(&self) -> &[u8] {
        if self.greeted || matches!(self.broken, Some(Break::Foreign(_))) { &[] } else { &self.inbox }
    }

    /// It goes with the next [`flush`](Self::flush).
    pub fn send(&mut self, message: &Sent) {
        self.outbox.add(MESSAGE, 0, &codec::encode(message));
    }

    pub fn is_sending(&self) -> bool {
        !self.outbox.bytes.is_empty()
    }

    /// Is due every [`TICK`]. It sends a heartbeat, and gives up after `timeout` without one, unless that is zero.
    pub fn tick(&mut self, timeout: Duration) {
        /// Fewer would be missed in a job that is well.
        const FEWEST: u32 = 4;
        if self.greeted && !self.is_sending() {
            self.outbox.add(BEAT, 0, &[]);
        }
        self.silence = if timeout.is_zero() { 0 } else { self.silence + 1 };
        if self.silence >= FEWEST && TICK * self.silence >= timeout {
            self.give_up(Break::Silent);
        }
    }

    /// Reads nothing more. What the streams have brought is still passed on.
    pub fn give_up(&mut self, why: Break) {
        self.broken.get_or_insert(why);
        self.has_more = false;
        for stream in &mut self.streams {
            match stream {
                ChannelStream::To { ended, .. } => *ended = true,
                _ => *stream = ChannelStream::None,
            }
        }
    }

    /// Blocks until the channel itself has work, or the deadline.
    pub fn wait(&self, deadline: Instant) {
        let writable = self.is_sending().then(|| PollFd::new(self.writer.as_fd(), PollFlags::POLLOUT));
        let mut files = vec![PollFd::new(self.reader.as_fd(), PollFlags::POLLIN)];
        files.extend(writable);
        let _ = poll(&mut files, time_until(Some(deadline)));
    }

    pub fn receive(&mut self) -> Vec<Got> {
        let mut received = Vec::new();
        if self.broken.is_none() {
            let filled = self.fill();
            if let Err(why) = self.open().and_then(|()| self.unpack(&mut received)).and(filled) {
                self.give_up(why);
            }
        }
        received
    }

    fn fill(&mut self) -> Result<(), Break> {
        let (mut buffer, enough) = ([0; CHUNK], self.inbox.len() + AT_ONCE);
        self.has_more = true;
        while self.has_more && self.inbox.len() < enough {
            match retry(|| read(&self.reader, &mut buffer)) {
                Ok(len @ 1..) => self.inbox.extend_from_slice(&buffer[..len]),
                Err(Errno::EAGAIN) => self.has_more = false,
                _ => return Err(Break::Closed),
            }
        }
        Ok(())
    }

    fn open(&mut self) -> Result<(), Break> {
        if self.greeted {
            return Ok(());
        }
        let Some(at) = self.inbox.windows(MARK.len()).position(|bytes| bytes == MARK) else {
            return if self.inbox.len() > BANNER { Err(Break::Garbled) } else { Ok(()) };
        };
        match codec::split::<VersionTag>(&self.inbox[at + MARK.len()..]) {
            Some((version, _)) if version != VersionTag::ours() => return Err(Break::Foreign(version)),
            Some((_, rest)) => (self.inbox, self.greeted, self.silence) = (rest.to_vec(), true, 0),
            None => {}
        }
        Ok(())
    }

    fn unpack(&mut self, received: &mut Vec<Got>) -> Result<(), Break> {
        let mut rest = &self.inbox[..];
        while self.greeted
            && let Some((header, after)) = codec::split::<Header>(rest)
        {
            if header.len as usize > MAX_FRAME || header.kind > TAKEN {
                return Err(Break::Garbled);
            }
            let Some((body, after)) = after.split_at_checked(header.len as usize) else { break };
            let stream = self.streams.get_mut(header.stream as usize).ok_or(Break::Garbled)?;
            match (header.kind, &mut *stream) {
                (MESSAGE, _) => received.push(codec::decode(body).ok_or(Break::Garbled)?),
                (BYTES, ChannelStream::To { backlog, ended, .. }) if backlog.len() + body.len() <= WINDOW => {
                    backlog.extend_from_slice(body);
                    *ended |= body.is_empty();
                }
                (BYTES, ChannelStream::To { .. }) => return Err(Break::Garbled),
                (TAKEN, ChannelStream::From { credit, .. }) => {
                    match codec::split::<u32>(body).ok_or(Break::Garbled)?.0 {
                        0 => *stream = ChannelStream::None,
                        taken => *credit += taken as usize,
                    }
                }
                _ => {}
            }
            (rest, self.silence) = (after, 0);
        }
        self.inbox.drain(..self.inbox.len() - rest.len());
        Ok(())
    }

    /// Moves the streams, and writes what the channel takes.
    pub fn flush(&mut self) {
        for (number, stream) in self.streams.iter_mut().enumerate() {
            if !stream.advance(number, &mut self.outbox) {
                *stream = ChannelStream::None;
            }
        }
        let SendBuffer { bytes, written } = &mut self.outbox;
        while self.broken.is_none() && *written < bytes.len() {
            match retry(|| write(&self.writer, &bytes[*written..])) {
                Ok(len) => *written += len,
                Err(Errno::EAGAIN) if *written < bytes.len() / 2 => return,
                Err(Errno::EAGAIN) => return drop(bytes.drain(..std::mem::take(written))),
                // The other side's last messages are still to be read, and after them comes the end.
                Err(_) => break,
            }
        }
        self.outbox = SendBuffer::default();
    }
}

impl ChannelStream {
    /// False once it has ended.
    fn advance(&mut self, number: usize, outbox: &mut SendBuffer) -> bool {
        match self {
            Self::None => false,
            Self::From { file, credit, dry } => loop {
                *dry = poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(0);
                if *dry || *credit == 0 {
                    return true;
                }
                let mut buffer = vec![0; CHUNK.min(*credit)];
                let len = match retry(|| read(&*file, &mut buffer)) {
                    Err(Errno::EAGAIN) => return true,
                    read => read.unwrap_or(0),
                };
                outbox.add(BYTES, number, &buffer[..len]);
                *credit -= len;
                if len == 0 {
                    return false;
                }
            },
            Self::To { file, backlog, ended } => {
                while !backlog.is_empty() {
                    let taken = match retry(|| write(&*file, backlog)) {
                        Err(Errno::EAGAIN) => return true,
                        written => written.unwrap_or(0),
                    };
                    outbox.add(TAKEN, number, &(taken as u32).to_ne_bytes());
                    backlog.drain(..taken);
                    if taken == 0 {
                        return false;
                    }
                }
                !*ended
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::launch::events::pipe;

    /// A channel, and what it makes of these bytes when they come in such pieces.
    fn receive_in_pieces(bytes: &[u8], piece: usize) -> (AgentChannel<String, String>, Vec<String>) {
        let ((reader, peer), (_, writer)) = (pipe().unwrap(), pipe().unwrap());
        let (mut channel, mut received) = (AgentChannel::new(reader, writer).unwrap(), Vec::new());
        for bytes in bytes.chunks(piece) {
            write(&peer, bytes).unwrap();
            received.extend(channel.receive());
        }
        (channel, received)
    }

    fn said(messages: &[String]) -> Vec<u8> {
        let mut channel = receive_in_pieces(&[], 1).0;
        channel.greet();
        messages.iter().for_each(|message| channel.send(message));
        channel.outbox.bytes
    }

    #[test]
    fn another_release_is_named_and_an_endless_banner_is_given_up() {
        let (channel, _) = receive_in_pieces(&[MARK, b"rmpi 9.9/1", &[0; 22]].concat(), 7);
        assert!(matches!(channel.broken, Some(Break::Foreign(theirs)) if theirs.to_string() == "rmpi 9.9/1"));
        assert!(matches!(receive_in_pieces(&[b'y'; BANNER + 1], 16 << 10).0.broken, Some(Break::Garbled)));
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn messages_arrive_after_any_banner_however_they_are_cut(
            banner in "(\\x00rmpi|[a-z \n]){0,9}", messages in prop::collection::vec(".{0,9}", 0..4), piece in 1usize..99
        ) {
            let (channel, received) = receive_in_pieces(&[banner.as_bytes(), &said(&messages)].concat(), piece);
            prop_assert!(channel.greeted && channel.broken.is_none());
            prop_assert_eq!(received, messages);
        }

        #[test]
        fn noise_spoils_no_message_before_it(noise in prop::collection::vec(prop_oneof![Just(0u8), 0u8..5], 0..40)) {
            let (_, received) = receive_in_pieces(&[said(&["first".into()]), noise].concat(), 999);
            prop_assert_eq!(&received[0], "first");
        }
    }
}
