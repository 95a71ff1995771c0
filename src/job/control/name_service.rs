//! A rank's side of the name service.
//!
//! A launcher keeps the names that its jobs publish. For each it also listens on a socket named after the
//! user and the service, where it tells other launchers' jobs the port. So a name ends with its launcher.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::unistd::geteuid;

use super::request::{JobAddress, LauncherCall, LauncherReply, LauncherRequest};
use super::{codec, packet, socket};
use crate::base::{Result, ensure, error};
use crate::job::Membership;

/// So many launchers of one user can publish one name at the same time.
pub const SLOTS: usize = 64;
/// The longest service name, in bytes.
const LONGEST: usize = 4096;
/// How long a launcher has to answer. One that is suspended never does.
const TIMEOUT: Duration = Duration::from_secs(10);

/// The sockets at which a service may be published.
pub fn sockets(service: &str) -> impl Iterator<Item = String> {
    let (user, hash) = (geteuid(), codec::digest(service));
    (0..SLOTS).map(move |slot| format!("rmpi-name-{user}-{hash:016x}-{slot}"))
}

fn check(service: &str) -> Result<()> {
    let len = service.len();
    ensure!(len <= LONGEST, Arg, "service_name has {len} characters, but the limit is {LONGEST}");
    Ok(())
}

fn ask(job: &JobAddress, request: &LauncherRequest) -> Result<LauncherReply> {
    let answer = LauncherCall::begin(job, request).and_then(|call| call.answer(None));
    answer.map_err(|cause| error!(Other, "cannot reach the launcher, which keeps the names: {cause}"))
}

fn change(job: &Membership, request: &LauncherRequest) -> Result<()> {
    match ask(&job.address()?, request)? {
        LauncherReply::Refused(why) => Err(error!(Service, "{why}")),
        _ => Ok(()),
    }
}

/// Publishes a port until it is unpublished or this job ends.
pub fn publish(job: &Membership, service: String, port: String) -> Result<()> {
    check(&service)?;
    change(job, &LauncherRequest::Publish(service, port))
}

pub fn unpublish(job: &Membership, service: String, port: String) -> Result<()> {
    check(&service)?;
    ensure!(job.known_address().is_some(), Service, "{service:?} is not published");
    change(job, &LauncherRequest::Unpublish(service, port))
}

/// The port of a service: what this launcher has for it, or else the one other launcher that has any.
pub fn lookup(job: &Membership, service: &str) -> Result<String> {
    check(service)?;
    if let Some(address) = job.known_address()
        && let LauncherReply::Port(port) = ask(&address, &LauncherRequest::Lookup(service.into()))?
    {
        return Ok(port);
    }
    let silent = || error!(Name, "the launcher that has {service:?} does not answer; is it suspended?");
    let mut ports = Vec::new();
    for name in sockets(service) {
        match ask_socket(&name) {
            Ok(entry) => ports.extend(entry.filter(|(found, _)| found == service).map(|(_, port)| port)),
            Err(Errno::ECONNREFUSED | Errno::ECONNRESET | Errno::EACCES) => {}
            Err(Errno::ETIMEDOUT) => return Err(silent()),
            Err(cause) => return Err(error!(Other, "cannot look {service:?} up: {cause}")),
        }
    }
    ports.dedup();
    let count = ports.len();
    ensure!(count < 2, Name, "jobs of {count} other launchers have each published {service:?}");
    ports.pop().ok_or_else(|| error!(Name, "no running job of this user has published {service:?}"))
}

/// The service and the port that a socket tells.
fn ask_socket(name: &str) -> nix::Result<Option<(String, String)>> {
    let link = socket::try_dial(name)?;
    socket::await_readable(&link, Some(Instant::now() + TIMEOUT))?;
    Ok(codec::decode(&packet::receive(link.as_fd())?.0))
}
