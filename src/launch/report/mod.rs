//! What the launcher tells the user.

pub mod fault;
pub mod findings;
pub mod monitor;
pub mod profile;
pub mod sample;
pub mod status;
pub mod symbolizer;
