//! The crash handler. It leaves a rank's backtrace in the job's memory, for the launcher to symbolize.
//!
//! To unwind a damaged stack may fault or wait for a lock, so the handler forks and leaves that to a copy
//! of the process, under a time limit. The rank itself only makes system calls. Then it takes the signal
//! again with the default action, so its status and its core dump are what they would have been.

use std::ffi::{CStr, c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, Release};

use bytemuck::Zeroable;
use nix::errno::Errno;
use nix::unistd::{Pid, getpid};

use crate::base::unwind::{self, StackFrame};
use crate::job::memory::backtrace::{BacktraceFrame, CRASH_SIGNALS, FRAMES};
use crate::job::{JobMemory, Membership, is_linked};
use crate::shm::fork;

/// The handler's own stack, for when the thread's has overflowed.
const STACK_BYTES: usize = 96 << 10;
/// The seconds that unwinding may take.
const TIME_LIMIT: u32 = 2;

/// The rank, and its process. A child that it has forked inherits the handler.
static RANK: OnceLock<(&Membership, Pid)> = OnceLock::new();

/// Sets the action for a signal if one is given, and returns the one before.
fn exchange(signal: c_int, action: Option<(libc::sighandler_t, c_int)>) -> libc::sigaction {
    // SAFETY: zeroes are a valid `sigaction`, and the only handler that is ever given is `on_crash`.
    unsafe {
        let (mut new, mut old): (libc::sigaction, _) = mem::zeroed();
        (new.sa_sigaction, new.sa_flags) = action.unwrap_or_default();
        libc::sigfillset(&mut new.sa_mask);
        libc::sigaction(signal, if action.is_some() { &new } else { ptr::null() }, &mut old);
        old
    }
}

fn handler() -> libc::sighandler_t {
    on_crash as extern "C" fn(_, _, _) as libc::sighandler_t
}

/// Handles the signals of a crash from now on, unless something else in the process does.
pub fn install(job: &'static Membership) {
    let is_free = |signal| exchange(signal, None).sa_sigaction == libc::SIG_DFL;
    // A runtime that handles faults may abort from a small stack of its own, with no room for another handler.
    if !is_linked() || !is_free(libc::SIGSEGV) || RANK.set((job, getpid())).is_err() {
        return;
    }
    // SAFETY: zeroes are a valid `stack_t`, and the new stack is never freed or used for anything else.
    unsafe {
        let mut stack: libc::stack_t = mem::zeroed();
        if libc::sigaltstack(ptr::null(), &mut stack) == 0 && stack.ss_flags & libc::SS_DISABLE != 0 {
            // Not from the heap, where an overrun could reach it and a leak checker would miss its owner.
            let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
            let ss_sp = libc::mmap(ptr::null_mut(), STACK_BYTES, access, kind, -1, 0);
            if ss_sp != libc::MAP_FAILED {
                stack = libc::stack_t { ss_sp, ss_flags: 0, ss_size: STACK_BYTES };
                libc::sigaltstack(&stack, ptr::null_mut());
            }
        }
    }
    for signal in CRASH_SIGNALS.into_iter().filter(|&signal| is_free(signal)) {
        exchange(signal, Some((handler(), libc::SA_SIGINFO | libc::SA_ONSTACK)));
    }
}

extern "C" fn on_crash(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let errno = Errno::last_raw();
    // Another handler may call this one, or have put it back without its flags. Then the pointers mean nothing.
    let action = exchange(signal, None);
    let is_direct = action.sa_sigaction == handler() && action.sa_flags & libc::SA_SIGINFO != 0;
    // SAFETY: the kernel has passed both.
    let fault = is_direct.then(|| unsafe { (&*info, context.cast()) }).filter(|(info, _)| {
        info.si_code > 0 && (signal, info.si_code) != (libc::SIGBUS, libc::BUS_MCEERR_AO)
    });
    if let Some(&(job, _)) = RANK.get().filter(|(_, pid)| *pid == getpid()) {
        if job.memory.status(job.rank).crash.compare_exchange(0, signal as u32, Relaxed, Relaxed).is_ok() {
            unwind_in_a_copy(job, fault);
            // SAFETY: the default action follows, which ends the process.
            unsafe { fork::unshare_holes() };
        } else {
            // SAFETY: it only sleeps, while the thread that crashed first ends the process.
            unsafe { libc::sleep(TIME_LIMIT + 1) };
        }
    }
    exchange(signal, Some((libc::SIG_DFL, 0)));
    // A fault happens again as the handler returns.
    if fault.is_none() {
        // SAFETY: a handler may call it.
        unsafe { libc::raise(signal) };
    }
    Errno::set_raw(errno);
}

fn unwind_in_a_copy(job: &Membership, fault: Option<(&libc::siginfo_t, *mut libc::ucontext_t)>) {
    // SAFETY: this is `fork` without libc's locks and handlers. The copy allocates nothing, and ends here.
    unsafe {
        match libc::syscall(libc::SYS_clone, libc::SIGCHLD as libc::c_long, 0usize, 0usize, 0usize, 0usize) {
            0 => {}
            ..0 => return,
            copy => {
                while libc::waitpid(copy as i32, ptr::null_mut(), 0) < 0 && Errno::last() == Errno::EINTR {}
                return;
            }
        }
        libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
        let mut fatal = MaybeUninit::uninit();
        libc::sigemptyset(fatal.as_mut_ptr());
        for signal in CRASH_SIGNALS.into_iter().chain([libc::SIGALRM]) {
            exchange(signal, Some((libc::SIG_DFL, 0)));
            libc::sigaddset(fatal.as_mut_ptr(), signal);
        }
        libc::sigprocmask(libc::SIG_UNBLOCK, fatal.as_ptr(), ptr::null_mut());
        libc::alarm(TIME_LIMIT);
        if let Ok(extent) = job.memory.reserve(FRAMES * size_of::<BacktraceFrame>()) {
            job.memory.status(job.rank).backtrace.store(extent.offset, Release);
            let (memory, start) = (&job.memory, extent.offset);
            let mut walk = Walk { memory, start, len: 0, last: None, frame: BacktraceFrame::zeroed() };
            if let Some((info, context)) = fault.filter(|(info, _)| info.si_signo == libc::SIGSEGV) {
                undo_wild_call(&mut (*context).uc_mcontext, info.si_addr().addr(), &mut walk);
            }
            unwind::walk_stack(|StackFrame { address, interrupted, .. }| {
                if address != 0 && (interrupted || walk.last.is_some()) {
                    // A return address may belong to the next line, or to the next function.
                    walk.add(address - usize::from(!interrupted));
                }
                walk.len == FRAMES
            });
            walk.save();
        }
        libc::_exit(0)
    }
}

/// If the fault was a call to where there is no code, makes it look as if the calling instruction had faulted.
///
/// # Safety
/// `registers` are those of the fault at `address`, in a process that will not return to them.
unsafe fn undo_wild_call(registers: &mut libc::mcontext_t, address: usize, walk: &mut Walk<'_>) {
    #[cfg(target_arch = "x86_64")]
    if let (pc, sp) = (libc::REG_RIP as usize, libc::REG_RSP as usize)
        && registers.gregs[pc] as usize == address
    {
        walk.add(address);
        // SAFETY: a call has just pushed its return address.
        registers.gregs[pc] =
            unsafe { *ptr::with_exposed_provenance::<i64>(registers.gregs[sp] as usize) } - 1;
        registers.gregs[sp] += 8;
    }
    #[cfg(target_arch = "aarch64")]
    if registers.pc as usize == address {
        walk.add(address);
        registers.pc = registers.regs[30].wrapping_sub(4);
    }
    walk.last = None;
}

/// Each frame is written as it is found, since the search for the next may be the end of the process.
struct Walk<'a> {
    memory: &'a JobMemory,
    start: u64,
    len: usize,
    /// The address of `frame` in this process. There is none among the handler's own frames.
    last: Option<usize>,
    frame: BacktraceFrame,
}

impl Walk<'_> {
    fn add(&mut self, address: usize) {
        if self.last.replace(address) == Some(address) {
            self.frame.repeats += 1;
            return;
        }
        self.save();
        self.len += 1;
        (self.frame.address, self.frame.repeats, self.frame.file[0]) = (address as u64, 1, 0);
        unwind::with_object(address, |object, address| {
            self.frame.address = address;
            write_path(object.name, &mut self.frame.file);
        });
        self.save();
    }

    fn save(&self) {
        if let Some(index) = self.len.checked_sub(1) {
            let offset = self.start + (index * size_of::<BacktraceFrame>()) as u64;
            self.memory.memory().write(offset, bytemuck::bytes_of(&self.frame));
        }
    }
}

/// Writes the path of the file that the loader knows by `name`, as far as it fits before a NUL.
fn write_path(mut name: &CStr, [path @ .., end]: &mut [u8; 1024]) {
    path.fill(0);
    *end = 0;
    if name.is_empty() {
        // SAFETY: it writes no more than the length given.
        unsafe { libc::readlink(c"/proc/self/exe".as_ptr(), path.as_mut_ptr().cast(), path.len()) };
        if path[0] != 0 && !path.starts_with(b"/memfd:") {
            return;
        }
        // SAFETY: the kernel gives every process the path that it was executed by. For a packed program,
        // that is a descriptor of its launcher's.
        name = unsafe {
            CStr::from_ptr(ptr::with_exposed_provenance(libc::getauxval(libc::AT_EXECFN) as usize))
        };
    }
    path.iter_mut().zip(name.to_bytes_with_nul()).for_each(|(to, &from)| *to = from);
}
