//! The types that the engine and the Fortran library pass each other. Both are compiled with this file.

/// For how long, and how, a call uses its choice buffers.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Usage {
    /// Only the first element, or its address.
    First,
    /// Until it returns.
    Call,
    /// Until its request is complete, or each time if that is persistent.
    Request,
    /// Until some later call, which need not name the buffer.
    Open,
    /// As one stretch of memory.
    Whole,
}

/// The kind of object whose handler gets a call's errors.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum HandlerOwner {
    Comm,
    File,
    Win,
    Process,
}

/// The choice buffers of one call.
#[repr(C)]
pub struct Sections {
    pub usage: Usage,
    /// Whether one was refused, so that the call must not be made.
    pub failed: bool,
    /// The engine's. It is null while all are contiguous.
    pub state: *mut core::ffi::c_void,
}
