//! TRANSITIONAL: its owner says here what this folder is for.

mod handlers;
pub mod ofi;
pub mod packet;
pub mod reserve;
pub mod shm;
pub mod tx;

pub use handlers::{Am, Handler, Post, ReplyTo, handler, register};
