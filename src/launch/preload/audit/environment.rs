//! Keeps a rank's job within reach of the programs that a wrapper starts, and out of reach of those that are no rank.
//!
//! Another MPI's program that finds no trace of a launcher runs alone, without a word, and one that finds a trace
//! joins. So the environment that a process passes on is repaired:
//!
//! - The [`JOINING`] variables come back if the ticket has gone.
//! - An MPI program's mark is added to a copy that was made before `MPI_Init`, as Python's is.
//! - The launcher's offers to other MPIs go if the ticket is empty or that mark is there.
//! - The auditor gets a path that works where the process now is.

use core::ffi::c_int;
use core::mem::MaybeUninit;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use super::reach::{directory_of, reach};
use super::system::{self, Path, Text, string};
use super::table::{begins, equals, table};
use super::{JOINING, STOP_OPEN_MPI};

/// Null, or a list of C strings that ends in null.
pub type List = *const *const u8;

/// The places of these in [`JOINING`].
const TICKET: usize = 0;
const AUDITORS: usize = 1;
const OWN_PMI: usize = 3;
const PMI_FD: usize = 4;
const PMI_RANK: usize = 5;
const PMI_SIZE: usize = 6;
const PML: usize = 7;
const HOLDER: usize = 8;

/// An environment of more variables is passed on as it is.
const MOST_VARIABLES: usize = 2048;

/// The entries that this process started with. It may change the list, but their text stays.
static FIRST: [AtomicPtr<u8>; JOINING.len()] = [const { AtomicPtr::new(null_mut()) }; _];

/// Whether this process has been given one of the launcher's libraries.
pub static IS_SERVED: AtomicBool = AtomicBool::new(false);

/// The address of the program's `environ`, once it is known.
pub static ENVIRON: AtomicUsize = AtomicUsize::new(0);

/// The program's environment as it is now.
pub fn current() -> List {
    // SAFETY: it is null, or the address of that variable.
    unsafe { (ENVIRON.load(Relaxed) as *const List).as_ref() }.map_or(core::ptr::null(), |&list| list)
}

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
pub unsafe fn entries(list: List) -> impl Iterator<Item = *const u8> {
    // SAFETY: the reads end at the null.
    let entry = move |index| (!list.is_null()).then(|| unsafe { *list.add(index) });
    (0..).map_while(entry).take_while(|entry| !entry.is_null())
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

/// Whether an entry of `LD_AUDIT` names this auditor by a path that does not lead to it.
fn is_stale(auditor: &[u8]) -> bool {
    let mut path = Path::new();
    directory_of(auditor).is_some()
        && path.push(auditor).is_some()
        && system::identify(&path) != Some(table().auditor.identity)
}

fn value(entry: &[u8]) -> &[u8] {
    entry.splitn(2, |&byte| byte == b'=').nth(1).unwrap_or_default()
}

/// Whether a program may be Open MPI's launcher, whose own ranks need not be stopped.
fn is_launcher(program: &[u8]) -> bool {
    let name = program.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    b"mpirun mpiexec oshrun orterun prterun".split(|&byte| byte == b' ').any(|start| begins(name, start))
}

/// Calls `start` with this environment, or with a repaired copy, for a program with these arguments.
///
/// # Safety
/// Both are [`List`]s.
pub unsafe fn with_repaired<T>(argv: List, environment: List, start: &dyn Fn(List) -> T) -> T {
    // SAFETY: the caller's promise. The first entries and the current ones are C strings too.
    unsafe {
        let find = |list, wanted| entries(list).find(|&entry| kind(entry) == Some(wanted));
        let given = |wanted| find(environment, wanted).map(|entry| value(string(entry)));
        let first =
            |kind: usize| Some(FIRST.get(kind)?.load(Relaxed).cast_const()).filter(|entry| !entry.is_null());
        let (ticket, own) = (given(TICKET), first(TICKET).map(|entry| value(string(entry))));
        // What an MPI program starts is no rank.
        let restores = ticket.is_none() && own.is_some() && !IS_SERVED.load(Relaxed);
        let keeps_ticket = restores || ticket.zip(own).is_some_and(|(ticket, own)| equals(ticket, own));
        let mark = find(current(), HOLDER).filter(|_| keeps_ticket && given(HOLDER).is_none());
        let lost = (0..JOINING.len()).filter(|&kind| restores && given(kind).is_none());
        let lost = lost.filter(|&kind| kind != HOLDER || mark.is_none()).filter_map(first).chain(mark);

        let is_detached = ticket.is_some_and(<[u8]>::is_empty);
        let is_alone = is_detached || mark.is_some() || given(HOLDER).is_some();
        // A launcher within the job sets the same variables.
        let is_own_pmi = given(OWN_PMI).is_some_and(|own| given(PMI_FD).is_none_or(|pmi| equals(pmi, own)));
        let spares_open_mpi = is_alone || entries(argv).next().is_some_and(|name| is_launcher(string(name)));
        let is_dropped = |entry| match kind(entry) {
            Some(PMI_FD) => is_alone && is_own_pmi,
            Some(OWN_PMI | PMI_RANK | PMI_SIZE) => is_detached && is_own_pmi,
            Some(PML) => spares_open_mpi && equals(string(entry), STOP_OPEN_MPI),
            _ => false,
        };

        let has_stale = given(AUDITORS).is_some_and(|list| list.split(|&byte| byte == b':').any(is_stale));
        if !restores && mark.is_none() && !has_stale && !entries(environment).any(is_dropped) {
            return start(environment);
        }
        let mut repaired = entries(environment).chain(lost).filter(|&entry| !is_dropped(entry));
        with_copy(&mut repaired, start).unwrap_or_else(|| start(environment))
    }
}

/// Calls `start` with a list of these entries and a working path to the auditor, if there is room.
///
/// # Safety
/// They are C strings.
// Its stack is large, and most calls do without.
#[inline(never)]
unsafe fn with_copy<T>(entries: &mut dyn Iterator<Item = *const u8>, start: &dyn Fn(List) -> T) -> Option<T> {
    let (mut list, mut own) = ([MaybeUninit::<*const u8>::uninit(); MOST_VARIABLES], Text::<1024>::new());
    let mut places = list.iter_mut();
    for entry in entries {
        // SAFETY: the caller's promise.
        let value = auditors(unsafe { string(entry) });
        let is_repaired = !value.is_empty() && own.bytes().is_empty() && redirect(value, &mut own).is_some();
        places.next()?.write(if is_repaired { own.as_ptr() } else { entry });
    }
    places.next()?.write(null_mut());
    Some(start(list.as_ptr().cast()))
}

/// Writes the entry for `LD_AUDIT` with these auditors. `None` if no path leads to this one.
fn redirect(auditors: &[u8], entry: &mut Text<1024>) -> Option<()> {
    let mut path = Path::new();
    reach(table().auditor, first_auditors(), &mut path)?;
    for (index, auditor) in auditors.split(|&byte| byte == b':').enumerate() {
        entry.push(if index == 0 { b"LD_AUDIT=" } else { b":" })?;
        entry.push(if is_stale(auditor) { path.bytes() } else { auditor })?;
    }
    Some(())
}
