//! How a rank that has joined through PMI ends.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::time::{Duration, Instant};

use crate::job::control::codec::Notice;
use crate::job::{UNFINALIZED, membership};

static INSIDE: AtomicBool = AtomicBool::new(true);
/// What the program has passed to `exit`.
static STATUS: AtomicI32 = AtomicI32::new(0);

/// Runs after the program's own exit handlers and destructors, which may still call MPI.
#[used]
#[unsafe(link_section = ".fini_array.00101")]
static ON_EXIT: extern "C" fn() = take_leave;

/// Notes whether the process uses MPI.
pub fn note_inside(inside: bool) {
    INSIDE.store(inside, Relaxed);
}

pub fn watch_exit() {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn note_status(status: c_int, _: *mut c_void) {
        STATUS.store(status, Relaxed);
    }
    std::hint::black_box(&ON_EXIT);
    // SAFETY: the library is never unloaded.
    unsafe { on_exit(note_status, null_mut()) };
}

/// Slurm kills the steward when the node's last rank has ended. So that one waits until PMI is finalized.
extern "C" fn take_leave() {
    if !membership::is_through_pmi() {
        return;
    }
    if INSIDE.load(Relaxed) {
        let status = STATUS.load(Relaxed);
        membership::abort(if status == 0 { 1 } else { status }, &format!("it {UNFINALIZED}"));
    }
    membership::notify_and_wait(&Notice::Exit);
}

/// Gives the launcher a moment to take what this process has printed. After an abort it would drop that.
pub fn await_readers() {
    let is_unread = |stream| {
        let mut bytes: c_int = 0;
        // SAFETY: the first call writes one `int`, and the second nothing.
        unsafe {
            libc::ioctl(stream, libc::FIONREAD, &mut bytes) == 0 && bytes > 0 && libc::isatty(stream) == 0
        }
    };
    let deadline = Instant::now() + Duration::from_secs(1);
    while [libc::STDOUT_FILENO, libc::STDERR_FILENO].into_iter().any(is_unread) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(2));
    }
}
