//! Turns a new execution of the caller's file into a rank, before `main`.
//!
//! Code is named by its offset in the executable, so a process heeds [`VARIABLE`] only if its own parent set it
//! for this very file. Programs that a rank runs inherit the variable, and ignore it.

use std::any::Any;
use std::ffi::{CString, c_char, c_int};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, mem, process, ptr};

use super::function::RankFunction;
use super::job_file::{self, JobFile, Report};
use crate::api::{PANICKED, init};
use crate::base::lock;

/// The variable that names the job file.
pub const VARIABLE: &str = "RMPI_SUMMONS";

/// This process's own file, even if that has been deleted.
pub const EXECUTABLE: &str = "/proc/self/exe";

type Constructor = unsafe extern "C" fn(c_int, *mut *mut c_char, *mut *mut c_char);

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: Constructor = before_main;

/// The address that offsets count from. To name it also keeps the constructor in the program.
pub fn anchor() -> usize {
    ptr::from_ref(std::hint::black_box(&BEFORE_MAIN)).expose_provenance()
}

/// An entry of the auxiliary vector, which the kernel gave this process as it started.
fn auxiliary_value(key: libc::c_ulong) -> usize {
    // SAFETY: the call only reads, and takes any key.
    unsafe { libc::getauxval(key) as usize }
}

/// Whether this crate and a function are both in the executable, and not in a shared library.
pub fn is_in_executable(function: RankFunction) -> bool {
    function.is_in_file_of([anchor(), auxiliary_value(libc::AT_ENTRY)])
}

/// The value of [`VARIABLE`] for this process's children.
pub fn variable_value(job_file: &JobFile) -> io::Result<String> {
    Ok(format!("{}{}", value_prefix(process::id())?, job_file.path().display()))
}

/// How that value starts: with the parent, the file, and which of the copies of this crate in that.
fn value_prefix(parent: u32) -> io::Result<String> {
    let file = File::open(EXECUTABLE)?.metadata()?;
    let copy = anchor().wrapping_sub(auxiliary_value(libc::AT_ENTRY));
    Ok(format!("{parent}:{}:{}:{copy}:", file.dev(), file.ino()))
}

/// The job file, if the variable is meant for this process.
fn job_file_path() -> Option<PathBuf> {
    // A set-user-ID program must not let its caller choose the code that it runs.
    let value = env::var(VARIABLE).ok().filter(|_| auxiliary_value(libc::AT_SECURE) == 0)?;
    value.strip_prefix(&value_prefix(std::os::unix::process::parent_id()).ok()?).map(PathBuf::from)
}

unsafe extern "C" fn before_main(argc: c_int, argv: *mut *mut c_char, environment: *mut *mut c_char) {
    let Some(path) = job_file_path() else { return };
    for constructor in later_constructors() {
        // SAFETY: libc would have called each so, had this function returned.
        unsafe { constructor(argc, argv, environment) };
    }
    // SAFETY: no handler is installed. Rust does the same on its way to `main`.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    restore_name();
    // SAFETY: the variable has named the parent and this file.
    process::exit(unsafe { serve(&path) }.unwrap_or_else(|cause| {
        let _ = writeln!(io::stderr(), "rmpi: a launched rank cannot run: {cause}");
        1
    }))
}

/// The executable's constructors after ours, such as those of C++ code that it links.
#[inline(never)]
fn later_constructors() -> &'static [Constructor] {
    unsafe extern "C" {
        static __init_array_end: [Constructor; 0];
    }
    // SAFETY: the directive makes no code; it lets this crate link into a shared library, which has no
    // such symbol and never gets here. In an executable the symbol ends the array that the anchor is in.
    unsafe {
        std::arch::asm!(".weak __init_array_end", options(nomem, nostack, preserves_flags));
        let next = anchor() + size_of::<Constructor>();
        let count = (&raw const __init_array_end).addr().saturating_sub(next) / size_of::<Constructor>();
        std::slice::from_raw_parts(ptr::with_exposed_provenance(next), count)
    }
}

/// The kernel has named this process after a descriptor's number, which `top` would show.
fn restore_name() {
    let name =
        env::args_os().next().and_then(|path| CString::new(Path::new(&path).file_name()?.as_bytes()).ok());
    let _ = name.map(|name| nix::sys::prctl::set_name(&name));
}

/// Runs the job's function, reports on it, and returns the exit status.
///
/// # Safety
/// An execution of this same file has written the job file.
unsafe fn serve(path: &Path) -> Result<i32, Box<dyn std::error::Error>> {
    let (offsets, argument) = job_file::read_call(path)?;
    // SAFETY: the caller's promise.
    let (function, world) = (unsafe { RankFunction::at(offsets, anchor()) }, init()?);
    let rank = world.rank();
    report_panics(path.to_owned(), rank);
    match panic::catch_unwind(AssertUnwindSafe(|| function.call(&world, &argument))) {
        Ok(result) => Ok(job_file::report(path, rank, &Report::Returned(result)).map(|()| 0)?),
        Err(panic) => {
            // To leave the job would tell the launcher that the others can go on.
            mem::forget(world);
            // The function may have replaced the hook, or have gone round it with `resume_unwind`.
            let message = message(&*panic);
            if !lock(&LAST_PANIC).ends_with(message) {
                job_file::report(path, rank, &Report::Panicked(format!("panicked: {message}")))?;
            }
            Ok(PANICKED.into())
        }
    }
}

/// What the hook reported last.
static LAST_PANIC: Mutex<String> = Mutex::new(String::new());

/// Reports each panic as it begins: then its place is known, and it may never get to a `catch_unwind`.
fn report_panics(path: PathBuf, rank: usize) {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        let place = panic.location().map(|place| format!(" at {place}")).unwrap_or_default();
        let text = format!("panicked{place}: {}", message(panic.payload()));
        if job_file::report(&path, rank, &Report::Panicked(text.clone())).is_ok() {
            *lock(&LAST_PANIC) = text;
        }
        print(panic);
    }));
}

/// The text of a panic.
pub fn message(payload: &(dyn Any + Send)) -> &str {
    let owned = || payload.downcast_ref::<String>().map(String::as_str);
    payload.downcast_ref::<&str>().copied().or_else(owned).unwrap_or("its payload is not text")
}
