//! A buffer that is the only way to its memory.

use std::slice;

use super::Buffer;

/// Memory that stays in place as long as this lives, or for good if this is forgotten. It has no clones, so it can
/// lend its bytes as a slice, though not while it lends them as a [`Buffer`]:
///
/// ```compile_fail,E0502
/// let mut owned = rmpi::internal::OwnedBuffer::from(vec![0; 8]);
/// let clone = owned.buffer().clone();
/// owned.as_mut_slice();
/// clone.len();
/// ```
///
/// Nor does that buffer outlive it:
///
/// ```compile_fail,E0505
/// let owned = rmpi::internal::OwnedBuffer::from(vec![0; 8]);
/// let clone = owned.buffer().clone();
/// drop(owned);
/// clone.len();
/// ```
pub struct OwnedBuffer {
    buffer: Buffer<'static>,
    /// Empty if the memory is the program's. It is reached only through `buffer`.
    _heap: Vec<u8>,
}

impl From<Vec<u8>> for OwnedBuffer {
    fn from(mut heap: Vec<u8>) -> Self {
        // SAFETY: the vector never grows, and lives as long as the buffer.
        Self { buffer: unsafe { Buffer::bytes(heap.as_mut_ptr(), heap.len()) }, _heap: heap }
    }
}

impl Default for OwnedBuffer {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl OwnedBuffer {
    /// Takes over a buffer of the program's.
    ///
    /// # Safety
    /// No clone of it is used while the result lives.
    pub unsafe fn new(buffer: Buffer<'static>) -> Self {
        Self { buffer, _heap: Vec::new() }
    }

    /// Lends the memory, to be read or written.
    pub fn buffer(&self) -> &Buffer<'_> {
        &self.buffer
    }

    /// The bytes, which must be contiguous. The borrow is exclusive because a [`Self::buffer`] could write them.
    pub fn as_slice(&mut self) -> &[u8] {
        // SAFETY: the bytes are valid, and no `Buffer` of them can be used during this borrow.
        unsafe { slice::from_raw_parts(self.start(), self.buffer.len()) }
    }

    /// Like [`Self::as_slice`], to be written.
    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: as above. The maker of a program's buffer has vouched for what is done with it.
        unsafe { slice::from_raw_parts_mut(self.start(), self.buffer.len()) }
    }

    fn start(&self) -> *mut u8 {
        let start = self.buffer.as_contiguous().expect("only contiguous bytes make a slice");
        if start.is_null() { std::ptr::dangling_mut() } else { start }
    }
}
