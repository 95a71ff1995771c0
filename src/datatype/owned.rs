//! A buffer that is the only way to its memory.

use std::slice;

use super::Buffer;
use crate::base::Result;
use crate::base::error::error;

/// Memory that stays in place as long as this lives, or for good if this is forgotten. It has no clones, so it can
/// lend its bytes as a slice, though not while it lends them as a [`Buffer`]:
///
/// ```compile_fail,E0502
/// let mut owned = rmpi::internal::OwnedBuffer::zeroed(8).unwrap();
/// let clone = owned.buffer().clone();
/// owned.as_mut_slice();
/// clone.len();
/// ```
pub struct OwnedBuffer {
    buffer: Buffer<'static>,
    /// Empty if the memory is the program's. It is reached only through `buffer`.
    _heap: Vec<u64>,
}

impl OwnedBuffer {
    /// Takes over a buffer of the program's.
    ///
    /// # Safety
    /// No clone of it is used while the result lives.
    pub unsafe fn new(buffer: Buffer<'static>) -> Self {
        Self { buffer, _heap: Vec::new() }
    }

    /// Allocates `len` contiguous bytes, which are aligned for a `u64`.
    pub fn zeroed(len: usize) -> Result<Self> {
        let (mut heap, words) = (Vec::new(), len.div_ceil(size_of::<u64>()));
        heap.try_reserve_exact(words)
            .map_err(|_| error!(NoMem, "cannot allocate {len} bytes for data in transit"))?;
        heap.resize(words, 0);
        // SAFETY: the vector holds that many, never grows, and lives as long as the buffer.
        Ok(Self { buffer: unsafe { Buffer::bytes(heap.as_mut_ptr().cast(), len) }, _heap: heap })
    }

    /// Allocates a copy of some bytes.
    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        let mut copy = Self::zeroed(bytes.len())?;
        copy.as_mut_slice().copy_from_slice(bytes);
        Ok(copy)
    }

    pub fn buffer(&self) -> &Buffer<'_> {
        &self.buffer
    }

    /// The bytes, to be read. It is exclusive because a [`Self::buffer`] could write them.
    ///
    /// # Panics
    /// If they are not contiguous.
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
