//! The code of this process: which calls are on the stack, and which loaded file holds an address.
//!
//! Nothing here allocates. Both searches may take the loader's lock.

use std::ffi::{CStr, c_int, c_void};
use std::slice;

type TraceFunction = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;

unsafe extern "C" {
    fn _Unwind_Backtrace(each: TraceFunction, data: *mut c_void) -> c_int;
    fn _Unwind_GetIPInfo(context: *mut c_void, interrupted: *mut c_int) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
}

/// A function that has not returned yet.
pub struct StackFrame {
    /// Where it will go on.
    pub address: usize,
    /// Whether a signal has stopped it there. Otherwise that is a return address.
    pub interrupted: bool,
    /// Its stack pointer.
    pub stack: usize,
}

/// Shows this thread's callers, innermost first, until `is_last` says yes.
pub fn walk_stack<F: FnMut(StackFrame) -> bool>(mut is_last: F) {
    unsafe extern "C" fn each<F: FnMut(StackFrame) -> bool>(context: *mut c_void, f: *mut c_void) -> c_int {
        let mut interrupted = 0;
        // SAFETY: the unwinder passes its context, and the closure that it was given.
        unsafe {
            let (address, stack) = (_Unwind_GetIPInfo(context, &mut interrupted), _Unwind_GetCFA(context));
            (*f.cast::<F>())(StackFrame { address, interrupted: interrupted != 0, stack }).into()
        }
    }
    // SAFETY: it only reads the stack, and the closure outlives it.
    unsafe { _Unwind_Backtrace(each::<F>, (&raw mut is_last).cast()) };
}

pub struct LoadedObject<'a> {
    /// As the loader knows it. The program's is empty.
    pub name: &'a CStr,
    /// What the loader has added to the file's addresses.
    pub base: u64,
    pub segments: &'a [libc::Elf64_Phdr],
}

/// Shows the file that holds an address, if one does, and that address as the file has it.
pub fn with_object(address: usize, mut show: impl FnMut(LoadedObject<'_>, u64)) {
    type Search<'a> = (u64, &'a mut dyn FnMut(LoadedObject<'_>, u64));
    unsafe extern "C" fn each(info: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
        // SAFETY: the loader describes a loaded object, and passes on the search that it was given.
        let (object, (address, show)) = unsafe {
            let info = &*info;
            let segments = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let object =
                LoadedObject { name: CStr::from_ptr(info.dlpi_name), base: info.dlpi_addr, segments };
            (object, &mut *search.cast::<Search<'_>>())
        };
        let address = address.wrapping_sub(object.base);
        let holds = |it: &libc::Elf64_Phdr| {
            it.p_type == libc::PT_LOAD && address.wrapping_sub(it.p_vaddr) < it.p_memsz
        };
        object.segments.iter().any(holds).then(|| show(object, address)).is_some().into()
    }
    let mut search: Search<'_> = (address as u64, &mut show);
    // SAFETY: `each` takes the search for what it is.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut search).cast()) };
}
