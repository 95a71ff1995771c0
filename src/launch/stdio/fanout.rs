//! Copies one input to many pipes, for `--stdin all`.
//!
//! More is read only when some pipe has taken all so far. So a rank that never reads holds up no other, and the
//! launcher keeps no more than the fastest has read.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{read, write};

use crate::launch::{Events, READABLE_ONCE, Source, WRITABLE_ONCE, pipe, unblock};

const CHUNK: usize = 64 << 10;

pub struct Fanout {
    /// `None` once it has ended.
    input: Option<OwnedFd>,
    /// What some pipe has yet to take.
    kept: Vec<u8>,
    /// Each with how much of that it has taken.
    pipes: Vec<(OwnedFd, usize)>,
}

impl Fanout {
    /// Also gives the ends to read from.
    pub fn new(input: OwnedFd, readers: usize) -> io::Result<(Self, Vec<OwnedFd>)> {
        let (mut pipes, mut ends) = (Vec::new(), Vec::new());
        for _ in 0..readers {
            let (theirs, ours) = pipe()?;
            unblock(&ours)?;
            pipes.push((ours, 0));
            ends.push(theirs);
        }
        Ok((Self { input: Some(input), kept: Vec::new(), pipes }, ends))
    }

    /// Moves at most a chunk, and has [`Source::Fanout`] announce when more can move. False when all has.
    pub fn pump(&mut self, events: &Events) -> bool {
        if self.is_wanted()
            && let Some(input) = &self.input
        {
            // Others may share the input, so it stays blocking.
            if poll(&mut [PollFd::new(input.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1) {
                let mut chunk = vec![0; CHUNK];
                match read(input, &mut chunk) {
                    Ok(len @ 1..) => self.kept.extend_from_slice(&chunk[..len]),
                    Err(Errno::EAGAIN | Errno::EINTR) => {}
                    _ => self.input = None,
                }
            }
        }
        let watch = |pipe: &OwnedFd| events.watch(pipe, WRITABLE_ONCE, Source::Fanout, 0).is_ok();
        self.pipes.retain_mut(|(pipe, taken)| {
            match if *taken < self.kept.len() { write(&*pipe, &self.kept[*taken..]) } else { Ok(0) } {
                Ok(len) => *taken += len,
                Err(Errno::EAGAIN | Errno::EINTR) => {}
                Err(_) => return false,
            }
            if *taken < self.kept.len() { watch(pipe) } else { self.input.is_some() }
        });
        let least = self.pipes.iter().map(|&(_, taken)| taken).min().unwrap_or(0);
        if least > self.kept.len() / 2 {
            self.kept.drain(..least);
            self.pipes.iter_mut().for_each(|(_, taken)| *taken -= least);
        }
        // A file cannot be watched, and always has more.
        if self.is_wanted()
            && self.input.iter().any(|it| events.watch(it, READABLE_ONCE, Source::Fanout, 0).is_err())
        {
            self.pipes.retain(|(pipe, _)| watch(pipe));
        }
        !self.pipes.is_empty()
    }

    fn is_wanted(&self) -> bool {
        self.pipes.iter().any(|&(_, taken)| taken == self.kept.len())
    }
}
