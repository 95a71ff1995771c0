//! Converters for strings, and the buffers in which calls return them.

use std::ffi::CStr;
use std::ptr::NonNull;

use super::prelude::*;

/// A string of the program's. Bytes that are not UTF-8 are replaced.
///
/// # Safety
/// The pointer is null, or points to a C string.
pub unsafe fn string(start: *mut c_char, name: &str) -> Result<String> {
    // SAFETY: the caller vouches for the string.
    unsafe { bytes(start, name) }.map(|bytes| String::from_utf8_lossy(bytes).into_owned())
}

/// A string of the program's, byte for byte.
///
/// # Safety
/// The pointer is null, or points to a C string that outlives the result.
pub unsafe fn bytes<'a>(start: *mut c_char, name: &str) -> Result<&'a [u8]> {
    arg::not_null(start, name)?;
    // SAFETY: the caller vouches for the string.
    Ok(unsafe { CStr::from_ptr(start) }.to_bytes())
}

/// What is kept of a name. The standard makes trailing spaces insignificant, for Fortran's sake.
pub fn object_name(name: &[u8]) -> &[u8] {
    let kept = &name[..name.len().min(MPI_MAX_OBJECT_NAME as usize - 1)];
    &kept[..kept.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)]
}

/// A buffer for a string. The standard says for each call how much room it has.
pub struct TextBuffer(NonNull<c_char>);

pub fn text(start: *mut c_char, name: &str) -> Result<TextBuffer> {
    NonNull::new(start).map(TextBuffer).ok_or_else(|| arg::null(name))
}

impl TextBuffer {
    /// Writes as much of `value` as fits in `room` bytes with its terminator, and returns that length.
    ///
    /// # Safety
    /// The buffer has `room` bytes.
    pub unsafe fn write(self, value: impl AsRef<[u8]>, room: usize) -> usize {
        let Some(longest) = room.checked_sub(1) else { return 0 };
        let value = value.as_ref();
        let len = value.len().min(longest);
        // SAFETY: `len` is less than `room`.
        unsafe {
            self.0.as_ptr().copy_from(value.as_ptr().cast(), len);
            self.0.add(len).write(0);
        }
        len
    }
}

/// A buffer whose room the program states. With no room it asks only for the length, and may be null.
pub struct SizedText(*mut c_char, &'static str);

pub fn sized_text(start: *mut c_char, name: &'static str) -> Result<SizedText> {
    Ok(SizedText(start, name))
}

impl SizedText {
    /// Writes as much of `value` as fits, and sets `room` to what all of it needs.
    ///
    /// # Safety
    /// The buffer is null or has `room` bytes.
    pub unsafe fn write(self, value: impl AsRef<[u8]>, room: &mut i32) -> Result<()> {
        let (Self(start, name), value) = (self, value.as_ref());
        let given = usize::try_from(*room).map_err(|_| error!(Arg, "the length of {name} is {room}"))?;
        if given > 0 {
            // SAFETY: the caller vouches for the room.
            unsafe { text(start, name)?.write(value, given) };
        }
        *room = i32::try_from(value.len() + 1).unwrap_or(i32::MAX);
        Ok(())
    }
}
