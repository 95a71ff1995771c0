//! What a crashed rank leaves in the job's memory for its launcher. `diag::crash` writes it.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use bytemuck::{Pod, Zeroable};

use super::layout::JobMemory;
use crate::shm::FileExtent;

pub const CRASH_SIGNALS: [c_int; 5] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT];
/// The most frames that are kept.
pub const FRAMES: usize = 40;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct BacktraceFrame {
    /// Within the instruction that faulted or called. It is as the file has it, if there is one.
    pub address: u64,
    /// How often it stands on the stack in a row. Zero ends the list.
    pub repeats: u64,
    /// The path of the file with the code, up to a NUL.
    pub file: [u8; 1024],
}

impl JobMemory {
    /// The signal that a rank has crashed with. It may still be dumping its core.
    pub fn crash_signal(&self, rank: usize) -> Option<c_int> {
        Some(self.status(rank).crash.load(Relaxed) as c_int).filter(|signal| CRASH_SIGNALS.contains(signal))
    }

    /// The frames that a rank has left, innermost first.
    pub fn backtrace(&self, rank: usize) -> Vec<BacktraceFrame> {
        let (offset, size) = (self.status(rank).backtrace.load(Acquire), size_of::<BacktraceFrame>());
        let bytes = (offset != 0).then(|| self.memory().read(FileExtent { offset, len: FRAMES * size }));
        let bytes = bytes.flatten().unwrap_or_default();
        let frames = bytes.chunks_exact(size).map(bytemuck::pod_read_unaligned::<BacktraceFrame>);
        frames.take_while(|frame| frame.repeats != 0).collect()
    }
}
