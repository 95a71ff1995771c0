//! One rank's connection to the PMI server. Requests and answers take turns, a line each.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::sys::socket::{MsgFlags, recv, send};

use super::line::{PmiLine, as_word};
use crate::base::{Error, Result, ensure, error};
use crate::job::control::socket::{await_readable, await_ready};
use crate::job::retry;
use crate::job::stdio::await_readers;

/// Slurm reads a request with one call, into a buffer of 1,024 bytes.
pub const MAX_REQUEST: usize = 1000;
/// Slurm's mapping of ranks to nodes keeps to no limit.
const MAX_ANSWER: usize = 4 << 20;

pub struct PmiConnection {
    socket: OwnedFd,
    /// What has come, and has not been taken as a line.
    unread: Vec<u8>,
    /// How long the server has for an answer. Zero is for ever.
    timeout: Duration,
    /// Whether the node proxy has been given the socket.
    pub is_shared: bool,
    pub kvs: Kvs,
}

/// The job's [key-value store](super::kvs).
#[derive(Clone, Default)]
pub struct Kvs {
    pub name: String,
    /// The bytes in one piece of a value.
    pub piece: usize,
}

/// When a time from now is up. Zero never is.
pub fn deadline(timeout: Duration) -> Option<Instant> {
    (!timeout.is_zero()).then(|| Instant::now() + timeout)
}

impl PmiConnection {
    pub fn new(socket: OwnedFd, timeout: Duration, kvs: Kvs) -> Self {
        Self { socket, unread: Vec::new(), timeout, is_shared: false, kvs }
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Sends a request. Each of its `words` follows a space.
    pub fn send(&self, command: &str, words: &str) -> Result<()> {
        let (line, deadline) = (format!("cmd={command}{words}\n"), deadline(self.timeout));
        let mut rest = line.as_bytes();
        while !rest.is_empty() {
            let sent = await_ready(self.socket(), PollFlags::POLLOUT, deadline)
                .and_then(|()| retry(|| send(self.socket.as_raw_fd(), rest, MsgFlags::MSG_NOSIGNAL)));
            rest = &rest[sent.map_err(|cause| self.broken(cause, &format!("take `{command}`")))?..];
        }
        Ok(())
    }

    /// The next line, which must be the answer named. It may tell of a failure.
    pub fn receive(&mut self, answer: &str) -> Result<PmiLine> {
        let (deadline, mut searched) = (deadline(self.timeout), 0);
        let end = loop {
            if let Some(at) = self.unread[searched..].iter().position(|&byte| byte == b'\n') {
                break searched + at;
            }
            searched = self.unread.len();
            ensure!(searched < MAX_ANSWER, Other, "the launcher's PMI server sent a line without an end");
            let mut bytes = [0; 4096];
            let got = await_readable(self.socket(), deadline)
                .and_then(|()| retry(|| recv(self.socket.as_raw_fd(), &mut bytes, MsgFlags::empty())))
                .and_then(|len| if len == 0 { Err(Errno::EPIPE) } else { Ok(len) });
            let len = got.map_err(|cause| self.broken(cause, &format!("send `{answer}`")))?;
            self.unread.extend(&bytes[..len]);
        };
        let line = PmiLine::new(&self.unread[..end]);
        self.unread.drain(..=end);
        let is_answer = line.word("cmd") == Some(answer);
        ensure!(is_answer, Other, "the launcher's PMI server sent {line} in place of `{answer}`");
        Ok(line)
    }

    /// The same for an answer that must tell of success.
    pub fn expect(&mut self, answer: &str) -> Result<PmiLine> {
        let line = self.receive(answer)?;
        ensure!(line.is_success(), Other, "the launcher's PMI server refused a request: {line}");
        Ok(line)
    }

    pub fn ask(&mut self, command: &str, words: &str, answer: &str) -> Result<PmiLine> {
        self.send(command, words)?;
        self.expect(answer)
    }

    pub fn enter_barrier(&self) -> Result<()> {
        self.send("barrier_in", "")
    }

    /// Waits until all ranks have entered. That has no time limit, since a program may call MPI_Init late.
    pub fn leave_barrier(&mut self) -> Result<()> {
        if self.unread.is_empty() {
            await_readable(self.socket(), None).map_err(|cause| self.broken(cause, "go on"))?;
        }
        self.expect("barrier_out").map(drop)
    }

    /// After it, all ranks can get what any has put before.
    pub fn barrier(&mut self) -> Result<()> {
        self.enter_barrier()?;
        self.leave_barrier()
    }

    /// What is wrong if the socket is readable while no answer is due.
    pub fn unasked(&mut self) -> Error {
        match recv(self.socket.as_raw_fd(), &mut [0], MsgFlags::MSG_DONTWAIT) {
            Ok(1..) => error!(Other, "the launcher's PMI server sent something unasked"),
            _ => error!(Other, "the launcher's PMI server has closed the connection"),
        }
    }

    /// Asks the launcher to end the job. No launcher shows `why`, or waits for what has been printed.
    pub fn abort(&self, status: u8, why: &str) {
        await_readers();
        let why = as_word(why, MAX_REQUEST / 2);
        let message = if why.is_empty() { "" } else { " message=" };
        let _ = self.send("abort", &format!(" exitcode={status}{message}{why}"));
    }

    fn broken(&self, cause: Errno, act: &str) -> Error {
        let how = match cause {
            Errno::ETIMEDOUT => format!(" within {} s (RMPI_LINK_TIMEOUT)", self.timeout.as_secs_f64()),
            Errno::EPIPE | Errno::ECONNRESET => ": it has closed the connection".into(),
            cause => format!(": {}", cause.desc()),
        };
        error!(Other, "the launcher's PMI server did not {act}{how}")
    }
}
