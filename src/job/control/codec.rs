//! Control messages between a rank and its launcher: one packet each on a Unix socket.
//!
//! A link opens with a [`Hello`] and a [`HelloReply`]. Their first bytes keep their layout in every release,
//! so that two releases can tell that they differ. All else is serde, and may change with [`VERSION`].

use std::fmt;
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use bytemuck::{Pod, Zeroable};
use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::finding::Finding;
use super::request::{IntercommSide, JobAddress};
use super::ticket::Secret;
use crate::base::Settings;
use crate::job::tuning::Tuning;
use crate::topo::Locality;

/// The release, and a number to raise when messages or shared layouts change within one.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/6");

/// No packet is longer. What could be goes through the job's memory.
pub const MAX_PACKET: usize = 16 << 10;

/// `rmpi ` and a [`VERSION`], padded with zeroes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct VersionTag([u8; 32]);

impl VersionTag {
    /// This release's.
    pub fn ours() -> Self {
        Self::of(VERSION)
    }

    /// That of the release with this [`VERSION`].
    pub fn of(version: &str) -> Self {
        let mut text = "rmpi ".bytes().chain(version.bytes());
        Self(std::array::from_fn(|_| text.next().unwrap_or(0)))
    }

    /// Says that a program of this release cannot run under a launcher of another, and what to do.
    pub fn mismatch(self, launcher: Self) -> String {
        format!(
            "carries {self}, which cannot talk to this launcher's {launcher}: rebuild it with this \
             `rmpirun cc` (or this release of the rmpi crate), or start it with the rmpirun that built it"
        )
    }
}

impl fmt::Display for VersionTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default().escape_ascii().fmt(f)
    }
}

/// A process's claim to a rank. Its CPUs follow, or none if it cannot tell them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Hello {
    pub version: VersionTag,
    pub secret: Secret,
    pub rank: u32,
}

/// The launcher's answer. If it grants the rank, a [`RankInfo`] follows and the job's memory is attached.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct HelloReply {
    pub version: VersionTag,
    /// Not zero if another process holds the rank.
    pub taken: u32,
}

/// Sent to each rank once all have said hello.
#[derive(Serialize, Deserialize)]
pub struct RankInfo {
    pub app: usize,
    /// The process group that dies with the launcher.
    pub group: i32,
    /// Where the [`JobInfo`] lies in the job's memory.
    pub job_offset: u64,
    pub job_len: usize,
}

/// What all ranks are told alike. The launcher writes it once.
#[derive(Serialize, Deserialize)]
pub struct JobInfo {
    pub size: usize,
    pub seed: u64,
    pub universe: usize,
    /// Those who spawned the job.
    pub parents: Option<IntercommSide>,
    pub settings: Settings,
    pub locality: Locality,
    pub tuning: Tuning,
}

/// What a rank tells the launcher after it has joined.
#[derive(Serialize, Deserialize)]
pub enum Notice {
    /// The attached descriptor is to stay open while the launcher lives: closing it kills the rank.
    ParentDeathPipe,
    /// It has finalized, and may exit.
    Leave,
    /// It uses MPI again.
    Rejoin,
    /// It ends the job.
    Abort {
        code: i32,
        why: String,
    },
    /// It was spawned, and has attached to its parents' jobs.
    Ready,
    /// It is connected to a job, whose end the attached socket will tell.
    Connected(JobAddress),
    /// It has disconnected from the job with this seed.
    Disconnected(u64),
    /// It has started the launcher itself, and waits for that before it exits.
    Exit,
    Finding(Finding),
    /// It ends the job, which has done its work.
    Quit,
    /// It has come to the next assembly, and its card is in the node's table.
    Fence,
    /// It cannot reach this rank of another node.
    Unreachable {
        peer: u32,
        why: String,
    },
}

/// As much of a text as a packet is sure to hold.
pub fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_PACKET / 2)]
}

/// The bytes of a message.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    bincode::serde::encode_to_vec(message, bincode::config::standard()).expect("messages are plain data")
}

/// The message that these bytes hold, if they are one.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    // Without a limit, a damaged length would be allocated before it is found to be wrong.
    let config = bincode::config::standard().with_limit::<{ 256 << 20 }>();
    let (message, used) = bincode::serde::decode_from_slice(bytes, config).ok()?;
    (used == bytes.len()).then_some(message)
}

/// A packet's fixed start, and the rest.
pub fn split<T: Pod>(packet: &[u8]) -> Option<(T, &[u8])> {
    let (start, rest) = packet.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(start), rest))
}

/// Sends one packet, made of two parts and perhaps a descriptor.
pub fn send(link: BorrowedFd<'_>, parts: [&[u8]; 2], file: Option<BorrowedFd<'_>>) -> nix::Result<()> {
    let file = file.map(|file| [file.as_raw_fd()]);
    let control = file.as_ref().map(|file| ControlMessage::ScmRights(file));
    let parts = parts.map(IoSlice::new);
    retry(|| sendmsg::<()>(link.as_raw_fd(), &parts, control.as_slice(), MsgFlags::MSG_NOSIGNAL, None))?;
    Ok(())
}

/// Receives one packet, and the descriptor attached to it. An empty packet is the end of the link.
pub fn receive(link: BorrowedFd<'_>) -> nix::Result<(Vec<u8>, Option<OwnedFd>)> {
    let (mut packet, mut control) = (vec![0; MAX_PACKET], nix::cmsg_space!(RawFd));
    let (len, file) = retry(|| {
        let mut parts = [IoSliceMut::new(&mut packet)];
        let got =
            recvmsg::<()>(link.as_raw_fd(), &mut parts, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;
        let mut file = None;
        // The kernel cuts the control data short when this process has no room for a descriptor.
        for message in got.cmsgs().map_err(|_| Errno::EMFILE)? {
            if let ControlMessageOwned::ScmRights(files) = message {
                for raw in files {
                    // SAFETY: the kernel has just opened it for this process.
                    file = Some(unsafe { OwnedFd::from_raw_fd(raw) });
                }
            }
        }
        Ok((got.bytes, file))
    })?;
    packet.truncate(len);
    Ok((packet, file))
}

/// Repeats a system call that a signal handler interrupted.
pub fn retry<T>(mut call: impl FnMut() -> nix::Result<T>) -> nix::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            result => return result,
        }
    }
}
