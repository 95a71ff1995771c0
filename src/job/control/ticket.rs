//! What a process's environment says about who started it.

use std::ffi::{CString, OsStr};
use std::fmt;

use bytemuck::Pod;
use nix::errno::Errno;

use super::codec::retry;
use crate::base::error::error;
use crate::base::{Result, environ};
use crate::job::bootstrap::ancestry;

/// Known only to a job's own processes.
pub type Secret = [u8; 16];

/// A claim to one rank of a job. Its text keeps this form in every release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RankTicket {
    /// Names the launcher's socket.
    pub job: u64,
    pub secret: Secret,
    pub rank: u32,
}

impl RankTicket {
    /// The variable that holds it.
    pub const VARIABLE: &str = "RMPI_TICKET";

    /// The ticket that this process was given, or that a wrapper has taken from it. An empty variable asks for none.
    pub fn find() -> Result<Option<Self>> {
        if is_set() { Self::from_env() } else { ancestry::recovered_ticket() }
    }

    /// The ticket in this process's environment, if any.
    pub fn from_env() -> Result<Option<Self>> {
        let Some(text) = std::env::var_os(Self::VARIABLE).filter(|text| !text.is_empty()) else {
            return Ok(None);
        };
        let ticket = text.to_str().and_then(Self::parse);
        ticket.map(Some).ok_or_else(|| {
            error!(Other, "{} is not as rmpirun set it; set it empty to run alone", Self::VARIABLE)
        })
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(3, ':');
        Some(Self {
            job: u64::from_str_radix(parts.next()?, 16).ok()?,
            secret: u128::from_str_radix(parts.next()?, 16).ok()?.to_be_bytes(),
            rank: parts.next()?.parse().ok()?,
        })
    }

    /// The name of the launcher's socket.
    pub fn socket(&self) -> String {
        format!("rmpi-{:016x}", self.job)
    }
}

impl fmt::Display for RankTicket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}:{:032x}:{}", self.job, u128::from_be_bytes(self.secret), self.rank)
    }
}

/// Whether the environment has a ticket, or an empty variable in its place.
pub fn is_set() -> bool {
    std::env::var_os(RankTicket::VARIABLE).is_some()
}

/// The process id of the MPI program that has used the ticket. Its descendants inherit it, and are jobs of one.
pub const HOLDER: &str = "RMPI_HOLDER";

/// Sets [`HOLDER`] to this process. False if an ancestor has set it.
pub fn hold() -> bool {
    let own = std::process::id().to_string();
    if let Some(holder) = std::env::var_os(HOLDER) {
        return holder == *own;
    }
    let entry = CString::new(format!("{HOLDER}={own}")).expect("a name and a number hold no NUL");
    environ::add([&*Box::leak(entry.into_boxed_c_str())]);
    true
}

/// Holds the same as `PMI_FD` where our launcher has set that. Its PMI is for other MPIs only.
pub const OWN_PMI: &str = "RMPI_PMI_FD";

/// A variable that makes Open MPI fail in `MPI_Init` and print the value, as the name of a component that it lacks. It
/// has no PMI, and would run each process as a job of one.
pub const STOP_OPEN_MPI: [&str; 2] = ["OMPI_MCA_pml", "rebuild_this_Open_MPI_program_with_rmpirun_cc"];

/// Apptainer and Singularity set a variable with such a prefix inside a container, also with `--cleanenv`.
pub const CONTAINER_PREFIXES: [&str; 2] = ["APPTAINERENV_", "SINGULARITYENV_"];

/// A value of up to 256 bytes from the kernel's generator.
pub fn random<T: Pod>() -> Result<T> {
    let mut value = T::zeroed();
    let bytes = bytemuck::bytes_of_mut(&mut value);
    // SAFETY: the kernel writes at most the length that it is given.
    retry(|| Errno::result(unsafe { libc::getrandom(bytes.as_mut_ptr().cast(), bytes.len(), 0) }))
        .map_err(|cause| error!(Other, "cannot get random bytes: {cause}"))?;
    Ok(value)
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

/// Keeps our launcher's offers to other MPIs from the programs that this rank starts, which are jobs of one.
pub fn withdraw_offers() {
    if has_own_pmi() {
        for name in ["PMI_FD", STOP_OPEN_MPI[0]] {
            // SAFETY: glibc moves the later entries up and frees nothing, so another thread's `getenv` stays valid.
            unsafe { std::env::remove_var(name) };
        }
    }
}

/// Whether `PMI_FD` leads to our launcher.
pub fn has_own_pmi() -> bool {
    std::env::var_os(OWN_PMI).is_some_and(|own| Some(own) == std::env::var_os("PMI_FD"))
}

/// Fails if another launcher started this process as one of several, and offers no PMI: each would become a job
/// of one.
pub fn refuse_other_launchers(has_ticket: bool) -> Result<()> {
    let text = |name| std::env::var(name).ok();
    // Our launcher sets Hydra's variables too, and may itself run under Slurm.
    let signs = [
        ("PMI_SIZE", 2, !has_ticket),
        ("PMI_ID", 1, true),
        ("OMPI_COMM_WORLD_SIZE", 2, true),
        ("PMIX_SIZE", 2, true),
        ("SLURM_STEP_NUM_TASKS", 2, !has_ticket),
        ("PMIX_RANK", 1, true),
    ];
    for (name, least, applies) in signs {
        if let Some(value) = text(name).and_then(|text| text.parse::<u64>().ok())
            && applies
            && value >= least
        {
            return Err(error!(
                Other,
                "another launcher started this program ({name} is {value}), and offers no PMI that rmpi can \
                 use: start it with `srun --mpi=pmi2`, MPICH's mpiexec or `rmpirun -n N PROGRAM`, or unset {name} to run it as a job of one"
            ));
        }
    }
    // Each launcher sets one of these, also for a job of one.
    let is_cleaned =
        ["PMI_RANK", "PMI_ID", "PMIX_RANK", "SLURM_JOB_ID"].iter().all(|name| text(name).is_none());
    match (is_cleaned && !has_ticket && !is_set()).then(ancestry::other_launcher).flatten() {
        None => Ok(()),
        Some(launcher) => Err(error!(
            Other,
            "another launcher ({launcher}) started this program as one of several, and a wrapper has removed its \
             variables: pass them on, or use `rmpirun -n N`, or set {} empty to run it as a job of one",
            RankTicket::VARIABLE
        )),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn a_ticket_reads_back_from_its_text(job: u64, secret: Secret, rank: u32) {
            let ticket = RankTicket { job, secret, rank };
            prop_assert_eq!(RankTicket::parse(&ticket.to_string()), Some(ticket));
            prop_assert_eq!(RankTicket::parse(&format!("{ticket}:0")), None);
        }
    }
}
