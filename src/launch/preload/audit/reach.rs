//! Finds a path to one of the launcher's open files.
//!
//! The launcher's own `/proc/PID/fd` works behind a wrapper that closes descriptors, but not from another user or
//! PID namespace. There the inherited descriptor does, which has the same number.

use core::mem::MaybeUninit;
use core::slice;

use super::hooks::table;
use super::{Served, begins, environment, system};

/// A C string of fewer than `ROOM` bytes.
pub struct Text<const ROOM: usize> {
    bytes: [MaybeUninit<u8>; ROOM],
    /// So many bytes are set. Unless there are none, a NUL follows them.
    len: usize,
}

pub type Path = Text<48>;

impl<const ROOM: usize> Text<ROOM> {
    #[inline(always)]
    pub const fn new() -> Self {
        Self { bytes: [MaybeUninit::uninit(); ROOM], len: 0 }
    }

    /// `None` if there is no room.
    pub fn push(&mut self, text: &[u8]) -> Option<()> {
        for &byte in text {
            self.bytes.get_mut(self.len + 1)?.write(0);
            self.bytes.get_mut(self.len)?.write(byte);
            self.len += 1;
        }
        Some(())
    }

    pub fn push_number(&mut self, number: usize) -> Option<()> {
        if number >= 10 {
            self.push_number(number / 10)?;
        }
        self.push(&[b'0' + (number % 10) as u8])
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: so many are set.
        unsafe { slice::from_raw_parts(self.bytes.as_ptr().cast(), self.len) }
    }

    pub fn as_ptr(&self) -> *const u8 {
        if self.len == 0 { b"\0".as_ptr() } else { self.bytes.as_ptr().cast() }
    }
}

/// The folder, with its slash, if this entry of `LD_AUDIT` is one that names this auditor.
pub fn folder_of(entry: &[u8]) -> Option<&[u8]> {
    let mut end = Path::new();
    end.push(b"/fd/")?;
    end.push_number(table().auditor.descriptor)?;
    let at = entry.len().checked_sub(end.len)?;
    entry
        .get(..at + "/fd/".len())
        .filter(|_| begins(entry, b"/proc/") && entry.get(at..).is_some_and(|rest| begins(rest, end.bytes())))
}

/// Makes `path` lead to a file. In another PID namespace a number may be a stranger's, so each path is checked.
pub fn reach(file: Served, path: &mut Path) -> Option<()> {
    let mut is_in = |folder: &[u8]| {
        path.len = 0;
        path.push(folder)
            .and_then(|()| path.push_number(file.descriptor))
            .and_then(|()| system::identify(path))
            == Some(file.identity)
    };
    if is_in(table().folder)
        || is_in(b"/proc/self/fd/")
        || environment::first_auditors().split(|&byte| byte == b':').filter_map(folder_of).any(&mut is_in)
    {
        return Some(());
    }
    // A wrapper in a container has closed the descriptors of its child, and still has its own.
    let mut parents = Path::new();
    parents.push(b"/proc/")?;
    parents.push_number(system::parent())?;
    parents.push(b"/fd/")?;
    is_in(parents.bytes()).then_some(())
}
