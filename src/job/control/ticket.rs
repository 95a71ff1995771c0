//! The environment variables that tie a process to its launcher. The *ticket* says where that is, and which rank to ask for.

use std::ffi::OsStr;
use std::fmt;

use bytemuck::Pod;
use nix::errno::Errno;
use nix::unistd::Pid;

use super::codec::Secret;
use super::packet::retry;
use crate::base::{Result, error};

/// The process id of the MPI program that has used the ticket. Its descendants inherit it, and are singletons.
pub const HOLDER: &str = "RMPI_HOLDER";

/// Holds the same as `PMI_FD` where our launcher has set that. Its PMI is for other MPIs only.
pub const OWN_PMI: &str = "RMPI_PMI_FD";

/// A variable that makes Open MPI fail in `MPI_Init` and print the value, as the name of a component that it lacks. It
/// has no PMI, and would run each process as a singleton.
pub const STOP_OPEN_MPI: [&str; 2] = ["OMPI_MCA_pml", "rebuild_this_Open_MPI_program_with_rmpirun_cc"];

/// Apptainer and Singularity set a variable with such a prefix inside a container, also with `--cleanenv`.
pub const CONTAINER_PREFIXES: [&str; 2] = ["APPTAINERENV_", "SINGULARITYENV_"];

/// How the name of a [`recovery_socket`] starts.
pub const RECOVERY_SOCKET: &str = "rmpi-tickets-";

/// The right to one rank of a job. Its text keeps this form in every release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RankTicket {
    /// See [`socket_name`].
    pub launcher: u64,
    pub secret: Secret,
    pub rank: u32,
}

impl RankTicket {
    /// The variable that holds it.
    pub const VARIABLE: &str = "RMPI_TICKET";

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(3, ':');
        Some(Self {
            launcher: u64::from_str_radix(parts.next()?, 16).ok()?,
            secret: u128::from_str_radix(parts.next()?, 16).ok()?.to_be_bytes(),
            rank: parts.next()?.parse().ok()?,
        })
    }
}

impl fmt::Display for RankTicket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}:{:032x}:{}", self.launcher, u128::from_be_bytes(self.secret), self.rank)
    }
}

/// The socket on which the server with this random number listens.
pub fn socket_name(launcher: u64) -> String {
    format!("rmpi-{launcher:016x}")
}

/// The socket at which a launcher gives a rank's descendants that rank's ticket, as text.
pub fn recovery_socket(launcher: Pid) -> String {
    format!("{RECOVERY_SOCKET}{launcher}")
}

/// Whether the environment has a ticket, or an empty variable in its place.
pub fn is_set() -> bool {
    std::env::var_os(RankTicket::VARIABLE).is_some()
}

/// Whether `PMI_FD` leads to our launcher.
pub fn has_own_pmi() -> bool {
    std::env::var_os(OWN_PMI).is_some_and(|own| Some(own) == std::env::var_os("PMI_FD"))
}

/// Whether a variable ties a process to the launcher that started it. Our launcher passes none of these on.
pub fn is_identity(name: &OsStr, value: &OsStr) -> bool {
    const PREFIXES: [&str; 4] = ["PMI_", "PMIX_", "OMPI_COMM_WORLD_", "MPI_LOCAL"];
    let name = name.to_str().unwrap_or_default();
    let name = CONTAINER_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    [RankTicket::VARIABLE, HOLDER, OWN_PMI].contains(&name)
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || name == STOP_OPEN_MPI[0] && value == STOP_OPEN_MPI[1]
}

/// A value of up to 256 bytes from the kernel's generator.
pub fn random<T: Pod>() -> Result<T> {
    let mut value = T::zeroed();
    let bytes = bytemuck::bytes_of_mut(&mut value);
    // SAFETY: the kernel writes at most the length that it is given.
    retry(|| Errno::result(unsafe { libc::getrandom(bytes.as_mut_ptr().cast(), bytes.len(), 0) }))
        .map_err(|cause| error!(Other, "cannot get random bytes: {cause}"))?;
    Ok(value)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn a_ticket_reads_back_from_its_text(launcher: u64, secret: Secret, rank: u32) {
            let ticket = RankTicket { launcher, secret, rank };
            prop_assert_eq!(RankTicket::parse(&ticket.to_string()), Some(ticket));
            prop_assert_eq!(RankTicket::parse(&format!("{ticket}:0")), None);
        }
    }
}
