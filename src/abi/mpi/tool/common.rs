//! What the parts of the tool interface share: whether it is initialised, handles, indices and strings.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::abi::mpi::prelude::*;
use crate::base::counters::{self, CounterInfo};

/// The calls of `MPI_T_init_thread`, less those of `MPI_T_finalize`.
pub static USERS: Mutex<usize> = Mutex::new(0);

pub fn ready() -> Result<()> {
    if *lock(&USERS) > 0 { Ok(()) } else { Err(tool_error(MPI_T_ERR_NOT_INITIALIZED)) }
}

/// Locks some of the program's objects, if the interface is initialised.
pub fn locked<T>(objects: &Mutex<T>) -> Result<MutexGuard<'_, T>> {
    ready().map(|()| lock(objects))
}

/// An error of this interface, which tells the program nothing but its code.
pub fn tool_error(code: i32) -> Error {
    error!(Other, "the tool interface refuses the call").with_code(code)
}

/// A handle. In C it has a pointer's type, but it is a number that is never used again.
#[derive(Clone, Copy)]
pub struct ToolId(pub(super) usize);

impl Output<*mut c_void> for ToolId {
    fn store(self, to: &mut *mut c_void, _name: &str) -> Result<()> {
        *to = ptr::without_provenance_mut(self.0);
        Ok(())
    }
}

/// The objects of one kind.
pub struct ToolHandles<T>(pub BTreeMap<usize, T>);

impl<T> ToolHandles<T> {
    pub const NONE: Self = Self(BTreeMap::new());

    pub fn insert(&mut self, make: impl FnOnce(ToolId) -> T) -> ToolId {
        /// The standard ABI keeps the numbers below this for its constants.
        static NEXT: AtomicUsize = AtomicUsize::new(4096);
        let id = ToolId(NEXT.fetch_add(1, Relaxed));
        self.0.insert(id.0, make(id));
        id
    }

    pub fn get(&mut self, handle: *mut c_void, or_else: i32) -> Result<&mut T> {
        self.0.get_mut(&handle.addr()).ok_or_else(|| tool_error(or_else))
    }

    /// Takes an object out, and makes its handle null.
    pub fn remove(&mut self, handle: &mut *mut c_void, or_else: i32) -> Result<T> {
        let object = self.0.remove(&handle.addr()).ok_or_else(|| tool_error(or_else))?;
        *handle = ptr::null_mut();
        Ok(object)
    }
}

/// The item at an index that the program gave.
pub fn at<T>(mut items: impl Iterator<Item = T>, index: i32) -> Result<T> {
    ready()?;
    let item = usize::try_from(index).ok().and_then(|index| items.nth(index));
    item.ok_or_else(|| tool_error(MPI_T_ERR_INVALID_INDEX))
}

/// The index of the item that the program has named.
pub fn index_of<T>(mut items: impl Iterator<Item = T>, is_it: impl FnMut(T) -> bool) -> Result<usize> {
    ready()?;
    items.position(is_it).ok_or_else(|| tool_error(MPI_T_ERR_INVALID_NAME))
}

pub fn number_of(items: impl Iterator) -> Result<usize> {
    ready().map(|()| items.count())
}

/// A buffer for a string, and the variable for its length. The program may leave out either.
pub struct ToolText {
    start: *mut c_char,
    len: *mut i32,
}

/// # Safety
/// Each pointer is null or valid until the call returns, `start` for as many bytes as `len` says.
pub unsafe fn text(start: *mut c_char, len: *mut i32, _name: &str) -> Result<ToolText> {
    Ok(ToolText { start, len })
}

impl ToolText {
    /// Writes what fits, and reports that length with its terminator. With no room, reports the whole length.
    pub fn write(self, value: &str) {
        // SAFETY: the promise made to `text`.
        let Some(len) = (unsafe { self.len.as_mut() }) else { return };
        let written = match (text::text(self.start, ""), usize::try_from(*len)) {
            // SAFETY: as above.
            (Ok(buffer), Ok(room @ 1..)) => unsafe { buffer.write(value, room) },
            _ => value.len(),
        };
        *len = written as i32 + 1;
    }
}

/// Copies a value to the program's buffer.
///
/// # Safety
/// The buffer is null, or has room for it.
pub unsafe fn put(buffer: *mut c_void, value: &[u8]) -> Result<()> {
    arg::not_null(buffer, "buf")?;
    // SAFETY: the caller vouches for the room.
    unsafe { buffer.copy_from(value.as_ptr().cast(), value.len()) };
    Ok(())
}

/// Reads the program's `unsigned long long`.
///
/// # Safety
/// The buffer is null, or holds one.
pub unsafe fn number_in(buffer: *mut c_void) -> Result<u64> {
    arg::not_null(buffer, "buf")?;
    // SAFETY: the caller vouches for the buffer.
    Ok(unsafe { buffer.cast::<u64>().read_unaligned() })
}

pub fn events() -> impl Iterator<Item = &'static CounterInfo> {
    counters::TABLE.iter().filter(|row| !row.fields.is_empty())
}
