//! Reads and sets the CPUs that this process runs on.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::NonNull;
use std::{io, mem};

use super::{CpuSet, MAX_CPUS, OpenMp};

/// Binds the calling thread, and what it starts. One system call, so it may run between fork and exec.
pub fn bind(cpus: &CpuSet) -> io::Result<()> {
    let mask = cpus.words();
    // SAFETY: the kernel reads `size_of_val(mask)` bytes, which `mask` has.
    match unsafe { libc::sched_setaffinity(0, size_of_val(mask), mask.as_ptr().cast()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The CPUs that this process had when its program was loaded.
///
/// A wrapper such as `taskset` may have changed them since the launcher did, so the kernel is asked.
/// But an OpenMP runtime that is told to bind narrows the first thread to one place, in libgomp
/// before `main`. Then the process's CPUs are those of all its places, or `None` if the runtime is
/// out of sight, as it is when linked statically or loaded by Python.
pub fn at_exec() -> Option<CpuSet> {
    if OpenMp::from_env().binds { openmp_places() } else { Some(current()) }
}

/// The first thread's affinity, whichever thread asks. It is never empty.
pub fn current() -> CpuSet {
    let cpus = of_thread(std::process::id() as libc::pid_t);
    if cpus.is_empty() {
        // A sandbox has refused the call.
        return (0..std::thread::available_parallelism().map_or(1, usize::from)).collect();
    }
    cpus
}

/// Moves the calling thread to a CPU without binding it there, and says whether it could. Its affinity must allow that.
pub fn migrate_to(cpu: usize) -> bool {
    let (allowed, target) = (of_thread(0), CpuSet::from_iter([cpu]));
    allowed.includes(&target) && bind(&target).is_ok() && bind(&allowed).is_ok()
}

/// Zero is the calling thread. The set is empty if the kernel will not tell.
fn of_thread(id: libc::pid_t) -> CpuSet {
    // `cpu_set_t` ends at 1,024 CPUs.
    let mut mask = vec![0_u64; MAX_CPUS / 64];
    // SAFETY: at most `size_of_val(&*mask)` bytes are written, which `mask` has.
    unsafe { libc::sched_getaffinity(id, size_of_val(&*mask), mask.as_mut_ptr().cast()) };
    CpuSet::from_words(mask)
}

/// The CPUs of all OpenMP places, if the program has a runtime in sight.
fn openmp_places() -> Option<CpuSet> {
    type PlaceCount = unsafe extern "C" fn() -> c_int;
    type PlaceSize = unsafe extern "C" fn(c_int) -> c_int;
    type PlaceCpus = unsafe extern "C" fn(c_int, *mut c_int);
    // SAFETY: the name ends in a NUL, and looking it up runs nothing.
    let find = |name: &CStr| NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) });
    let mut cpus = CpuSet::default();
    // SAFETY: the signatures are the OpenMP standard's, and `ids` has room for the place's CPUs.
    unsafe {
        let places = mem::transmute::<NonNull<c_void>, PlaceCount>(find(c"omp_get_num_places")?);
        let size = mem::transmute::<NonNull<c_void>, PlaceSize>(find(c"omp_get_place_num_procs")?);
        let list = mem::transmute::<NonNull<c_void>, PlaceCpus>(find(c"omp_get_place_proc_ids")?);
        for place in 0..places() {
            let mut ids = vec![0; usize::try_from(size(place)).ok()?];
            list(place, ids.as_mut_ptr());
            cpus.extend(ids.into_iter().filter_map(|id| usize::try_from(id).ok()));
        }
    }
    (!cpus.is_empty()).then_some(cpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_migration_stays_within_the_affinity_and_leaves_it_as_it_was() {
        let allowed = of_thread(0);
        for cpu in allowed.iter() {
            assert!(migrate_to(cpu));
            assert_eq!(of_thread(0), allowed);
        }
        let first = CpuSet::from_iter(allowed.iter().take(1));
        bind(&first).unwrap();
        assert!(!allowed.iter().skip(1).any(migrate_to));
        assert_eq!(of_thread(0), first);
        bind(&allowed).unwrap();
    }
}
