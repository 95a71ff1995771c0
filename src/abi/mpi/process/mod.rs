//! Starting and ending MPI, and dynamic processes.
//!
//! `init` has the world model and `session` the sessions model. Both start the engine through `runtime`. `spawn` has
//! spawning, ports and the name service.

pub mod init;
pub mod runtime;
pub mod session;
pub mod spawn;
