//! Strings. Fortran's have a length that is passed after all other arguments, and are padded with blanks.

use super::alloc::{vec, vec::Vec};
use core::slice;

use super::Address;
use super::constants::MPI_SUCCESS;

/// Room for the longest string that C writes without being told a length.
const LONGEST: usize = 8192;

/// A `CHARACTER` argument, or the first element of an array of them.
#[derive(Clone, Copy)]
pub struct Characters {
    start: *mut u8,
    len: usize,
}

/// A string with a terminator.
pub struct CText(Vec<u8>);

impl CText {
    fn new(text: &[u8]) -> Self {
        Self([text, b"\0"].concat())
    }

    pub fn is_empty(&self) -> bool {
        self.0.len() == 1
    }

    pub fn address(&mut self) -> Address {
        self.0.as_mut_ptr().cast()
    }
}

impl Characters {
    /// The string must last as long as the result, and be a variable if that is used for output.
    pub unsafe fn new(start: Address, len: u32) -> Self {
        Self { start: start.cast(), len: len as usize }
    }

    pub fn start(self) -> Address {
        self.start.cast()
    }

    /// An element of the array, which must have it.
    pub unsafe fn element(self, index: usize) -> Self {
        Self { start: self.start.wrapping_add(index * self.len), ..self }
    }

    fn unpadded(&self) -> &[u8] {
        // SAFETY: `new` asks for that. A string of no length may have no address.
        let bytes = if self.len == 0 { &[] } else { unsafe { slice::from_raw_parts(self.start, self.len) } };
        &bytes[..bytes.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)]
    }

    #[inline(never)]
    pub fn without_padding(self) -> CText {
        CText::new(self.unpadded())
    }

    /// Without blanks at either end.
    #[inline(never)]
    pub fn stripped(self) -> CText {
        let text = self.unpadded();
        CText::new(&text[text.iter().take_while(|&&byte| byte == b' ').count()..])
    }

    #[inline(never)]
    pub fn output(self) -> OutputString {
        OutputString { to: self, room: vec![0; self.len.max(LONGEST) + 1] }
    }

    /// A length that the program states, cut to what the string really has.
    fn at_most(self, stated: i32) -> i32 {
        stated.min(i32::try_from(self.len).unwrap_or(i32::MAX).min(i32::MAX - 1))
    }
}

/// Where C writes a string for a variable.
pub struct OutputString {
    to: Characters,
    room: Vec<u8>,
}

impl OutputString {
    pub fn address(&mut self) -> Address {
        self.room.as_mut_ptr().cast()
    }

    /// After a call that succeeded, stores as much as fits, and in `length` how much that is.
    #[inline(never)]
    pub fn deliver(self, code: i32, length: Option<&mut i32>) {
        if code != MPI_SUCCESS {
            return;
        }
        let Characters { start, len } = self.to;
        let used = self.room[..len].iter().take_while(|&&byte| byte != 0).count();
        // SAFETY: `Characters::new` asks for a variable of `len` bytes, and `used` is no more.
        unsafe {
            start.copy_from_nonoverlapping(self.room.as_ptr(), used);
            start.add(used).write_bytes(b' ', len - used);
        }
        if let Some(length) = length {
            *length = used as i32;
        }
    }
}

pub unsafe fn info_get(
    get: unsafe extern "C" fn(i32, Address, i32, Address, *mut i32) -> i32,
    info: i32,
    key: Characters,
    longest: i32,
    value: Characters,
    flag: *mut i32,
) -> i32 {
    let mut output = value.output();
    // SAFETY: the caller vouches for `flag`, and the output has room for the variable and a terminator.
    unsafe {
        let code = get(info, key.stripped().address(), value.at_most(longest), output.address(), flag);
        if *flag != 0 {
            output.deliver(code, None);
        }
        code
    }
}

/// Runs a call that is told the room for a string, and answers with the room that it needs. C counts the
/// terminator, and Fortran does not. The call gives its code, and whether there is a string.
fn with_room(length: &mut i32, to: Characters, call: impl FnOnce(&mut i32, Address) -> (i32, bool)) -> i32 {
    let (mut output, given) = (to.output(), to.at_most(*length));
    let mut room = given + i32::from(given > 0);
    let (code, found) = call(&mut room, output.address());
    if code == MPI_SUCCESS && found {
        *length = room - 1;
        if given > 0 {
            output.deliver(code, None);
        }
    }
    code
}

pub unsafe fn info_get_string(
    get: unsafe extern "C" fn(i32, Address, *mut i32, Address, *mut i32) -> i32,
    info: i32,
    key: Characters,
    length: *mut i32,
    value: Characters,
    flag: *mut i32,
) -> i32 {
    let mut key = key.stripped();
    // SAFETY: the caller vouches for the variables.
    unsafe {
        with_room(&mut *length, value, |room, text| (get(info, key.address(), room, text, flag), *flag != 0))
    }
}

pub unsafe fn session_get_nth_pset(
    get: unsafe extern "C" fn(i32, i32, i32, *mut i32, Address) -> i32,
    session: i32,
    info: i32,
    n: i32,
    length: *mut i32,
    name: Characters,
) -> i32 {
    // SAFETY: the caller vouches for the variable.
    unsafe { with_room(&mut *length, name, |room, text| (get(session, info, n, room, text), true)) }
}
