//! Stands in for libc's functions that start a program, to pass on a [mended](super::environment) environment.
//!
//! All but `system` and `popen` may run after `vfork`, and so change nothing but their stack.

use core::arch::naked_asm;
use core::ffi::c_int;
use core::mem::transmute;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::environment::{ENVIRON, List, current, entries, with_mended};
use super::equals;
use super::reach::Text;
use super::symbols::Object;
use super::system::{string, with_large_text};

/// The addresses of libc's functions.
static EXECVE: AtomicUsize = AtomicUsize::new(0);
static EXECVPE: AtomicUsize = AtomicUsize::new(0);
static FEXECVE: AtomicUsize = AtomicUsize::new(0);
static EXECVEAT: AtomicUsize = AtomicUsize::new(0);
static SPAWN: AtomicUsize = AtomicUsize::new(0);
static SPAWNP: AtomicUsize = AtomicUsize::new(0);
static SYSTEM: AtomicUsize = AtomicUsize::new(0);
static POPEN: AtomicUsize = AtomicUsize::new(0);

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
    // A function may have several versions, of which the loader has picked this one.
    let calling = |original: &AtomicUsize, function: *const ()| {
        original.store(address, Relaxed);
        function
    };
    let function = match name {
        _ if equals(name, b"execve") => execve as *const (),
        _ if equals(name, b"execvpe") => execvpe as _,
        _ if equals(name, b"execv") => execv as _,
        _ if equals(name, b"execvp") => execvp as _,
        _ if equals(name, b"execl") => execl as _,
        _ if equals(name, b"execlp") => execlp as _,
        _ if equals(name, b"execle") => execle as _,
        _ if equals(name, b"fexecve") => calling(&FEXECVE, fexecve as _),
        _ if equals(name, b"execveat") => calling(&EXECVEAT, execveat as _),
        _ if equals(name, b"posix_spawn") => calling(&SPAWN, spawn::<false> as _),
        _ if equals(name, b"posix_spawnp") => calling(&SPAWNP, spawn::<true> as _),
        _ if equals(name, b"system") => calling(&SYSTEM, system as _),
        _ if equals(name, b"popen") => calling(&POPEN, popen as _),
        _ => return None,
    };
    Some(function as usize)
}

unsafe fn execute(function: &AtomicUsize, file: *const u8, argv: List, environment: List) -> c_int {
    // SAFETY: both functions have this type, and the arguments are those that the program gave for them.
    unsafe {
        let function =
            transmute::<usize, unsafe extern "C" fn(*const u8, List, List) -> c_int>(function.load(Relaxed));
        with_mended(argv, environment, &|environment| function(file, argv, environment))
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
    unsafe { execve(file, argv, current()) }
}

unsafe extern "C" fn execvp(file: *const u8, argv: List) -> c_int {
    // SAFETY: as for libc's, which reads the same variable.
    unsafe { execvpe(file, argv, current()) }
}

/// `execle`, with its variable arguments as an array.
unsafe extern "C" fn execve_after_list(file: *const u8, argv: List) -> c_int {
    // SAFETY: the environment follows the null that ends the arguments.
    unsafe { execve(file, argv, (*argv.add(entries(argv).count() + 1)).cast()) }
}

/// Defines a function that calls another with its first argument, and the rest as an array. Stable Rust has no variable
/// arguments, so it pushes those in registers to just below those on the stack.
macro_rules! with_list {
    ($name:ident, $callee:ident) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            naked_asm!(
                "pop rax; push r9; push r8; push rcx; push rdx; push rsi; mov rsi, rsp; push rax",
                "call {}",
                "pop rcx; add rsp, 40; push rcx; ret",
                sym $callee
            );
            #[cfg(target_arch = "aarch64")]
            naked_asm!(
                "stp x30, x1, [sp, #-64]!; stp x2, x3, [sp, #16]; stp x4, x5, [sp, #32]; stp x6, x7, [sp, #48]",
                "add x1, sp, #8; bl {}",
                "ldr x30, [sp], #64; ret",
                sym $callee
            );
        }
    };
}

with_list!(execl, execv);
with_list!(execlp, execvp);
with_list!(execle, execve_after_list);

unsafe extern "C" fn fexecve(file: c_int, argv: List, environment: List) -> c_int {
    // SAFETY: the address was stored before this function was bound, and libc's has this type.
    unsafe {
        let function =
            transmute::<usize, unsafe extern "C" fn(c_int, List, List) -> c_int>(FEXECVE.load(Relaxed));
        with_mended(argv, environment, &|environment| function(file, argv, environment))
    }
}

unsafe extern "C" fn execveat(
    folder: c_int,
    file: Any,
    argv: List,
    environment: List,
    flags: c_int,
) -> c_int {
    // SAFETY: the address was stored before this function was bound, and libc's has this type.
    unsafe {
        let function = transmute::<usize, unsafe extern "C" fn(c_int, Any, List, List, c_int) -> c_int>(
            EXECVEAT.load(Relaxed),
        );
        with_mended(argv, environment, &|environment| function(folder, file, argv, environment, flags))
    }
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
        with_mended(argv, environment, &|environment| {
            function(pid, file, actions, attributes, argv, environment)
        })
    }
}

unsafe extern "C" fn system(command: Any) -> c_int {
    // SAFETY: the address was stored before this function was bound, and libc's has this type.
    unsafe {
        let function = transmute::<usize, unsafe extern "C" fn(Any) -> c_int>(SYSTEM.load(Relaxed));
        with_exports(command, &|command| function(command))
    }
}

unsafe extern "C" fn popen(command: Any, mode: Any) -> Any {
    // SAFETY: the address was stored before this function was bound, and libc's has this type.
    unsafe {
        let function = transmute::<usize, unsafe extern "C" fn(Any, Any) -> Any>(POPEN.load(Relaxed));
        with_exports(command, &|command| function(command, mode))
    }
}

/// Calls `start` with a shell command that first exports what `environ` lacks. Other threads may be using `environ`
/// itself. What is to be dropped, the shell's own stand-ins drop.
///
/// # Safety
/// The command is null or a C string.
unsafe fn with_exports<T>(command: Any, start: &dyn Fn(Any) -> T) -> T {
    let environment = current();
    // SAFETY: both environments are lists of C strings, and the command is read only if it is one.
    unsafe {
        with_mended(core::ptr::null(), environment, &|mended| {
            let added = || entries(mended).filter(|&entry| entries(environment).all(|own| own != entry));
            let is_needed = !command.is_null() && mended != environment && added().next().is_some();
            let run = |text: &mut Text<_>| {
                added().try_for_each(|entry| export(string(entry), text))?;
                text.push(string(command))?;
                Some(start(text.as_ptr()))
            };
            is_needed.then(|| with_large_text(run)).flatten().unwrap_or_else(|| start(command))
        })
    }
}

fn export<const ROOM: usize>(entry: &[u8], text: &mut Text<ROOM>) -> Option<()> {
    for (index, part) in entry.split(|&byte| byte == b'\'').enumerate() {
        text.push(if index == 0 { b"export '" } else { br"'\''" })?;
        text.push(part)?;
    }
    text.push(b"'; ")
}
