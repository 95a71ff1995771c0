//! The launcher of a process that was started alone. `job::bootstrap::singleton` is the other side.

use std::io;
use std::os::fd::AsFd;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::getppid;

use super::Supervisor;
use crate::job::JobMemory;
use crate::job::bootstrap::singleton;
use crate::job::bootstrap::singleton::SingletonHello;
use crate::job::control::codec::{self, VersionTag};
use crate::job::control::socket::PeerSocket;
use crate::launch::plan::job_plan::JobPlan;
use crate::launch::preload::loader::Loader;
use crate::launch::process::spawn;
use crate::launch::stdio::output::Output;
use crate::launch::{Embedded, Failure};

/// The argument that asks for [`serve_singleton`].
pub const SINGLETON: &str = singleton::SINGLETON_FLAG;

/// Serves the process at the other end of stdin, which dies when this one ends.
///
/// # Safety
/// Nothing in this process owns a descriptor other than its stdio. The others are closed.
pub unsafe fn serve_singleton(embedded: &Embedded) -> Result<(), Failure> {
    // A pipe or socket of the program's must close when the program closes it.
    let _ = spawn::close_from(3, 0);
    let failed =
        |cause| Failure::new(1, format!("{SINGLETON} is for programs that were started alone: {cause}"));
    let (link, plea, memory) = hear().map_err(failed)?;
    let loader = Loader::new(embedded).map_err(failed)?;
    let plan = JobPlan::adopted(plea.settings, &plea.program)?;
    let output = Output::new(&plan.settings).map_err(failed)?;
    let mut supervisor = Supervisor::new(&plan.settings, Some(&loader), true, output).map_err(failed)?;
    supervisor.adopt(plan, plea.seed, memory, link).map_err(failed)?;
    supervisor.run()
}

fn hear() -> io::Result<(PeerSocket, SingletonHello, JobMemory)> {
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    codec::send(socket.as_fd(), [bytemuck::bytes_of(&VersionTag::ours()), &[]], None)?;
    let (packet, file) = codec::receive(socket.as_fd())?;
    let (plea, file) = codec::decode(&packet).zip(file).ok_or(io::ErrorKind::InvalidData)?;
    // The tether stays until this process ends, so that its last words come before the program's death.
    std::mem::forget(codec::receive(socket.as_fd())?.1);
    fcntl(&socket, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    let memory = JobMemory::open(file.into(), 1).map_err(io::Error::other)?;
    Ok((PeerSocket { socket, pid: getppid() }, plea, memory))
}
