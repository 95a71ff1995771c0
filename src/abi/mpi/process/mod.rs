//! Starting and ending MPI, and dynamic processes.

pub mod init;
pub mod session;
pub mod spawn;
pub mod users;
