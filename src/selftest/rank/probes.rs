//! What `rmpirun info` tries on this machine, in a job of two ranks.

use crate::api::Communicator;
use crate::base::Result;
use crate::base::loader::dlopen;
use crate::runtime::engine;

/// Rank 0 prints a line for each.
pub fn report(world: &Communicator) -> Result<()> {
    let job = engine().job();
    let permit = job.kernel_copy().map(|right| right.permit());
    let mut key = [permit.as_ref().map_or_else(bytemuck::Zeroable::zeroed, |permit| permit.key())];
    world.broadcast(&mut key, 1)?;
    if world.rank() == 0 {
        let copy = match job.kernel_copy().map(|right| right.open(key[0])) {
            Some(Some(_)) => "works",
            Some(None) => "is denied, so long messages go through shared memory",
            None => "is turned off",
        };
        println!("the kernel's copy: {copy}");
        match crate::net::providers(job.settings.libfabric.as_deref()) {
            Some(names) if names.is_empty() => println!("libfabric: has no provider that rmpi can use"),
            Some(names) => println!("libfabric: {}", names.join(" ")),
            None => println!("libfabric: does not load; only jobs on several machines need it"),
        }
        // SAFETY: the name is a C string, and the library is the system's.
        let has_pmix = dlopen()
            .is_some_and(|open| !unsafe { open(c"libpmix.so.2".as_ptr(), libc::RTLD_LAZY) }.is_null());
        let pmix = if has_pmix { "is installed" } else { "is not installed" };
        println!(
            "PMIx: {pmix}; rmpi does not use it, and joins other launchers by PMI, as in `srun --mpi=pmi2`"
        );
    }
    // The permit lasts until rank 0 has tried it.
    world.barrier()
}
