//! The encoding of control messages, and the version that both sides must share.
//!
//! A connection opens with a [`Hello`]. It keeps its layout in every release, so that two releases can tell that they
//! differ. All else is serde, and may change with [`VERSION`].

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use bytemuck::{Pod, Zeroable};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The release, and a number to raise when messages or shared layouts change within one.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/7");

/// Known only to a job's own processes.
pub type Secret = [u8; 16];

/// `rmpi ` and a [`VERSION`], padded with zeroes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct VersionTag([u8; 32]);

impl VersionTag {
    pub fn ours() -> Self {
        Self::of(VERSION)
    }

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

/// Asks for a rank. The sender's CPUs follow, or none if it cannot tell them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Hello {
    pub version: VersionTag,
    pub secret: Secret,
    pub rank: u32,
}

/// The server's answer, whose layout never changes either. If it grants the rank, a `RankInfo` follows and the job's
/// memory is attached. A node proxy that cannot start the job sends its reason instead.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct HelloReply {
    pub version: VersionTag,
    /// Not zero if another process holds the rank.
    pub taken: u32,
}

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

/// A hash that is the same in every process of this release.
pub fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
