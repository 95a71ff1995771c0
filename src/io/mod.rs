//! Files that a group of ranks opens together.
//!
//! From the top: a [`file`] holds the view and the pointers, and turns each read or write into a
//! [`transfer`] of bytes in the file's [`representation`]. The view's [`layout`] says where those lie.
//! A collective transfer may go in [`two_phase`]s, so that a few ranks make large requests for all, each for its part
//! of the [`domains`]. [`posix`] makes the system calls, for nonblocking calls in the [`background`].
//!
//! No write stores a byte that the program did not ask it to store, so none can undo another's. Where
//! a file system's [caching](crate::base::caching) would add some, writes go past it.

mod agree;
mod background;
mod domains;
mod file;
mod hints;
mod layout;
mod mapped;
mod mode;
mod pointer;
mod posix;
mod representation;
mod runs;
#[cfg(test)]
mod tests;
mod transfer;
mod two_phase;
mod view;

pub use background::finish;
pub use file::{File, StartAt, Whence};
pub use mode::{AccessMode, Direction};
pub use posix::delete;
pub use representation::{Access, Converter, Representation};
pub use view::View;
