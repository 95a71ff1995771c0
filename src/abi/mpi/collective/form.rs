//! Runs what a collective's body has made of its arguments, in the form that the program called.

use crate::abi::mpi::prelude::*;
use crate::coll::forms::Schedule;

#[inline(always)]
pub fn blocking(comm: &Comm, schedule: impl Schedule) -> Result<()> {
    comm.team().run(&schedule)
}

#[inline(always)]
pub fn nonblocking(comm: &Comm, schedule: impl Schedule + 'static) -> Result<Operation> {
    Ok(Operation::task(comm.team().start(schedule), comm))
}

/// No hint changes how a collective runs.
pub fn persistent(comm: &Comm, schedule: impl Schedule + 'static, _hints: Arc<Info>) -> Result<Operation> {
    Ok(Operation::persistent(Box::new(comm.team().prepare(schedule)), comm))
}
