//! The registered buffers in which frames are written and received.

use super::frame::{FrameHeader, MAX_FRAME, RecordHeader};
use crate::base::Result;
use crate::net::{MemoryRegion, OfiEndpoint};

/// So many unused buffers are kept.
const SPARE: usize = 32;

/// Room for one frame. Its pages are touched only as far as frames reach.
pub struct BounceBuffer {
    /// The provider may write them while the buffer is posted, and then nothing else uses it.
    words: *mut [u64],
    /// The bytes of the frame in it.
    pub len: usize,
    pub region: MemoryRegion,
}

// SAFETY: it owns its words.
unsafe impl Send for BounceBuffer {}

impl BounceBuffer {
    pub fn frame(&self) -> &[u8] {
        // SAFETY: it owns the words, which began as zeroes.
        &bytemuck::cast_slice(unsafe { &*self.words })[..self.len]
    }

    pub fn frame_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        &mut bytemuck::cast_slice_mut(unsafe { &mut *self.words })[..self.len]
    }

    /// Adds a record, and gives the place of its payload.
    pub fn add(&mut self, header: RecordHeader) -> &mut [u8] {
        let start = self.len;
        self.len += header.size();
        let (front, payload) = self.frame_mut()[start..].split_at_mut(size_of::<RecordHeader>());
        front.copy_from_slice(bytemuck::bytes_of(&header));
        &mut payload[..header.len as usize]
    }
}

/// The buffers that are not in use, warmest last.
#[derive(Default)]
pub struct BouncePool(Vec<BounceBuffer>);

impl BouncePool {
    /// A buffer with room for a header, and no records.
    pub fn take(&mut self, endpoint: &mut OfiEndpoint) -> Result<BounceBuffer> {
        let len = size_of::<FrameHeader>();
        if let Some(buffer) = self.0.pop() {
            return Ok(BounceBuffer { len, ..buffer });
        }
        let words = Box::into_raw(vec![0u64; MAX_FRAME / 8].into_boxed_slice());
        // SAFETY: the words stay until `give` has released the region.
        Ok(BounceBuffer { words, len, region: unsafe { endpoint.register(words.cast(), MAX_FRAME, false) }? })
    }

    pub fn give(&mut self, endpoint: &mut OfiEndpoint, buffer: BounceBuffer) {
        if self.0.len() < SPARE {
            return self.0.push(buffer);
        }
        endpoint.release(buffer.region);
        // SAFETY: `take` made this box, and the provider has let go of it.
        drop(unsafe { Box::from_raw(buffer.words) });
    }
}
