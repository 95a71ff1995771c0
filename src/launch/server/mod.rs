//! TRANSITIONAL: its owner says here what this folder is for.

mod connected;
pub mod listener;
pub mod names;
pub mod pmi;
pub mod process_table;
pub mod spawned;
