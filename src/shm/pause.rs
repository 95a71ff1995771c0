//! Pauses all other threads of this process, for work that no store may race with.
//!
//! Each gets the signal that glibc keeps for `setuid`, which its `pthread_sigmask` never blocks, and waits in the
//! handler. A system call that the signal has cut short is [taken up again](super::restart).
//!
//! A paused thread may hold any lock, also the allocator's or a sanitizer's. So this code allocates nothing once the
//! first is paused, and makes raw system calls.

use std::ffi::{CStr, c_int, c_void};
use std::io::{self, Write};
use std::ptr::null;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::Duration;

use libc::{siginfo_t, syscall};
use nix::errno::Errno;
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::gettid;

use super::restart::restart;
use super::sync::{futex_wait, futex_wake};

/// glibc's `SIGSETXID`.
const SIGNAL: c_int = 33;
/// The kernel's limit on the ids of threads.
const MOST_IDS: usize = 1 << 22;
/// How often a thread that has not answered is looked at.
const TICK: Duration = Duration::from_millis(1);
/// The ticks after which a thread that stays asleep does not take the signal, and those for one that runs.
const TIMEOUT_TICKS: [u32; 2] = [1_000, 10_000];

/// The id of the thread that is asked to pause. It answers with zero.
static ASKED: AtomicU32 = AtomicU32::new(0);
/// The system call that this thread was last seen in.
static SEEN: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];
/// Counts the pauses that have ended.
static ENDED: AtomicU32 = AtomicU32::new(0);
/// glibc's handler.
static PREVIOUS: AtomicUsize = AtomicUsize::new(0);

/// Runs `work` while no other thread and no signal handler runs. `work` must not allocate or take a lock.
///
/// A thread that cannot be paused is no obstacle if it sleeps throughout. If it ran, `work` has raced with it, and
/// this fails.
pub fn with_others_paused<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    static PAUSING: Mutex<()> = Mutex::new(());
    let _pausing = crate::base::lock::lock(&PAUSING);
    let mut others = OtherThreads { asked: Ids::new(), paused: Ids::new(), previous: None };
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let outcome = others.pause().and_then(|()| {
        let before = others.settle()?;
        let result = work();
        Ok((before.is_some() && others.switches()? == before).then_some(result))
    });
    others.resume();
    mask.thread_set_mask()?;
    let cause = "a thread that cannot be paused, since it does not take signal 33, has run meanwhile";
    outcome?.ok_or_else(|| io::Error::other(cause))
}

/// A set of threads. Its pages stay untouched but for a few.
struct Ids(Vec<u8>);

impl Ids {
    fn new() -> Self {
        Self(vec![0; MOST_IDS / 8])
    }

    fn contains(&self, thread: &ThreadStatus) -> bool {
        self.0[thread.entry / 8] & 1 << (thread.entry % 8) != 0
    }

    fn insert(&mut self, thread: &ThreadStatus) {
        self.0[thread.entry / 8] |= 1 << (thread.entry % 8);
    }
}

struct OtherThreads {
    asked: Ids,
    paused: Ids,
    /// The signal's action, once it has been replaced.
    previous: Option<SigAction>,
}

impl OtherThreads {
    /// Asks each thread in turn, until two listings have no new one. One alone can miss a thread if another ends.
    fn pause(&mut self) -> nix::Result<()> {
        let mut quiet_listings = 0;
        while quiet_listings < 2 {
            quiet_listings += 1;
            for_each_other(|thread| {
                if !self.asked.contains(&thread) && !thread.is_kernels {
                    self.asked.insert(&thread);
                    self.previous.get_or_insert_with(install);
                    quiet_listings = 0;
                    if thread.ask() {
                        self.paused.insert(&thread);
                    }
                }
            })?;
        }
        Ok(())
    }

    /// Waits until all sleep, since a thread's stack may be what the work is about. Gives [`Self::switches`].
    fn settle(&self) -> nix::Result<Option<u64>> {
        for _ in 0..TIMEOUT_TICKS[1] {
            let mut all_sleep = true;
            for_each_other(|thread| all_sleep &= thread.sleeps)?;
            if all_sleep {
                break;
            }
            sleep(TICK);
        }
        self.switches()
    }

    /// How often the threads that are not paused have left a CPU, unless one is awake.
    fn switches(&self) -> nix::Result<Option<u64>> {
        let mut sum = Some(0);
        for_each_other(|thread| {
            if !self.paused.contains(&thread) {
                sum = sum.filter(|_| thread.sleeps).map(|sum| sum + thread.switches);
            }
        })?;
        Ok(sum)
    }

    fn resume(self) {
        // glibc's handler ignores a signal of ours that comes late. The default action would end the process.
        if let Some(previous) = self.previous.filter(|action| action.handler > libc::SIG_IGN) {
            exchange(Some(&previous));
        }
        ENDED.fetch_add(1, Release);
        futex_wake(&ENDED);
    }
}

/// What `/proc` says of a thread that has not ended.
struct ThreadStatus {
    /// Its id there, and here. They differ if `/proc` is that of an outer PID namespace.
    entry: usize,
    id: u32,
    sleeps: bool,
    /// Whether it waits for a disk, say, and so takes its signal later.
    is_delayed: bool,
    /// Whether it is a worker of `io_uring`, which takes no signal.
    is_kernels: bool,
    switches: u64,
}

impl ThreadStatus {
    fn find(entry: usize) -> Option<Self> {
        let mut room = [0; 8192];
        let text = read(entry, "status", &mut room)?;
        let field = |name: &[u8]| {
            let line = text.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(name));
            line.map(<[u8]>::trim_ascii)
        };
        let last_number = |name| number(field(name)?.rsplit(u8::is_ascii_whitespace).next()?);
        let state = *field(b"State:")?.first().filter(|state| !b"ZX".contains(state))?;
        let switches = [&b"voluntary_ctxt_switches:"[..], b"nonvoluntary_ctxt_switches:"].map(last_number);
        Some(Self {
            entry,
            id: last_number(b"NSpid:").unwrap_or(entry) as u32,
            sleeps: b"StT".contains(&state),
            is_delayed: state == b'D',
            is_kernels: field(b"Name:")?.starts_with(b"iou-"),
            switches: switches.into_iter().flatten().sum::<usize>() as u64,
        })
    }

    /// The system call that it waits in: its number, its first argument, and the stack pointer and program counter.
    fn system_call(&self) -> Option<[usize; 4]> {
        let mut room = [0; 256];
        let mut words = read(self.entry, "syscall", &mut room)?.trim_ascii().split(|&byte| byte == b' ');
        let mut skip_to = |skipped| number(words.nth(skipped)?);
        Some([skip_to(0)?, skip_to(0)?, skip_to(5)?, skip_to(0)?])
    }

    /// Asks it to pause, and says whether it has.
    fn ask(&self) -> bool {
        // One that sleeps in a loop may be between two calls just now.
        let look_again = |_| {
            sleep(TICK / 20);
            self.system_call()
        };
        let seen = self.system_call().or_else(|| (0..4).find_map(look_again)).unwrap_or_default();
        SEEN.iter().zip(seen).for_each(|(word, value)| word.store(value, Relaxed));
        ASKED.store(self.id, Release);
        // SAFETY: zeroes are a valid `siginfo_t`, which the kernel only reads.
        let is_sent = unsafe {
            let mut info: siginfo_t = std::mem::zeroed();
            (info.si_signo, info.si_code) = (SIGNAL, libc::SI_QUEUE);
            syscall(libc::SYS_rt_tgsigqueueinfo, libc::getpid(), self.id, SIGNAL, &raw const info) == 0
        };
        let mut left = TIMEOUT_TICKS;
        while is_sent && !left.contains(&0) {
            futex_wait(&ASKED, self.id, TICK);
            match (ASKED.load(Acquire) != 0).then(|| Self::find(self.entry)).flatten() {
                None => break,
                Some(thread) if thread.is_delayed => {}
                Some(thread) => left[usize::from(!thread.sleeps)] -= 1,
            }
        }
        ASKED.swap(0, Acquire) == 0
    }
}

fn for_each_other(mut visit: impl FnMut(ThreadStatus)) -> nix::Result<()> {
    /// Where a directory's entry has its length and its name.
    const LENGTH: usize = 16;
    const NAME: usize = 19;
    let (directory, me, mut room) = (RawFile::open(c"/proc/self/task")?, gettid().as_raw() as u32, [0; 2048]);
    loop {
        let mut entries = directory.fill(libc::SYS_getdents64, &mut room)?;
        if entries.is_empty() {
            return Ok(());
        }
        while let Some(&[low, high]) = entries.get(LENGTH..LENGTH + 2) {
            let entry;
            (entry, entries) = entries.split_at(u16::from_ne_bytes([low, high]).into());
            let name = CStr::from_bytes_until_nul(&entry[NAME..]).unwrap_or_default();
            let thread = number(name.to_bytes()).and_then(ThreadStatus::find);
            thread.filter(|thread| thread.id != me).map(&mut visit);
        }
    }
}

/// Reads one of a thread's files.
fn read<'a>(entry: usize, name: &str, room: &'a mut [u8]) -> Option<&'a [u8]> {
    let mut path = [0; 64];
    write!(&mut path[..], "/proc/self/task/{entry}/{name}").ok()?;
    RawFile::open(CStr::from_bytes_until_nul(&path).ok()?).ok()?.fill(libc::SYS_read, room).ok()
}

fn number(word: &[u8]) -> Option<usize> {
    let word = str::from_utf8(word).ok()?;
    word.strip_prefix("0x").map_or_else(|| word.parse(), |digits| usize::from_str_radix(digits, 16)).ok()
}

struct RawFile(libc::c_long);

impl RawFile {
    fn open(path: &CStr) -> nix::Result<Self> {
        // SAFETY: the call only reads the path.
        Errno::result(unsafe { syscall(libc::SYS_openat, libc::AT_FDCWD, path.as_ptr(), libc::O_CLOEXEC) })
            .map(Self)
    }

    /// Makes one `read` or `getdents64`.
    fn fill<'a>(&self, call: libc::c_long, room: &'a mut [u8]) -> nix::Result<&'a [u8]> {
        assert!([libc::SYS_read, libc::SYS_getdents64].contains(&call));
        // SAFETY: either writes no more than the length given.
        let len = Errno::result(unsafe { syscall(call, self.0, room.as_mut_ptr(), room.len()) })?;
        Ok(&room[..len as usize])
    }
}

impl Drop for RawFile {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        unsafe { syscall(libc::SYS_close, self.0) };
    }
}

fn sleep(time: Duration) {
    futex_wait(&AtomicU32::new(0), 0, time);
}

/// The kernel's `sigaction`. glibc's refuses the signal.
#[derive(Default)]
#[repr(C)]
struct SigAction {
    handler: usize,
    flags: usize,
    restorer: usize,
    mask: u64,
}

/// Sets the signal's action if one is given, and returns the one before.
fn exchange(new: Option<&SigAction>) -> SigAction {
    let mut old = SigAction::default();
    // SAFETY: the only actions that are ever given are that of `install`, and the one that it has replaced.
    unsafe {
        syscall(libc::SYS_rt_sigaction, SIGNAL, new.map_or(null(), std::ptr::from_ref), &raw mut old, 8_usize)
    };
    old
}

type SignalHandler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

fn install() -> SigAction {
    let (handler, previous) = (on_signal as SignalHandler as usize, exchange(None));
    if previous.handler != handler {
        PREVIOUS.store(previous.handler, Release);
    }
    let flags = (libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK) as usize;
    #[allow(unused_mut, reason = "only x86-64 needs more")]
    let mut action = SigAction { handler, flags, restorer: 0, mask: u64::MAX };
    #[cfg(target_arch = "x86_64")]
    {
        const SA_RESTORER: usize = 0x0400_0000;
        // A thread may be canceled in the handler. The unwinder knows the return by its code, if the byte before
        // that belongs to no other function.
        #[unsafe(naked)]
        unsafe extern "C" fn restore() {
            std::arch::naked_asm!("nop", "mov rax, {}", "syscall", const libc::SYS_rt_sigreturn)
        }
        (action.flags, action.restorer) =
            (flags | SA_RESTORER, restore as unsafe extern "C" fn() as usize + 1);
    }
    exchange(Some(&action));
    previous
}

/// # Safety
/// Only the kernel calls it.
unsafe extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel has passed both pointers, and glibc's handler takes the same.
    unsafe {
        if (*info).si_code != libc::SI_QUEUE {
            let previous = PREVIOUS.load(Acquire);
            if previous > libc::SIG_IGN {
                std::mem::transmute::<usize, SignalHandler>(previous)(signal, info, context);
            }
            return;
        }
    }
    let (errno, me) = (Errno::last_raw(), gettid().as_raw() as u32);
    if ASKED.load(Acquire) != me {
        return;
    }
    let (seen, ended) = (SEEN.each_ref().map(|word| word.load(Relaxed)), ENDED.load(Relaxed));
    if ASKED.compare_exchange(me, 0, Release, Relaxed).is_ok() {
        futex_wake(&ASKED);
        while ENDED.load(Acquire) == ended {
            futex_wait(&ENDED, ended, Duration::from_secs(3600));
        }
        // SAFETY: the kernel has passed the context, and the thread was seen in that call.
        unsafe { restart(&mut *context.cast(), seen) };
    }
    Errno::set_raw(errno);
}
