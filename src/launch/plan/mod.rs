//! Settles all that a job's ranks start with. Whatever is wrong with the input shows here, while nothing runs yet.
//!
//! | | |
//! |---|---|
//! | [`job`] | what the user asks for |
//! | [`ranks`] | how many ranks that makes, and on which virtual nodes |
//! | [`job_plan`] | each rank's CPUs, program and environment |
//! | [`executable`] | finds a program's file |
//! | [`host_name`], [`host_list`] | host names, and lists such as `a:4,n[1-3]` |

pub mod executable;
pub mod host_list;
pub mod host_name;
pub mod job;
pub mod job_plan;
pub mod ranks;
