//! The launcher that a singleton starts. `job::bootstrap::singleton` is the other side.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use super::running::state::RunningJob;
use super::starting::credentials;
use super::supervisor::Supervisor;
use crate::job::JobMemory;
use crate::job::bootstrap::singleton::{SINGLETON_FLAG, SingletonHello};
use crate::job::control::codec::{self, VersionTag};
use crate::job::control::packet;
use crate::job::control::request::JobAddress;
use crate::launch::events::unblock;
use crate::launch::failure::Failure;
use crate::launch::plan::job::{FIRST, SignalPolicy};
use crate::launch::plan::job_plan::JobPlan;
use crate::launch::preload::embedded::Embedded;
use crate::launch::preload::loader::Loader;
use crate::launch::process::spawn::close_from;
use crate::launch::server::process_table::ProcessTable;
use crate::launch::stdio::output::Output;

/// The argument that asks for [`serve_singleton`].
pub const SINGLETON: &str = SINGLETON_FLAG;

/// Serves the process at the other end of stdin, which dies when this one ends.
///
/// # Safety
/// Nothing in this process owns a descriptor other than its stdio. The others are closed.
pub unsafe fn serve_singleton(embedded: &Embedded) -> Result<(), Failure> {
    // SAFETY: the caller's promise. A pipe or socket of the program's must close when the program closes it.
    let _ = unsafe { close_from(3, 0) };
    let failed =
        |cause| Failure::new(1, format!("{SINGLETON} is for programs that were started alone: {cause}"));
    let (socket, hello, memory) = hear().map_err(failed)?;
    let loader = Loader::new(embedded).map_err(failed)?;
    let plan = JobPlan::of_singleton(hello.settings, &hello.program)?;
    let start = || {
        let output = Output::new(&plan.settings)?;
        let mut supervisor = Supervisor::new(&plan.settings, Some(&loader), SignalPolicy::Forward, output)?;
        let address =
            JobAddress { launcher: supervisor.id, secret: credentials()?.0, seed: hello.seed, size: 1 };
        packet::send(&socket, &address, None)?;
        let table = ProcessTable::of_singleton(address, memory, socket, &supervisor.front.events)?;
        supervisor.register(RunningJob::new(FIRST, plan, table, None)?);
        Ok(supervisor)
    };
    start().map_err(failed)?.run()
}

fn hear() -> io::Result<(OwnedFd, SingletonHello, JobMemory)> {
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    packet::send_parts(socket.as_fd(), [bytemuck::bytes_of(&VersionTag::ours()), &[]], None)?;
    let (packet, file) = packet::receive(socket.as_fd())?;
    let (hello, file) = codec::decode(&packet).zip(file).ok_or(io::ErrorKind::InvalidData)?;
    // The parent-death pipe stays until this process ends, so that its last message comes before the program's death.
    std::mem::forget(packet::receive(socket.as_fd())?.1);
    unblock(&socket)?;
    Ok((socket, hello, JobMemory::open(file.into(), 1).map_err(io::Error::other)?))
}
