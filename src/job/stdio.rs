//! What being a rank asks of the process around rmpi: that what it prints is not lost.

use std::ffi::{CStr, c_void};
use std::io::Write;
use std::ptr::null_mut;
use std::sync::mpsc;
use std::time::Duration;

use super::bootstrap::pmi;
use super::control::ticket;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    static stderr: *mut libc::FILE;
    fn __fbufsize(stream: *mut libc::FILE) -> usize;
}

/// Runs before `main`, or when the library is loaded.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    // No search among the ancestors, which every process would pay for.
    if ticket::is_set() || pmi::is_offered() {
        buffer_stdout_by_line();
    }
}

/// Has the linker keep [`ON_LOAD`]: from an archive it takes only what something refers to.
pub fn keep_constructor() {
    std::hint::black_box(&ON_LOAD);
}

/// A rank's stdout is a pipe, for which C holds whole lines back, and a crash would lose them.
pub fn buffer_stdout_by_line() {
    // SAFETY: `stdout` is libc's own stream, and glibc allows a change of mode at any time.
    unsafe {
        let unbuffered = __fbufsize(stdout) == 1;
        if !unbuffered {
            libc::setvbuf(stdout, null_mut(), libc::_IOLBF, 0);
            libc::fflush(stdout);
        }
    }
}

/// The address of a symbol, if the program has loaded it.
fn loaded(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: `dlsym` only looks the name up.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }).filter(|address| !address.is_null())
}

/// Writes out what the program has printed, before an exit that runs no exit handlers.
pub fn flush_output() {
    /// Another thread may hold a stream's lock for ever, as one that waits for stdin does.
    const PATIENCE: Duration = Duration::from_secs(1);
    // SAFETY: both are libc's own streams.
    unsafe {
        libc::fflush(stdout);
        libc::fflush(stderr);
    }
    let (done, wait) = mpsc::channel::<()>();
    let flusher = std::thread::Builder::new().spawn(move || {
        let _ = std::io::stdout().flush();
        // SAFETY: these are `std::ostream::flush` with `std::cout`, and gfortran's FLUSH, for which null
        // means every unit, as it does for `fflush`.
        unsafe {
            let call = |function, argument| {
                std::mem::transmute::<*mut c_void, extern "C" fn(*mut c_void)>(function)(argument);
            };
            // A stream that nothing has constructed still has a null table of methods.
            if let (Some(flush), Some(cout)) = (loaded(c"_ZNSo5flushEv"), loaded(c"_ZSt4cout"))
                && cout.cast::<usize>().read() != 0
            {
                call(flush, cout);
            }
            libc::fflush(null_mut());
            if let Some(flush) = loaded(c"_gfortran_flush_i4") {
                call(flush, null_mut());
            }
        }
        drop(done);
    });
    if flusher.is_ok() {
        let _ = wait.recv_timeout(PATIENCE);
    }
}
