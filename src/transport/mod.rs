//! TRANSITIONAL: its owner says here what this folder is for.

pub mod ofi;
pub mod packet;
pub mod reserve;
pub mod shm;
pub mod tx;
