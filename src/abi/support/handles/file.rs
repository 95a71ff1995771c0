//! The handles of files.

use std::ptr;

use super::table::HandleTable;
use crate::abi::support::prelude::*;
use crate::io::{Direction, File, StartAt};

/// What a handle stands for.
pub struct FileObject {
    pub file: File,
    pub amode: i32,
    pub session: Option<MPI_Session>,
    /// Requests hold it too.
    pub errhandler: Arc<HandlerSlot>,
    pub split: Mutex<Option<SplitCollective>>,
}

// SAFETY: only calls that need MPI to be running change it.
pub static FILES: HandleTable<FileObject> = unsafe {
    // `MPI_FILE_NULL` is zero, and so has no bits for a kind. These are the ones that MPICH keeps for files.
    HandleTable::new(0x1000_0000, "not a file", "a file", ErrorClass::File)
};

pub fn lookup(handle: MPI_File, name: &str) -> Result<&'static FileObject> {
    ensure!(handle != MPI_FILE_NULL, File, "{name} is MPI_FILE_NULL");
    ensure!(handle == from_int(to_int(handle)), File, "{name} is {handle:p}, which is not a file");
    FILES.get(to_int(handle), name)
}

impl Output<MPI_File> for FileObject {
    fn store(self, to: &mut MPI_File, _name: &str) -> Result<()> {
        let errhandler = Arc::clone(&self.errhandler);
        let handle = FILES.insert(self)?;
        errhandler.set_owner(handle);
        *to = from_int(handle);
        Ok(())
    }
}

/// A split collective that has begun.
pub struct SplitCollective {
    pub direction: Direction,
    pub start: StartAt,
    pub task: Task<Result<usize>>,
}

/// A file's handle has a pointer's type in C, but only ever holds an `int`.
pub fn to_int(file: MPI_File) -> i32 {
    file.addr() as i32
}

pub fn from_int(file: i32) -> MPI_File {
    ptr::without_provenance_mut(file as u32 as usize)
}
