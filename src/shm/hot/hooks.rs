//! Watches the calls by which the program gives memory up or forks, so that moved pages are private again before those run.

use std::ffi::{c_int, c_long, c_void};
use std::mem::transmute;
use std::sync::OnceLock;

use libc::{MADV_DONTNEED, MADV_FREE};

use super::blocks::words_at;
use super::interpose::{in_glibc, replace};
use super::maps::own_text;
use super::runs::Contents;
use super::{ADDRESSES, SHORTEST, forks, with_watched};
use crate::shm::fork;

const MADV_DONTNEED_LOCKED: c_int = 24;
const MADV_GUARD_INSTALL: c_int = 102;
/// The advice that means the same for moved pages, and that a move may lose: on access, huge pages, dumps and paging.
const HARMLESS: [c_int; 13] = [0, 1, 2, 3, 14, 15, 16, 17, 20, 21, 22, 23, 25];

/// glibc's functions.
struct Originals {
    free: unsafe extern "C" fn(*mut c_void),
    realloc: unsafe extern "C" fn(*mut c_void, usize) -> *mut c_void,
    madvise: unsafe extern "C" fn(usize, usize, c_int) -> c_int,
    /// On both architectures the variadic arguments of this and the next are passed as these are.
    syscall: unsafe extern "C" fn(c_long, usize, usize, usize, usize, usize, usize) -> c_long,
    clone: unsafe extern "C" fn(Option<Start>, usize, c_int, usize, usize, usize, usize) -> c_int,
    /// `_Fork`, from glibc 2.34 on.
    bare_fork: Option<unsafe extern "C" fn() -> c_int>,
}

/// Where the child of `clone` starts.
type Start = unsafe extern "C" fn(usize) -> c_int;

static ORIGINALS: OnceLock<Originals> = OnceLock::new();

#[inline(always)]
fn originals() -> &'static Originals {
    ORIGINALS.get().expect("they are found before they are replaced")
}

/// Starts to watch, if the process uses glibc's allocator and its whole life can be seen. It is called once.
pub fn install() -> Option<()> {
    let mut hooks = Vec::new();
    let mut hook = |name, new: *const ()| {
        let old = in_glibc(name)?;
        hooks.push((name, old, new.expose_provenance()));
        Some(std::ptr::with_exposed_provenance::<()>(old))
    };
    in_glibc(c"malloc")?;
    // Valgrind replaces the allocator without the loader.
    if own_text("maps")?.contains("/vgpreload_") {
        return None;
    }
    // SAFETY: the addresses are those of functions of these types, and each hook calls its original.
    unsafe {
        #[expect(clippy::missing_transmute_annotations, reason = "the fields have the types")]
        let originals = Originals {
            free: transmute(hook(c"free", free as _)?),
            realloc: transmute(hook(c"realloc", realloc as _)?),
            madvise: transmute(hook(c"madvise", madvise as _)?),
            syscall: transmute(hook(c"syscall", syscall as _)?),
            clone: transmute(hook(c"clone", clone as _)?),
            bare_fork: transmute(hook(c"_Fork", bare_fork as _).unwrap_or_default()),
        };
        ORIGINALS.set(originals).ok()?;
        replace(&hooks).then_some(())
    }
}

/// Makes a block private again, if it is long enough to have been moved.
///
/// # Safety
/// It is null, or the caller's own from glibc's allocator.
#[inline(always)]
unsafe fn release_block(block: *mut c_void, contents: Contents) {
    #[cold]
    unsafe fn release(start: usize, len: usize, contents: Contents) {
        // SAFETY: the caller owns the block, so nobody else uses its pages.
        with_watched(|hot| unsafe { hot.release(start..start.saturating_add(len), contents) });
    }
    if (1..ADDRESSES).contains(&block.addr()) {
        // SAFETY: the word before a block holds its size, which includes that word, and three flags.
        let size = unsafe { block.cast::<usize>().sub(1).read_unaligned() } & !7;
        if size > SHORTEST {
            // SAFETY: the caller's promise.
            unsafe { release(block.addr(), size - 8, contents) };
        }
    }
}

unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: the caller's promises to glibc.
    unsafe {
        release_block(block, Contents::Discarded);
        (originals().free)(block);
    }
}

unsafe extern "C" fn realloc(block: *mut c_void, len: usize) -> *mut c_void {
    // SAFETY: the caller's promises to glibc.
    unsafe {
        release_block(block, Contents::Kept);
        (originals().realloc)(block, len)
    }
}

unsafe extern "C" fn madvise(start: usize, len: usize, advice: c_int) -> c_int {
    // SAFETY: the caller's promises to glibc.
    unsafe { (originals().madvise)(start, len, prepare_for(start, len, advice)) }
}

/// Readies a range for some advice, and gives the advice to pass on.
///
/// # Safety
/// The caller is about to give that advice.
unsafe fn prepare_for(start: usize, len: usize, advice: c_int) -> c_int {
    let page = crate::shm::page_size();
    let end = len.checked_next_multiple_of(page).and_then(|len| start.checked_add(len));
    let Some(end) = end.filter(|_| start.is_multiple_of(page) && !HARMLESS.contains(&advice)) else {
        return advice;
    };
    if advice == libc::MADV_REMOVE {
        // The kernel refuses it for private pages, with the error that it has for unknown advice.
        return if with_watched(|hot| hot.maps_file(&(start..end))) == Some(true) { -1 } else { advice };
    }
    let is_still_shared = with_watched(|hot| match advice {
        // SAFETY: the caller gives the contents up.
        MADV_DONTNEED | MADV_FREE | MADV_DONTNEED_LOCKED | MADV_GUARD_INSTALL => unsafe {
            hot.zero(start..end)
        },
        _ => {
            hot.exclude(start..end, advice == libc::MADV_WIPEONFORK);
            false
        }
    });
    // The kernel frees only private pages lazily.
    if is_still_shared == Some(true) && advice == MADV_FREE { MADV_DONTNEED } else { advice }
}

unsafe extern "C" fn syscall(
    call: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_long {
    // SAFETY: the caller's promises to glibc.
    let pass_on = |c| unsafe { (originals().syscall)(call, a, b, c, d, e, f) };
    let clone = |flags: usize, stack: usize| match (flags & libc::CLONE_VM as usize, stack) {
        (0, 0) => forks::with_handlers(|| pass_on(c)),
        (0, _) => (forks::retire(), pass_on(c)).1,
        _ => pass_on(c),
    };
    match call {
        // SAFETY: likewise.
        libc::SYS_madvise => pass_on(unsafe { prepare_for(a, b, c as c_int) } as usize),
        libc::SYS_clone => clone(a, b),
        libc::SYS_clone3 => {
            words_at::<6>(a).map_or_else(|| pass_on(c), |[flags, .., stack]| clone(flags, stack))
        }
        #[cfg(target_arch = "x86_64")]
        libc::SYS_fork => clone(0, 0),
        _ => pass_on(c),
    }
}

unsafe extern "C" fn bare_fork() -> c_int {
    // SAFETY: it is replaced only where glibc has it.
    forks::with_handlers(|| unsafe { originals().bare_fork.unwrap_unchecked()() })
}

unsafe extern "C" fn clone(
    start: Option<Start>,
    stack: usize,
    flags: c_int,
    argument: usize,
    a: usize,
    b: usize,
    c: usize,
) -> c_int {
    unsafe extern "C" fn in_child(call: usize) -> c_int {
        fork::in_child();
        // SAFETY: the child has a copy of the frame below.
        unsafe {
            let (start, argument) = std::ptr::with_exposed_provenance::<(Start, usize)>(call).read();
            start(argument)
        }
    }
    // SAFETY: the caller's promises to glibc.
    let pass_on = |start, argument| unsafe { (originals().clone)(start, stack, flags, argument, a, b, c) };
    if flags & libc::CLONE_VM == 0 {
        forks::retire();
    }
    // The handler needs this thread's variables.
    match start.filter(|_| flags & (libc::CLONE_VM | libc::CLONE_SETTLS) == 0).map(|start| (start, argument))
    {
        Some(call) => forks::with_handlers(|| pass_on(Some(in_child), (&raw const call).expose_provenance())),
        None => pass_on(start, argument),
    }
}
