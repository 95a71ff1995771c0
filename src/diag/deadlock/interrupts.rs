//! What can end a rank's wait from inside its own process: a timer, or a signal handler of the program's.

use std::ffi::{c_int, c_void};
use std::{fs, mem};

use nix::sys::signal::Signal::{self, *};

use crate::base::unwind;
use crate::job::procfs::disposition;

/// Programs act on these. The others report faults, or concern pipes, terminals, limits and profilers.
const ACTED_ON: [Signal; 8] = [SIGALRM, SIGUSR1, SIGUSR2, SIGTERM, SIGHUP, SIGCHLD, SIGIO, SIGPWR];

/// The words for what might, to follow "rank N:" or "ranks N-M:". With `on_memory`, a plain store ends the wait.
pub fn find(on_memory: bool) -> Option<String> {
    if has_alarm() || has_posix_timer() {
        return Some("a timer is pending".into());
    }
    // A handler of SIGINT mostly sets a flag, which no wait for a message looks at.
    let named = ACTED_ON.into_iter().chain(on_memory.then_some(SIGINT)).map(|signal| signal as c_int);
    let signal = named.chain(libc::SIGRTMIN()..=libc::SIGRTMAX()).find(|&signal| has_own_handler(signal))?;
    let name = Signal::try_from(signal).map_or(format!("signal {signal}"), |signal| signal.to_string());
    Some(format!("a handler for {name} might end the wait"))
}

/// That of `alarm` or `setitimer`. The timers of processor time stand still while a rank sleeps.
fn has_alarm() -> bool {
    // SAFETY: zeroes are a valid `itimerval`, which the call only fills in.
    let left = unsafe {
        let mut timer: libc::itimerval = mem::zeroed();
        libc::getitimer(libc::ITIMER_REAL, &mut timer);
        timer.it_value
    };
    (left.tv_sec, left.tv_usec) != (0, 0)
}

/// One of `timer_create` that is armed, tells of its expiry, and does not count processor time.
fn has_posix_timer() -> bool {
    let is_pending = |record: &str| {
        let field = |name| record.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let (id, clock): (c_int, c_int) =
            (record.lines().next()?.trim().parse().ok()?, field("ClockID:")?.parse().ok()?);
        // SAFETY: zeroes are a valid `itimerspec`, which the call only fills in.
        let left = unsafe {
            let mut timer: libc::itimerspec = mem::zeroed();
            libc::syscall(libc::SYS_timer_gettime, id, &raw mut timer);
            timer.it_value
        };
        let counts_work =
            clock < 0 || [libc::CLOCK_PROCESS_CPUTIME_ID, libc::CLOCK_THREAD_CPUTIME_ID].contains(&clock);
        Some((left.tv_sec, left.tv_nsec) != (0, 0) && !counts_work && !field("notify:")?.starts_with("none"))
    };
    let timers = format!("\n{}", fs::read_to_string("/proc/self/timers").unwrap_or_default());
    timers.split("\nID:").any(|record| is_pending(record) == Some(true))
}

/// Whether a signal has a handler that is not a runtime's.
fn has_own_handler(signal: c_int) -> bool {
    let handler = disposition(signal);
    // Fortran's runtimes and PETSc report a request to end with the function that reports a crash.
    let reports_crashes = || [libc::SIGSEGV, libc::SIGBUS].map(disposition).contains(&handler);
    !matches!(handler, libc::SIG_DFL | libc::SIG_IGN) && !reports_crashes() && !is_pythons(handler)
}

/// Python only notes a signal, and runs the program's handler when the call that waits has returned.
fn is_pythons(handler: usize) -> bool {
    let base = |address| {
        let mut base = None;
        unwind::with_object(address, |object, _| base = Some(object.base));
        base
    };
    // SAFETY: the name ends in a NUL, and looking it up runs nothing.
    let python: *mut c_void = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"Py_IsInitialized".as_ptr()) };
    !python.is_null() && base(python.addr()) == base(handler)
}
