//! Version 1.1 of the Process Management Interface, for programs that run on another MPI than rmpi.
//!
//! A rank inherits one socket, which the programs of its script use in turn. Requests and answers take turns, a
//! line each. A rank whose program is sure to load rmpi gets no socket.

pub mod request;

use std::collections::HashMap;
use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, ControlMessageOwned, MsgFlags, SockFlag, SockType, UnixCredentials, recvmsg, send,
    setsockopt, socketpair, sockopt,
};
use nix::unistd::Pid;

use self::request::{KvsQuery, PmiRequest};
use crate::job::bootstrap::pmi::mapping;
use crate::job::control::codec;
use crate::job::retry;

/// What MPICH's launcher allows, each with its NUL.
const MAX_KEY: usize = 64;
const MAX_VALUE: usize = 1024;
/// What the ranks of one node may put, in bytes.
const MAX_TOTAL: usize = 64 << 20;
/// No client sends a longer line.
const MAX_LINE: usize = 4096;

/// The server for one job's ranks on this node.
#[derive(Default)]
pub struct PmiServer {
    /// Each rank's socket, while it has one.
    pub clients: Vec<Option<PmiClient>>,
    pub has_run_foreign: bool,
    seed: u64,
    universe: usize,
    /// The key-value store of the current program.
    values: HashMap<String, String>,
    /// What this node's ranks have put since the last barrier.
    unshared: Vec<(String, String)>,
    /// The bytes that they have put in all.
    total: usize,
}

impl PmiServer {
    /// Answers each rank's `init`, for a new program.
    pub fn welcome(&mut self, seed: u64, universe: usize, node_of: &[u32]) {
        // Without it a client compares the names of the hosts.
        self.values =
            mapping::format(node_of, MAX_VALUE).map(|it| (mapping::KEY.into(), it)).into_iter().collect();
        (self.seed, self.universe, self.unshared, self.total) = (seed, universe, Vec::new(), 0);
        let clients = self.clients.iter().flatten();
        clients.for_each(|client| client.answer("response_to_init rc=0 pmi_version=1 pmi_subversion=1"));
    }

    /// The answer, after its `cmd=`, to a rank whose `MPI_APPNUM` is `app`.
    pub fn answer(&mut self, query: KvsQuery, app: usize) -> String {
        match query {
            KvsQuery::Maxes => {
                format!("maxes rc=0 kvsname_max=256 keylen_max={MAX_KEY} vallen_max={MAX_VALUE}")
            }
            KvsQuery::Appnum => format!("appnum rc=0 appnum={app}"),
            KvsQuery::StoreName => format!("my_kvsname rc=0 kvsname=kvs_{}", self.seed),
            KvsQuery::Universe => format!("universe_size rc=0 size={}", self.universe),
            KvsQuery::Put(key, value) if self.total + key.len() + value.len() <= MAX_TOTAL => {
                self.total += key.len() + value.len();
                self.values.insert(key.clone(), value.clone());
                self.unshared.push((key, value));
                "put_result rc=0 msg=success".into()
            }
            KvsQuery::Put(..) => format!("put_result rc=-1 msg=a_node_may_put_{MAX_TOTAL}_bytes"),
            KvsQuery::Get(key) => match self.values.get(&key) {
                Some(value) => format!("get_result rc=0 msg=success value={value}"),
                None => "get_result rc=-1 msg=key_not_found value=unknown".into(),
            },
        }
    }

    /// What this node brings to a barrier.
    pub fn take_unshared(&mut self) -> Vec<u8> {
        codec::encode(&std::mem::take(&mut self.unshared))
    }

    /// Completes a barrier, to which all nodes have brought these.
    pub fn leave_barrier(&mut self, brought: &[Vec<u8>], has_entered: impl Fn(usize) -> bool) {
        self.values.extend(brought.iter().filter_map(|bytes| codec::decode::<Vec<(_, _)>>(bytes)).flatten());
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
