//! A process's streams and descriptors: what a rank prints is not lost, however it ends.

use std::ffi::{CStr, c_int, c_void};
use std::io::Write;
use std::ptr::null_mut;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use nix::errno::Errno;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    static stderr: *mut libc::FILE;
    fn __fbufsize(stream: *mut libc::FILE) -> usize;
}

/// A rank's stdout is a pipe, for which C holds whole lines back, and a crash would lose them.
pub fn buffer_stdout_by_line() {
    // SAFETY: `stdout` is libc's own stream, and glibc allows a change of mode at any time.
    unsafe {
        // A buffer of one byte is none.
        if __fbufsize(stdout) != 1 {
            libc::setvbuf(stdout, null_mut(), libc::_IOLBF, 0);
            libc::fflush(stdout);
        }
    }
}

/// Closes all descriptors from `first` on.
///
/// # Safety
/// Nothing uses or drops one of them afterwards.
pub unsafe fn close_from(first: c_int, flags: libc::c_uint) -> nix::Result<libc::c_long> {
    // SAFETY: the caller's promise.
    Errno::result(unsafe { libc::syscall(libc::SYS_close_range, first, libc::c_uint::MAX, flags) })
}

/// The address of a symbol, if the program has loaded it.
fn loaded(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: `dlsym` only looks the name up.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }).filter(|address| !address.is_null())
}

/// Writes out what the program has printed, before an exit that runs no exit handlers.
pub fn flush_output() {
    /// Another thread may hold a stream's lock for ever, as one that waits for stdin does.
    const TIMEOUT: Duration = Duration::from_secs(1);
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
        let _ = wait.recv_timeout(TIMEOUT);
    }
}

/// Gives another launcher a moment to take what this process has printed. After an abort it would drop that.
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
