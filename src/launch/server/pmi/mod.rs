//! Version 1.1 of the Process Management Interface, for programs that run on another MPI than rmpi.
//!
//! A rank inherits one socket, which the programs of its script use in turn. Requests and answers take turns, a
//! line each. A rank whose program is sure to load rmpi gets no socket.

mod kvs;
pub mod request;

use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, ControlMessageOwned, MsgFlags, SockFlag, SockType, UnixCredentials, recvmsg, send,
    setsockopt, socketpair, sockopt,
};
use nix::unistd::Pid;

use self::kvs::KvsServer;
use self::request::PmiRequest;
use crate::job::retry;

/// No client sends a longer line.
const MAX_LINE: usize = 4096;

/// The server for one job's ranks on this node.
#[derive(Default)]
pub struct PmiServer {
    /// Each rank's socket, while it has one.
    pub clients: Vec<Option<PmiClient>>,
    pub kvs: KvsServer,
    pub has_run_foreign: bool,
}

impl PmiServer {
    /// Answers each rank's `init`, for a new program.
    pub fn welcome(&mut self, seed: u64, universe: usize, node_of: &[u32]) {
        self.kvs = KvsServer::new(seed, universe, node_of);
        let clients = self.clients.iter().flatten();
        clients.for_each(|client| client.answer("response_to_init rc=0 pmi_version=1 pmi_subversion=1"));
    }

    /// Completes a barrier, to which all nodes have brought these.
    pub fn leave_barrier(&mut self, brought: &[Vec<u8>], has_entered: impl Fn(usize) -> bool) {
        brought.iter().filter(|bytes| !bytes.is_empty()).for_each(|bytes| self.kvs.add(bytes));
        let waiting = self.clients.iter().enumerate().filter(|&(rank, _)| has_entered(rank));
        waiting.flat_map(|(_, client)| client).for_each(|client| client.answer("barrier_out rc=0"));
    }
}

/// The launcher's end of a rank's socket.
pub struct PmiClient {
    pub socket: OwnedFd,
    /// What has come, and has not been taken as a line.
    unread: Vec<u8>,
    /// The process that has sent the last bytes, or 0 if this one cannot see it.
    pub sender: Pid,
}

impl PmiClient {
    /// Also gives the rank's end.
    pub fn new() -> nix::Result<(Self, OwnedFd)> {
        let (socket, theirs) =
            socketpair(AddressFamily::Unix, SockType::Stream, None, SockFlag::SOCK_CLOEXEC)?;
        setsockopt(&socket, sockopt::PassCred, &true)?;
        Ok((Self { socket, unread: Vec::new(), sender: Pid::from_raw(0) }, theirs))
    }

    /// The next request, if one has come whole. An error is the end of the connection.
    pub fn receive(&mut self) -> nix::Result<Option<PmiRequest>> {
        loop {
            let end = self.unread.iter().position(|&byte| byte == b'\n');
            if let Some(end) = end.or((self.unread.len() >= MAX_LINE).then_some(MAX_LINE - 1)) {
                return Ok(Some(PmiRequest::parse(self.unread.drain(..=end).as_slice())));
            }
            let (mut bytes, mut control) = ([0; MAX_LINE], nix::cmsg_space!(UnixCredentials));
            let got = retry(|| {
                let (socket, mut parts) = (self.socket.as_raw_fd(), [IoSliceMut::new(&mut bytes)]);
                let got = recvmsg::<()>(socket, &mut parts, Some(&mut control), MsgFlags::MSG_DONTWAIT)?;
                if let Some(ControlMessageOwned::ScmCredentials(sender)) = got.cmsgs()?.next() {
                    self.sender = Pid::from_raw(sender.pid());
                }
                Ok(got.bytes)
            });
            match got {
                Err(Errno::EAGAIN) => return Ok(None),
                Ok(0) => return Err(Errno::EPIPE),
                got => self.unread.extend(&bytes[..got?]),
            }
        }
    }

    /// A client waits for each answer, so there is room. If it has died meanwhile, its own events will tell.
    pub fn answer(&self, words: &str) {
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        let _ = retry(|| send(self.socket.as_raw_fd(), format!("cmd={words}\n").as_bytes(), flags));
    }
}
