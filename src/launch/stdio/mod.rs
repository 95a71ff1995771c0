//! The job's input and output. Nothing here waits for a reader or a writer.

pub mod destination;
pub mod input;
pub mod merger;
pub mod output;
pub mod redirect;
pub mod sink;
