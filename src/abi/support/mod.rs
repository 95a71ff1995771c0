//! What entry points and bodies are made of.

pub mod arg;
pub mod array;
pub mod c;
pub mod call;
pub mod envelope;
pub mod errcode;
mod forked;
pub mod handles;
pub mod interface;
pub mod leniency;
pub mod observe;
pub mod output;
pub mod prelude;
pub mod raise;
pub mod status;
pub mod symbols;
pub mod text;
pub mod thread_level;
pub mod world_model;
