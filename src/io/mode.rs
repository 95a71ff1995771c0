//! How a file is opened, and what that allows.

use crate::base::{Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// An access mode.
#[derive(Clone, Copy, Debug, Hash)]
pub struct AccessMode {
    pub read: bool,
    pub write: bool,
    pub create: bool,
    pub exclusive: bool,
    /// The pointers start at the end of the file.
    pub append: bool,
    pub delete_on_close: bool,
    /// Only the shared pointer is used, and only forwards.
    pub sequential: bool,
    /// Nobody else opens the file meanwhile.
    pub unique: bool,
}

impl AccessMode {
    pub(super) fn check(self) -> Result<Self> {
        let creates = self.create || self.exclusive;
        ensure!(self.write || !creates, Amode, "a file that is opened read-only cannot be created");
        let both = self.read && self.write;
        ensure!(!(both && self.sequential), Amode, "a sequential file is either read or written, not both");
        Ok(self)
    }

    pub(super) fn allow(self, direction: Direction) -> Result<()> {
        match direction {
            Direction::Read => ensure!(self.read, Access, "the file was opened with MPI_MODE_WRONLY"),
            Direction::Write => ensure!(self.write, ReadOnly, "the file was opened with MPI_MODE_RDONLY"),
        }
        Ok(())
    }

    pub(super) fn allow_random_access(self) -> Result<()> {
        ensure!(!self.sequential, UnsupportedOperation, "the file was opened with MPI_MODE_SEQUENTIAL");
        Ok(())
    }
}
