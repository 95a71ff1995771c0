//! TRANSITIONAL: its owner says here what this folder is for.

pub mod board;
pub mod header;
pub mod messenger;
