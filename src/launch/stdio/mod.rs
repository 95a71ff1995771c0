//! The job's input and output. Nothing here waits for a reader or a writer.

pub mod destination;
pub mod fanout;
pub mod input;
mod labels;
pub mod merger;
pub mod output;
pub mod redirect;
pub mod sink;
