//! Stands in for libc's functions that start a program, to pass on a [repaired](super::environment) environment.
//!
//! All but `system` and `popen` may run after `vfork`, and so change nothing but their stack.

use core::arch::naked_asm;
use core::ffi::c_int;
use core::marker::PhantomData;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::environment::{ENVIRON, List, current, entries, with_repaired};
use super::symbols::Object;
use super::system::{Text, string, with_large_text};

/// The address of one of libc's functions, whose type is `F`.
struct Original<F>(AtomicUsize, PhantomData<F>);

impl<F> Original<F> {
    const fn new() -> Self {
        Self(AtomicUsize::new(0), PhantomData)
    }

    /// # Safety
    /// The address has been stored, as it has once the function's replacement is bound.
    unsafe fn get(&self) -> F {
        // SAFETY: the caller's promise, and each `F` here is a function pointer.
        unsafe { core::mem::transmute_copy(&self.0.load(Relaxed)) }
    }
}

/// A pointer that is only passed on.
type Ptr = *const u8;
type Spawn = unsafe extern "C" fn(Ptr, Ptr, Ptr, Ptr, List, List) -> c_int;

static EXECVE: Original<unsafe extern "C" fn(Ptr, List, List) -> c_int> = Original::new();
static EXECVPE: Original<unsafe extern "C" fn(Ptr, List, List) -> c_int> = Original::new();
static FEXECVE: Original<unsafe extern "C" fn(c_int, List, List) -> c_int> = Original::new();
static EXECVEAT: Original<unsafe extern "C" fn(c_int, Ptr, List, List, c_int) -> c_int> = Original::new();
/// `posix_spawn` and `posix_spawnp`, each of which may have two versions.
static SPAWNS: [Original<Spawn>; 4] = [const { Original::new() }; 4];
static SYSTEM: Original<unsafe extern "C" fn(Ptr) -> c_int> = Original::new();
static POPEN: Original<unsafe extern "C" fn(Ptr, Ptr) -> Ptr> = Original::new();

/// Has libc's symbols name the stand-ins, if all that those need is found.
pub fn stand_in(libc: &Object) -> Option<()> {
    // A program that names `environ` has the one that counts.
    let program = Some(libc.program()).filter(|program| program.is_searchable())?;
    ENVIRON.store(program.find(b"__environ").or_else(|| libc.find(b"__environ"))?, Relaxed);
    EXECVE.0.store(libc.find(b"execve")?, Relaxed);
    EXECVPE.0.store(libc.find(b"execvpe")?, Relaxed);
    let unused = AtomicUsize::new(0);
    let redirect = |name: &[u8], version, original: &AtomicUsize, function: *const ()| {
        // SAFETY: each stand-in has the type of its function, and calls the original that is stored here.
        unsafe { libc.redirect(name, version, function as usize, original) };
    };
    redirect(b"execve", 0, &unused, execve as _);
    redirect(b"execvpe", 0, &unused, execvpe as _);
    redirect(b"execv", 0, &unused, execv as _);
    redirect(b"execvp", 0, &unused, execvp as _);
    redirect(b"execl", 0, &unused, execl as _);
    redirect(b"execlp", 0, &unused, execlp as _);
    redirect(b"execle", 0, &unused, execle as _);
    redirect(b"fexecve", 0, &FEXECVE.0, fexecve as _);
    redirect(b"execveat", 0, &EXECVEAT.0, execveat as _);
    redirect(b"posix_spawn", 0, &SPAWNS[0].0, spawn::<0> as _);
    redirect(b"posix_spawn", 1, &SPAWNS[1].0, spawn::<1> as _);
    redirect(b"posix_spawnp", 0, &SPAWNS[2].0, spawn::<2> as _);
    redirect(b"posix_spawnp", 1, &SPAWNS[3].0, spawn::<3> as _);
    redirect(b"system", 0, &SYSTEM.0, system as _);
    redirect(b"popen", 0, &POPEN.0, popen as _);
    Some(())
}

unsafe extern "C" fn execve(file: Ptr, argv: List, envp: List) -> c_int {
    // SAFETY: as for libc's, which `stand_in` has found.
    unsafe { with_repaired(argv, envp, &|envp| EXECVE.get()(file, argv, envp)) }
}

unsafe extern "C" fn execvpe(file: Ptr, argv: List, envp: List) -> c_int {
    // SAFETY: as for libc's, which `stand_in` has found.
    unsafe { with_repaired(argv, envp, &|envp| EXECVPE.get()(file, argv, envp)) }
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

unsafe extern "C" fn fexecve(file: c_int, argv: List, envp: List) -> c_int {
    // SAFETY: as for libc's, which `stand_in` has stored.
    unsafe { with_repaired(argv, envp, &|envp| FEXECVE.get()(file, argv, envp)) }
}

unsafe extern "C" fn execveat(dir: c_int, file: Ptr, argv: List, envp: List, flags: c_int) -> c_int {
    // SAFETY: as for libc's, which `stand_in` has stored.
    unsafe { with_repaired(argv, envp, &|envp| EXECVEAT.get()(dir, file, argv, envp, flags)) }
}

unsafe extern "C" fn spawn<const WHICH: usize>(
    pid: Ptr,
    file: Ptr,
    actions: Ptr,
    attr: Ptr,
    argv: List,
    envp: List,
) -> c_int {
    // SAFETY: as for libc's, which `stand_in` has stored.
    unsafe { with_repaired(argv, envp, &|envp| SPAWNS[WHICH].get()(pid, file, actions, attr, argv, envp)) }
}

unsafe extern "C" fn system(command: Ptr) -> c_int {
    // SAFETY: as for libc's, which `stand_in` has stored.
    unsafe { with_exports(command, &|command| SYSTEM.get()(command)) }
}

unsafe extern "C" fn popen(command: Ptr, mode: Ptr) -> Ptr {
    // SAFETY: as for libc's, which `stand_in` has stored.
    unsafe { with_exports(command, &|command| POPEN.get()(command, mode)) }
}

/// Calls `start` with a shell command that first exports what `environ` lacks. Other threads may be using `environ`
/// itself. What is to be dropped, the shell's own stand-ins drop.
///
/// # Safety
/// The command is null or a C string.
unsafe fn with_exports<T>(command: Ptr, start: &dyn Fn(Ptr) -> T) -> T {
    let environment = current();
    // SAFETY: both environments are lists of C strings, and the command is read only if it is one.
    unsafe {
        with_repaired(core::ptr::null(), environment, &|repaired| {
            let added = || entries(repaired).filter(|&entry| entries(environment).all(|own| own != entry));
            let is_needed = !command.is_null() && repaired != environment && added().next().is_some();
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
