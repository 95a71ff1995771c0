//! The launcher that a singleton starts. `job::bootstrap::singleton` is the other side.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use super::frontend::Frontend;
use super::starting::credentials;
use super::supervisor::Supervisor;
use crate::job::bootstrap::singleton::{SINGLETON, SingletonHello};
use crate::job::control::{codec, packet};
use crate::job::{JobAddress, JobMemory, VersionTag, close_from};
use crate::launch::{
    Embedded, FIRST, Failure, JobOutput, JobPlan, Loader, ProcessTable, READABLE, RunningJob, SignalPolicy,
    Source, unblock, within,
};

/// Serves the process at the other end of stdin, which dies when this one ends.
///
/// # Safety
/// Nothing in this process owns a descriptor other than its stdio. The others are closed.
pub unsafe fn serve_singleton(embedded: &Embedded) -> Result<(), Failure> {
    // SAFETY: the caller's promise. A pipe or socket of the program's must close when the program closes it.
    let _ = unsafe { close_from(3, 0) };
    let failed =
        |cause| Failure::new(1, format!("{SINGLETON} is for programs that were started alone: {cause}"));
    let (socket, hello, memory) = read_hello().map_err(failed)?;
    let loader = Loader::new(embedded).map_err(failed)?;
    let plan = JobPlan::of_singleton(hello.settings, &hello.program)?;
    let start = || {
        let front = Frontend::new(&plan.settings, JobOutput::new(&plan.settings)?)?;
        let mut supervisor = Supervisor::new(front, Some(&loader), SignalPolicy::Forward)?;
        let address =
            JobAddress { launcher: supervisor.id, secret: credentials()?.0, seed: hello.seed, size: 1 };
        packet::send(&socket, &address, None)?;
        supervisor.front.events.watch(&socket, READABLE, Source::Link, within(FIRST, 0))?;
        let table = ProcessTable::of_singleton(address, memory, socket);
        supervisor.register(RunningJob::new(FIRST, plan, table, None)?);
        Ok(supervisor)
    };
    start().map_err(failed)?.run()
}

fn read_hello() -> io::Result<(OwnedFd, SingletonHello, JobMemory)> {
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    packet::send_bytes(&socket, bytemuck::bytes_of(&VersionTag::ours()), None)?;
    let (packet, file) = packet::receive(socket.as_fd())?;
    let (hello, file) = codec::decode(&packet).zip(file).ok_or(io::ErrorKind::InvalidData)?;
    // The parent-death pipe stays until this process ends, so that its last message comes before the program's death.
    std::mem::forget(packet::receive(socket.as_fd())?.1);
    unblock(&socket)?;
    Ok((socket, hello, JobMemory::open(file.into(), 1).map_err(io::Error::other)?))
}
