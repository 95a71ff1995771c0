//! Tests through the real `rmpirun` and real processes: one module for each subject.
//!
//! A test never passes without having run. One that asks more of the machine than packages can give is marked
//! `#[ignore = "needs ..."]`, and `scripts/test` runs it where the machine has that.

mod bench;
mod c_interface;
mod checking;
mod collectives;
mod communicators;
mod datatypes;
mod examples;
mod files;
mod forks;
mod fortran;
mod hot_buffers;
mod installing;
mod kernel_copy;
mod launcher;
mod layers;
mod loading;
mod long_transfers;
mod memory;
mod messages;
mod network;
mod nodes;
mod open_mpi;
mod packing;
mod placement;
mod pmi;
mod profiling;
mod remote_messages;
mod rust_api;
mod rust_collectives;
mod rust_launch;
mod shmem;
mod smoke_test;
mod stalls;
mod standard_abi;
mod support;
mod toolchain;
mod tuning;
mod windows;
