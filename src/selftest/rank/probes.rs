//! What `rmpirun info` tries on this machine, in a job of two ranks.

use crate::api::Communicator;
use crate::base::Result;
use crate::job::PmixClient;
use crate::net::{Offers, Reach};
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
        match Offers::find(job.settings.libfabric.as_deref(), &Reach::default()) {
            Ok(offers) => println!("libfabric: {}", offers.providers().join(" ")),
            Err(_) => println!(
                "libfabric: does not load, or has no usable provider; only jobs on several machines need it"
            ),
        }
        match PmixClient::load() {
            Ok(_) => println!("PMIx: loads"),
            Err(_) => println!("PMIx: does not load; only `srun --mpi=pmix` and Open MPI's mpirun need it"),
        }
    }
    // The permit lasts until rank 0 has tried it.
    world.barrier()
}
