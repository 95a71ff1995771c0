//! Settles all that a job's ranks start with. Whatever is wrong with the input shows here, while nothing runs yet.

pub mod executable;
pub mod hosts;
pub mod job;
pub mod job_plan;
pub mod ranks;
