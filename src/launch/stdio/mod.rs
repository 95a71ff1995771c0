//! The job's input and output. Nothing here waits for a reader or a writer.
//!
//! | | |
//! |---|---|
//! | [`input`], [`terminal`] | relay what is typed, and restore the terminal after gdb |
//! | [`output`], [`merger`], [`sink`] | read the ranks' pipes, keep their lines apart, and write them |
//! | [`redirect`], [`destination`] | files for the ranks' output, and for the launcher's own |

pub mod destination;
pub mod input;
pub mod merger;
pub mod output;
pub mod redirect;
pub mod sink;
pub mod terminal;
