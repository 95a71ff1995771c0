//! The active messages of windows. Each starts with a [`ClientHeader`], which names the window as its receiver does,
//! and the sender's rank in it. Those of one sender are served in their order.

use std::sync::Arc;

use bytemuck::bytes_of;

use crate::base::{Peer, Rank};
use crate::osc::layout::describe_lock;
use crate::runtime::{self, Awaited, awaiting};
use crate::transport::ofi::{self, Pace};
use crate::transport::rma::{Client, ClientHeader};
use crate::transport::{Am, Completion};

/// What a message is. All but a batch have one word after the header.
#[derive(Clone, Copy)]
pub enum MessageKind {
    /// RMA requests, perhaps between two of the [`codes`].
    Batch,
    /// A rank has come to a barrier. The word is the episode, and `before` the number of the flag.
    Barrier,
    /// The sender has posted.
    Post,
    /// Asks for the start and end of the attached region with an address. Both are zero if there is none.
    FindRegion,
    /// The sender has detached the region that starts at an address.
    ForgetRegion,
}

pub const KINDS: [MessageKind; 5] = [
    MessageKind::Batch,
    MessageKind::Barrier,
    MessageKind::Post,
    MessageKind::FindRegion,
    MessageKind::ForgetRegion,
];

/// What a target does before and after a batch.
pub mod codes {
    use crate::transport::rma::Bracket;

    /// Before a batch it takes such a lock, and after one it releases it.
    pub const SHARED: u8 = 1;
    pub const EXCLUSIVE: u8 = 2;
    /// Before: a shared lock that is part of a lock on all ranks.
    pub const LOCK_ALL: u8 = 3;
    /// After: the epoch that `MPI_Win_start` opened ends.
    pub const COMPLETE: u8 = 4;

    pub fn lock(before: u8) -> Bracket {
        Bracket { before, after: if before == EXCLUSIVE { EXCLUSIVE } else { SHARED } }
    }
}

/// A rank of a window on another node, as this one writes to it.
#[derive(Clone, Copy)]
pub struct RemoteRank {
    pub peer: Peer,
    pub rank: Rank,
    pub header: ClientHeader,
}

impl RemoteRank {
    /// Sends a message that gets no reply.
    #[cold]
    pub fn notify(&self, kind: MessageKind, before: u8, word: u64) {
        let header = ClientHeader { kind: kind as u16, before, ..self.header };
        ofi::send_am(self.peer, Am::Windows, Pace::Now, bytes_of(&header), bytes_of(&word));
    }

    /// Sends one that does.
    pub fn ask(&self, kind: MessageKind, address: usize) -> Completion {
        let header = ClientHeader { kind: kind as u16, ..self.header };
        ofi::request_am(self.peer, Am::Windows, bytes_of(&header), bytes_of(&address))
    }

    /// Waits for that reply.
    pub fn wait(&self, reply: &Completion) {
        runtime::wait_for(|| reply.is_done().then_some(()).ok_or_else(|| self.note_wait(false)).ok());
    }

    fn note_wait(&self, is_for_lock: bool) {
        awaiting(|| match is_for_lock {
            true => Awaited::Other(describe_lock(self.rank), None),
            false => Awaited::Other(format!("a reply from rank {} of a window", self.rank), Some(self.peer)),
        });
    }

    /// Has the transport send batches of operations as messages of this window.
    pub fn client(self) -> Client {
        Client { am: Am::Windows, header: self.header, note_wait: Arc::new(move |it| self.note_wait(it)) }
    }
}
