//! TRANSITIONAL: its owner says here what this folder is for.

pub mod destination;
pub mod input;
mod merger;
pub mod output;
pub mod redirect;
mod sink;
