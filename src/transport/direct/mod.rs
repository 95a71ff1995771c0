//! Long transfers with one copy, between ranks of a node.
//!
//! A rank *offers* a buffer that its peers can map, and sends them its [`MappedKey`]. Collectives use that alone. A long
//! message also has a *descriptor* in its sender's memory, with the keys of both buffers and the
//! [claims](crate::shm::claims) by which the two ranks divide the work.

mod descriptor;
mod incoming;
mod offer;
mod outgoing;

pub use descriptor::{DescriptorId, Descriptors};
pub use incoming::{Incoming, Puller};
pub use offer::{MappedKey, Offer, PeerBuffer, Share, copy_between, expect};
pub use outgoing::{Outgoing, Pusher, Step};

/// The first piece that a rank copies is short, so that it soon sees what else has come. Each next is longer.
const FIRST_PIECE: usize = 64 << 10;
const LONGEST_PIECE: usize = 4 << 20;

/// A shorter message stays in its sender's cache, which pushes it faster alone than with the receiver's help.
const SHARED_FROM: usize = 1 << 20;

/// The most bytes of a side's next piece.
struct Pieces(usize);

impl Pieces {
    /// Gives the length of the next piece for the bytes that are left. While both ranks copy, it leaves the other some.
    fn next(&mut self, is_shared: bool) -> impl Fn(usize) -> usize + use<> {
        let most = self.0;
        self.0 = LONGEST_PIECE.min(4 * most);
        move |left| if is_shared { (left / 3).clamp(FIRST_PIECE, most) } else { most }
    }
}
