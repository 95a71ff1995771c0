//! TRANSITIONAL: its owner says here what this folder is for.

pub mod executable;
pub mod hosts;
pub mod job_plan;
