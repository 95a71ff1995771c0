//! Finds a path to one of the launcher's open files.
//!
//! The launcher's own `/proc/PID/fd` works behind a wrapper that closes descriptors, but not from another user or
//! PID namespace. There the inherited descriptor does, which has the same number.

use super::system::{self, Path};
use super::table::{OpenFile, begins, table};

/// The directory, with its slash, if this entry of `LD_AUDIT` is one that names this auditor.
pub fn directory_of(entry: &[u8]) -> Option<&[u8]> {
    let mut end = Path::new();
    end.push(b"/fd/")?;
    end.push_number(table().auditor.descriptor)?;
    let (start, rest) = entry.split_at_checked(entry.len().checked_sub(end.bytes().len())?)?;
    entry.get(..start.len() + "/fd/".len()).filter(|_| begins(entry, b"/proc/") && begins(rest, end.bytes()))
}

/// Makes `path` lead to a file. In another PID namespace a number may be a stranger's, so each path is checked.
/// `auditors` is the value of `LD_AUDIT` that this process started with.
pub fn reach(file: OpenFile, auditors: &[u8], path: &mut Path) -> Option<()> {
    let mut is_in = |folder: &[u8]| {
        path.clear();
        let fits = path.push(folder).and_then(|()| path.push_number(file.descriptor)).is_some();
        fits && system::identify(path) == Some(file.identity)
    };
    let mut named = auditors.split(|&byte| byte == b':').filter_map(directory_of);
    if is_in(table().folder) || is_in(b"/proc/self/fd/") || named.any(&mut is_in) {
        return Some(());
    }
    // A wrapper in a container has closed the descriptors of its child, and still has its own.
    let mut parents = Path::new();
    parents.push(b"/proc/")?;
    parents.push_number(system::parent())?;
    parents.push(b"/fd/")?;
    is_in(parents.bytes()).then_some(())
}
