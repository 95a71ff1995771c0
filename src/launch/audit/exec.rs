//! Keeps a rank's job within reach of the programs that a wrapper starts.
//!
//! Another MPI's program that finds no trace of a launcher runs alone, without a word. So these functions stand in
//! for libc's, and mend the environment that they pass on in two ways: they put back the [`JOINING`] variables if
//! the ticket has gone, and they give the auditor a path that works where the process now is. They may run after
//! `vfork`, and so change nothing but their stack.

use core::ffi::c_int;
use core::mem::{MaybeUninit, transmute};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use super::hooks::{IS_SERVED, table};
use super::reach::{Path, Text, folder_of, reach};
use super::symbols::Object;
use super::system::{self, string};
use super::{JOINING, begins, equals};

/// Null, or a list of C strings that ends in null.
type List = *const *const u8;

/// The places of these two in [`JOINING`].
const TICKET: usize = 0;
const AUDITORS: usize = 1;

/// An environment of more variables is passed on as it is.
const MOST_VARIABLES: usize = 2048;

/// The entries that this process started with. It may change the list, but their text stays.
static FIRST: [AtomicPtr<u8>; JOINING.len()] = [const { AtomicPtr::new(null_mut()) }; _];

/// The addresses of the program's `environ`, and of libc's functions.
static ENVIRON: AtomicUsize = AtomicUsize::new(0);
static EXECVE: AtomicUsize = AtomicUsize::new(0);
static EXECVPE: AtomicUsize = AtomicUsize::new(0);
static SPAWN: AtomicUsize = AtomicUsize::new(0);
static SPAWNP: AtomicUsize = AtomicUsize::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: unsafe extern "C" fn(c_int, List, List) = on_load;

unsafe extern "C" fn on_load(_: c_int, _: List, environment: List) {
    // SAFETY: the loader passes the process's environment.
    for entry in unsafe { entries(environment) } {
        // SAFETY: it is a C string.
        if let Some(first) = unsafe { kind(entry) }.and_then(|kind| FIRST.get(kind)) {
            first.store(entry.cast_mut(), Relaxed);
        }
    }
}

/// # Safety
/// The list outlives the result.
unsafe fn entries(list: List) -> impl Iterator<Item = *const u8> {
    // SAFETY: the reads end at the null.
    (0..).map_while(move |index| {
        (!list.is_null()).then(|| unsafe { *list.add(index) }).filter(|entry| !entry.is_null())
    })
}

/// Which of [`JOINING`] an entry sets.
///
/// # Safety
/// It is a C string.
unsafe fn kind(entry: *const u8) -> Option<usize> {
    // SAFETY: no name holds a NUL, so the reads end at the entry's.
    let is_at = |(at, &byte): (usize, &u8)| unsafe { *entry.add(at) } == byte;
    JOINING.iter().position(|name| name.as_bytes().iter().chain(b"=").enumerate().all(is_at))
}

/// The value in an entry of `LD_AUDIT`.
fn auditors(entry: &[u8]) -> &[u8] {
    entry.get("LD_AUDIT=".len()..).filter(|_| begins(entry, b"LD_AUDIT=")).unwrap_or_default()
}

/// The value of `LD_AUDIT` that this process started with.
pub fn first_auditors() -> &'static [u8] {
    let entry = FIRST[AUDITORS].load(Relaxed);
    // SAFETY: the text is on the first thread's stack.
    if entry.is_null() { b"" } else { auditors(unsafe { string(entry) }) }
}

/// Finds all that the stand-ins need. Without that, none may be used.
pub fn prepare(libc: &Object) -> Option<()> {
    // A program that names `environ` has the one that counts.
    let program = Some(libc.program()).filter(|program| program.is_searchable())?;
    ENVIRON.store(program.find(b"__environ").or_else(|| libc.find(b"__environ"))?, Relaxed);
    EXECVE.store(libc.find(b"execve")?, Relaxed);
    EXECVPE.store(libc.find(b"execvpe")?, Relaxed);
    Some(())
}

/// What stands in for libc's function of this name and address.
pub fn replacement(name: &[u8], address: usize) -> Option<usize> {
    let function = match name {
        _ if equals(name, b"execve") => execve as *const (),
        _ if equals(name, b"execvpe") => execvpe as _,
        _ if equals(name, b"execv") => execv as _,
        _ if equals(name, b"execvp") => execvp as _,
        // These two have several versions, of which the loader has picked one.
        _ if equals(name, b"posix_spawn") => {
            SPAWN.store(address, Relaxed);
            spawn::<false> as _
        }
        _ if equals(name, b"posix_spawnp") => {
            SPAWNP.store(address, Relaxed);
            spawn::<true> as _
        }
        _ => return None,
    };
    Some(function as usize)
}

unsafe fn execute(function: &AtomicUsize, file: *const u8, argv: List, environment: List) -> c_int {
    // SAFETY: both functions have this type, and the arguments are those that the program gave for them.
    unsafe {
        let function =
            transmute::<usize, unsafe extern "C" fn(*const u8, List, List) -> c_int>(function.load(Relaxed));
        with_mended(environment, &|environment| function(file, argv, environment))
    }
}

unsafe extern "C" fn execve(file: *const u8, argv: List, environment: List) -> c_int {
    // SAFETY: as for libc's.
    unsafe { execute(&EXECVE, file, argv, environment) }
}

unsafe extern "C" fn execvpe(file: *const u8, argv: List, environment: List) -> c_int {
    // SAFETY: as for libc's.
    unsafe { execute(&EXECVPE, file, argv, environment) }
}

unsafe extern "C" fn execv(file: *const u8, argv: List) -> c_int {
    // SAFETY: as for libc's, which reads the same variable.
    unsafe { execve(file, argv, *(ENVIRON.load(Relaxed) as *const List)) }
}

unsafe extern "C" fn execvp(file: *const u8, argv: List) -> c_int {
    // SAFETY: as for libc's, which reads the same variable.
    unsafe { execvpe(file, argv, *(ENVIRON.load(Relaxed) as *const List)) }
}

type Any = *const u8;

unsafe extern "C" fn spawn<const SEARCHES: bool>(
    pid: Any,
    file: Any,
    actions: Any,
    attributes: Any,
    argv: List,
    environment: List,
) -> c_int {
    let address = if SEARCHES { &SPAWNP } else { &SPAWN }.load(Relaxed);
    // SAFETY: the address was stored before this function was bound, and both functions have this type.
    unsafe {
        let function =
            transmute::<usize, unsafe extern "C" fn(Any, Any, Any, Any, List, List) -> c_int>(address);
        with_mended(environment, &|environment| function(pid, file, actions, attributes, argv, environment))
    }
}

/// Whether an entry of `LD_AUDIT` names this auditor by a path that does not lead to it.
fn is_stale(auditor: &[u8]) -> bool {
    let mut path = Path::new();
    folder_of(auditor).is_some()
        && path.push(auditor).is_some()
        && system::identify(&path) != Some(table().auditor.identity)
}

/// Calls `start` with this environment, or with a mended copy.
///
/// # Safety
/// It is a [`List`].
unsafe fn with_mended(environment: List, start: &dyn Fn(List) -> c_int) -> c_int {
    // SAFETY: the caller's promise. The first entries are C strings too.
    unsafe {
        let given = |wanted| entries(environment).find(|&entry| kind(entry) == Some(wanted));
        // What an MPI program starts is no rank.
        let restores =
            given(TICKET).is_none() && !FIRST[TICKET].load(Relaxed).is_null() && !IS_SERVED.load(Relaxed);
        let has_stale = |entry| auditors(string(entry)).split(|&byte| byte == b':').any(is_stale);
        if !restores && !given(AUDITORS).is_some_and(has_stale) {
            return start(environment);
        }
        let first = FIRST.iter().map(|entry| entry.load(Relaxed).cast_const());
        let lost = first.filter(|&entry| {
            restores && !entry.is_null() && kind(entry).is_some_and(|kind| given(kind).is_none())
        });
        with_copy(&mut entries(environment).chain(lost), start).unwrap_or_else(|| start(environment))
    }
}

/// Calls `start` with a list of these entries and a working path to the auditor, if there is room.
///
/// # Safety
/// They are C strings.
// Its stack is large, and most calls do without.
#[inline(never)]
unsafe fn with_copy(
    entries: &mut dyn Iterator<Item = *const u8>,
    start: &dyn Fn(List) -> c_int,
) -> Option<c_int> {
    let (mut list, mut own) = ([MaybeUninit::<*const u8>::uninit(); MOST_VARIABLES], Text::<1024>::new());
    let mut places = list.iter_mut();
    for entry in entries {
        // SAFETY: the caller's promise.
        let value = auditors(unsafe { string(entry) });
        let is_mended = !value.is_empty() && own.bytes().is_empty() && redirect(value, &mut own).is_some();
        places.next()?.write(if is_mended { own.as_ptr() } else { entry });
    }
    places.next()?.write(null_mut());
    Some(start(list.as_ptr().cast()))
}

/// Writes the entry for `LD_AUDIT` with these auditors. `None` if no path leads to this one.
fn redirect(auditors: &[u8], entry: &mut Text<1024>) -> Option<()> {
    let mut path = Path::new();
    reach(table().auditor, &mut path)?;
    for (index, auditor) in auditors.split(|&byte| byte == b':').enumerate() {
        entry.push(if index == 0 { b"LD_AUDIT=" } else { b":" })?;
        entry.push(if is_stale(auditor) { path.bytes() } else { auditor })?;
    }
    Some(())
}
