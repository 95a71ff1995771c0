//! What ranks ask of their launcher. They come in through [`admission`](crate::job::control::admission).
//!
//! | | |
//! |---|---|
//! | [`process_table`] | which process holds each rank |
//! | [`spawned`], [`connected`], [`names`] | `MPI_Comm_spawn`, connected jobs, `MPI_Publish_name` |
//! | [`pmi`] | PMI-1, for programs on another MPI |

pub mod connected;
pub mod names;
pub mod pmi;
pub mod process_table;
pub mod spawned;
