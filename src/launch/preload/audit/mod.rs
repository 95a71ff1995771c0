//! The `LD_AUDIT` library, which tells the system's loader to take the launcher's libraries.
//!
//! This folder is a crate of its own, built by `build/freestanding.rs`; the main crate includes this file for its
//! tests and its constants. It is loaded into every process of a job, so it uses no libc. It defines no hook
//! for calls, and changes the binding of no function but those that start a program (`exec`).
#![cfg_attr(rmpi_audit, no_std, no_builtins)]

#[cfg(rmpi_audit)]
mod environment;
#[cfg(rmpi_audit)]
mod exec;
#[cfg(rmpi_audit)]
mod hooks;
#[cfg(rmpi_audit)]
mod interfaces;
#[cfg(any(rmpi_audit, feature = "cli"))]
pub mod lz4;
#[cfg(rmpi_audit)]
mod reach;
#[cfg(rmpi_audit)]
mod symbols;
#[cfg(rmpi_audit)]
mod system;
#[cfg(any(rmpi_audit, test))]
mod table;

/// The room for the table.
pub const TABLE_BYTES: usize = 32 << 10;

/// What the table starts with in the built file. The rest is zeroes.
pub const MARK: [u8; 32] = *b"<the launcher writes its table.>";

/// The file name of the auditor that serves the libraries beside it, for programs that no `rmpirun` has started.
pub const ON_DISK: &str = "librmpi_audit.so";

/// `F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE`, which a memfd has once it is whole.
pub const SEALS: i32 = 2 | 4 | 8;

/// The variables with which a program joins its job, the ticket first. They outlast a wrapper that cleans the
/// environment.
pub const JOINING: [&str; 9] = [
    "RMPI_TICKET",
    "LD_AUDIT",
    "GLIBC_TUNABLES",
    "RMPI_PMI_FD",
    "PMI_FD",
    "PMI_RANK",
    "PMI_SIZE",
    "OMPI_MCA_pml",
    "RMPI_HOLDER",
];

/// The entry with which the launcher stops Open MPI.
#[cfg(any(rmpi_audit, test))]
const STOP_OPEN_MPI: &[u8] = b"OMPI_MCA_pml=rebuild_this_Open_MPI_program_with_rmpirun_cc";

/// Tells a file from another that has come to have its path.
pub const fn identity(device: u64, inode: u64) -> u64 {
    device.rotate_left(32) ^ inode
}
