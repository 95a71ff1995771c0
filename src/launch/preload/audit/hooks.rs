//! What the system's loader calls.

use core::ffi::c_uint;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

use super::environment::{IS_SERVED, first_auditors};
use super::reach::reach;
use super::symbols::Object;
use super::system::{self, Path, Text, string};
use super::table::{Library, OpenFile, equals, file_name, is_refused, table};
use super::{ON_DISK, SEALS, exec, interfaces};

/// The loader is passing the name as the program gave it, not a path that it is about to try.
const LA_SER_ORIG: c_uint = 1;
/// The path is in one of the system's folders, which come last.
const LA_SER_DEFAULT: c_uint = 0x40;

const ADVICE: &[u8] =
    b"rmpi: this program was built for Open MPI's OpenSHMEM, or for an Open MPI before 3.0, \
    whose binary interfaces rmpi lacks; rebuild it with `rmpirun cc`\n";
const UNSERVED: &[u8] = b"rmpi: cannot get a library from the launcher: it has ended, or this process \
    has another user, or is short of memory or descriptors\n";
const TOO_LONG: &[u8] = b"rmpi: `ulimit -f` is lower than the size of a library, which is loaded from a \
    file in memory; raise it\n";

#[unsafe(no_mangle)]
extern "C" fn la_version(offered: c_uint) -> c_uint {
    // These hooks are the same in every version, and AArch64's loader refuses an old number.
    offered
}

/// `requester` is the loader's cookie, which stays the object's address.
///
/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn la_objsearch(name: *const u8, requester: &&Object, stage: c_uint) -> *const u8 {
    static mut ANSWER: Text<4096> = Text::new();
    let answer = &raw mut ANSWER;
    // SAFETY: the caller's promise. The loader holds its lock, and copies the answer before it asks again.
    let (asked, answer) = unsafe { (string(name), &mut *answer) };
    // A bare `libmpi.so` is decided by the first file of that name in the loader's search, if there is one.
    let asked = match (stage, interfaces::is_undecided(asked)) {
        (LA_SER_ORIG, true) if file_name(asked).len() == asked.len() => return name,
        (LA_SER_ORIG, _) => asked,
        (_, true) if interfaces::exists(asked) => asked,
        (LA_SER_DEFAULT, true) => file_name(asked),
        _ => return name,
    };
    answer.clear();
    let complaint = match interfaces::meant_by(asked) {
        None if is_refused(asked) => ADVICE,
        None => return name,
        Some(library) if !interfaces::admits(&library, requester) => b"",
        Some(library) if table().folder.is_empty() => {
            return on_disk(&library, answer).map_or(name, |()| answer.as_ptr());
        }
        Some(library) if in_memory(&library, answer).is_some() => {
            IS_SERVED.store(true, Relaxed);
            return answer.as_ptr();
        }
        Some(library) if library.len > system::size_limit() => TOO_LONG,
        Some(_) => UNSERVED,
    };
    system::complain(&[complaint]);
    ptr::null()
}

/// Writes the path of a library that lies beside this auditor.
fn on_disk(library: &Library, answer: &mut Text<4096>) -> Option<()> {
    let mut auditors = first_auditors().split(|&byte| byte == b':');
    let own = auditors.find(|path| equals(file_name(path), ON_DISK.as_bytes()))?;
    answer.push(own.get(..own.len().wrapping_sub(ON_DISK.len()))?)?;
    answer.push(library.path)
}

/// Writes the path of a library's memfd, once that is filled.
fn in_memory(library: &Library, answer: &mut Text<4096>) -> Option<()> {
    let mut path = Path::new();
    reach(library.file, first_auditors(), &mut path)?;
    fill(&path, table().source, library.offset, library.len)?;
    answer.push(path.bytes())
}

/// Puts the stand-ins into libc, before anything is bound to it. A process that has loaded MPI first is no wrapper, and
/// is spared that.
///
/// `la_symbind64` would do it too. But if any auditor has that, glibc 2.36 allocates before it knows that it is the
/// program's own, and then never uses `brk`: the heap of every rank would only grow.
#[unsafe(no_mangle)]
extern "C" fn la_objopen(object: &'static Object, namespace: isize, _cookie: *mut usize) -> c_uint {
    interfaces::check_needs(object);
    let is_libc = || !table().folder.is_empty() && equals(file_name(object.name()), b"libc.so.6");
    if namespace == 0 && !IS_SERVED.load(Relaxed) && is_libc() {
        exec::stand_in(object);
    }
    0
}

/// Fills and seals a library's memfd, unless another process has. One that dies halfway leaves it unsealed.
fn fill(path: &Path, source: OpenFile, offset: usize, len: usize) -> Option<()> {
    use system::*;
    let file = File::open(path, O_RDWR)?;
    // SAFETY: only calls that take two numbers are made with it.
    let ask = |number, first, second| unsafe { call(number, [file.0, first, second, 0, 0]) };
    let is_whole =
        || ask(FCNTL, F_GET_SEALS, 0).is_some_and(|seals| seals & SEALS as usize == SEALS as usize);
    if is_whole() {
        return Some(());
    }
    // The lock only spares work, since all would write the same bytes.
    ask(FLOCK, LOCK_EX, 0);
    let mut from = Path::new();
    if !is_whole()
        && len <= size_limit()
        && reach(source, first_auditors(), &mut from).is_some()
        && File::open(&from, O_RDONLY).and_then(|from| from.copy(offset, len, &file)).is_some()
    {
        ask(FCNTL, F_ADD_SEALS, SEALS as usize);
    }
    // Closing would not do if another thread had forked meanwhile.
    ask(FLOCK, LOCK_UN, 0);
    is_whole().then_some(())
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        /// Defined nowhere, so the link fails if any code above can panic.
        safe fn the_auditor_must_not_panic() -> !;
    }
    the_auditor_must_not_panic()
}
