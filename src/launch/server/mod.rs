//! What ranks ask of their launcher. They come in through [`admission`](crate::job::control::admission).

pub mod connected;
pub mod names;
pub mod pmi;
pub mod process_table;
pub mod spawned;
