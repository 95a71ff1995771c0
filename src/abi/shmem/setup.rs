//! Starting, ending, and what a PE asks about the job.

use std::ffi::{c_char, c_void};
use std::sync::Once;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use super::constants::*;
use super::{store, team};
use crate::abi::support::raise;
use crate::job;
use crate::shmem::runtime::{self, Needs};
use crate::shmem::{Call, require};

/// The highest thread level that has been asked for.
static LEVEL: AtomicI32 = AtomicI32::new(SHMEM_THREAD_SINGLE);

fn start(level: i32, call: Call) {
    raise::report_panics();
    let needs = Needs { globals: true, threads: level == SHMEM_THREAD_MULTIPLE };
    call.check(runtime::start(needs, crate::diag::acquire, || call.note()));
    LEVEL.fetch_max(level, Relaxed);
}

pub fn init(call: Call) {
    start(SHMEM_THREAD_SERIALIZED, call);
}

pub unsafe fn init_thread(requested: i32, provided: *mut i32, call: Call) -> i32 {
    let levels = SHMEM_THREAD_SINGLE..=SHMEM_THREAD_MULTIPLE;
    require!(call, levels.contains(&requested), "requested is {requested}, which is no thread level");
    start(requested, call);
    // SAFETY: the caller's promise.
    unsafe { query_thread(provided, call) };
    0
}

/// Starts once, and ends when the program exits.
pub fn start_pes(call: Call) {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(i32, *mut c_void), argument: *mut c_void) -> i32;
    }
    extern "C" fn end(status: i32, call: *mut c_void) {
        // A PE that fails must not wait for the others. The launcher stops them.
        if status == 0 && runtime::is_running() {
            finalize(Call(call.addr() as u32));
        }
    }
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        init(call);
        // SAFETY: the library is never unloaded, and the argument is only a number.
        unsafe { on_exit(end, std::ptr::without_provenance_mut(call.0 as usize)) };
    });
}

pub fn finalize(call: Call) {
    // A forked child runs the exit handlers that it inherited.
    if runtime::is_forked() {
        return;
    }
    call.check(runtime::running());
    let _note = call.note();
    if call.check(runtime::stop()) {
        team::destroy_all();
    }
}

pub fn global_exit(status: i32, _call: Call) {
    if status == 0 { job::quit() } else { job::abort(status, "it called shmem_global_exit") }
}

pub unsafe fn query_thread(provided: *mut i32, call: Call) {
    // SAFETY: the caller's promise.
    unsafe { store(LEVEL.load(Relaxed), provided, "provided", call) }
}

pub unsafe fn query_initialized(initialized: *mut i32, call: Call) {
    // SAFETY: the caller's promise.
    unsafe { store(runtime::is_running().into(), initialized, "initialized", call) }
}

/// Programs print their number after `shmem_finalize` too, so these two still answer then.
fn joined(call: Call) -> &'static crate::shmem::World {
    crate::shmem::World::get().unwrap_or_else(|| call.check(runtime::running()))
}

pub fn my_pe(call: Call) -> i32 {
    joined(call).me() as i32
}

pub fn n_pes(call: Call) -> i32 {
    joined(call).team.members.size as i32
}

pub fn pe_accessible(pe: i32, call: Call) -> i32 {
    call.check(runtime::running()).is_alike(pe as u32).into()
}

pub unsafe fn version(major: *mut i32, minor: *mut i32, call: Call) {
    // SAFETY: the caller's promise.
    unsafe {
        store(SHMEM_MAJOR_VERSION, major, "major", call);
        store(SHMEM_MINOR_VERSION, minor, "minor", call);
    }
}

pub unsafe fn name(name: *mut c_char, call: Call) {
    require!(call, !name.is_null(), "name is a null pointer");
    // SAFETY: it has room for `SHMEM_MAX_NAME_LEN` bytes, which is far more.
    unsafe {
        name.copy_from_nonoverlapping(runtime::NAME.as_ptr().cast(), runtime::NAME.len());
        name.add(runtime::NAME.len()).write(0);
    }
}

/// It is there for profilers to replace.
pub fn pcontrol(_level: i32, _call: Call) {}

pub fn coherent(_call: Call) {}
