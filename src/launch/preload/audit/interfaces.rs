//! Keeps a process to one binary interface.
//!
//! All have the same function names, so a library's calls would be bound to whichever came first, with handles that
//! mean nothing there.

use core::cell::Cell;

use super::symbols::Object;
use super::system::{self, Text};
use super::table::{Library, equals, file_name, table};

/// The standard ABI's library, and the one that it needs.
const STANDARD: &[u8] = b"libmpi_abi.so.1";
const ENGINE: &[u8] = b"libmpi.so.12";

/// The interface and the soname of the first of rmpi's libraries that the process has asked for.
struct First(Cell<Option<(&'static [u8], &'static [u8])>>);

// SAFETY: only the hooks use it, and the loader holds its lock around those.
unsafe impl Sync for First {}

static FIRST: First = First(Cell::new(None));

/// The library that a name or a path stands for. `libmpi.so` is the one beside it in its directory, or else the one
/// that the process has already, or else MPICH's.
pub fn meant_by(path: &[u8]) -> Option<Library<'static>> {
    let (table, folder) = (table(), path.get(..path.len().wrapping_sub(file_name(path).len()))?);
    if table.answering(path).nth(1).is_none() {
        return table.answering(path).next();
    }
    let identify = |name: &[u8]| {
        let mut file = Text::<1024>::new();
        file.push(folder).and_then(|()| file.push(name)).filter(|()| !folder.is_empty())?;
        system::identify(&file)
    };
    let given = identify(file_name(path));
    let is_beside =
        |it: &Library| identify(it.soname()).is_some_and(|found| given.is_none_or(|it| it == found));
    let is_loaded =
        |it: &Library| FIRST.0.get().is_some_and(|(interface, _)| equals(interface, it.interface));
    // By index, since a choice among whole entries would call libc's `memcpy`.
    let beside = table.answering(path).position(|it| is_beside(&it));
    let index = beside.or_else(|| table.answering(path).position(|it| is_loaded(&it)));
    table.answering(path).nth(index.unwrap_or(0))
}

/// Whether it is `libmpi.so`, and the process has no interface yet.
pub fn is_undecided(path: &[u8]) -> bool {
    FIRST.0.get().is_none() && table().answering(path).nth(1).is_some()
}

pub fn exists(path: &[u8]) -> bool {
    let mut file = Text::<1024>::new();
    file.push(path).and_then(|()| system::identify(&file)).is_some()
}

/// Whether the process may have this library, which `requester` asks for. If not, it says why.
pub fn admits(library: &Library<'static>, requester: &Object) -> bool {
    if library.interface.is_empty() {
        return true;
    }
    let Some((interface, soname)) = FIRST.0.get() else {
        FIRST.0.set(Some((library.interface, library.soname())));
        return true;
    };
    if equals(interface, library.interface) || requester.find(b"PMPI_Init").is_some() {
        return true;
    }
    let name = if requester.name().is_empty() { b"the program" } else { requester.name() };
    let advice = b"); one process cannot use two binary interfaces, so build all its parts for one MPI\n";
    let (asked, theirs) = (library.soname(), library.interface);
    system::complain(&[
        b"rmpi: this process has ",
        soname,
        b" (",
        interface,
        b"), and ",
        name,
        b" asks for ",
        asked,
        b" (",
        theirs,
        advice,
    ]);
    false
}

/// Ends the process if a new object needs MPICH's library beside the standard's. The loader would not ask for it, since
/// the standard's has brought it in.
pub fn check_needs(object: &Object) {
    let has_standard = FIRST.0.get().is_some_and(|(_, soname)| equals(soname, STANDARD));
    if has_standard && object.needs(ENGINE) && meant_by(ENGINE).is_some_and(|engine| !admits(&engine, object))
    {
        system::exit(127);
    }
}
