//! TRANSITIONAL: its owner says here what this folder is for.

pub mod direct_alltoall;
mod knomial_bcast;
mod knomial_gather;
mod knomial_reduce;
pub mod linear;
mod one_round;
pub mod recursive_doubling_scan;
mod single_copy;
mod sliced_reduce;
