//! The registered buffers in which frames are written and received.

use super::frame::{FrameHeader, MAX_FRAME, RecordHeader};
use crate::base::Result;
use crate::net::{MemoryRegion, OfiEndpoint};

/// So many unused sheets are kept.
const SPARE: usize = 32;

/// Room for one frame. Its pages are touched only as far as frames reach.
pub struct BounceBuffer {
    /// [`MAX_FRAME`] bytes, which the provider may write while the sheet is posted.
    start: *mut u8,
    /// The bytes of the frame in it.
    pub len: usize,
    pub region: MemoryRegion,
}

// SAFETY: the sheet owns its bytes.
unsafe impl Send for BounceBuffer {}

impl BounceBuffer {
    pub fn start(&self) -> *mut u8 {
        self.start
    }

    /// The frame. The sheet is not posted while anybody but the wire has it.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the bytes began as zeroes, and the range is checked.
        unsafe { &std::slice::from_raw_parts(self.start, MAX_FRAME)[..self.len] }
    }

    pub fn set_header(&mut self, header: FrameHeader) {
        // SAFETY: a sheet is longer than a header.
        unsafe { self.start.cast::<FrameHeader>().write_unaligned(header) };
    }

    pub fn fits(&self, head: &RecordHeader) -> bool {
        self.len + head.size() <= MAX_FRAME
    }

    /// Adds a record, and gives the place of its payload.
    pub fn add(&mut self, head: RecordHeader) -> &mut [u8] {
        // SAFETY: as in `bytes`.
        let record =
            &mut unsafe { std::slice::from_raw_parts_mut(self.start, MAX_FRAME) }[self.len..][..head.size()];
        self.len += record.len();
        let (front, payload) = record.split_at_mut(size_of::<RecordHeader>());
        front.copy_from_slice(bytemuck::bytes_of(&head));
        &mut payload[..head.len as usize]
    }
}

/// The sheets that are not in use, warmest last.
#[derive(Default)]
pub struct BouncePool(Vec<BounceBuffer>);

impl BouncePool {
    /// A sheet with room for a header, and no records.
    pub fn take(&mut self, endpoint: &mut OfiEndpoint) -> Result<BounceBuffer> {
        let len = size_of::<FrameHeader>();
        if let Some(sheet) = self.0.pop() {
            return Ok(BounceBuffer { len, ..sheet });
        }
        let start = Box::into_raw(vec![0u64; MAX_FRAME / 8].into_boxed_slice()).cast();
        // SAFETY: the bytes stay until `give` has released the region.
        Ok(BounceBuffer { start, len, region: unsafe { endpoint.register(start, MAX_FRAME, false) }? })
    }

    pub fn give(&mut self, endpoint: &mut OfiEndpoint, sheet: BounceBuffer) {
        if self.0.len() < SPARE {
            return self.0.push(sheet);
        }
        endpoint.release(sheet.region);
        // SAFETY: `take` made this box, and the provider has let go of it.
        drop(unsafe {
            Box::from_raw(std::ptr::slice_from_raw_parts_mut(sheet.start.cast::<u64>(), MAX_FRAME / 8))
        });
    }
}
